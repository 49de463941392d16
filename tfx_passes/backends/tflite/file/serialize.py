"""A module's signatures as the bytes of a ``.tflite`` file."""

import itertools
import struct
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.backends.tflite.file.emitters import EMITTERS
from tfx_passes.backends.tflite.file.integers import quantization_of
from tfx_passes.backends.writing.blocks import Block, Step, Wire
from tfx_passes.backends.writing.integers import float_ops
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Module

_ALIGNMENT = 64
_LIMIT = 2**31  # Of a flatbuffer's bytes.
_DATA_FIELD = 4  # Where a buffer's table of fields has the position of its data.
# The tables of options that are not named after their builtin.
_OPTION_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"), "Random"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY"), "Reducer"),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    "BATCH_MATMUL": "BatchMatMul",
}
_ENUMS = {b"SAME": 0, b"VALID": 1, b"REFLECT": 0, b"SYMMETRIC": 1}
# A runtime from before these versions would ignore some of the options, so it is to refuse the op.
_VERSIONS = {
    "BROADCAST_TO": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 6, "GATHER": 5,
    "RESIZE_BILINEAR": 3, "RESIZE_NEAREST_NEIGHBOR": 3, "STRIDED_SLICE": 6,
}  # fmt: skip
_DYNAMIC_PRODUCT_VERSION = 12


def write_tflite(module: Module, file: Path) -> Counter[str]:
    """The weights follow the flatbuffer one at a time, and its buffers are made to point there."""
    from ai_edge_litert import schema_py_generated as schema

    tables = _Tables(schema)
    outer = Block(EMITTERS, module, {})
    # A runtime's plain interface runs the first subgraph.
    names = sorted(module.signatures, key=lambda name: name != "serving_default")
    builder = _builder()
    blocks = {name: outer.signature(module.signatures[name]) for name in names}
    model = tables.model(blocks)
    for code in model.operatorCodes:
        if (
            module.rounds_in_each_call
            and code.builtinCode == schema.BuiltinOperator.FULLY_CONNECTED
        ):
            code.version = _DYNAMIC_PRODUCT_VERSION
    builder.Finish(model.Pack(builder), b"TFL3")
    head = builder.Output()
    packed = schema.Model.GetRootAs(head)
    with file.open("wb") as stream:
        stream.write(head)
        for number, wire in tables.buffers.values():
            data = _bytes_of(wire)
            stream.write(bytes(-(stream.tell() + 4) % _ALIGNMENT))
            table = packed.Buffers(number)._tab
            pointer = table.Pos + table.Offset(_DATA_FIELD)
            if stream.tell() + len(data) >= _LIMIT:
                raise RefusedError("the file would pass 2 GB; cut the model into parts")
            struct.pack_into("<I", head, pointer, stream.tell() - pointer)
            stream.write(struct.pack("<I", len(data)))
            stream.write(data)
        stream.write(bytes(_ALIGNMENT))  # XNNPACK may read a little past a tensor.
        stream.seek(0)
        stream.write(head)
    return float_ops(blocks.values(), ("QUANTIZE", "DEQUANTIZE"))


def _builder() -> Any:
    """It writes equal vectors once. The zero points of a weight take 8 bytes a channel."""
    import flatbuffers

    places: dict[object, int] = {}

    class Sharing(flatbuffers.Builder):
        def CreateNumpyVector(self, vector: np.ndarray) -> int:
            if (key := (vector.dtype, vector.tobytes())) not in places:
                places[key] = super().CreateNumpyVector(vector)
            return places[key]

    return Sharing()


def _bytes_of(wire: Wire) -> Any:
    if wire.dtype is not tf.string:
        return np.ascontiguousarray(wire.array()).reshape(-1).view(np.uint8)
    texts = wire.numbers()
    offsets = itertools.accumulate(map(len, texts), initial=4 * (len(texts) + 2))
    return np.array([len(texts), *offsets], "<i4").tobytes() + b"".join(texts)


class _Tables:
    """The schema's objects. Constants with the same bytes share a buffer, in all subgraphs."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._codes: dict[str, int] = {}
        self._subgraphs: dict[Block, int] = {}
        self.buffers: dict[object, tuple[int, Wire]] = {}  # Number 0 stands for no data.

    def model(self, signatures: dict[str, Block]) -> Any:
        schema, blocks = self._schema, list(signatures.values())
        for number, block in enumerate(blocks):  # Grows.
            self._subgraphs[block] = number
            blocks += [inner for step in block.steps for inner in step.blocks()]
        model = schema.ModelT(version=3, description="tfx-passes")
        model.subgraphs = [self._subgraph(block) for block in blocks]
        model.signatureDefs = []
        for number, (name, subgraph) in enumerate(zip(signatures, model.subgraphs, strict=False)):
            subgraph.name = name
            inputs, outputs = (
                [schema.TensorMapT(subgraph.tensors[index].name, index) for index in indices]
                for indices in (subgraph.inputs, subgraph.outputs)
            )
            model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, name, number))
        model.operatorCodes = [self._code(op) for op in self._codes]
        stand_in = np.zeros(1, np.uint8)
        model.buffers = [schema.BufferT(), *(schema.BufferT(stand_in) for _ in self.buffers)]
        return model

    def _code(self, op: str) -> Any:
        codes = self._schema.BuiltinOperator
        code = getattr(codes, op)
        old_code = min(code, codes.PLACEHOLDER_FOR_GREATER_OP_CODES)
        return self._schema.OperatorCodeT(old_code, None, _VERSIONS.get(op, 1), code)

    def _subgraph(self, block: Block) -> Any:
        wires: dict[Wire, int] = {}

        def numbered(some: Any) -> list[int]:
            return [-1 if wire is None else wires.setdefault(wire, len(wires)) for wire in some]

        subgraph = self._schema.SubGraphT(inputs=numbered(block.inputs), operators=[])
        for step in block.steps:
            code = self._codes.setdefault(step.op, len(self._codes))
            operator = self._schema.OperatorT(code, numbered(step.inputs), numbered(step.outputs))
            if step.options:
                operator.builtinOptionsType, operator.builtinOptions = self._options(step)
            subgraph.operators.append(operator)
        subgraph.outputs = numbered(block.outputs)
        subgraph.tensors = [self._tensor(wire) for wire in wires]
        return subgraph

    def _options(self, step: Step) -> tuple[int, Any]:
        name = _OPTION_TABLES.get(step.op, step.op.title().replace("_", "")) + "Options"
        values = {key: self._option(value) for key, value in step.options.items()}
        return getattr(self._schema.BuiltinOptions, name), getattr(self._schema, f"{name}T")(
            **values
        )

    def _option(self, value: Any) -> Any:
        if isinstance(value, Block):
            return self._subgraphs[value]
        if isinstance(value, tf.DType):
            return getattr(self._schema.TensorType, value.name.upper())
        return _ENUMS[value] if isinstance(value, bytes) else value

    def _tensor(self, wire: Wire) -> Any:
        dims = wire.shape.as_list() if wire.shape.rank else []
        tensor = self._schema.TensorT(name=wire.name, type=self._option(wire.dtype))
        tensor.shape = [1 if size is None else size for size in dims]
        tensor.hasRank = wire.shape.rank is not None
        if None in dims:
            tensor.shapeSignature = [-1 if size is None else size for size in dims]
        if fields := quantization_of(wire):
            tensor.quantization = self._schema.QuantizationParametersT(**fields)
        if wire.constant:
            tensor.buffer, _ = self.buffers.setdefault(
                wire.content(), (len(self.buffers) + 1, wire)
            )
        return tensor
