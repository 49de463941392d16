"""Ops that move values or fill them in."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, constant, equals, total, where
from gradients.registry import Forward, gradient


def _sum_where(mask: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    return total(raw.SelectV2(condition=mask, t=grad, e=constant(0, grad)))


@gradient("Transpose", "ConjugateTranspose", stock="raises for negative axes")
def transpose(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Counts negative axes from the end.

    ``dx`` is the same op on ``dy``, with the inverse permutation.
    """
    order = forward.inputs[1]
    known = tf.get_static_value(order)
    if known is None:
        size = raw.Size(input=order, out_type=order.dtype)
        inverse = raw.InvertPermutation(x=raw.FloorMod(x=order, y=size))
    else:
        inverse = tf.convert_to_tensor((known % max(known.size, 1)).argsort(), order.dtype)
    return [getattr(raw, forward.type)(x=grad, perm=inverse), None]


@gradient("PadV2", stock="None for the padding value")
def pad(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in the padding value too.

    ``dx`` is the inside of ``dy``, and ``dvalue`` the sum of its border.
    """
    x, paddings, _ = forward.inputs
    dvalue = None
    if forward.needs(2):
        inside = raw.Fill(dims=raw.Shape(input=x), value=False)
        dvalue = _sum_where(raw.PadV2(input=inside, paddings=paddings, constant_values=True), grad)
    return [forward.stock(grad)[0], None, dvalue]


@gradient("MatrixDiagV2", "MatrixDiagV3", stock="None for the padding value")
def matrix_diag(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in the padding value too.

    ``ddiagonal`` is the band of ``dy``, and ``dvalue`` the sum of the rest.
    """
    band = {"k": forward.inputs[1], "align": _alignment(forward)}
    diagonal = raw.MatrixDiagPartV3(input=grad, padding_value=constant(0, grad), **band)
    dvalue = None
    if forward.needs(4):
        zeros = _without_static_shape(raw.ZerosLike(x=diagonal))
        dvalue = total(raw.MatrixSetDiagV3(input=grad, diagonal=zeros, **band))
    return [diagonal, None, None, None, dvalue]


@gradient(
    "MatrixDiagPartV2",
    "MatrixDiagPartV3",
    stock="None for the padding value; raises for a band of a matrix of unknown size",
)
def matrix_diag_part(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in the padding value too, at any size.

    ``dx`` has ``dy`` on its band, and ``dvalue`` is the sum of ``dy`` beyond the diagonals' ends.
    """
    zeros = raw.ZerosLike(x=forward.inputs[0])
    band = {"k": forward.inputs[1], "align": _alignment(forward)}
    dvalue = None
    if forward.needs(2):
        padding = raw.MatrixDiagPartV3(input=zeros, padding_value=constant(1, grad), **band)
        dvalue = _sum_where(equals(padding, 1), grad)
    dx = raw.MatrixSetDiagV3(input=zeros, diagonal=_without_static_shape(grad), **band)
    return [dx, None, dvalue]


def _alignment(forward: Forward) -> str:
    return forward.attr("align") if forward.type.endswith("V3") else "LEFT_LEFT"


def _without_static_shape(diagonal: tf.Tensor) -> tf.Tensor:
    """MatrixSetDiagV3 infers the wrong rank from a band whose shape is partly known."""
    if diagonal.shape.is_fully_defined():
        return diagonal
    return raw.PlaceholderWithDefault(input=diagonal, shape=None)


@gradient("OneHot", stock="None", keeps_tensors=True)
def one_hot(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in the on and off values.

    ``don`` sums ``dy`` over the hot places, and ``doff`` over the others.
    """
    indices, depth, _, _ = forward.inputs
    hot = raw.OneHot(
        indices=indices, depth=depth, on_value=True, off_value=False, axis=forward.attr("axis")
    )
    return [None, None, _sum_where(hot, grad), total(where(hot, 0, grad))]


def _positions(grad: tf.Tensor) -> tf.Tensor:
    return cast(raw.Range(start=0, limit=raw.Size(input=grad), delta=1), grad.dtype)


@gradient("Range", stock="None")
def arithmetic_range(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor]:
    """Differentiates in the start and the step; the limit only sets the length.

    For ``y[i] = start + i delta``: ``dstart = Σ dy[i]``, ``ddelta = Σ i dy[i]``, ``dlimit = 0``.
    """
    dstart = total(grad)
    return [dstart, raw.ZerosLike(x=dstart), total(grad * _positions(grad))]


@gradient("LinSpace", stock="None")
def linspace(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in both ends.

    With ``t[i] = i / (n - 1)``: ``dstart = Σ (1 - t[i]) dy[i]`` and ``dstop = Σ t[i] dy[i]``.
    """
    t = _positions(grad) / cast(raw.Maximum(x=raw.Size(input=grad) - 1, y=1), grad.dtype)
    return [total(grad * (1 - t)), total(grad * t), None]


@gradient("DeepCopy", "GuaranteeConst", "Snapshot", stock="no gradient")
def copy(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """Passes the gradient through.

    ``dx = dy``.
    """
    return grad


@gradient("ParallelConcat", stock="no gradient")
def parallel_concat(forward: Forward, grad: tf.Tensor) -> Any:
    """Gives each input its row.

    ``dx[i] = dy[i : i + 1]``.
    """
    return raw.Split(axis=0, value=grad, num_split=len(forward.inputs))
