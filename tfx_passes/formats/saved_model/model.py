"""SavedModels in and out, by editing their protos. None of the model's code is run."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError, EncodeError

from tfx_passes._tf_private import fingerprint_of
from tfx_passes.errors import InvalidGraphError, ModelError, RefusedError, UsageError, first_line
from tfx_passes.formats.disk.locating import GRAPH_FILES
from tfx_passes.formats.disk.protos import read_serving_graph
from tfx_passes.formats.disk.wire import write_message
from tfx_passes.formats.graph_def.model import NamedGraph
from tfx_passes.formats.saved_model.checkpoint import Checkpoint, attach_state
from tfx_passes.formats.saved_model.files import asset_path, copy_files
from tfx_passes.formats.saved_model.interface import (
    attach_interface,
    collected_assets,
    drop_all_but_signatures,
    drop_stale_contexts,
    write_signatures,
)
from tfx_passes.formats.saved_model.objects import update_objects
from tfx_passes.formats.saved_model.retyping import make_float32
from tfx_passes.formats.saved_model.saver import Saver
from tfx_passes.formats.saved_model.shared_constants import share_constants, unshare_constants
from tfx_passes.formats.saved_model.state import (
    INITIAL_STATE_FILE,
    attach_initial_state,
    write_initial_state,
)
from tfx_passes.ir import Module, Tensor
from tfx_passes.ir.attrs import declare_foreign_ops
from tfx_passes.ir.clone import separate_control_flow
from tfx_passes.ir.module import RESERVED_SIGNATURES
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.regions import STATEFUL_VARIANT
from tfx_passes.ir.save import save_graph
from tfx_passes.ir.validation import validate
from tfx_passes.releases.graphs import fit_graph

_WARM_UP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
_GRAPH_FILE = GRAPH_FILES[0]
_FINGERPRINT_FILE = "fingerprint.pb"


@dataclass
class SavedModel:
    """A model as it was read. Passes edit ``module``; the rest is carried over on writing."""

    path: Path
    proto: Any
    meta_graph: Any
    checkpoint: Checkpoint | None
    module: Module


def read_saved_model(path: str | os.PathLike[str], skim: bool = False) -> SavedModel:
    """``skim`` checks less, for a model on which no pass is to run."""
    folder = Path(path)
    proto, meta_graph = read_serving_graph(folder)
    declare_foreign_ops(meta_graph.meta_info_def.stripped_op_list.op)
    try:
        named = NamedGraph(meta_graph.graph_def)
        validate(named.module, skim)
        attach_interface(named, meta_graph)
        _attach_assets(folder, meta_graph, named)
        attach_initial_state(named.module, folder / INITIAL_STATE_FILE)
        checkpoint = None
        if meta_graph.saver_def.restore_op_name:
            checkpoint = Checkpoint(folder)
            attach_state(named, meta_graph, checkpoint)
        unshare_constants(named.module)
    except (UsageError, InvalidGraphError, DecodeError) as error:
        raise ModelError(f"{str(folder)!r} is not a valid SavedModel: {error}") from None
    except (AttributeError, KeyError):
        validate(named.module)  # It names the node that skimming passed over.
        raise
    return SavedModel(folder, proto, meta_graph, checkpoint, named.module)


def _attach_assets(folder: Path, meta_graph: Any, named: NamedGraph) -> None:
    collected = (a for c in meta_graph.collection_def.values() for a in collected_assets(c))
    for asset in (*meta_graph.asset_file_def, *collected):
        path = asset_path(folder, asset.filename)
        if node := named.nodes.get(asset.tensor_info.name.partition(":")[0]):
            named.module.assets[node] = path


def write_saved_model(model: SavedModel, folder: Path) -> list[str]:
    """Write into the empty ``folder``, and say what was left behind. This uses ``model`` up."""
    module, meta_graph = model.module, model.meta_graph
    others = [graph for graph in model.proto.meta_graphs if graph is not meta_graph]
    tags, interface = (
        [",".join(graph.meta_info_def.tags) for graph in others],
        _interface(meta_graph),
    )
    saver, outdated = None, {*GRAPH_FILES, _FINGERPRINT_FILE}
    checkpoint = None if module.signatures_only else model.checkpoint
    retyped = checkpoint if checkpoint and checkpoint.has_any(module.made_float32) else None
    if module.signatures_only or retyped:
        outdated.add("variables")
        _drop_other_meta_graphs(model)  # They need the checkpoint that is going away.
    if module.signatures_only or module.made_float32:
        outdated |= {"keras_metadata.pb", "debug"}
    if module.signatures_only:
        drop_all_but_signatures(module, meta_graph)
        saver = Saver(module) if module.variables or module.tables else None
    else:
        if module.has_objects:
            update_objects(module, meta_graph.object_graph_def)
        separate_control_flow(module.roots())
        if checkpoint:
            checkpoint.verify()

    share_constants(module)
    # The IR still reads the old nodes, which outlive their removal from the message.
    versions = meta_graph.graph_def.versions
    meta_graph.ClearField("graph_def")
    meta_graph.graph_def.versions.CopyFrom(versions)
    # With only its signatures left, its weights may be in the graph.
    weights: list[Tensor] | None = [] if module.signatures_only else None
    names = save_graph(
        module, meta_graph.graph_def, meta_graph.meta_info_def.stripped_default_attrs, weights
    )
    fit_graph(meta_graph.graph_def, module.release)
    if module.release:
        meta_graph.meta_info_def.tensorflow_version = f"2.{module.release}.0"
    drop_stale_contexts(module, meta_graph, names)
    write_signatures(module, meta_graph, names)
    if module.made_float32:
        for message in (meta_graph.object_graph_def, *meta_graph.signature_def.values()):
            make_float32(message, module.made_float32)
    _describe_ops(module, meta_graph.meta_info_def)
    fate = "copied as it is" if len(model.proto.meta_graphs) > 1 else "dropped with its checkpoint"
    notes = [
        f"only the serving MetaGraph is transformed; the one tagged {t!r} was {fate}" for t in tags
    ]
    copy_files(model.path, folder, outdated)
    if (folder / _WARM_UP_FILE).exists() and not interface.items() <= _interface(
        meta_graph
    ).items():
        (folder / _WARM_UP_FILE).unlink()  # A server does not load a model whose warm-up fails.
        notes.append(
            f"{_WARM_UP_FILE.as_posix()} was left out, since the signatures changed; "
            "record new requests"
        )
    write_initial_state(module, folder / INITIAL_STATE_FILE)
    try:
        if saver:
            saver.describe(meta_graph, names)
            saver.write_checkpoint(folder)
        if retyped:
            retyped.write_as_float32(module.made_float32, folder)
        if weights is not None:
            write_message(model.proto, folder / _GRAPH_FILE, weights)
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
    return notes


def _interface(meta_graph: Any) -> dict[tuple[str, ...], Any]:
    """All that a request can rely on."""
    found: dict[tuple[str, ...], Any] = {}
    for name, signature in meta_graph.signature_def.items():
        if not name.startswith(RESERVED_SIGNATURES):
            found[(name,)] = {
                k: (v.dtype, str(v.tensor_shape)) for k, v in signature.inputs.items()
            }
            found |= {(name, key): None for key in signature.outputs}
    return found


def _drop_other_meta_graphs(model: SavedModel) -> None:
    graphs = model.proto.meta_graphs
    for index in reversed(range(len(graphs))):
        if graphs[index] is not model.meta_graph:
            del graphs[index]


def _describe_ops(module: Module, info: Any) -> None:
    functions = module.functions()
    ops = {node.op for function in functions for node in function.nodes}
    ops |= {STATEFUL_VARIANT[op] for op in ops & STATEFUL_VARIANT.keys()}
    info.stripped_op_list.Clear()
    info.stripped_op_list.op.extend(known.proto for op in sorted(ops) if (known := op_def(op)))
    for name in set(info.function_aliases) - {function.name for function in functions}:
        del info.function_aliases[name]
