"""What a target is: a pipeline, and the knowledge of what its consumer rejects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tfx_passes.analysis import op_facts
from tfx_passes.ir import Module, Node, ancestors
from tfx_passes.ir.module import callees_first
from tfx_passes.report import Report


@dataclass(frozen=True)
class Obstacle:
    """A kind of node that a consumer cannot take, and the pass that removes it, if any."""

    what: str
    remedy: str | None
    matches: Callable[[Node], bool]


@dataclass(frozen=True)
class Blocker:
    node: Node
    obstacle: Obstacle


@dataclass(frozen=True)
class Target:
    name: str
    summary: str
    passes: tuple[str, ...]
    obstacles: tuple[Obstacle, ...] = ()
    # Left out for a traced function, which keeps sharing its variables.
    only_for_stored_models: tuple[str, ...] = ()

    def pipeline(self, is_live: bool) -> list[str]:
        skipped = self.only_for_stored_models if is_live else ()
        return [spec for spec in self.passes if spec not in skipped]

    def blockers(self, module: Module) -> list[Blocker]:
        """The nodes behind the signatures that the consumer is known to reject."""
        remedies = {None, *(spec.partition("{")[0] for spec in self.pipeline(module.is_live))}
        obstacles = [obstacle for obstacle in self.obstacles if obstacle.remedy in remedies]
        nodes = list(served_nodes(module)) if obstacles else []
        return [
            Blocker(n, obstacle) for obstacle in obstacles for n in nodes if obstacle.matches(n)
        ]

    def explain(self, module: Module, report: Report) -> list[str]:
        """Why the pipeline left blockers: in the words of the pass that declined, if one did."""
        problems: dict[str, None] = {}
        for obstacle, node in {b.obstacle: b.node for b in self.blockers(module)[::-1]}.items():
            runs = [
                entry for entry in report.passes if entry.name.partition("{")[0] == obstacle.remedy
            ]
            reasons = [f"{obstacle.remedy}: {item}" for item in (runs[-1].declined if runs else ())]
            fallback = f"{node.op} node {node.name!r} in {node.function.name!r}: {obstacle.what}"
            problems = dict.fromkeys(reasons or [fallback]) | problems
        return list(problems)


def served_nodes(module: Module) -> Iterator[Node]:
    """Every node, at any depth, that calling a signature may run."""
    graph = module.graph
    if module.is_live or not module.signatures:
        top = list(graph.nodes)
    else:
        outputs = [v for s in module.signatures.values() for v in module.outputs_of(s).values()]
        needed = ancestors(value.node for value in outputs)
        top = [node for node in graph.nodes if node in needed]
    yield from top
    for function in callees_first([callee for node in top for callee in node.callees()]):
        yield from function.nodes


TENSOR_LISTS = Obstacle(
    "tensor lists and optionals do not convert",
    "lower-tensor-lists",
    lambda node: op_facts.is_list_op(node.op) or node.op in op_facts.OPTIONAL_OPS,
)
