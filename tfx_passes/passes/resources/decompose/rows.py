"""Updating some rows of a table, with ops that every consumer computes exactly.

TensorScatterUpdate will not do: TFLite turns it into arithmetic, which makes NaN of an overwritten
infinity and sums repeated rows, and XLA applies those in any order. tf2onnx does the same to
Select, and onnxruntime's TensorScatterAdd loses updates when two threads meet in a row. So only
positions are scattered, each to a place of its own, and values are moved by Gather alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.passes.resources.decompose.formula import Tensors
from tfx_passes.passes.resources.decompose.sizes import (
    as_int,
    count,
    is_within,
    join,
    positions,
    reshape,
    shaped_like,
    take,
)


@dataclass(frozen=True)
class Rows:
    """The row that each update goes to, in a table with ``size`` rows.

    Row ``size`` stands for an update that is dropped, and ``size + 1`` for one out of range,
    which fails as the kernel does (XLA drops it, as it does for the original op).
    """

    indices: tf.Tensor
    size: Any
    distinct: bool = False

    @classmethod
    def checked(
        cls, indices: tf.Tensor, valid: tf.Tensor, size: Any, *, distinct: bool, drop: bool = False
    ) -> Rows:
        keep = as_int(valid)
        return cls(indices * keep + (1 - keep) * (size if drop else size + 1), size, distinct)

    @classmethod
    def along_first_axis(cls, table: tf.Tensor, indices: tf.Tensor, distinct: bool) -> Rows:
        distinct = distinct or visibly_distinct(indices, 1)
        size = count(table, 0, 1)
        if indices.shape.rank != 1:
            indices = tf.raw_ops.Reshape(tensor=indices, shape=[count(indices)])
        valid = is_within(indices, size)
        return cls.checked(as_int(indices), valid, size, distinct=distinct)

    def read(self, table: tf.Tensor) -> tf.Tensor:
        """The row for each update, or any row for one that goes nowhere."""
        return take(table, tf.raw_ops.Minimum(x=self.indices, y=self.size - 1))


def visibly_distinct(indices: tf.Tensor, depth: int) -> bool:
    """Whether there is just one index of ``depth`` coordinates, or constants that all differ."""
    constant = tf.get_static_value(indices) if tf.is_symbolic_tensor(indices) else None
    if constant is None or not constant.size:
        return indices.shape.num_elements() in (0, depth)
    return len(np.unique(constant.reshape(-1, depth), axis=0)) * depth == constant.size


def overwrite(table: tf.Tensor, rows: Rows, updates: tf.Tensor) -> tf.Tensor:
    """``table[rows[i]] = updates[i]`` for each ``i`` in turn."""
    if rows.distinct:
        writer = _writers(rows.indices, positions(count(rows.indices)), rows.size)
    else:
        runs = _Runs(rows)
        writer = runs.last_of_each_row(runs.order)
    sources = _sources(writer, rows.size)
    if table.dtype == tf.string and table.shape.rank == 2:
        # onnxruntime's Gather copies only the first string of each row.
        width = count(table, 1)
        elements = tf.raw_ops.ExpandDims(input=sources * width, axis=1) + positions(width)
        return take(reshape(join(table, updates), [-1]), elements)
    return take(join(table, updates), sources)


def update_in_turn(
    step: Callable[..., Tensors], tables: Sequence[tf.Tensor], rows: Rows, updates: tf.Tensor
) -> Tensors:
    """``tables[rows[i]] = step(*tables[rows[i]], updates[i])`` for each ``i`` in turn.

    All updates are computed at once from the table; then again, each from the result of the one
    before it in the same row. After k rounds the first k of each row are right, so there are as
    many rounds as the most frequent row has updates, and none of them touches the whole table.
    """
    runs = None if rows.distinct else _Runs(rows)
    if runs:
        rows, updates = runs.rows, take(updates, runs.order)
    total = count(rows.indices)
    here = positions(total)
    initial = [rows.read(table) for table in tables]
    results = step(*initial, updates)
    changed = [new is not old for new, old in zip(results, initial, strict=True)]
    if runs:
        writer = runs.last_of_each_row(here)
        before = here + runs.repeats * (total - 1)

        def next_round(done: tf.Tensor, *results: tf.Tensor) -> Tensors:
            inputs = [take(join(*pair), before) for pair in zip(initial, results, strict=True)]
            return done + 1, *step(*inputs, updates)

        results = _repeat(next_round, runs.longest(writer), results)
    else:
        writer = _writers(rows.indices, here, rows.size)
    sources = _sources(writer, rows.size)
    return tuple(
        take(join(table, result), sources) if is_changed else table
        for table, result, is_changed in zip(tables, results, changed, strict=True)
    )


def update_with_total(
    op: Callable[..., tf.Tensor],
    combine: Callable[..., tf.Tensor],
    table: tf.Tensor,
    rows: Rows,
    updates: tf.Tensor,
) -> tf.Tensor:
    """``table[row] = op(table[row], total)``, where ``combine`` totals the updates of each row.

    ``combine`` is AddV2, Minimum or Maximum. Each round doubles the stretch that an update has
    been combined with, so even a row with thousands of updates needs only a few.
    """
    if rows.distinct:
        return overwrite(table, rows, op(x=rows.read(table), y=updates))
    runs = _Runs(rows)
    total = count(rows.indices)
    here = positions(total)
    writer = runs.last_of_each_row(here)
    totals, earlier = take(updates, runs.order), here - runs.repeats
    if combine is tf.raw_ops.AddV2:  # Nothing may count twice: each row's chain ends at a zero.
        totals = join(totals, tf.zeros([1, count(table, 1)], table.dtype))
        earlier = join(earlier + (1 - runs.repeats) * (total - here), [total])

    def double(span: tf.Tensor, totals: tf.Tensor, earlier: tf.Tensor) -> Tensors:
        return span * 2, combine(x=take(totals, earlier), y=totals), take(earlier, earlier)

    totals, _ = _repeat(double, runs.longest(writer), (totals, earlier))
    results = op(x=runs.rows.read(table), y=take(totals, here))
    return take(join(table, results), _sources(writer, rows.size))


class _Runs:
    """The updates sorted by row. Those of one row keep their order, as TopK is stable."""

    def __init__(self, rows: Rows) -> None:
        total = count(rows.indices)
        # Two more keys, which sort first and last, give every update a neighbour on both sides.
        keys = join([rows.size + 2], rows.indices, [-1])
        keys, order = tf.raw_ops.TopKV2(input=keys, k=total + 2)
        here = positions(total)
        self.order = take(order, here + 1) - 1
        self.rows = Rows(take(keys, here + 1), rows.size)
        self.repeats = as_int(tf.raw_ops.Equal(x=self.rows.indices, y=take(keys, here)))
        self.superseded = as_int(tf.raw_ops.Equal(x=self.rows.indices, y=take(keys, here + 2)))

    def last_of_each_row(self, labels: tf.Tensor) -> tf.Tensor:
        indices, size = self.rows.indices, self.rows.size
        return _writers(indices + self.superseded * (size - indices), labels, size)

    def longest(self, last_position: tf.Tensor) -> tf.Tensor:
        """How many updates the most frequent row has."""
        indices, size = self.rows.indices, self.rows.size
        remaining = self.rows.read(last_position) - positions(count(indices))
        return tf.raw_ops.Max(input=join(remaining * as_int(indices < size), [0]), axis=[0])


def _writers(indices: tf.Tensor, labels: tf.Tensor, size: Any) -> tf.Tensor:
    """For each row, one more than the label of its only update, or zero."""
    # The spare row takes what is dropped; one update for it keeps the operands from being empty.
    targets = tf.raw_ops.ExpandDims(input=join(indices, [size]), axis=1)
    writers = tf.raw_ops.ScatterNd(indices=targets, updates=join(labels + 1, [0]), shape=[size + 1])
    return tf.raw_ops.Slice(input=writers, begin=[0], size=[size])


def _sources(writer: tf.Tensor, size: Any) -> tf.Tensor:
    """Where each row of the result is in the table followed by the updates."""
    own = positions(size)
    return own + as_int(writer > 0) * (writer + (size - 1) - own)


def _repeat(body: Callable[..., Tensors], limit: tf.Tensor, carries: Tensors) -> Tensors:
    """Run ``body`` on a counter that starts at one, and the carries, until it reaches ``limit``."""

    def keeping_shapes(*before: tf.Tensor) -> Tensors:
        # No size changes. Saying so keeps a dynamic one from being taken for one that grows.
        after = tuple(map(shaped_like, body(*before), before))
        for old, new in zip(before, after, strict=True):
            new.set_shape(old.shape)
        return after

    start = (tf.constant(1), *carries)
    return tuple(tf.while_loop(lambda done, *_: done < limit, keeping_shapes, start)[1:])
