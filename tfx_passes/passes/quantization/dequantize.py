"""The ``dequantize`` pass."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.constants import Constants, KnownValues
from tfx_passes.ir import Builder, Module, Node, Value
from tfx_passes.ops import traits
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.quantization.uniform import UNIFORM_OPS, spell_out
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.passes import structured_functions
from tfx_passes.rewriting.patterns import Op

_WEIGHTS = "weights dequantized"
_THERE_AND_BACK = Op("Bitcast", Op("Bitcast", "x", where=lambda n: n.output.dtype.is_quantized))


@dataclass(frozen=True)
class Dequantize(RulePass):
    """Store quantized weights as the floats that they stand for.

        y = x @ (dequantize(int8) * scales)    ->    y = x @ w
        y = x @ fake_quant(const)              ->    y = x @ w

    TensorFlow's own kernels compute them, so every mode works and the results stay as they are;
    what rounding has lost does not come back. Quantized activations stay, and so do weights in
    variables until `freeze` has run. `UniformQuantizedDot`, `UniformQuantizedConvolution` and
    `UniformRequantize` are spelled out in plain ops, which undoes `compose-quantized-ops`.
    With `fake-quant=false` the FakeQuant and
    QuantizeAndDequantize ops stay too, for a converter to read their ranges.
    """

    name = "dequantize"

    fake_quant: bool = True

    def run(self, module: Module, context: Context) -> None:
        if not any(
            self._takes(node) or node.op in UNIFORM_OPS
            for f in module.functions()
            for node in f.nodes
        ):
            return
        super().run(module, context)
        if context.report.changed:
            Prune().run_as_step(context)
            advice = context.needs.float_weights_advice
            if advice and _WEIGHTS in context.report.changes:
                context.note(f"the converter takes weights as floats; for a small file, {advice}")

    def rules(self, context: Context) -> Iterator[Rule]:
        constants = Constants(context.module, structured_functions(context.module, context))

        def dequantize(node: Node, context: Context) -> bool:
            if node.output not in constants:
                raise DeclineError("its operands are not constant; freeze a weight first")
            last = _last_scaling(node, constants)
            results = constants.compute(last)
            if not results:
                raise DeclineError("its kernel fails on these constants")
            last.add_controls(list(last.predecessors()))  # Effects may come before the operands.
            last.become("Const", [], {"value": results[0], "dtype": results[0].dtype})
            return True

        yield Rule(Op(None, where=self._takes), dequantize, _WEIGHTS)
        known = functools.cache(lambda: KnownValues(context.module))
        yield Rule(Op(UNIFORM_OPS), lambda node, _: spell_out(node, known()), "ops spelled out")
        yield Rule(_THERE_AND_BACK, _skip_bitcasts)

    def _takes(self, node: Node) -> bool:
        return node.op in traits.DEQUANTIZERS or (
            self.fake_quant and bool(traits.FAKE_QUANTIZERS.fullmatch(node.op))
        )


def _skip_bitcasts(node: Node, context: Context, x: Value) -> Value | None:
    is_same = x.dtype is node.output.dtype and x.dtype.size == node.inputs[0].dtype.size
    return Builder.replacing(node).identity(x) if is_same else None


def _last_scaling(node: Node, constants: Constants) -> Node:
    """Follow a weight through the product with its scales and the cast to its type."""
    for op in ("Mul", "Cast"):
        users = list(node.output.users)
        if len(users) == 1 and users[0].op == op and users[0].output in constants:
            shape = users[0].output.shape
            if shape.is_fully_defined() and shape == node.output.shape:
                node = users[0]
    return node
