"""What tf2onnx or onnxruntime takes for a known layer, although it computes something else.

A copy of the last op's operands keeps their patterns from matching.
"""

import tensorflow as tf

from tfx_passes.backends.legality.dilation import is_mistaken_for_dilation
from tfx_passes.backends.legality.shared_faults import is_folded, numbers_of, on_copies
from tfx_passes.backends.onnx.faults import FAULTS, KERNELS
from tfx_passes.backends.onnx.rewrites import once_simplified
from tfx_passes.ir import Node, Value
from tfx_passes.ops.traits import ADDS
from tfx_passes.rewriting.patterns import Op


def _maker(value: Value) -> Node:
    return once_simplified(value).node


def _is_constant(node: Node) -> bool:
    return is_folded(node.outputs[0])


_LEAKY_RELU = Op("Maximum", Op("Mul", Op(None, name="slope", where=_is_constant), "x"), "x")


def _is_unusual_leaky_relu(node: Node) -> bool:
    """tf2onnx needs one float32 slope, and loses the first of two in a row."""
    if not (names := _LEAKY_RELU.match(node)):
        return False
    return names["slope"].spec != (tf.float32, []) or _maker(names["x"]).op == "Maximum"


FAULTS.add("Maximum", "takes this for a leaky relu", _is_unusual_leaky_relu, on_copies)

# ONNX's op makes 0 of NaN, and tf2onnx also takes `c > x` for `x > c`.
_THRESHOLDS = [
    Op("Mul", Op("Cast", Op("Greater", *operands)), "x")
    for operands in (("x", Op(None, where=_is_constant)), (Op(None, where=_is_constant), "x"))
]
FAULTS.add(
    "Mul",
    "takes this for a thresholded relu",
    lambda node: any(pattern.match(node) for pattern in _THRESHOLDS),
    on_copies,
)
FAULTS.add(
    "Conv2D",
    "puts the padding before a convolution in the place of its own",
    lambda node: node.attrs["padding"] == b"EXPLICIT" and _maker(node.inputs[0]).op == "Pad",
    on_copies,
)
FAULTS.add(
    "BatchToSpaceND", "takes this for a dilated convolution", is_mistaken_for_dilation, on_copies
)


def _is_second_bias(node: Node) -> bool:
    first = _maker(node.inputs[0])
    return first.op == "BiasAdd" and _maker(first.inputs[0]).op.startswith("Conv2D")


FAULTS.add("BiasAdd", "gives a convolution two biases", _is_second_bias, on_copies)


def _is_no_gemm_factor(node: Node) -> bool:
    """tf2onnx takes a constant's only row for a number, and onnxruntime skips a term times 0."""
    shape = node.outputs[0].shape
    is_row = (shape.rank or 0) > 1 and shape[0] == 1
    return _is_constant(node) and (is_row or numbers_of(node.outputs[0]) == [0])


_FACTOR = Op(None, where=_is_no_gemm_factor)
_GEMMS = [
    Op(ADDS, Op("Mul", _FACTOR, Op("MatMul")), "term"),
    Op(ADDS, Op("MatMul"), Op("Mul", _FACTOR, "term")),
    Op(ADDS, Op("Mul", "factor", Op("MatMul")), Op("Mul", _FACTOR, "term")),
]
FAULTS.add(
    "Add AddV2",
    "takes this for a Gemm",
    lambda node: any(pattern.match(node) for pattern in _GEMMS),
    on_copies,
)


def _deviation(square: Op, keeps_dims: bool = False) -> Op:
    mean = Op("Mean", square, "axes", where=lambda node: node.attrs["keep_dims"] or not keeps_dims)
    return Op("Sqrt", Op(ADDS, mean, "epsilon"))


_DIVISIONS = ("Div", "RealDiv")
_ANY_DEVIATION = _deviation(Op(("Mul", "Pow", "Square")))
_TWO = Op("Const", where=lambda node: numbers_of(node.output) == [2])
_NORMS = [
    Op(_DIVISIONS, "d", _deviation(square, keeps_dims=True))
    for square in (Op("Mul", "d", "d"), Op("Pow", "d", _TWO), Op("Square", "d"))
]
_CENTRED = Op("Sub", "x", Op("Mean", "x", "axes", where=lambda node: node.attrs["keep_dims"]))


def _is_almost_a_norm(node: Node) -> bool:
    """onnxruntime checks neither the exponent, the order of operands, nor that axes are kept."""
    if not any(_ANY_DEVIATION.match(_maker(value)) for value in node.inputs):
        return False
    if not any(pattern.match(node) for pattern in _NORMS):
        return True
    top = _maker(node.inputs[0])
    has_mean = top.op == "Sub" and any(_maker(value).op == "Mean" for value in top.inputs)
    return has_mean and not _CENTRED.match(top)


KERNELS.add(" ".join(_DIVISIONS), "takes this for a layer norm", _is_almost_a_norm, on_copies)
