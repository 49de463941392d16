"""The parts of a ``.tflite`` file as plain objects, with every reference checked."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.errors import RefusedError

_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
# A sparse tensor or a state may be this much larger than the file, or have this many entries.
_MOST_SWELL, _ALWAYS_ALLOWED = 256, 2**24


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor of a subgraph."""

    name: str
    dtype: tf.DType
    shape: tf.TensorShape  # With None for the sizes that may change.
    sizes: tuple[int, ...]  # Those that it starts with.
    table: Any
    data: np.ndarray | None  # The bytes of a constant.
    bits: int | None  # If entries are packed into bytes.

    @functools.cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The scales and zero points of a quantized tensor, shaped to broadcast."""
        table = self.table.quantization
        if table is not None and table.detailsType:
            raise RefusedError(f"tensor {self.name!r} is quantized by blocks, which we cannot read")
        if table is None or not self.dtype.is_integer or not any(_listed(table.scale)):
            return None
        shape = [1] * len(self.sizes) if len(table.scale) > 1 else []
        if shape:  # Old converters gave a bias the axis of its filter.
            shape[table.quantizedDimension if len(shape) > 1 else 0] = -1
        zeros = np.resize([] if table.zeroPoint is None else table.zeroPoint, len(table.scale))
        if not (np.isfinite(table.scale).all() and min(table.scale) >= 0):
            raise ValueError(f"tensor {self.name!r} has a scale that is negative or not finite")
        return np.reshape(table.scale, shape), np.reshape(zeros, shape).astype(np.float32)

    def array(self) -> np.ndarray:
        assert self.data is not None
        if self.dtype is tf.string:
            (count,) = self.data[:4].view("<i4")
            ends = self.data[4 : 4 * (count + 2)].view("<i4")
            texts = [self.data[a:b].tobytes() for a, b in itertools.pairwise(ends)]
            return np.array(texts, object).reshape(self.sizes)
        if self.bits:
            shifts = np.arange(8 - self.bits, -1, -self.bits, dtype=np.uint8)
            entries = (self.data[:, None] << shifts).view(
                self.dtype.as_numpy_dtype
            ) >> 8 - self.bits
            entries = entries.ravel()[: math.prod(self.sizes)]
        else:
            entries = self.data.view(self.dtype.as_numpy_dtype)
        if self.table.sparsity:
            return _dense(entries, self.sizes, self.table.sparsity)
        return entries.reshape(self.sizes)


def _dense(entries: np.ndarray, sizes: tuple[int, ...], sparsity: Any) -> np.ndarray:
    """The stored axes are the tensor's and then those of its blocks, each dense or compressed."""
    places = np.zeros([1, 0], np.int64)
    for axis in sparsity.dimMetadata:
        if axis.format:
            counts: Any = np.diff(np.asarray(axis.arraySegments.values, np.int64))
            inner = np.asarray(axis.arrayIndices.values, np.int64)
            is_sound = counts.min() >= 0 and counts.sum() == len(inner)
        else:
            is_sound = 0 <= len(places) * axis.denseSize <= math.prod(sizes)
            counts = axis.denseSize
            inner = np.tile(np.arange(counts if is_sound else 0), len(places))
        if not is_sound:
            raise ValueError("a sparse tensor's positions do not fit its shape")
        places = np.column_stack([np.repeat(places, counts, 0), inner])
    order = list(sparsity.traversalOrder)
    indices = [places[:, order.index(axis)] for axis in range(len(sizes))]
    for inner_axis, axis in enumerate(_listed(sparsity.blockMap), len(sizes)):
        level = order.index(inner_axis)
        indices[axis] = indices[axis] * sparsity.dimMetadata[level].denseSize + places[:, level]
    dense = np.zeros(sizes, entries.dtype)
    dense[tuple(indices)] = entries
    return dense


@dataclass(frozen=True)
class Operator:
    kind: str  # A builtin's name, or a custom op's.
    is_custom: bool
    inputs: list[Slot | None]  # None is an optional input that is left out.
    outputs: list[Slot]
    options: Any  # The builtin's table, or the custom op's bytes.

    def __str__(self) -> str:
        return f"{self.kind!r}" + "".join(f" that gives {slot.name!r}" for slot in self.outputs[:1])

    @property
    def subgraphs(self) -> list[int]:
        fields = {} if self.is_custom or self.options is None else vars(self.options)
        return [value for key, value in fields.items() if key.endswith("SubgraphIndex")]


