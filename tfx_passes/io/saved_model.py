"""SavedModels in and out, by editing their protos. None of the model's code is run."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError, EncodeError, Message
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from tfx_passes._tf_private import fingerprint_of, get_collection_proto_type, registered_op_def
from tfx_passes.analysis.op_facts import has_v1_control_flow
from tfx_passes.errors import InvalidGraphError, ModelError, RefusedError, UsageError, first_line
from tfx_passes.io.checkpoint import Checkpoint, attach_state
from tfx_passes.io.graph_def import NamedGraph
from tfx_passes.io.saver import Saver
from tfx_passes.io.wire import write_message
from tfx_passes.ir import Module, Node, Signature, regions_in
from tfx_passes.ir.clone import separate_control_flow
from tfx_passes.ir.regions import STATEFUL_VARIANT
from tfx_passes.ir.save import save_graph

INITIAL_STATE_FILE = Path("assets.extra", "initial_state.npz")
_GRAPH_FILE = "saved_model.pb"
_FINGERPRINT_FILE = "fingerprint.pb"
_INIT_SIGNATURE = "__saved_model_init_op"
_MAIN_OP = "saved_model_main_op"
# What loaders run or feed before the first call.
_SETUP_COLLECTIONS = (
    _MAIN_OP, "legacy_init_op", "table_initializer", "local_variables",
    "saved_model_assets", "asset_filepaths",
)  # fmt: skip
# These describe TF1 control flow; they hold for as long as it is there, untouched.
_CONTEXT_COLLECTIONS = ("cond_context", "while_context")


@dataclass
class SavedModel:
    """A model as it was read. Passes edit ``module``; the rest is carried over on writing."""

    path: Path
    proto: Any
    meta_graph: Any
    checkpoint: Checkpoint | None
    module: Module


def read_saved_model(path: str | os.PathLike[str]) -> SavedModel:
    folder = Path(path)
    proto = _parse(folder)
    meta_graph = _serving_meta_graph(proto, folder)
    try:
        named = NamedGraph(meta_graph.graph_def)
        _attach_interface(named, meta_graph)
        _check_assets(folder, meta_graph)
        checkpoint = None
        if meta_graph.saver_def.restore_op_name:
            checkpoint = Checkpoint(folder)
            attach_state(named, meta_graph, checkpoint)
        named.module.functions()
    except (UsageError, InvalidGraphError, DecodeError) as error:
        raise ModelError(f"{str(folder)!r} is not a valid SavedModel: {error}") from None
    return SavedModel(folder, proto, meta_graph, checkpoint, named.module)


def _parse(folder: Path) -> Any:
    file = folder / _GRAPH_FILE
    if not folder.exists():
        raise ModelError(f"{str(folder)!r} does not exist; give the folder of a SavedModel")
    if not file.is_file():
        raise ModelError(
            f"{str(folder)!r} is not a SavedModel: it has no {_GRAPH_FILE}; give the folder that "
            "tf.saved_model.save or model.export wrote"
        )
    try:
        return saved_model_pb2.SavedModel.FromString(file.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {str(file)!r}: {error.strerror}") from None
    except DecodeError:
        raise ModelError(
            f"{str(file)!r} is truncated or damaged; copy or export the model again"
        ) from None


def _serving_meta_graph(proto: Any, folder: Path) -> Any:
    graphs = list(proto.meta_graphs)
    if not graphs:
        raise ModelError(f"{str(folder / _GRAPH_FILE)!r} is empty or truncated; export it again")
    serving = [graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]]
    if len(graphs) > 1 and not serving:
        tags = "; ".join(",".join(graph.meta_info_def.tags) for graph in graphs)
        raise ModelError(
            f"{str(folder)!r} has several MetaGraphs ({tags!r}) and none is tagged just 'serve'; "
            "export the one to transform on its own"
        )
    return (serving or graphs)[0]


def _strings(message: Message) -> Iterator[str]:
    for _, content in message.ListFields():
        items = [content] if isinstance(content, str | bytes | int | float | Message) else content
        for item in items:
            if isinstance(item, Message):
                yield from _strings(item)
            elif isinstance(item, str):
                yield item


def _tensor_names(key: str, info: Any) -> dict[str, str]:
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
    yield from (asset.tensor_info.name for asset in _collected_assets(collection))


def _collected_assets(collection: Any) -> Iterator[Any]:
    for entry in collection.any_list.value:
        asset = meta_graph_pb2.AssetFileDef()
        if entry.Unpack(asset):
            yield asset


def _check_assets(folder: Path, meta_graph: Any) -> None:
    collected = (a for c in meta_graph.collection_def.values() for a in _collected_assets(c))
    for asset in (*meta_graph.asset_file_def, *collected):
        if not os.path.exists(folder / "assets" / asset.filename):
            raise ModelError(
                f"the asset {asset.filename!r} is missing from {str(folder / 'assets')!r}; "
                "copy or export the model again"
            )


def _attach_interface(named: NamedGraph, meta_graph: Any) -> None:
    """Record everything by which the outside refers to the graph and its functions."""
    module = named.module
    setup = [asset.tensor_info.name for asset in meta_graph.asset_file_def]
    others = list(_strings(meta_graph.saver_def))
    for name, definition in sorted(meta_graph.signature_def.items()):
        if name.startswith("__saved_model_"):
            names = [info.name for info in definition.outputs.values()]
            (setup if name == _INIT_SIGNATURE else others).extend(names)
            continue
        signature = module.signatures[name] = Signature()
        for key, info in sorted(definition.inputs.items()):
            for part, tensor_name in _tensor_names(key, info).items():
                signature.inputs[part] = named.value(tensor_name)
                named.node(tensor_name).pinned = True
        for key, info in sorted(definition.outputs.items()):
            for part, tensor_name in _tensor_names(key, info).items():
                if named.node(tensor_name).outputs:
                    signature.outputs[part] = named.fetch(named.value(tensor_name))
                else:  # A TF1 signature may name an op to run.
                    setup.append(tensor_name)
    for key, collection in sorted(meta_graph.collection_def.items()):
        if key not in _CONTEXT_COLLECTIONS:
            (setup if key in _SETUP_COLLECTIONS else others).extend(
                _collected_names(key, collection)
            )
    for name in (*setup, *others):
        if node := named.nodes.get(name.partition(":")[0]):
            node.pinned = True
    found = (named.nodes.get(name.partition(":")[0]) for name in setup)
    module.setup = list(dict.fromkeys(node for node in found if node))
    if meta_graph.HasField("object_graph_def"):
        _attach_objects(named, meta_graph.object_graph_def)
        _attach_calls_without_outputs(named, meta_graph.object_graph_def)


def _attach_objects(named: NamedGraph, objects: Any) -> None:
    module, library = named.module, named.library
    module.has_objects = True
    for name in sorted(objects.concrete_functions):
        if name not in library:
            raise UsageError(f"its function {name!r} is missing; export it again")
        module.exported[library[name]] = None
        if (
            objects.concrete_functions[name].bound_inputs
            and library[name] in module.gradients.values()
        ):
            module.capturing_gradients.add(library[name])
    for capture in (o.captured_tensor for o in objects.nodes if o.HasField("captured_tensor")):
        if function := library.get(capture.concrete_function):
            function.sealed = True
            module.exported[function] = None
            for node in (*function.nodes, *(param.node for param in function.params)):
                node.pinned |= node.name == capture.name.partition(":")[0]


def _attach_calls_without_outputs(named: NamedGraph, objects: Any) -> None:
    """Only the objects say which call belongs to a signature that names no output."""
    maps = [c for root in objects.nodes[:1] for c in root.children if c.local_name == "signatures"]
    for child in (child for entry in maps for child in objects.nodes[entry.node_id].children):
        signature = named.module.signatures.get(child.local_name)
        if signature is None or signature.outputs:
            continue
        name = objects.nodes[child.node_id].bare_concrete_function.concrete_function_name
        for call in regions_in(named.module.graph):
            is_fed = all(value in call.operands for value in signature.inputs.values())
            if is_fed and call.functions == [named.library.get(name)]:
                signature.call = call.node


def write_saved_model(model: SavedModel, folder: Path) -> None:
    """Write into the empty ``folder``. This uses ``model`` up."""
    module, meta_graph = model.module, model.meta_graph
    saver = None
    if module.signatures_only:
        _drop_all_but_signatures(model)
        saver = Saver(module) if module.variables or module.tables else None
    else:
        separate_control_flow(module.roots())
        if model.checkpoint:
            model.checkpoint.verify()

    # The IR still reads the old nodes, which outlive their removal from the message.
    versions = meta_graph.graph_def.versions
    meta_graph.ClearField("graph_def")
    meta_graph.graph_def.versions.CopyFrom(versions)
    names = save_graph(
        module, meta_graph.graph_def, meta_graph.meta_info_def.stripped_default_attrs
    )
    _drop_stale_contexts(module, meta_graph, names)
    _extend_signatures(module, meta_graph, names)
    _describe_ops(module, meta_graph.meta_info_def)
    _copy_files(model, folder)
    _write_initial_state(module, folder)
    try:
        if saver:
            saver.describe(meta_graph, names)
            saver.write_checkpoint(folder)
        if module.signatures_only:  # Its weights may be in the graph now.
            write_message(model.proto, folder / _GRAPH_FILE)
        else:
            (folder / _GRAPH_FILE).write_bytes(model.proto.SerializeToString(deterministic=True))
    except tf.errors.OpError as error:
        raise OSError(first_line(error)) from None
    except EncodeError:
        raise RefusedError(
            "the graph would pass protobuf's 2 GB limit; keep the variables"
        ) from None
    # A model without objects needs none, and making it would parse all the weights again.
    if (model.path / _FINGERPRINT_FILE).exists() and not module.signatures_only:
        (folder / _FINGERPRINT_FILE).write_bytes(fingerprint_of(str(folder)))


def _drop_all_but_signatures(model: SavedModel) -> None:
    meta_graph, graphs = model.meta_graph, model.proto.meta_graphs
    for index in reversed(range(len(graphs))):
        if graphs[index] is not meta_graph:  # They need the checkpoint that is going away.
            del graphs[index]
    meta_graph.ClearField("object_graph_def")
    meta_graph.ClearField("saver_def")
    for key in set(meta_graph.collection_def) - {*_SETUP_COLLECTIONS, *_CONTEXT_COLLECTIONS}:
        del meta_graph.collection_def[key]
    # Without objects, tf.saved_model.load would offer the initialiser as a signature.
    if _INIT_SIGNATURE in meta_graph.signature_def:
        outputs = meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()
        meta_graph.collection_def[_MAIN_OP].node_list.value[:] = [info.name for info in outputs]
    for name in set(meta_graph.signature_def) - set(model.module.signatures):
        del meta_graph.signature_def[name]


def _drop_stale_contexts(module: Module, meta_graph: Any, names: dict[Node, str]) -> None:
    """Loaders fail on a context that names a missing tensor; only new gradients need contexts."""
    collections = meta_graph.collection_def
    keys = [key for key in _CONTEXT_COLLECTIONS if key in collections]
    tensors = [name for key in keys for name in _collected_names(key, collections[key])]
    needed = {name.partition(":")[0] for name in tensors if ":" in name}
    if keys and not (has_v1_control_flow(module.graph) and needed <= set(names.values())):
        for key in keys:
            del collections[key]


def _extend_signatures(module: Module, meta_graph: Any, names: dict[Node, str]) -> None:
    """Add the inputs and outputs that passes gave the signatures."""
    for name, signature in module.signatures.items():
        saved = meta_graph.signature_def[name]
        inputs = {key: (v, f"{names[v.node]}:{v.index}") for key, v in signature.inputs.items()}
        outputs = {
            key: (module.graph.results[slot], module.graph.result_names[slot])
            for key, slot in signature.outputs.items()
        }
        for infos, tensors in ((saved.inputs, inputs), (saved.outputs, outputs)):
            known = {part for key, info in infos.items() for part in _tensor_names(key, info)}
            for key in tensors.keys() - known:
                value, infos[key].name = tensors[key]
                infos[key].dtype = value.dtype.base_dtype.as_datatype_enum
                infos[key].tensor_shape.CopyFrom(value.shape.as_proto())


def _write_initial_state(module: Module, folder: Path) -> None:
    if module.initial_state:
        (folder / INITIAL_STATE_FILE).parent.mkdir(exist_ok=True)
        # np.savez takes the names as keywords, some of which are its own.
        with zipfile.ZipFile(folder / INITIAL_STATE_FILE, "w") as archive:
            for name, tensor in module.initial_state.items():
                array = (
                    tensor.numpy().astype(bytes) if tensor.dtype == tf.string else tensor.numpy()
                )
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array)


def _describe_ops(module: Module, info: Any) -> None:
    functions = module.functions()
    ops = {node.op for function in functions for node in function.nodes}
    ops |= {STATEFUL_VARIANT[op] for op in ops & STATEFUL_VARIANT.keys()}
    info.stripped_op_list.Clear()
    info.stripped_op_list.op.extend(filter(None, map(registered_op_def, sorted(ops))))
    for name in set(info.function_aliases) - {function.name for function in functions}:
        del info.function_aliases[name]


def _copy_files(model: SavedModel, folder: Path) -> None:
    outdated = {_GRAPH_FILE, _FINGERPRINT_FILE}
    if model.module.signatures_only:
        outdated |= {"variables", "keras_metadata.pb", "debug"}
    (folder / "variables").mkdir()
    # File by file, so that a read-only input does not make a read-only output.
    for parent, subfolders, files in os.walk(model.path, onerror=_unreadable, followlinks=True):
        relative = Path(parent).relative_to(model.path)
        skipped = set() if relative.parts else outdated
        subfolders[:] = [name for name in subfolders if name not in skipped]
        (folder / relative).mkdir(exist_ok=True)
        for name in set(files) - skipped:
            source = Path(parent, name)
            if not (source.is_file() and os.access(source, os.R_OK)):
                raise ModelError(f"cannot read {str(source)!r}; repair or remove it")
            shutil.copyfile(source, folder / relative / name)


def _unreadable(error: OSError) -> None:
    raise ModelError(f"cannot read {error.filename!r}: {error.strerror}")
