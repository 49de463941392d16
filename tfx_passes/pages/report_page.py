"""The page about a run of passes."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfx_passes.errors import UsageError
from tfx_passes.pages.markup import Html, bullets, code, counted, details, dim, page, tag
from tfx_passes.pages.sections import model_sections, size_of
from tfx_passes.rewriting.report import FORMAT_VERSION

Fields = Mapping[str, Any]
_MOST_OPEN = 8


def stored_report_page(path: Path) -> str:
    """The page for a file that ``--report`` wrote."""
    way_out = "give a SavedModel's folder, or the file that 'transform --report' wrote"
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise UsageError(
                f"{str(path)!r} is a report of format {version!r}, but this version of tfx-passes "
                f"reads format {FORMAT_VERSION}; upgrade it"
            )
        return report_page(fields, path.name)
    except OSError as error:
        raise UsageError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{str(path)!r} is not a whole report; {way_out}") from None


def report_page(fields: Fields, title: str, problems: list[str] | None = None) -> str:
    """``fields`` are those of the report's JSON. ``problems`` say what is left in the way."""
    target = ["Target ", tag("b", fields["target"]), ". "] if fields["target"] else None
    lead: list[object] = [
        target,
        f"{counted(fields['nodes_before'], 'node')} before, {fields['nodes_after']:,} after.",
    ]
    sections: dict[str, object] = {}
    if problems:
        sections["Still in the way"] = bullets(problems)
    if fields.get("before") and fields.get("after"):
        outlines = {"Before": fields["before"], "After": fields["after"]}
        lead += [[tag("small", f" {side}: {size_of(o)}")] for side, o in outlines.items()]
        sections |= model_sections(outlines)
    ops = {"Ops": sections.pop("Ops")} if "Ops" in sections else {}
    sections["Passes"] = [_pass(entry) for entry in fields["passes"]] or tag("p", "None ran.")
    if fields["checks"]:
        sections["Checks"] = bullets(fields["checks"])
    return page(title, lead, sections | ops)


def _pass(entry: Fields) -> Html:
    changes = ", ".join(f"{what}: {count:,}" for what, count in entry["changes"].items())
    declined, notes = entry["declined"], entry["notes"]
    summary = [
        tag("b", code(entry["name"])),
        " ",
        changes or dim("no change"),
        tag("span", f"; {len(declined):,} declined", class_="bad") if declined else None,
        dim(f" ({entry['seconds']:.2f} s)"),
    ]
    if not (declined or notes):
        return tag("p", summary, class_="panel")
    nodes = defaultdict(list)
    for item in declined:
        nodes[item["reason"]].append([code(item["node"]), dim(" in ", code(item["function"]))])
    reasons = [
        details(["declined: ", reason, dim(f" ({len(found):,})")], bullets(found), kind="tree")
        for reason, found in nodes.items()
    ]
    is_short = len(notes) + len(reasons) <= _MOST_OPEN
    return details(summary, bullets(notes), reasons, is_open=is_short, kind="panel")
