"""Distinct values, and weighted counts."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, where
from gradients.registry import Forward, gradient


@gradient("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", stock="no gradient")
def unique(forward: Forward, grad: tf.Tensor, *_: Any) -> list[tf.Tensor | None]:
    """Shares a value's gradient among its occurrences, as a maximum does among ties.

    ``dx[i] = (dy / count)[idx[i]]``, along the axis.
    """
    places = forward.outputs[1]
    rank = raw.Rank(input=grad)
    # The axis is a vector of one element, or of none for a vector's only axis.
    axis = raw.Sum(input=forward.inputs[1], axis=0) if forward.type.endswith("V2") else 0
    axis = cast(tf.convert_to_tensor(axis), tf.int32) % rank
    counts = raw.UnsortedSegmentSum(
        data=raw.OnesLike(x=places), segment_ids=places, num_segments=raw.Shape(input=grad)[axis]
    )
    along_axis = raw.OneHot(indices=axis, depth=rank, on_value=raw.Size(input=counts), off_value=1)
    shares = grad / raw.Reshape(tensor=cast(counts, grad.dtype), shape=along_axis)
    dx = raw.GatherV2(params=shares, indices=places, axis=axis)
    dx.set_shape(forward.inputs[0].shape)
    return [dx, None][: len(forward.inputs)]


@gradient("ListDiff", stock="no gradient")
def list_diff(forward: Forward, grad: tf.Tensor, _: Any) -> list[tf.Tensor]:
    """Sends the gradient to the elements that were kept.

    ``dx[idx[i]] = dout[i]`` and ``dy = 0``.
    """
    x, y = forward.inputs
    kept = forward.outputs[1]
    dx = raw.UnsortedSegmentSum(data=grad, segment_ids=kept, num_segments=raw.Size(input=x))
    return [dx, raw.ZerosLike(x=y)]


@gradient("Bincount", "DenseBincount", "RaggedBincount", "SparseBincount", stock="no gradient")
def bincount(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in the weights.

    ``dweights[i] = dy[row[i], value[i]]``; it is 0 for a value beyond the last bin, and for a
    binary output.
    """
    *others, weights = forward.inputs
    if forward.type != "Bincount" and forward.attr("binary_output"):
        return [*(None for _ in others), raw.ZerosLike(x=weights)]
    values, rows = _values_and_rows(forward, grad)
    bins, end = (
        raw.Shape(input=grad, out_type=tf.int64)[-1],
        raw.Size(input=grad, out_type=tf.int64),
    )
    places = where((values < 0) | (values >= bins), end, rows * bins + values)
    padded = raw.Pad(input=raw.Reshape(tensor=grad, shape=[-1]), paddings=[[0, 1]])
    # Empty weights stand for all ones.
    picked = raw.GatherV2(params=padded, indices=places[: raw.Size(input=weights)], axis=0)
    return [*(None for _ in others), raw.Reshape(tensor=picked, shape=raw.Shape(input=weights))]


def _values_and_rows(forward: Forward, grad: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | int]:
    """The counted values as a vector, and the row of the result that each is counted in."""
    first = forward.inputs[0]
    values = first if forward.type in ("Bincount", "DenseBincount") else forward.inputs[1]
    values = cast(raw.Reshape(tensor=values, shape=[-1]), tf.int64)
    if forward.type == "Bincount":
        return values, 0
    positions = cast(raw.Range(start=0, limit=raw.Size(input=values), delta=1), tf.int64)
    if forward.type == "RaggedBincount":
        rows = raw.UpperBound(sorted_inputs=first[None], values=positions[None], out_type=tf.int64)
        return values, rows[0] - 1
    if forward.type == "SparseBincount":
        rows = first[:, 0]
    else:
        width = raw.ConcatV2(values=[[1], raw.Shape(input=first)], axis=0)[-1]
        rows = positions // cast(raw.Maximum(x=width, y=1), tf.int64)
    return values, rows * cast(raw.Rank(input=grad) > 1, tf.int64)
