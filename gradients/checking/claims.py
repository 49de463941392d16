"""What TensorFlow says the derivatives are, in reverse and in forward mode."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradients.checking.differences import norm
from gradients.checking.report import Kind
from gradients.checking.subjects import Leaf, Subject, flat, join
from tfx_passes.errors import cause_of


@dataclass(eq=False)
class Fault(Exception):
    """A failed check, before the op to blame is known."""

    kind: Kind
    text: str
    claims: Claims
    leaf: Leaf | None = None
    position: int | None = None
    step: float = 0  # A distance over which differences along that element are good.
    gap: float = 0  # The error in the weighted outputs' derivative by that element.


@dataclass(frozen=True)
class Claim:
    slope: float
    size: float  # What the slope would be without cancellation.
    is_none: bool


class Claims:
    """The derivatives of the sum of a subject's outputs, each times its weight."""

    def __init__(self, subject: Subject, mode: str, weights: np.ndarray) -> None:
        self.subject = subject
        self.mode = mode
        self.weights = weights
        self._gradients: dict[Leaf, np.ndarray | None] = {}

    def along(self, leaf: Leaf, direction: np.ndarray) -> Claim:
        """Raises a ``Fault`` if the derivative is unfit to be compared."""
        if self.mode == "forward":
            factors, weights = self._tangent(leaf, direction), self.weights
        else:
            factors, weights = self._gradient(leaf), direction
        if factors is None:
            return Claim(0, 0, is_none=True)
        return Claim(float(factors @ weights), norm(factors * weights), is_none=False)

    @functools.cached_property
    def scale(self) -> float:
        """The magnitude of the terms that a derivative sums, which its rounding goes with."""
        terms = np.nan_to_num(self.subject.value * self.weights, posinf=0, neginf=0)
        sizes = [norm(terms) / math.sqrt(terms.size)]
        for leaf, gradient in self._gradients.items():
            if gradient is not None and gradient.size:
                sizes.append(norm(gradient * leaf.scales) / math.sqrt(gradient.size))
        return max(sizes)

    def _gradient(self, leaf: Leaf) -> np.ndarray | None:
        if not self._gradients:
            subject = self.subject
            with self._reporting_errors():
                found = subject.pull_back(subject.arguments, subject.split(self.weights))
            for each, gradient in zip(subject.inputs, found, strict=True):
                self._gradients[each] = None if gradient is None else self._vet(each, gradient)
        return self._gradients[leaf]

    def _vet(self, leaf: Leaf, gradient: Any) -> np.ndarray:
        self._require_like(leaf, gradient, f"the gradient of {leaf.name}", leaf)
        vector = flat(gradient)
        if not np.isfinite(vector).all():
            position = int(np.argmin(np.isfinite(vector)))
            text = (
                f"the gradient of {leaf.label(position)} is {vector[position]}, where that "
                f"element is {leaf.vector[position]:.6g}"
            )
            raise Fault("not finite", text, self, leaf, position)
        return vector

    def _tangent(self, leaf: Leaf, direction: np.ndarray) -> np.ndarray | None:
        subject = self.subject
        tangents = {subject.inputs.index(leaf): leaf.shaped(direction)}
        with self._reporting_errors():
            found = subject.push_forward(subject.arguments, tangents)
        if all(tangent is None for tangent in found):
            return None
        parts = []
        for output, tangent in zip(subject.outputs, found, strict=True):
            if tangent is not None:
                self._require_like(output, tangent, f"the tangent of {output.name}", leaf)
            parts.append(np.zeros_like(output.vector) if tangent is None else tangent)
        vector = join(parts)
        if not np.isfinite(vector).all():
            position = int(np.argmin(np.isfinite(vector)))
            text = f"the tangent of {subject.output_label(position)} along {leaf.name} is "
            raise Fault("not finite", f"{text}{vector[position]}", self, leaf)
        return vector

    def _require_like(self, primal: Leaf, derivative: Any, what: str, leaf: Leaf) -> None:
        found, wanted = (
            f"{'complex' if each.dtype.is_complex else 'real'} of shape {each.shape.as_list()}"
            for each in (derivative, primal.tensor)
        )
        if found != wanted:
            raise Fault("wrong", f"{what} is {found}, not {wanted}", self, leaf)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A gradient function is arbitrary code.
            text = f"differentiating raises {type(error).__name__}: {cause_of(error)}"
            raise Fault("raises", text, self) from error
