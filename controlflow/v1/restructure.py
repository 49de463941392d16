"""Carrying out a plan: nodes move into their blocks, and the TF1 routing ops dissolve."""

from collections.abc import Iterable

from controlflow.v1.blocks import Block, Site, Wiring
from controlflow.v1.deadness import Selection
from controlflow.v1.frames import Frame
from controlflow.v1.loops import LoopBuilder
from controlflow.v1.plan import Plan, is_plain_identity, is_small_constant, reads_reference
from controlflow.v1.references import declaration_of, reopen, shared_reference
from controlflow.v1.repeats import Repeats
from tfx_passes.ir import Builder, Function, Node, Value
from tfx_passes.ops.tf1 import ENTERS, EXITS, MERGES, V1_CONTROL_FLOW

Waits = tuple[Node, ...]
_MAX_WAITS = 8  # More are gathered in a NoOp, so that edges do not multiply.


def restructure(plan: Plan) -> list[Node]:
    """Rewrite the plan's function; return the If, Case and While nodes that were made."""
    return _Restructuring(plan).run()


class _Restructuring:
    """Most TF1 control edges only pass deadness on. Just those that order effects are kept."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.wiring = Wiring(plan.root, plan.function)
        self.aliases = self.wiring.aliases  # What stands for each result of a dissolved node.
        self.kept: set[Node] = set()
        # What a control edge from a node has to wait for now, and what the user of a value has
        # to wait for besides the value.
        self.after_node: dict[Node, Waits] = {}
        self.after_value: dict[Value, Waits] = {}
        self.repeats = Repeats(self.wiring, self.after_node)
        self.loops: dict[Frame, LoopBuilder] = {}
        self._reopened: dict[tuple[Node, Function], Value] = {}
        self._variables: dict[Node, Node] = {}  # The original of each reopened variable.

    def run(self) -> list[Node]:
        plan, function = self.plan, self.plan.function
        originals = list(function.nodes)
        stack = [(plan.frames[0], iter(plan.frames[0].steps))]
        while stack:
            frame, steps = stack[-1]
            step = next(steps, None)
            if step is None:
                stack.pop()
                if frame.parent:
                    self._finish_loop(frame)
            elif step not in plan.blocks:
                continue
            elif isinstance(step, Frame):
                self._start_loop(step)
                stack.append((step, iter(step.steps)))
            elif step not in frame.carries and step.op not in EXITS:
                self._convert(step, plan.blocks[step])
        self._connect_exit()
        for node in originals:
            if node not in self.kept:
                node.erase()
        for node in originals:
            if node in function.nodes and _is_unused_constant(node):
                node.erase()
        for loop in self.loops.values():
            loop.adopt_maximum()
        regions = [site.node for site in self.wiring.sites if site.node]
        for region in regions:
            _read_references_last(region)
        return regions

    def _convert(self, node: Node, block: Block) -> None:
        is_outermost = block is self.plan.root
        if node.op in MERGES:
            self._merge(node, block)
        elif node.op == "ControlTrigger" and node.pinned:
            node.become("NoOp", [], {})
            self._keep(node, block)
        elif node.op in V1_CONTROL_FLOW or (not is_outermost and is_plain_identity(node)):
            self._dissolve(node, block)
        elif is_small_constant(node) and not is_outermost:
            self.wiring.constants.add(node.output)
            self._dissolve(node, block)
        elif node.op == "NoOp" and not is_outermost:
            self._dissolve(node, block)
        else:
            self._keep(node, block)

    def _keep(self, node: Node, block: Block) -> None:
        follows_effect = bool(self._after(node.predecessors()))
        waits = [wait for value in node.inputs for wait in self.after_value.get(value, ())]
        if node.op == "VarHandleOp":
            node.output.handle_data = ((node.attrs["dtype"], node.attrs["shape"]),)
        function = self.wiring.function(block)
        for before in list(node.controls):
            if not (function is before.function is self.plan.function and before in self.kept):
                waits += self.after_node.get(before, ())
                node.remove_control(before)
        operands = [self.aliases.get(value, value) for value in node.inputs]
        node.set_inputs([self._operand(value, block, waits) for value in node.inputs])
        is_in_branch = block.site is not None and block.site.decision is not None
        if is_in_branch and node in self.plan.pure and not any(v.is_ref for v in node.inputs):
            self.repeats.operands[node] = operands
        if function is not node.function:
            del node.function.nodes[node]
            node.function = function
            function.nodes[node] = None
        self.wiring.wait(node, waits)
        self.kept.add(node)
        is_ordered = node in self.plan.ordered or any(value.is_ref for value in node.inputs)
        if follows_effect or is_ordered:
            self.after_node[node] = (node,)
        if is_ordered:
            self._require(node, block)
        if is_small_constant(node) and not node.controls:
            self.wiring.constants.add(node.output)

    def _require(self, node: Node, block: Block) -> None:
        """Iterations overlap, except that each waits for the control results of the last."""
        while block.site and block.site.node and node not in node.function.exit.controls:
            node.function.exit.add_controls([node])
            node, block = block.site.node, block.site.parent

    def _operand(self, original: Value, block: Block, waits: list[Node]) -> Value:
        value = self.aliases.get(original, original)
        function = self.wiring.function(block)
        reference = value if value.is_ref else shared_reference(value)
        if reference and value.node.function is not function:
            declaration = declaration_of(reference)
            variable = self._variables.get(declaration, declaration)
            if variable in self.plan.reopened:
                waits += self.after_node.get(value.node, ())
                return self._reopen(variable, function)
        if value in self.wiring.constants and value.node in self.kept and not block.site:
            return value
        return self.repeats.fetch(value, block)

    def _reopen(self, variable: Node, function: Function) -> Value:
        if variable.function is function:
            return variable.output
        if (variable, function) not in self._reopened:
            copy = self._reopened[variable, function] = reopen(variable, Builder(function))
            self._variables[copy.node] = variable
        return self._reopened[variable, function]

    def _after(self, nodes: Iterable[Node]) -> list[Node]:
        return [wait for node in nodes for wait in self.after_node.get(node, ())]

    def _gather(self, waits: Iterable[Node], block: Block, name: str) -> Waits:
        distinct = tuple(dict.fromkeys(waits))
        if len(distinct) <= _MAX_WAITS:
            return distinct
        barrier = self.wiring.builder(block, name).barrier([])
        self.wiring.wait(barrier, distinct)
        return (barrier,)

    def _dissolve(self, node: Node, block: Block) -> None:
        """Let the users of a node that passes on its first input read that input."""
        if node.op in ENTERS:  # It acts on the way in.
            assert block.site
            block = block.site.parent
        others = [*node.controls, *(value.node for value in node.inputs[1:])]
        waits = self._after(others)
        self.after_node[node] = self._gather(self._after(node.predecessors()), block, node.name)
        for operand in node.inputs[:1]:
            waits += self.after_value.get(operand, ())
            value = self.aliases.get(operand, operand)
            if value.is_ref and reads_reference(node):
                value, waits = self._copy(operand, block, waits, node.name), []
                self.after_node[node] = (value.node,)
            self.aliases.update(dict.fromkeys(node.outputs, value))
        self.after_value.update(dict.fromkeys(node.outputs, self._gather(waits, block, node.name)))

    def _copy(self, original: Value, block: Block, waits: list[Node], name: str) -> Value:
        operand = self._operand(original, block, waits)
        copy = self.wiring.builder(block, name).identity(operand)
        self.wiring.wait(copy.node, waits)
        return copy

    def _settled(self, original: Value, block: Block) -> Value:
        """``original`` in ``block``, as a value that needs no further waiting."""
        waits = list(self.after_value.get(original, ()))
        value = self._operand(original, block, waits)
        if waits or value.is_ref:
            return self._copy(original, block, waits, original.node.name)
        return value

    def _merge(self, node: Node, block: Block) -> None:
        selection = self.plan.deadness.selections[node]
        waits = self._after(node.controls)
        if isinstance(selection, int):
            waits += self.after_value.get(node.inputs[selection], ())
        self.after_node[node] = self._gather(self._after(node.predecessors()), block, node.name)
        for output in node.outputs:
            if output not in self.plan.used and not node.pinned:
                continue
            if isinstance(selection, Selection):
                value = self._select(output, selection, self.plan.merge_sites[node])
                if value.shape.is_compatible_with(output.shape):
                    value.shape = value.shape.merge_with(output.shape)
            elif output.index:
                value = self.wiring.builder(block, node.name).constant(selection)
            else:
                value = self.aliases.get(node.inputs[selection], node.inputs[selection])
            self.aliases[output] = value
            self.after_value[output] = self._gather(waits, block, node.name)
        self._keep_name(node, block)

    def _select(self, output: Value, selection: Selection, site: Site) -> Value:
        merge, results = output.node, []
        for block, way in zip(site.blocks, selection.ways, strict=True):
            if isinstance(way, Selection):
                results.append(self._select(output, way, Site(block, site.name, way.decision)))
            elif output.index:
                results.append(self.wiring.builder(block, merge.name).constant(way))
            else:
                results.append(self._settled(merge.inputs[way], block))
        return self.wiring.add_results(site, results)

    def _keep_name(self, node: Node, block: Block) -> None:
        """An outermost Merge or Exit lives on as an Identity, for those who know its name."""
        outputs = [value for value in node.outputs if value in self.aliases]
        if block.site or not outputs or outputs[0].index:
            return
        waits = [*self.after_value[outputs[0]], *(self.after_node[node] if node.pinned else ())]
        operands = [self._operand(value, block, waits) for value in outputs]
        for value in outputs:
            del self.aliases[value], self.after_value[value]
            value.dtype = value.dtype.base_dtype
        for before in list(node.controls):
            node.remove_control(before)
        dtypes = tuple(value.dtype for value in outputs)
        if len(outputs) == 1:
            node.become("Identity", operands, {"T": dtypes[0]})
        else:
            node.become("IdentityN", operands, {"T": dtypes})
        node.set_outputs(outputs)
        self.wiring.wait(node, waits)
        self.kept.add(node)
        if self.after_node[node]:
            self.after_node[node] = (node, *self.after_node[node])

    def _start_loop(self, frame: Frame) -> None:
        layout = self.plan.loops[frame]
        loop = self.loops[frame] = LoopBuilder(frame, layout, self.wiring)
        waits = self._after(before for enter in frame.enters for before in enter.controls)
        for carry in frame.carries.values():
            (operand,) = carry.enter.inputs
            waits += self.after_value.get(operand, ())
            initial = self._operand(operand, layout.site.parent, waits)
            self.aliases[carry.merge.outputs[0]] = loop.add_carry(carry, initial)
        self.wiring.wait(loop.node, waits)

    def _finish_loop(self, frame: Frame) -> None:
        loop, layout = self.loops[frame], self.plan.loops[frame]
        results = []
        for carry in frame.carries.values():
            waits = list(self.after_node[carry.next_iteration])
            results.append(self._operand(carry.next_iteration.output, layout.body, waits))
            waits = [wait for wait in waits if wait is not results[-1].node]
            self.wiring.wait(self.wiring.function(layout.body).exit, waits)
        exits = [s for s in frame.steps if isinstance(s, Node) and s.op in EXITS]
        waits = self._after([frame.condition, *(b for e in exits for b in e.predecessors())])
        waits += self._after(before for c in frame.carries for before in c.controls)
        test = self._operand(frame.condition.output, layout.header, waits)
        self.wiring.wait(self.wiring.function(layout.header).exit, waits)
        finals = [loop.final_value(self.aliases.get(e.inputs[0], e.inputs[0])) for e in exits]
        loop.finish(test, results)
        has_effects = bool(self._after(step for step in frame.steps if isinstance(step, Node)))
        has_effects |= any(step in self.plan.changes_state for step in frame.steps)
        for node, value in zip(exits, finals, strict=True):
            self.aliases[node.output] = value
            self.after_node[node] = (loop.node,) if has_effects else ()
            self.after_value[node.output] = () if value.node is loop.node else self.after_node[node]
            self._keep_name(node, layout.site.parent)

    def _connect_exit(self) -> None:
        exit_node, root = self.plan.function.exit, self.plan.root
        exit_node.set_inputs([self._settled_result(value) for value in exit_node.inputs])
        for before in list(exit_node.controls):
            if before not in self.kept or before.function is not root.function:
                exit_node.remove_control(before)
                self.wiring.wait(exit_node, self.after_node.get(before, ()))

    def _settled_result(self, value: Value) -> Value:
        return self._settled(value, self.plan.root) if value in self.aliases else value


def _is_unused_constant(node: Node) -> bool:
    return is_small_constant(node) and not node.output.users and not node.control_users


def _read_references_last(region: Node) -> None:
    """A variable that is passed by value is read once all else that the region needs is done."""
    if any(value.is_ref for value in region.inputs[1:]):
        builder = Builder(region.function, region.name)
        builder.controls = [builder.barrier(region.predecessors())]
        region.set_inputs([builder.identity(v) if v.is_ref else v for v in region.inputs])
