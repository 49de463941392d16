"""The ``lift-resources`` pass."""

import functools
from collections import defaultdict
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_handle, is_token, resource_root
from tfx_passes.analysis.variables import Uses, handle_uses, may_alias
from tfx_passes.ir import Builder, Call, Function, Module, Node, Value, region_of, regions_in
from tfx_passes.ir.module import callees_first
from tfx_passes.ops import traits
from tfx_passes.ops.state import INITIALIZATION_TESTS, is_blind_to_variables, is_variable_op
from tfx_passes.passes.resources import obstacles
from tfx_passes.passes.resources.forwarding import Cell, Forwarder, History, content_of
from tfx_passes.passes.resources.prepare import Preparer
from tfx_passes.passes.resources.schedule import Lanes, lanes_of, schedule
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_GRADIENT_NOTE = "the gradient for a written variable comes only from reads before its first write"


@dataclass(frozen=True)
class LiftResources(Pass):
    """Read each variable once and write it at most once, outside all loops, branches and calls.

        while i < n: v += x        ->    a = read(v)
        y = read(v)                      while i < n: a = a + x
                                         write(v, a); y = a

    Other effects keep their order, and a write still waits for all that it waited for. So if an
    assertion fails between two writes, neither happens. No other thread may use the variable
    while the function runs. The gradient for a written variable comes from the reads before its
    first write only; all other gradients stay.
    """

    name = "lift-resources"

    def run(self, module: Module, context: Context) -> None:
        editable = structured_functions(module, context)
        for function in _entry_functions(module):
            if function in editable:
                _lift(_Entry(module, function), context)


def _entry_functions(module: Module) -> list[Function]:
    """Those that the outside calls. A top-level graph of calls only wires up the signatures."""
    regions = regions_in(module.graph)
    if module.signatures_only and regions and all(isinstance(r, Call) for r in regions):
        users = (user for variable in module.variables for user in variable.handle.users)
        if all(user.callees() for user in users):
            return list(dict.fromkeys(f for region in regions for f in region.functions))
    return [function for function in module.roots() if function not in module.gradients.values()]


class _Entry:
    """An entry function, as it is when this is made."""

    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function, self.effects = module, function, Effects()
        self.effect_of = functools.cache(self.effects.of)
        self.lanes = _lanes(module, function)
        running = [node for node in function.nodes if not self.lanes or self.lanes.get(node, 0) & 1]
        sources = [*function.params, *(v for node in running for v in node.outputs)]
        roots = [value for value in sources if is_handle(value) and resource_root(value) is value]
        uses = handle_uses(module, roots, set(running), self.effects)
        self.uses = {root: uses[root] for root in roots if _is_variable(root, uses[root])}
        self.unfollowable = obstacles.unfollowable(module, self.uses, reducing=False)
        self.outsiders = [node for node in running if self.uses and self._lets_others_in(node)]
        order = schedule(function, self.effects, self.lanes, set(self.outsiders))
        self.order = [node for node in order if not self.lanes or self.lanes.get(node, 0) & 1]
        self.position = {node: index for index, node in enumerate(self.order)}

    def _lets_others_in(self, node: Node) -> bool:
        """Whether code that has other handles to the variables may run: Python, say."""
        inner = (n for function in callees_first(node.callees()) for n in function.nodes)
        return any(
            self.effects.of(n).opaque
            and not (is_blind_to_variables(n.op) or is_token(n) or region_of(n))
            for n in (node, *inner)
        )

    def accesses(self, root: Value) -> list[Node]:
        """The function's own nodes that use the variable, in order."""
        uses = self.uses[root]
        nodes = {*uses.reads, *uses.writes, *(region.node for region in uses.regions)}
        return sorted(
            (node for node in nodes if node in self.position), key=self.position.__getitem__
        )

    def writers(self, root: Value) -> list[Node]:
        return [node for node in self.accesses(root) if root in self.effect_of(node).writes]


def _lanes(module: Module, function: Function) -> Lanes:
    """All results together, then each result and each named node: any may be run on its own."""
    if not module.runs_on_demand(function):
        return {}
    fetched = [value.node for value in function.results] + module.setup
    named = [node for node in function.nodes if node.pinned and node.op not in traits.FEEDS]
    return {function.exit: 1} | lanes_of([fetched, *([n] for n in dict.fromkeys(fetched + named))])


def _is_variable(root: Value, uses: Uses) -> bool:
    if any(is_variable_op(node.op) for node in (*uses.reads, *uses.writes)):
        return True
    return bool(uses.escapes) and len(root.handle_data) == 1


def _lift(entry: _Entry, context: Context) -> None:
    plan = _plan(entry)
    for root, reason in plan.items():
        if reason:
            context.declined(root.node, f"variable {root.node.name!r} {reason}")
    roots = [root for root in plan if not plan[root]]
    if not roots:
        return
    module, function = entry.module, entry.function
    cells = []
    for root in roots:
        content = content_of(root, entry.uses[root])
        assert content is not None
        cells.append(Cell(root, *content))
    find_lanes = functools.partial(_running_lanes, module, function)
    Preparer(module).prepare(function, set(roots), find_lanes)

    entry = _Entry(module, function)
    initial = {cell: _add_read(entry, cell) for cell in cells}
    uses = {cell: entry.uses[cell.root] for cell in cells}
    later = {cell: _outsiders_after(entry, cell.root) for cell in cells}
    for cell in cells:
        _detach_idle_users(entry, cell.root)
    forwarder = Forwarder(uses, entry.effects, stop_gradients=True)
    histories = forwarder.forward(entry.order, initial, entry.lanes)
    _finish(function, histories, later)
    context.changed("variables lifted", len(cells))
    is_written = any(history.latest() is not history.initial for history in histories.values())
    if is_written and _GRADIENT_NOTE not in context.report.notes:
        context.note(_GRADIENT_NOTE)


