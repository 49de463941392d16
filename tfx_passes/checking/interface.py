"""What a SavedModel takes, as far as can be told without running it."""

import re
from pathlib import Path

import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.backends.backend import served_nodes
from tfx_passes.checking.consumers import read_initial_state, serving_meta_graph
from tfx_passes.checking.draws import Specs
from tfx_passes.checking.edits import NO_EDITS, Edits
from tfx_passes.errors import CheckError
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import Module, format_type, region_of
from tfx_passes.ops.traits import ASSERTIONS

_RANDOM_OP = re.compile(
    r"Random[A-Z]\w*|(Parameterized)?TruncatedNormal|Multinomial|\w+CandidateSampler"
    r"|SampleDistortedBoundingBox\w*|Fractional(Avg|Max)Pool|Timestamp|NonDeterministicInts"
)


def input_specs(path: Path) -> dict[str, Specs]:
    """The inputs of each signature, without those that carry state."""
    state = read_initial_state(path)
    signatures: dict[str, Specs] = {}
    for name, definition in sorted(serving_meta_graph(path).signature_def.items()):
        if name.startswith("__saved_model_"):
            continue
        specs = signatures[name] = {}
        for key, info in sorted(definition.inputs.items()):
            if not info.name:
                raise CheckError(
                    f"input {key!r} of signature {name!r} is sparse or ragged, which cannot be "
                    "fed; export its components as separate inputs"
                )
            if key not in state:
                specs[key] = tf.TensorSpec(info.tensor_shape, tf.as_dtype(info.dtype).base_dtype)
    return signatures


def specs_of(module: Module) -> dict[str, Specs]:
    """The inputs of each signature, with those that carry state."""
    return {
        name: {
            key: tf.TensorSpec(v.shape, v.dtype.base_dtype) for key, v in signature.inputs.items()
        }
        for name, signature in module.signatures.items()
    }


def common_specs(
    original: Path, other: Path | dict[str, Specs], edits: Edits = NO_EDITS
) -> dict[str, Specs]:
    """For each signature of ``original``, the inputs that both models accept."""
    ours, theirs = (
        input_specs(original),
        input_specs(other) if isinstance(other, Path) else dict(other),
    )
    if not ours:
        raise CheckError(
            f"{str(original)!r} has no signature, so there is nothing to compare; save it with "
            "tf.saved_model.save(..., signatures=...)"
        )
    for name, why in edits.left_out.items():
        if ours.pop(name, None) is not None and not ours:
            raise CheckError(f"there is nothing to compare: signature {name!r} {why}")
    for name, specs in ours.items():
        if counterpart := edits.counterparts.get(name):
            theirs[name] = specs | {
                old: tf.TensorSpec(counterpart.specs[key].shape, specs[old].dtype)
                for key, old in counterpart.inputs.items()
            }
        if name not in theirs:
            raise CheckError(f"the other model has no signature {name!r}, only {list(theirs)}")
        if specs.keys() != theirs[name].keys():
            raise CheckError(
                f"signature {name!r} takes {list(theirs[name])} in the other model, "
                f"not {list(specs)}"
            )
        for key, spec in specs.items():
            second = theirs[name][key]
            if not spec.is_compatible_with(second):
                raise CheckError(
                    f"input {key!r} of signature {name!r} is "
                    f"{format_type(second.dtype, second.shape)} in the other model, "
                    f"not {format_type(spec.dtype, spec.shape)}"
                )
            specs[key] = tf.TensorSpec(spec.shape.merge_with(second.shape), spec.dtype)
    return ours


def random_ops(path: Path) -> list[str]:
    """The model's ops that draw from a hidden generator."""
    meta_graph = serving_meta_graph(path)
    graph = meta_graph.graph_def
    nodes = [node for function in graph.library.function for node in function.node_def]
    # A TF1 graph still holds the random initialisers of its variables, which never run.
    nodes += [node for node in graph.node if "/Initializer/" not in node.name]
    return sorted({node.op for node in nodes if _RANDOM_OP.fullmatch(node.op)})


def has_hidden_state(path: Path) -> bool:
    """Whether a call may write something that the next one reads."""
    module = read_saved_model(path, skim=True).module
    effects = Effects(module)
    writes = (
        effects.of(node)
        for node in served_nodes(module)
        if node.op not in ASSERTIONS and not region_of(node)
    )
    return any(effect.must_run for effect in writes)
