"""A module's signature as the bytes of an ``.onnx`` file."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.backends.onnx.file.emitters import EMITTERS
from tfx_passes.backends.writing.blocks import Block, Step, Wire
from tfx_passes.backends.writing.integers import float_ops
from tfx_passes.errors import RefusedError
from tfx_passes.formats.disk.wire import field_head
from tfx_passes.ir import Module
from tfx_passes.ir.names import Namer

# The first opset that compares strings, and the version of the format that came with it.
OPSET, _IR_VERSION = 19, 9
_ML_OPSET = 3


def write_onnx(module: Module, file: Path) -> Counter[str]:
    import onnx

    ((name, signature),) = module.signatures.items()
    for key in sorted(signature.inputs.keys() & signature.outputs.keys()):
        raise RefusedError(
            f"ONNX cannot have an input and an output that are both named {key!r}; add "
            f"--passes='rename{{output:{key}={key}_out}}'"
        )
    main = Block(EMITTERS, module, {}).signature(signature)
    protos = _Protos(onnx.helper, main)
    graph = protos.graph(main, name)
    for info in graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value"):
                dim.dim_param = f"{info.name}_{axis}"
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="tfx-passes")
    for domain in sorted(protos.domains):
        model.opset_import.add(domain=domain, version=_ML_OPSET if domain else OPSET)
    for key, grid in (signature.input_grids | signature.output_grids).items():
        model.metadata_props.add(key=f"{key}.scale", value=repr(grid.step))
        model.metadata_props.add(key=f"{key}.zero_point", value=str(grid.zero))
    # A message's fields may come in any order, so the weights can follow one at a time.
    with file.open("wb") as stream:
        stream.write(model.SerializeToString())
        start = stream.tell()
        stream.write(field_head(model.GRAPH_FIELD_NUMBER, 0, is_padded=True))
        size = stream.write(graph.SerializeToString())
        for wire, label in protos.constants.values():
            weight = onnx.numpy_helper.from_array(wire.array(), label).SerializeToString()
            size += stream.write(field_head(graph.INITIALIZER_FIELD_NUMBER, len(weight)))
            size += stream.write(weight)
        stream.seek(start)
        stream.write(field_head(model.GRAPH_FIELD_NUMBER, size, is_padded=True))
    return float_ops([main], ("QuantizeLinear", "DequantizeLinear"))


class _Protos:
    """Names the wires. All constants belong to the outermost graph, which stores each once."""

    def __init__(self, helper: Any, main: Block) -> None:
        self._helper = helper
        self._names = {wire: wire.name for wire in (*main.inputs, *main.outputs)}
        self._namer = Namer(self._names.values())
        self.constants: dict[object, tuple[Wire, str]] = {}
        self.domains = {""}

    def graph(self, block: Block, name: str) -> Any:
        inputs, outputs = ([*map(self._info, wires)] for wires in (block.inputs, block.outputs))
        return self._helper.make_graph(map(self._node, block.steps), name, inputs, outputs)

    def _name(self, wire: Wire | None) -> str:
        if wire is None:
            return ""
        if wire not in self._names:
            self._names[wire] = self._namer.claim(wire.name or "t")
            if wire.constant:
                key = wire.content(), wire.dtype, tuple(wire.shape)
                self._names[wire] = self.constants.setdefault(key, (wire, self._names[wire]))[1]
        return self._names[wire]

    def _type(self, dtype: tf.DType) -> int:
        return int(self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype.as_numpy_dtype)))

    def _info(self, wire: Wire) -> Any:
        dims = None if wire.shape.rank is None else wire.shape.as_list()
        return self._helper.make_tensor_value_info(self._name(wire), self._type(wire.dtype), dims)

    def _node(self, step: Step) -> Any:
        domain, _, op = step.op.rpartition(".")
        self.domains.add(domain)
        inputs, outputs = ([*map(self._name, wires)] for wires in (step.inputs, step.outputs))
        options = dict(step.options)
        for key, option in step.options.items():
            if isinstance(option, Block):
                options[key] = self.graph(option, f"{outputs[0]}/{key}")
            elif isinstance(option, tf.DType):
                options[key] = self._type(option)
        return self._helper.make_node(op, inputs, outputs, outputs[0], domain=domain, **options)
