"""Whether a ``.tflite`` file, read back into TensorFlow, computes what it does in LiteRT.

Every other comparison takes the model that was read for the original, so this comes first.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfx_passes.backends.tflite.runtime import LITERT_ON_FILE
from tfx_passes.checking.comparison import answers_of
from tfx_passes.checking.consumers import open_file, serving_meta_graph
from tfx_passes.checking.edits import NO_EDITS
from tfx_passes.checking.files import FileCheck
from tfx_passes.checking.interface import input_specs
from tfx_passes.checking.reference import Reference
from tfx_passes.errors import CheckError, cause_of
from tfx_passes.formats.sources import format_of
from tfx_passes.formats.tflite.file import TfliteFile, entries_of, is_quantized
from tfx_passes.formats.tflite.flatbuffer import Flatbuffer
from tfx_passes.formats.tflite.numbers import meaning
from tfx_passes.int8.errors import Distance
from tfx_passes.rewriting.given import Arrays, Given

# An output of a quantized file may be this many steps off, or else have this relative error.
_STEPS, _ERROR = 4, 0.1


def check_reading(
    file: Path, folder: Path, given: Sequence[Given], tolerance: float | None
) -> list[str]:
    """What was shown of ``folder``, which was read from ``file``. Other kinds need no check."""
    if not isinstance(format_of(file), TfliteFile):
        return []
    specs, definitions = input_specs(folder), serving_meta_graph(folder).signature_def
    fitting = [g for g in given if any(g.arrays.keys() == each.keys() for each in specs.values())]
    reference, flatbuffer = Reference(folder, specs, fitting), Flatbuffer(file.read_bytes())
    inputs = {name: definitions[name].inputs for name in specs}
    try:
        model = open_file(LITERT_ON_FILE, file, inputs)
        answers = answers_of(model, LITERT_ON_FILE, reference, NO_EDITS)
    except (CheckError, RuntimeError, ValueError) as error:
        cause = cause_of(error.__cause__ or error)
        return [f"not compared with LiteRT, which cannot run {file.name!r}: {cause}"]
    try:
        if is_quantized(flatbuffer):
            found = _compare_quantized(flatbuffer, reference, answers)
        else:
            reopened = open_file(LITERT_ON_FILE, file, inputs)
            check = FileCheck(reference, LITERT_ON_FILE, lambda: reopened, tolerance, NO_EDITS)
            check.sentences()
            found = f"largest error {max(o.largest_error for o in check.comparison.compared):.2g}"
    except CheckError as error:
        raise CheckError(f"{file.name!r} differs from what was read from it: {error}") from error
    return [f"as read into TensorFlow, {file.name!r} agrees with LiteRT; {found}"]


def _compare_quantized(file: Flatbuffer, reference: Reference, answers: list[Arrays]) -> str:
    entries, errors = entries_of(file), [0.0]
    for (signature, name), calls in reference.positions.items():
        slot, distance, is_near = entries[signature].outputs[name], Distance(), True
        for call in calls:
            want, got = (np.asarray(side[call][name]) for side in (answers, reference.answers))
            distance.add(meaning(want, slot), meaning(got, slot))
            is_near &= bool(slot.scaling) and np.allclose(want * 1.0, got * 1.0, 0, _STEPS)
        if (signature, name) in reference.unrepeatable:
            continue
        if distance.error > _ERROR and not is_near:
            raise CheckError(f"output {name!r} has a relative error of {distance.error:.2g}")
        errors.append(distance.error)
    return f"relative error {max(errors):.2g}"
