"""Editing the model so that the batch can have any size, given where it lies."""

from collections.abc import Callable

import tensorflow as tf

from tfx_passes.ir import Builder, Function, Node, Value
from tfx_passes.ops.axes import squeezed_axes
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND
from tfx_passes.ops.operands import SHAPE_OPERAND
from tfx_passes.ops.slices import subscripts
from tfx_passes.passes.editing.batch.tracking import Place, Tracker


def without_dim(shape: tf.TensorShape, axis: int) -> tf.TensorShape:
    if shape.rank is None:
        return shape
    return tf.TensorShape([None if index == axis else dim for index, dim in enumerate(shape)])


def count_examples(builder: Builder, source: Value) -> Value:
    zero = builder.constant(0)
    return builder.op("GatherV2", builder.op("Shape", source), zero, zero)


class Resizer:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._known, self._places = tracker, tracker.known, tracker.places
        self._counts: dict[tuple[Function, Value], Value] = {}

    def run(self) -> None:
        # First, so that new nodes infer their shapes from what is still true.
        for value, place in self._places.items():
            self._forget_size(value, place)
        for node, operands in self._tracker.repeats.items():
            for index, place in operands.items():
                node.set_input(index, self.repeated(node.inputs[index], place))
        # Last, since other edits look up what was known of a shape's users' operands.
        for node in sorted(self._tracker.visited, key=lambda node: node.op in ("Shape", "Size")):
            self._edit(node)

    def _forget_size(self, value: Value, place: Place) -> None:
        if value.dtype == tf.variant:
            value.handle_data = tuple((t, without_dim(s, place.axis)) for t, s in value.handle_data)
        else:
            value.shape = without_dim(self._known.shapes[value].shape, place.axis)
        if value.node.op in ("EnsureShape", "Placeholder", "PlaceholderWithDefault"):
            value.node.attrs["shape"] = without_dim(value.node.attrs["shape"], place.axis)

    def _count(self, function: Function, place: Place) -> Value:
        """The number of examples, as a value of ``function``."""
        key = function, place.source
        if key not in self._counts:
            if region := self._tracker.calls.parent(function):
                slot = region.capture(self._count(region.node.function, place))
                self._counts |= {(f, place.source): f.params[slot] for f in region.functions}
            else:
                self._counts[key] = count_examples(Builder(function, "batch"), place.source)
        return self._counts[key]

    def repeated(self, value: Value, place: Place) -> Value:
        """``value`` once for each example."""
        if value.dtype == tf.variant:
            self._free_element_shape(value.source().node, place)
            return value
        function, dims = value.node.function, self._known.dims(value)
        builder, axis = Builder(function, value.node.name), place.axis
        value.shape = self._known.shapes[value].shape
        if place.size > 1:
            length = dims[axis]
            assert isinstance(length, int)
            sizes = [length // place.size if index == axis else -1 for index in range(len(dims))]
            start = builder.constant([0] * len(dims))
            value = builder.op("Slice", value, start, builder.constant(sizes))
        counts = [builder.constant(1)] * len(dims)
        counts[axis] = self._count(function, place)
        result = builder.op("Tile", value, builder.op("Pack", counts))
        result.shape = without_dim(value.shape, axis)
        return result

    def _edit(self, node: Node) -> None:
        op, places = node.op, self._places
        if op in ("Shape", "Size"):
            self._restore_measure(node, places[node.inputs[0]])
        elif op in SHAPE_OPERAND:
            self._scale_shape(node, places[node.output])
        elif op in ELEMENT_SHAPE_OPERAND:
            holder = node.output if op == "TensorListFromTensor" else node.inputs[0]
            self._free_element_shape(node, places[holder])
        elif op == "Slice":
            self._set_entry(node, 2, places[node.output].axis, _unknown)
        elif op == "Squeeze":
            node.attrs["squeeze_dims"] = squeezed_axes(node, self._known)
            if not node.attrs["squeeze_dims"]:
                node.become("Identity", list(node.inputs), {"T": node.attrs["T"]})
        elif op == "StridedSlice":
            parts = subscripts(node, self._known.shapes) or []
            if (position := parts[places[node.inputs[0]].axis].position) is not None:
                for mask in ("begin_mask", "end_mask"):
                    node.attrs[mask] |= 1 << position

    def _restore_measure(self, node: Node, place: Place) -> None:
        """Give the shape or size that one batch of the old size would have."""
        builder, fact = Builder(node.function, node.name), self._known.shapes[node.output]
        result, users = node.output, list(node.output.users)

        def unscaled(builder: Builder, number: Value) -> Value:
            count = builder.cast(self._count(node.function, place), number.dtype)
            count = builder.op("Maximum", count, builder.constant(1, number.dtype))
            each = builder.op("FloorDiv", number, count)
            return builder.op("Mul", each, builder.constant(place.size, number.dtype))

        if node.op == "Size":
            known = fact.scalar
            new = builder.constant(known, result.dtype) if isinstance(known, int) else None
            new = new or unscaled(builder, result)
        else:
            dims = self._known.dims(node.inputs[0])
            entries = _entries(builder, result, [d if isinstance(d, int) else None for d in dims])
            if not isinstance(dims[place.axis], int):
                entries[place.axis] = unscaled(builder, entries[place.axis])
            new = _pack(builder, entries)
        result.replace_uses(new, skip=[user for user in result.users if user not in users])

    def _scale_shape(self, node: Node, place: Place) -> None:
        operand, dims = SHAPE_OPERAND[node.op], self._known.dims(node.output)
        others = [dim for axis, dim in enumerate(dims) if axis != place.axis]
        if node.op == "Reshape" and all(isinstance(dim, int) and dim for dim in others):
            sizes = [*others[: place.axis], -1, *others[place.axis :]]
            builder = Builder(node.function, node.name)
            node.set_input(operand, builder.constant(sizes, node.inputs[operand].dtype))
            return
        if self._length(node.inputs[operand]) != len(dims):  # Just the sizes of the image.
            return

        def scaled(builder: Builder, entry: Value) -> Value:
            known, dtype = entry.constant(), entry.dtype
            number = None if known is None else int(known.numpy())
            if number == -1:
                return entry
            count = builder.cast(self._count(node.function, place), dtype)
            if number == place.size:
                return count
            each = builder.op("FloorDiv", entry, builder.constant(place.size, dtype))
            return builder.op(
                "Maximum", builder.op("Mul", each, count), builder.constant(-1, dtype)
            )

        self._set_entry(node, operand, place.axis, scaled)

    def _free_element_shape(self, node: Node, place: Place) -> None:
        operand = ELEMENT_SHAPE_OPERAND[node.op]
        if node.inputs[operand].shape.rank != 0 and self._length(node.inputs[operand]):
            self._set_entry(node, operand, place.axis, _unknown)

    def _length(self, vector: Value) -> int | None:
        return self._known.shapes[vector].shape.num_elements()

    def _set_entry(
        self, node: Node, operand: int, axis: int, change: Callable[[Builder, Value], Value]
    ) -> None:
        vector, builder = node.inputs[operand], Builder(node.function, node.name)
        contents = self._known.shapes[vector].contents or [None] * (self._length(vector) or 0)
        entries = _entries(builder, vector, [e if isinstance(e, int) else None for e in contents])
        entries[axis] = change(builder, entries[axis])
        node.set_input(operand, _pack(builder, entries))


def _unknown(builder: Builder, entry: Value) -> Value:
    return builder.constant(-1, entry.dtype)


def _entries(builder: Builder, vector: Value, known: list[int | None]) -> list[Value]:
    computed = builder.node("Unpack", vector, num=len(known)).outputs if None in known else []
    return [
        computed[index] if number is None else builder.constant(number, vector.dtype)
        for index, number in enumerate(known)
    ]


def _pack(builder: Builder, entries: list[Value]) -> Value:
    numbers = [int(tensor.numpy()) for entry in entries if (tensor := entry.constant())]
    if len(numbers) == len(entries):
        return builder.constant(numbers, entries[0].dtype)
    return builder.op("Pack", entries)
