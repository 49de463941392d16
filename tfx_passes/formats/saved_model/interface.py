"""The signatures and collections by which the outside refers to a SavedModel's graph."""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import Message
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf import meta_graph_pb2

from tfx_passes._tf_private import get_collection_proto_type
from tfx_passes.formats.graph_def.model import NamedGraph
from tfx_passes.formats.saved_model.objects import attach_objects
from tfx_passes.ir import Module, Node, Signature, Value
from tfx_passes.ir.module import RESERVED_SIGNATURES
from tfx_passes.ir.regions import has_v1_control_flow

_INIT_SIGNATURE = "__saved_model_init_op"
_MAIN_OP = "saved_model_main_op"
# What loaders run or feed before the first call.
_SETUP_COLLECTIONS = (
    _MAIN_OP, "legacy_init_op", "table_initializer", "local_variables",
    "saved_model_assets", "asset_filepaths",
)  # fmt: skip
# These describe TF1 control flow; they hold for as long as it is there, untouched.
_CONTEXT_COLLECTIONS = ("cond_context", "while_context")


def _strings(message: Message) -> Iterator[str]:
    for _, content in message.ListFields():
        items = [content] if isinstance(content, str | bytes | int | float | Message) else content
        for item in items:
            if isinstance(item, Message):
                yield from _strings(item)
            elif isinstance(item, str):
                yield item


def tensor_names(key: str, info: Any) -> dict[str, str]:
    """A sparse or ragged input or output counts as one for each of its components."""
    if info.name:
        return {key: info.name}
    parts = [info.coo_sparse] if info.HasField("coo_sparse") else info.composite_tensor.components
    return {
        f"{key}/{i}": name for i, name in enumerate(n for part in parts for n in _strings(part))
    }


def _collected_names(key: str, collection: Any) -> Iterator[str]:
    yield from collection.node_list.value
    kind = get_collection_proto_type(key)
    for entry in collection.bytes_list.value if kind else ():
        yield from _strings(kind.FromString(entry))
    yield from (asset.tensor_info.name for asset in collected_assets(collection))


def collected_assets(collection: Any) -> Iterator[Any]:
    for entry in collection.any_list.value:
        asset = meta_graph_pb2.AssetFileDef()
        if entry.Unpack(asset):
            yield asset


def attach_interface(named: NamedGraph, meta_graph: Any) -> None:
    """Record everything by which the outside refers to the graph and its functions."""
    module = named.module
    setup = [asset.tensor_info.name for asset in meta_graph.asset_file_def]
    others = list(_strings(meta_graph.saver_def))
    for name, definition in sorted(meta_graph.signature_def.items()):
        if name.startswith(RESERVED_SIGNATURES):
            names = [info.name for info in definition.outputs.values()]
            (setup if name == _INIT_SIGNATURE else others).extend(names)
            continue
        signature = module.signatures[name] = Signature()
        signature.composite_inputs = {k for k, info in definition.inputs.items() if not info.name}
        signature.composite_outputs = {k for k, info in definition.outputs.items() if not info.name}
        for key, info in sorted(definition.inputs.items()):
            for part, tensor_name in tensor_names(key, info).items():
                signature.inputs[part] = named.value(tensor_name)
                named.node(tensor_name).pinned = True
        for key, info in sorted(definition.outputs.items()):
            for part, tensor_name in tensor_names(key, info).items():
                if named.node(tensor_name).outputs:
                    signature.outputs[part] = named.fetch(named.value(tensor_name))
                else:  # A TF1 signature may name an op to run.
                    setup.append(tensor_name)
                    signature.operations.append(key)
    for key, collection in sorted(meta_graph.collection_def.items()):
        names = list(_collected_names(key, collection))  # Damage shows now, not on writing.
        if key not in _CONTEXT_COLLECTIONS:
            (setup if key in _SETUP_COLLECTIONS else others).extend(names)
    for name in (*setup, *others):
        if node := named.nodes.get(name.partition(":")[0]):
            node.pinned = True
    found = (named.nodes.get(name.partition(":")[0]) for name in setup)
    module.setup = list(dict.fromkeys(node for node in found if node))
    if meta_graph.HasField("object_graph_def"):
        attach_objects(named, meta_graph.object_graph_def)


