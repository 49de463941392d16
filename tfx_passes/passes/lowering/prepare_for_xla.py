"""The ``prepare-for-xla`` pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.base import Context, Pass, structured_functions
from tfx_passes.ir import Branch, Builder, Loop, Module, Node, region_of
from tfx_passes.passes.lowering.lower_ops import replace_by_rule
from tfx_passes.passes.lowering.resize import resize_bilinear, resize_nearest_neighbor
from tfx_passes.rules import splice

# TensorFlow sets this only on loops and branches that are traced under jit_compile.
_PASS_CONSTANTS_IN = "_xla_propagate_compile_time_consts"
# On a slice whose positions are known not to be negative.
_NORMALISED = "_tfx_normalised"
_RESIZES = {"ResizeBilinear": resize_bilinear, "ResizeNearestNeighbor": resize_nearest_neighbor}

_OTHER_RESIZES = ("ResizeBicubic", "ResizeArea", "ScaleAndTranslate")


@dataclass(frozen=True)
class PrepareForXla(Pass):
    """Avoid what XLA rejects, or silently gets wrong, in loops and on tensors of run-time size.

        y[-1], y[-2:], ones_like(y), resize(y)    ->    the same, by the true size of y
        x[i] in a loop                            ->    gather(x, i)

    XLA pads a tensor whose size depends on the data, and those ops count the padding in. It also
    fails to compile `x[i]` of an empty `x`, even in a loop that then runs no times. Loops and
    branches are marked so that sizes known outside them are known inside.
    """

    name = "prepare-for-xla"

    def run(self, module: Module, context: Context) -> None:
        shapes, calls = Shapes(module, stable_carries=True), CallGraph(module)
        for function in structured_functions(module, context):
            may_not_run = any(isinstance(r, Loop | Branch) for r in calls.enclosing(function))
            # Users first, so that each node's operands are still those that were analysed.
            for node in reversed(function.sorted_nodes()):
                if isinstance(region_of(node), Loop | Branch):
                    context.changed("regions marked", not node.attrs.get(_PASS_CONSTANTS_IN))
                    node.attrs[_PASS_CONSTANTS_IN] = True
                elif node.op == "StridedSlice" and _NORMALISED not in node.attrs:
                    context.changed("slices rewritten", _rewrite_slice(node, shapes, may_not_run))
                elif node.inputs and not node.pinned and not node.has_custom_gradient:
                    _rewrite_op(node, shapes[node.inputs[0]].dims or (), context)


def _is_dynamic(dim: Dim | None) -> bool:
    return isinstance(dim, Symbol) and dim.runtime


def _rewrite_op(node: Node, dims: tuple[Dim | None, ...], context: Context) -> None:
    if node.op == "OnesLike" and any(map(_is_dynamic, dims)):
        replace_by_rule(node, _ones_like)
    elif node.op in _RESIZES and any(map(_is_dynamic, dims[1:3])):
        attrs = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
        replace_by_rule(node, _RESIZES[node.op], *attrs)
    else:
        if node.op in _OTHER_RESIZES and any(map(_is_dynamic, dims[1:3])):
            context.declined(
                node,
                "the image's size depends on the data, and XLA would resize its padding too; "
                "use bilinear or nearest resizing without antialiasing",
            )
        return
    context.changed(f"{node.op} rewritten")


def _ones_like(x: tf.Tensor) -> tf.Tensor:
    return tf.fill(tf.shape(x), tf.ones([], x.dtype))


def _sliced_axes(node: Node, entries: int, rank: int) -> Iterator[tuple[int, int]]:
    """Each entry of the slice that indexes an axis, with that axis."""
    new_axes, ellipsis = node.attrs["new_axis_mask"], node.attrs["ellipsis_mask"]
    indexing = [entry for entry in range(entries) if not (new_axes | ellipsis) >> entry & 1]
    for position, entry in enumerate(indexing):
        is_after_ellipsis = 0 < ellipsis < 1 << entry
        yield entry, position + (rank - len(indexing) if is_after_ellipsis else 0)


def _rewrite_slice(node: Node, shapes: Shapes, may_not_run: bool) -> bool:
    dims = shapes[node.inputs[0]].dims
    begin, end, strides = (shapes[value].contents for value in node.inputs[1:])
    if dims is None or begin is None or end is None or strides is None:
        return False
    gathered, wrapped = [], []
    for entry, axis in _sliced_axes(node, len(begin), len(dims)):
        dim = dims[axis]
        if node.attrs["shrink_axis_mask"] >> entry & 1:
            may_be_empty = may_not_run and (dim == 0 or isinstance(dim, Symbol))
            if may_be_empty or (_is_dynamic(dim) and _may_be_negative(begin[entry])):
                gathered.append((entry, axis))
        elif _is_dynamic(dim) and not _may_be_negative(strides[entry]):
            limits = [(begin, "begin_mask"), (end, "end_mask")]
            used = [limit[entry] for limit, mask in limits if not node.attrs[mask] >> entry & 1]
            if any(map(_may_be_negative, used)):
                wrapped.append((entry, axis))
    if gathered or wrapped:
        operands = splice(Builder.replacing(node), _normalised, *node.inputs[:3], gathered, wrapped)
        node.set_inputs([*operands, node.inputs[3]])
        node.attrs[_NORMALISED] = True
    return bool(gathered or wrapped)


def _may_be_negative(position: Dim | None) -> bool:
    return position.is_entry if isinstance(position, Symbol) else position is None or position < 0


def _normalised(
    x: tf.Tensor,
    begin: tf.Tensor,
    end: tf.Tensor,
    gathered: list[tuple[int, int]],
    wrapped: list[tuple[int, int]],
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The operands of an equal slice: single positions are gathered first, and none is negative."""
    shape = tf.shape(x, begin.dtype)
    starts, stops = ([vector[i] for i in range(vector.shape[0])] for vector in (begin, end))

    def from_start(position: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.where(position < 0, position + shape[axis], position)

    for entry, axis in wrapped:
        starts[entry] = tf.maximum(from_start(starts[entry], axis), 0)
        stops[entry] = tf.maximum(from_start(stops[entry], axis), 0)
    for entry, axis in gathered:
        # From an empty tensor, XLA gets the shape right only for a scalar index.
        x = tf.expand_dims(tf.gather(x, from_start(starts[entry], axis), axis=axis), axis)
        starts[entry], stops[entry] = tf.constant(0, begin.dtype), tf.constant(1, begin.dtype)
    return x, tf.stack(starts), tf.stack(stops)
