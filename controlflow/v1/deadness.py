"""Under which conditions each node of a TF1 graph runs.

A Switch makes all but one of its outputs dead, and a node with a dead input or control input is
dead too. Only Merge and ControlTrigger come back to life. So in a structured graph, a node runs
under a conjunction of choices, which is here called its guard.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from controlflow.v1.frames import Frame, Step, UnconvertibleError
from tfx_passes.ir import Node, Value
from tfx_passes.ops.tf1 import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES


class Decision(NamedTuple):
    """What a Switch decides on. For a predicate, way 0 is false and way 1 is true."""

    selector: Value
    ways: int


Choice = tuple[Decision, int]


class Guard:
    """A conjunction of choices within one frame, outermost first."""

    def __init__(self, choices: tuple[Choice, ...] = ()) -> None:
        self.choices = choices
        self.taken = dict(choices)
        self._narrower: dict[Choice, Guard] = {}
        self._joined: dict[Guard, Guard | None] = {}

    def narrowed(self, choices: Iterable[Choice]) -> Guard | None:
        """This guard and ``choices``; None, which stands for never, if they contradict it."""
        guard = self
        for choice in choices:
            decision, way = choice
            if decision not in guard.taken:
                if choice not in guard._narrower:
                    guard._narrower[choice] = Guard((*guard.choices, choice))
                guard = guard._narrower[choice]
            elif guard.taken[decision] != way:
                return None
        return guard

    def joined(self, other: Guard) -> Guard | None:
        if other not in self._joined:
            longer, shorter = sorted((self, other), key=lambda guard: -len(guard.choices))
            self._joined[other] = longer.narrowed(shorter.choices)
        return self._joined[other]


@dataclass(frozen=True)
class Selection:
    """How a Merge picks an input: for each way, the input's position or a further selection."""

    decision: Decision
    ways: tuple[Selection | int, ...]


class Deadness:
    """The guard of every step, relative to one iteration of its frame."""

    def __init__(self, frames: list[Frame]) -> None:
        self.always = Guard()
        self.guards: dict[Step, Guard | None] = {}
        self.selections: dict[Node, Selection | int] = {}
        self.decisions: dict[Node, Decision] = {}
        self._outputs: dict[Value, Guard | None] = {}
        self._settled: dict[Frame | None, dict[Decision, int]] = {}  # Decided around each loop.
        self._origins: dict[Value, Value] = {}
        self._loop_of = {
            step: frame
            for frame in frames
            for step in frame.steps
            if isinstance(step, Node) and step.op in EXITS
        }
        self.frames = []  # Those that can run.
        for frame in frames:
            if guard := self.guards.get(frame) if frame.parent else self.always:
                self.frames.append(frame)
                self._settled[frame] = self._settled.get(frame.parent, {}) | guard.taken
                for step in frame.steps:
                    self.guards[step] = self._guard(step, frame)

    def step_of(self, node: Node) -> Step:
        """The step that ``node`` is to its users."""
        return self._loop_of.get(node, node)

    def of_node(self, node: Node) -> Guard | None:
        """The guard that a control edge from ``node`` passes on."""
        return self.guards.get(self.step_of(node), self.always)

    def of_value(self, value: Value) -> Guard | None:
        return self._outputs[value] if value in self._outputs else self.of_node(value.node)

    def of_inputs(self, nodes: Iterable[Node]) -> Guard | None:
        """The guard under which all the inputs and control inputs of ``nodes`` are alive."""
        guard: Guard | None = self.always
        for node in nodes:
            for other in (*map(self.of_value, node.inputs), *map(self.of_node, node.controls)):
                if guard is None or other is None:
                    return None
                if other is not guard:
                    guard = guard.joined(other)
        return guard

    def _guard(self, step: Step, frame: Frame) -> Guard | None:
        if isinstance(step, Frame):
            return self.of_inputs(step.enters)
        if step.op in ENTERS or step.op == "ControlTrigger" or step in frame.carries:
            return self.always
        if step.op in MERGES:
            return self._merge_guard(step)
        guard = self.of_inputs([step])
        if step.op in SWITCHES:
            self._switch(step, guard, frame)
        elif step.op in (*EXITS, *NEXT_ITERATIONS):
            goes_on = step.op in NEXT_ITERATIONS
            if guard is None or guard.taken != {loop_decision(frame): int(goes_on)}:
                when = "goes on" if goes_on else "ends"
                raise UnconvertibleError(step, f"it does not run exactly when its loop {when}")
        return guard

    def _switch(self, node: Node, guard: Guard | None, frame: Frame) -> None:
        ways = len(node.outputs)
        decision = self.decisions[node] = Decision(self._origin(node.inputs[1]), ways)
        outcome = self._settled[frame].get(decision)
        if (constant := decision.selector.constant()) is not None and constant.shape == ():
            index = int(constant.numpy())
            outcome = index if 0 <= index < ways else ways - 1
        for way, value in enumerate(node.outputs):
            if guard and outcome is None:
                self._outputs[value] = guard.narrowed([(decision, way)])
            else:
                self._outputs[value] = guard if way == outcome else None

    def _origin(self, value: Value) -> Value:
        """The same tensor where it was computed, so that equal predicates are seen to be equal."""
        chain = []
        while value not in self._origins and _forwards(value.node):
            chain.append(value)
            value = value.node.inputs[0]
        origin = self._origins.get(value, value)
        self._origins.update(dict.fromkeys(chain, origin))
        return origin

    def _merge_guard(self, node: Node) -> Guard | None:
        alive = {
            node.inputs.index(value): guard
            for value in node.inputs
            if (guard := self.of_value(value)) is not None
        }
        if not alive:
            return None
        first, *others = alive.values()
        shared = [c for c in first.choices if all(g.taken.get(c[0]) == c[1] for g in others)]
        self.selections[node] = _select(node, alive, {decision for decision, _ in shared})
        return self.always.narrowed(shared)


def loop_decision(frame: Frame) -> Decision:
    return Decision(frame.condition.output, 2)


def _forwards(node: Node) -> bool:
    if node.op in ENTERS:
        return node.attrs["is_constant"] and not node.inputs[0].is_ref
    return node.op in (*SWITCHES, "Identity") and not node.pinned and not node.inputs[0].is_ref


def _select(merge: Node, inputs: dict[int, Guard], settled: set[Decision]) -> Selection | int:
    """Prove that exactly one of ``inputs`` is alive, and say which."""
    open_decisions = [
        decision
        for decision in next(iter(inputs.values())).taken
        if decision not in settled and all(decision in guard.taken for guard in inputs.values())
    ]
    if not open_decisions:
        if len(inputs) > 1:
            raise UnconvertibleError(merge, "several of its inputs can be alive at once")
        return next(iter(inputs))
    decision = open_decisions[0]
    groups: list[dict[int, Guard]] = [{} for _ in range(decision.ways)]
    for position, guard in inputs.items():
        groups[guard.taken[decision]][position] = guard
    if not all(groups):
        raise UnconvertibleError(
            merge, f"it has no input for one outcome of {decision.selector.name!r}"
        )
    return Selection(decision, tuple(_select(merge, g, settled | {decision}) for g in groups))