def drop_all_but_signatures(module: Module, meta_graph: Any) -> None:
    if "local_variables" in meta_graph.collection_def:  # Some may have become stored ones.
        entries = meta_graph.collection_def["local_variables"].bytes_list.value
        local = {f"{node.name}:0" for node in module.setup}
        entries[:] = [e for e in entries if VariableDef.FromString(e).variable_name in local]
    meta_graph.ClearField("object_graph_def")
    meta_graph.ClearField("saver_def")
    for key in set(meta_graph.collection_def) - {*_SETUP_COLLECTIONS, *_CONTEXT_COLLECTIONS}:
        del meta_graph.collection_def[key]
    # Without objects, tf.saved_model.load would offer the initialiser as a signature.
    if _INIT_SIGNATURE in meta_graph.signature_def:
        outputs = meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()
        meta_graph.collection_def[_MAIN_OP].node_list.value[:] = [info.name for info in outputs]
    for name in [name for name in meta_graph.signature_def if name.startswith(RESERVED_SIGNATURES)]:
        del meta_graph.signature_def[name]


def drop_stale_contexts(module: Module, meta_graph: Any, names: dict[Node, str]) -> None:
    """Loaders fail on a context that names a missing tensor; only new gradients need contexts."""
    collections = meta_graph.collection_def
    keys = [key for key in _CONTEXT_COLLECTIONS if key in collections]
    tensors = [name for key in keys for name in _collected_names(key, collections[key])]
    needed = {name.partition(":")[0] for name in tensors if ":" in name}
    if keys and not (has_v1_control_flow(module.graph) and needed <= set(names.values())):
        for key in keys:
            del collections[key]


def write_signatures(module: Module, meta_graph: Any, names: dict[Node, str]) -> None:
    """Bring the SignatureDefs in line with what passes made of the signatures."""
    saved = meta_graph.signature_def
    written = {}
    for name, signature in module.signatures.items():
        origin = signature.origin
        old = saved[origin.name if origin else name]
        new = written[name] = meta_graph_pb2.SignatureDef(
            method_name=old.method_name or tf.saved_model.PREDICT_METHOD_NAME
        )
        inputs = {key: (v, f"{names[v.node]}:{v.index}") for key, v in signature.inputs.items()}
        outputs = {
            key: (module.graph.results[slot], module.graph.result_names[slot])
            for key, slot in signature.outputs.items()
        }
        _write_tensors(new.inputs, old.inputs, inputs, origin.inputs if origin else None)
        _write_tensors(new.outputs, old.outputs, outputs, origin.outputs if origin else None)
        for key in signature.operations:
            new.outputs[key].CopyFrom(old.outputs[key])
        for key in new.inputs:
            was = origin.inputs.get(key) if origin else key
            if was is not None and was in old.defaults:
                new.defaults[key].CopyFrom(old.defaults[was])
    for name in [name for name in saved if not name.startswith(RESERVED_SIGNATURES)]:
        del saved[name]
    for name, definition in written.items():
        saved[name].CopyFrom(definition)


def _write_tensors(
    infos: Any, saved: Any, tensors: dict[str, tuple[Value, str]], origins: Mapping[str, str] | None
) -> None:
    """Without ``origins`` nothing was edited, and only what is new needs describing."""
    owners = {part: key for key, info in saved.items() for part in tensor_names(key, info)}
    for key, (value, tensor_name) in tensors.items():
        was = key if origins is None else origins.get(key)
        owner = owners.get(was or "")
        if owner is not None and owner != was:  # A component of something sparse or ragged.
            infos[key.rpartition("/")[0]].CopyFrom(saved[owner])
        elif owner is not None and origins is None:
            infos[key].CopyFrom(saved[owner])
        else:
            infos[key].name = tensor_name
            infos[key].dtype = value.dtype.base_dtype.as_datatype_enum
            infos[key].tensor_shape.CopyFrom(value.shape.as_proto())
