"""Giving inputs other shapes, and finding the node that cannot take them."""

from collections.abc import Iterator, Mapping

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.speculation import as_operands
from tfx_passes.ir import Branch, Loop, Module, Node, Region, Value, region_of
from tfx_passes.ir.kernels import infer_shapes, public_attrs
from tfx_passes.ir.op_defs import may_call
from tfx_passes.ops import traits
from tfx_passes.ops.lists import is_list_op
from tfx_passes.ops.operands import TAKES_NO_SIZES
from tfx_passes.ops.slices import subscripts
from tfx_passes.passes.editing.preparation import set_input_shape


class ShapeChange:
    def __init__(self, module: Module, wanted: Mapping[Value, tf.TensorShape]) -> None:
        self._module, self._wanted = module, wanted
        self._calls, self._before = CallGraph(module), Shapes(module)

    def apply(self) -> str | None:
        """Set the shapes, and say what contradicts them, if anything does."""
        resized = [v for v, shape in self._wanted.items() if not shape.is_subtype_of(v.shape)]
        stale = self._dependents(resized)
        for value in stale:
            if value.dtype not in (tf.resource, tf.variant):
                value.shape = tf.TensorShape(None)
        for value, shape in self._wanted.items():
            set_input_shape(value, shape)
        after = Shapes(self._module)
        for node in self._nodes_in_order():
            problem = self._contradiction(node, after) or self._baked_size(node, after, stale)
            if problem:
                return f"{node.op} node {node.name!r} in {node.function.name!r} {problem}"
        return None

    def _nodes_in_order(self) -> Iterator[Node]:
        """So that the cause is found before what follows from it."""
        pending = self._module.graph.sorted_nodes()[::-1]
        while pending:
            node = pending.pop()
            yield node
            if (region := region_of(node)) and self._calls.is_private(region):
                pending += [n for f in region.functions for n in reversed(f.sorted_nodes())]

    def _dependents(self, values: list[Value]) -> set[Value]:
        found, pending = set(values), list(values)
        while pending:
            value, reached = pending.pop(), []
            for node in value.users:
                region, owner = region_of(node), self._calls.parent(node.function)
                if node is node.function.exit and owner and node.function in owner.producers:
                    pairs = zip(node.inputs, owner.node.outputs, strict=True)
                    reached += [output for result, output in pairs if result is value]
                elif region and not isinstance(region, Loop) and self._calls.is_private(region):
                    slots = [slot for slot, v in enumerate(region.operands) if v is value]
                    reached += [f.params[slot] for f in region.functions for slot in slots]
                elif not isinstance(region, Loop):  # A loop may be given no resized tensor.
                    reached += node.outputs
            pending += [value for value in reached if value not in found]
            found.update(reached)
        return found

    def _contradiction(self, node: Node, after: Shapes) -> str | None:
        if region := region_of(node):
            return _region_contradiction(region, after)
        facts = [after[value] for value in node.inputs]
        operands = as_operands(node, facts)
        old = as_operands(node, [self._before[value] for value in node.inputs])
        if operands == old or may_call(node.op):
            return None
        attrs = public_attrs(node.attrs)
        results = infer_shapes(node.op, attrs, operands)
        if results is None and infer_shapes(node.op, attrs, old) is not None:
            if self._may_be_skipped(node):
                return None
            return f"cannot take the shapes {', '.join(str(fact.shape) for fact in facts)}"
        for value, dims in zip(node.outputs, results or (), strict=False):
            if value.dtype != tf.resource and not value.shape.is_compatible_with(dims):
                return f"would give the shape {dims}, but the model declares {value.shape}"
        return None

    def _may_be_skipped(self, node: Node) -> bool:
        return any(isinstance(region, Branch) for region in self._calls.enclosing(node.function))

    def _baked_size(self, node: Node, after: Shapes, stale: set[Value]) -> str | None:
        changed = [
            value
            for value in node.inputs
            if value in stale and not after[value].shape.is_subtype_of(self._before[value].shape)
        ]
        if not changed:
            return None
        was, region = self._before[changed[0]].shape, region_of(node)
        if region:
            is_baked = isinstance(region, Loop) or not self._calls.is_private(region)
        elif node.op == "StridedSlice":
            pairs = zip(subscripts(node, after) or [], was, after[changed[0]].shape, strict=False)
            kept = [part.is_whole or old in (None, new) for part, old, new in pairs]
            is_baked = not kept or not all(kept)
        elif "ksize" in node.attrs:  # A window over the whole image.
            is_baked = any(k == dim != 1 for k, dim in zip(node.attrs["ksize"], was, strict=False))
        elif node.op in TAKES_NO_SIZES or traits.is_elementwise(node.op):
            is_baked = False
        else:
            is_baked = (
                may_call(node.op)
                or is_list_op(node.op)
                or any(value.dtype.is_integer and value not in stale for value in node.inputs)
            )
        return f"was made for the shape {was}; export the model again" if is_baked else None


def _region_contradiction(region: Region, after: Shapes) -> str | None:
    for function in region.functions:
        for param, operand in zip(function.params, region.operands, strict=True):
            given = after[operand].shape
            if param.dtype != tf.resource and not param.shape.is_compatible_with(given):
                return f"would pass the shape {given} where {function.name!r} takes {param.shape}"
    return None
