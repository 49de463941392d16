"""Pieces that the formulas of several op families share."""

import tensorflow as tf
from tensorflow import raw_ops as raw


def conjugate(x: tf.Tensor) -> tf.Tensor:
    """The gradient of a holomorphic ``f`` is ``upstream * conjugate(f')``."""
    return raw.Conj(input=x) if x.dtype.is_complex else x


def constant(value: tf.Tensor | complex, like: tf.Tensor) -> tf.Tensor:
    # Unlike tf.constant, this reuses eager scalars.
    return tf.convert_to_tensor(value, like.dtype)


def unbroadcast(grad: tf.Tensor, operand: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    """Sum ``grad``, which has the shape of the op's result, down to the shape of ``operand``.

    ``others`` are all the op's other operands. They are optional, but can show that a dimension of
    unknown size was not stretched, which saves the reduction.
    """
    axes = _stretched_axes(operand.shape, [x.shape for x in others] or [grad.shape])
    if axes is None:
        shape = raw.Shape(input=operand)
        stretched, _ = raw.BroadcastGradientArgs(s0=shape, s1=raw.Shape(input=grad))
        return raw.Reshape(tensor=raw.Sum(input=grad, axis=stretched, keep_dims=True), shape=shape)
    added, stretched = axes
    if stretched:
        grad = raw.Sum(input=grad, axis=stretched, keep_dims=True)
    return raw.Sum(input=grad, axis=added) if added else grad


def _stretched_axes(
    shape: tf.TensorShape, others: list[tf.TensorShape]
) -> tuple[list[int], list[int]] | None:
    """The axes that broadcasting adds to ``shape`` and those it stretches, if they are known."""
    if shape.rank is None:
        return ([], []) if all(other.rank == 0 for other in others) else None
    if any(other.rank is None for other in others):
        return None
    rank = max(shape.rank, *(other.rank for other in others))
    stretched = []
    for axis in range(-shape.rank, 0):
        if any(other.rank >= -axis and other[axis] != 1 for other in others):
            if shape[axis] is None:
                return None
            if shape[axis] == 1:
                stretched.append(rank + axis)
    return list(range(rank - shape.rank)), stretched


def where(condition: tf.Tensor, then: tf.Tensor | complex, otherwise: tf.Tensor) -> tf.Tensor:
    return raw.SelectV2(condition=condition, t=constant(then, otherwise), e=otherwise)


def equals(x: tf.Tensor, value: complex) -> tf.Tensor:
    return raw.Equal(x=x, y=constant(value, x))


def cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if x.dtype.is_complex and not dtype.is_complex:
        x = raw.Real(input=x, Tout=x.dtype.real_dtype)
    return x if x.dtype == dtype else raw.Cast(x=x, DstT=dtype)


def real_part(x: tf.Tensor) -> tf.Tensor:
    """``x`` without its imaginary part, in the same dtype."""
    return cast(cast(x, x.dtype.real_dtype), x.dtype)


def total(x: tf.Tensor) -> tf.Tensor:
    return raw.Sum(input=raw.Reshape(tensor=x, shape=[-1]), axis=0)


def with_rank_of(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """``x`` with trailing axes of size 1, so that it broadcasts along the slices of ``like``."""
    if x.shape.rank is not None and x.shape.rank == like.shape.rank:
        return x
    ones = raw.Fill(dims=[raw.Rank(input=like) - raw.Rank(input=x)], value=1)
    return raw.Reshape(tensor=x, shape=raw.ConcatV2(values=[raw.Shape(input=x), ones], axis=0))


def nan_from_order(order: int, zero: tf.Tensor) -> tf.Tensor:
    """0, as are its derivatives below ``order``; the later ones are not finite.

    Added to an expansion that stops at ``order - 1``, it keeps a higher derivative from coming out
    silently wrong. ``zero`` is real, has the value 0, and depends on the inputs.
    """
    return raw.Pow(x=zero, y=constant(order - 0.5, zero))


def take_rows(x: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """``x[rows]`` with a dense gradient, since forward mode cannot take IndexedSlices."""
    dense = raw.Reshape(tensor=x, shape=raw.Shape(input=x))
    return raw.GatherV2(params=dense, indices=rows, axis=0)
