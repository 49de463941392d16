"""From a choice of products and weights to the roundings that make them int8."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from tfx_passes.int8.candidates import Candidates
from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.grids import Grid
from tfx_passes.ops.int8 import FIXED_GRIDS, PRODUCTS, SAME_GRID_OPS
from tfx_passes.passes.quantization.layers import Layer
from tfx_passes.passes.quantization.rounding import Rounded, round_by

Choice = Layer | Node  # A product, or the Const of a stored weight.
_LARGEST_BIAS = 2.0**30  # In steps. The other half of an int32 is for the sum.


@dataclass
class Plan:
    """Activations are rounded to a grid, and constants are replaced."""

    layers: list[Layer] = field(default_factory=list)
    # For one op only, by the operand's position.
    operands: dict[Node, dict[int, Grid | Rounded]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # For all that read the value.
    values: dict[Value, Grid | Rounded] = field(default_factory=dict)
    grids: dict[Value, Grid] = field(default_factory=dict)  # Of each value that is on one.


class Planner:
    def __init__(
        self,
        found: Candidates,
        ranges: dict[Value, Grid],
        mean_of: Callable[[Value], np.ndarray | None],
        gives_floats: bool,
    ) -> None:
        """With ``gives_floats``, a matrix product need not round its result."""
        self._found, self._ranges, self._gives_floats = found, ranges, gives_floats
        self._mean_of, self._constants = mean_of, functools.cache(self._round_constants)

    def missing_range(self, layer: Layer) -> Value | None:
        """A tensor of a product whose range is unknown."""
        for value in self._found.activations(layer).values():
            if value not in self._trained and value not in self._ranges:
                return value
        return None if self._own_grid(layer.output) else layer.output

    @functools.cached_property
    def _trained(self) -> set[Value]:
        known = set(self._found.trained)
        for layer in self._found.layers:
            if layer.head.op in SAME_GRID_OPS and layer.head.inputs[0].source() in known:
                known.add(layer.output)
        return known

    def _own_grid(self, value: Value) -> Grid | None:
        return self._found.trained_after(value) or self._ranges.get(value)

    def plan(self, chosen: Collection[Choice], stores_rest: bool = False) -> Plan:
        """With ``stores_rest``, the products that stay in floats have int8 weights too."""
        found, plan = self._found, Plan()
        plan.values |= {node.output: r for node, r in found.stored.items() if node in chosen}
        plan.grids |= found.trained
        self._round_interface(found.inputs.values(), plan)
        layers, needed = self._with_ops_between(chosen, set(plan.grids))
        for layer in layers:
            self._add(layer, plan, layer.output in needed)
        self._round_interface(found.outputs.values(), plan)
        for layer, weights in found.weights.items() if stores_rest else ():
            plan.operands[layer.head].setdefault(1, weights)
        return plan

    def _round_interface(self, values: Collection[Value], plan: Plan) -> None:
        for value in values:
            if value not in plan.grids and (grid := self._own_grid(value)):
                plan.values[value] = plan.grids[value] = grid

    def _with_ops_between(
        self, chosen: Collection[Choice], on_grid: set[Value]
    ) -> tuple[list[Layer], set[Value]]:
        """The layers, and the values that they read.

        Any other op is int8 only on a way from one product to another, where it saves converting.
        Elsewhere it would add nothing but error.
        """
        found, reached = self._found, []
        for layer in found.layers:
            if layer in chosen or (
                layer.head.op not in PRODUCTS and self._can_follow(layer, on_grid)
            ):
                reached.append(layer)
                on_grid.add(layer.output)
        layers, needed = [], set(found.outputs.values())
        for layer in reversed(reached):
            if layer in chosen or layer.output in needed or found.trained_after(layer.output):
                layers.append(layer)
                needed.update(found.activations(layer).values())
        return layers[::-1], needed

    def _can_follow(self, layer: Layer, on_grid: set[Value]) -> bool:
        """A softmax loses much, and a constant may be a mask of -1e9. Those two are int8 only
        if the inputs and outputs are.
        """
        op, is_whole = layer.head.op, bool(self._found.outputs)
        if op == "Softmax" and not is_whole:
            return False
        operands = set(self._found.activations(layer).values())
        constants = {v for v in operands if v.constant() and v in self._ranges}
        operands -= {v for v in constants if is_whole or v.shape.num_elements() == 1}
        has_grid = op in SAME_GRID_OPS or op in FIXED_GRIDS or self._own_grid(layer.output)
        return bool(has_grid and operands) and on_grid.issuperset(operands)

    def _add(self, layer: Layer, plan: Plan, is_read_as_int8: bool) -> None:
        head, edits = layer.head, plan.operands[layer.head]
        result = FIXED_GRIDS.get(head.op) or self._own_grid(layer.output)
        for slot, value in self._found.activations(layer).items():
            grid = plan.grids.get(value) or self._ranges[value]
            edits[slot] = result if head.op == "ConcatV2" and result else grid
        if head.op in SAME_GRID_OPS:
            result = grid
        assert result is not None
        if layer in self._found.weights:
            edits[1], bias = self._constants(layer, grid, result)
            if layer.bias:
                plan.operands[layer.bias][layer.bias_slot] = bias
        plan.layers.append(layer)
        if is_read_as_int8 or not (self._gives_floats and head.op in traits.MATRIX_PRODUCTS):
            plan.values[layer.output] = plan.grids[layer.output] = result

    def _round_constants(
        self, layer: Layer, operand: Grid, result: Grid
    ) -> tuple[Rounded, Rounded]:
        """A channel of tiny weights gets a larger scale, or its bias would overflow."""
        weights = self._found.weights[layer]
        bias = np.zeros(weights.scales.size, np.float32)
        if layer.bias and (tensor := layer.bias.inputs[layer.bias_slot].constant()):
            bias = tensor.numpy() + self._lost_on_average(layer.head, weights)
        least = np.maximum(np.abs(bias), result.step) / (_LARGEST_BIAS * operand.step)
        least = least.reshape(weights.scales.shape).astype(np.float32)
        if (weights.scales < least).any():
            floats = weights.integers * weights.scales
            weights = round_by(floats, np.maximum(weights.scales, least))
        steps = (weights.scales * np.float32(operand.step)).reshape(bias.shape)
        return weights, round_by(bias, steps, np.int32)

    def _lost_on_average(self, head: Node, weights: Rounded) -> np.ndarray | float:
        """What rounding the weights takes from each channel. The bias makes up for it."""
        exact, mean = head.inputs[1].constant(), self._mean_of(head.inputs[0].source())
        flags = [head.attrs[name] for name in traits.MATRIX_PRODUCTS.get(head.op, ())]
        if exact is None or mean is None or any(flags[:1]) or head.op == "Conv2DBackpropInput":
            return 0
        lost = exact.numpy() - weights.integers * weights.scales
        lost = lost.sum((0, 1)) if head.op in traits.CONVOLUTIONS else lost.T if flags[1] else lost
        if len(lost) != len(mean):  # It has groups.
            return 0
        return (mean[:, None] * lost).ravel() if head.op == "DepthwiseConv2dNative" else mean @ lost
