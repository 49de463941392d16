"""How much of each value the gradient of a function's results passes through."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence

import tensorflow as tf

from gradients.safe_select.kinds import Kind, can_make_nan, kind_of
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Branch, Function, Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.slopes import BLOCKS_GRADIENTS
from tfx_passes.ops.state import RESOURCE_READS, VARIABLE_DECLARATIONS

# On the selects and branches whose operands have been dealt with.
DONE_MARK = "_tfx_safe_gradient"


class Need(enum.IntEnum):
    NONE = 0
    PART = 1  # Only the entries that a select or a branch takes.
    ALL = 2


def is_inexact(value: Value) -> bool:
    return value.dtype.is_floating or value.dtype.is_complex


class Demand:
    """The needs of all values in ``function``, given those of its results.

    A *root* is a select or branch that is needed whole but takes only part of its operands. The
    *cone* is the ops before the roots that are needed in part, from the first that can make NaN.
    ``for_caller`` looks at all selects again, and extends the cone back to the parameters.
    """

    def __init__(
        self,
        function: Function,
        effects: Effects,
        result_needs: Sequence[Need] | None = None,
        for_caller: bool = False,
    ) -> None:
        self.order = function.sorted_nodes()
        self.position = {node: index for index, node in enumerate(self.order)}
        self._effects = effects
        self._for_caller = for_caller
        whole = effects.of_function(function)
        self._has_writes = bool(whole.writes or whole.escapes)
        self.active = self._find_active(function)
        self.needs: dict[Value, Need] = defaultdict(lambda: Need.NONE)
        self.masked: set[Node] = set()
        self.stopped: dict[Node, str] = {}  # Needed in part, but not to be copied, and why.
        self._candidates: list[Node] = []
        for slot, result in enumerate(function.results):
            self._raise(result, Need.ALL if result_needs is None else result_needs[slot])
        for node in reversed(self.order):
            self._visit(node)
        self.cone = self._find_cone()
        self.roots = [
            node
            for node in reversed(self._candidates)
            if for_caller or any(value.node in self.cone for value in self.operands(node))
        ]

    def operands(self, node: Node) -> list[Value]:
        """Those that a gradient can reach."""
        return [value for value in node.inputs if value in self.active]

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def is_needed(self, node: Node) -> bool:
        return any(self.needs[value] for value in node.outputs)

    def is_partly_whole(self, node: Node) -> bool:
        """Whether a node of the cone also has a result that is needed whole."""
        return node in self.cone and any(self.needs[value] is Need.ALL for value in node.outputs)

    def why_not_copied(self, node: Node) -> str | None:
        if node.pinned:
            return "the model refers to it by name"
        if node.overrides_gradient and not self._has_elementwise_gradient(node):
            return "it has a custom gradient that may mix entries"
        effect = self._effects.of(node)
        if effect.must_run or effect.varies or (effect.is_ordered and self._has_writes):
            return "it has effects, or reads state that the function writes"
        if any(callee.sealed for callee in node.callees()):
            return "a saved gradient depends on its function"
        return None

    def _has_elementwise_gradient(self, node: Node) -> bool:
        plain = node.attrs.get(traits.ELEMENTWISE_GRADIENTS, ())
        slots = [slot for slot, value in enumerate(node.inputs) if value in self.active]
        return set(slots) <= set(plain) and not any(value.users for value in node.outputs[1:])

    def _find_active(self, function: Function) -> set[Value]:
        active = {param for param in function.params if _can_carry_gradient(param)}
        for node in self.order:
            is_source = node.op in traits.FEEDS or node.op in VARIABLE_DECLARATIONS
            if is_source or (
                node.op not in BLOCKS_GRADIENTS and not active.isdisjoint(node.inputs)
            ):
                active.update(filter(_can_carry_gradient, node.outputs))
        return active

    def _raise(self, value: Value, need: Need) -> None:
        if value in self.active:
            self.needs[value] = max(self.needs[value], need if is_inexact(value) else Need.ALL)

    def _visit(self, node: Node) -> None:
        needs, operands = [self.needs[value] for value in node.outputs], self.operands(node)
        if not any(needs) or not operands:
            return
        kind, is_partial = kind_of(node), Need.PART in needs
        chooses = kind in (Kind.SELECT, Kind.BRANCH)
        passed = Need.ALL
        if is_partial or (chooses and (self._for_caller or DONE_MARK not in node.attrs)):
            reason = self.why_not_copied(node)
            if not reason and kind is not Kind.BRANCH and not all(map(is_inexact, operands)):
                reason = "its gradient goes to a variable or a list"
            if not reason:
                passed = Need.PART
                self.masked.add(node) if is_partial else self._candidates.append(node)
            elif node.op not in RESOURCE_READS:
                self.stopped[node] = reason
        if passed is Need.PART and kind is Kind.BRANCH:
            for value, need in zip(node.inputs[1:], self._through(Branch(node)), strict=True):
                self._raise(value, need)
        else:
            for value in operands:
                self._raise(value, passed)

    def _through(self, branch: Branch) -> list[Need]:
        outer = [self.needs[value] for value in branch.node.outputs]
        sides = []
        for function in branch.functions:
            inner = Demand(function, self._effects, outer, for_caller=True)
            sides.append([inner.needs[param] for param in function.params])
        return [
            min(needs) if len(set(needs)) == 1 else Need.PART for needs in zip(*sides, strict=True)
        ]

    def _find_cone(self) -> set[Node]:
        cone: set[Node] = set()
        for node in self.order:
            if node in self.masked and (
                self._for_caller
                or can_make_nan(node)
                or any(value.node in cone for value in self.operands(node))
            ):
                cone.add(node)
        return cone


def _can_carry_gradient(value: Value) -> bool:
    return is_inexact(value) or value.dtype in (tf.resource, tf.variant)
