"""The check of ``convert``: the written file in its runtime, against the original."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfx_passes.backends.runtime import Arrays, Runtime
from tfx_passes.checking.comparison import (
    Comparison,
    OutputResult,
    answers_of,
    compare_answers,
    judge,
    opened,
)
from tfx_passes.checking.consumers import CarryingState
from tfx_passes.checking.difference import difference, is_inexact
from tfx_passes.checking.distributions import distribution_problem
from tfx_passes.checking.edits import Edits
from tfx_passes.checking.reference import Reference
from tfx_passes.checking.reruns import Reruns

progress = logging.getLogger("tfx_passes")

_FEWEST_SAMPLES, _MOST_SAMPLES, _SAMPLING_SECONDS = 40, 400, 10
_NUDGES = 4
_LEEWAY = 4  # The file may be this many times as far off as the nudged original.


class FileCheck:
    """An output that differs is wrong, unless chance or rounding makes the original differ too."""

    def __init__(
        self,
        reference: Reference,
        runtime: Runtime,
        open_model: Callable[[], CarryingState],
        tolerance: float | None,
        edits: Edits,
    ) -> None:
        self._reference, self._runtime = reference, runtime
        self._tolerance, self._edits = tolerance, edits
        self._model = opened(runtime, open_model)
        self._answers = answers_of(self._model, runtime, reference, edits)
        self._samples: dict[int, list[tuple[Arrays, Arrays]]] = {}
        self._remarks: list[str] = []
        self.comparison: Comparison = compare_answers(
            reference, self._answers, runtime, tolerance, edits
        )
        self.comparison.outputs = list(map(self._second_look, self.comparison.outputs))

    def sentences(self) -> list[str]:
        """What was shown and what was not. Raises ``CheckError`` if an output is wrong."""
        self.comparison.require_agreement()
        return [*self._reference.gaps, *self.comparison.sentences(), *self._remarks]

    @functools.cached_property
    def _reruns(self) -> Reruns:
        return Reruns(self._reference)

    def _second_look(self, output: OutputResult) -> OutputResult:
        key, reference = (output.signature, output.name), self._reference
        calls = list(reference.positions.get(key, ()))
        while (call := output.wrong_call) is not None:
            if reference.random_ops and self._is_random(output.name, call):
                return self._by_distribution(output, call)
            if not self._is_within_rounding(output.name, call):
                break
            why = "rounding alone changes the original's answer as much"
            calls.remove(call)
            if not calls:
                return OutputResult(*key, skipped=f"is unstable: {why}")
            self._remarks.append(f"not compared: {output.title} on {reference.calls[call]}; {why}")
            output = judge(reference, key, calls, self._answers, self._runtime, self._tolerance)
        return output

    def _sampled(self, call: int) -> list[tuple[Arrays, Arrays]]:
        """Both models' answers to one call, each time after the same calls from the first state."""
        samples, deadline = self._samples.setdefault(call, []), time.monotonic() + _SAMPLING_SECONDS
        while len(samples) < _FEWEST_SAMPLES or (
            len(samples) < _MOST_SAMPLES and time.monotonic() < deadline
        ):
            progress.info("drawing random outputs: %d", len(samples) + 1)
            self._model.restart()
            ours = answers_of(self._model, self._runtime, self._reference, self._edits, call + 1)
            samples.append((self._reruns.answers(call + 1)[call], ours[call]))
        return samples

    def _is_random(self, name: str, call: int) -> bool:
        drawn = [theirs[name] for theirs, _ in self._sampled(call)]
        return difference(drawn[1:], drawn[:-1], self._tolerance).problem is not None

    def _by_distribution(self, output: OutputResult, call: int) -> OutputResult:
        samples, where = self._sampled(call), self._reference.calls[call]
        expected, actual = (
            [np.asarray(pair[side][output.name]) for pair in samples] for side in (0, 1)
        )
        if problem := distribution_problem(expected, actual, self._tolerance):
            return dataclasses.replace(output, problem=f"{problem}, on {where}")
        if len({array.shape for array in expected}) == 1:  # Then chance does not decide its shape.
            for other in self._reference.positions[output.signature, output.name]:
                want, got = (
                    side[other][output.name] for side in (self._reference.answers, self._answers)
                )
                if np.shape(want) != np.shape(got):
                    problem = f"has shape {list(np.shape(got))}, not {list(np.shape(want))}"
                    problem += f", on {self._reference.calls[other]}"
                    return dataclasses.replace(output, problem=problem, wrong_call=other)
        self._remarks.append(
            f"not compared value by value: {output.title} is random; its distribution agrees in "
            f"{len(samples)} runs on {where}"
        )
        return OutputResult(output.signature, output.name, 0.0)

    @functools.cached_property
    def _nudged(self) -> list[list[Arrays]]:
        progress.info("seeing how much rounding changes the original")
        count = len(self._reference.calls)
        try:
            return [self._reruns.answers(count, seed) for seed in range(_NUDGES)]
        except tf.errors.OpError:  # It insists on the exact inputs, so it offers no excuse.
            return []

    def _is_within_rounding(self, name: str, call: int) -> bool:
        want, got = self._reference.answers[call][name], np.asarray(self._answers[call][name])
        if want.dtype != got.dtype:
            return False
        moves = [difference([want], [run[call][name]], 0).largest_error for run in self._nudged]
        error, move = difference([want], [got], 0).largest_error, max(moves, default=0)
        return error <= _LEEWAY * move if is_inexact(want) else move > 0
