"""Tracing subgraphs into TensorFlow's ops, with their loops, branches and variables."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.errors import Error, RefusedError, first_line
from tfx_passes.formats.tflite import (
    layers,  # noqa: F401 - These enter their readers.
    recurrent,  # noqa: F401
)
from tfx_passes.formats.tflite.flatbuffer import Flatbuffer, Operator, Slot, Subgraph
from tfx_passes.formats.tflite.numbers import as_stored, meaning, rounded
from tfx_passes.formats.tflite.plain_ops import flex_op
from tfx_passes.formats.tflite.resources import Constant, Handle, Resources
from tfx_passes.formats.tflite.table import ACTIVATIONS, READERS, Reader

Item = Any  # A tensor, a Constant or a Handle.
_ON_STORED_INTEGERS = ("BITCAST", "CAST")


class OperatorError(Error):
    """An op cannot be built from its operands and options."""


class _ShapesChangeError(Exception):
    """A loop's body gives other shapes than it was traced for. The argument has ones for both."""


def tensor_of(item: Item) -> tf.Tensor:
    return tf.constant(item.array()) if isinstance(item, Constant) else item


class Tracer:
    def __init__(self, file: Flatbuffer) -> None:
        self._file, self.resources = file, Resources(file)
        self._is_loading = False
        self._structural: dict[str, Callable[..., Sequence[Item]]] = {
            "ASSIGN_VARIABLE": self._assign,
            "CALL_ONCE": lambda op: [],
            "HASHTABLE": lambda op: [Handle.made_by(op)],
            "HASHTABLE_FIND": self._look_up,
            "HASHTABLE_IMPORT": self._fill_table,
            "HASHTABLE_SIZE": lambda op, table: [self.resources.tables[table].size()[None]],
            "IF": self._branch,
            "READ_VARIABLE": self._read,
            "STABLEHLO_COMPOSITE": self._decomposition,
            "VAR_HANDLE": lambda op: [Handle.made_by(op)],
            "WHILE": self._loop,
        }

    def knows(self, op: Operator) -> bool:
        is_flex = op.is_custom and op.kind.startswith("Flex")
        return is_flex or op.kind in READERS or op.kind in self._structural

    def load(self) -> None:
        """Take the first values from the subgraphs that CALL_ONCE names. None of them is run."""
        operators = (op for subgraph in self._file.subgraphs for op in subgraph.operators)
        self._is_loading = True
        for number in dict.fromkeys(op.subgraphs[0] for op in operators if op.kind == "CALL_ONCE"):
            subgraph = self._file.subgraphs[number]
            for op in (op for op in subgraph.operators if op.is_custom or op.subgraphs):
                raise RefusedError(
                    f"it runs the op {op} as it is loaded, and we take only constants"
                )
            with tf.__internal__.FuncGraph("loading").as_default():
                self.run(subgraph, [])
        self._is_loading = False

    def run(
        self, subgraph: Subgraph, arguments: Sequence[Item], outputs: Sequence[Slot] | None = None
    ) -> list[Item]:
        items = dict(zip(subgraph.inputs, arguments, strict=True))

        def item_at(slot: Slot | None) -> Item:
            if slot is None or slot in items:
                return slot and items[slot]
            if slot.table.isVariable:
                return self.resources.state(slot)
            if slot.data is None:
                raise ValueError(f"nothing gives tensor {slot.name!r} a value")
            return Constant(slot)

        for op in subgraph.operators:
            try:
                results = self._results(op, [item_at(slot) for slot in op.inputs])
                items.update(zip(op.outputs, results, strict=True))
            except Error:
                raise
            except Exception as error:  # TensorFlow's Python raises every kind.
                raise OperatorError(f"at the op {op}: {first_line(error)}") from error
        return [item_at(slot) for slot in (subgraph.outputs if outputs is None else outputs)]

    def _results(self, op: Operator, operands: list[Item]) -> Sequence[Item]:
        if op.kind in self._structural:
            return self._structural[op.kind](op, *operands)
        if op.kind in ("DENSIFY", "DEQUANTIZE") and isinstance(operands[0], Constant):
            dtype = op.outputs[0].dtype if op.kind == "DEQUANTIZE" else None
            return [Constant(operands[0].slot, dtype)]
        reader = READERS.get(op.kind) or Reader(flex_op)
        tensors = self._tensors(op, reader, operands)
        with tf.name_scope(_scope_of(op)):
            results = tf.nest.flatten(reader.read(op, *tensors))
            if not reader.is_recurrent:
                results[:1] = map(
                    ACTIVATIONS[getattr(op.options, "fusedActivationFunction", 0)], results[:1]
                )
            return [_fitted(y, slot) for y, slot in zip(results, op.outputs, strict=True)]

    def _tensors(self, op: Operator, reader: Reader, operands: list[Item]) -> list[Any]:
        tensors: list[Any] = []
        layer: Hashable = None
        for number, (item, slot) in enumerate(zip(operands, op.inputs, strict=True)):
            order = reader.weights.get(number)
            if isinstance(item, Constant) and number in reader.weights and not self._is_loading:
                layer, tensor = self.resources.weight(item, order, layer)
            else:
                tensor = tf.transpose(tensor_of(item), order) if order else tensor_of(item)
            is_raw = slot and (op.kind in _ON_STORED_INTEGERS or reader.read is flex_op)
            tensors.append(as_stored(tensor, slot) if is_raw and slot else tensor)
        return tensors

    def _assign(self, op: Operator, handle: Handle, item: Item) -> list[Item]:
        """A variable has no scale, so it holds the integers themselves."""
        slot = op.inputs[1]
        assert slot is not None
        is_stored = isinstance(item, Constant) and item.slot is slot
        value = tf.constant(slot.array()) if is_stored else as_stored(tensor_of(item), slot)
        if not self._is_loading:
            self.resources.variable(handle, slot).assign(value)
            return []
        self._file.require_room(slot.name, [size or 0 for size in value.shape])
        if (first := tf.get_static_value(value)) is None:
            raise RefusedError(f"the first value of variable {handle.name!r} is no constant")
        self.resources.variables.pop(handle, None)
        self.resources.variable(handle, slot, np.asarray(first))
        return []

    def _read(self, op: Operator, handle: Handle) -> list[Item]:
        (slot,) = op.outputs
        return [meaning(self.resources.variable(handle, slot).read_value(), slot)]

    def _fill_table(self, op: Operator, table: Handle, keys: Item, values: Item) -> list[Item]:
        if not (isinstance(keys, Constant) and isinstance(values, Constant)):
            raise RefusedError("it fills a table with entries that are not constants")
        self.resources.fill_table(table, keys, values)
        return []

    def _look_up(self, op: Operator, table: Handle, keys: Item, default: Item) -> list[Item]:
        handle, default = self.resources.tables[table].resource_handle, tensor_of(default)
        arguments = {"keys": tensor_of(keys), "default_value": tf.reshape(default, [-1])[0]}
        found = tf.raw_ops.LookupTableFindV2(table_handle=handle, **arguments)
        found.set_shape(arguments["keys"].shape)
        return [found]

    def _decomposition(self, op: Operator, *operands: Item) -> list[Item]:
        return self.run(self._file.subgraphs[op.subgraphs[0]], operands)

    def _branch(self, op: Operator, condition: Item, *operands: Item) -> list[Item]:
        def side(number: int) -> Callable[[], Any]:
            return lambda: list(map(tensor_of, self.run(self._file.subgraphs[number], operands)))

        then, otherwise = op.options.thenSubgraphIndex, op.options.elseSubgraphIndex
        return tf.cond(_truth(condition), side(then), side(otherwise))

    def _loop(self, op: Operator, *operands: Item) -> list[Item]:
        """LiteRT lets a carry change its shape, whatever the file says. So we trace and see."""
        numbers = op.options.condSubgraphIndex, op.options.bodySubgraphIndex
        cond, body = (self._file.subgraphs[number] for number in numbers)
        pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
        carried = [n for n, (a, b) in pairs if a is not b and not isinstance(operands[n], Handle)]
        firsts = [tensor_of(operands[number]) for number in carried]
        shapes = [tensor.shape for tensor in firsts]

        def with_invariants(carries: Sequence[tf.Tensor]) -> list[Item]:
            return list(
                (dict(enumerate(operands)) | dict(zip(carried, carries, strict=True))).values()
            )

        def goes_on(*carries: tf.Tensor) -> tf.Tensor:
            return _truth(self.run(cond, with_invariants(carries))[0])

        def step(*carries: tf.Tensor) -> list[tf.Tensor]:
            items = self.run(body, with_invariants(carries))
            results = [tensor_of(items[number]) for number in carried]
            pairs = zip(shapes, results, strict=True)
            wider = [shape.most_specific_compatible_shape(y.shape) for shape, y in pairs]
            if wider != shapes:
                raise _ShapesChangeError(wider)
            return results

        while True:
            try:
                return with_invariants(
                    tf.nest.flatten(tf.while_loop(goes_on, step, firsts, shapes))
                )
            except _ShapesChangeError as change:
                (shapes,) = change.args


def _truth(item: Item) -> tf.Tensor:
    return tf.reshape(tensor_of(item), [])


def _scope_of(op: Operator) -> str:
    name = op.outputs[0].name.partition(";")[0] if op.outputs else ""
    return re.sub(r"[^\w./]+", "_", name, flags=re.ASCII).strip("_./") or op.kind


def _fitted(result: tf.Tensor, slot: Slot) -> tf.Tensor:
    """Of the file's shape only the rank is taken, since converters write sizes that do not hold."""
    if result.shape.rank is None and slot.shape.rank:
        result.set_shape([None] * slot.shape.rank)
    if result.dtype == slot.dtype:
        return meaning(result, slot)
    if slot.scaling is None:
        raise TypeError(f"its result is {result.dtype.name}, not {slot.dtype.name}")
    return rounded(result, slot)
