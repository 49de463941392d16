"""Building HTML so that text stays text, and the frame that every page has."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfx_passes.errors import printable

# Should anything ever slip through, the browser still runs and fetches nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --panel: #f4f5f7; --text: #1c2026;
  --dim: #5a626e; --line: #d6dae0; --link: #0b57c2; --good: #146c36; --bad: #b3261e; }
@media (prefers-color-scheme: dark) {
  :root { --page: #15181d; --panel: #20242b; --text: #e4e7ec; --dim: #a0a8b4; --line: #39404a;
    --link: #86b6ff; --good: #74d194; --bad: #ff9c93; }
}
* { box-sizing: border-box; }
body { max-width: 68rem; margin: 0 auto; padding: 1rem 1rem 3rem; background: var(--page);
  color: var(--text); font: 1rem/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin: .5rem 0; }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem; border-bottom: 1px solid var(--line); }
h3 { font-size: 1rem; margin: .75rem 0 .25rem; }
p, ul { margin: .4rem 0; }
ul { padding-left: 1.2rem; }
a { color: var(--link); }
nav { display: flex; flex-wrap: wrap; gap: .25rem 1rem; }
code { font: .875em ui-monospace, monospace; }
table { border-collapse: collapse; margin: .25rem 0; }
th, td { padding: .2rem 1rem .2rem 0; text-align: left; vertical-align: baseline;
  border-bottom: 1px solid var(--line); }
th { color: var(--dim); font-size: .875rem; font-weight: 500; white-space: nowrap; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
details { margin: .35rem 0; }
summary { cursor: pointer; }
.panel { background: var(--panel); border-radius: .4rem; padding: .5rem .75rem; }
.tree { border-left: 2px solid var(--line); padding-left: .6rem; margin: .35rem 0; }
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr));
  gap: 0 2rem; }
.dim, small { color: var(--dim); }
small { display: block; font-size: .875rem; }
.good { color: var(--good); }
.bad { color: var(--bad); }
"""


@dataclass(frozen=True)
class Html:
    """Finished markup. Everything else that goes into a page is escaped."""

    source: str


def tag(name: str, *children: object, **attributes: str) -> Html:
    """An element. Lists and generators are flattened, and None is left out."""
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(text)}"' for key, text in attributes.items())
    return Html(f"<{name}{pairs}>{''.join(map(_source, children))}</{name}>")


def _source(child: object) -> str:
    if isinstance(child, Html):
        return child.source
    if isinstance(child, list | Iterator):
        return "".join(map(_source, child))
    return "" if child is None else html.escape(printable(str(child)))


def code(text: object) -> Html:
    return tag("code", text)


def dim(*children: object) -> Html:
    return tag("span", *children, class_="dim")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def bullets(items: Iterable[object]) -> Html | None:
    entries = [tag("li", item) for item in items]
    return tag("ul", entries) if entries else None


def details(summary: object, *children: object, is_open: bool = False, kind: str = "") -> Html:
    state = {"open": ""} if is_open else {}
    return tag("details", tag("summary", summary), *children, class_=kind, **state)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> Html:
    """The last ``numbers`` columns hold figures."""

    def line(name: str, cells: Sequence[object]) -> Html:
        first = len(cells) - numbers
        return tag(
            "tr",
            [tag(name, cell) for cell in cells[:first]],
            [tag(name, cell, class_="number") for cell in cells[first:]],
        )

    return tag("table", line("th", header), (line("td", row) for row in rows))


def page(title: str, lead: object, sections: dict[str, object]) -> str:
    """A whole document. The keys of ``sections`` are their headings."""
    anchors = {heading: heading.lower().replace(" ", "-") for heading in sections}
    body = tag(
        "body",
        tag("h1", title),
        tag("p", lead),
        tag("nav", [tag("a", heading, href=f"#{anchors[heading]}") for heading in sections]),
        [tag("section", tag("h2", h), sections[h], id=anchors[h]) for h in sections],
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{tag('title', title).source}\n<style>{_STYLE}</style></head>\n{body.source}</html>\n"
    )
