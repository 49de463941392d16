"""Writing a schedule out as prologue, steady state and epilogue.

With two steps in flight, and ``round`` for running each step's next stage, oldest first:

    if cond:
        start step; round
        if cond:
            start step; round
            while cond: start step; round
            round; round
        else:
            round; round

So the condition is evaluated as often as before, and a stage runs only for a step that began.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import tensorflow as tf

from controlflow.pipelining.accesses import Order
from controlflow.pipelining.clusters import new_cluster
from controlflow.pipelining.program import Program
from controlflow.pipelining.schedule import Schedule
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Builder, Cloner, Function, Loop, Node, Value
from tfx_passes.ir.names import Namer
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.passes.tpu.form_clusters import outline
from tfx_passes.passes.tpu.marks import Cluster

# On the loop of the steady state.
PIPELINED = "_pipelined"
_LOWERING = "_lower_using_switch_merge"


def emit(loop: Loop, program: Program, schedule: Schedule, cluster_names: Namer) -> Function:
    """A function that does for the loop's operands what the loop does."""
    plan = _Plan(loop, program, schedule, cluster_names)
    function = Function(f"{loop.body.name}_pipelined")
    given = [function.add_param_like(param) for param in loop.body.params]
    given += map(Builder(function).constant, program.extras)
    block = _Block(plan, function, dict(zip(program.function.params, given, strict=True)), [])
    block.run_to_end()
    block.finish(block.state[param] for param in program.function.params[: len(function.params)])
    return function


def repeated(loop: Loop, run: Function) -> Function:
    """A function that calls ``run``, which takes some steps of ``loop``, until the loop is over."""
    whole, cond, body = (Function(f"{run.name}_{part}") for part in ("runs", "cond", "body"))
    given = [whole.add_param_like(param) for param in run.params]
    outside = Builder(whole, "runs")
    leading = _leading(outside, given[1] if loop.reserved_slots and loop.is_invariant(1) else None)
    for function, callee in ((cond, loop.cond), (body, run)):
        params = [function.add_param_like(value) for value in (*leading, *given)]
        call = Builder(function).call(callee, params[2:])
        counted = [_counted(function), params[1]] if function is body else []
        function.exit.set_inputs([*counted, *call.outputs])
        function.exit.add_controls([call])
        inline_function(call, callee, params[2:], Effects())
    for slot in filter(loop.is_invariant, range(len(given))):
        body.exit.set_input(2 + slot, body.params[2 + slot])
    node = outside.loop(cond, body, [*leading, *given])
    node.attrs.update({PIPELINED: True, _LOWERING: loop.node.attrs.get(_LOWERING, False)})
    whole.exit.set_inputs(
        given[slot] if loop.is_invariant(slot) else value
        for slot, value in enumerate(node.outputs[2:])
    )
    whole.exit.add_controls([node])
    return whole


def _leading(builder: Builder, maximum: Value | None) -> list[Value]:
    """While's gradient and XLA expect a counter and a maximum first."""
    maximum = maximum or builder.constant(-1)
    return [builder.constant(0, maximum.dtype), maximum]


def _counted(body: Function) -> Value:
    builder, counter = Builder(body, "counter"), body.params[0]
    return builder.op("AddV2", counter, builder.constant(1, counter.dtype))


class _Plan:
    """What each part of a round runs, takes and hands on. A part is all that has one lag."""

    def __init__(
        self, loop: Loop, program: Program, schedule: Schedule, cluster_names: Namer
    ) -> None:
        self.loop, self.program, self.schedule = loop, program, schedule
        self.cluster_names = cluster_names
        self.depth = schedule.depth
        self.checks = {check for checks in program.checks.values() for check in checks}
        test = set(program.test)
        self.stages: dict[int, list[Node]] = {stage: [] for stage in range(len(schedule.names))}
        for node in program.nodes:
            if node not in test:
                self.stages[schedule.stage[node]].append(node)

        params = program.function.params
        self.maximum = (
            params[1] if loop.reserved_slots and params[1] not in program.commits else None
        )
        self.carried = list(program.commits)
        self.invariant = [
            p for p in params if p not in program.commits and (p.users or p is self.maximum)
        ]
        # A step takes a carry when it first needs it, and before it gives the next one.
        born = {
            param: min(map(schedule.lag, [commit, *param.users]))
            for param, commit in program.commits.items()
        }
        self.taken = [[p for p in born if born[p] == lag] for lag in range(self.depth + 1)]
        born |= {value: schedule.lag(node) for node in program.nodes for value in node.outputs}
        # The values that a step holds once its part with this lag has run.
        self.in_flight: list[list[Value]] = [[] for _ in range(self.depth + 1)]
        for value, first in born.items():
            users = (user for user in value.users if user is not program.function.exit)
            for lag in range(first, max(map(schedule.lag, users), default=0)):
                self.in_flight[lag].append(value)


@dataclass
class _Step:
    """A step in flight: the lag of the part that it ran last, and what it holds."""

    lag: int
    values: dict[Value, Value]


