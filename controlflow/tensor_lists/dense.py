"""Replacing the ops of a planned family by their ``Buffer`` rules."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import tensorflow as tf

from controlflow.tensor_lists.buffer import Buffer
from controlflow.tensor_lists.expand import Expanded
from controlflow.tensor_lists.layout import Layout
from controlflow.tensor_lists.planning import Plan, constant_contents
from tfx_passes.analysis.quantities import Measurer, Quantity
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.lowerings.padding import larger, length_of
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND, NEW_LISTS
from tfx_passes.rules import splice

# Ops that exist only while the pass runs, for the elements that a loop has collected.
WRITE_ROWS = "%write_rows"  # (list, start, rows)
LIST_OF_ROWS = "%list_of_rows"  # (element_shape, length, start, rows)

_METHODS: dict[str, Callable[..., Any]] = {
    "TensorListGetItem": Buffer.get,
    "TensorListPopBack": Buffer.pop,
    "TensorListStack": Buffer.stack,
    "TensorListGather": Buffer.gather,
    "TensorListConcatV2": Buffer.concat,
    "TensorListPushBack": Buffer.push,
    "TensorListResize": Buffer.resize,
    "TensorListConcatLists": Buffer.concat_lists,
    "ZerosLike": Buffer.zeroed,
}


class DenseRewriter:
    """Measures the sizes to allocate when it is made, while the shape facts still hold."""

    def __init__(self, plan: Plan, shapes: Shapes, measurer: Measurer) -> None:
        self._layout = plan.layout
        self._fields = list(plan.layout.parts())
        self._sizes: dict[Node, tuple[Any, list[Any]]] = {}
        # Element shapes that are constant, though they may come by way of a loop or a list.
        self._known: dict[Node, int | list[int] | None] = {}
        for node in plan.family.nodes:
            if node.op in NEW_LISTS:
                is_told = node.op != "TensorListFromTensor"
                widths = [
                    _measure(width, node, measurer)
                    if is_told or axis in plan.layout.ragged
                    else None
                    for axis, width in enumerate(plan.widths)
                ]
                self._sizes[node] = _measure(plan.capacity, node, measurer), widths
            if node.op in ELEMENT_SHAPE_OPERAND:
                self._known[node] = constant_contents(
                    shapes[node.inputs[ELEMENT_SHAPE_OPERAND[node.op]]]
                )
            elif node.op == "TensorListElementShape":
                self._known[node] = constant_contents(shapes[node.output])

    def __call__(
        self, node: Node, builder: Builder, operands: list[Expanded]
    ) -> Sequence[Expanded]:
        args: list[Any] = [
            Buffer(self._layout, **dict(zip(self._fields, operand, strict=True)))
            if isinstance(operand, list)
            else operand
            for operand in operands
        ]
        if (known := self._known.get(node)) is not None:
            if node.op == "TensorListElementShape":
                return [builder.constant(known, node.output.dtype)]
            args[ELEMENT_SHAPE_OPERAND[node.op]] = builder.constant(known, tf.int32)
        results = splice(builder, *self._rule(node, args))
        if isinstance(results, Buffer | Value):
            results = [results]
        return [
            [getattr(r, name) for name in self._fields] if isinstance(r, Buffer) else r
            for r in results
        ]

    def _rule(self, node: Node, args: list[Any]) -> tuple[Any, ...]:
        op, layout = node.op, self._layout
        if op in _METHODS:
            return _METHODS[op], *args
        if op in NEW_LISTS:
            return _MAKERS[op], layout, *self._sizes[node], *args
        grows = bool(node.attrs.get("resize_if_index_out_of_bounds"))
        if op == "TensorListConcat":
            shape = node.attrs["element_shape"]
            hint = -1 if shape.rank is None else [-1, *(-1 if d is None else d for d in shape[1:])]
            return Buffer.concat, args[0], hint, None
        return {
            "TensorListSetItem": (Buffer.set, *args, grows),
            "TensorListScatterIntoExistingList": (_scatter_into, *args),
            "TensorListLength": (_length, *args),
            "TensorListElementShape": (_declared, *args, node.outputs[0].dtype),
            "StopGradient": (_stop_gradient, *args),
            "AddN": (_sum, *args),
            WRITE_ROWS: (Buffer.write_rows, *args, grows),
            LIST_OF_ROWS: (_list_of_rows, layout, *args, grows, node.attrs.get("fills_list")),
        }[op]


def _measure(quantity: Quantity | None, node: Node, measurer: Measurer) -> int | Value | None:
    return (
        quantity
        if quantity is None or isinstance(quantity, int)
        else measurer.build(quantity, node)
    )


def _empty(layout: Layout, capacity: Any, widths: Any, declared: tf.Tensor, _: tf.Tensor) -> Buffer:
    return Buffer.reserve(layout, 0, declared, capacity, widths)


def _reserve(layout: Layout, capacity: Any, widths: Any, declared: Any, length: Any) -> Buffer:
    return Buffer.reserve(layout, length, declared, capacity, widths)


def _from_tensor(layout: Layout, capacity: Any, widths: Any, tensor: Any, declared: Any) -> Buffer:
    return Buffer.of_rows(layout, tensor, declared, capacity, widths)


def _split(
    layout: Layout, capacity: Any, widths: Any, tensor: Any, declared: Any, lengths: Any
) -> Buffer:
    return Buffer.split(layout, tensor, lengths, declared, capacity, widths)


def _scatter(
    layout: Layout,
    capacity: Any,
    widths: Any,
    tensor: Any,
    indices: Any,
    declared: Any,
    length: Any = 0,
) -> Buffer:
    return Buffer.reserve(layout, larger(length, 0), declared, capacity, widths).scatter(
        indices, tensor
    )


_MAKERS = {
    "EmptyTensorList": _empty,
    "TensorListReserve": _reserve,
    "TensorListFromTensor": _from_tensor,
    "TensorListSplit": _split,
    "TensorListScatter": _scatter,
    "TensorListScatterV2": _scatter,
}


def _scatter_into(buffer: Buffer, tensor: tf.Tensor, indices: tf.Tensor) -> Buffer:
    return buffer.scatter(indices, tensor)


def _length(buffer: Buffer) -> tf.Tensor:
    if buffer.layout.bounded and buffer.layout.sized:
        # As the size of a slice it has a bound that XLA can see, and so can size a tensor.
        return tf.size(tf.range(length_of(buffer.rows))[: buffer.length()])
    return tf.convert_to_tensor(buffer.length(), tf.int32)


def _declared(buffer: Buffer, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(buffer.declared, dtype)


def _stop_gradient(buffer: Buffer) -> Buffer:
    return buffer._replace(rows=tf.stop_gradient(buffer.rows))


def _sum(*buffers: Buffer) -> Buffer:
    return reduce(Buffer.add, buffers)


def _list_of_rows(
    layout: Layout,
    declared: tf.Tensor,
    length: Any,
    start: Any,
    rows: tf.Tensor,
    grows: bool,
    fills_list: bool,
) -> Buffer:
    buffer = Buffer.of_rows(layout, rows, declared, None, ())
    if fills_list:
        return buffer
    static_start = tf.get_static_value(start)
    start = start if static_start is None else int(static_start)
    length = larger(length, start + length_of(rows)) if grows else length
    return buffer.placed(start, length)
