"""Giving every node a stage, and every stage a lag.

In round ``t`` a stage with lag ``k`` works on step ``t - k``. Within a round, older steps go first
wherever the order matters. So a dependence within a step must not lead to an earlier stage, and
one between steps may lead back by one lag at most.
"""

import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from controlflow.pipelining.dependences import Dependence
from controlflow.pipelining.program import Program
from controlflow.pipelining.stages import Stages
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Node, ancestors
from tfx_passes.ops.traits import REPLICA_MARKS

_NO_WORK = REPLICA_MARKS | {"Const", "Identity"}
_LONGEST_PATH = 12


@dataclass
class Schedule:
    """``names`` and ``lags`` are indexed by the stages in ``stage``."""

    names: list[str]
    lags: list[int]
    stage: dict[Node, int]

    def lag(self, node: Node) -> int:
        return self.lags[self.stage[node]]

    @property
    def depth(self) -> int:
        """How many steps are in flight between two rounds."""
        return max(self.lags[stage] for stage in set(self.stage.values()))

    def slack(self, edge: Dependence) -> int:
        """The rounds between the two nodes; negative if they have changed places."""
        return self.lag(edge.after) + edge.crosses_steps - self.lag(edge.before)

    def chart(self) -> list[str]:
        """The step that each stage works on in each round, for a loop of ``n`` steps."""
        depth = self.depth
        rows = [["stage", "prologue", "steady state", "epilogue"]]
        for stage in sorted(set(self.stage.values())):
            lag = self.lags[stage]
            first = (str(t - lag) if t >= lag else "." for t in range(depth))
            last = (f"n-{lag - t}" if t < lag else " . " for t in range(depth))
            steady = f"i-{lag}" if lag else "i"
            rows.append([self.names[stage], " ".join(first), steady, " ".join(last)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


class Scheduler:
    """Raises ``RefusedError``, with a path of dependences, for a schedule that cannot be had."""

    def __init__(self, program: Program, stages: Stages, edges: list[Dependence]) -> None:
        self._program, self._stages, self._edges = program, stages, edges
        self._successors: dict[Node, list[Dependence]] = defaultdict(list)
        self._predecessors: dict[Node, list[Dependence]] = defaultdict(list)
        for edge in edges:
            self._successors[edge.before].append(edge)
            self._predecessors[edge.after].append(edge)

    def overlapping(self) -> Schedule:
        """Let each stage run ahead of the next if some of its work then need not wait."""
        count = len(self._stages.names)
        best, refusals, waits = self.with_lags([0] * count), [], []
        for stage in range(count - 1):
            lags = [lag + (other > stage) for other, lag in enumerate(best.lags)]
            try:
                schedule = self.with_lags(lags)
            except RefusedError as refusal:
                refusals.append(str(refusal))
                continue
            work, causes = self._work(schedule, stage), self.waits(schedule)
            if not causes.keys() >= set(work) and schedule.depth > best.depth:
                best = schedule
            elif work and work[-1] in causes:
                path = _path(work[-1], causes)
                waits.append(f"its stage {schedule.names[stage]!r} waits for the last step: {path}")
        if not best.depth:
            reason = [*refusals, *waits, "only one of its stages has work to do"][0]
            raise RefusedError(f"nothing can overlap, because {reason}")
        return best

    def with_lags(self, lags: list[int]) -> Schedule:
        """Each node is put as near to its preferred stage as its dependences allow."""
        nodes, stages = self._program.nodes, self._stages

        def last_with(lag: int) -> int:
            return bisect.bisect_right(lags, lag) - 1

        latest = dict.fromkeys(nodes, len(lags) - 1) | stages.fixed
        latest |= dict.fromkeys(self._program.test, last_with(0))
        earliest = dict.fromkeys(nodes, 0) | stages.earliest | stages.fixed
        self._push_later(earliest, latest, lags)
        self._pull_earlier(
            latest,
            lambda edge: (
                len(lags)
                if edge.is_optional
                else last_with(lags[latest[edge.after]] + 1)
                if edge.crosses_steps
                else latest[edge.after]
            ),
        )
        # Best of all, a node is done by the round before the next step needs it.
        wanted = dict(latest)
        self._pull_earlier(
            wanted,
            lambda edge: max(
                earliest[edge.before],
                last_with(lags[wanted[edge.after]]) if edge.crosses_steps else wanted[edge.after],
            ),
        )
        chosen = {n: max(earliest[n], min(stages.preferred[n], wanted[n])) for n in nodes}
        self._push_later(chosen, latest, lags)
        return Schedule(stages.names, lags, chosen)

    def waits(self, schedule: Schedule) -> dict[Node, Dependence]:
        """The nodes that wait within their round for an older step, each with the cause."""
        causes = {
            edge.after: edge
            for edge in self._edges
            if edge.crosses_steps and not schedule.slack(edge)
        }
        for node in self._program.nodes:
            for edge in self._successors[node] if node in causes else ():
                if not edge.crosses_steps and not schedule.slack(edge):
                    causes.setdefault(edge.after, edge)
        return causes

    def _work(self, schedule: Schedule, stage: int) -> list[Node]:
        """What a stage is there for: its marked nodes, or else its nodes that feed marked ones."""
        fixed = self._stages.fixed
        nodes = [n for n in self._program.nodes if schedule.stage[n] == stage]
        nodes = [node for node in nodes if node.op not in _NO_WORK]
        if marked := [node for node in nodes if node in fixed]:
            return marked
        if seeds := [n for n in nodes if n in self._stages.earliest]:
            return seeds
        feeding = ancestors(node for node in fixed if fixed[node] == stage + 1)
        return [node for node in nodes if node in feeding]

    def _push_later(self, stage: dict[Node, int], latest: dict[Node, int], lags: list[int]) -> None:
        causes: dict[Node, Dependence] = {}
        pending = deque(self._program.nodes)
        while pending:
            node = pending.popleft()
            if stage[node] > latest[node]:
                raise RefusedError(self._conflict(node, causes, stage))
            for edge in self._successors[node]:
                needed = stage[node]
                if edge.crosses_steps:
                    needed = bisect.bisect_left(lags, lags[needed] - 1)
                if needed > stage[edge.after] and not edge.is_optional:
                    stage[edge.after], causes[edge.after] = needed, edge
                    pending.append(edge.after)

    def _pull_earlier(self, stage: dict[Node, int], limit: Callable[[Dependence], int]) -> None:
        pending = deque(reversed(self._program.nodes))
        while pending:
            for edge in self._predecessors[pending.popleft()]:
                if (allowed := limit(edge)) < stage[edge.before]:
                    stage[edge.before] = allowed
                    pending.append(edge.before)

    def _conflict(self, node: Node, causes: dict[Node, Dependence], stage: dict[Node, int]) -> str:
        names, fixed = self._stages.names, self._stages.fixed
        source = _trace(node, causes)[0].before
        needy = f"its stage {names[fixed[node]]!r}" if node in fixed else "its condition"
        return f"{needy} needs the later stage {names[stage[source]]!r}: {_path(node, causes)}"


def _trace(node: Node, causes: dict[Node, Dependence]) -> list[Dependence]:
    edges: dict[Node, Dependence] = {}
    while node in causes and node not in edges:
        edges[node] = causes[node]
        node = causes[node].before
    return list(edges.values())[::-1]


def _path(node: Node, causes: dict[Node, Dependence]) -> str:
    edges = _trace(node, causes)
    arrows: Iterable[str] = [edge.describe() for edge in edges]
    if len(edges) > _LONGEST_PATH:
        half = _LONGEST_PATH // 2
        arrows = [
            *(e.describe() for e in edges[:half]),
            "-> ...",
            *(e.describe() for e in edges[-half:]),
        ]
    return " ".join([repr(edges[0].before.name), *arrows])
