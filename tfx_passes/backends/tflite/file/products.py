"""Matrix products, convolutions and pools in TFLite, whose kernels take the outputs' axis first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.weights import LARGE_BYTES, readers
from tfx_passes.backends.tflite.file.emitters import emits, fuses
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.backends.writing.integers import dynamic_weights
from tfx_passes.ir import Module, Node, Tensor
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op

_CONVOLUTIONS = {
    "Conv2D": ("CONV_2D", (3, 0, 1, 2)),
    "DepthwiseConv2dNative": ("DEPTHWISE_CONV_2D", None),
    "Conv3D": ("CONV_3D", None),
}


def _transposed(block: Block, x: Wire, order: Sequence[int]) -> Wire:
    if x.constant:
        return x.rearranged(order)
    return block.add("TRANSPOSE", x, order, shape=[x.shape[axis] for axis in order])


def _reshaped(block: Block, x: Wire, shape: Sequence[int]) -> Wire:
    return x.rearranged(None, shape) if x.constant else block.add("RESHAPE", x, shape, shape=shape)


def _read_as_stored(module: Module) -> set[Tensor]:
    """The weights that some op needs in the layout that they have in TensorFlow."""

    def needs_turned(node: Node, tensor: Tensor) -> bool:
        flags = traits.MATRIX_PRODUCTS.get(node.op)
        return bool(flags and not node.attrs[flags[1]] and node.inputs[0].constant() is not tensor)

    return {
        tensor
        for tensor, nodes in readers(module).items()
        if tensor.nbytes >= LARGE_BYTES and not all(needs_turned(node, tensor) for node in nodes)
    }


@emits(traits.MATRIX_PRODUCTS)
def _product(block: Block, node: Node, x: Wire, w: Wire, bias: Wire | None = None) -> Wire:
    turns_x, turns_w = (node.attrs[key] for key in traits.MATRIX_PRODUCTS[node.op])
    if "as stored" not in block.shared:
        block.shared["as stored"] = _read_as_stored(block.module)
    if w.constant and w.shape[:-2].num_elements() == 1 and w.shape.rank <= (x.shape.rank or 0):
        w = w.rearranged(None, w.shape[-2:].as_list())
    is_dense_layer = w.constant and w.shape.rank == 2 and x.shape.rank and w.dtype is tf.float32
    is_in_int8 = x.grid or block.module.rounds_in_each_call
    if is_dense_layer and (turns_w or is_in_int8 or w.constant not in block.shared["as stored"]):
        *batch, rows, columns = range(x.shape.rank)
        x = _transposed(block, x, [*batch, columns, rows]) if turns_x else x
        weights = w if turns_w else w.rearranged((1, 0))
        integers = dynamic_weights(block, weights, 1)
        settings = {"keepNumDims": True, "asymmetricQuantizeInputs": integers is not None}
        return block.add("FULLY_CONNECTED", x, integers or weights, bias, **settings)
    shape, options = node.output.shape, {"adjX": turns_x, "adjY": turns_w}
    if not is_dense_layer:
        y = block.add("BATCH_MATMUL", x, w, shape=shape, **options)
    else:  # XNNPACK takes this op only with a batch axis.
        batched = block.add("EXPAND_DIMS", x, 0, shape=[1, *x.shape])
        weights = w.rearranged(None, [1] * (x.shape.rank - 1) + w.shape.as_list())
        y = block.add("BATCH_MATMUL", batched, weights, shape=[1, *shape], **options)
        y = block.add("SQUEEZE", y, shape=shape, squeezeDims=[0])
    return block.add("ADD", y, bias) if bias else y


def _geometry(node: Node) -> dict[str, Any]:
    strides = node.attrs["strides"][1:-1]
    axes = "DHW"[-len(strides) :]
    options = {f"stride{axis}": stride for axis, stride in zip(axes, strides, strict=True)}
    for axis, rate in zip(axes, node.attrs.get("dilations", ())[1:-1], strict=False):
        if rate != 1:
            options[f"dilation{axis}Factor"] = rate
    return options | {"padding": b"SAME" if node.attrs["padding"] == b"SAME" else b"VALID"}


@emits(_CONVOLUTIONS)
def _convolve(block: Block, node: Node, x: Wire, w: Wire, bias: Wire | None = None) -> Wire:
    (op, order), options = _CONVOLUTIONS[node.op], _geometry(node)
    *window, inputs, outputs = w.shape
    if node.attrs["padding"] == b"EXPLICIT":
        margins = np.reshape(node.attrs["explicit_paddings"], [-1, 2])
        pairs = zip(x.shape, margins.sum(1), strict=True)
        x = block.add("PAD", x, margins, shape=[size and size + more for size, more in pairs])
    if op == "DEPTHWISE_CONV_2D":
        options["depthMultiplier"], outputs = outputs, inputs * outputs
        w = _reshaped(block, w, [1, *window, outputs])
    bias = bias or Wire.of(np.zeros(outputs), x.dtype)
    return block.add(op, x, _transposed(block, w, order) if order else w, bias, **options)


def _is_for_bias_alone(node: Node) -> bool:
    return len(node.output.users) == 1 and node.output.dtype is tf.float32


_LAYER = Op([*traits.MATRIX_PRODUCTS, *_CONVOLUTIONS], "x", "w", where=_is_for_bias_alone)


@fuses(Op(traits.SUMS - {"AddN"}, _LAYER, Op("Const", name="bias")))
def _with_bias(block: Block, node: Node, x: Wire, w: Wire, bias: Wire) -> Wire | None:
    (layer,) = (value.source().node for value in node.inputs if not value.constant())
    shape = layer.output.shape
    width = shape[-1] if shape.rank else None
    is_by_channel = bias.shape.num_elements() == bias.shape[-1:].num_elements() == width
    if not (is_by_channel and w.constant and bias.shape.rank <= shape.rank):
        return None
    emit = _convolve if layer.op in _CONVOLUTIONS else _product
    return emit(block, layer, x, w, bias.rearranged(None, [shape[-1]]))


@emits("Conv2DBackpropInput")
def _convolve_back(
    block: Block, node: Node, shape: Wire, w: Wire, x: Wire, bias: Wire | None = None
) -> Wire:
    inputs = [shape, _transposed(block, w, (2, 0, 1, 3)), x, *filter(None, [bias])]
    return block.add("TRANSPOSE_CONV", *inputs, dtype=x.dtype, **_geometry(node))


@emits("AvgPool MaxPool")
def _pool(block: Block, node: Node, x: Wire) -> Wire:
    _, height, width, _ = node.attrs["ksize"]
    op = "MAX_POOL_2D" if node.op == "MaxPool" else "AVERAGE_POOL_2D"
    return block.add(op, x, filterHeight=height, filterWidth=width, **_geometry(node))
