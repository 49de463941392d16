"""The ``pipeline-loops`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from controlflow.pipelining.accesses import Accesses, Shared, nodes_within, resolve
from controlflow.pipelining.clusters import separate_stages
from controlflow.pipelining.dependences import Dependence, dependences
from controlflow.pipelining.emit import PIPELINED, emit
from controlflow.pipelining.fetching import fetch_ahead, may_run_out
from controlflow.pipelining.marking import is_marked
from controlflow.pipelining.program import Program, flatten
from controlflow.pipelining.rotation import rotate
from controlflow.pipelining.schedule import Schedule, Scheduler
from controlflow.pipelining.stages import find_stages
from controlflow.pipelining.tables import is_sparse_update, mark_tables, written_back
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_handle
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Loop, Module, Node, Value, loops_in
from tfx_passes.ir.names import Namer
from tfx_passes.ir.op_defs import op_def
from tfx_passes.passes.tpu import marks
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_NO_STAGES = (
    "it has no stages: mark some with controlflow.stage, or gather from a table and give the "
    "same table a sparse update"
)
_DEPARTURE = "lookups miss the latest update of their table, so training gives other numbers"


@dataclass(frozen=True)
class PipelineLoops(Pass):
    """Overlap the stages of successive steps of a loop.

        while more:                   a(0)
            a(i)             ->       while more: b(i-1) beside a(i)
            b(i)                      b(n-1)

    Stages come from `controlflow.stage`, from TensorFlow's `_embedding_pipelining` marks, or from
    the gathers and sparse updates of a table. `mode=exact` overlaps only what is independent and
    keeps every result. `mode=stale` **changes results**: it runs backward(i-2), dense(i-1), host(i)
    and forward(i) together, so each lookup misses the update of the step before. No stage runs
    for a step that does not happen. In a TPU graph each stage becomes a cluster of its own.
    """

    name = "pipeline-loops"

    mode: Literal["exact", "stale"] = "exact"

    def __post_init__(self) -> None:
        if self.mode not in ("exact", "stale"):
            raise ValueError(f"mode must be 'exact' or 'stale', not {self.mode!r}")

    def run(self, module: Module, context: Context) -> None:
        functions = structured_functions(module, context)
        metadata = (n for f in functions for n in f.nodes if n.op == marks.METADATA)
        names = Namer(name for node in metadata if (name := marks.cluster_name(node)))
        pipeliner = _Pipeliner(self.mode == "stale", CallGraph(module), Accesses(module), names)
        for function in functions:
            for node in function.nodes:
                if node.op == "ReduceDataset" and any(map(is_marked, nodes_within(node))):
                    context.declined(node, "a dataset runs this loop; write `in iter(dataset)`")
            for loop in loops_in(function):
                if PIPELINED not in loop.node.attrs:
                    try:
                        pipeliner.run(loop, context)
                    except RefusedError as refusal:
                        context.declined(loop.node, str(refusal))


@dataclass(frozen=True)
class _Pipeliner:
    stale: bool
    calls: CallGraph
    accesses: Accesses
    cluster_names: Namer

    def run(self, original: Loop, context: Context) -> None:
        """Works on copies, and touches the loop only when nothing can be refused any more."""
        node = original.node
        if not any(is_marked(n) or is_sparse_update(n.op) for n in nodes_within(node)):
            raise RefusedError(_NO_STAGES)
        if node.is_protected:
            raise RefusedError("the model depends on this very loop")
        rotated = rotate(original)
        program, edges, schedule = self._plan(rotated.loop if rotated else original, original)
        if any(may_run_out(n) and schedule.lag(n) < schedule.depth for n in program.accesses):
            rotated = fetch_ahead(original)
            program, edges, schedule = self._plan(rotated.loop, original)
        loop = rotated.loop if rotated else original
        if schedule.depth:
            _check_copyable(program)

        context.note(f"the schedule of {node.name!r} in {node.function.name!r}, for n steps:")
        for line in (*schedule.chart(), *_consequences(program, schedule, edges)):
            context.note(line)
        if any(isinstance(e.resource, Value) and schedule.slack(e) < 0 for e in edges):
            context.module.departures.append(_DEPARTURE)
        context.changed("loops pipelined" if schedule.depth else "loops split into stages")

        separate_stages(program, schedule)
        function = emit(loop, program, schedule, self.cluster_names)
        if rotated:
            marks.inline_member(loop.node, function, Effects())
        marks.inline_member(node, rotated.function if rotated else function, Effects())

    def _plan(self, loop: Loop, original: Loop) -> tuple[Program, list[Dependence], Schedule]:
        program = self._program(loop, original.operands)
        stages = find_stages(program)
        edges = dependences(program, stages, self.stale)
        scheduler = Scheduler(program, stages, edges)
        is_given = self.stale or not any(stages.lags)
        return (
            program,
            edges,
            scheduler.with_lags(stages.lags) if is_given else scheduler.overlapping(),
        )

    def _program(self, loop: Loop, operands: list[Value]) -> Program:
        program = flatten(loop, self.accesses)
        handles = {
            param: operand
            for param, operand in zip(program.function.params, operands, strict=False)
            if is_handle(param) and param not in program.commits
        }
        program.accesses = resolve(program.accesses, handles, self.calls)
        if not program.marks:
            mark_tables(program)
        if not program.marks:
            raise RefusedError(_NO_STAGES)
        return program


def _check_copyable(program: Program) -> None:
    """The prologue and epilogue are copies, which do not share the state inside a kernel."""
    for node in (inner for outer in program.nodes for inner in (outer, *nodes_within(outer))):
        definition = op_def(node.op)
        if not (definition and definition.is_stateful):
            continue
        if node.attrs.get("seed") or node.attrs.get("seed2"):
            raise RefusedError(
                f"each copy of the seeded {node.op} {node.name!r} would draw the same numbers; "
                "use tf.random.Generator or a stateless random op"
            )
        if node.attrs.get("shared_name") == b"":
            raise RefusedError(f"{node.name!r} makes a resource that its copies would not share")


def _consequences(program: Program, schedule: Schedule, edges: list[Dependence]) -> Iterator[str]:
    lookups: dict[Node, None] = {}
    reordered: dict[Node, None] = {}
    for edge in edges:
        missed = -schedule.slack(edge)
        if missed > 0 and isinstance(edge.resource, Value):
            lookups[edge.after] = None
            steps = "step" if missed == 1 else f"{missed} steps"
            yield f"{edge.after.name!r} misses what {edge.before.name!r} wrote in the last {steps}"
        elif missed > 0 and edge.resource is not Shared.FAILURE:
            reordered[edge.after] = None
    for node in written_back(lookups, program):
        yield f"{node.name!r} writes back what a stale lookup read, which undoes the missed update"
    for node in reordered:
        yield f"{node.name!r} now runs ahead of effects of the step before"
