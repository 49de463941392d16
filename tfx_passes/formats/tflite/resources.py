"""What outlasts a call: weights, the file's variables, the state of fused ops, and tables."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.formats.tflite.flatbuffer import Flatbuffer, Operator, Slot
from tfx_passes.formats.tflite.numbers import meaning
from tfx_passes.formats.tflite.table import Order
from tfx_passes.ir.names import Namer
from tfx_passes.passes.resources.state_names import identifier


@dataclass(frozen=True)
class Constant:
    """It is read only when it is known whether it is a weight."""

    slot: Slot
    dtype: tf.DType | None = None  # That which a DEQUANTIZE has given it.

    def array(self, is_weight: bool = False) -> np.ndarray:
        """Wide integers have a scale only as biases."""
        array = self.slot.array()
        if is_weight or self.dtype or self.slot.dtype.size <= 2:
            array = meaning(array, self.slot)
        return np.asarray(array, self.dtype and self.dtype.as_numpy_dtype)


@dataclass(frozen=True)
class Handle:
    """Of a variable or a table. It is known while the subgraphs are traced."""

    name: str

    @classmethod
    def made_by(cls, op: Operator) -> "Handle":
        if op.kind == "HASHTABLE":
            return cls(f"table {op.options.tableId}")
        parts = filter(None, (op.options.container, op.options.sharedName))
        return cls(b"/".join(parts).decode(errors="replace"))


class Resources:
    def __init__(self, file: Flatbuffer) -> None:
        self._file, self._names = file, Namer(())
        self.variables: dict[Hashable, tf.Variable] = {}
        self.tables: dict[Handle, Any] = {}
        self._contents: dict[Handle, list[Slot]] = defaultdict(list)
        for subgraph in file.subgraphs:
            handles = {}
            for op in subgraph.operators:
                if op.kind == "VAR_HANDLE":
                    handles[op.outputs[0]] = Handle.made_by(op)
                elif op.kind in ("ASSIGN_VARIABLE", "READ_VARIABLE") and op.inputs[0] in handles:
                    content = [*op.inputs, *op.outputs][1]
                    self._contents[handles[op.inputs[0]]] += filter(None, [content])

    def _variable(
        self, key: Hashable, name: str, first: np.ndarray, **settings: Any
    ) -> tf.Variable:
        with tf.init_scope():
            name = self._names.claim(identifier(name.partition(";")[0]))
            self.variables[key] = tf.Variable(first, name=name, **settings)
        return self.variables[key]

    def weight(
        self, constant: Constant, order: Order, layer: Hashable
    ) -> tuple[Hashable, tf.Tensor]:
        """Converters store equal constants once, such as biases of zeros. So those are shared
        only by ops that also share the weights before them, whose key is ``layer``.
        """
        slot = constant.slot
        scales = slot.scaling and slot.scaling[0].tobytes()
        key = slot.table.buffer, slot.sizes, scales, order, layer
        if key not in self.variables:
            array = constant.array(is_weight=True)
            array = array.transpose(order) if order else array
            if not (array.dtype == np.float32 and array.ndim and np.isfinite(array).all()):
                return key, tf.constant(array)
            self._variable(key, slot.name or "weights", array)
        return key, self.variables[key].read_value()

    def state(self, slot: Slot) -> tf.Variable:
        """That of a fused recurrent op, as floats."""
        if slot not in self.variables:
            self._variable(slot, slot.name, np.zeros(slot.sizes, np.float32), trainable=False)
        return self.variables[slot]

    def variable(self, handle: Handle, like: Slot, first: np.ndarray | None = None) -> tf.Variable:
        """Without a ``first`` value, it starts as zeros."""
        if handle not in self.variables:
            if first is None:
                self._file.require_room(like.name, like.sizes)
                blank = b"" if like.dtype is tf.string else 0
                first = np.full(like.sizes, blank, like.dtype.as_numpy_dtype)
            shape = tf.TensorShape(first.shape)
            for slot in self._contents[handle]:
                shape = shape.most_specific_compatible_shape(slot.shape)
            self._variable(handle, handle.name, first, trainable=False, shape=shape)
        return self.variables[handle]

    def fill_table(self, handle: Handle, keys: Constant, values: Constant) -> None:
        """Each lookup brings its own default."""
        if handle not in self.tables:
            with tf.init_scope():
                entries = tf.lookup.KeyValueTensorInitializer(keys.array(), values.array())
                unused = tf.zeros([], entries.value_dtype)
                self.tables[handle] = tf.lookup.StaticHashTable(entries, unused)
