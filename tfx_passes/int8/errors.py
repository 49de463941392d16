"""How far a plan takes each layer, and the model's outputs, from the floats."""

import bisect
import functools
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfx_passes.errors import UsageError
from tfx_passes.int8.interpreter import EndlessLoopError, Interpreter, Observer, Tensors
from tfx_passes.int8.plan import Choice, Plan, Planner
from tfx_passes.ir import Node, Value
from tfx_passes.ops.grids import Grid
from tfx_passes.ops.int8 import PRODUCTS
from tfx_passes.passes.quantization.rounding import Rounded, RoundedTensor
from tfx_passes.rewriting.given import Arrays

progress = logging.getLogger("tfx_passes")
_CALLS_FOR_RANKING = 4


@dataclass
class Distance:
    """For floats, the error's root mean square beside the values'. Else the share that differs."""

    wrong: float = 0
    whole: float = 0
    is_float: bool = False

    def add(self, want: np.ndarray, got: np.ndarray) -> None:
        """If the shapes differ, or NaN and infinities do, every entry counts as lost."""
        self.is_float = want.dtype.kind in "fcV"
        if not self.is_float:
            self.whole += max(want.size, got.size)
            self.wrong += (
                (want != got).sum() if want.shape == got.shape else max(want.size, got.size)
            )
            return
        wide = np.result_type(np.float64, want.dtype if want.dtype.kind == "c" else float)
        is_finite = np.isfinite(want)
        values = want[is_finite].astype(wide)
        self.whole += (size := np.vdot(values, values).real)
        if want.shape == got.shape and (np.isfinite(got) == is_finite).all():
            errors = got[is_finite].astype(wide) - values
            size = np.vdot(errors, errors).real
        self.wrong += size

    @property
    def error(self) -> float:
        share = self.wrong / self.whole if self.whole else float(self.wrong > 0)
        return math.sqrt(share) if self.is_float else share


def errors_of(
    signatures: Sequence[str], wanted: Sequence[Arrays], got: Sequence[Arrays]
) -> dict[tuple[str, str], float]:
    """Of each signature's outputs, over the calls that ``got`` has."""
    distances: dict[tuple[str, str], Distance] = defaultdict(Distance)
    for signature, want, answer in zip(signatures, wanted, got, strict=False):
        for name in want.keys() & answer.keys():
            distances[signature, name].add(np.asarray(want[name]), np.asarray(answer[name]))
    return {key: distances[key].error for key in sorted(distances)}


class _Simulation(Observer):
    replaces = True

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._constants: dict[int, tf.Tensor] = {}

    def operands(self, node: Node, tensors: Tensors) -> Tensors:
        for slot, edit in self._plan.operands.get(node, {}).items():
            tensors[slot] = self._rounded(tensors[slot], edit)
        return tensors

    def value(self, value: Value, tensor: tf.Tensor) -> tf.Tensor:
        edit = self._plan.values.get(value)
        return tensor if edit is None else self._rounded(tensor, edit)

    def _rounded(self, tensor: tf.Tensor, edit: Grid | Rounded) -> tf.Tensor:
        if isinstance(edit, Grid):
            return tf.raw_ops.FakeQuantWithMinMaxArgs(inputs=tensor, **edit.limits)
        if id(edit) not in self._constants:
            self._constants[id(edit)] = tf.constant(RoundedTensor(edit).numpy())
        return self._constants[id(edit)]


class _EachAlone(Observer):
    """Beside the run in floats, it computes each product in int8 from the same operands."""

    def __init__(self, plan: Plan, interpreter: Interpreter) -> None:
        self._simulation, self._interpreter = _Simulation(plan), interpreter
        self._layers = {layer.head: layer for layer in plan.layers if layer.head.op in PRODUCTS}
        self._pending: dict[Value, tf.Tensor] = {}
        self.distances: dict[Value, Distance] = defaultdict(Distance)

    def operands(self, node: Node, tensors: Tensors) -> Tensors:
        if layer := self._layers.get(node):
            results = list(tensors)
            for part in layer.nodes:
                operands = results if part is node else results * len(part.inputs)
                results = self._interpreter.kernel(part)(self._simulation.operands(part, operands))
            self._pending[layer.output] = self._simulation.value(layer.output, results[0])
        return tensors

    def value(self, value: Value, tensor: tf.Tensor) -> tf.Tensor:
        if value in self._pending:
            self.distances[value].add(np.asarray(tensor), np.asarray(self._pending.pop(value)))
        return tensor


class Outcome(NamedTuple):
    plan: Plan
    error: float
    kept: dict[Choice, float]  # In floats, each with the error that it would cause alone.


class Trials:
    """Runs plans on the calibration inputs. ``floats`` are the model's own answers."""

    def __init__(self, interpreter: Interpreter, planner: Planner, floats: list[Arrays]) -> None:
        self._interpreter, self._planner, self._floats = interpreter, planner, floats
        self._signatures = [name for name, _, _ in interpreter.calls]
        self.error = functools.cache(self._error)

    def own_errors(self, plan: Plan) -> dict[Value, float]:
        """By the layer's output."""
        self._interpreter.answers(each := _EachAlone(plan, self._interpreter))
        return {value: distance.error for value, distance in each.distances.items()}

    @functools.cached_property
    def random_outputs(self) -> set[tuple[str, str]]:
        again = self._interpreter.answers(Observer(), _CALLS_FOR_RANKING)
        errors = errors_of(self._signatures, self._floats, again)
        return {key for key, error in errors.items() if error > 1e-4}

    def _error(
        self, chosen: Collection[Choice], stores_rest: bool, count: int | None = None
    ) -> float:
        """That of the worst output."""
        try:
            plan = self._planner.plan(set(chosen), stores_rest)
            answers = self._interpreter.answers(_Simulation(plan), count)
        except (EndlessLoopError, UsageError):  # In floats, the model took these inputs.
            return math.inf
        errors = errors_of(self._signatures, self._floats, answers)
        return max((errors[key] for key in errors.keys() - self.random_outputs), default=0)

    def within(self, budget: float, choices: tuple[Choice, ...]) -> Outcome:
        """The fewest of the worst choices stay in floats."""
        if self.error(choices, True) <= budget:
            return Outcome(self._planner.plan(set(choices), True), self.error(choices, True), {})
        alone = {}
        for number, choice in enumerate(choices, 1):
            progress.info("trying layer %d of %d alone in int8", number, len(choices))
            alone[choice] = self.error((choice,), False, _CALLS_FOR_RANKING)
        worst = sorted(choices, key=alone.__getitem__, reverse=True)
        stores_rest = self.error((), True) <= budget / 2

        def error_without(count: int) -> float:
            progress.info("trying %d layers in floats", count)
            return self.error(tuple(worst[count:]), stores_rest)

        count = bisect.bisect(range(len(worst)), False, key=lambda n: error_without(n) <= budget)
        plan = self._planner.plan(set(worst[count:]), stores_rest)
        return Outcome(plan, error_without(count), {each: alone[each] for each in worst[:count]})
