"""Telling the user of passes that they named, and that changed nothing."""

import warnings
from collections.abc import Iterable

from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.report import Report

_NO_TRACE = "no tf.function was traced; eager code and earlier traces stay as they are"
_NOTHING_FOUND = "it found nothing that it applies to"


class IdlePasses:
    def __init__(self, passes: Iterable[Pass]) -> None:
        self._reasons = dict.fromkeys((step.name for step in passes), _NO_TRACE)

    def see(self, report: Report) -> None:
        for entry in report.passes:
            name = entry.name.partition("{")[0]
            if entry.changed:
                self._reasons.pop(name, None)
            elif self._reasons.get(name) in (_NO_TRACE, _NOTHING_FOUND):
                causes = [*(f"it declined {item}" for item in entry.declined), *entry.notes]
                self._reasons[name] = next(iter(causes), _NOTHING_FOUND)

    def warn(self) -> None:
        """Each pass is spoken of once."""
        for name, reason in self._reasons.items():
            warnings.warn(f"tfx-passes: {name} changed nothing: {reason}", stacklevel=3)
        self._reasons.clear()
