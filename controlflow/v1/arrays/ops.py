"""Each TensorArray and Stack op as ops on a list, in the forms that TF2's TensorArray traces."""

import numpy as np
import tensorflow as tf

from controlflow.v1.arrays.handles import Array
from controlflow.v1.loops import is_scalar
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ops.tf1 import ARRAY_GRADIENTS, ARRAY_READS, ARRAY_WRITES, NEW_ARRAYS, STACK_UPDATES

Lists = dict[Array, Value]
_SCALAR = tf.TensorShape([])


def accesses(node: Node, arrays: dict[Value, Array]) -> dict[Array, bool]:
    """The arrays whose lists the conversion of ``node`` needs, and whether it changes them."""
    if node.op in NEW_ARRAYS:
        return dict.fromkeys(arrays[node.outputs[0]].family.arrays.values(), True)
    array = arrays[node.inputs[0]]
    if node.op not in (*ARRAY_READS, *ARRAY_WRITES, *STACK_UPDATES):
        return {}
    asks_forward = array.is_gradient and (array.family.grows or _lacks_shape(node, array))
    return ({array.forward: False} if asks_forward else {}) | {array: node.op not in ARRAY_READS}


def handle_shape(array: Array) -> tf.TensorShape:
    """A handle becomes a position in the pool, or else the prefix of the element shape."""
    return _SCALAR if array.family.is_pooled else tf.TensorShape([None if array.has_prefix else 0])


def blank_handle(builder: Builder, array: Array) -> Value:
    return builder.constant(0 if array.family.is_pooled else [], tf.int32)


def _static_shape(node: Node, array: Array) -> tf.TensorShape:
    """What is known of the elements that ``node`` reads."""
    shape = array.element_shape
    if node.op == "TensorArrayGatherV3":
        shape = _merged(shape, node.attrs["element_shape"])
    elif node.op == "TensorArrayConcatV3":
        shape = _merged(shape, tf.TensorShape([None]) + node.attrs["element_shape_except0"])
    return shape


def _lacks_shape(node: Node, array: Array) -> bool:
    reads_elements = node.op in ARRAY_READS and node.op != "TensorArraySizeV3"
    return reads_elements and not _static_shape(node, array).is_fully_defined()


def _merged(a: tf.TensorShape, b: tf.TensorShape) -> tf.TensorShape:
    return a.merge_with(b) if a.is_compatible_with(b) else a


def _shape_operand(builder: Builder, shape: tf.TensorShape) -> Value:
    dims = -1 if shape.rank is None else [-1 if dim is None else dim for dim in shape]
    return builder.constant(dims, tf.int32)


def _row_shape(builder: Builder, tensor: Value) -> Value:
    shape = builder.op("Shape", tensor)
    return builder.op("Slice", shape, builder.constant([1]), builder.constant([-1]))


def _range_limit(indices: Value) -> Value | int | None:
    """``n``, if the indices are 0, 1, ..., n - 1."""
    node = indices.source().node
    if node.op == "Range" and is_scalar(node.inputs[0], 0) and is_scalar(node.inputs[2], 1):
        return node.inputs[1].source()
    constant = indices.constant()
    if constant is not None and np.array_equal(constant.numpy(), np.arange(constant.size)):
        return constant.size
    return None


