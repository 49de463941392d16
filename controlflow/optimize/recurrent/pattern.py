"""The dataflow of an LSTM cell, for every pass that looks for one.

c' = gate(f) * c + gate(i) * squash(g)        h' = gate(o) * squash(c')
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from tfx_passes.ir import Node, Value
from tfx_passes.ir.core import PARAM
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op


class Step(NamedTuple):
    new_h: Value
    new_c: Value
    c: Value  # A parameter of the loop's body.
    gates: list[Value]  # For i, f, g and o, the result of its activation.


class CellPattern:
    """``gate`` and ``squash`` are the activations to accept; ``where`` tests every op."""

    def __init__(
        self, gate: Collection[str], squash: Collection[str], where: Callable[[Node], object]
    ) -> None:
        def op(ops: str | Collection[str], *operands: Op, name: str | None = None) -> Op:
            return Op(ops, *operands, name=name, where=where)

        kept = op("Mul", op(gate, name="f"), Op(PARAM, name="c"))
        added = op("Mul", op(gate, name="i"), op(squash, name="g"))
        self._ending = op("Mul", op(gate, name="o"), op(squash, Op(traits.ADDS, name="new_c")))
        self._update = op(traits.ADDS, kept, added)

    def new_c(self, node: Node) -> Value | None:
        """The c', if ``node`` computes an h', however that c' comes about."""
        ending = self._ending.match(node)
        return ending["new_c"] if ending else None

    def step(self, node: Node) -> Step | None:
        """The whole cell of which ``node`` computes the h'."""
        ending = self._ending.match(node)
        update = self._update.match(ending["new_c"].node) if ending else None
        if not (ending and update):
            return None
        gates = [update["i"], update["f"], update["g"], ending["o"]]
        return Step(node.output, ending["new_c"], update["c"], gates)
