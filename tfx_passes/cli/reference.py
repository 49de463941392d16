"""Prints docs/api.md from the docstrings; ``./dev docs`` puts it in place."""

import importlib
import inspect
import re
from typing import Any

_MODULES = (
    *("tfx_passes", "tfx_passes.hooks", "gradients", "controlflow"),
    *("tfx_passes.testing", "tfx_passes.rules", "tfx_passes.ir"),
)


def markdown() -> str:
    parts = ["# Python API", "Generated from the docstrings by `./dev docs`."]
    for module in map(importlib.import_module, _MODULES):
        parts += [f"## `{module.__name__}`", _text(module)]
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            thing = getattr(module, name)
            parts += [f"### `{name}{_parameters(thing)}`", _text(thing)]
            if inspect.isclass(thing):
                parts.append("\n".join(_members(thing)))
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(kind: type) -> list[str]:
    lines = []
    for name, member in vars(kind).items():
        is_described = isinstance(member, property) or inspect.isroutine(member)
        if is_described and not name.startswith("_") and (text := _text(getattr(kind, name))):
            lines.append(f"- `{name}{_parameters(getattr(kind, name))}`: {' '.join(text.split())}")
    return lines


def _parameters(thing: Any) -> str:
    """As they are written in a call, without the types."""
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if not callable(thing) or is_error:
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("<factory>", "...")


def _text(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    if inspect.isclass(thing) and text.startswith(f"{thing.__name__}("):
        return ""  # For want of a docstring, a dataclass gets its signature.
    return re.sub(r"``(.+?)``", r"`\1`", text)


if __name__ == "__main__":
    print(markdown(), end="")
