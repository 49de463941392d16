"""Carrying out a plan: for TensorFlow with ops that dequantize, and for a file with marks."""

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.int8.candidates import Candidates
from tfx_passes.int8.plan import Plan
from tfx_passes.ir import Builder, Module, Node, Value
from tfx_passes.ops.grids import INT8_MARK, ROUNDING, Grid
from tfx_passes.passes.quantization.rounding import Rounded, RoundedTensor
from tfx_passes.passes.quantization.storing import store_as_integers
from tfx_passes.rules import replace_by_rule

DONE_MARK = "_tfx_quantized"


def carry_out(plan: Plan, found: Candidates, module: Module, is_for_file: bool) -> None:
    editor = _Editor(is_for_file, dict(found.trained))
    for value, grid in found.trained.items() if is_for_file else ():
        value.node.become(ROUNDING, value.node.inputs[:1], editor.attrs(grid))
    for value, edit in plan.values.items():
        if isinstance(edit, Rounded):
            editor.replace(value.node, edit)
        elif found.trained_after(value) != edit:
            users = set(value.users)
            rounded = editor.rounded(value, edit)
            value.replace_uses(rounded, skip=value.users.keys() - users)
    for node, edits in plan.operands.items():
        for slot, edit in edits.items():
            if isinstance(edit, Grid):
                node.set_input(slot, editor.rounded(node.inputs[slot], edit))
            else:
                node.set_input(slot, editor.constant(node, edit))
    for layer in plan.layers:
        layer.head.attrs[INT8_MARK if is_for_file else DONE_MARK] = True
    for (name, key), value in found.inputs.items():
        module.signatures[name].input_grids[key] = plan.grids[value]
    for (name, key), value in found.outputs.items():
        module.signatures[name].output_grids[key] = plan.grids[value]
    editor.store_weights(module)


class _Editor:
    def __init__(self, is_for_file: bool, grids: dict[Value, Grid]) -> None:
        self._is_for_file, self._grids = is_for_file, grids
        self._roundings: dict[tuple[Value, Grid], Value] = {}
        self._weights: dict[object, tuple[RoundedTensor, list[Node]]] = {}

    def attrs(self, grid: Grid) -> dict[str, object]:
        mark = {INT8_MARK: (grid.step, float(grid.zero))} if self._is_for_file else {}
        return {**grid.limits, **mark}

    def rounded(self, value: Value, grid: Grid) -> Value:
        value = value.source()
        if self._grids.get(value) == grid:
            return value
        if (value, grid) not in self._roundings:
            builder = Builder(value.node.function, value.node.name, value.node.device)
            result = self._roundings[value, grid] = builder.op(ROUNDING, value, **self.attrs(grid))
            self._grids[result] = grid
        return self._roundings[value, grid]

    def constant(self, reader: Node, rounded: Rounded) -> Value:
        builder = Builder(reader.function, reader.name, reader.device)
        if rounded.integers.dtype == np.int32 and self._is_for_file:  # Writers round a bias again.
            return builder.constant(RoundedTensor(rounded).numpy())
        if rounded.integers.dtype == np.int32:
            floats = builder.cast(builder.constant(rounded.integers), tf.float32)
            return builder.op("Mul", floats, builder.constant(rounded.scales))
        value = builder.constant(RoundedTensor(rounded))
        self.replace(value.node, rounded)
        return value

    def replace(self, constant: Node, rounded: Rounded) -> None:
        """Equal weights get the very same tensor, so that they are stored once."""
        tensor = RoundedTensor(rounded)
        key = tensor.digest, tensor.shape, rounded.scales.shape
        tensor, nodes = self._weights.setdefault(key, (tensor, []))
        constant.attrs["value"] = tensor
        nodes.append(constant)

    def store_weights(self, module: Module) -> None:
        calls = CallGraph(module)
        for tensor, nodes in self._weights.values():
            for user in [user for node in nodes for user in node.output.users]:
                if not self._is_for_file:
                    user.attrs[DONE_MARK] = True
                elif _gathers_rows(user, tensor):
                    _gather_integers(user, tensor.rounded)
            if not self._is_for_file:
                store_as_integers(nodes, tensor.rounded, calls)


def _gathers_rows(node: Node, table: RoundedTensor) -> bool:
    if node.op != "GatherV2" or node.attrs["batch_dims"] or node.inputs[0].constant() is not table:
        return False
    axis = node.inputs[2].constant()
    return axis is not None and axis.numpy().item() % len(table.shape) == 0


def _gather_integers(node: Node, table: Rounded) -> None:
    """So that the runtime never holds the whole table as floats."""
    builder = Builder(node.function, node.name, node.device)
    node.set_inputs([*map(builder.constant, (table.integers, table.scales)), node.inputs[1]])
    replace_by_rule(node, _scaled_rows)


def _scaled_rows(integers: tf.Tensor, scales: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    factors = tf.gather(scales, ids) if scales.shape[0] > 1 else tf.squeeze(scales, 0)
    return tf.cast(tf.gather(integers, ids), tf.float32) * factors
