"""Reads of one row of an invariant tensor in each iteration, and all of those rows at once."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Induction, Linear, induction
from controlflow.optimize.invariants import Invariants
from controlflow.optimize.region_pass import Analyses
from tfx_passes.analysis.shapes import Fact
from tfx_passes.analysis.speculation import integers, promises_no_more
from tfx_passes.ir import Node, Value
from tfx_passes.ops.slices import subscripts
from tfx_passes.rules import splice


@dataclass(frozen=True)
class Sweep:
    """An index that visits ``start, start + 1, ...`` once each, upwards or downwards."""

    start: int
    is_reversed: bool

    @classmethod
    def of(cls, index: Induction | None, count: Linear) -> Sweep | None:
        if index is None or abs(index.step) != 1:
            return None
        start = index.first.exceeds(Linear(None, 0) if index.step > 0 else count.shifted(-1))
        return None if start is None or start < 0 else cls(start, index.step < 0)


@dataclass(frozen=True)
class Rows:
    tensor: Value  # Before the loop, or an invariant of the body.
    axis: int
    sweep: Sweep
    # Whether the sweep is known to end with the last row. If it goes past that, reading fails.
    is_to_the_end: bool

    def build(self, invariants: Invariants, count: Value) -> Value:
        tensor, sweep = self.tensor, self.sweep
        if tensor.node.function is invariants.loop.body:
            (tensor,) = invariants.before_loop([tensor])
        limit = None if self.is_to_the_end else count
        arguments = (tensor, self.axis, sweep.start, limit, sweep.is_reversed)
        return splice(invariants.builder, _rows, *arguments)


def rows_read_by(
    node: Node, invariants: Invariants, count: Linear, analyses: Analyses
) -> Rows | None:
    found = _indexing(node, invariants, analyses)
    if found is None:
        return None
    tensor, axis, index = found
    dims = analyses.shapes[tensor].dims
    sweep = Sweep.of(induction(invariants.loop, index, analyses), count)
    if sweep is None or not dims or not 0 <= axis < len(dims) or tensor.dtype is tf.variant:
        return None
    if not promises_no_more(node.output, Fact(dims[:axis] + dims[axis + 1 :])):
        return None
    size = dims[axis]
    length = Linear(None, size) if isinstance(size, int) else Linear(size or tensor, 0)
    return Rows(tensor, axis, sweep, length.exceeds(count) == sweep.start)


def _indexing(
    node: Node, invariants: Invariants, analyses: Analyses
) -> tuple[Value, int, Value] | None:
    """The tensor, the axis and the index, if ``node`` takes one row of an invariant."""
    if not node.inputs or node.inputs[0] not in invariants.values:
        return None
    whole, loop = node.inputs[0], invariants.loop
    if node.op == "TensorListGetItem" and whole.source() in loop.body.params:
        maker = loop.operands[loop.body.params.index(whole.source())].source().node
        if maker.op == "TensorListFromTensor" and not maker.pinned:
            return maker.inputs[0], 0, node.inputs[1]
    if node.op == "GatherV2" and node.attrs["batch_dims"] == 0:
        axes = integers(analyses.shapes[node.inputs[2]])
        return (whole, axes[0], node.inputs[1]) if axes else None
    if node.op == "StridedSlice" and not node.attrs["new_axis_mask"]:
        found = enumerate(subscripts(node, analyses.shapes) or ())
        taken = [(axis, item) for axis, item in found if not item.is_whole]
        begin = node.inputs[1].source().node
        if len(taken) == 1 and begin.op == "Pack":
            ((axis, item),) = taken
            if item.is_index and item.position is not None:
                return whole, axis, begin.inputs[item.position]
    return None


def _rows(
    x: tf.Tensor, axis: int, start: int, count: tf.Tensor | None, is_reversed: bool
) -> tf.Tensor:
    rank = x.shape.rank
    if axis:
        x = tf.transpose(x, [axis, *range(axis), *range(axis + 1, rank)])
    if start:
        x = x[start:]
    if count is not None:
        x = tf.slice(x, [0] * rank, [count, *[-1] * (rank - 1)])
    return tf.reverse(x, [0]) if is_reversed else x
