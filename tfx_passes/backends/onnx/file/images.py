"""Convolutions, pools and boxes in ONNX, which has its channels first."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.backends.onnx.file.emitters import cast, emits, indices, shape_of
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Node
from tfx_passes.lowerings.windows import same_padding
from tfx_passes.ops import traits


def with_channels_first(
    block: Block, node: Node, op: str, x: Wire, *rest: Wire, **options: Any
) -> Wire:
    """onnxruntime removes the transposes between one such op and the next."""
    spatial = range(1, len(node.attrs.get("data_format", b"NHWC")) - 1)
    x = block.add("Transpose", x, perm=[0, spatial.stop, *spatial])
    y = block.add(op, x, *rest, **options)
    return block.add("Transpose", y, perm=[0, *(axis + 1 for axis in spatial), 1])


def _geometry(node: Node, window: Sequence[int]) -> dict[str, Any]:
    attrs, shape = node.attrs, node.inputs[0].shape
    strides, rates = attrs["strides"][1:-1], attrs.get("dilations", [1] * 5)[1 : len(window) + 1]
    options: dict[str, Any] = {"kernel_shape": list(window), "strides": strides}
    if "dilations" in attrs:
        options["dilations"] = rates
    if attrs["padding"] == b"EXPLICIT":
        pads = attrs["explicit_paddings"][2:-2]
        options["pads"] = [*pads[::2], *pads[1::2]]
    elif attrs["padding"] == b"SAME":
        sizes = shape[1:-1].as_list() if shape.rank else [None] * len(window)
        if any(size is None and stride > 1 for size, stride in zip(sizes, strides, strict=True)):
            return options | {"auto_pad": "SAME_UPPER"}
        reaches = [(size - 1) * rate for size, rate in zip(window, rates, strict=True)]
        before, after = zip(*same_padding(sizes, strides, reaches), strict=True)
        options["pads"] = [*before, *after]
    return options


def _filter(block: Block, kernel: Wire, is_depthwise: bool = False) -> Wire:
    *window, inputs, outputs = kernel.shape
    count = len(window)
    order = [count, count + 1] if is_depthwise else [count + 1, count]
    shape = [inputs * outputs, 1, *window] if is_depthwise else [outputs, inputs, *window]
    if kernel.constant:
        return kernel.rearranged([*order, *range(count)], shape)
    return block.add("Reshape", block.add("Transpose", kernel, perm=[*order, *range(count)]), shape)


def convolution(block: Block, node: Node, x: Wire, kernel: Wire) -> tuple[Wire, dict[str, Any]]:
    """The filter in ONNX's layout, and the op's attributes."""
    *window, inputs, _ = kernel.shape
    is_depthwise = node.op not in traits.DENSE_CONVOLUTIONS
    channels = x.shape[-1] if x.shape.rank else None
    groups = inputs if is_depthwise else (channels or inputs) // inputs
    return _filter(block, kernel, is_depthwise), {"group": groups, **_geometry(node, window)}


@emits(traits.CONVOLUTIONS)
def _convolve(block: Block, node: Node, x: Wire, kernel: Wire) -> Wire:
    weights, options = convolution(block, node, x, kernel)
    return with_channels_first(block, node, "Conv", x, weights, **options)


@emits(traits.TRANSPOSED_CONVOLUTIONS)
def _convolve_back(block: Block, node: Node, shape: Wire, kernel: Wire, x: Wire) -> Wire:
    """The result is all that the windows touch; a workaround cuts any other out of that."""
    options = {key: node.attrs[key][1:-1] for key in ("strides", "dilations")}
    return with_channels_first(block, node, "ConvTranspose", x, _filter(block, kernel), **options)


@emits(traits.POOLS)
def _pool(block: Block, node: Node, x: Wire) -> Wire:
    op = "MaxPool" if node.op.startswith("Max") else "AveragePool"
    return with_channels_first(block, node, op, x, **_geometry(node, node.attrs["ksize"][1:-1]))


@emits(traits.DEPTH_SHUFFLES)
def _shuffle(block: Block, node: Node, x: Wire) -> Wire:
    return with_channels_first(block, node, node.op, x, blocksize=node.attrs["block_size"])


@emits("LRN")
def _normalise_locally(block: Block, node: Node, x: Wire) -> Wire:
    attrs, size = node.attrs, 2 * node.attrs["depth_radius"] + 1
    options = {"alpha": attrs["alpha"] * size, "beta": attrs["beta"], "bias": attrs["bias"]}
    return with_channels_first(block, node, "LRN", x, size=size, **options)


@emits("NonMaxSuppressionV4")
def _suppress(
    block: Block, node: Node, boxes: Wire, scores: Wire, limit: Wire, *thresholds: Wire
) -> list[Wire]:
    limit = indices(block, limit)
    batches = block.add("Unsqueeze", boxes, [0]), block.add("Unsqueeze", scores, [0, 1])
    triples = block.add("NonMaxSuppression", *batches, limit, *thresholds, dtype=tf.int64)
    chosen = block.add("Gather", triples, 2, axis=1)
    count = block.add("Size", chosen)
    if node.attrs["pad_to_max_output_size"]:
        missing = block.add("Sub", limit, shape_of(block, chosen))
        chosen = block.add("Pad", chosen, block.add("Concat", [0], missing, dtype=tf.int64, axis=0))
    return [cast(block, chosen, tf.int32), cast(block, count, tf.int32)]
