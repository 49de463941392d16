"""Splitting a model that starts with text ops into a small SavedModel and the rest.

Neither LiteRT nor onnxruntime can look at the bytes of a string, so no rewrite can help.
"""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfx_passes.backends.runtime import Arrays, Run, Runtime
from tfx_passes.backends.tensorflow.runtime import TENSORFLOW
from tfx_passes.checking.cuts import FLATTEN, computation_of, data_ancestors, following
from tfx_passes.checking.draws import Specs
from tfx_passes.checking.edits import Edits
from tfx_passes.checking.interface import specs_of
from tfx_passes.formats.saved_model.model import SavedModel, read_saved_model, write_saved_model
from tfx_passes.ir import Module, Node, Signature, Value
from tfx_passes.ir.module import callees_first
from tfx_passes.manager import PassManager
from tfx_passes.ops import traits
from tfx_passes.ops.state import is_variable_op
from tfx_passes.rewriting.given import Given, feeds_for
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.passes import Pass

_TEXT_OP = re.compile(
    r"String(?!Format)\w+|\w*Regex\w+|Unicode\w+|Substr|\w+Join|\w+Cross\w*|AsString|Fingerprint"
)
_USE_WEIGHTS = {*traits.MATRIX_PRODUCTS, *traits.CONVOLUTIONS, "Einsum"}
_NAME = "preprocessed"


@dataclass(frozen=True)
class Split:
    """A model in two parts, which together have these ``edits`` and ``inputs``."""

    folder: Path
    edits: Edits
    inputs: dict[str, Specs]
    # For each signature that was split, what its first part takes.
    taken: dict[str, list[str]]
    passed_on: dict[str, list[str]]  # What each signature of the second part takes, but for state.

    def preprocessed(self, inputs: Sequence[Given]) -> list[Given]:
        """What the second part is fed in these calls of the whole."""
        first = dict(zip(self.taken, TENSORFLOW.open(self.folder, [*self.taken]), strict=True))
        found = []
        for given in inputs:
            for name, feed in feeds_for(given, self.inputs).items():
                if name in first:
                    feed |= first[name]({key: feed[key] for key in self.taken[name]})
                found.append(Given(given.label, {k: feed[k] for k in self.passed_on[name]}))
        return found

    def in_front_of(self, runtime: Runtime, file_inputs: dict[str, Specs]) -> Runtime:
        """The runtime, with TensorFlow running the first part for it."""

        def open_both(file: Path, names: Sequence[str]) -> list[Run]:
            first = dict(zip(self.taken, TENSORFLOW.open(self.folder, [*self.taken]), strict=True))

            def chained(name: str, rest: Run) -> Run:
                def run(feed: Arrays) -> Arrays:
                    feed = feed | first[name]({key: feed[key] for key in self.taken[name]})
                    return rest({key: feed[key] for key in file_inputs[name]})

                return run if name in first else rest

            return list(map(chained, names, runtime.open(file, names)))

        return dataclasses.replace(runtime, open=open_both)


def split_off_text(source: Path, passes: list[Pass], front: Path, rest: Path) -> Split | None:
    """Write the two parts as SavedModels, unless the model does not start with text ops."""

    def transformed(*cuts: str) -> SavedModel:
        model = read_saved_model(source)
        PassManager(Options([*passes, FLATTEN, *cuts])).run(model.module)
        return model

    whole = transformed().module
    borders = {name: found for name, s in whole.signatures.items() if (found := _border(whole, s))}
    if not borders:
        return None
    ends = {
        name: ",".join(f"{key}={v.name}" for key, v in b.items()) for name, b in borders.items()
    }
    first = transformed(
        *(f"cut{{signature={name} outputs={tensors}}}" for name, tensors in ends.items()),
        f"keep-signatures{{only={','.join(ends)}}}",
    )
    second = transformed(*(f"cut{{signature={name} inputs={ends[name]}}}" for name in ends))
    for model, folder in ((first, front), (second, rest)):
        folder.mkdir()
        write_saved_model(model, folder)
    edits = Edits.of(whole, list(read_saved_model(source, skim=True).module.signatures))
    taken = {name: list(signature.inputs) for name, signature in first.module.signatures.items()}
    state = second.module.initial_state
    passed_on = {
        name: [key for key in signature.inputs if key not in state]
        for name, signature in second.module.signatures.items()
    }
    return Split(front, edits, specs_of(whole), taken, passed_on)


def _with_inner(node: Node) -> Iterable[Node]:
    return [node, *(inner for callee in callees_first(node.callees()) for inner in callee.nodes)]


def _has_strings(node: Node) -> bool:
    return any(value.dtype is tf.string for value in (*node.inputs, *node.outputs))


def _border(module: Module, signature: Signature) -> dict[str, Value]:
    """The tensors that the first part is to hand over, each with its new name."""
    function, outputs, inputs = computation_of(module, signature)
    needed = data_ancestors({value.node for value in outputs.values()})
    nodes = [node for node in function.sorted_nodes() if node in needed]
    fed = following(nodes, {value.node for value in inputs})
    weighted = {
        n
        for n in nodes
        if any(i.op in _USE_WEIGHTS or is_variable_op(i.op) for i in _with_inner(n))
    }
    early = [node for node in nodes if node in fed - following(nodes, weighted)]
    text = {node for node in early if any(map(_has_strings, _with_inner(node)))}
    if not any(_TEXT_OP.fullmatch(inner.op) for node in text for inner in _with_inner(node)):
        return {}

    def crossing(front: set[Node]) -> list[Value]:
        used = [v for node in nodes if node not in front for v in node.inputs]
        values = dict.fromkeys([*used, *outputs.values()])
        return [v for v in values if v.node in front and v.node in fed and v not in inputs]

    # Go on from the parts of a ragged tensor to the dense one that is made of them.
    front = data_ancestors(text)
    for node in early:
        if not any(value.dtype.is_floating for value in node.inputs):
            larger = front | data_ancestors({node})
            front = larger if len(crossing(larger)) < len(crossing(front)) else front
    if all(node in front or node not in fed or node.op == "Identity" for node in nodes):
        return {}  # The file would have nothing to do.
    return {f"{_NAME}_{n}" if n else _NAME: value for n, value in enumerate(crossing(front))}
