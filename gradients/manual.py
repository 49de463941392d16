"""Prints docs/gradient-table.md: ``python -m gradients.manual > docs/gradient-table.md``."""

import inspect

from gradients.limits import ABSENT, DEPARTURES
from gradients.registry import Gradient, all_gradients

_HEAD = """\
# The gradients that `install()` brings

`python -m gradients.manual` generates this page. Each heading names the module in `gradients/ops/`
whose docstrings have the formulas. For how to use them, see [gradients.md](gradients.md).
"""


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("``", "`").replace("|", "\\|")


def _table(entries: list[Gradient]) -> str:
    rows: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        summary = (inspect.getdoc(entry.formula) or "").split("\n\n")[0]
        rows.setdefault((entry.stock, summary), []).append(f"`{entry.op}`")
    lines = ["| op | what TensorFlow does | what we do |", "|---|---|---|"]
    lines += [
        f"| {', '.join(ops)} | {_cell(stock)} | {_cell(summary)} |"
        for (stock, summary), ops in rows.items()
    ]
    return "\n".join(lines)


def _reasons(title: str, table: dict[str, str]) -> str:
    rows = [
        f"| {reason} | {', '.join(f'`{op}`' for op in ops.split())} |\n"
        for reason, ops in table.items()
    ]
    return f"\n## {title}\n\n| why | ops (`*` is any letters) |\n|---|---|\n{''.join(rows)}"


def render() -> str:
    families: dict[str, list[Gradient]] = {}
    for entry in all_gradients().values():
        families.setdefault(entry.formula.__module__.rpartition(".")[2], []).append(entry)
    sections = [f"\n## {name}\n\n{_table(families[name])}\n" for name in sorted(families)]
    sections.append(_reasons("Ops that have no gradient", ABSENT))
    sections.append(_reasons("Gradients that depart from finite differences", DEPARTURES))
    return _HEAD + "".join(sections)


if __name__ == "__main__":
    print(render(), end="")
