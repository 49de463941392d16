"""Comparing a model with the original, output by output."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfx_passes.checking.consumers import CONSUMERS, Arrays, StatefulModel
from tfx_passes.checking.difference import difference, has_values, type_name
from tfx_passes.checking.edits import NO_EDITS, Edits
from tfx_passes.checking.given import Inputs, read_inputs
from tfx_passes.checking.interface import common_specs
from tfx_passes.checking.reference import Call, OutputKey, Reference, progress
from tfx_passes.errors import CheckError, UsageError, cause_of
from tfx_passes.formats.saved_model.model import read_saved_model


@dataclass(frozen=True)
class OutputResult:
    """One output over all calls: it is wrong (``problem``), ``skipped``, or else it agrees."""

    signature: str
    name: str
    largest_error: float = math.nan
    problem: str | None = None
    skipped: str | None = None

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
    answers = _run(reference, path, consumer, edits)
    comparison = Comparison(CONSUMERS[consumer].title, reference.calls)
    for key in sorted(reference.positions):
        if not edits.is_dropped(*key):
            comparison.outputs.append(_judge(reference, key, answers, consumer, tolerance))
    pairs = zip(reference.calls, answers, strict=True)
    offered = {(call.signature, name) for call, answer in pairs for name in answer}
    for key in sorted(offered - reference.positions.keys()):
        comparison.outputs.append(OutputResult(*key, skipped="is not in the original"))
    return comparison


def _run(reference: Reference, path: Path, consumer: str, edits: Edits) -> list[Arrays]:
    title = CONSUMERS[consumer].title
    progress.info("comparing in %s", title)
    # The converters raise exceptions of every kind, the bare Exception included.
    try:
        model = StatefulModel(consumer, path, list(map(edits.present_name, reference.signatures)))
    except Exception as error:
        raise CheckError(f"the model does not load in {title}: {cause_of(error)}") from error
    answers = []
    for call, expected in zip(reference.calls, reference.answers, strict=True):
        try:
            if edited := edits.counterparts.get(call.signature):
                answers.append(edited.answer(model(edited.feed(call.feed), edited.name), expected))
            else:
                answers.append(model(call.feed, call.signature))
        except Exception as error:
            raise CheckError(
                f"in {title}, signature {call.signature!r} fails on {call}, which the original "
                f"accepts: {cause_of(error)}"
            ) from error
    return answers


def _judge(
    reference: Reference,
    key: OutputKey,
    answers: list[Arrays],
    consumer: str,
    tolerance: float | None,
) -> OutputResult:
    name, calls = key[1], reference.positions[key]
    if any(name not in answers[index] for index in calls):
        return OutputResult(*key, problem="is missing")
    expected = [reference.answers[index][name] for index in calls]
    actual = [np.asarray(answers[index][name]) for index in calls]
    # tf2onnx widens some integer results, since ONNX has many ops for int64 only.
    found = difference(
        expected, actual, tolerance, any_integer_width=CONSUMERS[consumer].widens_integers
    )
    if not found.problem:
        if any(map(has_values, expected)):
            return OutputResult(*key, found.largest_error)
        skipped = "is empty or NaN in every call; give inputs with --inputs=FILE.npz"
        return OutputResult(*key, skipped=skipped)

    random = ", ".join(reference.random_ops)
    is_alike = (type_name(expected[0]), expected[0].ndim) == (type_name(actual[0]), actual[0].ndim)
    if is_alike and key in reference.unrepeatable:
        skipped = f"is random: the original's own runs differ; seed its {random} to compare it"
        return OutputResult(*key, skipped=skipped)
    problem = f"{found.problem}, on {reference.calls[calls[found.call]]}"
    if random and consumer != "tf":
        problem += f"; if it depends on {random}, note that each runtime has its own generator"
    return OutputResult(*key, found.largest_error, problem)
