"""Comparing a model whose interface was edited on purpose, under the original's names."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfx_passes.checking.consumers import Arrays
from tfx_passes.ir import Module

DROPPED = "was dropped"


@dataclass(frozen=True)
class Counterpart:
    """What became of a signature. The dictionaries lead from present keys to the original's."""

    name: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    specs: dict[str, tf.TensorSpec]  # Of the inputs, under their present keys.
    made_float32: frozenset[str]  # Any other change of type is a difference.

    def feed(self, original: Arrays) -> Arrays:
        return {
            key: self._retyped(original[old], self.specs[key].dtype.as_numpy_dtype)
            for key, old in self.inputs.items()
        }

    def answer(self, present: Arrays, original: Arrays) -> Arrays:
        """Outputs that are new keep their names, unless the original used those."""
        new = {k: v for k, v in present.items() if k not in self.outputs and k not in original}
        return new | {
            old: self._retyped(present[key], original[old].dtype)
            if old in original
            else present[key]
            for key, old in self.outputs.items()
            if key in present
        }

    def _retyped(self, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        names = {array.dtype.name, np.dtype(dtype).name}
        return array.astype(dtype) if "float32" in names and names & self.made_float32 else array


@dataclass(frozen=True)
class Edits:
    """What the passes did to a model's signatures, by the names that those had before."""

    counterparts: dict[str, Counterpart] = field(default_factory=dict)
    # Those that are gone, or take inputs that the original cannot give; and why.
    left_out: dict[str, str] = field(default_factory=dict)
    departures: tuple[str, ...] = ()

    @classmethod
    def of(cls, module: Module, original_names: list[str]) -> Edits:
        counterparts, left_out = {}, dict.fromkeys(original_names, DROPPED)
        for name, signature in module.signatures.items():
            origin = signature.origin
            old_name = origin.name if origin else name
            left_out.pop(old_name, None)
            if origin is None:
                continue
            inputs = {k: v for k, v in signature.inputs.items() if k not in module.initial_state}
            if new := sorted(inputs.keys() - origin.inputs.keys()):
                left_out[old_name] = f"has the new input {new[0]!r}"
                continue
            counterparts[old_name] = Counterpart(
                name,
                {key: origin.inputs[key] for key in inputs},
                {k: old for k, old in origin.outputs.items() if k in signature.outputs},
                {key: tf.TensorSpec(v.shape, v.dtype.base_dtype) for key, v in inputs.items()},
                frozenset(dtype.name for dtype in module.made_float32),
            )
        return cls(counterparts, left_out, tuple(dict.fromkeys(module.departures)))

    def present_name(self, signature: str) -> str:
        return self.counterparts[signature].name if signature in self.counterparts else signature

    def is_dropped(self, signature: str, output: str) -> bool:
        counterpart = self.counterparts.get(signature)
        return counterpart is not None and output not in counterpart.outputs.values()


NO_EDITS = Edits()
