"""Choosing the schedule of a loop, on copies of it."""

import contextlib
from dataclasses import dataclass, replace

from controlflow.pipelining.accesses import Accesses, fetches_unordered, nodes_within, resolve
from controlflow.pipelining.dependences import Dependence, dependences
from controlflow.pipelining.fetching import fetch_ahead, may_run_out
from controlflow.pipelining.marking import is_marked
from controlflow.pipelining.program import Program, flatten
from controlflow.pipelining.rotation import Rotated, rotate
from controlflow.pipelining.rows import stop_at_collisions, tables_by_rows
from controlflow.pipelining.schedule import Schedule, Scheduler
from controlflow.pipelining.stages import find_stages
from controlflow.pipelining.tables import (
    mark_tables,
)
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import is_handle
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Loop, Value
from tfx_passes.ir.op_defs import op_def

NO_STAGES = (
    "it has no stages: mark some with controlflow.stage, or gather from a table and update "
    "that table, outside any branch and without jit_compile"
)
_CANNOT_PAY = (
    "each lookup has to wait for the last update, since that moves the whole table (as Adam does) "
    "or its rows are not known when a step begins; mode=stale does not wait"
)
_UNSEEN_DATASET = (
    "its data comes from outside the graph, and may be computed from variables that the loop "
    "writes; if it is not, prefetch=true lets the next steps take their data early"
)


@dataclass(frozen=True)
class Plan:
    """``program`` is a step of the ``rotated`` loop if there is one, or else of the original."""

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
class Planner:
    stale: bool
    calls: CallGraph
    accesses: Accesses

    def best_plan(self, loop: Loop, operands: list[Value]) -> Plan:
        """Raises ``RefusedError`` if there is none."""
        planner = self
        if fetches_unordered(loop):
            planner = replace(self, accesses=Accesses(self.calls.module, may_prefetch=True))
        try:
            plan = planner._first_possible(loop, operands)
        except RefusedError as refusal:
            if str(refusal) != NO_STAGES and planner.accesses.waits_for_unseen_data(loop.node):
                raise RefusedError(_UNSEEN_DATASET) from None
            raise
        if plan.schedule.depth:
            _check_copyable(plan.program)
        return plan

    def _first_possible(self, loop: Loop, operands: list[Value]) -> Plan:
        if not self.stale:
            with contextlib.suppress(RefusedError):
                rotated = fetch_ahead(loop) if may_run_out(loop.node) else rotate(loop)
                return self._plan_by_rows(loop, rotated, operands)
        plan = self._plan(loop, rotate(loop), operands)
        if not (
            self.stale or plan.program.clusters or any(map(is_marked, nodes_within(loop.node)))
        ):
            raise RefusedError(_CANNOT_PAY)
        return self._plan(loop, fetch_ahead(loop), operands) if plan.can_lose_steps else plan

    def _plan(self, loop: Loop, rotated: Rotated | None, operands: list[Value]) -> Plan:
        program = self._program(rotated.loop if rotated else loop, operands)
        stages = find_stages(program)
        edges = dependences(program, stages, self.stale)
        scheduler = Scheduler(program, stages, edges)
        is_given = self.stale or not any(stages.lags)
        schedule = scheduler.with_lags(stages.lags) if is_given else scheduler.overlapping()
        return Plan(rotated, program, edges, schedule, False)

    def _plan_by_rows(self, loop: Loop, rotated: Rotated | None, operands: list[Value]) -> Plan:
        program = self._program(rotated.loop if rotated else loop, operands)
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
        plan = Plan(rotated, program, edges, schedule, True)
        if lead != 2 or plan.can_lose_steps:
            raise RefusedError("its lookups would not miss exactly one step")
        return plan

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
            raise RefusedError(NO_STAGES)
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
