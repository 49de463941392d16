"""A description of a SavedModel for people, and of what keeps it from a target."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

from tfx_passes.analysis.variables import Uses, variable_uses
from tfx_passes.backends.backend import Blocker, Obstacle, served_nodes
from tfx_passes.errors import RefusedError
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import Function, Loop, Module, Node, format_type, region_of
from tfx_passes.ir.core import DIRECT_CALL
from tfx_passes.manager import PassManager, progress
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND, is_list_op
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
    nodes = list(served_nodes(module))
    sections = [
        _section("Signatures", len(module.signatures), _signatures(module)),
        _section("Ops", len(nodes), _wrap(_count_ops(nodes))),
        _listing("Loops", list(_loops(module.graph, nodes))),
        _listing("Lists", columns(_lists(nodes))),
        _listing("Variables", columns(_variables(module, nodes))),
    ]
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


def _signatures(module: Module) -> Iterator[str]:
    for name, signature in module.signatures.items():
        yield repr(name)
        sides = (("input", signature.inputs), ("output", module.outputs_of(signature)))
        yield from columns(
            ((side, repr(k), format_type(*v.spec)) for side, vs in sides for k, v in vs.items()),
            "  ",
        )


def _count_ops(nodes: Iterable[Node]) -> list[str]:
    counts = Counter("(call)" if node.op == DIRECT_CALL else node.op for node in nodes)
    return [f"{op} {count}" for op, count in sorted(counts.items(), key=lambda c: (-c[1], c[0]))]


def _loops(graph: Function, served: list[Node]) -> Iterator[str]:
    """A line for each loop, indented under the loops around it. A shared function shows once."""
    is_served, seen = set(served), set()
    pending = [_with_depths(graph, 0)]
    while pending:
        node, depth = next(pending[-1], (None, 0))
        if node is None:
            pending.pop()
        elif node in is_served:
            loop = region_of(node)
            if node.op == "LoopCond":
                yield f"{'  ' * (depth - 1)}TF1 loop {node.name!r}"
            elif isinstance(loop, Loop):
                yield f"{'  ' * depth}{_describe_loop(loop)}"
                depth += 1
            callees = [callee for callee in node.callees() if callee not in seen]
            seen.update(callees)
            pending += [_with_depths(callee, depth) for callee in reversed(callees)]


def _with_depths(function: Function, outside: int) -> Iterator[tuple[Node, int]]:
    """The nodes, each with the number of loops around it; TF1 loops count by their frames."""
    depths: dict[Node, int] = {}
    for node in function.sorted_nodes():
        depth = max(
            (depths.get(before, outside) for before in node.predecessors()), default=outside
        )
        depths[node] = depth + node.op.endswith("Enter") - node.op.endswith("Exit")
        yield node, depths[node]


def _describe_loop(loop: Loop) -> str:
    slots = range(len(loop.operands))
    changing = sum(not loop.is_invariant(slot) for slot in slots)
    lists = sum(operand.dtype == tf.variant for operand in loop.operands)
    return (
        f"{loop.node.name!r}: {changing} changing and {len(slots) - changing} constant values "
        f"({lists} lists), {len(loop.body.nodes)} nodes in the body"
    )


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
    """What blocks the target now, and what is left once the passes have run on a copy in memory."""
    target, sections = manager.target, []
    if target:
        blockers = target.blockers(module)
        sections.append(_section(f"Blocking {target.name}", len(blockers), _blocking(blockers)))
    try:
        report = manager.attempt(module)
    except RefusedError as error:
        return [*sections, ["After the passes: refused", f"  {error}"]]
    nodes = list(served_nodes(module))
    sections.append(_section("Ops after the passes", len(nodes), _wrap(_count_ops(nodes))))
    if target and (problems := target.explain(module, report)):
        sections.append(_listing(f"Still blocking {target.name} after the passes", problems))
    elif target:
        verdict = f"Nothing known would block {target.name} after the passes"
        sections.append([f"{verdict}; 'transform --check' runs the result."])
    return sections


def _blocking(blockers: list[Blocker]) -> Iterator[str]:
    groups: dict[Obstacle, list[Node]] = {}
    for blocker in blockers:
        groups.setdefault(blocker.obstacle, []).append(blocker.node)
    for obstacle, nodes in groups.items():
        remedy = f"the pass {obstacle.remedy} helps" if obstacle.remedy else "no pass helps"
        yield f"{obstacle.what}; {remedy}"
        yield from (
            f"  {line}" for line in _wrap([*_count_ops(nodes), f"such as {nodes[0].name!r}"])
        )