class _Block:
    """A function that is being written, and the state of the loop at its present end."""

    def __init__(
        self, plan: _Plan, function: Function, state: dict[Value, Value], steps: list[_Step]
    ) -> None:
        self.plan, self.function = plan, function
        self.state = state  # The latest value of each of the program's parameters.
        self.steps = steps  # Oldest first.
        self._order = Order()
        self._region: list[Node] = []  # The last loop or branch, which all later effects follow.
        self._effects: list[Node] = []
        self._clusters: list[Cluster] = []
        self._committed: dict[Value, Node] = {}

    def run_to_end(self) -> None:
        """Run the steps that remain, and those in flight."""
        if len(self.steps) == self.plan.depth:
            self._steady_state()
            self._drain()
            return
        more, done = self._nested("prologue"), self._nested("epilogue")
        more._start_step()
        more.run_to_end()
        done._drain()
        for block in (more, done):
            block.finish(block.state[param] for param in self.plan.carried)
        branch = Builder(self.function).branch(
            self._test(), more.function, done.function, self._values()
        )
        self._add_region(branch)
        self.state.update(zip(self.plan.carried, branch.outputs, strict=True))

    def finish(self, results: Iterable[Value]) -> None:
        """Results wait for the effects, as they do in a traced function."""
        effects = [*self._region, *self._effects]
        builder = Builder(self.function, "result")
        builder.controls = [builder.barrier(effects)] if effects else []
        self.function.exit.set_inputs(
            value if value.dtype == tf.resource else builder.identity(value) for value in results
        )
        self.function.exit.add_controls(effects)
        for cluster in self._clusters:
            outline(cluster, Effects())

    def _steady_state(self) -> None:
        plan, outside = self.plan, Builder(self.function, "steady_state")
        leading = _leading(outside, self.state[plan.maximum] if plan.maximum else None)
        cond, body = self._nested("cond", leading), self._nested("steady_state", leading)
        cond.finish([cond._test()])

        body._start_step()
        params = body.function.params
        body.finish([_counted(body.function), params[1], *body._values()])
        for slot in range(1, len(leading) + len(plan.invariant)):
            if (copy := body.function.results[slot]) is not params[slot]:
                body.function.exit.set_input(slot, params[slot])
                copy.node.erase()

        loop = outside.loop(cond.function, body.function, [*leading, *self._values()])
        loop.attrs["parallel_iterations"] = plan.loop.node.attrs["parallel_iterations"]
        loop.attrs[PIPELINED] = True
        self._add_region(loop)
        outputs = iter(loop.outputs[len(leading) + len(plan.invariant) :])
        self.state.update({param: next(outputs) for param in plan.carried})
        for step in self.steps:
            step.values = {value: next(outputs) for value in plan.in_flight[step.lag]}

    def _values(self) -> list[Value]:
        """All that a nested function needs in order to go on from here."""
        plan = self.plan
        held = [step.values[value] for step in self.steps for value in plan.in_flight[step.lag]]
        return [*(self.state[param] for param in (*plan.invariant, *plan.carried)), *held]

    def _nested(self, name: str, leading: Iterable[Value] = ()) -> _Block:
        """A block that takes ``leading``, and then ``_values()``."""
        plan = self.plan
        function = Function(f"{plan.loop.body.name}_{name}")
        for value in leading:
            function.add_param_like(value)
        state = {p: function.add_param_like(p) for p in (*plan.invariant, *plan.carried)}
        steps = [
            _Step(step.lag, {v: function.add_param_like(v) for v in plan.in_flight[step.lag]})
            for step in self.steps
        ]
        return _Block(plan, function, state, steps)

    def _add_region(self, node: Node) -> None:
        node.attrs[_LOWERING] = self.plan.loop.node.attrs.get(_LOWERING, False)
        node.add_controls([*self._region, *self._effects])
        self._order, self._region, self._effects = Order(), [node], []

    def _test(self) -> Value:
        program = self.plan.program
        latest = {commit.output: self.state[param] for param, commit in program.commits.items()}
        cloner = Cloner(self.function, self.state | latest, "cond/")
        self._copy(program.test, cloner)
        return cloner.value(program.predicate)

    def _start_step(self) -> None:
        self.steps.append(_Step(-1, {}))
        self._round()

    def _drain(self) -> None:
        while self.steps:
            self._round()

    def _round(self) -> None:
        for step in self.steps:
            step.lag += 1
            self._run_part(step)
        self.steps = [step for step in self.steps if step.lag < self.plan.depth]

    def _run_part(self, step: _Step) -> None:
        plan, program = self.plan, self.plan.program
        given = {param: self.state[param] for param in (*plan.invariant, *plan.taken[step.lag])}
        cloner = Cloner(self.function, given | step.values)
        for stage, nodes in plan.stages.items():
            if plan.schedule.lags[stage] == step.lag:
                name = re.sub(r"\W", "_", plan.schedule.names[stage], flags=re.ASCII)
                cloner.prefix = f"stage_{name}/"
                self._copy(nodes, cloner)
                self._add_clusters(nodes, cloner, name)
        for param, commit in program.commits.items():
            if commit in cloner.nodes:
                # Grappler would regroup a sum or product over two steps, and round differently.
                if earlier := self._committed.get(param):
                    earlier.attrs["_grappler_do_not_remove"] = True
                self._committed[param] = cloner.nodes[commit]
                self.state[param] = cloner.nodes[commit].output
        step.values = {value: cloner.value(value) for value in plan.in_flight[step.lag]}

    def _copy(self, nodes: list[Node], cloner: Cloner) -> None:
        program = self.plan.program
        for node in nodes:
            (copy,) = cloner.clone([node])
            checks = program.checks.get(node, ())
            copy.add_controls(cloner.nodes[check] for check in checks if check in cloner.nodes)
            if access := program.accesses.get(node):
                copy.add_controls(self._region)
                copy.add_controls(before for before, _ in self._order.add(copy, access))
            if access or node in self.plan.checks:
                self._effects.append(copy)

    def _add_clusters(self, nodes: list[Node], cloner: Cloner, stage: str) -> None:
        members: dict[Cluster, list[Node]] = defaultdict(list)
        for node in nodes:
            if cluster := self.plan.program.clusters.get(node):
                members[cluster].append(cloner.nodes[node])
        for cluster, copies in members.items():
            name = self.plan.cluster_names.claim(f"{cluster.name}_{stage}")
            self._clusters.append(new_cluster(cluster, name, copies, self.function))
