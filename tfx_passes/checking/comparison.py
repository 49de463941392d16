"""Comparing a model with the original, output by output."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfx_passes.backends.runtime import Runtime
from tfx_passes.checking.consumers import CONSUMERS, Arrays, CarryingState, StatefulModel
from tfx_passes.checking.difference import difference, has_values, type_name
from tfx_passes.checking.edits import NO_EDITS, Edits
from tfx_passes.checking.interface import common_specs
from tfx_passes.checking.reference import Call, OutputKey, Reference, progress
from tfx_passes.errors import CheckError, UsageError, cause_of
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.rewriting.given import Inputs, read_inputs


@dataclass(frozen=True)
class OutputResult:
    """One output over all calls: it is wrong (``problem``), ``skipped``, or else it agrees."""

    signature: str
    name: str
    largest_error: float = math.nan
    problem: str | None = None
    skipped: str | None = None
    wrong_call: int | None = None  # The position of the call that shows the problem.

    @property
    def title(self) -> str:
        return f"output {self.name!r} of {self.signature!r}"


@dataclass
class Comparison:
    consumer: str
    calls: list[Call]
    outputs: list[OutputResult] = field(default_factory=list)

    @property
    def compared(self) -> list[OutputResult]:
        return [output for output in self.outputs if not output.skipped]

    def require_agreement(self) -> None:
        """Raise ``CheckError`` if an output is wrong, or if no value was compared at all."""
        if wrong := [output for output in self.outputs if output.problem]:
            more = f" ({len(wrong) - 1} more outputs differ)" if wrong[1:] else ""
            raise CheckError(f"in {self.consumer}, {wrong[0].title} {wrong[0].problem}{more}")
        if not self.compared:
            why = next((f"{o.title} {o.skipped}" for o in self.outputs), "there are no outputs")
            raise CheckError(f"no values could be compared: {why}")

    def sentences(self) -> list[str]:
        """What a comparison that passed has shown, and what it has not."""
        count, error = len(self.compared), max(output.largest_error for output in self.compared)
        outputs = "1 output agrees" if count == 1 else f"{count} outputs agree"
        calls = "1 call" if len(self.calls) == 1 else f"{len(self.calls)} calls"
        return [
            f"in {self.consumer}, {outputs} with the original in {calls}; "
            f"largest error {error:.2g}",
            *(f"not compared: {o.title} {o.skipped}" for o in self.outputs if o.skipped),
        ]


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise UsageError(f"the tolerance must be at least 0 and below 1, not {tolerance!r}")


def compare_models(
    original: Path, other: Path, inputs: Inputs | None = None, tolerance: float | None = None
) -> Comparison:
    """Run two SavedModels in TensorFlow on the same calls."""
    check_tolerance(tolerance)
    given = read_inputs(inputs)
    for path in (original, other):  # For its plain messages about damaged files.
        if checkpoint := read_saved_model(path).checkpoint:
            checkpoint.verify()
    reference = Reference(original, common_specs(original, other), given)
    return compare(reference, other, "tf", tolerance)


def compare(
    reference: Reference,
    path: Path,
    consumer: str,
    tolerance: float | None,
    edits: Edits = NO_EDITS,
) -> Comparison:
    """Run the model at ``path`` in ``consumer``, on the calls of ``reference``."""
    runtime, names = CONSUMERS[consumer], list(map(edits.present_name, reference.signatures))
    model = opened(runtime, lambda: StatefulModel(consumer, path, names))
    answers = answers_of(model, runtime, reference, edits)
    comparison = compare_answers(reference, answers, runtime, tolerance, edits)
    comparison.outputs = [
        _allowing_for_chance(output, reference, answers, runtime) for output in comparison.outputs
    ]
    return comparison


def opened(runtime: Runtime, open_model: Callable[[], CarryingState]) -> CarryingState:
    progress.info("comparing in %s", runtime.title)
    # The converters raise exceptions of every kind, the bare Exception included.
    try:
        return open_model()
    except Exception as error:
        cause = cause_of(error)
        raise CheckError(f"the model does not load in {runtime.title}: {cause}") from error


def answers_of(
    model: CarryingState,
    runtime: Runtime,
    reference: Reference,
    edits: Edits,
    count: int | None = None,
) -> list[Arrays]:
    """To the reference's calls, or the first ``count`` of them, under the original's names."""
    answers = []
    for call, expected in zip(reference.calls[:count], reference.answers, strict=False):
        try:
            if edited := edits.counterparts.get(call.signature):
                answers.append(edited.answer(model(edited.feed(call.feed), edited.name), expected))
            else:
                answers.append(model(call.feed, call.signature))
        except Exception as error:
            raise CheckError(
                f"in {runtime.title}, signature {call.signature!r} fails on {call}, which the "
                f"original accepts: {cause_of(error)}"
            ) from error
    return answers


def compare_answers(
    reference: Reference,
    answers: list[Arrays],
    runtime: Runtime,
    tolerance: float | None,
    edits: Edits,
) -> Comparison:
    comparison = Comparison(runtime.title, reference.calls)
    for key, calls in sorted(reference.positions.items()):
        if not edits.is_dropped(*key):
            comparison.outputs.append(judge(reference, key, calls, answers, runtime, tolerance))
    pairs = zip(reference.calls, answers, strict=True)
    offered = {(call.signature, name) for call, answer in pairs for name in answer}
    for key in sorted(offered - reference.positions.keys()):
        comparison.outputs.append(OutputResult(*key, skipped="is not in the original"))
    return comparison


def judge(
    reference: Reference,
    key: OutputKey,
    calls: list[int],
    answers: list[Arrays],
    runtime: Runtime,
    tolerance: float | None,
) -> OutputResult:
    """One output in some of the calls."""
    name = key[1]
    if any(name not in answers[index] for index in calls):
        return OutputResult(*key, problem="is missing")
    expected = [reference.answers[index][name] for index in calls]
    actual = [np.asarray(answers[index][name]) for index in calls]
    found = difference(expected, actual, tolerance, any_integer_width=runtime.widens_integers)
    if found.problem:
        problem = f"{found.problem}, on {reference.calls[calls[found.call]]}"
        return OutputResult(*key, found.largest_error, problem, wrong_call=calls[found.call])
    if any(map(has_values, expected)):
        return OutputResult(*key, found.largest_error)
    skipped = "is empty or NaN in every call; give inputs with --inputs=FILE.npz"
    return OutputResult(*key, skipped=skipped)


def _allowing_for_chance(
    output: OutputResult, reference: Reference, answers: list[Arrays], runtime: Runtime
) -> OutputResult:
    key, random = (output.signature, output.name), ", ".join(reference.random_ops)
    if output.wrong_call is None or not random:
        return output
    pair = (
        np.asarray(side[output.wrong_call][output.name]) for side in (reference.answers, answers)
    )
    if (
        len({(type_name(array), array.ndim) for array in pair}) == 1
        and key in reference.unrepeatable
    ):
        skipped = f"is random: the original's own runs differ; seed its {random} to compare it"
        return OutputResult(*key, skipped=skipped)
    if runtime.name == "tf":
        return output
    hint = f"; if it depends on {random}, note that each runtime has its own generator"
    return dataclasses.replace(output, problem=f"{output.problem}{hint}")
