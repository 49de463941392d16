"""A model in outline, as plain data of bounded size that a report can store."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfx_passes.backends import Backend
from tfx_passes.backends.backend import served_nodes
from tfx_passes.ir import Branch, Function, Loop, Module, Node, format_type, region_of
from tfx_passes.ir.core import DIRECT_CALL
from tfx_passes.ops.tf1 import ENTERS, EXITS

Outline = dict[str, Any]
_MOST_REGIONS = 500
_MOST_EXAMPLES = 20


def outline_of(module: Module, targets: Iterable[Backend]) -> Outline:
    """What the signatures take, give and run, and what keeps that from each of ``targets``."""
    nodes = list(served_nodes(module))
    regions = regions_of(module, nodes)
    return {
        "signatures": {
            name: [
                [side, key, format_type(*value.spec)]
                for side, values in (("input", s.inputs), ("output", module.outputs_of(s)))
                for key, value in values.items()
            ]
            for name, s in module.signatures.items()
        },
        "ops": _count_ops(nodes),
        "variables": len(module.variables),
        "variable_bytes": sum(variable.value.nbytes for variable in module.variables),
        "regions": list(itertools.islice(regions, _MOST_REGIONS)),
        "more_regions": sum(1 for _ in regions),
        "blockers": {target.name: _blockers(module, target) for target in targets},
    }


def _count_ops(nodes: Iterable[Node]) -> dict[str, int]:
    return dict(Counter("(call)" if n.op == DIRECT_CALL else n.op for n in nodes).most_common())


def _blockers(module: Module, target: Backend) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for blocker in target.blockers(module):
        groups[blocker.obstacle.what, blocker.obstacle.remedy].append(blocker.node)
    return [
        {
            "what": what,
            "remedy": remedy,
            "ops": _count_ops(nodes),
            "examples": [[node.name, node.function.name] for node in nodes[:_MOST_EXAMPLES]],
        }
        for (what, remedy), nodes in groups.items()
    ]


def regions_of(module: Module, served: list[Node]) -> Iterator[list[Any]]:
    """[depth, kind, name, remark] for loops, branches and the calls around them, as a tree."""
    has_flow: set[Function] = set()

    def is_shown(node: Node) -> bool:
        is_flow = node.op == "LoopCond" or isinstance(region_of(node), Loop | Branch)
        return is_flow or not has_flow.isdisjoint(node.callees())

    shown: dict[Function, list[Node]] = defaultdict(list)
    # Callees come first, apart from the top-level graph.
    for node in sorted(served, key=lambda node: node.function is module.graph):
        if is_shown(node):
            has_flow.add(node.function)
            shown[node.function].append(node)
    pending = _in_order(module.graph, shown.pop(module.graph, []), 0)[::-1]
    while pending:
        depth, node = pending.pop()
        inner = [(f, shown.pop(f)) for f in node.callees() if f in shown]
        is_repeat = not inner and not has_flow.isdisjoint(node.callees())
        kind, remark = _describe(node)
        yield [depth, kind, node.name, remark + "; its inside is shown above" * is_repeat]
        pending += [item for f, nodes in inner for item in _in_order(f, nodes, depth + 1)][::-1]


def _in_order(function: Function, nodes: list[Node], depth: int) -> list[tuple[int, Node]]:
    """Each with its depth. TF1 loops nest by their frames."""
    if all(node.op != "LoopCond" for node in nodes):
        return [(depth, node) for node in nodes]
    frames: dict[Node, tuple[bytes, ...]] = {}
    for node in function.sorted_nodes():
        around = max(
            (frames.get(before, ()) for before in node.predecessors()), key=len, default=()
        )
        if node.op in ENTERS:
            around = (*around, node.attrs["frame_name"])
        frames[node] = around[:-1] if node.op in EXITS else around
    ordered = sorted(nodes, key=lambda node: (frames[node], node.op != "LoopCond"))
    return [(depth + len(frames[node]) - (node.op == "LoopCond"), node) for node in ordered]


def _describe(node: Node) -> tuple[str, str]:
    region = region_of(node)
    if node.op == "LoopCond":
        return "loop", "TF1 control flow"
    if isinstance(region, Loop):
        slots = range(len(region.operands))
        changing = sum(not region.is_invariant(slot) for slot in slots)
        values = f"{changing} changing and {len(slots) - changing} constant values"
        values += f" ({sum(value.dtype is tf.variant for value in region.operands)} lists)"
        return "loop", f"{values}, {len(region.body.nodes):,} nodes in the body"
    sizes = " and ".join(f"{len(callee.nodes):,}" for callee in node.callees())
    return "branch" if isinstance(region, Branch) else "call", f"{sizes} nodes"
