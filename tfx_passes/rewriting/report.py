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
    # Of `quantize-int8`: by how much each layer's result is off, if only that layer is rounded.
    errors: dict[str, float] = field(default_factory=dict)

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
    # The size of a stored model's files.
    bytes_before: int | None = None
    bytes_after: int | None = None

    @property
    def changed(self) -> bool:
        return any(entry.changed for entry in self.passes)

    @property
    def declined(self) -> list[Declined]:
        return list(dict.fromkeys(item for entry in self.passes for item in entry.declined))

    def to_json(self) -> str:
        fields: dict[str, Any] = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        for entry in fields["passes"]:
            if not entry["errors"]:
                del entry["errors"]
        return json.dumps(fields, indent=2)

    @property
    def gaps(self) -> list[str]:
        """What the check could not cover."""
        return [line for line in self.checks if line.lower().startswith("not ")]

    def __str__(self) -> str:
        lines = _pass_lines(self.passes)
        lines.append(f"{self.nodes_before} nodes before, {self.nodes_after} after")
        return "\n".join(map(printable, self._between_checks(lines)))

    def _between_checks(self, lines: list[str]) -> list[str]:
        """Whatever was not compared comes first, where nobody can miss it."""
        gaps = self.gaps
        if self.bytes_before is not None and self.bytes_after is not None:
            lines = [*lines, f"{_size(self.bytes_before)} before, {_size(self.bytes_after)} after"]
        shown = [f"check: {check}" for check in self.checks if check not in gaps]
        return [*(f"check: {gap}" for gap in gaps), *lines, *shown]


@dataclass
class FileReport(Report):
    """Of ``convert``. As text it leaves out the passes that every conversion runs."""

    usage: str = ""  # Python code that calls the file.
    shown_passes: int = 0

    def tell_first(self, step: str, notes: list[str]) -> None:
        self.passes.insert(0, PassReport(step, notes=notes))
        self.shown_passes += 1

    def show(self, entry: PassReport) -> None:
        """Have the text include a pass of the pipeline."""
        self.passes.remove(entry)
        self.passes.insert(self.shown_passes, entry)
        self.shown_passes += 1

    def __str__(self) -> str:
        lines = self._between_checks(_pass_lines(self.passes[: self.shown_passes]))
        return "\n".join(map(printable, lines))


def _pass_lines(entries: list[PassReport]) -> list[str]:
    width = max((len(entry.name) for entry in entries), default=0)
    lines = []
    for entry in entries:
        changes = ", ".join(f"{what}: {count}" for what, count in entry.changes.items())
        lines.append(f"{entry.name:{width}}  {entry.seconds:5.2f} s  {changes or 'no change'}")
        lines += [f"    declined {item}" for item in entry.declined[:_SHOWN_DECLINES]]
        if (hidden := len(entry.declined) - _SHOWN_DECLINES) > 0:
            lines.append(f"    declined {hidden} more; the JSON report has them all")
        lines += [f"    note: {note}" for note in entry.notes]
        worst = sorted(entry.errors.items(), key=lambda item: -item[1])
        lines += [f"    error {error:.2g} in {name!r}" for name, error in worst[:_SHOWN_DECLINES]]
        if (hidden := len(worst) - _SHOWN_DECLINES) > 0:
            lines.append(
                f"    smaller errors in {hidden} more layers; the JSON report has them all"
            )
    return lines


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def columns(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
