"""Where each node of a TF1 graph will go. Whatever can be declined is declined here."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from controlflow.v1.blocks import Block, Site
from controlflow.v1.clusters import find_clusters
from controlflow.v1.deadness import Choice, Deadness, Decision, Guard, Selection, loop_decision
from controlflow.v1.demand import demand_of, requests_of
from controlflow.v1.frames import Frame, Step, UnconvertibleError, find_frames, node_of
from controlflow.v1.references import reopened_variables
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Function, Module, Node, Value, ancestors
from tfx_passes.ops import traits
from tfx_passes.ops.tf1 import (
    ARRAY_READS_OF_WHOLE_ELEMENTS,
    EXITS,
    MERGES,
    SWITCHES,
    V1_CONTROL_FLOW,
)


@dataclass(frozen=True)
class LoopLayout:
    """The header of a loop is what runs before each test; the body runs when the test passes.

    Usually they become While's two functions. If the header has effects or computes something
    for the rest, both go in While's body, and the TF1 body is a branch there (``inner``).
    """

    site: Site
    inner: Site | None

    @property
    def header(self) -> Block:
        return self.site.blocks[1 if self.inner else 0]

    @property
    def body(self) -> Block:
        return (self.inner or self.site).blocks[1]


class Plan:
    """The block of every step that can run. Making a plan edits nothing."""

    def __init__(self, function: Function, module: Module, effects: Effects) -> None:
        self.function = function
        is_top_level = module.runs_on_demand(function)
        self.ordered: set[Node] = set()  # It matters when these run,
        self.required: set[Node] = set()  # and that these do.
        self.pure: set[Node] = set()
        self._classify(effects)
        requests = requests_of(module) if is_top_level else []
        roots = [node for request in requests for node in request]
        if not is_top_level:
            roots += [*self.required, *(node for node in function.nodes if node.pinned)]
        live = ancestors([function.exit, *roots])
        nodes = [node for node in function.sorted_nodes() if node in live]
        frames = find_frames(nodes)
        self.deadness = Deadness(frames)
        self.frames = self.deadness.frames
        self.used = {value for node in (*nodes, function.exit) for value in node.inputs}
        felt = {node for node in self.required if not _is_on_temporary(node)}
        self._demand = demand_of(requests, nodes, frames, felt) if is_top_level else {}

        self.root = Block()
        self.blocks: dict[Step, Block] = {}
        self.merge_sites: dict[Step, Site] = {}
        self.loops: dict[Frame, LoopLayout] = {}
        self.changes_state = self._steps_that_change_state()
        self._place(self.frames[0], self.frames[0].steps, self.root, None)
        for frame in self.frames[1:]:
            self._place_loop(frame)
        self._check_visible([node for request in requests for node in request], nodes)
        self.reopened = reopened_variables(nodes, self.blocks, self.used)

    def _classify(self, effects: Effects) -> None:
        for node in self.function.nodes:
            if node.op not in V1_CONTROL_FLOW:
                effect = effects.of(node)
                if effect.is_ordered or node.op in traits.CHECKS:
                    self.ordered.add(node)
                if effect.is_pure:
                    self.pure.add(node)
                if effect.must_run:
                    self.required.add(node)

    def _steps_that_change_state(self) -> set[Step]:
        steps: set[Step] = {
            node for node in self.required if node.op not in ARRAY_READS_OF_WHOLE_ELEMENTS
        }
        for frame in reversed(self.frames):
            if not steps.isdisjoint(frame.steps):
                steps.add(frame)
        return steps

    def _check_visible(self, requested: list[Node], nodes: list[Node]) -> None:
        """What the outside can ask for must stay outside every branch and loop."""
        results = self.function.results
        pinned = [node for node in nodes if node.pinned]
        for node in (*pinned, *requested, *(value.node for value in results)):
            if node not in self.function.nodes:
                continue
            is_inside = self.blocks.get(self.deadness.step_of(node)) is not self.root
            if node.pinned and (is_inside or node.op in SWITCHES):
                raise UnconvertibleError(
                    node,
                    "the model refers to it by name, but it is inside a branch or loop; unless "
                    "it is an input, run 'keep-signatures' first",
                )
            if is_inside:
                raise UnconvertibleError(node, "it is a result, but is inside a branch or loop")
        for value in results:
            if self.deadness.of_value(value) is not self.deadness.always:
                raise UnconvertibleError(value.node, "it is a result, but does not always run")

    def _place(self, frame: Frame, steps: list[Step], top: Block, given: Decision | None) -> None:
        """Sort ``steps`` into the branches under ``top``, where ``given`` is already decided."""
        stripped: dict[Guard, tuple[Choice, ...]] = {}
        paths = {}
        for step in steps:
            if guard := self.deadness.guards[step]:
                if guard not in stripped:
                    stripped[guard] = tuple(c for c in guard.choices if c[0] != given)
                paths[step] = stripped[guard]
        pending = [(top, list(paths))]
        while pending:
            block, members = pending.pop()
            depth = block.depth - top.depth
            keys: dict[Step, tuple[Decision, Hashable]] = {}
            merges = set()
            for step in members:
                if len(paths[step]) > depth:
                    keys[step] = (paths[step][depth][0], self._demand.get(step))
                    continue
                self.blocks[step] = block
                if isinstance(selection := self.deadness.selections.get(node_of(step)), Selection):
                    keys[step] = (selection.decision, self._demand.get(step))
                    merges.add(step)
            for cluster in find_clusters(members, frame.before, keys, merges):
                site = Site(block, _scope_of(node_of(cluster[-1])), keys[cluster[0]][0])
                ways = defaultdict(list)
                for step in cluster:
                    if step in merges:
                        self.merge_sites[step] = site
                    else:
                        ways[paths[step][depth][1]].append(step)
                pending += [(site.blocks[way], inside) for way, inside in ways.items()]

    def _place_loop(self, frame: Frame) -> None:
        guards, decision = self.deadness.guards, loop_decision(frame)
        # None for the header, 1 for the body, and 0 for what runs when the test fails.
        sides = {s: guard.taken.get(decision) for s in frame.steps if (guard := guards[s])}
        self._sink_into_body(frame, sides)
        self._check_loop(frame, sides)
        site = Site(self.blocks[frame], _scope_of(frame.condition))
        is_plain = self._has_plain_header(frame, sides)
        layout = LoopLayout(site, None if is_plain else Site(site.blocks[1], site.name, decision))
        self.loops[frame] = layout
        self._place(frame, [s for s in sides if sides[s] != 1], layout.header, decision)
        self._place(frame, [s for s in sides if sides[s] == 1], layout.body, decision)

    def _sink_into_body(self, frame: Frame, sides: dict[Step, int | None]) -> None:
        """Header nodes that only the body needs: control triggers, and work on invariants."""
        needed_elsewhere: set[Step] = set()
        for step in reversed(sides):
            if sides[step] is None and isinstance(step, Node) and step not in needed_elsewhere:
                can_move = step.op == "ControlTrigger" or step.op not in V1_CONTROL_FLOW
                if can_move and step not in self.required:
                    sides[step] = 1
            if sides[step] != 1:
                needed_elsewhere.update(frame.before[step])

    def _check_loop(self, frame: Frame, sides: dict[Step, int | None]) -> None:
        deadness = self.deadness
        if deadness.guards[frame.condition] is not deadness.always:
            raise UnconvertibleError(frame.condition, "it does not run in every iteration")
        for step, side in sides.items():
            node = node_of(step)
            if side != 1 and any(sides.get(before) == 1 for before in frame.before[step]):
                raise UnconvertibleError(node, "it joins a loop's body to the rest of the loop")
            if side == 0 and node.op not in EXITS and not is_plain_identity(node):
                raise UnconvertibleError(node, "it runs between a loop's last test and its Exit")
            if node in frame.carries and node.outputs[1] in self.used:
                raise UnconvertibleError(node, "the value_index of a loop variable is used")
            if node.op in MERGES and side is None and 0 in map(sides.get, frame.before[step]):
                raise UnconvertibleError(node, "it merges the two outcomes of a loop's test")
        # The loop runs when its test does. Were another input dead then, part of it would not.
        tested: dict[Step, None] = {frame.condition: None}
        for step in reversed(frame.steps):
            if step in tested:
                tested.update(frame.before[step])
        runs = deadness.of_inputs(enter for enter in frame.enters if enter in tested)
        for enter in frame.enters:
            guard = deadness.of_inputs([enter])
            if not runs or not guard or not guard.taken.items() <= runs.taken.items():
                raise UnconvertibleError(enter, "it can be dead while its loop runs")

    def _has_plain_header(self, frame: Frame, sides: dict[Step, int | None]) -> bool:
        """Whether the header changes nothing, and passes on only what it was given."""
        given: set[Node] = set(frame.carries) | set(frame.enters)
        test = loop_decision(frame)
        for step, side in sides.items():
            if side is None and step in self.changes_state:
                return False
            for node in step.enters if isinstance(step, Frame) else [step]:
                is_tested = self.deadness.decisions.get(node) == test
                operands = node.inputs[:1] if is_tested else node.inputs
                if side is None:
                    forwards = is_plain_identity(node) or (is_tested and not reads_reference(node))
                    if is_small_constant(node) or (forwards and operands[0].node in given):
                        given.add(node)
                elif any(self._is_computed_in_header(v, sides, given) for v in operands):
                    return False
        return True

    def _is_computed_in_header(
        self, value: Value, sides: dict[Step, int | None], given: set[Node]
    ) -> bool:
        source = self.deadness.step_of(value.node)
        return sides.get(source, 1) is None and value.node not in given


def is_small_constant(node: Node) -> bool:
    return node.op == "Const" and not node.pinned and node.attrs["value"].is_small


def is_plain_identity(node: Node) -> bool:
    if node.op not in ("Identity", "RefIdentity") or node.is_protected:
        return False
    return not reads_reference(node)


def reads_reference(node: Node) -> bool:
    """Whether a node that passes on its first input turns a reference into a value."""
    return node.inputs[0].is_ref and not node.outputs[0].is_ref


def _is_on_temporary(node: Node) -> bool:
    """Arrays and stacks last for one run, so filling one in vain does no harm."""
    return node.op.startswith(("TensorArray", "Stack"))


def _scope_of(node: Node) -> str:
    return node.name.rpartition("/")[0] or node.name
