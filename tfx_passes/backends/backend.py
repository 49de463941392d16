"""What stands behind a target: a pipeline, what its consumer rejects, and its runtime."""

from __future__ import annotations

import functools
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfx_passes.backends.legality.remedies import remedy_for
from tfx_passes.backends.legality.table import Legality
from tfx_passes.backends.runtime import Runtime
from tfx_passes.ir import Function, Module, Node, ancestors
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops import traits
from tfx_passes.ops.state import only_logs
from tfx_passes.rewriting.context import Needs
from tfx_passes.rewriting.report import Declined, Report

_LOWER_OPS = "lower-ops"


@dataclass(frozen=True)
class Obstacle:
    """A kind of node that a consumer cannot take, and the pass that removes it, if any."""

    what: str
    remedy: str | None
    matches: Callable[[Node], bool] = lambda node: False


@dataclass(frozen=True)
class Blocker:
    node: Node
    obstacle: Obstacle


@dataclass(frozen=True)
class Backend:
    name: str
    summary: str
    passes: tuple[str, ...]
    runtime: Runtime
    obstacles: tuple[Obstacle, ...] = ()
    legality: Legality | None = None  # Without one, every op is legal.
    needs: Needs = field(default_factory=Needs)
    allowed_ops: frozenset[str] = frozenset()  # The user vouches for these.
    folds: bool = False  # A converter simplifies the model before it looks at the ops.
    # Left out for a traced function, which keeps sharing its variables.
    only_for_stored_models: tuple[str, ...] = ()
    # Whatever these passes decline, the consumer would reject or get wrong.
    required: tuple[str, ...] = ()
    # The passes find work for each other, so they run again until none changes anything.
    repeats: bool = False
    # Other pipelines to the same end, the plainest first, for tuning to choose from.
    alternatives: tuple[Backend, ...] = ()
    # For `convert`: it makes the consumer's own file, which `runtime` then opens, and counts the
    # file's ops that compute in floats.
    write: Callable[[Module, Path], Counter[str]] | None = None
    has_one_signature: bool = False
    only_for_floats: tuple[str, ...] = ()  # These passes lead to ops that have no int8 form.
    prefers_variables: bool = False  # Its converter needs far less memory for those.

    def pipeline(self, is_live: bool) -> list[str]:
        skipped = self.only_for_stored_models if is_live else ()
        return [spec for spec in self.passes if spec not in skipped]

    def why_illegal(self, node: Node) -> str | None:
        """Why the consumer cannot be trusted with this op in this form."""
        return self.legality.why_illegal(node) if self.legality else None

    def blockers(self, module: Module) -> list[Blocker]:
        """The nodes behind the signatures that the consumer is known to reject."""
        remedies = {None, *(name_of(spec) for spec in self.pipeline(module.is_live))}
        obstacles = [obstacle for obstacle in self.obstacles if obstacle.remedy in remedies]
        nodes = list(served_nodes(module)) if obstacles or self.legality else []
        nodes = [node for node in nodes if node.op not in self.allowed_ops]
        found = [Blocker(n, kind) for kind in obstacles for n in nodes if kind.matches(n)]
        named = {blocker.node for blocker in found}
        return found + self._illegal([node for node in nodes if node not in named], module)

    def _illegal(self, nodes: list[Node], module: Module) -> list[Blocker]:
        if self.legality is None:
            return []
        found, skipped = [], functools.cache(self._never_run)
        for node in nodes:
            reason = self.why_illegal(node)
            if reason and node not in skipped(node.function):
                remedy = _LOWER_OPS if remedy_for(node, self.legality) else None
                if "Table" in node.op and not module.is_live:
                    remedy = "inline-tables"
                found.append(Blocker(node, Obstacle(reason, remedy)))
        return found

    def _never_run(self, function: Function) -> set[Node]:
        found = _left_to_converter(function) if self.folds else set()
        dropped = {node for node in function.nodes if self.drops(node)}
        return found | _with_what_only_they_need(function, dropped) if dropped else found

    def drops(self, node: Node) -> bool:
        """Whether the consumer's file goes without this node, which has no results."""
        if node.op == "Assert":  # `keep-assertions` makes up for that.
            return self.folds or self.write is not None
        return self.write is not None and only_logs(node.op, node.attrs)

    def explain(self, module: Module, report: Report, cut: str | None = None) -> list[str]:
        """Why the pipeline left blockers: in the words of the pass that declined, if one did."""
        if not (self.obstacles or self.required):
            return []
        last_runs = {name_of(entry.name): entry for entry in report.passes}
        served = {node.function.name for node in served_nodes(module)}

        def declines(name: str | None) -> list[Declined]:
            declined = last_runs[name].declined if name in last_runs else []
            return [item for item in declined if item.function in served]

        if not (module.signatures or module.is_live) and declines("keep-signatures"):
            return [declined.reason for declined in declines("keep-signatures")]
        problems, seen = [], set()
        for blocker in self.blockers(module):
            node, obstacle = blocker.node, blocker.obstacle
            is_general = obstacle in self.obstacles
            if (kind := (obstacle, is_general or node.op)) in seen:
                continue
            seen.add(kind)
            found = f"{node.op} node {node.name!r} in {node.function.name!r}: {obstacle.what}"
            if is_general:
                problems += [f"{obstacle.remedy}: {d}" for d in declines(obstacle.remedy)] or [
                    found
                ]
            else:
                why = next((d.reason for d in declines(obstacle.remedy) if d.node == node.name), "")
                why = why and f"{obstacle.remedy} cannot help: {why}; "
                problems.append(f"{found}; {why}{self._ways_out(blocker, cut)}")
        problems += [f"{name}: {item}" for name in self.required for item in declines(name)]
        return list(dict.fromkeys(problems))

    def _ways_out(self, blocker: Blocker, cut: str | None) -> str:
        ways = [
            f"cut it off with --passes={shlex.quote(cut)}" if cut else "replace it in the model"
        ]
        if "float64" in blocker.obstacle.what:
            ways.insert(0, "round to float32 with --passes=double-to-float")
        if not self.write:
            ways.append(f"if your runtime has it, add --allow-ops={blocker.node.op}")
        return ", or ".join(ways)


def _left_to_converter(function: Function) -> set[Node]:
    """What a converter computes from constants, or fuses by name."""
    nodes = function.sorted_nodes()
    if "_implements" in function.attrs:
        return set(nodes)
    found: set[Node] = set()
    for node in nodes:
        definition = op_def(node.op)
        is_pure = definition and not definition.is_stateful and node.op not in traits.FEEDS
        if is_pure and found.issuperset(value.node for value in node.inputs):
            found.add(node)
    return found


def _with_what_only_they_need(function: Function, nodes: set[Node]) -> set[Node]:
    found = set(nodes)
    for node in reversed(function.sorted_nodes()):
        users = [user for value in node.outputs for user in value.users]
        if users and found.issuperset(users):
            found.add(node)
    return found


def name_of(spec: str) -> str:
    """The name of a pass, without its options."""
    return spec.partition("{")[0]


def served_nodes(module: Module) -> Iterator[Node]:
    """Every node, at any depth, that calling a signature may run."""
    graph = module.graph
    if module.is_live or not module.signatures:
        top = list(graph.nodes)
    else:
        outputs = [v for s in module.signatures.values() for v in module.outputs_of(s).values()]
        inputs = [value for s in module.signatures.values() for value in s.inputs.values()]
        needed = ancestors(value.node for value in (*inputs, *outputs))
        top = [node for node in graph.nodes if node in needed]
    yield from top
    for function in callees_first([callee for node in top for callee in node.callees()]):
        yield from function.nodes
