"""What a run of passes did, for people and for programs."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfx_passes.errors import printable

FORMAT_VERSION = 1
_SHOWN_DECLINES = 5


@dataclass(frozen=True)
class Declined:
    """Something that a pass left as it was, and why."""

    node: str
    function: str
    reason: str

    def __str__(self) -> str:
        return f"{self.node!r} in {self.function!r}: {printable(self.reason)}"


@dataclass
class PassReport:
    """One run of one pass. ``changes`` counts each kind of change."""

    name: str
    changes: dict[str, int] = field(default_factory=dict)
    declined: list[Declined] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def changed(self) -> bool:
        return bool(self.changes)


@dataclass
class Report:
    """``str(report)`` is for people; ``to_json`` is stable and has everything."""

    target: str | None = None
    passes: list[PassReport] = field(default_factory=list)
    nodes_before: int = 0
    nodes_after: int = 0
    # What `check` ran and found, a sentence each.
    checks: list[str] = field(default_factory=list)
    # A SavedModel in outline, for the HTML page; None for functions and GraphDefs.
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None

    @property
    def changed(self) -> bool:
        return any(entry.changed for entry in self.passes)

    @property
    def declined(self) -> list[Declined]:
        return list(dict.fromkeys(item for entry in self.passes for item in entry.declined))

    def to_json(self) -> str:
        fields: dict[str, Any] = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        return json.dumps(fields, indent=2)

    def __str__(self) -> str:
        width = max((len(entry.name) for entry in self.passes), default=0)
        lines = []
        for entry in self.passes:
            changes = ", ".join(f"{what}: {count}" for what, count in entry.changes.items())
            lines.append(f"{entry.name:{width}}  {entry.seconds:5.2f} s  {changes or 'no change'}")
            lines += [f"    declined {item}" for item in entry.declined[:_SHOWN_DECLINES]]
            if (hidden := len(entry.declined) - _SHOWN_DECLINES) > 0:
                lines.append(f"    declined {hidden} more; the JSON report has them all")
            lines += [f"    note: {note}" for note in entry.notes]
        lines.append(f"{self.nodes_before} nodes before, {self.nodes_after} after")
        lines += [f"check: {check}" for check in self.checks]
        return "\n".join(map(printable, lines))


def columns(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
