"""The ``quantize-weights`` pass."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.variables import variable_uses
from tfx_passes.ir import Module, Node, Tensor, Value, format_type
from tfx_passes.passes.cleanup.keep_signatures import (
    reduce_to_signatures,
    running_nodes,
    why_not_reducible,
)
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.quantization.channels import Axes
from tfx_passes.passes.quantization.rounding import Rounded
from tfx_passes.passes.quantization.storing import round_weight, store_as_integers
from tfx_passes.passes.quantization.weights import find_weights
from tfx_passes.passes.resources.freeze import Freeze
from tfx_passes.passes.resources.obstacles import why_variables_stay
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

Weights = dict[Value, set[Axes]]
_FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)


@dataclass(frozen=True)
class QuantizeWeights(Pass):
    """Store weights as int8 with a scale for each channel. This changes the results.

        y = x @ w    ->    y = x @ (dequantize(int8) * scales)

    It takes the weights of convolutions, matrix products, einsums, embeddings and LSTM and GRU
    cells that have at least `min-size` entries, and reports the largest error of each. All
    arithmetic stays in floats, and a loop gets its weights dequantized once, before it starts.
    Weights in variables are first frozen, as by `freeze`. It runs only when named.
    """

    name = "quantize-weights"

    min_size: int = 1024

    def __post_init__(self) -> None:
        if self.min_size < 1:
            raise ValueError(f"min-size must be at least 1, not {self.min_size}")

    def run(self, module: Module, context: Context) -> None:
        weights = find_weights(module)
        if self._has_weights_to_freeze(module, weights, context):
            _freeze(module, context)
            weights = find_weights(module)
        taken = []
        for function in structured_functions(module, context):
            for node in function.nodes:
                if node.op == "Const" and self._is_large(node.attrs["value"]):
                    if reason := _why_not_taken(node, weights):
                        context.declined(node, reason)
                    else:
                        taken.append(node)
        calls, before, after = CallGraph(module), 0, 0
        for tensor, constants in _copies(taken).items():
            rounded = round_weight(tensor, set().union(*(weights[value] for value in constants)))
            if isinstance(rounded, str):
                context.declined(constants[0].node, rounded)
                continue
            context.changed("weights quantized")
            context.note(_describe(constants[0], rounded))
            before += tensor.stored_bytes
            after += rounded.nbytes
            store_as_integers([value.node for value in constants], rounded, calls)
        if before:
            module.departures.append("the weights are rounded to int8")
            context.note(
                f"the results change: {before:,} bytes of weights were rounded to {after:,}; "
                "'tfx-passes compare --layers' shows by how much"
            )
        elif not context.report.declined:
            context.note(f"there is no float weight with {self.min_size} or more entries")

    def _is_large(self, tensor: Tensor) -> bool:
        return tensor.dtype in _FLOATS and len(tensor.shape) > 1 and tensor.size >= self.min_size

    def _has_weights_to_freeze(self, module: Module, weights: Weights, context: Context) -> bool:
        """Whether a weight is in a variable, or in a constant that Python objects refer to."""
        variables = [v for v in module.variables if self._is_large(v.value)]
        stored = [value for value in weights if _is_captured_constant(value, module)]
        stored = [value for value in stored if self._is_large(value.node.attrs["value"])]
        if (variables or stored) and (reason := why_variables_stay(module)):
            context.declined(module.graph.exit, reason)
            return False
        tensors = {value: value.node.attrs["value"] for value in stored}
        uses = variable_uses(module, running_nodes(module)) if variables else {}
        for variable in (v for v in variables if v.handle in weights):
            changers = [*uses[variable].writes, *(node for node, _ in uses[variable].escapes)]
            if changers:
                reason = f"variable {variable.name!r} may be changed by {changers[0].name!r}"
                context.declined(variable.handle.node, reason)
            elif uses[variable].reads:
                tensors[variable.handle] = variable.value
        reasons = {}
        for value, tensor in tensors.items():
            if isinstance(rounded := round_weight(tensor, weights[value]), Rounded):
                return True
            reasons[value.node] = rounded
        for node, reason in reasons.items():
            context.declined(node, reason)
        return False


def _is_captured_constant(value: Value, module: Module) -> bool:
    return module.has_objects and value.node.op == "Const" and value.node.function is module.graph


def _freeze(module: Module, context: Context) -> None:
    count = len(module.variables)
    Freeze().run(module, context)
    if module.has_objects and not why_not_reducible(module):
        reduce_to_signatures(module, context)
    if len(module.variables) < count:
        context.note("the variables that are only read were frozen; they cannot be trained or set")
        Prune().run(module, context)  # What is left of the reads takes much of a small file.


def _why_not_taken(node: Node, weights: Weights) -> str | None:
    if node.is_protected:
        return "the model refers to this constant by name"
    if node.output not in weights:
        return (
            "no convolution, matrix product or lookup takes it as it is; if a weight is computed "
            "from it, run 'dequantize' or 'fold-constants' first"
        )
    return None


def _copies(constants: list[Node]) -> dict[Tensor, list[Value]]:
    """The constants that hold each tensor. Two signatures may each have a copy by the same name."""
    namesakes: dict[object, Tensor] = {}
    found = defaultdict(list)
    for node in constants:
        tensor = node.attrs["value"]
        first = namesakes.setdefault((node.name, tensor.dtype, tensor.shape), tensor)
        is_copy = first is tensor or np.array_equal(first.numpy(), tensor.numpy())
        found[first if is_copy else tensor].append(node.output)
    return found


def _describe(constant: Value, rounded: Rounded) -> str:
    return (
        f"{constant.node.name!r} {format_type(*constant.spec)}, {rounded.scales.size} channels: "
        f"largest error {rounded.error:.2g}, in entries up to {rounded.magnitude:.2g}"
    )
