"""Cells that skip masked steps: ``h = where(mask[t], cell(x[t], h), h)``.

Each row's unmasked steps are moved to its front, so that a cell without a mask can run them.
Every step then gets the state after the last unmasked one.
"""

from typing import NamedTuple

import tensorflow as tf

from controlflow.optimize.recurrent.gates import NoCellError
from controlflow.optimize.region_pass import is_plain
from controlflow.optimize.step_work import StepWork
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.speculation import integers
from tfx_passes.ir import Function, Value


class Choice(NamedTuple):
    """A value that is a new state in unmasked steps."""

    new_state: Value
    otherwise: Value  # An invariant, or the parameter that holds the choice of the step before.


class Mask(NamedTuple):
    column: Value  # An entry for each row of the batch.
    choices: dict[Value, Choice]


def carried(body: Function) -> dict[Value, Value]:
    """What each parameter becomes in a step that is not masked."""
    found = {}
    for param, result in zip(body.params, body.results, strict=True):
        found[param] = result.source()
        if _is_select(result.source()) and result.source().node.inputs[2].source() is param:
            found[param] = result.source().node.inputs[1].source()
    return found


def _is_select(value: Value) -> bool:
    return value.node.op in ("Select", "SelectV2") and is_plain(value.node)


def mask_of(
    states: list[Value], new_states: list[Value], work: StepWork, shapes: Shapes
) -> Mask | None:
    body = work.loop.body
    results = dict(zip(body.params, (value.source() for value in body.results), strict=True))
    if [results[state] for state in states] == new_states:
        return None
    columns = {_column(results[state], shapes) for state in states}
    column = columns.pop()
    if columns or column not in work.batched:
        raise NoCellError("it is masked, but not by one entry a row that is known ahead")
    choices, invariants = {}, work.invariants.values
    for value in (value for node in body.nodes for value in node.outputs):
        if _column(value, shapes) is column:
            new_state, otherwise = (operand.source() for operand in value.node.inputs[1:])
            is_held = results.get(otherwise) is value
            is_alike = shapes[value].shape.rank == 2
            if new_state in new_states and is_alike and (is_held or otherwise in invariants):
                choices[value] = Choice(new_state, otherwise)
    return Mask(column, choices)


def _column(value: Value, shapes: Shapes) -> Value | None:
    """The matrix of one column by which ``value`` is selected."""
    if not _is_select(value):
        return None
    condition = value.node.inputs[0].source()
    if condition.node.op == "Tile" and (integers(shapes[condition.node.inputs[1]]) or [0])[0] == 1:
        condition = condition.node.inputs[0].source()
    dims = shapes[condition].dims
    return condition if dims and dims[1:] == (1,) else None


class Places(NamedTuple):
    """For each step and row, a position in the flat table of ``spread``."""

    of_last_unmasked: tf.Tensor
    of_own: tf.Tensor  # For a masked step, that of the stand-in.


def unmasked_first(x: tf.Tensor, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Places]:
    """``x`` in that order, and how many unmasked steps each row has."""
    taken = tf.cast(tf.squeeze(mask, 2), tf.int32)
    steps, batch = tf.unstack(tf.shape(taken))
    rows, counts = tf.range(batch), tf.cumsum(taken)
    order = tf.transpose(tf.math.top_k(tf.transpose(tf.cast(taken, tf.float32)), steps).indices)
    places = Places(counts * batch + rows, counts * taken * batch + rows)
    return _rows_at(x, order * batch + rows), tf.reduce_sum(taken, 0), places


def spread(states: tf.Tensor, stand_in: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """``states`` back at the steps that they came from."""
    first = tf.broadcast_to(stand_in, tf.shape(states)[1:])
    return _rows_at(tf.concat([tf.expand_dims(first, 0), states], 0), places)


def _rows_at(table: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(table, [-1, table.shape[-1]]), places)
