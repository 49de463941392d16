"""Comparing one derivative with differences, and bisecting a disagreement down to an element."""

import math
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import tensorflow as tf

from gradients.checking.claims import Claim, Claims, Fault
from gradients.checking.differences import Line, Measurement
from gradients.checking.report import Kind
from gradients.checking.subjects import Leaf, epsilon_of, weights

_TOLERANCES = {"float64": 1e-5, "float32": 2e-3}
COARSE_TOLERANCE = 5e-2
# Kinks can be everywhere, so only so many probes go into telling them from what lies between.
_PROBES_FOR_KINKS = 64
_PROBES_FOR_FAULTS = 256


@dataclass(frozen=True)
class Options:
    tolerance: float | None
    step: float | None

    def tolerance_in(self, dtype: tf.DType) -> float:
        return self.tolerance or _TOLERANCES.get(dtype.name, COARSE_TOLERANCE)


@dataclass
class Findings:
    """What comparisons that found no fault have learned."""

    sharpness: float = 0
    kinks: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    compared: int = 0  # The elements at which the function is smooth.
    precision: tf.DType = tf.float64


@dataclass(frozen=True)
class _Probe:
    """A comparison along the elements ``start:stop`` of an input."""

    start: int
    stop: int
    line: Line
    claim: Claim
    measured: Measurement
    allowed: float

    @property
    def gap(self) -> float:
        return abs(self.claim.slope - self.measured.slope)

    @property
    def disagrees(self) -> bool:
        return not self.measured.is_rough and self.gap > self.allowed


class Search:
    """Compares along all elements of an input at once, and along halves only if that fails."""

    def __init__(
        self, claims: Claims, options: Options, rng: np.random.Generator, finds_kinks: bool = True
    ) -> None:
        self._claims = claims
        self._subject = claims.subject
        self._options = options
        self._rng = rng
        self._probes = 0 if finds_kinks else _PROBES_FOR_KINKS

    def run(self) -> Findings:
        findings = Findings()
        for leaf in self._subject.inputs:
            if leaf.vector.size:
                self._search(leaf, findings)
                precisions = findings.precision, self._subject.precision(leaf)
                findings.precision = max(precisions, key=epsilon_of)
        return findings

    def _search(self, leaf: Leaf, findings: Findings) -> None:
        direction = weights(self._rng, leaf.vector.size) * leaf.scales
        whole = self._probe(leaf, direction, 0, direction.size, None)
        typical = max(whole.claim.size, whole.measured.size) / math.sqrt(direction.size)
        if whole.claim.is_none and not whole.measured.is_rough and not whole.disagrees:
            findings.unused.append(leaf.name)
        pending, spent, kinks = [whole], 0, []
        while pending:
            pending.sort(key=lambda each: (each.disagrees, each.start - each.stop))
            probe = pending.pop()
            is_single = probe.stop - probe.start == 1
            if probe.disagrees and is_single and self._is_confirmed(probe):
                self._fail(probe)
            if probe.measured.is_rough and is_single:
                kinks.append(leaf.label(probe.start))
            elif probe.measured.is_rough and self._probes >= _PROBES_FOR_KINKS:
                kinks = kinks or [f"elements of {leaf.name}"]
            elif probe.measured.is_rough or (
                probe.disagrees and not is_single and spent < _PROBES_FOR_FAULTS
            ):
                middle = (probe.start + probe.stop) // 2
                for start, stop in ((middle, probe.stop), (probe.start, middle)):
                    pending.append(self._probe(leaf, direction, start, stop, typical))
                spent += 2
                self._probes += 2
            else:
                findings.compared += probe.stop - probe.start
                if (
                    typical > probe.measured.error / 1e3
                    and whole.measured.size > whole.measured.error
                ):
                    unseen = max(probe.allowed, probe.gap) / typical
                    findings.sharpness = max(findings.sharpness, unseen)
        findings.kinks += kinks

    def _probe(
        self, leaf: Leaf, direction: np.ndarray, start: int, stop: int, typical: float | None
    ) -> _Probe:
        part = np.zeros_like(direction)
        part[start:stop] = direction[start:stop]
        claim = self._claims.along(leaf, part)
        subject, precision = self._subject, self._subject.precision(leaf)
        epsilon = epsilon_of(precision)
        line = Line(subject.evaluate, subject.value, self._claims.weights, leaf, part, epsilon)
        tolerance = self._options.tolerance_in(precision)
        share = tolerance / math.sqrt(stop - start)  # The tolerance is for one element.
        step = self._options.step
        measured = line.best(share) if step is None else line.measure(step)
        size = max(claim.size, measured.size)
        # The gradient is rounded too, by an amount that goes with its larger entries.
        rounding = 8 * epsilon * max(size, typical or 0) + subject.rounding * self._claims.scale
        return _Probe(start, stop, line, claim, measured, measured.error + share * size + rounding)

    def _is_confirmed(self, probe: _Probe) -> bool:
        """Whether a disagreement is more than bad luck with the noise."""
        line, claim = probe.line, probe.claim
        again = line.measure(probe.measured.step * 0.61)
        if abs(again.slope - claim.slope) <= again.error < probe.gap * 2:
            return False
        if abs(again.slope - probe.measured.slope) > probe.gap / 2:
            return False
        if probe.gap < 0.05 * abs(claim.slope) or self._options.step is not None:
            return True
        # A cast to a narrow type makes a staircase, whose slope only long steps can see.
        coarser = (line.measure(step) for step in line.steps_above(probe.measured.step))
        return not any(
            abs(each.slope - claim.slope) < 0.1 * probe.gap and each.error < math.inf
            for each in coarser
        )

    def _fail(self, probe: _Probe) -> NoReturn:
        leaf, position = probe.line.leaf, probe.start
        output, claimed = self._worst_output(probe)
        length = probe.line.direction[position]
        measured = probe.measured.slopes[output] / length
        text = (
            f"d {self._subject.output_label(output)} / d {leaf.label(position)} is "
            f"{'None' if probe.claim.is_none else f'{claimed / length + 0:.7g}'}, but finite "
            f"differences give {measured:.7g}, where that element is {leaf.vector[position]:.6g}"
        )
        kind: Kind = "none" if probe.claim.is_none else "wrong"
        step = abs(probe.measured.step * length) / 4
        gap = (probe.claim.slope - probe.measured.slope) / length
        raise Fault(kind, text, self._claims, leaf, position, step, gap)

    def _worst_output(self, probe: _Probe) -> tuple[int, float]:
        """Bisect the outputs too, to name an entry of the Jacobian and its claimed value."""
        all_weights, line = self._claims.weights, probe.line
        start, stop, claimed = 0, all_weights.size, probe.claim.slope
        while stop - start > 1:
            middle = (start + stop) // 2
            some = np.zeros_like(all_weights)
            some[start:middle] = all_weights[start:middle]
            claims = Claims(self._subject, self._claims.mode, some)
            first = claims.along(line.leaf, line.direction).slope
            terms = probe.measured.slopes * all_weights
            gaps = first - terms[start:middle].sum(), claimed - first - terms[middle:stop].sum()
            if abs(gaps[0]) >= abs(gaps[1]):
                stop, claimed = middle, first
            else:
                start, claimed = middle, claimed - first
        return start, claimed / (all_weights[start] or 1)
