"""Frozen GraphDefs in a file."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf import saved_model_pb2

from tfx_passes.analysis.shapes import Shapes
from tfx_passes.errors import InvalidGraphError, ModelError
from tfx_passes.formats.disk.protos import read_message
from tfx_passes.formats.format import FileFormat
from tfx_passes.formats.graph_def.model import NamedGraph
from tfx_passes.ir import Node, Value, ancestors
from tfx_passes.ir.names import Namer
from tfx_passes.ir.validation import validate
from tfx_passes.ops import traits
from tfx_passes.ops.state import FILLS_TABLE, VARIABLE_DECLARATIONS
from tfx_passes.passes.resources.state_names import identifier


class GraphDefFile(FileFormat):
    suffixes = (".pb", ".pbtxt")
    takes_outputs = True

    def export(self, file: Path, folder: Path, outputs: Collection[str], trust: bool) -> list[str]:
        return _wrap_graph_def(file, outputs, folder)


def _wrap_graph_def(file: Path, names: Collection[str], folder: Path) -> list[str]:
    model = saved_model_pb2.SavedModel(saved_model_schema_version=1)
    meta_graph = model.meta_graphs.add()
    meta_graph.meta_info_def.tags.append("serve")
    meta_graph.graph_def.CopyFrom(read_message(file, GraphDef()))
    if not meta_graph.graph_def.node:
        raise ModelError(f"{str(file)!r} holds no GraphDef; give a frozen graph or a SavedModel")
    try:
        named = NamedGraph(meta_graph.graph_def)
    except InvalidGraphError as error:
        raise ModelError(f"{str(file)!r} is not a valid GraphDef: {error}") from None
    validate(named.module)
    nodes = list(named.module.graph.nodes)
    outputs = [named.value(name) for name in names] or [n.outputs[0] for n in nodes if _is_end(n)]
    if not outputs:
        raise ModelError(f"{str(file)!r} has no evident outputs; name them with --outputs")
    needed = ancestors(value.node for value in outputs)
    for node in (n for n in nodes if n in needed and n.op in VARIABLE_DECLARATIONS):
        raise ModelError(
            f"{str(file)!r} is not frozen: a GraphDef has no value for the variable {node.name!r}; "
            "give the SavedModel"
        )
    inputs = [n.output for n in nodes if n in needed and n.op in ("Placeholder", "PlaceholderV2")]
    for value in inputs:
        value.shape = value.node.attrs["shape"]
    shapes, signature = Shapes(named.module), meta_graph.signature_def["serving_default"]
    for infos, values in ((signature.inputs, inputs), (signature.outputs, outputs)):
        namer = Namer(())
        for value in values:
            _describe(infos[namer.claim(identifier(value.node.name))], value, shapes[value].shape)
    if fillers := [f"^{node.name}" for node in nodes if node.op.startswith(FILLS_TABLE)]:
        name = Namer(named.nodes).claim("fill_tables")
        meta_graph.graph_def.node.add(name=name, op="NoOp", input=fillers)
        meta_graph.collection_def["saved_model_main_op"].node_list.value.append(name)
    folder.mkdir()
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    sides = [
        {k: i.name for k, i in sorted(s.items())} for s in (signature.inputs, signature.outputs)
    ]
    return [f"the GraphDef's signature takes {sides[0]} and returns {sides[1]}"]


def _is_end(node: Node) -> bool:
    is_given = node.op == "Const" or node.op in traits.FEEDS
    is_used = node.control_users or any(value.users for value in node.outputs)
    is_tensor = bool(node.outputs) and node.outputs[0].dtype not in (tf.resource, tf.variant)
    return is_tensor and not (is_given or is_used or node.op in ("Switch", "Exit"))


def _describe(info: Any, value: Value, shape: tf.TensorShape) -> None:
    info.name, info.dtype = value.name, value.dtype.base_dtype.as_datatype_enum
    info.tensor_shape.CopyFrom(shape.as_proto())
