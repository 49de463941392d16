"""Finding the lookups and updates of embedding tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import tensorflow as tf

from controlflow.pipelining.marking import BACKWARD, FORWARD
from controlflow.pipelining.program import Program
from tfx_passes.ir import Node, Value, ancestors
from tfx_passes.ops import traits

READ = "ReadVariableOp"
_SPARSE_UPDATE = re.compile(r"(Resource|Tensor)Scatter\w+|ResourceSparseApply\w+")
_DENSE_UPDATES = ("AssignAddVariableOp", "AssignSubVariableOp")
_OVERWRITE = re.compile(r"AssignVariableOp|\w+Scatter(Nd)?Update")
_ENTRY_BY_ENTRY = (
    traits.UNARY_ELEMENTWISE | traits.BROADCASTING | traits.SAME_SHAPE_ELEMENTWISE
) | {"Reshape", READ, *_DENSE_UPDATES}


def is_sparse_update(op: str) -> bool:
    return _SPARSE_UPDATE.fullmatch(op) is not None


def may_train_table(nodes: Collection[Node]) -> bool:
    ops = {node.op for node in nodes}
    has_dense_form = not (ops.isdisjoint(_DENSE_UPDATES) or ops.isdisjoint(traits.GATHERS))
    return has_dense_form or any(map(is_sparse_update, ops))


def mark_tables(program: Program) -> None:
    """Mark as forward and backward the gathers and updates that train a table."""
    updates: dict[Value, list[Node]] = defaultdict(list)
    gathers: dict[Node, Value] = {}
    for node in program.nodes[: -len(program.test)]:
        table = _table_of(node, program)
        if table and node.op in traits.GATHERS and node.output.dtype.is_floating:
            if table not in updates:
                gathers[node] = table
        elif table and (is_sparse_update(node.op) or node.op in _DENSE_UPDATES):
            is_kept = not node.outputs or _assignments(node, table, program)
            if is_kept:
                updates[table].append(node)

    flows = _Flows.of(gathers, program)
    trained, by_model = [], []
    for gather, table in gathers.items():
        own, bit = updates.get(table, ()), flows.bits[gather]
        # Old rows that are written back would undo the update that they missed.
        if not any(_OVERWRITE.fullmatch(n.op) and flows.direct[n] & bit for n in own):
            sparse = (node for node in own if is_sparse_update(node.op))
            trained += [gather] * any((flows.direct[n] | flows.mixed[n]) & bit for n in sparse)
            by_model += [gather] * any(flows.mixed[n] & bit for n in own)
    # Beside a model's tables, those whose rows only feed themselves are the optimizer's.
    lookups = by_model or trained
    program.marks |= dict.fromkeys(lookups, FORWARD)
    for table in dict.fromkeys(gathers[gather] for gather in lookups):
        for node in updates[table]:
            program.marks |= dict.fromkeys([node, *_assignments(node, table, program)], BACKWARD)
            if node.op in _DENSE_UPDATES:
                whole = _whole_table_work(node.inputs[1].shape, flows, program)
                program.marks = dict.fromkeys(whole, BACKWARD) | program.marks


def _whole_table_work(shape: tf.TensorShape, flows: _Flows, program: Program) -> Iterator[Node]:
    """What the model makes at the size of its table, such as the moments of Adam."""
    looked_up = ancestors(node for node, mark in program.marks.items() if mark == FORWARD)
    for node in program.nodes:
        is_whole = shape.is_fully_defined() and any(v.shape == shape for v in node.outputs)
        if is_whole and flows.mixed[node] and node not in looked_up:
            yield node


def written_back(lookups: Collection[Node], program: Program) -> list[Node]:
    """The updates that overwrite a table with little more than what a lookup read from it."""
    flows = _Flows.of(lookups, program)
    bits: dict[Value | None, int] = defaultdict(int)
    for lookup in lookups:
        bits[_table_of(lookup, program)] |= flows.bits[lookup]
    return [
        node
        for node in program.accesses
        if _OVERWRITE.fullmatch(node.op) and flows.direct[node] & bits[_table_of(node, program)]
    ]


def _table_of(node: Node, program: Program) -> Value | None:
    """The variable whose handle or value is the first operand."""
    if node not in program.accesses and node.inputs and node.inputs[0].node.op == READ:
        node = node.inputs[0].node
    if node not in program.accesses or not node.inputs:
        return None
    variables = program.accesses[node].variables
    return min(variables, key=lambda variable: variable.name, default=None)


def _assignments(node: Node, table: Value, program: Program) -> list[Node]:
    users = (user for value in node.outputs for user in value.users)
    return [u for u in users if u.op == "AssignVariableOp" and _table_of(u, program) is table]


@dataclass(frozen=True)
class _Flows:
    """Which sources, a bit each, reach a node: entry by entry, or through other ops."""

    bits: dict[Node, int]
    direct: dict[Node, int]
    mixed: dict[Node, int]

    @classmethod
    def of(cls, sources: Collection[Node], program: Program) -> _Flows:
        bits = {node: 1 << number for number, node in enumerate(sources)}
        direct: dict[Node, int] = defaultdict(int)
        mixed: dict[Node, int] = defaultdict(int)
        updates: dict[Value | None, list[Node]] = defaultdict(list)
        for node in program.nodes:
            if node.op in _DENSE_UPDATES:
                updates[_table_of(node, program)].append(node)
            stored = updates[_table_of(node, program)] if node.op == READ else []
            for before in (*stored, *(value.node for value in node.inputs)):
                keeps_entries = before.op in _ENTRY_BY_ENTRY or is_sparse_update(before.op)
                direct[node] |= bits.get(before, 0) | (direct[before] if keeps_entries else 0)
                mixed[node] |= mixed[before] | (0 if keeps_entries else direct[before])
        return cls(bits, direct, mixed)
