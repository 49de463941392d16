"""Reading and writing at indices."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import constant, take_rows, where, with_rank_of
from gradients.registry import Forward, gradient

_FEW_INDICES = 512  # Python compares so many sooner than it starts the ops that would.
_IGNORED = 'raises for an index that `bad_indices_policy="IGNORE"` skips'


def _policy(forward: Forward) -> dict[str, str]:
    return {"bad_indices_policy": forward.attr("bad_indices_policy")}


@gradient("GatherNd", stock=_IGNORED)
def gather_nd(forward: Forward, grad: tf.Tensor) -> Any:
    """Skips the indices that the op skipped.

    ``dx[indices[i]] += dy[i]``.
    """
    if forward.attr("bad_indices_policy") != "IGNORE":
        return forward.stock(grad)
    x, indices = forward.inputs
    shape = raw.Shape(input=x, out_type=indices.dtype)
    return [raw.ScatterNd(indices=indices, updates=grad, shape=shape, **_policy(forward)), None]


@gradient("ScatterNd", stock=_IGNORED)
def scatter_nd(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Skips the indices that the op skipped.

    ``dupdates[i] = dy[indices[i]]``.
    """
    return [None, raw.GatherNd(params=grad, indices=forward.inputs[0], **_policy(forward)), None]


@gradient("TensorScatterAdd", "TensorScatterSub", stock=_IGNORED)
def scatter_add(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Skips the indices that the op skipped.

    ``dx = dy`` and ``dupdates[i] = ±dy[indices[i]]``.
    """
    picked = raw.GatherNd(params=grad, indices=forward.inputs[1], **_policy(forward))
    return [grad, None, picked if forward.type == "TensorScatterAdd" else raw.Neg(x=picked)]


@gradient("TensorScatterUpdate", stock=f"wrong for repeated indices; {_IGNORED}")
def scatter_update(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """An update that a later one overwrites gets 0.

    ``dx`` is ``dy`` with zeros at the indices, and ``dupdates[i] = dy[indices[i]]`` for the last
    ``i`` with that index. That is the update that wins on a CPU; elsewhere any of them may.
    """
    _, indices, updates = forward.inputs
    policy = _policy(forward)
    dx = dupdates = None
    if forward.needs(0):
        zeros = raw.ZerosLike(x=updates)
        dx = raw.TensorScatterUpdate(tensor=grad, indices=indices, updates=zeros, **policy)
    if forward.needs(2):
        dupdates = raw.GatherNd(params=grad, indices=indices, **policy)
        if _may_repeat(indices):
            last = with_rank_of(_is_last(indices, raw.Shape(input=grad), policy), dupdates)
            dupdates = raw.SelectV2(condition=last, t=dupdates, e=constant(0, grad))
    return [dx, None, dupdates]


def _may_repeat(indices: tf.Tensor) -> bool:
    count = indices.shape[:-1].num_elements()
    if tf.executing_eagerly() and 0 < count <= _FEW_INDICES:
        return len({row.tobytes() for row in indices.numpy().reshape(count, -1)}) < count
    return count != 1


def _is_last(indices: tf.Tensor, shape: tf.Tensor, policy: dict[str, str]) -> tf.Tensor:
    index_shape = raw.Shape(input=indices)
    batch, depth = raw.SplitV(value=index_shape, size_splits=[-1, 1], axis=0, num_split=2)
    turns = raw.Range(start=0, limit=raw.Prod(input=batch, axis=0), delta=1)
    turns = raw.Reshape(tensor=turns, shape=batch)
    places = raw.Fill(dims=raw.Slice(input=shape, begin=[0], size=depth), value=0)
    latest = raw.TensorScatterMax(tensor=places, indices=indices, updates=turns, **policy)
    return raw.Equal(x=raw.GatherNd(params=latest, indices=indices, **policy), y=turns)


@gradient("DynamicStitch", "ParallelDynamicStitch", stock="wrong for repeated indices")
def stitch(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Gives a row's gradient only to the data that was written there last."""
    indices = forward.inputs[: len(forward.inputs) // 2]
    numbers, first = [], 0
    for rows in indices:
        last = first + raw.Size(input=rows)
        numbers.append(raw.Reshape(tensor=tf.range(first, last), shape=raw.Shape(input=rows)))
        first = last
    winners = raw.DynamicStitch(indices=indices, data=numbers)
    grads = []
    for rows, own in zip(indices, numbers, strict=True):
        taken = take_rows(grad, rows)
        is_overwritten = raw.NotEqual(x=raw.GatherV2(params=winners, indices=rows, axis=0), y=own)
        grads.append(where(with_rank_of(is_overwritten, taken), 0, taken))
    return [None] * len(indices) + grads
