"""The ``dequantize`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.constants import Constants
from tfx_passes.ir import Module, Node
from tfx_passes.ops import traits
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.passes import structured_functions
from tfx_passes.rewriting.patterns import Op


@dataclass(frozen=True)
class Dequantize(RulePass):
    """Store quantized weights as the floats that they stand for.

        y = x @ (dequantize(int8) * scales)    ->    y = x @ w
        y = x @ fake_quant(const)              ->    y = x @ w

    TensorFlow's own kernels compute them, so every mode works and the results stay as they are;
    what rounding has lost does not come back. Quantized activations stay, and so do weights in
    variables until `freeze` has run. With `fake-quant=false` the FakeQuant and
    QuantizeAndDequantize ops stay too, for a converter to read their ranges.
    """

    name = "dequantize"

    fake_quant: bool = True

    def run(self, module: Module, context: Context) -> None:
        if not any(self._takes(node) for f in module.functions() for node in f.nodes):
            return
        super().run(module, context)
        if context.report.changed:
            Prune().run_as_step(context)
            if advice := context.needs.float_weights_advice:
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

        yield Rule(Op(None, where=self._takes), dequantize, "weights dequantized")

    def _takes(self, node: Node) -> bool:
        return node.op in traits.DEQUANTIZERS or (
            self.fake_quant and bool(traits.FAKE_QUANTIZERS.fullmatch(node.op))
        )


def _last_scaling(node: Node, constants: Constants) -> Node:
    """Follow a weight through the product with its scales and the cast to its type."""
    for op in ("Mul", "Cast"):
        users = list(node.output.users)
        if len(users) == 1 and users[0].op == op and users[0].output in constants:
            shape = users[0].output.shape
            if shape.is_fully_defined() and shape == node.output.shape:
                node = users[0]
    return node
