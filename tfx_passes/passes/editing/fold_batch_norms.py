"""The ``fold-batch-norms`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import is_handle
from tfx_passes.analysis.weights import LARGE_BYTES, readers
from tfx_passes.ir import Builder, Function, Module, Node, Region, Tensor, Value
from tfx_passes.ops import traits
from tfx_passes.passes.cleanup.captures import Captures
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.editing.affine import FREEZE_FIRST, LINEAR_OPS, Chain, Chains
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

# How many ops back from a multiplication the square root and the statistics can lie.
_REACH = 8


@dataclass(frozen=True)
class FoldBatchNorms(Pass):
    """Fold batch normalisation into the weights of the convolution or product before it.

        (conv(x, w) + b - mean) * rsqrt(variance + epsilon) * gamma + beta    ->    conv(x, w') + b'

    This takes FusedBatchNorm and any run of constant per-channel scales and shifts, after plain,
    depthwise and transposed convolutions and matrix products, in either layout. Results differ by
    rounding only. The weights must be constants, as the target `frozen` leaves them, and the
    normalisation must be in inference mode. The model is then pruned as by `prune`.
    """

    name = "fold-batch-norms"

    def run(self, module: Module, context: Context) -> None:
        functions = structured_functions(module, context)
        chains, weights = Chains(module), _Weights(module)
        found = [
            chains.after(node)
            for function in functions
            for node in function.sorted_nodes()
            if node.op in LINEAR_OPS
        ]
        _spare_shared_weights(found, module)
        foldable = [chain for chain in found if chain.weights is not None]
        folded = {node for chain in foldable for node in chain.steps}
        reasons = {node: reason for chain in found for node, reason in chain.reasons.items()}
        for node in (node for function in functions for node in function.nodes):
            if node not in folded and _is_normalisation(node):
                reason = _why_not_constant(node) or reasons.get(node)
                context.declined(node, reason or _NOTHING_BEFORE)
        for chain in foldable:
            _fold(chain, weights)
            context.changed("normalisations folded")
        if folded:
            Prune().run_as_step(context)


_NOTHING_BEFORE = (
    "no convolution or matrix product comes right before it in its function; "
    "if one is in a call, run 'inline' first"
)


def _spare_shared_weights(chains: list[Chain], module: Module) -> None:
    """Large weights are scaled only if all their readers get the same new ones."""
    scaled = {chain.linear: chain for chain in chains if chain.weights is not None}
    for tensor, nodes in readers(module).items() if scaled else ():
        own = [scaled[n] for n in nodes if n in scaled and n.inputs[1].constant() is tensor]
        is_agreed = len(own) == len(nodes) and all(
            np.array_equal(chain.scale, own[0].scale) for chain in own
        )
        for chain in own if tensor.nbytes >= LARGE_BYTES and not is_agreed else ():
            chain.weights = None
            reason = (
                f"other ops read the weights of {chain.linear.name!r}, which would be stored twice"
            )
            chain.reasons |= dict.fromkeys(chain.steps, reason)


def _nearby(values: list[Value]) -> Iterator[Node]:
    """The nodes a few steps back, up to where a layer's own output begins."""
    nodes = {value.node for value in values}
    for _ in range(_REACH):
        yield from nodes
        passed = (
            n for n in nodes if n.op not in (*traits.REDUCTIONS, *LINEAR_OPS, *traits.BATCH_NORMS)
        )
        nodes = {value.node for node in passed for value in node.inputs}


def _scale_of(node: Node) -> Value | None:
    """The operand of a Mul that is ``rsqrt(...)``, or a multiple of that."""

    def is_root(value: Value) -> bool:
        return value.source().node.op == "Rsqrt"

    for value in node.inputs if node.op == "Mul" else ():
        producer = value.source().node
        if producer.op == "Mul" and any(map(is_root, producer.inputs)):
            return value
    return None


def _is_normalisation(node: Node) -> bool:
    if node.op != "Mul":
        return node.op in traits.BATCH_NORMS
    scale = _scale_of(node)
    # The mean is multiplied by the same scale.
    return scale is not None and not all(_is_per_channel(value.shape) for value in node.inputs)


def _is_per_channel(shape: tf.TensorShape) -> bool:
    return shape.is_fully_defined() and sum(dim != 1 for dim in shape) <= 1


def _why_not_constant(node: Node) -> str | None:
    statistics = list(_nearby([scale] if (scale := _scale_of(node)) else node.inputs[1:]))
    if node.attrs.get("is_training") or any(other.op in traits.REDUCTIONS for other in statistics):
        return "it uses the statistics of its input; export the model with training=False"
    if any(is_handle(value) for other in statistics for value in other.outputs):
        return f"its statistics are variables; {FREEZE_FIRST}"
    return None


class _Weights:
    """Puts new weights where the old ones were, so that what was stored once still is."""

    def __init__(self, module: Module) -> None:
        self._calls = CallGraph(module)
        self._captures = Captures()

    def provide(self, chain: Chain) -> Value:
        array = Tensor.of(np.ascontiguousarray(chain.weights))
        content = array.dtype, array.shape, array.digest

        def parent(function: Function) -> Region | None:
            return None if function is chain.home else self._calls.parent(function)

        def make(function: Function) -> Value:
            constant = Builder(function).constant(array)
            constant.node.name = f"{chain.linear.name}/folded_weights"
            return constant

        return self._captures.value_in(chain.linear.function, content, parent, make)


def _fold(chain: Chain, weights: _Weights) -> None:
    linear, (*earlier, (last, operand)) = chain.linear, chain.steps.items()
    linear.set_input(1, weights.provide(chain))
    for node, index in earlier:
        node.set_outputs(node.outputs[:1])
        node.add_controls([value.node for value in node.inputs])
        node.become("Identity", [node.inputs[index]], {"T": node.output.dtype})
    value, builder = last.inputs[operand], Builder(last.function, last.name)
    bias, attrs = chain.bias, {"T": value.dtype}
    last.set_outputs(last.outputs[:1])
    last.add_controls([value.node for value in last.inputs])
    if not bias.any():
        last.become("Identity", [value], attrs)
    elif chain.axis == -1:
        last.become("BiasAdd", [value, builder.constant(bias)], attrs)
    else:
        last.become(
            "AddV2", [value, builder.constant(bias.reshape(-1, *[1] * (-chain.axis - 1)))], attrs
        )
