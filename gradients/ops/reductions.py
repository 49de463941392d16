"""Reductions over axes and over segments."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import (
    cast,
    conjugate,
    constant,
    equals,
    nan_from_order,
    take_rows,
    where,
    with_rank_of,
)
from gradients.registry import Forward, gradient


@gradient("Mean", stock="0 in float16 for a mean of more than 65,504 values")
def mean(forward: Forward, grad: tf.Tensor) -> Any:
    """Divides in float32, where the count does not overflow.

    ``dx = dy / n``.
    """
    if grad.dtype != tf.float16:
        return forward.stock(grad)
    return [cast(forward.stock(cast(grad, tf.float32))[0], tf.float16), None]


class _Segments:
    """Moves values between the elements and the segments of a segment reduction."""

    def __init__(self, forward: Forward, grad: tf.Tensor) -> None:
        self._ids = forward.inputs[1]
        self._count = tf.convert_to_tensor(grad.shape[0] or raw.Shape(input=grad)[0])
        self._may_drop = forward.type.startswith("Unsorted") or forward.type.endswith("V2")
        self._no_gradients = [None] * (len(forward.inputs) - 1)
        if self._may_drop:  # Elements whose id is out of range read an extra row of zeros.
            count = cast(self._count, self._ids.dtype)
            self._rows = where(self._ids < 0, count, raw.Minimum(x=self._ids, y=count))

    def sum(self, x: tf.Tensor) -> tf.Tensor:
        return raw.UnsortedSegmentSum(data=x, segment_ids=self._ids, num_segments=self._count)

    def product(self, x: tf.Tensor) -> tf.Tensor:
        return raw.UnsortedSegmentProd(data=x, segment_ids=self._ids, num_segments=self._count)

    def spread(self, y: tf.Tensor) -> tf.Tensor:
        if not self._may_drop:
            return take_rows(y, self._ids)
        shape = raw.ConcatV2(values=[[1], raw.Shape(input=y)[1:]], axis=0)
        padded = raw.ConcatV2(values=[y, raw.Fill(dims=shape, value=constant(0, y))], axis=0)
        return take_rows(padded, self._rows)

    def gradients(self, of_data: tf.Tensor) -> list[tf.Tensor | None]:
        return [of_data, *self._no_gradients]


def _shared(grad: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return raw.RealDiv(x=grad, y=where(equals(count, 0), 1, count))


_EMPTY_SEGMENTS = "NaN for an empty segment, in forward mode and at second order"


@gradient("SegmentSumV2", stock="no gradient")
@gradient("SegmentSum", stock="raises at second order in forward mode")
def segment_sum(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Gives each element the gradient of its segment.

    ``dx[i] = dy[ids[i]]``.
    """
    segments = _Segments(forward, grad)
    return segments.gradients(segments.spread(grad))


@gradient("SegmentMean", stock=_EMPTY_SEGMENTS)
def segment_mean(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Does not divide by the size of an empty segment.

    ``dx[i] = (dy / size)[ids[i]]``.
    """
    segments = _Segments(forward, grad)
    sizes = cast(segments.sum(raw.OnesLike(x=forward.inputs[1])), grad.dtype)
    return segments.gradients(segments.spread(_shared(grad, with_rank_of(sizes, grad))))


@gradient("SegmentMaxV2", "SegmentMinV2", stock="no gradient")
@gradient(
    "SegmentMax", "SegmentMin", "UnsortedSegmentMax", "UnsortedSegmentMin", stock=_EMPTY_SEGMENTS
)
def segment_extreme(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Shares the gradient among ties; an empty segment has derivative 0.

    ``dx[i] = (dy / ties)[ids[i]]`` where ``x[i]`` is its segment's result, and 0 elsewhere.
    """
    segments = _Segments(forward, grad)
    chosen = raw.Equal(x=forward.inputs[0], y=segments.spread(forward.outputs[0]))
    shares = segments.spread(_shared(grad, segments.sum(cast(chosen, grad.dtype))))
    return segments.gradients(raw.SelectV2(condition=chosen, t=shares, e=constant(0, grad)))


@gradient("SegmentProdV2", stock="no gradient")
@gradient(
    "SegmentProd",
    "UnsortedSegmentProd",
    stock="wrong for complex input; wrong or NaN at second order with zeros",
)
def segment_product(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Exact at any order; with three zeros in a segment, NaN beyond the second.

    ``dx[i]`` is ``dy[ids[i]]`` times the conjugate of the product of the segment's other elements.
    """
    segments = _Segments(forward, grad)
    x = conjugate(forward.inputs[0])
    is_zero = equals(x, 0)
    nonzero = where(is_zero, 1, x)
    result = segments.spread(grad * conjugate(forward.outputs[0])) / nonzero
    if tf.executing_eagerly() and not is_zero.numpy().any():
        return segments.gradients(result)

    # The other zeros are 0 in value only. The product of a single one is also their sum.
    own, zeros = cast(is_zero, tf.int32), raw.SelectV2(condition=is_zero, t=x, e=constant(0, x))
    others = segments.spread(segments.sum(own)) - own
    their_sum = segments.spread(segments.sum(zeros)) - zeros
    beyond = nan_from_order(
        2, cast(where(~is_zero | (others < 2), 0, their_sum), x.dtype.real_dtype)
    )
    factor = where(others < 1, 1, where(others < 2, their_sum, cast(beyond, x.dtype)))
    at_zeros = segments.spread(grad * segments.product(nonzero)) * factor
    return segments.gradients(where(is_zero, at_zeros, result))
