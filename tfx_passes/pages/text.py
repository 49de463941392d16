"""A description of a SavedModel for people, and of what keeps it from a target."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.variables import Uses, variable_uses
from tfx_passes.backends.backend import served_nodes
from tfx_passes.errors import RefusedError
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import Module, Node, format_type
from tfx_passes.manager import PassManager, progress
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND, is_list_op
from tfx_passes.pages.outline import Outline, outline_of, regions_of
from tfx_passes.releases.graphs import oldest_release
from tfx_passes.rewriting.report import columns

_MOST_ROWS = 40
_WIDTH = 96


def describe_model(path: Path, manager: PassManager | None = None) -> str:
    """What the signatures run, and with ``manager`` what its passes would make of that."""
    progress.info("reading %s", path)
    model = read_saved_model(path)
    module = model.module
    if model.checkpoint:
        model.checkpoint.verify()
    release, cause = oldest_release(model.meta_graph.graph_def)
    nodes = list(served_nodes(module))
    outline = outline_of(module, [manager.target] if manager and manager.target else [])
    sections = [
        _section("Signatures", len(module.signatures), _signatures(outline)),
        _ops("Ops", outline["ops"]),
        _listing("Loops", list(_loops(module, nodes))),
        _listing("Lists", columns(_lists(nodes))),
        _listing("Variables", columns(_variables(module, nodes))),
        [
            f"Oldest TensorFlow that loads it: 2.{release}"
            + (f", for {cause}" if cause else " or older")
        ],
    ]
    sections += [_blocking(*entry) for entry in outline["blockers"].items()]
    if manager:
        sections += _prospects(module, manager)
    return "\n\n".join("\n".join(section) for section in sections)


def _section(title: str, count: int, lines: Iterable[str]) -> list[str]:
    return [f"{title}: {count or 'none'}", *(f"  {line}" for line in lines)]


def _listing(title: str, lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_ROWS} more"] if lines[_MOST_ROWS:] else []
    return _section(title, len(lines), lines[:_MOST_ROWS] + more)


def _wrap(items: Iterable[str]) -> list[str]:
    text = ", ".join(item.replace(" ", "\0") for item in items)  # Keeps each item on one line.
    return [line.replace("\0", " ") for line in textwrap.wrap(text, _WIDTH)]


def _signatures(outline: Outline) -> Iterator[str]:
    for name, tensors in outline["signatures"].items():
        yield repr(name)
        yield from columns(((side, repr(key), kind) for side, key, kind in tensors), "  ")


def _ops(title: str, counts: dict[str, int]) -> list[str]:
    return _section(title, sum(counts.values()), _wrap(_counted(counts)))


def _counted(counts: dict[str, int]) -> list[str]:
    return [f"{op} {count}" for op, count in sorted(counts.items(), key=lambda c: (-c[1], c[0]))]


def _loops(module: Module, served: list[Node]) -> Iterator[str]:
    """A line for each loop, indented under the loops around it."""
    around: list[int] = []
    for depth, kind, name, remark in regions_of(module, served):
        around = [outer for outer in around if outer < depth]
        if kind == "loop":
            yield f"{'  ' * len(around)}{name!r}: {remark}"
            around.append(depth)


def _lists(nodes: list[Node]) -> Iterator[tuple[str, ...]]:
    for node in nodes:
        if node.op == "TensorArrayV3":
            dtype, shape = node.attrs["dtype"], node.attrs["element_shape"]
        elif is_list_op(node.op) and _makes_a_list(node):
            dtype, shape = node.attrs["element_dtype"], _element_shape(node)
        else:
            continue
        yield repr(node.name), node.op, f"of {format_type(dtype, shape)}"


def _makes_a_list(node: Node) -> bool:
    takes, gives = (any(v.dtype == tf.variant for v in vs) for vs in (node.inputs, node.outputs))
    return gives and not takes


def _element_shape(node: Node) -> tf.TensorShape:
    declared = node.inputs[ELEMENT_SHAPE_OPERAND[node.op]].constant()
    if declared is None or not declared.shape:
        return tf.TensorShape(None)
    return tf.TensorShape([None if size < 0 else size for size in declared.numpy().tolist()])


def _variables(module: Module, served: list[Node]) -> list[tuple[str, ...]]:
    """Those that are more than constants come first, since a long list is cut."""
    rows = []
    for variable, uses in variable_uses(module, set(served)).items():
        kind = format_type(variable.value.dtype, tf.TensorShape(variable.value.shape))
        rows.append((repr(variable.name), kind, _usage(uses)))
    order = ("written", "escapes", "only read", "unused")
    return sorted(rows, key=lambda row: order.index(row[2].partition(":")[0]))


def _usage(uses: Uses) -> str:
    if uses.escapes:
        return f"escapes: {uses.escapes[0][1]}"
    return "written" if uses.writes else "only read" if uses.reads else "unused"


def _prospects(module: Module, manager: PassManager) -> list[list[str]]:
    """What is left once the passes have run on a copy in memory."""
    try:
        report = manager.attempt(module)
    except RefusedError as error:
        return [["After the passes: refused", f"  {error}"]]
    target, sections = manager.target, [_ops("Ops after the passes", outline_of(module, [])["ops"])]
    if target and (problems := target.explain(module, report)):
        sections.append(_listing(f"Still blocking {target.name} after the passes", problems))
    elif target:
        verdict = f"Nothing known would block {target.name} after the passes"
        sections.append([f"{verdict}; 'transform --check' runs the result."])
    return sections


def _blocking(target: str, groups: list[dict[str, Any]]) -> list[str]:
    lines = []
    for group in groups:
        remedy = f"the pass {group['remedy']} helps" if group["remedy"] else "no pass helps"
        ops = _wrap([*_counted(group["ops"]), f"such as {group['examples'][0][0]!r}"])
        lines += [f"{group['what']}; {remedy}", *(f"  {line}" for line in ops)]
    return _section(f"Blocking {target}", sum(sum(g["ops"].values()) for g in groups), lines)