class ListOps:
    """Converts ops one by one. ``lists`` holds the present list of each array in the function."""

    def __init__(self, arrays: dict[Value, Array], shapes: Shapes) -> None:
        self.arrays, self.shapes = arrays, shapes
        self._reserved: dict[Value, Value] = {}  # Lists with nothing set, and their lengths.
        self._sizes = {a.family: a.family.creations[0].inputs[0] for a in arrays.values()}
        self._lengths: dict[Value, tuple[Array, Value]] = {}  # What each Size was taken of.

    def convert(self, node: Node, lists: Lists) -> None:
        # Handles and flows no longer carry anything, but what led to them must still happen.
        routing = node.inputs[:1] if node.op not in NEW_ARRAYS else []
        routing += node.inputs[-1:] if node.op in (*ARRAY_READS, *ARRAY_WRITES) else []
        routing += node.inputs[1:2] if node.op in ARRAY_GRADIENTS else []
        builder = Builder.replacing(node)
        builder.controls += [v.node for v in routing if v.node in node.function.nodes]
        if len(builder.controls) > 1:
            builder.controls = [builder.barrier([])]
        if node.op in NEW_ARRAYS:
            results = self._create(builder, node, lists)
        elif node.op in ARRAY_GRADIENTS:
            handle, flow, *prefix = node.inputs
            results = [builder.identity(prefix[0] if prefix else handle), builder.identity(flow)]
        elif node.op in ARRAY_READS:
            results = self._read(builder, node, lists)
        elif node.op in ARRAY_WRITES:
            results = self._write(builder, node, lists)
        elif node.op in STACK_UPDATES:
            results = self._update_stack(builder, node, lists)
        else:
            results = []
        for old, new in zip(node.outputs, results, strict=True):
            if old in self.arrays:
                self.arrays[new] = self.arrays[old]
            new.shape = _merged(new.shape, old.shape)
        node.replace_with(results)

    def state(self, builder: Builder, lists: Lists, array: Array) -> Value:
        """The list or pool of ``array``; an empty one if it is yet to be made in a region."""
        if array not in lists:
            is_pooled = array.family.is_pooled
            dtype = tf.variant if is_pooled else array.family.dtype
            shape = _SCALAR if is_pooled else array.element_shape
            operands = _shape_operand(builder, shape), builder.constant(-1)
            lists[array] = builder.op("EmptyTensorList", *operands, element_dtype=dtype)
            lists[array].handle_data = ((dtype, shape),)
        return lists[array]

    def _load(self, builder: Builder, lists: Lists, array: Array, handle: Value) -> Value:
        state = self.state(builder, lists, array)
        if not array.family.is_pooled:
            return state
        scalar = _shape_operand(builder, _SCALAR)
        return builder.op("TensorListGetItem", state, handle, scalar, element_dtype=tf.variant)

    def _store(self, builder: Builder, lists: Lists, node: Node, items: Value) -> None:
        handle = node.inputs[0]
        array = self.arrays[handle]
        if array.family.is_pooled:
            items = builder.op("TensorListSetItem", lists[array], handle, items)
        items.handle_data = lists[array].handle_data
        lists[array] = items

    def _create(self, builder: Builder, node: Node, lists: Lists) -> list[Value]:
        forward = self.arrays[node.outputs[0]]
        family, size = forward.family, node.inputs[0]
        if family.is_pooled:
            handle = builder.op("TensorListLength", self.state(builder, lists, forward))
        else:
            handle = blank_handle(builder, forward)
        for array in family.arrays.values():
            shape = _shape_operand(builder, array.element_shape)
            if family.is_stack:  # Any negative size means no limit, but for lists only -1 does.
                if not is_scalar(size, -1):
                    size = builder.op("Maximum", size, builder.constant(-1))
                items = builder.op("EmptyTensorList", shape, size, element_dtype=family.dtype)
            else:
                items = builder.op("TensorListReserve", shape, size, element_dtype=family.dtype)
                self._reserved[items] = size
            items.handle_data = ((family.dtype, array.element_shape),)
            if family.is_pooled:
                pool = self.state(builder, lists, array)
                items = builder.op("TensorListPushBack", pool, items)
                items.handle_data = pool.handle_data
            lists[array] = items
        if family.is_stack:
            return [handle]
        flow = builder.constant(0.0)
        for value in (handle, flow):
            value.node.add_controls([node.inputs[0].node])
        return [handle, flow]

    def _items(self, builder: Builder, node: Node, lists: Lists) -> Value:
        """The list that ``node`` works on. A gradient array is as long as its forward array."""
        handle = node.inputs[0]
        array = self.arrays[handle]
        items = self._load(builder, lists, array, handle)
        if not (array.is_gradient and array.family.grows):
            return items
        length = builder.op("TensorListLength", self._load(builder, lists, array.forward, handle))
        resized = builder.op("TensorListResize", items, length)
        if items in self._reserved:
            self._reserved[resized] = length
        return resized

    def _read(self, builder: Builder, node: Node, lists: Lists) -> list[Value]:
        handle = node.inputs[0]
        array, items = self.arrays[handle], self._items(builder, node, lists)
        if node.op == "TensorArraySizeV3":
            length = builder.op("TensorListLength", items)
            self._lengths[length] = (array, items)
            return [length]
        shape = _shape_operand(builder, _static_shape(node, array))
        leading = builder.constant([], tf.int64) if node.op == "TensorArrayConcatV3" else None
        if array.is_gradient and _lacks_shape(node, array):
            # Where nothing was added, a gradient is zeros in the shape of the forward element.
            forward = self._load(builder, lists, array.forward, handle)
            shape = _shape_operand(builder, array.forward.element_shape)
            model, *lengths = self._elements(builder, node, forward, shape, leading)
            if node.op == "TensorArrayGatherV3":
                shape = _row_shape(builder, model)
            elif node.op == "TensorArrayReadV3":
                shape = builder.op("Shape", model)
            else:
                parts = [builder.constant([-1]), _row_shape(builder, model)]
                shape, leading = builder.op("ConcatV2", parts, builder.constant(0)), lengths[0]
            if array.has_prefix:
                shape = builder.op("ConcatV2", [handle, shape], builder.constant(0))
        return self._elements(builder, node, items, shape, leading)

    def _elements(
        self, builder: Builder, node: Node, items: Value, shape: Value, leading: Value | None
    ) -> list[Value]:
        dtype = node.attrs["dtype"]
        if leading is not None:
            concat = builder.node("TensorListConcatV2", items, shape, leading, element_dtype=dtype)
            return concat.outputs
        index = node.inputs[1]
        if node.op == "TensorArrayReadV3":
            return [builder.op("TensorListGetItem", items, index, shape, element_dtype=dtype)]
        if self._is_whole(_range_limit(index), self.arrays[node.inputs[0]], items):
            return [builder.op("TensorListStack", items, shape, element_dtype=dtype)]
        return [builder.op("TensorListGather", items, index, shape, element_dtype=dtype)]

    def _is_whole(self, limit: Value | int | None, array: Array, items: Value) -> bool:
        family = array.family
        if limit is None or family.is_pooled:
            return False
        if isinstance(limit, Value) and limit in self._lengths:
            measured, then = self._lengths[limit]
            return then is items or (measured.family is family and not family.grows)
        return not family.grows and self._is_equal(self._sizes[family], limit)

    def _is_equal(self, size: Value, count: Value | int) -> bool:
        known = self.shapes[size].scalar
        if isinstance(count, int):
            return known == count
        return size.source() is count or (known is not None and known == self.shapes[count].scalar)

    def _write(self, builder: Builder, node: Node, lists: Lists) -> list[Value]:
        array, items = self.arrays[node.inputs[0]], self._items(builder, node, lists)
        adds = array.is_gradient and items not in self._reserved
        dtype = array.family.dtype
        if node.op == "TensorArrayWriteV3":
            index, value = node.inputs[1:3]
            if adds:
                shape = builder.op("Shape", value)
                old = builder.op("TensorListGetItem", items, index, shape, element_dtype=dtype)
                value = builder.op("AddV2", old, value)
            grows = array.family.grows and not array.is_gradient
            items = builder.op(
                "TensorListSetItem", items, index, value, resize_if_index_out_of_bounds=grows
            )
        elif node.op == "TensorArraySplitV3":
            value, lengths = node.inputs[1:3]
            shape = _shape_operand(builder, array.element_shape)
            pieces = builder.op("TensorListSplit", value, shape, lengths)
            items = builder.op("AddN", [items, pieces]) if adds else pieces
        else:
            items = self._scatter(builder, node, items, adds)
        self._store(builder, lists, node, items)
        flow = builder.identity(node.inputs[-1])
        flow.node.add_controls([items.node])
        return [flow]

    def _scatter(self, builder: Builder, node: Node, items: Value, adds: bool) -> Value:
        array = self.arrays[node.inputs[0]]
        indices, rows = node.inputs[1:3]
        count = _range_limit(indices)
        if count is not None and items in self._reserved:
            size, shape = self._reserved[items], _shape_operand(builder, array.element_shape)
            items = builder.op("TensorListFromTensor", rows, shape)
            if self._is_equal(size, count) or is_scalar(size, 0):
                return items
            if array.family.grows:
                size = builder.op("Maximum", size, builder.op("Size", indices))
            return builder.op("TensorListResize", items, size)
        if array.is_gradient and count is None:  # An index may occur twice.
            length = builder.op("TensorListLength", items)
            sums = builder.op("UnsortedSegmentSum", rows, indices, length)
            rows = builder.op("GatherV2", sums, indices, builder.constant(0))
        if adds:
            shape, dtype = _row_shape(builder, rows), array.family.dtype
            old = builder.op("TensorListGather", items, indices, shape, element_dtype=dtype)
            rows = builder.op("AddV2", old, rows)
        return builder.op("TensorListScatterIntoExistingList", items, rows, indices)

    def _update_stack(self, builder: Builder, node: Node, lists: Lists) -> list[Value]:
        array, items = self.arrays[node.inputs[0]], self._items(builder, node, lists)
        if node.op == "StackPushV2":
            items = builder.op("TensorListPushBack", items, node.inputs[1])
            element = builder.identity(node.inputs[1])
        else:
            shape, dtype = _shape_operand(builder, array.element_shape), array.family.dtype
            pop = builder.node("TensorListPopBack", items, shape, element_dtype=dtype)
            items, element = pop.outputs
        self._store(builder, lists, node, items)
        return [element]
