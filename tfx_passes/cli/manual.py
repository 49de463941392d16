"""The passes and targets, described from their docstrings.

Run as a program, this prints docs/passes.md; ``./dev docs`` puts it in place.
"""

import dataclasses
import importlib.metadata
import inspect
import textwrap
import typing
from collections.abc import Iterable
from typing import Any

from tfx_passes import catalog
from tfx_passes.backends import BACKENDS, FILE_BACKENDS, Backend
from tfx_passes.errors import UsageError, suggestion
from tfx_passes.rewriting.passes import Pass, free_form_pattern, option_name
from tfx_passes.rewriting.report import columns

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number"}


def _docstring(kind: type[Pass]) -> str:
    text = kind.__doc__ or ""
    # For want of a docstring, a dataclass gets its signature.
    is_missing = not text or text.startswith(f"{kind.__name__}(")
    return "(no description)" if is_missing else inspect.cleandoc(text)


def _summary(kind: type[Pass]) -> str:
    return " ".join(_docstring(kind).partition("\n\n")[0].split())


def _values(annotation: Any) -> str:
    choices = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return " or ".join(map(str, choices))
    kind = next(choice for choice in choices or [annotation] if choice is not type(None))
    return _TYPE_NAMES.get(kind, "text")


def _default(field: dataclasses.Field[Any]) -> str:
    if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
        return "required"
    if field.default in (None, "", (), dataclasses.MISSING):
        return "none"
    return str(field.default).lower() if isinstance(field.default, bool) else str(field.default)


def _options(kind: type[Pass]) -> list[tuple[str, str, str]]:
    """The name, values and default of each option."""
    types = typing.get_type_hints(kind)
    return [
        (pattern, "any number of pairs", "required")
        if (pattern := free_form_pattern(field))
        else (option_name(field), _values(types[field.name]), _default(field))
        for field in dataclasses.fields(kind)
    ]


def overview() -> str:
    passes = []
    for name in catalog.pass_names():
        try:
            passes.append((name, _summary(catalog.find_pass(name))))
        except UsageError as error:  # One broken plug-in must not hide the rest.
            passes.append((name, f"UNUSABLE: {error}"))
    targets = [(target.name, target.summary) for target in BACKENDS.values()]
    lines = ["Passes", *columns(passes, "  "), "", "Targets", *columns(targets, "  "), ""]
    return "\n".join([*lines, "'tfx-passes passes NAME' describes one."])


def page(name: str) -> str:
    names = catalog.pass_names()
    if name in BACKENDS and name not in names:
        target = BACKENDS[name]
        steps = [f"  {spec}" for spec in target.passes]
        return "\n".join([f"Target {name}: {target.summary}.", "", "Passes, in order", *steps])
    if name not in names:
        raise UsageError(
            f"unknown pass or target {name!r}. {suggestion(name, [*names, *BACKENDS])}"
        )
    kind = catalog.find_pass(name)
    lines = [f"{name}: {_docstring(kind)}"]
    if options := _options(kind):
        rows = [("option", "values", "default"), *options]
        lines += ["", f"Options, as in --passes='{name}{{option=value}}'", *columns(rows, "  ")]
    return "\n".join(lines)


def markdown() -> str:
    """The page for the passes that come with this package."""
    plug_ins = importlib.metadata.entry_points(group=catalog.ENTRY_POINT_GROUP).names
    kinds = [catalog.find_pass(name) for name in catalog.pass_names() if name not in plug_ins]
    lines = [
        "# Passes and targets",
        "",
        "Generated from the docstrings by `./dev docs`.",
        "`tfx-passes passes NAME` prints the same text. Options are written",
        "`name{option=value option=value}`.",
        "",
        "## Targets",
        "",
        *_table(("target", "result", "passes, in order"), map(_target_row, BACKENDS.values())),
        "## Files of convert",
        "",
        *_table(("file", "it", "passes, in order"), map(_target_row, FILE_BACKENDS.values())),
        "## Passes",
        "",
        *_table(("pass", "what it does"), ((f"[{k.name}](#{k.name})", _summary(k)) for k in kinds)),
    ]
    for kind in kinds:
        lines += [f"### {kind.name}", ""]
        for paragraph in _docstring(kind).split("\n\n"):
            is_code = all(line.startswith("  ") for line in paragraph.splitlines())
            lines += [f"```\n{textwrap.dedent(paragraph)}\n```" if is_code else paragraph, ""]
        if options := _options(kind):
            rows = [(f"`{name}`", *rest) for name, *rest in options]
            lines += _table(("option", "values", "default"), rows)
    return "\n".join(lines).rstrip() + "\n"


def _target_row(target: Backend) -> tuple[str, ...]:
    return f"`{target.name}`", target.summary, ", ".join(f"`{spec}`" for spec in target.passes)


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> list[str]:
    cells = [heading, ("---",) * len(heading), *rows]
    return [*("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in cells), ""]


if __name__ == "__main__":
    print(markdown(), end="")
