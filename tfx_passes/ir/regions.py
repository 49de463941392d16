"""Views of the nodes that run functions: calls, branches and loops.

A view owns the pairing of operands with parameters and of results with outputs. Type and shape
attributes are derived from those on export. Callees can be shared, so make them private
(``CallGraph.unshare``) before editing through a view.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tfx_passes.ir.core import DIRECT_CALL, PARAM, Function, Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall", DIRECT_CALL})
CASE_OPS = frozenset({"Case", "StatelessCase"})
BRANCH_OPS = CASE_OPS | {"If", "StatelessIf"}
LOOP_OPS = frozenset({"While", "StatelessWhile"})
REGION_OPS = CALL_OPS | BRANCH_OPS | LOOP_OPS
STATEFUL_VARIANT = {
    "PartitionedCall": "StatefulPartitionedCall",
    "StatelessIf": "If",
    "StatelessCase": "Case",
    "StatelessWhile": "While",
}
# These hold operand positions, and TensorFlow makes the safe assumption without them.
_POSITIONAL_ATTRS = ("_read_only_resource_inputs", "_num_original_outputs")


@dataclass(frozen=True)
class Region:
    """A node whose operands are passed to functions."""

    node: Node
    selectors: ClassVar[int] = 0  # Leading inputs that are not passed on.

    @property
    def functions(self) -> list[Function]:
        """Those that receive the operands."""
        return self.node.callees()

    @property
    def producers(self) -> list[Function]:
        """Those whose results become the outputs."""
        return self.functions

    @property
    def operands(self) -> list[Value]:
        return self.node.inputs[self.selectors :]

    def forwarded_operand(self, index: int) -> Value | None:
        """The operand that output ``index`` always equals, if there is one."""
        slots = {_param_slot(f, f.results[index]) for f in self.producers}
        slot = slots.pop() if len(slots) == 1 else None
        return None if slot is None else self.node.inputs[self.selectors + slot]

    def capture(self, value: Value) -> int:
        """Pass ``value`` in as a further operand, and return its slot."""
        self.node.add_input(value)
        for function in self.functions:
            function.add_param_like(value)
        self._edited()
        return len(self.node.inputs) - self.selectors - 1

    def remove_operands(self, slots: Collection[int]) -> None:
        """Drop operands whose parameters are unused. The node still waits for them."""
        operands = self.operands
        _wait_for(self.node, (operands[slot] for slot in slots))
        self.node.set_inputs([*self.node.inputs[: self.selectors], *_without(operands, slots)])
        for function in self.functions:
            for slot in slots:
                function.params[slot].node.erase()
            function.params = _without(function.params, slots)
        self._edited()

    def remove_outputs(self, slots: Collection[int]) -> None:
        """Drop unused outputs. Whatever effects led to them still happen."""
        self.node.set_outputs(_without(self.node.outputs, slots))
        for function in self.producers:
            _wait_for(function.exit, (function.results[slot] for slot in slots))
            function.exit.set_inputs(_without(function.results, slots))
            function.result_names = []
        self._edited()

    def _edited(self) -> None:
        for name in _POSITIONAL_ATTRS:
            self.node.attrs.pop(name, None)


class Call(Region):
    """PartitionedCall, StatefulPartitionedCall, or a function used as an op."""

    @property
    def callee(self) -> Function:
        return self.node.attrs["f"]


class Branch(Region):
    """If (then, else) or Case (an index out of range takes the last branch)."""

    selectors = 1

    @property
    def selector(self) -> Value:
        return self.node.inputs[0]

    @property
    def is_case(self) -> bool:
        return "branches" in self.node.attrs

    @property
    def functions(self) -> list[Function]:
        attrs = self.node.attrs
        return (
            [*attrs["branches"]] if self.is_case else [attrs["then_branch"], attrs["else_branch"]]
        )


class Loop(Region):
    """While: slot ``i`` is an operand, a parameter of both functions, a result and an output."""

    @property
    def cond(self) -> Function:
        return self.node.attrs["cond"]

    @property
    def body(self) -> Function:
        return self.node.attrs["body"]

    @property
    def functions(self) -> list[Function]:
        return [self.cond, self.body]

    @property
    def producers(self) -> list[Function]:
        return [self.body]

    @property
    def reserved_slots(self) -> int:
        """How many leading slots must stay in place.

        While's gradient reads the trip count from slot 0 and the maximum from slot 1. Traced
        loops have both; loops made from raw ops may not.
        """
        leading = self.node.inputs[:2]
        if len(leading) < 2 or not all(value.dtype.is_integer for value in leading):
            return 0
        return 2 if self.body.results[0].source().node.op in traits.ADDS else 0

    def is_invariant(self, slot: int) -> bool:
        return self.body.results[slot].source() is self.body.params[slot]

    def forwarded_operand(self, index: int) -> Value | None:
        return self.node.inputs[index] if self.is_invariant(index) else None

    def capture(self, value: Value) -> int:
        return self.add_carry(value, value.shape)

    def add_carry(self, initial: Value, shape: tf.TensorShape) -> int:
        """Add a slot that passes ``initial`` through until its result is set."""
        slot = super().capture(initial)
        for function in self.functions:
            function.params[slot].shape = shape
        self.body.exit.add_input(self.body.params[slot])
        output = self.node.add_output(initial.dtype.base_dtype, shape)
        output.handle_data = initial.source().handle_data
        return slot

    def remove_carries(self, slots: Collection[int]) -> None:
        self.remove_outputs(slots)
        self.remove_operands(slots)


_VIEWS: dict[str, type[Region]] = {
    **dict.fromkeys(CALL_OPS, Call),
    **dict.fromkeys(BRANCH_OPS, Branch),
    **dict.fromkeys(LOOP_OPS, Loop),
}


def region_of(node: Node) -> Region | None:
    view = _VIEWS.get(node.op)
    return view(node) if view else None


def regions_in(function: Function) -> list[Region]:
    return [_VIEWS[node.op](node) for node in function.nodes if node.op in _VIEWS]


def loops_in(function: Function) -> list[Loop]:
    return [region for region in regions_in(function) if isinstance(region, Loop)]


def _param_slot(function: Function, value: Value) -> int | None:
    source = value.source()
    return None if source.node in function.nodes else function.params.index(source)


def _wait_for(node: Node, values: Iterable[Value]) -> None:
    """Parameters are there from the start, and one may have been removed already."""
    node.add_controls(value.node for value in values if value.node.op != PARAM)


def _without(values: Sequence[Value], slots: Iterable[int]) -> list[Value]:
    dropped = set(slots)
    return [value for slot, value in enumerate(values) if slot not in dropped]


def has_v1_control_flow(function: Function) -> bool:
    """Whether values in ``function`` can be dead, which gives every edge a meaning."""
    return not V1_CONTROL_FLOW.isdisjoint([node.op for node in function.nodes])
