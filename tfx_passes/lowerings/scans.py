"""Running totals, and searches for positions."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.ragged import counts_of
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import (
    along,
    column,
    count_below,
    distinct_positions,
    is_integer,
    known,
    positions_where,
    product,
    rank,
    sizes,
)


def _log_add_exp(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    gap = tf.where(a == b, tf.zeros_like(a), tf.abs(a - b))  # Two infinities have no difference.
    larger = tf.where(a == b, a / 2 + b / 2, tf.maximum(a, b))  # A tie shares the gradient.
    return larger + tf.math.log1p(tf.exp(-gap))


_SCANS: dict[str, tuple[Callable[[tf.Tensor, tf.Tensor], tf.Tensor], float]] = {
    "Cumsum": (tf.add, 0),
    "Cumprod": (tf.multiply, 1),
    "CumulativeLogsumexp": (_log_add_exp, -math.inf),
}


@lowers(*_SCANS)
def scan(x: tf.Tensor, axis: tf.Tensor, op: str, exclusive: bool, reverse: bool) -> tf.Tensor:
    """Each round joins an entry with one twice as far back as in the round before."""
    (combine, neutral), axis = _SCANS[op], known(axis, "axis") % rank(x)
    length = sizes(x)[axis]
    positions = tf.range(length)

    def back(y: tf.Tensor, distance: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
        sources = positions + distance if reverse else positions - distance
        exists = (sources >= 0) & (sources < length)
        return along(exists, axis, x), tf.gather(y, tf.where(exists, sources, 0), axis=axis)

    def step(distance: tf.Tensor | int, y: tf.Tensor) -> tuple[tf.Tensor | int, tf.Tensor]:
        exists, earlier = back(y, distance)
        return 2 * distance, tf.ensure_shape(tf.where(exists, combine(y, earlier), y), x.shape)

    if isinstance(length, int):
        for power in range(max(length - 1, 0).bit_length()):
            _, x = step(2**power, x)
    else:
        _, x = tf.while_loop(lambda distance, _: distance < length, step, (tf.constant(1), x))
    return tf.where(*back(x, 1), tf.constant(neutral, x.dtype)) if exclusive else x


@lowers("LowerBound", "UpperBound")
def bound(rows: tf.Tensor, values: tf.Tensor, op: str, out_type: tf.DType) -> tf.Tensor:
    return tf.cast(count_below(rows, values, or_equal=op == "UpperBound"), out_type)


@lowers("NthElement")
def nth_element(x: tf.Tensor, n: tf.Tensor, reverse: bool) -> tf.Tensor:
    count = n + 1 if reverse else sizes(x)[-1] - n
    return tf.math.top_k(x, count).values[..., -1]


@lowers("ApproxTopK", applies=lambda node: node.attrs["aggregate_to_topk"])
def exact_top_k(x: tf.Tensor, k: int, reduction_dimension: int, is_max_k: bool) -> list[tf.Tensor]:
    """On a CPU, XLA finds the exact ones too."""
    order = list(range(rank(x)))
    order[reduction_dimension], order[-1] = order[-1], order[reduction_dimension]
    values, positions = tf.math.top_k(tf.transpose(x if is_max_k else -x, order), k)
    return [tf.transpose(each, order) for each in (values if is_max_k else -values, positions)]


def _has_wide_integers(node: Node) -> bool:
    return is_integer(node) and node.inputs[0].dtype is not tf.int32


@lowers("ArgMax", "ArgMin", applies=_has_wide_integers)
def arg_extreme(x: tf.Tensor, axis: tf.Tensor, op: str, output_type: tf.DType) -> tf.Tensor:
    extreme = (tf.reduce_max if op == "ArgMax" else tf.reduce_min)(x, axis, keepdims=True)
    return tf.argmax(tf.cast(x == extreme, tf.int32), axis, output_type)


@lowers("InTopKV2")
def in_top_k(scores: tf.Tensor, targets: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    is_target = column(tf.cast(targets, tf.int32)) == tf.range(tf.shape(scores)[1])
    own = tf.reduce_sum(tf.where(is_target, scores, 0.0), 1, keepdims=True)
    better = tf.reduce_sum(tf.cast(scores > own, k.dtype), 1)
    return (better < k) & tf.reduce_any(is_target, 1) & tf.reduce_all(tf.math.is_finite(scores), 1)


@lowers("InTopK")
def in_top_few(scores: tf.Tensor, targets: tf.Tensor, k: int) -> tf.Tensor:
    return in_top_k(scores, targets, tf.constant(k))


@lowers("InvertPermutation")
def invert_permutation(order: tf.Tensor) -> tf.Tensor:
    positions = tf.range(tf.size(order))
    with distinct_positions():
        inverse = tf.tensor_scatter_nd_update(
            positions, column(tf.cast(order, tf.int32)), positions
        )
    return tf.cast(inverse, order.dtype)


@lowers("UniqueWithCounts")
def unique_with_counts(x: tf.Tensor, out_idx: tf.DType) -> list[tf.Tensor]:
    values, ids = tf.unique(x, out_idx)
    return [values, ids, counts_of(ids, tf.size(values))]


@lowers("UniqueV2", "UniqueWithCountsV2")
def unique_slices(x: tf.Tensor, axes: tf.Tensor, op: str, out_idx: tf.DType) -> list[tf.Tensor]:
    """Each slice is compared with every other."""
    (axis,) = [axis % rank(x) for axis in known(axes, "axis")] or [0]
    order = [axis, *(other for other in range(rank(x)) if other != axis)]
    count, *inner = sizes(moved := tf.transpose(x, order))
    rows, own = tf.reshape(moved, [count, product(inner)]), tf.range(count)
    is_same = tf.reduce_all(tf.expand_dims(rows, 1) == rows, 2)
    firsts = tf.reduce_min(tf.where(is_same, own, column(own)), 1)
    numbers = tf.cumsum(tf.cast(firsts == own, tf.int32), exclusive=True)
    ids, kept = tf.gather(numbers, firsts), positions_where(firsts == own)
    counts = counts_of(ids, tf.size(kept))
    results = [tf.gather(x, kept, axis=axis), tf.cast(ids, out_idx), tf.cast(counts, out_idx)]
    return results if "Counts" in op else results[:2]
