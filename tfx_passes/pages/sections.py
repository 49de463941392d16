"""The parts of a page that show a model's outline, or two of them side by side."""

from collections.abc import Callable, Mapping
from typing import Any

from tfx_passes.pages.markup import Html, bullets, code, counted, details, dim, table, tag

Outline = Mapping[str, Any]  # See `outline.outline_of`.
_MOST_OPEN = 12
_DEEPEST = 16  # Deeper regions would leave no room on a phone.


def model_sections(outlines: Mapping[str, Outline]) -> dict[str, object]:
    """``outlines`` has one entry, or one for each of "Before" and "After"."""

    def sides(show: Callable[[Outline], object]) -> object:
        if len(outlines) == 1:
            return [show(outline) for outline in outlines.values()]
        parts = [tag("div", tag("h3", side), show(outline)) for side, outline in outlines.items()]
        return tag("div", parts, class_="sides")

    sections = {"Signatures": sides(_signatures)}
    if any(outline["blockers"] for outline in outlines.values()):
        sections["Blockers"] = sides(_targets)
    return sections | {"Loops and branches": sides(_regions), "Ops": _ops(outlines)}


def size_of(outline: Outline) -> str:
    nodes = counted(sum(outline["ops"].values()), "node")
    variables = counted(outline["variables"], "variable")
    size = f" of {outline['variable_bytes']:,} bytes" if outline["variables"] else ""
    return f"{nodes} behind the signatures, and {variables}{size}."


def _signatures(outline: Outline) -> object:
    return [
        details(
            code(name),
            table(("", "name", "type"), ((dim(side), code(k), code(t)) for side, k, t in tensors)),
            is_open=len(outline["signatures"]) <= _MOST_OPEN,
            kind="panel",
        )
        for name, tensors in outline["signatures"].items()
    ] or tag("p", "None.")


def _targets(outline: Outline) -> list[Html]:
    panels = []
    for target, groups in outline["blockers"].items():
        name = [tag("b", target), ": "]
        if not groups:
            verdict = tag("span", "nothing known blocks it", class_="good")
            panels.append(tag("p", name, verdict, class_="panel"))
            continue
        count = counted(sum(sum(group["ops"].values()) for group in groups), "blocker")
        summary = [*name, tag("span", count, class_="bad")]
        is_short = len(groups) <= _MOST_OPEN
        panels.append(details(summary, map(_obstacle, groups), is_open=is_short, kind="panel"))
    return panels


def _obstacle(group: Mapping[str, Any]) -> Html:
    remedy = group["remedy"]
    help_ = ["the pass ", code(remedy), " helps"] if remedy else tag("b", "no pass helps")
    ops = ", ".join(f"{op} {count:,}" for op, count in group["ops"].items())
    hidden = sum(group["ops"].values()) - len(group["examples"])
    return details(
        [group["what"], "; ", help_, " ", tag("small", ops)],
        bullets([code(node), dim(" in ", code(function))] for node, function in group["examples"]),
        tag("p", dim(f"and {hidden:,} more")) if hidden else None,
        kind="tree",
    )


def _regions(outline: Outline) -> object:
    """The rows come parents first, so going backwards each finds its children finished."""
    waiting: list[tuple[int, Html]] = []
    for depth, kind, name, remark in reversed(outline["regions"]):
        level, children = min(depth, _DEEPEST), []
        while waiting and waiting[-1][0] > level:
            children.append(waiting.pop()[1])
        deeper = f"; at depth {depth}" if depth > _DEEPEST else ""
        line = [tag("b", kind), " ", code(name), " ", tag("small", remark, deeper)]
        is_open = len(children) <= _MOST_OPEN
        nested = details(line, children, is_open=is_open, kind="tree")
        waiting.append((level, nested if children else tag("div", line, class_="tree")))
    more = outline["more_regions"]
    rest = [tag("p", dim(f"and {more:,} more"))] if more else []
    return [*(item for _, item in reversed(waiting)), *rest] or tag("p", "None.")


def _ops(outlines: Mapping[str, Outline]) -> Html:
    counts = [outline["ops"] for outline in outlines.values()]
    names = sorted({op for ops in counts for op in ops})
    names.sort(key=lambda op: -max(ops.get(op, 0) for ops in counts))
    rows = ((code(op), *(f"{ops.get(op, 0):,}" for ops in counts)) for op in names)
    header = ("op", *(side.lower() or "nodes" for side in outlines))
    return table(header, rows, numbers=len(counts))
