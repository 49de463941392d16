"""Copying the cone of a select behind gates.

A gate is ``where(mask, x, stop_gradient(x))``: the same values, but a gradient only for the entries
that are used. The cone is copied because a condition may depend on it. Masks are computed from the
originals, which stay for that purpose alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import tensorflow as tf

from gradients.safe_select import masks as rules
from gradients.safe_select.demand import DONE_MARK, Demand, Need, is_inexact
from gradients.safe_select.kinds import Kind, kind_of, uses_every_entry
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Branch, Builder, Cloner, Function, Node, Value, ancestors, clone_function
from tfx_passes.ops import traits


class Masking:
    """The masks of the values in the cone of ``roots``."""

    def __init__(
        self, builder: Builder, demand: Demand, roots: Sequence[Node], effects: Effects
    ) -> None:
        self._builder, self._demand, self._effects = builder, demand, effects
        self._given: dict[Value, list[Value]] = defaultdict(list)
        self.of_outputs: dict[Node, list[Value | None]] = {}
        # For each operand slot, the mask of the gate that it needs.
        self.gates: dict[Node, dict[int, Value]] = {}
        self.coarse: list[Node] = []  # Masked as a whole, though only some entries are used.
        self.cone = _cone_of(roots, demand)
        for node in reversed(demand.in_order({*self.cone, *roots})):
            self._visit(node)

    def of(self, value: Value) -> Value | None:
        """None if no entry is used."""
        if self._demand.needs[value] is Need.ALL:
            return self._builder.constant(True)
        given = self._given[value]
        given[:] = [rules.union(self._builder, given)] if given else []
        return given[0] if given else None

    def _visit(self, node: Node) -> None:
        builder, kind = self._builder, kind_of(node)
        is_root = node not in self.cone
        masks = self.of_outputs[node] = [None if is_root else self.of(v) for v in node.outputs]
        slots = [
            slot
            for slot, value in enumerate(node.inputs)
            if is_inexact(value) and (value in self._demand.active or kind is Kind.PRODUCT)
        ]
        whole = masks[0] if len(masks) == 1 and masks[0] and masks[0].shape.rank == 0 else None
        if kind is Kind.BRANCH:
            found = self._through_branch(Branch(node), slots)
        elif kind is Kind.ELEMENTWISE:
            found = self._through_elementwise(node, slots)
        elif kind is Kind.OTHER or (whole and uses_every_entry(node)):
            if any(mask and mask.shape.rank != 0 for mask in masks):
                self.coarse.append(node)
            found = [rules.any_entry(builder, masks)] * len(slots)
        else:
            found = rules.operand_masks(builder, node, masks, slots)
        if kind not in (Kind.ELEMENTWISE, Kind.SELECT, Kind.BRANCH, Kind.LINEAR):
            self.gates[node] = dict(zip(slots, found, strict=True))
        for slot, mask in zip(slots, found, strict=True):
            self._given[node.inputs[slot]].append(mask)

    def _through_elementwise(self, node: Node, slots: list[int]) -> list[Value]:
        (mask,) = self.of_outputs[node]
        assert mask is not None
        # The gate comes before an operand is broadcast, or NaN would be summed into its gradient.
        is_exact = node.op in traits.NOT_BROADCASTING and len(node.inputs) > 1
        gate = rules.widened(self._builder, mask, node.output) if is_exact else mask
        self.gates[node] = dict.fromkeys(slots, gate)
        others = [value for value in node.inputs if value.shape.rank != 0]
        return [
            mask
            if set(others) <= {node.inputs[slot]}
            else rules.narrowed(self._builder, mask, node.inputs[slot])
            for slot in slots
        ]

    def _through_branch(self, branch: Branch, slots: list[int]) -> list[Value]:
        """Ask a branch of the same shape, whose sides return the masks of their parameters."""
        node = branch.node
        sides = {}
        for function in branch.functions:
            side = sides[function] = self.gated_side(node, function)
            builder = Builder(side, "used")
            demand = Demand(side, self._effects, for_caller=True)
            inner = Masking(builder, demand, demand.roots, self._effects)
            params = [side.params[slot - 1] for slot in slots]
            side.exit.set_inputs(
                rules.widened(builder, inner.of(param) or builder.constant(False), param)
                for param in params
            )
            side.result_names = []
            erase_unused(reversed(side.sorted_nodes()), self._effects)
        attrs = {key: value for key, value in node.attrs.items() if key != traits.GRADIENT_MARK}
        asker = node.function.add_node(
            node.op,
            node.inputs,
            [(tf.bool, node.inputs[slot].shape) for slot in slots],
            attrs,
            f"{node.name}/used",
            node.device,
        )
        asker.add_controls(node.controls)
        asker.map_callees(sides.__getitem__)
        self.pass_masks(node, asker)
        return asker.outputs

    def gated_side(self, node: Node, function: Function) -> Function:
        """A copy of a branch's function that takes the masks of its results and gates them."""
        side = clone_function(function)
        builder, results = Builder(side, "used"), []
        for output, mask, result in zip(
            node.outputs, self.of_outputs[node], side.results, strict=True
        ):
            if mask is not None:
                param = side.add_param_like(mask)
            if mask is not None and self._demand.needs[output] is Need.PART:
                result = gate(builder, param, result, result)
                del result.node.attrs[DONE_MARK]  # Its turn comes with the function's.
            elif is_inexact(output) and self._demand.needs[output] is Need.NONE:
                result = builder.op("StopGradient", result)
            results.append(result)
        side.exit.set_inputs(results)
        return side

    def pass_masks(self, node: Node, copy: Node) -> None:
        copy.attrs.pop("_read_only_resource_inputs", None)
        for mask in filter(None, self.of_outputs[node]):
            copy.add_input(mask)


