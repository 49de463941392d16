"""Which tensors a gradient reaches.

The gradient of a call takes zeros for the outputs that no gradient reaches, and goes through all
that computed them. That turns `0 * inf` into NaN, and fails on ops without a gradient, where the
same ops outside a call would have been skipped.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from tfx_passes.ir import Function, Loop, Module, Node, Value, region_of
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.slopes import BLOCKS_GRADIENTS

_LONGEST_SEARCH = 256


def is_differentiable(value: Value) -> bool:
    return value.dtype.is_floating or value.dtype.is_complex


class GradientFlow:
    """Assumes that every result of a function gets a gradient."""

    def __init__(self, module: Module) -> None:
        self._possible: set[Value] = set()
        self._certain: set[Value] = set()
        for function in module.functions():
            order = function.sorted_nodes()
            self._spread(function, order, self._possible, is_certain=False)
            self._spread(function, order, self._certain, is_certain=True)

    def never_reaches(self, value: Value) -> bool:
        return value not in self._possible

    def is_bypassed(self, node: Node) -> bool:
        """Whether a custom gradient stands in for the node's, which only higher orders may use."""
        return any(v in self._possible and v not in self._certain for v in node.outputs)

    @staticmethod
    def _spread(
        function: Function, order: list[Node], reached: set[Value], is_certain: bool
    ) -> None:
        reached.update(filter(_carries_gradients, function.results))
        if has_v1_control_flow(function):  # One sweep would miss what goes round a loop.
            reached.update(function.params)
        for node in reversed(order):
            if node.pinned:
                reached.update(filter(_carries_gradients, node.outputs))
            if not reached.isdisjoint(node.outputs):
                reached.update(filter(_carries_gradients, _operands(node, reached, is_certain)))


def _carries_gradients(value: Value) -> bool:
    return is_differentiable(value) or not value.dtype.is_numpy_compatible  # Lists do too.


def _operands(node: Node, reached: set[Value], is_certain: bool) -> Iterable[Value]:
    """Those that get a gradient if an output does."""
    if node.overrides_gradient:
        return _arguments(node) if is_certain and node.op == "IdentityN" else node.inputs
    if node.op == "IdentityN":
        return [node.inputs[value.index] for value in node.outputs if value in reached]
    region = region_of(node)
    if region is None or isinstance(region, Loop) or any(f.sealed for f in region.functions):
        return () if node.op in BLOCKS_GRADIENTS else node.inputs
    pairs = (pair for f in region.functions for pair in zip(f.params, region.operands, strict=True))
    return [operand for param, operand in pairs if param in reached]


def _arguments(mark: Node) -> Iterator[Value]:
    """The operands of a custom gradient's mark that went into its function, not came out of it."""
    operands = set(mark.inputs)
    for operand, output in zip(mark.inputs, mark.outputs, strict=True):
        pending, seen = deque(operand.node.inputs), set[Value]()
        while pending and pending[0] not in operands and len(seen) < _LONGEST_SEARCH:
            if (value := pending.popleft()) not in seen:
                seen.add(value)
                pending += value.node.inputs
        if not output.users and not (pending and pending[0] in operands):
            yield operand
