"""Exact lookups ahead of the last step's update, for as long as they share no row with it.

    while cond: step    ->    while cond:
                                  while cond and no row of the last step is looked up: step

The inner loop is pipelined. When rows do collide it ends, and so finishes its steps in flight.
"""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.pipelining.marking import HOST
from controlflow.pipelining.program import Program
from controlflow.pipelining.stages import Stages
from controlflow.pipelining.tables import READ, is_sparse_update
from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Cloner, Function, Node, Tensor, Value, ancestors
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops import traits
from tfx_passes.ops.state import PYTHON_CALLS
from tfx_passes.rules import splice


@dataclass(frozen=True)
class Table:
    """The nodes that read and write it, each with the numbers of its rows."""

    lookups: dict[Node, list[Value]]
    updates: dict[Node, Value]


def tables_by_rows(program: Program, stages: Stages) -> list[Table]:
    """Those whose rows are known when a step begins. Raises ``RefusedError`` if there is none."""
    restarts_alike = program.commits.keys().isdisjoint(_extras(program))
    is_plain = restarts_alike and not program.clusters and _can_repeat(program.test, program)
    variables = dict.fromkeys(
        variable
        for node, access in program.accesses.items()
        if is_plain and node in stages.fixed
        for variable in sorted(access.variables & access.writes, key=lambda v: v.name)
    )
    tables = [table for variable in variables if (table := _table(variable, program, stages))]
    if not tables:
        raise RefusedError("the rows of its tables are not known when a step begins")
    return tables


def _extras(program: Program) -> list[Value]:
    params = program.function.params
    return params[len(params) - len(program.extras) :]


def _table(variable: Value, program: Program, stages: Stages) -> Table | None:
    lookups, updates = {}, {}
    for node, access in program.accesses.items():
        if variable in access.writes:
            rows = _rows_written(node)
            if rows is None or not _is_known_early(rows, program):
                return None
            updates[node] = rows
        elif variable in access.reads and node in stages.fixed:
            read = _rows_read(node)
            if read and all(_is_known_early(each, program) for each in read):
                lookups[node] = read
    return Table(lookups, updates) if lookups else None


def _rows_written(node: Node) -> Value | None:
    definition = op_def(node.op)
    if not definition or not is_sparse_update(node.op) or "Nd" in node.op:
        return None
    return node.inputs[[port.name for port in definition.inputs].index("indices")]


def _rows_read(node: Node) -> list[Value]:
    """Empty unless it only gathers whole rows."""
    gathers = list(node.output.users) if node.op == READ else [node]
    for gather in gathers:
        if gather.op not in traits.GATHERS or "Nd" in gather.op or gather.attrs.get("batch_dims"):
            return []
        axes = [value.constant() for value in gather.inputs[2:]]
        if not all(axis and axis.numpy() == 0 for axis in axes):
            return []
    return [gather.inputs[1] for gather in gathers]


def _steps_to(values: list[Value], program: Program) -> list[Node]:
    needed = ancestors(value.node for value in values)
    return [node for node in program.nodes if node in needed]


def _is_known_early(rows: Value, program: Program) -> bool:
    """They are computed twice, so that may not be work that the user wants overlapped."""
    steps = _steps_to([rows], program)
    is_input_work = any(program.marks.get(node) == HOST for node in steps)
    return _can_repeat(steps, program) and not is_input_work


def _can_repeat(nodes: list[Node], program: Program) -> bool:
    effects = Effects()
    return all(
        effects.of(node).is_pure
        and node not in program.accesses
        and node.op not in PYTHON_CALLS
        and not node.callees()
        for node in nodes
    )


def stop_at_collisions(program: Program, tables: list[Table]) -> None:
    """End the loop before a step that looks up a row which the step before it writes."""
    function, test, predicate = program.function, program.test, program.predicate
    params = list(function.params)
    following = [program.commits[p].output if p in program.commits else p for p in params]
    is_clear = _comparison(program, tables)
    used = [slot for slot, param in enumerate(is_clear.params) if param.users]
    is_clear.params = [is_clear.params[slot] for slot in used]
    operands = [(params + following)[slot] for slot in used]
    never = Function("no_next_step")
    for param in is_clear.params:
        never.add_param_like(param)
    never.exit.add_input(Builder(never).constant(False))

    # The next step's rows can be computed only if there is such a step.
    cloner, builder = Cloner(function, {}, "collisions/"), Builder(function, "collisions")
    program.nodes = [*program.nodes[: -len(test)], *cloner.clone(test)]
    branch = builder.branch(cloner.value(predicate), is_clear, never, operands)
    program.nodes.append(branch)
    verdict = program.commit(program.add_extra("is_clear", Tensor.of(True)), branch.output)
    goes_on = builder.op("LogicalAnd", predicate, verdict)
    function.exit.set_input(0, goes_on)
    program.test = [*test, goes_on.node]
    program.nodes += program.test


def _comparison(program: Program, tables: list[Table]) -> Function:
    """It takes the parameters of one step, and then those of the next."""
    function, params = Function("rows_differ"), program.function.params

    def copies(groups: list[list[Value]]) -> list[list[Value]]:
        cloner = Cloner(function, {param: function.add_param_like(param) for param in params})
        cloner.clone(_steps_to([rows for group in groups for rows in group], program))
        return [list(map(cloner.value, dict.fromkeys(group))) for group in groups]

    written = copies([list(table.updates.values()) for table in tables])
    read = copies([[v for rows in table.lookups.values() for v in rows] for table in tables])
    function.exit.add_input(splice(Builder(function), _are_disjoint, written, read))
    return function


def _are_disjoint(written: list[list[tf.Tensor]], read: list[list[tf.Tensor]]) -> tf.Tensor:
    """In ops that XLA has too."""

    def flat(group: list[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(tf.cast(rows, tf.int64), [-1]) for rows in group], 0)

    verdicts = []
    for old, new in zip(map(flat, written), map(flat, read), strict=True):
        ordered = tf.concat([tf.sort(old), [tf.int64.max]], 0)
        verdicts.append(tf.reduce_all(tf.gather(ordered, tf.searchsorted(ordered, new)) != new))
    return tf.reduce_all(verdicts)
