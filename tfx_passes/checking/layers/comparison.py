"""The error of each tensor that two models have in common, and where they first part."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfx_passes.checking.comparison import check_tolerance
from tfx_passes.checking.consumers import Arrays, StatefulModel
from tfx_passes.checking.difference import difference, is_inexact
from tfx_passes.checking.interface import common_specs
from tfx_passes.checking.layers.matching import Tensors, is_worth_comparing, match, short_name
from tfx_passes.checking.layers.probes import Probed
from tfx_passes.checking.reference import Call, Reference, progress
from tfx_passes.errors import CheckError, cause_of
from tfx_passes.ir import Value
from tfx_passes.rewriting.given import Inputs, read_inputs
from tfx_passes.rewriting.report import columns


@dataclass
class Layer:
    """One pair of tensors over all calls."""

    name: str
    other_name: str
    op: str
    error: float = 0.0
    magnitude: float = 0.0  # Of the original's largest finite entry.
    differs: bool = False
    skipped: str | None = None

    def observe(self, want: np.ndarray, got: np.ndarray, tolerance: float | None) -> None:
        if is_inexact(want) and is_inexact(got) and want.dtype != got.dtype:
            coarser = min(want.dtype, got.dtype, key=lambda dtype: dtype.itemsize)
            want, got = want.astype(coarser), got.astype(coarser)
        if want.shape != got.shape:
            self.skipped = f"its shape is {list(got.shape)}, not {list(want.shape)}"
            return
        found = difference([want], [got], tolerance, any_integer_width=True)
        self.error = max(self.error, found.largest_error)
        self.differs |= found.problem is not None
        if is_inexact(want) or want.dtype.kind in "iu":
            sizes = np.abs(want.astype(np.complex128 if want.dtype.kind == "c" else np.float64))
            self.magnitude = max(self.magnitude, sizes[np.isfinite(sizes)].max(initial=0))

    def row(self) -> tuple[str, ...]:
        relative = self.error / self.magnitude if self.magnitude else math.nan
        figures = [f"{figure:.3g}".replace("nan", "-") for figure in (self.error, relative)]
        verdict = "DIFFERENT" if self.differs else "ok"
        if self.skipped:
            figures, verdict = ["-", "-"], f"not compared: {self.skipped}"
        renamed = "" if self.other_name == self.name else f" (as {self.other_name!r})"
        return repr(self.name), self.op, *figures, verdict + renamed


@dataclass
class SignatureLayers:
    """``parting`` is the first tensor whose difference goes on to an output."""

    layers: list[Layer]
    unmatched: int
    parting: Layer | None = None

    def lines(self) -> Iterator[str]:
        header = ("tensor", "op", "largest error", "relative", "")
        yield from columns([header, *(layer.row() for layer in self.layers)], "  ")
        if self.unmatched:
            yield f"  tensors without a match in the other model: {self.unmatched}"
        if self.parting:
            yield f"  the models first part at {self.parting.name!r} ({self.parting.op})"
        elif any(layer.differs for layer in self.layers):
            yield "  some tensors differ, but no output does"
        elif not all(layer.skipped for layer in self.layers):
            yield "  the models do not part at any tensor that was compared"


@dataclass
class LayerComparison:
    signatures: dict[str, SignatureLayers] = field(default_factory=dict)
    random_ops: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines, shown = [], dict[tuple[str, ...], str]()
        for name, signature in self.signatures.items():
            table = tuple(signature.lines())
            if (twin := shown.setdefault(table, name)) != name:
                lines.append(f"signature {name!r}: the same as {twin!r}")
            else:
                lines += [f"signature {name!r}:", *table]
        if self.random_ops:
            lines.append(f"unless seeded, {', '.join(self.random_ops)} differs from run to run")
        return "\n".join(lines)


def compare_layers(
    original: Path, other: Path, inputs: Inputs | None = None, tolerance: float | None = None
) -> LayerComparison:
    """Run two SavedModels on the same calls, and compare every tensor that they have in common.

    That includes those inside calls, and the outputs of loops and branches.
    """
    check_tolerance(tolerance)
    given = read_inputs(inputs)
    probed = Probed(original), Probed(other)
    reference = Reference(original, common_specs(original, other), given)
    watches = {name: _Watch(*probed, name) for name in reference.signatures}
    progress.info("comparing the tensors inside")
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = (
            model.open(Path(scratch, str(side)), reference.signatures)
            for side, model in enumerate(probed)
        )
        for call in reference.calls:  # One at a time, since all tensors of a call take much room.
            answers = _answer(ours, original, call), _answer(theirs, other, call)
            watches[call.signature].observe(*answers, tolerance)
    signatures = {name: watch.result() for name, watch in watches.items()}
    return LayerComparison(signatures, reference.random_ops)


def _answer(model: StatefulModel, path: Path, call: Call) -> Arrays:
    try:
        return model(call.feed, call.signature)
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise CheckError(
            f"signature {call.signature!r} of {str(path)!r} fails on {call}: {cause_of(error)}"
        ) from error


@dataclass(frozen=True)
class _Probe:
    value: Value
    layer: Layer
    keys: tuple[str, str]  # Among the outputs of the two models.
    is_output: bool

    @property
    def is_wrong(self) -> bool:
        """Inside a model, another shape may be just another layout."""
        return self.layer.differs or (self.is_output and self.layer.skipped is not None)


class _Watch:
    """The matching tensors of one signature, exposed in both models."""

    def __init__(self, ours: Probed, theirs: Probed, signature: str) -> None:
        self._tensors = mine = Tensors(ours.module, signature)
        their = Tensors(theirs.module, signature)
        inner = [v for v in mine.order if is_worth_comparing(v)]
        pairs = match(mine, their)
        watched = [(v, pairs[v]) for v in inner if v in pairs and is_worth_comparing(pairs[v])]
        self._unmatched = len(inner) - len(watched)
        # The outputs count even where the graphs around them say that something else matches.
        ends = {(v, their.outputs[key]) for key, v in mine.outputs.items() if key in their.outputs}
        watched += sorted(ends - set(watched), key=lambda pair: pair[0].name)
        self._probes = [
            _Probe(
                value,
                Layer(short_name(value), short_name(counterpart), value.node.op),
                (ours.expose(signature, value), theirs.expose(signature, counterpart)),
                is_output=(value, counterpart) in ends,
            )
            for value, counterpart in watched
        ]

    def observe(self, want: Arrays, got: Arrays, tolerance: float | None) -> None:
        for probe in self._probes:
            probe.layer.observe(want[probe.keys[0]], got[probe.keys[1]], tolerance)

    def result(self) -> SignatureLayers:
        """A rewrite may change a tensor and make up for it later, so go back from the outputs."""
        probes = self._probes
        agreeing = {p.value for p in probes if not (p.layer.differs or p.layer.skipped)}
        pending = [probe.value for probe in probes if probe.is_output and probe.is_wrong]
        tainted = set(pending)
        while pending:
            for operand in filter(None, self._tensors.operands(pending.pop())):
                if operand not in agreeing and operand not in tainted:
                    tainted.add(operand)
                    pending.append(operand)
        parting = next((p.layer for p in probes if p.value in tainted and p.is_wrong), None)
        return SignatureLayers([probe.layer for probe in probes], self._unmatched, parting)
