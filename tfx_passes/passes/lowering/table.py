"""Which op is lowered how, and for which targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.passes.lowering import backprop, indexing, slices, suppression


def _is_real(node: Node) -> bool:
    return not any(value.dtype.is_complex for value in node.inputs)


def _is_unpadded(node: Node) -> bool:
    return not node.attrs["pad_to_max_output_size"]


@dataclass(frozen=True)
class Lowering:
    """A rule that takes the operands, and then the named attributes."""

    rule: Callable[..., Any]
    attrs: tuple[str, ...] = ()
    targets: tuple[str, ...] = ("tflite", "onnx")  # Those whose consumer needs it.
    applies: Callable[[Node], bool] = _is_real


def _clip_by_value(t: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Maximum(x=tf.raw_ops.Minimum(x=t, y=high), y=low)


def _multiplies_by_zero(node: Node) -> bool:
    """TFLite's converter makes that a constant, and so loses the other operand's shape."""
    constants = [tensor for value in node.inputs if (tensor := value.constant()) is not None]
    is_open = len(constants) == 1 and not node.output.shape.is_fully_defined()
    return is_open and constants[0].is_small and not constants[0].numpy().any()


def _times_zero(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Sub(x=x + y, y=x + y)  # Like the product, it is NaN for inf.


_TFLITE, _ONNX = ("tflite",), ("onnx",)

LOWERINGS = {
    "BiasAddGrad": Lowering(backprop.bias_add_grad, ("data_format",)),
    "BroadcastGradientArgs": Lowering(backprop.broadcast_gradient_args),
    "ClipByValue": Lowering(_clip_by_value, targets=_TFLITE),
    "DynamicStitch": Lowering(backprop.dynamic_stitch, targets=_ONNX),
    "EluGrad": Lowering(backprop.elu_grad),
    "GatherV2": Lowering(
        indexing.gather_by_position, ("batch_dims",), _ONNX, indexing.gathers_rows_of_strings
    ),
    "LeakyReluGrad": Lowering(backprop.leaky_relu_grad, ("alpha",)),
    "Mul": Lowering(_times_zero, (), _TFLITE, _multiplies_by_zero),
    "NonMaxSuppressionV2": Lowering(suppression.suppress, targets=_TFLITE),
    "NonMaxSuppressionV3": Lowering(suppression.suppress, targets=_TFLITE),
    "NonMaxSuppressionV4": Lowering(suppression.suppress_and_count, (), _TFLITE, _is_unpadded),
    "NonMaxSuppressionV5": Lowering(suppression.suppress_softly, (), _TFLITE, _is_unpadded),
    "ReciprocalGrad": Lowering(backprop.reciprocal_grad),
    "Relu6Grad": Lowering(backprop.relu6_grad),
    "ReluGrad": Lowering(backprop.relu_grad),
    "RsqrtGrad": Lowering(backprop.rsqrt_grad),
    "Select": Lowering(indexing.select, (), _ONNX, indexing.is_arithmetic_select),
    "SelectV2": Lowering(indexing.select_v2, (), _ONNX, indexing.is_arithmetic_select),
    "SeluGrad": Lowering(backprop.selu_grad),
    "ShapeN": Lowering(backprop.shape_n, ("out_type",)),
    "SigmoidGrad": Lowering(backprop.sigmoid_grad),
    "SoftplusGrad": Lowering(backprop.softplus_grad),
    "SoftsignGrad": Lowering(backprop.softsign_grad),
    "SqrtGrad": Lowering(backprop.sqrt_grad),
    "StridedSlice": Lowering(
        slices.slice_then_expand, slices.Masks._fields, _TFLITE, slices.adds_axes_dynamically
    ),
    "StridedSliceGrad": Lowering(backprop.strided_slice_grad, slices.Masks._fields),
    "TanhGrad": Lowering(backprop.tanh_grad),
}
