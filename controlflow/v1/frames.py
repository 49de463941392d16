"""The loops of a TF1 graph: which frame each node runs in, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfx_passes.ir import Node
from tfx_passes.ops.tf1 import ENTERS, EXITS, MERGES, NEXT_ITERATIONS


class UnconvertibleError(Exception):
    """Raised by an analysis, before anything is edited; the pass declines with it."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node
        self.reason = reason


@dataclass(frozen=True)
class Carry:
    """A loop variable."""

    enter: Node
    merge: Node
    next_iteration: Node


@dataclass(eq=False)
class Frame:
    """A loop, from its Enters to its Exits; or the function itself, which has no parent."""

    parent: Frame | None = None
    steps: list[Step] = field(default_factory=list)  # Producers first.
    # For each step, the steps of this frame that it waits for within an iteration.
    before: dict[Step, dict[Step, None]] = field(default_factory=dict)
    enters: list[Node] = field(default_factory=list)
    carries: dict[Node, Carry] = field(default_factory=dict)  # By their Merge.
    conditions: list[Node] = field(default_factory=list)

    @property
    def condition(self) -> Node:
        return self.conditions[0]


Step = Node | Frame  # To its parent, a whole loop is one step.


def node_of(step: Step) -> Node:
    """The node by which to name a step."""
    return step.enters[0] if isinstance(step, Frame) else step


def find_frames(nodes: Iterable[Node]) -> list[Frame]:
    """The frames of ``nodes``, which come producers first. Parents precede their children."""
    root = Frame()
    loops: dict[tuple[Frame, bytes], Frame] = {}
    # The frame in which a node's results appear, and the step that they come from there.
    seen_as: dict[Node, tuple[Frame, Step]] = {}
    for node in nodes:
        sources = [seen_as[before] for before in _forward_predecessors(node) if before in seen_as]
        frame = sources[0][0] if sources else root
        is_fed_a_parameter = any(before not in seen_as for before in _forward_predecessors(node))
        if any(other is not frame for other, _ in sources) or (frame.parent and is_fed_a_parameter):
            raise UnconvertibleError(node, "its inputs come from different loops")
        before = dict.fromkeys(step for _, step in sources)
        if node.op in ENTERS:
            key = (frame, node.attrs["frame_name"])
            loop = loops[key] = loops.get(key) or Frame(frame)
            frame.before.setdefault(loop, {}).update(before)
            loop.enters.append(node)
            frame, before = loop, {}
        frame.before[node] = before
        seen_as[node] = (frame, node)
        if frame.parent is None:
            if node.op in (*EXITS, *NEXT_ITERATIONS, "LoopCond"):
                raise UnconvertibleError(node, "it is not inside a loop")
        elif node.op in EXITS:
            seen_as[node] = (frame.parent, frame)
        elif node.op == "LoopCond":
            frame.conditions.append(node)
    for frame in (root, *loops.values()):
        _sort_steps(frame)
        _find_carries(frame)
    return [root, *loops.values()]


def _forward_predecessors(node: Node) -> list[Node]:
    if node.op in MERGES:
        return [before for before in node.predecessors() if before.op not in NEXT_ITERATIONS]
    return list(node.predecessors())


def _sort_steps(frame: Frame) -> None:
    after = defaultdict(list)
    for step, earlier in frame.before.items():
        for before in earlier:
            after[before].append(step)
    waiting = {step: len(earlier) for step, earlier in frame.before.items()}
    frame.steps = [step for step, count in waiting.items() if not count]
    for step in frame.steps:
        for later in after[step]:
            waiting[later] -= 1
            if not waiting[later]:
                frame.steps.append(later)
    for step, count in waiting.items():
        if count and isinstance(step, Frame):
            raise UnconvertibleError(node_of(step), "its loop waits for one of its own results")


def _find_carries(frame: Frame) -> None:
    if frame.parent and len(frame.conditions) != 1:
        raise UnconvertibleError(
            frame.enters[0], f"its loop has {len(frame.conditions)} LoopCond nodes, not one"
        )
    for node in frame.steps:
        if isinstance(node, Frame):
            continue
        once = [b for b in node.predecessors() if b.op in NEXT_ITERATIONS or _starts_carry(b)]
        if not once:
            continue
        enters = [before for before in once if before.op in ENTERS]
        is_carry = node.op in MERGES and once == [value.node for value in node.inputs]
        if not is_carry or len(once) != 2 or len(enters) != 1:
            raise UnconvertibleError(
                node, f"it uses {once[0].name!r}, but is not the Merge of a loop variable"
            )
        (back,) = set(once) - set(enters)
        if back not in frame.before:
            raise UnconvertibleError(node, "its inputs come from different loops")
        frame.carries[node] = Carry(enters[0], node, back)


def _starts_carry(node: Node) -> bool:
    return node.op in ENTERS and not node.attrs["is_constant"]
