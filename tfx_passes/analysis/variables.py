"""Everything that happens to each variable of a module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from tfx_passes.analysis import op_facts
from tfx_passes.analysis.effects import Effects, is_handle, resource_root
from tfx_passes.ir import Function, Loop, Module, Node, Region, Value, Variable, region_of


@dataclass
class Uses:
    """The nodes, at any depth, that touch one variable."""

    reads: list[Node] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)
    # Nodes with which the handle goes out of sight, each with the reason.
    escapes: list[tuple[Node, str]] = field(default_factory=list)
    # Every value that is this variable's handle, and the regions that it is passed to.
    handles: dict[Value, None] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)


def variable_uses(module: Module, top_level: Collection[Node]) -> dict[Variable, Uses]:
    """Follow each variable from the given top-level nodes into every function."""
    effects = Effects(module)
    declared = Counter(
        _shared_name(node)
        for function in module.functions()
        for node in function.nodes
        if node.op in op_facts.VARIABLE_DECLARATIONS
    )
    found = {}
    for variable in module.variables:
        uses = found[variable] = _follow(variable.handle, module.graph, top_level, effects)
        node = variable.handle.node
        if node.op in op_facts.VARIABLE_DECLARATIONS and declared[_shared_name(node)] > 1:
            uses.escapes.append((node, "another node opens it by the same shared_name"))
    return found


def _shared_name(node: Node) -> object:
    name = node.attrs["shared_name"]
    return (node.attrs["container"], name) if name else node


def _follow(root: Value, graph: Function, top_level: Collection[Node], effects: Effects) -> Uses:
    uses, pending = Uses(), [root]
    while pending:
        handle = pending.pop()
        if handle in uses.handles:
            continue
        uses.handles[handle] = None
        for node in handle.users:
            if node is graph.exit and handle.is_ref:
                uses.reads.append(node)
            elif node is graph.exit:
                uses.escapes.append((node, "its handle is an output of the model"))
            elif node is not node.function.exit and (
                node.function is not graph or node in top_level
            ):
                pending += _visit(node, handle, uses, effects)
    return uses


def _visit(node: Node, handle: Value, uses: Uses, effects: Effects) -> list[Value]:
    """Record what ``node`` does with ``handle``; return the further names that it gives it."""
    root = resource_root(handle)
    aliases = [v for v in node.outputs if is_handle(v) and resource_root(v) is root]
    region = region_of(node)
    if region and not handle.is_ref:
        uses.regions.append(region)
        slots = [slot for slot, operand in enumerate(region.operands) if operand is handle]
        if _mixes_handles(region, slots):
            uses.escapes.append((node, f"{node.name!r} chooses among handles at run time"))
        return aliases + [function.params[slot] for function in region.functions for slot in slots]
    effect = effects.of(node)
    if root in effect.escapes:
        uses.escapes.append((node, f"{node.op} node {node.name!r} may do anything with it"))
    elif root in effect.writes and not _is_only_an_argument(node, handle):
        uses.writes.append(node)
    elif root in effect.reads:
        uses.reads.append(node)
    return aliases


def _is_only_an_argument(node: Node, handle: Value) -> bool:
    """Whether a TF1 assignment reads this reference and writes to another."""
    return handle.is_ref and node.op.startswith("Assign") and node.inputs[0] is not handle


def _mixes_handles(region: Region, slots: list[int]) -> bool:
    if isinstance(region, Loop) and not all(map(region.is_invariant, slots)):
        return True
    return any(
        is_handle(output) and region.forwarded_operand(output.index) is None
        for output in region.node.outputs
    )
