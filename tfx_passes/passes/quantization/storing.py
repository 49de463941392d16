"""Putting a weight into a TensorFlow graph as integers and scales."""

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Builder, Function, Loop, Node, Tensor, Value
from tfx_passes.passes.quantization.channels import Axes
from tfx_passes.passes.quantization.rounding import Rounded, round_to_int8


def round_weight(tensor: Tensor, choices: set[Axes]) -> Rounded | str:
    """The integers, or why the weight stays as it is."""
    array = tensor.numpy()
    if not np.isfinite(array).all():
        return "it holds NaN or infinity, which int8 cannot"
    rounded = round_to_int8(array, choices)
    if not rounded.error <= rounded.magnitude / 100:  # Rounding alone gives 1/254.
        return "its entries are too large or too small for float32 scales"
    if rounded.nbytes >= tensor.stored_bytes:
        return "its integers and scales would take no less room than it does"
    return rounded


def store_as_integers(constants: list[Node], rounded: Rounded, calls: CallGraph) -> None:
    """The ``constants`` hold the same tensor. They get it from a common caller, if any."""
    made: dict[Function, Value] = {}
    for node in constants:
        regions = list(calls.enclosing(node.function))
        while regions and len(constants) == 1 and not isinstance(regions[-1], Loop):
            regions.pop()
        functions = [node.function, *(region.node.function for region in regions)]
        home = functions.pop()
        if home not in made:
            builder = Builder(home, node.name, "" if regions else node.device)
            made[home] = dequantized(builder, rounded, node.output.dtype)
        value = made[home]
        for region in reversed(regions):
            value = functions.pop().params[region.capture(value)]
        copy = Builder.replacing(node).identity(value)
        copy.node.name = node.name
        node.replace_with([copy])


def dequantized(builder: Builder, rounded: Rounded, dtype: tf.DType) -> Value:
    """Dequantize's own per-channel form is several times slower, and XLA rejects it."""
    integers = builder.constant(Tensor(tf.qint8, rounded.integers.shape, lambda: rounded.integers))
    # With the whole range of the type, it gives the integers themselves.
    floats = builder.op("Dequantize", integers, builder.constant(-128.0), builder.constant(127.0))
    return builder.cast(builder.op("Mul", floats, builder.constant(rounded.scales)), dtype)
