"""A list as plain tensors, and each list op as TensorFlow code on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from controlflow.tensor_lists.layout import Layout, Writer
from controlflow.tensor_lists.xla_ops import guarded, update_slice
from tfx_passes.lowerings.padding import (
    Number,
    dims_of,
    extended,
    fixed,
    larger,
    length_of,
    opaque,
    trimmed,
    zeros,
    zeros_along,
)
from tfx_passes.lowerings.tensors import distinct_positions


def write_row(writer: Writer, rows: tf.Tensor, index: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    """Overwrite one row. Only the scatter checks ``index``."""
    row = tf.expand_dims(row, 0)
    if writer == "scatter":
        indices = tf.reshape(index, [1, 1])
        if not row.shape.num_elements():  # The kernel rejects an index into an empty tensor.
            count = tf.minimum(tf.size(row), 1)
            indices, row = indices[:count], row[:count]
        with distinct_positions():
            return tf.raw_ops.TensorScatterUpdate(tensor=rows, indices=indices, updates=row)
    if writer == "update_slice":
        return update_slice(rows, row, tf.stack([index] + [0] * (row.shape.rank - 1)))
    count = length_of(rows)
    positions = tf.range(count)
    return tf.gather(
        tf.concat([rows, row], 0), tf.where(tf.equal(positions, index), count, positions)
    )


def _within(index: tf.Tensor, length: Number) -> tf.Tensor:
    """``index``; but the gather fails, as the list op would, unless it is below ``length``."""
    return index + tf.gather([0], index // length)


class Buffer(NamedTuple):
    """Unset elements and padding are zeros. The layout says which fields are present."""

    layout: Layout
    rows: Any
    # One more than each element's size along the ragged axes, so that 0 means unset.
    extents: Any = None
    size: Any = None
    declared: Any = None

    # Making one. `capacity` and `widths` (the sizes of the element axes) are None unless the
    # layout needs them up front.

    @classmethod
    def reserve(
        cls, layout: Layout, length: Number, declared: Any, capacity: Any, widths: Sequence[Number]
    ) -> Buffer:
        count = capacity if layout.sized and layout.bounded else length + layout.spare_rows
        extents = zeros([count, len(layout.ragged)], tf.int32) if layout.ragged else None
        return cls(layout, zeros([count, *widths], layout.dtype), extents)._made(length, declared)

    @classmethod
    def of_rows(
        cls,
        layout: Layout,
        rows: tf.Tensor,
        declared: Any,
        capacity: Any,
        widths: Sequence[Number],
        extents: Any = None,
    ) -> Buffer:
        rows.set_shape(layout.parts()["rows"].shape)
        length = length_of(rows)
        if layout.ragged and extents is None:
            extents = _extents_of_rows(layout, rows)
        buffer = cls(layout, rows, extents)
        if layout.bounded:
            if layout.ragged:
                length = buffer._checked_extents(length, dims_of(rows)[1:], widths)
                buffer = buffer._replace(
                    rows=fixed(rows, {a + 1: widths[a] for a in layout.ragged})
                )
            if layout.sized:
                buffer = buffer._map(lambda column: fixed(column, {0: capacity}))
            elif layout.spare_rows:
                buffer = buffer._map(
                    lambda c: tf.concat([c, zeros_along(c, 0, layout.spare_rows)], 0)
                )
        return buffer._made(length, declared)

    @classmethod
    def split(
        cls,
        layout: Layout,
        tensor: tf.Tensor,
        lengths: tf.Tensor,
        declared: Any,
        capacity: Any,
        widths: Sequence[Number],
    ) -> Buffer:
        tensor.set_shape([None, *layout.element[1:]])
        lengths = tf.reshape(tf.cast(lengths, tf.int32), [-1])
        longest = tf.reduce_max(tf.concat([[0], lengths], 0))
        if layout.guards_extents:
            lengths = guarded(lengths, longest <= widths[0])
        is_fixed = layout.bounded or 0 not in layout.ragged
        within = tf.expand_dims(tf.range(widths[0] if is_fixed else longest), 0)
        starts = tf.expand_dims(tf.cumsum(lengths, exclusive=True), 1)
        # Row 0 is the padding.
        source = tf.concat([zeros_along(tensor, 0, 1), tensor], 0)
        rows = tf.gather(
            source, tf.where(within < tf.expand_dims(lengths, 1), starts + within + 1, 0)
        )
        extents = None
        if layout.ragged:
            sizes = [lengths] + [tf.fill(tf.shape(lengths), dim) for dim in dims_of(tensor)[1:]]
            extents = tf.stack([sizes[axis] for axis in layout.ragged], 1) + 1
        return cls.of_rows(layout, rows, declared, capacity, widths, extents)

    def _made(self, length: Number, declared: Any) -> Buffer:
        layout = self.layout
        result = self._replace(declared=self._hint(declared)) if layout.keeps_declared else self
        return result._replace(size=self._checked_length(length)) if layout.sized else result

    # Reading

    def length(self) -> Number:
        if not self.layout.sized:
            return length_of(self.rows) - self.layout.spare_rows
        return opaque(self.size) if self.layout.hides_sizes else self.size

    def get(self, index: tf.Tensor, hint: Any) -> tf.Tensor:
        index = self._checked_read(index)
        row = tf.gather(self.rows, index)
        if not self.layout.ragged:
            return row
        extents = tf.gather(self.extents, index) - 1
        if self.layout.has_unset:
            extents = tf.where(extents < 0, self._sizes(self._used().extents, hint), extents)
        return self._cut(row, extents, 0)

    def pop(self, hint: Any) -> tuple[Buffer, tf.Tensor]:
        return self._replace(size=self.size - 1), self.get(self.size - 1, hint)

    def stack(self, hint: Any) -> tf.Tensor:
        used = self._used()
        if not self.layout.ragged:
            return used.rows
        return self._cut(used.rows, self._shared_sizes(used.extents, hint), 1)

    def gather(self, indices: tf.Tensor, hint: Any) -> tf.Tensor:
        indices = self._checked_read(tf.reshape(indices, [-1]))
        picked = self._map(lambda column: tf.gather(column, indices))
        if not self.layout.ragged:
            return picked.rows
        return self._cut(picked.rows, self._shared_sizes(picked.extents, hint), 1)

    def concat(self, hint: Any, leading_dims: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The elements joined along their first axis, and the length of each."""
        count, layout = self.length(), self.layout
        if 0 not in layout.ragged:
            stacked = self.stack(hint)
            _, width, *rest = dims_of(stacked)
            lengths = tf.fill([count], tf.cast(width, tf.int64))
            return tf.reshape(stacked, [count * width, *rest]), lengths
        rows, total = self.rows, length_of(self.rows)
        sizes = self._shared_sizes(self._used().extents, hint, first=1)
        lengths = self.extents[:, 0] - 1
        if layout.has_unset:
            given = [] if leading_dims is None else [tf.cast(leading_dims, tf.int32)]
            fallback = tf.concat([*given, tf.fill([total], sizes[0])], 0)[:total]
            lengths = tf.where(lengths < 0, fallback, lengths)
        lengths = tf.where(tf.range(total) < count, lengths, 0)
        widest = tf.reduce_max(tf.concat([[0], lengths], 0))
        rows = self._widened(rows, tf.concat([[widest], sizes[1:]], 0), 1)
        _, width, *rest = dims_of(rows)
        if layout.guards_extents:
            lengths = guarded(lengths, widest <= width)
        is_real = tf.expand_dims(tf.range(width), 0) < tf.expand_dims(lengths, 1)
        positions = tf.reshape(tf.where(tf.reshape(is_real, [-1])), [-1])
        joined = tf.gather(tf.reshape(rows, [total * width, *rest]), positions)
        others = {axis: sizes[i] for i, axis in enumerate(layout.ragged) if axis}
        return trimmed(joined, others), tf.cast(lengths[:count], tf.int64)

    # Writing

    def set(self, index: tf.Tensor, item: tf.Tensor, grows: bool) -> Buffer:
        layout = self.layout
        buffer = self.resize(larger(self.length(), index + 1)) if grows else self
        if not layout.bounded and not grows and (layout.sized or layout.writer != "scatter"):
            index = _within(index, self.length())
        elif layout.guards_length:
            index = tf.minimum(index, buffer.size)  # Keeps the size, and so its check, in use.
        return buffer._write(index, item)

    def push(self, item: tf.Tensor) -> Buffer:
        if not self.layout.bounded:
            return self._append(tf.expand_dims(self._typed(item), 0))
        size = self._checked_length(self.size + 1)
        return self._replace(size=size)._write(size - 1, item)

    def resize(self, length: Number) -> Buffer:
        layout = self.layout
        if layout.bounded:
            buffer = self._map(self._cleared) if layout.shrinks else self
            return buffer._replace(size=self._checked_length(length))
        kept = tf.minimum(self.length(), length)
        return self._map(lambda column: extended(column[:kept], {0: length}))._exact()

    def scatter(self, indices: tf.Tensor, items: tf.Tensor) -> Buffer:
        """Of two items with the same index, the later stays."""
        indices = tf.reshape(indices, [-1])
        buffer = self
        if self.layout.sized or not self.layout.bounded:
            buffer = self.resize(tf.reduce_max(tf.concat([[self.length()], indices + 1], 0)))
        if self.layout.guards_length:
            indices = tf.minimum(indices, buffer.size)
        buffer, new = buffer._fit(items)
        indices = buffer._checked_extents(indices, dims_of(items)[1:], dims_of(buffer.rows)[1:])
        count = length_of(buffer.rows)
        targets = tf.concat([tf.range(count), indices], 0)
        # tf2onnx takes a segment maximum of floats only, and TFLite none of doubles.
        dtype = tf.float64 if self.layout.writer == "scatter" else tf.int32
        ranks = tf.cast(tf.range(length_of(targets)), dtype)
        winners = tf.cast(tf.math.unsorted_segment_max(ranks, targets, count), tf.int32)
        return buffer._zip(new, lambda old, added: tf.gather(tf.concat([old, added], 0), winners))

    def write_rows(self, start: tf.Tensor, items: tf.Tensor, grows: bool) -> Buffer:
        """Overwrite consecutive elements. Not for bounded layouts."""
        end = start + length_of(items)
        buffer, new = (self.resize(larger(self.length(), end)) if grows else self)._fit(items)
        return buffer._zip(new, lambda old, added: tf.concat([old[:start], added, old[end:]], 0))

    def placed(self, start: Number, length: Number) -> Buffer:
        """These elements from ``start`` on, in a list that is otherwise unset."""

        def place(column: tf.Tensor) -> tf.Tensor:
            before = [] if isinstance(start, int) and not start else [zeros_along(column, 0, start)]
            after = zeros_along(column, 0, length - start - length_of(column))
            return tf.concat([*before, column, after], 0)

        return self._map(place)._exact()

    def zeroed(self) -> Buffer:
        return self._replace(rows=zeros(dims_of(self.rows), self.layout.dtype))

    def add(self, other: Buffer) -> Buffer:
        a, b = (self, other) if self.layout.bounded else self._alike(other)
        extents = tf.maximum(a.extents, b.extents) if self.layout.ragged else None
        return a._replace(rows=a.rows + b.rows, extents=extents)

    def concat_lists(self, other: Buffer) -> Buffer:
        if not self.layout.bounded:
            a, b = self._alike(other)
            return a._zip(b, lambda first, second: tf.concat([first, second], 0))._exact()
        count = length_of(self.rows)
        size = self._checked_length(self.size + other.size)
        positions = tf.range(count)
        split = tf.minimum(self.size, size)
        sources = tf.where(positions < split, positions, positions - split + count)
        joined = self._zip(other, lambda a, b: tf.gather(tf.concat([a, b], 0), sources))
        return joined._replace(size=size)

    # Rows and extents, side by side

    def _map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Buffer:
        extents = function(self.extents) if self.layout.ragged else None
        return self._replace(rows=function(self.rows), extents=extents)

    def _zip(self, other: Buffer, function: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Buffer:
        extents = function(self.extents, other.extents) if self.layout.ragged else None
        return self._replace(rows=function(self.rows, other.rows), extents=extents)

    def _used(self) -> Buffer:
        """Without the rows past the last element."""
        if not (self.layout.sized or self.layout.spare_rows):
            return self
        return self._map(lambda column: column[: self.length()])

    def _exact(self) -> Buffer:
        return self._replace(size=tf.shape(self.rows)[0]) if self.layout.sized else self

    def _cleared(self, column: tf.Tensor) -> tf.Tensor:
        is_used = tf.range(length_of(column)) < self.size
        mask = tf.reshape(is_used, [-1] + [1] * (column.shape.rank - 1))
        return tf.where(mask, column, tf.zeros([], column.dtype))

    def _typed(self, item: tf.Tensor) -> tf.Tensor:
        item.set_shape(self.layout.element)
        return item

    def _append(self, items: tf.Tensor) -> Buffer:
        buffer, new = self._used()._fit(items)
        return buffer._zip(new, lambda old, added: tf.concat([old, added], 0))._exact()

    def _write(self, index: tf.Tensor, item: tf.Tensor) -> Buffer:
        buffer, row, extents = self, self._typed(item), None
        if self.layout.ragged:
            index = self._checked_extents(index, dims_of(item), dims_of(self.rows)[1:])
            buffer, new = self._fit(tf.expand_dims(item, 0))
            row, extents = tf.squeeze(new.rows, 0), tf.squeeze(new.extents, 0)
        new = Buffer(self.layout, row, extents)
        return buffer._zip(new, lambda rows, one: write_row(self.layout.writer, rows, index, one))

    # Ragged axes

    def _fit(self, items: tf.Tensor) -> tuple[Buffer, Buffer]:
        """This list and a list of ``items``, with rows of the same shape."""
        layout = self.layout
        items.set_shape(layout.parts()["rows"].shape)
        new = Buffer(layout, items, _extents_of_rows(layout, items) if layout.ragged else None)
        if not layout.bounded:
            return self._widened_with(new)
        widths = dims_of(self.rows)
        return self, new._replace(rows=fixed(items, {a + 1: widths[a + 1] for a in layout.ragged}))

    def _alike(self, other: Buffer) -> tuple[Buffer, Buffer]:
        return self._used()._widened_with(other._used())

    def _widened_with(self, other: Buffer) -> tuple[Buffer, Buffer]:
        ours, theirs = dims_of(self.rows), dims_of(other.rows)
        sizes = {a + 1: larger(ours[a + 1], theirs[a + 1]) for a in self.layout.ragged}
        return (
            self._replace(rows=extended(self.rows, sizes)),
            other._replace(rows=extended(other.rows, sizes)),
        )

    def _hint(self, element_shape: Any) -> tf.Tensor:
        """An ``element_shape`` operand as a vector; the scalar -1 means nothing is known."""
        return tf.cast(element_shape, tf.int32) + tf.zeros([self.layout.element.rank], tf.int32)

    def _sizes(self, extents: tf.Tensor, hint: Any) -> tf.Tensor:
        """The ragged sizes that the given elements share, or else that were asked for."""
        asked = self._hint(hint)
        if self.layout.keeps_declared:
            asked = tf.maximum(asked, self.declared)
        asked = tf.gather(asked, self.layout.ragged)
        written = tf.reduce_max(
            tf.concat([tf.ones([1, len(self.layout.ragged)], tf.int32), extents], 0), 0
        )
        sizes = tf.where(asked < 0, written - 1, asked)
        if self.layout.guards_extents:
            widths = tf.stack([dims_of(self.rows)[axis + 1] for axis in self.layout.ragged])
            sizes = guarded(sizes, tf.reduce_all(sizes <= widths))
        return sizes

    def _shared_sizes(self, extents: tf.Tensor, hint: Any, first: int = 0) -> tf.Tensor:
        """``_sizes``; but it fails, as the list op would, if an element has others.

        Only the ragged axes from the ``first`` on have to agree.
        """
        sizes = self._sizes(extents, hint)
        if self.layout.bounded or first == len(self.layout.ragged):
            return sizes
        differs = (extents > 0) & (extents != sizes + 1)
        # With one more entry, the maximum is never of an empty tensor.
        flags = tf.concat([[0], tf.reshape(tf.cast(differs[:, first:], tf.int32), [-1])], 0)
        return sizes + tf.gather([0, 1], 2 * tf.reduce_max(flags))

    def _widened(self, tensor: tf.Tensor, sizes: tf.Tensor, first_axis: int) -> tf.Tensor:
        """An element that was never written may be asked for in a size that no row has."""
        if self.layout.bounded:
            return tensor
        dims = dims_of(tensor)
        axes = [axis + first_axis for axis in self.layout.ragged]
        return extended(
            tensor, {axis: tf.maximum(dims[axis], sizes[i]) for i, axis in enumerate(axes)}
        )

    def _cut(self, tensor: tf.Tensor, sizes: tf.Tensor, first_axis: int) -> tf.Tensor:
        if self.layout.hides_sizes:
            sizes = opaque(tf.reshape(sizes, [len(self.layout.ragged)]))
        if first_axis or self.layout.has_unset:
            tensor = self._widened(tensor, sizes, first_axis)
        return trimmed(tensor, {a + first_axis: sizes[i] for i, a in enumerate(self.layout.ragged)})

    # Checks

    def _checked_length(self, length: Number) -> tf.Tensor:
        length = tf.convert_to_tensor(length, tf.int32)
        return (
            guarded(length, length <= length_of(self.rows)) if self.layout.guards_length else length
        )

    def _checked_extents(
        self, number: Any, dims: Sequence[Number], widths: Sequence[Number]
    ) -> Any:
        if not self.layout.guards_extents:
            return number
        return guarded(number, tf.reduce_all([dims[a] <= widths[a] for a in self.layout.ragged]))

    def _checked_read(self, index: tf.Tensor) -> tf.Tensor:
        if self.layout.guards_length:
            return tf.minimum(index, self.size)  # Keeps the size, and so its check, in use.
        return _within(index, self.size) if self.layout.sized and not self.layout.bounded else index


def _extents_of_rows(layout: Layout, rows: tf.Tensor) -> tf.Tensor:
    count, *dims = dims_of(rows)
    one = tf.expand_dims(tf.stack([dims[axis] + 1 for axis in layout.ragged]), 0)
    return one if isinstance(count, int) and count == 1 else zeros([count, 1], tf.int32) + one