def _cone_of(roots: Iterable[Node], demand: Demand) -> set[Node]:
    cone: set[Node] = set()
    pending = list(roots)
    while pending:
        for value in demand.operands(pending.pop()):
            if value.node in demand.cone and value.node not in cone and demand.needs[value]:
                cone.add(value.node)
                pending.append(value.node)
    return cone


def gate(builder: Builder, mask: Value, value: Value, otherwise: Value) -> Value:
    """``value`` where ``mask`` holds, and elsewhere ``otherwise`` without its gradient."""
    gated = builder.op("SelectV2", mask, value, builder.op("StopGradient", otherwise))
    gated.node.attrs[DONE_MARK] = True
    return gated


def erase_unused(nodes: Iterable[Node], effects: Effects) -> None:
    """Give the ``nodes`` with users first."""
    for node in nodes:
        is_used = node.pinned or node.control_users or any(v.users for v in node.outputs)
        if not is_used and not effects.of(node).must_run:
            node.erase()


def gate_cone(demand: Demand, roots: list[Node], between: list[Node], effects: Effects) -> Masking:
    """Have the gradient of ``roots`` pass through gated copies of their cone.

    ``between`` are the ops that lead from one root to another. They are copied as they are, since
    the second root's condition may depend on the first. A result of the cone that is needed whole
    counts as a root in this.
    """
    function = roots[0].function
    users = {
        value: list(value.users)
        for node in (*roots, *between)
        for value in node.outputs
        if node not in demand.cone or demand.needs[value] is Need.ALL
    }
    start = min(demand.position[node] for node in (*roots, *between))
    earlier = ancestors(roots, stop=lambda node: demand.position.get(node, -1) < start)
    masking = Masking(Builder(function, "used"), demand, roots, effects)
    originals = demand.in_order({*masking.cone, *roots, *between})
    cloner = Cloner(function, {}, "safe/")
    for node in originals:
        (copy,) = cloner.clone([node])
        # Control edges stay on the originals, like all else that carries no gradient.
        for before in list(copy.controls):
            copy.remove_control(before)
        copy.add_controls(node.controls)
        if node in masking.of_outputs:
            cloner.values.update(_gate_copy(node, copy, masking))
    for value, old_users in users.items():
        for user in old_users:
            if user not in earlier:
                user.set_inputs(cloner.value(v) if v is value else v for v in user.inputs)
    return masking


def _gate_copy(node: Node, copy: Node, masking: Masking) -> dict[Value, Value]:
    """Returns the results that something other than the copy's own now stands for."""
    builder, kind = Builder(node.function, copy.name, node.device), kind_of(node)
    if kind in (Kind.SELECT, Kind.BRANCH):
        copy.attrs[DONE_MARK] = True
    if kind is Kind.BRANCH and node in masking.cone:
        copy.map_callees(lambda function: masking.gated_side(node, function))
        masking.pass_masks(node, copy)
    for slot, mask in masking.gates.get(node, {}).items():
        operand, producer = copy.inputs[slot], node.inputs[slot].node
        is_chained = producer in masking.cone and kind_of(producer) is Kind.ELEMENTWISE
        if is_chained and masking.of_outputs[producer] == [mask] and kind is not Kind.PRODUCT:
            continue  # The producer's gates stop the same entries.
        # In a product, one operand's unused NaN would also reach the gradient of the other.
        spare = builder.constant(0, operand.dtype) if kind is Kind.PRODUCT else operand
        gated = gate(builder, mask, operand, spare)
        if kind is not Kind.ELEMENTWISE:
            gated.shape = operand.shape
        copy.set_input(slot, gated)
    if kind is not Kind.PRODUCT:
        return {}
    (used,) = masking.of_outputs[node]
    assert used is not None
    restored = gate(builder, used, copy.output, node.output)
    restored.shape = node.output.shape
    return {node.output: restored}
