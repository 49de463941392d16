"""Draws docs/speed.svg from the tables in docs/benchmarks.md."""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[1] / "docs"
# Each bar: what it shows, its peer, and the section, row and column of its figure.
BARS = [
    ("1,000-row list loop in LiteRT", "the stock converter", "Lowered lists", "1,000 rows", 3),
    ("freezing ResNet50", "TensorFlow's own", "Freezing", "CPU time", 3),
    ("map_fn after target tf", "the model as saved", "Faster loops", "`map_fn`", 2),
    ("LSTM after fuse-lstm", "the model as saved", "Faster loops", "LSTM |", 3),
    ("GRU after target tf", "the model as saved", "Faster loops", "GRU |", 2),
    ("LSTM in LiteRT", "LiteRT's fused op", "Recurrent layers", "LSTM |", 2),
    ("GRU in onnxruntime", "ONNX's bare GRU op", "Recurrent layers", "GRU |", 1),
]
WIDTH, ROW, PEERS, ONE, DECADE = 760, 28, 220, 400, 150  # In pixels. Bars start at 1x.


def figure(page: str, section: str, row: str, column: int) -> float:
    lines = page.split(f"\n## {section}\n")[1].splitlines()
    cells = next(line for line in lines if line.startswith(f"| {row}")).split("|")[1:]
    return float(re.search(r"[\d.]+", cells[column])[0])


def chart() -> str:
    page, bottom = (DOCS / "benchmarks.md").read_text("utf-8"), ROW * (len(BARS) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + ROW}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{PEERS}" y="18" font-weight="bold">against</text>',
        f'<text x="{ONE}" y="18" font-weight="bold">times as fast, on a logarithmic scale</text>',
    ]
    for power in range(3):
        x = ONE + power * DECADE
        parts.append(f'<path d="M{x} {ROW}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{10**power}</text>')
    for number, (title, peer, *place) in enumerate(BARS, 1):
        ratio, y = figure(page, *place), number * ROW + 19
        length = round(DECADE * math.log10(ratio))
        parts += [
            f'<text x="8" y="{y}">{escape(title)}</text>',
            f'<text x="{PEERS}" y="{y}" fill="#666">{escape(peer)}</text>',
            f'<path d="M{ONE} {y - 5}h{length}" stroke="#2a6fb0" stroke-width="18"/>',
            f'<text x="{ONE + max(length, 0) + 6}" y="{y}">{ratio:g}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), "utf-8")
