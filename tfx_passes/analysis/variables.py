"""Everything that happens to each variable of a module."""

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, forwarded_handle, is_handle, resource_root
from tfx_passes.ir import Module, Node, Region, Value, Variable, region_of
from tfx_passes.ops import traits
from tfx_passes.ops.state import TABLE_DECLARATIONS, VARIABLE_DECLARATIONS

# The shared name that asks TensorFlow for a new resource every time.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
# Each of these gives a resource of its own, unless two share a name.
_NAMED_SOURCES = VARIABLE_DECLARATIONS | TABLE_DECLARATIONS | traits.FEEDS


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
    roots = [variable.handle for variable in module.variables]
    found = handle_uses(module, roots, top_level, Effects())
    return {variable: found[variable.handle] for variable in module.variables}


def handle_uses(
    module: Module, roots: Sequence[Value], top_level: Collection[Node], effects: Effects
) -> dict[Value, Uses]:
    """Follow handles from the given nodes of their own function into every callee."""
    follower = _Follower(top_level, effects)
    found = {root: follower.follow(root) for root in roots}
    declarations = [root for root in roots if root.node.op in VARIABLE_DECLARATIONS]
    declared = Counter(
        _shared_name(node)
        for function in (module.functions() if declarations else ())
        for node in function.nodes
        if node.op in VARIABLE_DECLARATIONS
    )
    for root in declarations:
        if declared[_shared_name(root.node)] > 1:
            found[root].escapes.append((root.node, "another node opens it by the same shared_name"))
    return found


def may_alias(handles: Sequence[Value], calls: CallGraph) -> bool:
    """Whether two of these handles of one function can name the same resource."""
    if len(handles) < 2:
        return False
    roots = [resource_root(handle) for handle in handles]
    function = roots[0].node.function
    slots = [slot for slot, param in enumerate(function.params) if param in roots]
    others = [root.node for root in roots if root.node in function.nodes]
    if not all(node.op in _NAMED_SOURCES for node in others):
        return True
    if len(slots) + len(set(map(_shared_name, others))) < len(roots) or (slots and others):
        return True
    for region in map(region_of, calls.sites[function] if slots else ()):
        if region is None or _mixes_handles(region):
            return True
        if may_alias([region.operands[slot] for slot in slots], calls):
            return True
    return False


def _shared_name(node: Node) -> object:
    name = node.attrs.get("shared_name")
    return (node.attrs["container"], name) if name and name != _ANONYMOUS else node


class _Follower:
    """Follows many handles, looking only once at a region that hundreds of them pass through."""

    def __init__(self, top_level: Collection[Node], effects: Effects) -> None:
        self._top_level, self._effects = top_level, effects
        self._outputs_by_root = functools.cache(_outputs_by_root)
        self._slots_by_operand = functools.cache(_slots_by_operand)
        self._mixes_handles = functools.cache(_mixes_handles)

    def follow(self, root: Value) -> Uses:
        uses, pending, graph = Uses(), [root], root.node.function
        while pending:
            handle = pending.pop()
            if handle in uses.handles:
                continue
            uses.handles[handle] = None
            for node in handle.users:
                if node is graph.exit and handle.is_ref:
                    uses.reads.append(node)
                elif node is graph.exit:
                    uses.escapes.append((node, f"its handle is a result of {graph.name!r}"))
                elif node is not node.function.exit and (
                    node.function is not graph or node in self._top_level
                ):
                    pending += self._visit(node, handle, uses)
        return uses

    def _visit(self, node: Node, handle: Value, uses: Uses) -> list[Value]:
        """Record what ``node`` does with ``handle``; return the further names that it gives it."""
        root = resource_root(handle)
        aliases = self._outputs_by_root(node).get(root, [])
        region = region_of(node)
        if region and not handle.is_ref:
            uses.regions.append(region)
            if self._mixes_handles(region):
                uses.escapes.append((node, f"{node.name!r} chooses among handles at run time"))
            slots = self._slots_by_operand(region).get(handle, [])
            return aliases + [f.params[slot] for f in region.functions for slot in slots]
        effect = self._effects.of(node)
        if root in effect.escapes:
            uses.escapes.append((node, f"{node.op} node {node.name!r} may do anything with it"))
        elif root in effect.writes:
            uses.writes.append(node)
        elif root in effect.reads:
            uses.reads.append(node)
        return aliases


def _outputs_by_root(node: Node) -> dict[Value, list[Value]]:
    found: dict[Value, list[Value]] = {}
    for value in filter(is_handle, node.outputs):
        found.setdefault(resource_root(value), []).append(value)
    return found


def _slots_by_operand(region: Region) -> dict[Value, list[int]]:
    found: dict[Value, list[int]] = {}
    for slot, operand in enumerate(region.operands):
        found.setdefault(operand, []).append(slot)
    return found


def _mixes_handles(region: Region) -> bool:
    outputs = filter(is_handle, region.node.outputs)
    return any(forwarded_handle(region, output.index) is None for output in outputs)
