"""The ``nchw-to-nhwc`` pass."""

from dataclasses import dataclass

import numpy as np

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.constants import KnownValues
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Function, Module, Node, Value, regions_in
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.passes.editing.preparation import convert_v1_control_flow
from tfx_passes.passes.layout import boundaries, transposes
from tfx_passes.passes.layout.orders import Order, inverse, permuted_shape
from tfx_passes.passes.layout.recipes import Recipe, Recipes, is_channels_first, why_left
from tfx_passes.passes.layout.selection import select
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions


@dataclass(frozen=True)
class NchwToNhwc(Pass):
    """Give convolutions, pools and normalisations their channels last, as CPUs need.

        pool(conv(x, NCHW) * s, NCHW)    ->    first(pool(conv(last(x), NHWC) * last(s), NHWC))

    Inputs and outputs keep their layout. The transposes move through elementwise ops, pads, slices,
    concats, splits and reductions, and out of calls, branches and loops, until they cancel; so
    do those that the model had. A network that is channels-first throughout keeps one at each
    end at most. Calls between such ops are inlined.
    """

    name = "nchw-to-nhwc"

    def run(self, module: Module, context: Context) -> None:
        everything = (node for function in module.editable_functions() for node in function.nodes)
        if not any(node.op == "Transpose" or why_left(node) for node in everything):
            structured_functions(module, context)
            return
        old = [f for f in module.editable_functions() if has_v1_control_flow(f)]
        if any(is_channels_first(node) for function in old for node in function.nodes):
            convert_v1_control_flow(module, context)
        editable = dict.fromkeys(structured_functions(module, context))
        context.changed("calls inlined", boundaries.inline_image_calls(module, [*editable]))
        recipes, calls = Recipes(Shapes(module), KnownValues(module)), CallGraph(module)
        converted: set[Function] = set()
        for function in [function for function in module.functions() if function in editable]:
            old_nodes, has_moved = set(function.nodes), False
            for region in regions_in(function):
                if converted.isdisjoint(region.functions) or not calls.is_private(region):
                    continue
                inner_nodes = {inner: set(inner.nodes) for inner in region.functions}
                if inner_nodes.keys() <= editable.keys() and boundaries.move_outwards(region):
                    has_moved = True
                    for inner, nodes in inner_nodes.items():
                        _convert(inner, recipes, context)
                        transposes.tidy(inner, nodes)
            if _convert(function, recipes, context) or has_moved:
                converted.add(function)
                transposes.tidy(function, old_nodes)


def _convert(function: Function, recipes: Recipes, context: Context) -> bool:
    chosen, twins = select(function, recipes), _Twins(recipes.shapes)
    for node in function.nodes:
        if node not in chosen and (reason := why_left(node)):
            context.declined(node, reason)
    for node, recipe in chosen.items():
        context.changed(
            "ops converted" if is_channels_first(node) else "ops between them converted"
        )
        twins.replace(node, recipe)
    merged = transposes.cancel_transposes(function)
    context.changed("transposes merged", merged)
    return bool(chosen or merged)


class _Twins:
    """Replaces nodes by their channels-last twins, between transposes."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._last: dict[tuple[Value, int], Value] = {}

    def replace(self, node: Node, recipe: Recipe) -> None:
        builder, operands = Builder(node.function, node.name, node.device), list(node.inputs)
        for index in recipe.images:
            operands[index] = self._with_channels_last(node, operands[index], recipe.rank)
        for index in recipe.per_axis:
            operands[index] = _rows(builder, operands[index], recipe.row_order)
        for index, numbers in recipe.constants.items():
            operands[index] = builder.constant(np.asarray(numbers), operands[index].dtype)
        specs = [(value.dtype, self._shapes[value].shape) for value in node.outputs]
        orders = dict(enumerate(recipe.results)) if node.op != "Shape" else {}
        for index, order in orders.items():
            specs[index] = specs[index][0], permuted_shape(specs[index][1], inverse(order))
        attrs, name = node.attrs | recipe.attrs, f"{node.name}/nhwc"
        twin = node.function.add_node(node.op, operands, specs, attrs, name, node.device)
        twin.add_controls(node.controls)

        results = list(twin.outputs)
        if node.op == "Shape":
            results = [_rows(builder, twin.output, recipe.results[0])]
        for index, order in orders.items():
            if list(order) != sorted(order):
                results[index] = transposes.transpose(
                    builder, results[index], order, specs[index][1]
                )
        if node.pinned:
            dtypes = tuple(value.dtype for value in results)
            node.become("IdentityN", results, {"T": dtypes})
            return
        results[0].node.name = node.name  # The name keeps its meaning.
        node.set_inputs(twin.outputs[:1])
        node.replace_with(results)

    def _with_channels_last(self, user: Node, value: Value, rank: int) -> Value:
        if (value, rank) not in self._last or value.is_ref:  # A TF1 variable is read by each user.
            controls = user.controls if value.is_ref else ()
            builder = Builder(user.function, value.node.name, user.device, controls)
            shape = self._shapes[value].shape
            self._last[value, rank] = transposes.with_channels_last(builder, value, shape, rank)
        return self._last[value, rank]


def _rows(builder: Builder, value: Value, order: Order) -> Value:
    if (tensor := value.constant()) is not None:
        return builder.constant(tensor.numpy()[list(order)], value.dtype)
    return builder.op("GatherV2", value, builder.constant(order), builder.constant(0))
