"""Choosing among a target's pipelines by timing what they make."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tfx_passes.checking.comparison import compare
from tfx_passes.checking.interface import common_specs
from tfx_passes.checking.reference import Reference
from tfx_passes.checking.timing import latencies
from tfx_passes.errors import CheckError, RefusedError
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.given import Given
from tfx_passes.rewriting.report import PassReport, Report

# A smaller gain may be noise, and the cost model's choice also suits inputs that were not timed.
_LEAST_GAIN = 1.05


def fastest(
    manager: PassManager,
    write: Callable[[PassManager, Path], Report],
    given: Sequence[Given],
) -> tuple[PassManager, PassReport]:
    """The best of ``manager`` and its target's alternatives, and a report of the trial.

    The first alternative is the plainest, and the others must agree with it.
    """
    assert manager.target is not None
    plainest, *others = manager.target.alternatives
    trials = {plainest.summary: manager.aimed_at(plainest), "the cost model's choice": manager}
    trials |= {target.summary: manager.aimed_at(target) for target in others}
    default, notes = list(trials)[1], []
    with tempfile.TemporaryDirectory() as scratch:
        paths: dict[str, Path] = {}
        outcomes: set[str] = set()
        for number, (title, trial) in enumerate(trials.items()):
            path = Path(scratch, str(number))
            path.mkdir()
            try:
                report = write(trial, path)
                outcome = repr([entry.changes for entry in report.passes if entry.changed])
                if not paths:
                    reference = Reference(path, common_specs(path, path), given)
                elif outcome in outcomes:
                    continue
                else:
                    compare(reference, path, "tf", manager.options.tolerance).require_agreement()
            except (RefusedError, CheckError) as error:
                if not paths:
                    raise
                notes.append(f"{title}: left out, since {error}")
            else:
                outcomes.add(outcome)
                paths[title] = path
        labels = {item.label for item in given}
        calls = [call for call in reference.calls if call.origin in labels or not given]
        seconds = dict(zip(paths, map(sum, latencies(list(paths.values()), calls)), strict=True))

    usual = default if default in seconds else plainest.summary
    best = min(seconds, key=lambda title: seconds[title] / (_LEAST_GAIN if title == usual else 1))
    timed = [f"{t}: {s * 1e3:.3g} ms{' (kept)' * (t == best)}" for t, s in seconds.items()]
    if not given:
        notes.append("the calls were seeded and short; give typical ones with --inputs=FILE.npz")
    return trials[best], PassReport("tune", notes=timed + notes)
