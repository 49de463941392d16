"""The ``pipeline-loops`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from controlflow.pipelining.accesses import Accesses, Shared, nodes_within
from controlflow.pipelining.clusters import separate_stages
from controlflow.pipelining.datasets import as_loop, dataset_loop, nodes_of_steps
from controlflow.pipelining.dependences import Dependence
from controlflow.pipelining.emit import PIPELINED, emit, repeated
from controlflow.pipelining.marking import is_marked
from controlflow.pipelining.planning import NO_STAGES, Planner
from controlflow.pipelining.program import Program
from controlflow.pipelining.schedule import Schedule
from controlflow.pipelining.tables import (
    may_train_table,
    written_back,
)
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Loop, Module, Node, Value, region_of
from tfx_passes.ir.names import Namer
from tfx_passes.passes.tpu import marks
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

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

    The pass cannot see into a dataset that is made outside the graph, so exact mode takes its
    data only after the last step's writes. `prefetch=true` takes it early, as `dataset.prefetch`
    does; that changes results only if the data is computed from variables that the loop writes.
    """

    name = "pipeline-loops"

    mode: Literal["exact", "stale"] = "exact"
    prefetch: bool = False

    def __post_init__(self) -> None:
        if self.mode not in ("exact", "stale"):
            raise ValueError(f"mode must be 'exact' or 'stale', not {self.mode!r}")

    def run(self, module: Module, context: Context) -> None:
        functions = structured_functions(module, context)
        metadata = (n for f in functions for n in f.nodes if n.op == marks.METADATA)
        names = Namer(name for node in metadata if (name := marks.cluster_name(node)))
        is_stale = self.mode == "stale"
        accesses = Accesses(module, may_prefetch=is_stale or self.prefetch)
        pipeliner = _Pipeliner(Planner(is_stale, CallGraph(module), accesses), names)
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
        raise RefusedError(NO_STAGES)
    if node.is_protected:
        raise RefusedError("the model depends on this very loop")


@dataclass(frozen=True)
class _Pipeliner:
    planner: Planner
    cluster_names: Namer

    def run_on_dataset(self, node: Node, context: Context) -> None:
        steps = dataset_loop(node)
        _check_candidate(node, nodes_of_steps(steps))
        whole, operands = as_loop(steps)
        self.run(whole.loop, operands, context)
        node.set_inputs(operands)
        for step in steps[:-1]:
            node.add_controls([step])
            step.retire()
        marks.inline_member(node, whole.function, Effects())

    def run(self, original: Loop, operands: list[Value], context: Context) -> None:
        """Works on copies, and touches the loop only when nothing can be refused any more."""
        node, plan = original.node, self.planner.best_plan(original, operands)
        program, schedule = plan.program, plan.schedule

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
