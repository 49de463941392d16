"""Making a variable's value flow where its handle did, with stores forwarded to loads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.variables import Uses
from tfx_passes.ir import Builder, Function, Loop, Node, Region, Value, Variable, region_of
from tfx_passes.ir.attrs import UNKNOWN_SHAPE
from tfx_passes.ir.core import Spec
from tfx_passes.ops import traits
from tfx_passes.passes.resources.reads import read_tensor, retype
from tfx_passes.passes.resources.schedule import Lanes, covers, schedule

_EVERY_LANE = -1


@dataclass(eq=False)
class Cell:
    """A variable whose value is being forwarded. ``shape`` fits all that it ever holds."""

    root: Value
    dtype: tf.DType
    shape: tf.TensorShape


class History:
    """The values that one variable takes in one function, each with the lanes that write it."""

    def __init__(self, initial: Value) -> None:
        self.entries = [(_EVERY_LANE, initial)]

    @property
    def initial(self) -> Value:
        return self.entries[0][1]

    def latest(self, lanes: int = 0) -> Value:
        return next(value for mask, value in reversed(self.entries) if covers(mask, lanes))


def content_of(root: Value, uses: Uses) -> Spec | None:
    """The dtype of a variable, and a shape that fits it after any assignment."""
    attrs = root.node.attrs
    if root.node.op == "VarHandleOp":
        declared = [(attrs["dtype"].base_dtype, attrs["shape"])]
    else:
        declared = [handle.handle_data[0] for handle in uses.handles if handle.handle_data]
        declared += [node.output.spec for node in uses.reads if node.op == "ReadVariableOp"]
        accesses = (node.attrs for node in (*uses.reads, *uses.writes))
        declared += [(a["dtype"], UNKNOWN_SHAPE) for a in accesses if "dtype" in a]
    if not declared:
        return None
    dtype, shape = declared[0]
    for node in uses.writes:
        if node.op == "AssignVariableOp" and not node.attrs["validate_shape"]:
            shape = shape.most_specific_compatible_shape(node.inputs[1].shape)
    return dtype, shape


def shape_of_variable(variable: Variable, uses: Uses) -> tf.TensorShape:
    """A shape that fits the stored value and all later ones."""
    _, shape = content_of(variable.handle, uses) or (None, UNKNOWN_SHAPE)
    return shape.most_specific_compatible_shape(variable.value.shape)


class Forwarder:
    """Rewrites prepared functions (see ``prepare``) until the cells' handles have no users.

    With ``stop_gradients``, no gradient flows from a load back into the stored value, as none did.
    """

    def __init__(
        self, cells: Mapping[Cell, Uses], effects: Effects, stop_gradients: bool = False
    ) -> None:
        self._cells = {handle: cell for cell, uses in cells.items() for handle in uses.handles}
        self._effects = effects
        self._stop_gradients = stop_gradients

    def forward(
        self, order: Iterable[Node], initial: Mapping[Cell, Value], lanes: Lanes
    ) -> dict[Cell, History]:
        """Rewrite the nodes of one function, in ``order``, from the cells' ``initial`` values."""
        histories = {cell: History(value) for cell, value in initial.items()}
        regions = []
        for node in order:
            handles = [value for value in node.inputs if value in self._cells]
            if not handles:
                continue
            mask = lanes.get(node, 0)
            values = {self._cells[h]: histories[self._cells[h]].latest(mask) for h in handles}
            if region := region_of(node):
                regions.append(region)
                stored = self._forward_region(region, values)
            else:
                stored = self._forward_op(node, values)
            for cell, value in stored.items():
                histories[cell].entries.append((mask, value))
        for region in reversed(regions):
            self._remove_handles(region)
        return histories

    def _forward_op(self, node: Node, values: dict[Cell, Value]) -> dict[Cell, Value]:
        if node.op in traits.IDENTITIES:
            self._hollow_out(node)
            return {}
        ((cell, value),), handle = values.items(), node.inputs[0]
        if handle is not cell.root and handle.node in node.function.nodes:
            node.add_controls([handle.node])
        if node.op != "AssignVariableOp":
            read_tensor(node, value)
            return {}
        stored, is_differentiable = node.inputs[1], cell.dtype.is_floating or cell.dtype.is_complex
        op = "StopGradient" if self._stop_gradients and is_differentiable else "Identity"
        node.become(op, [stored], {"T": cell.dtype})
        fits = cell.shape.is_compatible_with(stored.shape)
        shape = cell.shape.merge_with(stored.shape) if fits else cell.shape
        return {cell: node.add_output(cell.dtype, shape)}

    def _hollow_out(self, node: Node) -> None:
        """A copy of a handle stays, with nothing in it, for the order that passes through it."""
        for index, value in enumerate(node.inputs):
            if value in self._cells:
                if value is not self._cells[value].root and value.node in node.function.nodes:
                    node.add_controls([value.node])
                nothing = Builder(node.function, node.name).constant(False, tf.bool)
                node.set_input(index, nothing)
                retype(node.outputs[index], *nothing.spec)

    def _forward_region(self, region: Region, values: dict[Cell, Value]) -> dict[Cell, Value]:
        slots = {}
        for cell, value in values.items():
            is_loop = isinstance(region, Loop)
            slots[cell] = region.capture(value)
            for function in region.functions:
                function.params[-1].node.name = cell.root.node.name
                function.params[-1].shape = cell.shape if is_loop else value.shape
        finals = {function: self._forward_callee(function, slots) for function in region.functions}
        stored = {}
        for cell, slot in slots.items():
            if isinstance(region, Loop):
                region.node.outputs[slot].shape = cell.shape
            if all(finals[f][cell] is f.params[slot] for f in region.producers):
                continue
            if isinstance(region, Loop):
                region.body.exit.set_input(slot, finals[region.body][cell])
                stored[cell] = region.node.outputs[slot]
            else:
                for function in region.producers:
                    function.exit.add_input(finals[function][cell])
                stored[cell] = region.node.add_output(cell.dtype, cell.shape)
        _remove_slots(region, [slot for slot in slots.values() if _is_unused(region, slot)], [])
        return stored

    def _forward_callee(self, function: Function, slots: dict[Cell, int]) -> dict[Cell, Value]:
        initial = {cell: function.params[slot] for cell, slot in slots.items()}
        histories = self.forward(schedule(function, self._effects, {}), initial, {})
        return {cell: history.latest() for cell, history in histories.items()}

    def _remove_handles(self, region: Region) -> None:
        operands = [slot for slot, value in enumerate(region.operands) if value in self._cells]
        outputs = [value.index for value in region.node.outputs if value in self._cells]
        _remove_slots(region, operands, outputs)


def _is_unused(region: Region, slot: int) -> bool:
    """Then the variable need not be read, which matters if it has no value yet."""
    if not isinstance(region, Loop):
        return not any(function.params[slot].users for function in region.functions)
    body, param = region.body, region.body.params[slot]
    only_passes = body.results[slot] is param and list(param.users) == [body.exit]
    return only_passes and not region.cond.params[slot].users


def _remove_slots(region: Region, operands: list[int], outputs: list[int]) -> None:
    if isinstance(region, Loop):
        outputs = operands
    if outputs:
        region.remove_outputs(outputs)
    if operands:
        region.remove_operands(operands)
