"""The ``pipeline-loops`` pass."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from controlflow.pipelining.accesses import Accesses, Shared, nodes_within, resolve
from controlflow.pipelining.clusters import separate_stages
from controlflow.pipelining.datasets import as_loop, dataset_loop, nodes_of_steps
from controlflow.pipelining.dependences import Dependence, dependences
from controlflow.pipelining.emit import PIPELINED, emit, repeated
from controlflow.pipelining.fetching import fetch_ahead, may_run_out
from controlflow.pipelining.marking import is_marked
from controlflow.pipelining.program import Program, flatten
from controlflow.pipelining.rotation import Rotated, rotate
from controlflow.pipelining.rows import stop_at_collisions, tables_by_rows
from controlflow.pipelining.schedule import Schedule, Scheduler
from controlflow.pipelining.stages import find_stages
from controlflow.pipelining.tables import (
    mark_tables,
    may_train_table,
    written_back,
)
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_handle
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Loop, Module, Node, Value, region_of
from tfx_passes.ir.names import Namer
from tfx_passes.ir.op_defs import op_def
from tfx_passes.passes.tpu import marks
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_NO_STAGES = (
    "it has no stages: mark some with controlflow.stage, or gather from a table and update "
    "that table, outside any branch and without jit_compile"
)
_CANNOT_PAY = (
    "each lookup has to wait for the last update: that moves the whole table (as Adam does), or "
    "its rows are not known when a step begins, or a dataset may read the variables; mode=stale "
    "does not wait"
)
_DEPARTURE = "lookups miss the latest update of their table, so training gives other numbers"


@dataclass(frozen=True)
class PipelineLoops(Pass):
    """Overlap the stages of successive steps of a loop.

        while more:                   a(0)
            a(i)             ->       while more: b(i-1) beside a(i)
            b(i)                      b(n-1)

    Stages come from `controlflow.stage`, from TensorFlow's `_embedding_pipelining` marks, or from
    the gathers and updates of a table. `mode=exact` keeps every result: it overlaps only what is
    independent, such as steps that share no row of a table. `mode=stale` **changes results**: it
    always runs backward(i-2), dense(i-1), host(i) and forward(i) together, so each lookup misses
    the update of the step before. No stage runs for a step that does not happen. It takes Keras's
    `steps_per_execution` and `for x in dataset` too. In a TPU graph each stage becomes a cluster.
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
        for node in [node for function in functions for node in function.nodes]:
            try:
                if node.op == "ReduceDataset":
                    pipeliner.run_on_dataset(node, context)
                elif isinstance(loop := region_of(node), Loop) and PIPELINED not in node.attrs:
                    _check_candidate(node, nodes_within(node))
                    pipeliner.run(loop, loop.operands, context)
            except RefusedError as refusal:
                context.declined(node, str(refusal))


def _check_candidate(node: Node, within: list[Node]) -> None:
    if not (any(map(is_marked, within)) or may_train_table(within)):
        raise RefusedError(_NO_STAGES)
    if node.is_protected:
        raise RefusedError("the model depends on this very loop")


@dataclass(frozen=True)
class _Plan:
    rotated: Rotated | None
    program: Program
    edges: list[Dependence]
    schedule: Schedule
    stops_at_collisions: bool

    @property
    def can_lose_steps(self) -> bool:
        early = (n for n in self.program.accesses if self.schedule.lag(n) < self.schedule.depth)
        return any(map(may_run_out, early))


@dataclass(frozen=True)
class _Pipeliner:
    stale: bool
    calls: CallGraph
    accesses: Accesses
    cluster_names: Namer

    def run_on_dataset(self, node: Node, context: Context) -> None:
        steps = dataset_loop(node)
        _check_candidate(node, nodes_of_steps(steps))
        if not self.stale:
            raise RefusedError("a dataset may read the variables, so it needs mode=stale")
        whole, operands = as_loop(steps)
        self.run(whole.loop, operands, context)
        node.set_inputs(operands)
        for step in steps[:-1]:
            node.add_controls([step])
            step.retire()
        marks.inline_member(node, whole.function, Effects())

    def run(self, original: Loop, operands: list[Value], context: Context) -> None:
        """Works on copies, and touches the loop only when nothing can be refused any more."""
        node, plan = original.node, self._best_plan(original, operands)
        program, schedule = plan.program, plan.schedule
        if schedule.depth:
            _check_copyable(program)

        context.note(f"the schedule of {node.name!r} in {node.function.name!r}, for n steps:")
        for line in schedule.chart():
            context.note(line)
        if plan.stops_at_collisions:
            context.note("a step that looks up a row which the last one writes waits for it")
        else:
            for line in _consequences(program, schedule, plan.edges):
                context.note(line)
            if any(isinstance(e.resource, Value) and schedule.slack(e) < 0 for e in plan.edges):
                context.module.departures.append(_DEPARTURE)
        context.changed("loops pipelined" if schedule.depth else "loops split into stages")

        separate_stages(program, schedule)
        loop = plan.rotated.loop if plan.rotated else original
        function = emit(loop, program, schedule, self.cluster_names)
        if plan.stops_at_collisions:
            function = repeated(loop, function)
        if plan.rotated:
            marks.inline_member(loop.node, function, Effects())
            function = plan.rotated.function
        marks.inline_member(node, function, Effects())

    def _best_plan(self, loop: Loop, operands: list[Value]) -> _Plan:
        if not self.stale:
            with contextlib.suppress(RefusedError):
                return self._plan_by_rows(loop, operands)
        plan = self._plan(loop, rotate(loop), operands)
        if not (
            self.stale or plan.program.clusters or any(map(is_marked, nodes_within(loop.node)))
        ):
            raise RefusedError(_CANNOT_PAY)
        return self._plan(loop, fetch_ahead(loop), operands) if plan.can_lose_steps else plan

    def _plan(self, loop: Loop, rotated: Rotated | None, operands: list[Value]) -> _Plan:
        program = self._program(rotated.loop if rotated else loop, operands)
        stages = find_stages(program)
        edges = dependences(program, stages, self.stale)
        scheduler = Scheduler(program, stages, edges)
        is_given = self.stale or not any(stages.lags)
        schedule = scheduler.with_lags(stages.lags) if is_given else scheduler.overlapping()
        return _Plan(rotated, program, edges, schedule, False)

    def _plan_by_rows(self, loop: Loop, operands: list[Value]) -> _Plan:
        program = self._program(loop, operands)
        if any(Shared.ITERATORS in access.writes for access in program.accesses.values()):
            raise RefusedError("a dataset may read the variables")
        stages = find_stages(program)
        tables = tables_by_rows(program, stages)
        stop_at_collisions(program, tables)
        stages.preferred = dict.fromkeys(program.nodes, 0) | stages.preferred
        edges = dependences(program, stages, False, {n for t in tables for n in t.lookups})
        schedule = Scheduler(program, stages, edges).with_lags(stages.lags)
        # A lookup that is two rounds ahead of its update misses one step, whose rows are compared.
        lead = max(
            schedule.lag(update) - schedule.lag(lookup)
            for table in tables
            for update in table.updates
            for lookup in table.lookups
        )
        if lead != 2:
            raise RefusedError("its lookups would not miss exactly one step")
        return _Plan(None, program, edges, schedule, True)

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
