"""The ``check`` of ``transform_saved_model``."""

from collections.abc import Sequence
from pathlib import Path

from tfx_passes.backends import BACKENDS
from tfx_passes.backends.tensorflow.runtime import TENSORFLOW
from tfx_passes.checking.comparison import compare
from tfx_passes.checking.edits import NO_EDITS, Edits
from tfx_passes.checking.interface import common_specs
from tfx_passes.checking.reference import Reference
from tfx_passes.rewriting.given import Given
from tfx_passes.rewriting.options import Options


def check_output(
    source: Path,
    output: Path,
    target: str | None,
    given: Sequence[Given],
    tolerance: float | None,
    edits: Edits = NO_EDITS,
) -> list[str]:
    """Compare in TensorFlow, then in the target's consumer. Say what was shown, or raise."""
    reference = Reference(source, common_specs(source, output, edits), given)
    sentences = []
    runtimes = [TENSORFLOW, BACKENDS[target].runtime] if target else [TENSORFLOW]
    for runtime in dict.fromkeys(runtimes):
        name = runtime.name
        if missing := runtime.missing_modules():
            sentences.append(
                f"NOT run in {runtime.title}: {' and '.join(missing)} cannot be imported; "
                f"install this package with its [{name}] extra"
            )
        else:
            comparison = compare(reference, output, name, tolerance, edits)
            comparison.require_agreement()
            sentences += comparison.sentences()
    sentences += [f"not compared: signature {name!r} {why}" for name, why in edits.left_out.items()]
    return list(dict.fromkeys(sentences))


def failure_message(error: object, options: Options, edits: Edits) -> str:
    message = f"the check failed, so nothing was written: {error}"
    if options.capacity:
        message += f"; if the calls exceed capacity {options.capacity}, give other --inputs"
    if edits.departures and not options.quantize:
        message += f"; a pass changes results on purpose, so set --tolerance: {edits.departures[0]}"
    return message
