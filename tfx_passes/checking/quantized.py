"""The check of a quantized file, which is off by design: it measures how far."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tfx_passes.backends.runtime import Arrays, Run, Runtime
from tfx_passes.checking.comparison import answers_of, opened
from tfx_passes.checking.consumers import CarryingState
from tfx_passes.checking.edits import Edits
from tfx_passes.checking.reference import Reference
from tfx_passes.errors import CheckError
from tfx_passes.int8.errors import errors_of
from tfx_passes.ops.grids import Grid

Grids = tuple[dict[str, Grid], dict[str, Grid]]  # Of a signature's int8 inputs and outputs.
# A runtime's kernels round in other ways than the imitation that chose the layers.
_LEEWAY, _ROUNDING = 1.5, 1e-4


def taking_floats(runtime: Runtime, grids: Mapping[str, Grids]) -> Runtime:
    """The runtime, with int8 inputs and outputs converted for it."""

    def wrapped(name: str, run: Run) -> Run:
        def call(feed: Arrays) -> Arrays:
            inputs, outputs = grids[name]
            answer = run(feed | {key: grid.integers(feed[key]) for key, grid in inputs.items()})
            return answer | {key: grid.floats(answer[key]) for key, grid in outputs.items()}

        return call

    def open_file(file: Path, names: Sequence[str]) -> list[Run]:
        return list(map(wrapped, names, runtime.open(file, names)))

    return dataclasses.replace(runtime, open=open_file)


def measure(
    reference: Reference,
    runtime: Runtime,
    open_model: Callable[[], CarryingState],
    max_error: float,
    edits: Edits,
) -> list[str]:
    """Raise ``CheckError`` if an output is too far off on the user's inputs.

    Seeded calls count only for a signature without any. Otherwise they just have to run.
    """
    answers = answers_of(opened(runtime, open_model), runtime, reference, edits)
    real = {call.signature for call in reference.calls[: reference.given]}
    counted = [
        number
        for number, call in enumerate(reference.calls)
        if number < reference.given or call.signature not in real
    ]
    names = [reference.calls[number].signature for number in counted]
    sides = ([side[number] for number in counted] for side in (reference.answers, answers))
    sentences = []
    for (signature, name), error in errors_of(names, *sides).items():
        title = f"output {name!r} of {signature!r}"
        calls = f"{names.count(signature)} {'given' if signature in real else 'seeded'} calls"
        found = f"in {runtime.title}, {title} has an error of {error:.2g} on {calls}"
        if (signature, name) in reference.unrepeatable:
            sentences.append(f"not compared: {title} is random")
        elif error <= _LEEWAY * max_error + _ROUNDING:
            sentences.append(found)
        else:
            way_out = (
                "" if signature in real else "give --inputs, so that layers can stay in floats, or "
            )
            raise CheckError(f"{found}; {way_out}allow that with --max-error")
    if all(sentence.startswith("not ") for sentence in sentences):
        raise CheckError("no values could be compared; add --no-check to write the file anyway")
    return [*reference.gaps, *sentences]
