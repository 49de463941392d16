"""Complex ops on real and imaginary parts.

Each rule takes its operands apart and joins its result. The pass drops a join that is taken apart
again, so no complex number is left between a model's real inputs and outputs.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey, attr_protos
from tfx_passes.lowerings.table import CannotLowerError, is_real, lowers
from tfx_passes.lowerings.tensors import known, rank, sizes, unless
from tfx_passes.ops import traits

Parts = tuple[tf.Tensor, tf.Tensor]
_LONGEST_TRANSFORM = 4096  # Its two matrices take 128 MB.


def _is_complex(node: Node) -> bool:
    return not is_real(node)


def _parts(x: tf.Tensor) -> Parts:
    return (tf.math.real(x), tf.math.imag(x)) if x.dtype.is_complex else (x, tf.zeros_like(x))


@lowers(
    *("Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "ZerosLike", "StopGradient"),
    *("Reshape", "Squeeze", "ExpandDims", "Transpose", "BroadcastTo", "Tile", "Fill", "Roll"),
    *("Slice", "StridedSlice", "GatherV2", "GatherNd", "ReverseV2", "Pad", "PadV2", "MirrorPad"),
    *("ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Select", "SelectV2", "EnsureShape"),
    *("StridedSliceGrad", "UnsortedSegmentSum", "TensorScatterAdd", "TensorScatterUpdate"),
    applies=_is_complex,
)
def linear(*operands: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    """The same op on each part."""
    graph = tf.compat.v1.get_default_graph()
    real_dtype = next(x.dtype.real_dtype for x in operands if x.dtype.is_complex)
    protos = attr_protos(
        [(key, real_dtype if key in ("T", "Tparams") else value) for key, value in attrs]
    )
    sides = zip(*(_parts(x) if x.dtype.is_complex else (x, x) for x in operands), strict=True)
    results = (graph.create_op(op, list(side), attrs=protos).outputs for side in sides)
    return [tf.complex(*parts) for parts in zip(*results, strict=True)]


@lowers("Real", "Imag", applies=lambda node: node.inputs[0].source().node.op == "Complex")
def part(x: tf.Tensor, op: str) -> tf.Tensor:
    """The pass itself hands on the operand of the join."""
    return _parts(x)[op == "Imag"]


@lowers("Shape", "Size", applies=_is_complex)
def measure(x: tf.Tensor, op: str, out_type: tf.DType) -> tf.Tensor:
    return getattr(tf.raw_ops, op)(input=tf.math.real(x), out_type=out_type)


@lowers("Cast", applies=_is_complex)
def cast(x: tf.Tensor, DstT: tf.DType) -> tf.Tensor:
    real, imaginary = (tf.cast(part, DstT.real_dtype) for part in _parts(x))
    if DstT is tf.bool:
        return real | imaginary
    return tf.complex(real, imaginary) if DstT.is_complex else real


@lowers("Conj", applies=_is_complex)
def conjugate(x: tf.Tensor) -> tf.Tensor:
    return tf.complex(tf.math.real(x), -tf.math.imag(x))


@lowers("ComplexAbs", applies=_is_complex)
def absolute(x: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.square(tf.math.real(x)) + tf.square(tf.math.imag(x)))


@lowers("Angle", applies=_is_complex)
def angle(x: tf.Tensor) -> tf.Tensor:
    return tf.atan2(tf.math.imag(x), tf.math.real(x))


@lowers("Exp", applies=_is_complex)
def exp(x: tf.Tensor) -> tf.Tensor:
    size, phase = tf.exp(tf.math.real(x)), tf.math.imag(x)
    return tf.complex(size * tf.cos(phase), size * tf.sin(phase))


def _product(times: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return tf.complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


@lowers("Mul", "Square", applies=_is_complex)
def multiply(x: tf.Tensor, y: tf.Tensor | None = None) -> tf.Tensor:
    return _product(tf.multiply, x, x if y is None else y)


@lowers("RealDiv", "Div", applies=_is_complex)
def divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return tf.complex((a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d))


@lowers("DivNoNan", applies=_is_complex)
def divide_no_nan(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    c, d = _parts(y)
    is_zero = c * c + d * d == 0
    return tf.complex(
        *(unless(is_zero, p) for p in _parts(divide(x, tf.complex(unless(is_zero, c, 1), d))))
    )


@lowers("Reciprocal", applies=_is_complex)
def reciprocal(x: tf.Tensor) -> tf.Tensor:
    return divide(tf.ones([], x.dtype.real_dtype), x)


@lowers("Log", applies=_is_complex)
def log(x: tf.Tensor) -> tf.Tensor:
    return tf.complex(tf.math.log(absolute(x)), angle(x))


@lowers("Equal", "NotEqual", applies=_is_complex)
def compare(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return (
        tf.equal(a, c) & tf.equal(b, d)
        if op == "Equal"
        else tf.not_equal(a, c) | tf.not_equal(b, d)
    )


@lowers("Einsum", applies=lambda node: _is_complex(node) and len(node.inputs) == 2)
def einsum(x: tf.Tensor, y: tf.Tensor, equation: bytes) -> tf.Tensor:
    return _product(functools.partial(tf.einsum, equation.decode()), x, y)


@lowers(*traits.MATRIX_PRODUCTS, applies=_is_complex)
def matrix_product(x: tf.Tensor, y: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    """The batched ops conjugate what they transpose."""
    turns = [dict(attrs)[key] for key in traits.MATRIX_PRODUCTS[op]]
    x, y = (
        tf.math.conj(z) if is_turned and op != "MatMul" else z
        for z, is_turned in zip((x, y), turns, strict=True)
    )
    return _product(functools.partial(tf.matmul, transpose_a=turns[0], transpose_b=turns[1]), x, y)


def _fitted(x: tf.Tensor, axis: int, length: int) -> tf.Tensor:
    """``x`` cut or padded to ``length`` along a negative ``axis``."""
    if x.shape[axis] == length:
        return x
    pads = [[0, 0]] * rank(x)
    pads[axis] = [0, length]
    return tf.gather(tf.pad(x, pads), np.arange(length, dtype=np.int32), axis=rank(x) + axis)


def _times(x: tf.Tensor, matrix: Any, axis: int) -> tf.Tensor:
    """``x`` times ``matrix`` along a negative ``axis``."""
    after = "yz"[: -1 - axis]
    x = _fitted(x, axis, len(matrix))
    return tf.einsum(f"...n{after},nk->...k{after}", x, tf.constant(matrix, x.dtype))


def _waves(length: Any, sign: int) -> Any:
    if not isinstance(length, int) or not 0 < length <= _LONGEST_TRANSFORM:
        raise CannotLowerError(f"its length is unknown, or over {_LONGEST_TRANSFORM}")
    turns = np.outer(np.arange(length), np.arange(length)) % length / length
    return np.exp(sign * 2j * math.pi * turns) / (length if sign > 0 else 1)


def _transformed(parts: Parts, waves: Any, axis: int) -> Parts:
    (ac, ad), (bc, bd) = ([_times(x, m, axis) for m in (waves.real, waves.imag)] for x in parts)
    return ac - bd, ad + bc


@lowers(
    *(f"{kind}FFT{axes}" for kind in ("", "I") for axes in ("", "2D", "3D")), applies=_is_complex
)
def fourier(x: tf.Tensor, op: str) -> tf.Tensor:
    """A product with the transform's matrix, which takes quadratic time."""
    parts = _parts(x)
    for axis in range(-(int(op[-2]) if op.endswith("D") else 1), 0):
        parts = _transformed(parts, _waves(sizes(x)[axis], 1 if op[0] == "I" else -1), axis)
    return tf.complex(*parts)


@lowers("RFFT", "RFFT2D", "RFFT3D", applies=_is_complex)
def real_fourier(x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    *outer, last = known(lengths, "length")
    waves = _waves(last, -1)[:, : last // 2 + 1]
    parts = _times(x, waves.real, -1), _times(x, waves.imag, -1)
    for axis, length in enumerate(outer, -1 - len(outer)):
        parts = _transformed(parts, _waves(length, -1), axis)
    return tf.complex(*parts)


@lowers("IRFFT", "IRFFT2D", "IRFFT3D", applies=_is_complex)
def inverse_real_fourier(x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    (*outer, last), parts = known(lengths, "length"), _parts(x)
    for axis, length in enumerate(outer, -1 - len(outer)):
        parts = _transformed(parts, _waves(length, 1), axis)
    # Each frequency stands for its mirror image too, unless it is its own.
    frequencies = np.arange(last // 2 + 1)
    waves = _waves(last, 1)[frequencies] * np.where(2 * frequencies % last, 2, 1)[:, None]
    return _times(parts[0], waves.real, -1) - _times(parts[1], waves.imag, -1)
