"""The ``tf`` target, whose consumer is TensorFlow's own executor."""

import dataclasses
from collections.abc import Iterable

from tfx_passes.backends.backend import Backend, name_of
from tfx_passes.backends.pieces import UNFUSE_CUDNN
from tfx_passes.backends.tensorflow.runtime import TENSORFLOW
from tfx_passes.backends.xla import XLA

_TIDY = ("prune", "fold-constants", "cse", "prune")

# Lists stay: TensorFlow's own are far faster than any dense form. Calls outside loops stay too,
# since the runtime inlines them anyway and each copy would be stored. `fuse-lstm` is left
# out, since its op would take away XLA and higher gradients.
_PASSES = (
    UNFUSE_CUDNN,
    "inline{in-loops=true}",
    *_TIDY,
    "simplify-branches",
    "simplify-loops",
    "branches-to-selects{if-faster=true}",
    "vectorize-maps{if-faster=true}",
    "hoist-invariants{if-faster=true}",
    "merge-slices",
    "batch-step-inputs{if-faster=true}",
    "fuse-loops{if-faster=true}",
    "unroll-loops{if-faster=true}",
    *_TIDY[1:],
)
_SIMPLIFIED = _PASSES.index("simplify-loops") + 1


def _pipeline(summary: str, passes: Iterable[str]) -> Backend:
    return Backend("tf", summary, tuple(passes), TENSORFLOW, repeats=True)


TF = dataclasses.replace(
    _pipeline("runs faster in TensorFlow without XLA; variables and gradients stay", _PASSES),
    alternatives=(
        _pipeline("loops as they are", _TIDY),
        *(
            _pipeline(f"without {name}", (spec for spec in _PASSES if name_of(spec) != name))
            for name in ("vectorize-maps", "batch-step-inputs", "unroll-loops")
        ),
        _pipeline("with fuse-lstm", (*_PASSES[:_SIMPLIFIED], "fuse-lstm", *_PASSES[_SIMPLIFIED:])),
        _pipeline("every pass", (spec.replace("{if-faster=true}", "") for spec in _PASSES)),
        dataclasses.replace(XLA, summary="compiled by XLA", passes=(*XLA.passes, "compile-loops")),
    ),
)