@dataclass(frozen=True)
class Subgraph:
    slots: list[Slot]
    inputs: list[Slot]
    outputs: list[Slot]
    operators: list[Operator]


@dataclass(frozen=True)
class Entry:
    """A signature."""

    subgraph: Subgraph
    inputs: dict[str, Slot]
    outputs: dict[str, Slot]


class Flatbuffer:
    """Damage raises whatever the schema's code or NumPy does."""

    def __init__(self, content: bytes) -> None:
        from ai_edge_litert import schema_py_generated as schema

        if content[4:8] != b"TFL3":
            raise ValueError("it does not start as a .tflite file does")
        self._bytes = np.frombuffer(content, np.uint8)
        self._model = model = schema.ModelT.InitFromPackedBuf(content)
        self._types, self._builtins = (
            {number: name for name, number in vars(enum).items() if name.isupper()}
            for enum in (schema.TensorType, schema.BuiltinOperator)
        )
        self._has_ranks = any(t.hasRank for g in model.subgraphs for t in g.tensors or ())
        self.subgraphs = list(map(self._subgraph, model.subgraphs))
        self.signatures = {
            table.signatureKey.decode(): self._entry(table) for table in model.signatureDefs or ()
        }

    def require_room(self, name: str, sizes: Any) -> None:
        """For a tensor that takes more memory than its bytes in the file."""
        if math.prod(map(int, sizes)) > max(_ALWAYS_ALLOWED, _MOST_SWELL * self._bytes.size):
            raise ValueError(f"tensor {name!r} is far too large for the file")

    def _entry(self, table: Any) -> Entry:
        subgraph = _at(self.subgraphs, table.subgraphIndex, "subgraph")
        inputs, outputs = (
            {each.name.decode(): _at(subgraph.slots, each.tensorIndex) for each in side or ()}
            for side in (table.inputs, table.outputs)
        )
        return Entry(subgraph, inputs, outputs)

    def _subgraph(self, table: Any) -> Subgraph:
        slots = [self._slot(tensor) for tensor in table.tensors or ()]
        inputs, outputs = (
            [_at(slots, i) for i in _listed(s)] for s in (table.inputs, table.outputs)
        )
        return Subgraph(
            slots, inputs, outputs, [self._operator(t, slots) for t in table.operators or ()]
        )

    def _slot(self, table: Any) -> Slot:
        name, kind = (table.name or b"").decode(errors="replace"), self._types[table.type]
        bits = _PACKED_BITS.get(kind)
        dtype = tf.as_dtype((f"{kind[:-1]}8" if bits else kind).lower())
        sizes = tuple(_listed(table.shape))
        dims = [None if size == -1 else size for size in _listed(table.shapeSignature) or sizes]
        shape = tf.TensorShape(dims if dims or table.hasRank or not self._has_ranks else None)
        if table.externalBuffer:
            raise RefusedError(f"tensor {name!r} is stored in another file; convert with it inside")
        buffer = _at(self._model.buffers, table.buffer, "buffer") if table.buffer else None
        data = buffer and self._past_the_tables(buffer.offset, buffer.size, buffer.data)
        if table.sparsity or table.isVariable:
            self.require_room(name, sizes)
        if data is None or not len(data):  # A constant without entries has no buffer.
            data = self._bytes[:0] if 0 in dims and dtype is not tf.string else None
        return Slot(name, dtype, shape, sizes, table, data, bits)

    def _past_the_tables(self, offset: int, size: int, inside: Any) -> Any:
        """Large files keep their data after the flatbuffer."""
        if offset > 1 and offset + size > self._bytes.size:
            raise ValueError("its weights end past its last byte")
        return self._bytes[offset : offset + size] if offset > 1 else inside

    def _operator(self, table: Any, slots: list[Slot]) -> Operator:
        code = _at(self._model.operatorCodes, table.opcodeIndex, "op")
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind = self._builtins.get(number, f"builtin {number}")
        options = table.builtinOptions or table.builtinOptions2
        if is_custom := kind == "CUSTOM":
            place = table.largeCustomOptionsOffset, table.largeCustomOptionsSize
            data = self._past_the_tables(*place, table.customOptions)
            kind, options = code.customCode.decode(), b"" if data is None else bytes(data)
        inputs = [None if i == -1 else _at(slots, i) for i in _listed(table.inputs)]
        outputs = [_at(slots, i) for i in _listed(table.outputs)]
        return Operator(kind, is_custom, inputs, outputs, options)


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else np.asarray(vector).tolist()


def _at(items: list[Any], index: int, what: str = "tensor") -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index} of {len(items)}")
    return items[index]
