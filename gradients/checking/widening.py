"""The float64 twin of a function that takes only narrower types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from gradients.checking.differences import norm
from gradients.checking.interpreter import Program, widen
from gradients.checking.subjects import Leaf, Subject


@dataclass(frozen=True, eq=False)
class Twin(Subject):
    """Runs the traced function, and its traced gradient, with every op in float64."""

    forward: Program = field(kw_only=True)
    backward: Program = field(kw_only=True)

    def pull_back(self, arguments: Sequence[Any], upstream: Sequence[Any]) -> list[Any]:
        return _results(self.backward, [*arguments, *upstream])


def twin_of(subject: Subject) -> Twin | None:
    """None if the function cannot be traced, or is another function in float64."""
    try:
        twin = _build(subject)
        twin.pull_back(twin.arguments, twin.split(np.ones_like(twin.value)))
        finite = np.isfinite(subject.value)
        is_same = norm((twin.value - subject.value)[finite]) <= 0.05 * norm(subject.value[finite])
    except Exception:  # noqa: BLE001 - eager code can fail under tracing in any way.
        return None
    return twin if is_same else None


def _build(subject: Subject) -> Twin:
    copies = {
        id(leaf.variable.handle): tf.Variable(widen(leaf.tensor))
        for leaf in subject.inputs
        if leaf.variable is not None
    }
    inputs = [
        Leaf(leaf.name, widen(leaf.tensor), None)
        if leaf.variable is None
        else Leaf(leaf.name, widen(leaf.tensor), copies[id(leaf.variable.handle)])
        for leaf in subject.inputs
    ]
    count, names = len(inputs), [leaf.name for leaf in subject.outputs]
    forward = Program(subject.results, subject.arguments, copies)
    backward = Program(
        lambda given: subject.pull_back(given[:count], given[count:]),
        [*subject.arguments, *(leaf.tensor for leaf in subject.outputs)],
        copies,
    )
    return Twin(
        lambda arguments: dict(zip(names, _results(forward, arguments), strict=True)),
        inputs,
        subject.modes,
        rounding=max(subject.rounding, 2.0**-23),
        forward=forward,
        backward=backward,
    )


def _results(program: Program, arguments: Sequence[Any]) -> list[Any]:
    return [cell and cell.tensor for cell in program.run(arguments)[1]]
