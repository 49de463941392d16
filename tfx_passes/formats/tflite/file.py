"""A ``.tflite`` file as a model."""

import functools
import importlib.util
import keyword
import re
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfx_passes.errors import ModelError, RefusedError, UsageError, first_line
from tfx_passes.formats.disk.outputs import state_file
from tfx_passes.formats.format import FileFormat
from tfx_passes.formats.saved_model.model import read_saved_model, write_saved_model
from tfx_passes.formats.saved_model.state import INITIAL_STATE_FILE
from tfx_passes.formats.tflite.flatbuffer import Entry, Flatbuffer, Slot
from tfx_passes.formats.tflite.numbers import as_stored, meaning
from tfx_passes.formats.tflite.tracing import Tracer, tensor_of
from tfx_passes.ir.names import Namer
from tfx_passes.ir.validation import DEEPEST_NESTING, MOST_NODES
from tfx_passes.passes.cleanup.keep_signatures import drop_unserved


class TfliteFile(FileFormat):
    suffixes = (".tflite",)

    def export(self, file: Path, folder: Path, outputs: Collection[str], trust: bool) -> list[str]:
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise UsageError(
                "reading .tflite files needs ai_edge_litert; install this package with its "
                "[tflite] extra, as in pip install '.[tflite]'"
            )
        try:
            content = file.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {str(file)!r}: {error.strerror}") from None
        try:
            flatbuffer = Flatbuffer(content)
            (root, signatures), notes = traced(flatbuffer), _notes(flatbuffer)
        except RefusedError as error:
            raise RefusedError(f"cannot read {str(file)!r}: {error}") from None
        except Exception as error:  # The schema's code raises every kind.
            raise ModelError(
                f"{str(file)!r} is truncated or damaged ({first_line(error)}); copy or convert "
                "the model again"
            ) from error
        _save(root, signatures, entries_of(flatbuffer), folder)
        if state_file(file).exists():  # `convert` wrote the file, and this beside it.
            (folder / INITIAL_STATE_FILE).parent.mkdir()
            shutil.copyfile(state_file(file), folder / INITIAL_STATE_FILE)
        return notes


def traced(file: Flatbuffer) -> tuple[tf.Module, dict[str, Any]]:
    """What holds the variables and tables, and a function for each signature."""
    _require_finite(file)
    tracer = Tracer(file)
    operators = [op for subgraph in file.subgraphs for op in subgraph.operators]
    if unknown := {op.kind: op for op in operators if not tracer.knows(op)}:
        first = next(iter(unknown.values()))
        raise RefusedError(
            f"we do not know the {'custom ' * first.is_custom}op {first}"
            + "".join(f", nor {kind!r}" for kind in list(unknown)[1:])
            + "; use the model that the file was made from"
        )
    tracer.load()
    signatures = {name: _function(tracer, entry) for name, entry in entries_of(file).items()}
    root = tf.Module()
    root.weights = list(tracer.resources.variables.values())
    root.tables = list(tracer.resources.tables.values())
    return root, signatures


def _save(
    root: tf.Module, signatures: dict[str, Any], entries: dict[str, Entry], folder: Path
) -> None:
    """A model without Python objects can have any names for its inputs, such as ``x:0``."""
    if all(_arguments(entry) == list(entry.inputs) for entry in entries.values()):
        tf.saved_model.save(root, str(folder), signatures)
        return
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(root, scratch, signatures)
        model = read_saved_model(scratch)
        drop_unserved(model.module)
        for name, entry in entries.items():
            signature, pairs = (
                model.module.signatures[name],
                zip(entry.inputs, _arguments(entry), strict=True),
            )
            signature.inputs = {key: signature.inputs[argument] for key, argument in pairs}
            for value in signature.inputs.values():
                value.node.attrs.pop("_user_specified_name", None)
        folder.mkdir()
        write_saved_model(model, folder)


def _arguments(entry: Entry) -> list[str]:
    """The names of the inputs, if Python can have them all."""
    names = list(entry.inputs)
    is_distinct = len({"self", *map(str.lower, names)}) > len(names)
    if is_distinct and all(name == _identifier(name) for name in names):
        return names
    return [f"input_{number}" for number in range(len(names))]


def entries_of(file: Flatbuffer) -> dict[str, Entry]:
    first = file.subgraphs[0]
    namer = Namer(())
    sides = (
        {namer.claim(_identifier(s.name)): s for s in side}
        for side in (first.inputs, first.outputs)
    )
    return file.signatures or {"serving_default": Entry(first, *sides)}


def _identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return word if word[:1].isalpha() and not keyword.iskeyword(word) else f"tensor_{word}"


def _require_finite(file: Flatbuffer) -> None:
    @functools.cache
    def size(number: int, depth: int) -> int:
        if depth > DEEPEST_NESTING or not 0 <= number < len(file.subgraphs):
            raise ValueError(f"subgraph {number} calls itself, or does not exist")
        operators = file.subgraphs[number].operators
        return sum(1 + sum(size(inner, depth + 1) for inner in op.subgraphs) for op in operators)

    if max(size(number, 0) for number in range(len(file.subgraphs))) > MOST_NODES:
        raise RefusedError(f"with every call written out, it has over {MOST_NODES:,} ops")


def _function(tracer: Tracer, entry: Entry) -> Callable[..., Any]:
    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        fed: dict[Slot, tf.Tensor] = dict(zip(entry.inputs.values(), tensors, strict=True))
        arguments = [meaning(fed[slot], slot) for slot in entry.subgraph.inputs]
        results = tracer.run(entry.subgraph, arguments, list(entry.outputs.values()))
        pairs = zip(entry.outputs.items(), results, strict=True)
        return {name: as_stored(tensor_of(item), slot) for (name, slot), item in pairs}

    pairs = zip(entry.inputs.values(), _arguments(entry), strict=True)
    specs = [tf.TensorSpec(slot.shape, slot.dtype, name) for slot, name in pairs]
    return tf.function(call, autograph=False).get_concrete_function(*specs)


def is_quantized(file: Flatbuffer) -> bool:
    return any(slot.scaling for subgraph in file.subgraphs for slot in subgraph.slots)


def _notes(file: Flatbuffer) -> list[str]:
    notes = []
    if not file.signatures:
        (entry,) = entries_of(file).values()
        notes.append(
            f"the file has no signature, so it got one that takes {list(entry.inputs)} and "
            f"returns {list(entry.outputs)}"
        )
    if is_quantized(file):
        notes.append("int8 is imitated in floats, so results may be a few steps from LiteRT's")
    if any(slot.table.isVariable for subgraph in file.subgraphs for slot in subgraph.slots):
        notes.append("as in LiteRT, a fused recurrent op keeps its state from call to call")
    return notes
