"""Replacing variant values by several values each, through calls, branches and loops."""

from collections.abc import Callable, Mapping, Sequence

from controlflow.tensor_lists.families import Family
from controlflow.tensor_lists.layout import Part
from tfx_passes.ir import Builder, Function, Loop, Node, Region, Value, region_of
from tfx_passes.ir.core import PARAM
from tfx_passes.ops import traits

Expanded = Value | list[Value]
# Given a node and its operands, with a list of parts for each expanded one, it builds the
# replacement and returns the results in the same way.
Rewriter = Callable[[Node, Builder, list[Expanded]], Sequence[Expanded]]


class Expansion:
    """Collects the families to replace, and then replaces them all in one sweep."""

    def __init__(self) -> None:
        self.parts: dict[Family, list[Part]] = {}
        self._rewriters: dict[Node, Rewriter] = {}

    def add(self, family: Family, parts: list[Part], rewriter: Rewriter) -> None:
        self.parts[family] = parts
        self._rewriters |= dict.fromkeys(family.nodes, rewriter)

    def apply(self) -> None:
        declared = {value: parts for family, parts in self.parts.items() for value in family.values}
        functions = dict.fromkeys(value.node.function for value in declared)
        orders = [function.sorted_nodes() for function in functions]
        regions = [
            region
            for order in orders
            for node in order
            if (region := region_of(node))
            and not declared.keys().isdisjoint((*node.inputs, *node.outputs))
        ]
        actual: dict[Value, list[Value]] = {}
        slots = {region: _add_slots(region, declared, actual) for region in regions}
        replaced = [node for order in orders for node in order if node in self._rewriters]
        for node in replaced:
            self._rewrite(node, actual)
            for old in (value for value in node.outputs if value in declared):
                for value, part in zip(actual[old], declared[old], strict=True):
                    if not value.shape.is_subtype_of(part.shape):
                        value.shape = value.shape.merge_with(part.shape)
        for region in regions:
            _connect_slots(region, *slots[region], actual)
        for region in regions:
            operand_slots, output_slots = slots[region]
            region.remove_outputs(output_slots)
            region.remove_operands(operand_slots)
        # Removing a slot leaves an edge from its operand, which may be a parameter by now gone.
        params = [value.node for value in declared if value.node.op == PARAM]
        for node in (*replaced, *params):
            node.erase()

    def _rewrite(self, node: Node, actual: dict[Value, list[Value]]) -> None:
        builder = Builder.replacing(node)
        operands: list[Expanded] = [actual.get(value, value) for value in node.inputs]
        if node.op in traits.IDENTITIES:
            results: Sequence[Expanded] = [_identity(builder, operand) for operand in operands]
        else:
            results = self._rewriters[node](node, builder, operands)
        produced = []
        for old, new in zip(node.outputs, results, strict=True):
            if isinstance(new, list):
                actual[old] = new
                produced += new
                continue
            # The result may no longer depend on all that the list did, effects included.
            waits = Builder(node.function, node.name, controls=_producers(operands))
            new = waits.identity(new)
            if new.shape.is_compatible_with(old.shape):
                new.shape = new.shape.merge_with(old.shape)
            old.replace_uses(new)
            produced.append(new)
        for user in node.control_users:
            user.add_controls([*node.controls, *(value.node for value in produced)])


def _producers(operands: Sequence[Expanded]) -> list[Node]:
    return [part.node for operand in operands if isinstance(operand, list) for part in operand]


def _identity(builder: Builder, operand: Expanded) -> Expanded:
    if not isinstance(operand, list):
        return builder.identity(operand)
    return [builder.identity(part) for part in operand] if builder.controls else operand


def _add_params(function: Function, slot: int, parts: list[Part]) -> list[Value]:
    name = function.params[slot].node.name
    return [function.add_param(name, part.dtype, part.shape) for part in parts]


def _add_slots(
    region: Region, declared: Mapping[Value, list[Part]], actual: dict[Value, list[Value]]
) -> tuple[list[int], list[int]]:
    """Add parameters and outputs for the parts; return the slots that they replace."""
    node = region.node
    operand_slots = [slot for slot, operand in enumerate(region.operands) if operand in declared]
    output_slots = [output.index for output in node.outputs if output in declared]
    for slot in operand_slots:
        for function in region.functions:
            actual[function.params[slot]] = _add_params(
                function, slot, declared[region.operands[slot]]
            )
    for slot in output_slots:
        output = node.outputs[slot]
        actual[output] = [node.add_output(part.dtype, part.shape) for part in declared[output]]
    assert not isinstance(region, Loop) or operand_slots == output_slots
    return operand_slots, output_slots


def _connect_slots(
    region: Region,
    operand_slots: list[int],
    output_slots: list[int],
    actual: Mapping[Value, list[Value]],
) -> None:
    operands = region.operands
    for part in (part for slot in operand_slots for part in actual[operands[slot]]):
        region.node.add_input(part)
    for function in region.producers:
        for part in [part for slot in output_slots for part in actual[function.results[slot]]]:
            function.exit.add_input(part)