def _running_lanes(module: Module, function: Function) -> Lanes:
    return {node: mask for node, mask in _lanes(module, function).items() if mask & 1}


def _plan(entry: _Entry) -> dict[Value, str | None]:
    """For each variable that is not lifted yet, why it cannot be, or None."""
    roots = [root for root in entry.uses if not _is_lifted(entry, root)]
    roots += obstacles.written_together(entry.uses, roots)
    general = _why_none(entry) if roots else None
    plan = {root: _why_not(entry, root) or general for root in roots}
    obstacles.spread_declines(entry.uses, plan)
    return plan


def _is_lifted(entry: _Entry, root: Value) -> bool:
    uses, ops = entry.uses[root], [node.op for node in entry.accesses(root)]
    if root.is_ref:
        return not uses.writes
    is_minimal = len(ops) <= 1 or ops == ["ReadVariableOp", "AssignVariableOp"]
    return is_minimal and not uses.regions and not uses.escapes


def _why_none(entry: _Entry) -> str | None:
    function = entry.function
    if function.sealed and function is not entry.module.graph:
        return f"belongs to {function.name!r}, on which a saved gradient or fused op depends"
    for inner in callees_first([function]):
        for node in inner.nodes if inner is not function or not entry.lanes else ():
            if node.op == "VarHandleOp":
                return f"may alias the one that {node.name!r} opens by name"
    params = [root for root in entry.uses if root in function.params]
    if may_alias(params, CallGraph(entry.module)):
        return f"may alias another one that a caller passes to {function.name!r}"
    return None


def _why_not(entry: _Entry, root: Value) -> str | None:
    uses = entry.uses[root]
    if root.is_ref:
        return obstacles.IS_REFERENCE
    if root.node in entry.function.nodes and root.node.op not in ("VarHandleOp", *traits.FEEDS):
        return "is chosen at run time, so it may alias another"
    if reason := entry.unfollowable[root]:
        return reason
    content = content_of(root, uses)
    if content is None or content[0] in (tf.variant, tf.resource):
        return "does not hold a plain tensor of a known type"
    for node in uses.reads:
        if node.op in INITIALIZATION_TESTS:
            return f"may have no value yet: {node.name!r} tests for that"
    for handle in uses.handles:
        if handle.node.op == "IdentityN" and handle.node.has_custom_gradient:
            return f"is needed by the custom gradient of {handle.node.name!r}"
    return obstacles.why_not_forwardable(uses, entry.effects) or _why_not_in_order(entry, root)


def _why_not_in_order(entry: _Entry, root: Value) -> str | None:
    accesses, position = entry.accesses(root), entry.position
    for node in entry.outsiders:
        if entry.lanes or position[accesses[0]] <= position[node] <= position[accesses[-1]]:
            return f"may be read or written by what {node.op} node {node.name!r} runs"
    if len({entry.lanes.get(node) for node in entry.writers(root)}) > 1:
        return "has writes that can be run apart from each other"
    return None


def _outsiders_after(entry: _Entry, root: Value) -> list[Node]:
    last = entry.position[entry.accesses(root)[-1]]
    return [node for node in entry.outsiders if entry.position[node] > last]


def _detach_idle_users(entry: _Entry, root: Value) -> None:
    """Nodes that no result waits for keep the handle, though its copies are going away."""
    for handle in entry.uses[root].handles:
        if handle is not root and handle.node in entry.position:
            for user in [node for node in handle.users if node not in entry.position]:
                user.set_inputs(root if value is handle else value for value in user.inputs)
                user.add_controls([handle.node])


def _add_read(entry: _Entry, cell: Cell) -> Value:
    """It takes the place of the first use."""
    first, position, node = entry.accesses(cell.root)[0], entry.position, cell.root.node
    specs, attrs = [(cell.dtype, cell.shape)], {"dtype": cell.dtype}
    read = entry.function.add_node("ReadVariableOp", [cell.root], specs, attrs, f"{node.name}/read")
    if not entry.lanes:  # There, these could drag one fetch's work into another.
        read.add_controls(first.controls)
        read.add_controls(n for n in entry.outsiders if position[n] < position[first])
    return read.output


def _finish(
    function: Function, histories: dict[Cell, History], later: dict[Cell, list[Node]]
) -> None:
    """Add the writes, and remove the reads that turned out needless."""
    by_writer: dict[Node, list[Cell]] = defaultdict(list)
    for cell, history in histories.items():
        if history.initial.users:
            for node in later[cell]:
                node.add_controls([history.initial.node])
        else:
            history.initial.node.erase()
        if history.latest() is not history.initial:
            by_writer[history.latest().node].append(cell)
    for writer, cells in by_writer.items():
        successors = [*writer.control_users, *(u for value in writer.outputs for u in value.users)]
        builder, writes = Builder(function, writer.name, controls=[writer]), []
        for cell in cells:
            history = histories[cell]
            writes.append(builder.node("AssignVariableOp", cell.root, history.latest()))
            writes[-1].add_controls([history.initial.node] if history.initial.users else [])
            successors += later[cell]
        written = builder.barrier(writes)
        for node in successors:
            node.add_controls([written])
        _hold_results(function, writer, written)
        function.exit.add_controls(writes)


def _hold_results(function: Function, producer: Node, awaited: Node) -> None:
    """Make the results that come straight from ``producer`` wait for ``awaited``."""
    builder = Builder(function, producer.name, controls=[awaited])
    function.exit.set_inputs(
        builder.identity(value) if value.node is producer else value for value in function.results
    )
