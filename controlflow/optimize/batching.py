"""How to run an op for all iterations at once, on operands with a new leading axis.

The rules are for nodes that ``speculation.shapes_fit`` accepts, so ranks are known, and so are
the operands that name axes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.speculation import MAX_RANK, integers
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ir.kernels import public_attrs
from tfx_passes.lowerings.tensors import sizes
from tfx_passes.ops import traits
from tfx_passes.ops.axes import axis_maps
from tfx_passes.ops.known import Known
from tfx_passes.ops.operands import ALONG_AXES
from tfx_passes.rules import splice

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@dataclass(frozen=True)
class Site:
    """One node of the body, and its operands as they are before the loop."""

    node: Node
    operands: Sequence[Value]
    is_batched: Sequence[bool]
    count: Value
    builder: Builder
    shapes: Shapes

    def rank(self, value: Value) -> int:
        """The rank that a value of the body has in one iteration."""
        return len(self.shapes[value].dims or ())

    def numbers(self, position: int) -> list[int]:
        return list(integers(self.shapes[self.node.inputs[position]]) or ())

    def like(self, position: int, numbers: Any) -> Value:
        return self.builder.constant(numbers, self.node.inputs[position].dtype)

    def axes(self, position: int) -> Value:
        """An operand that names axes, for a tensor with one more in front."""
        axes = [_behind_batch(axis) for axis in self.numbers(position)]
        return self.like(position, axes if self.rank(self.node.inputs[position]) else axes[0])

    def batched(self, position: int, rank: int = 0) -> Value:
        """An operand with the new axis, and at least ``rank`` others."""
        value = self.operands[position]
        if not self.is_batched[position]:
            value = splice(self.builder, repeated, value, self.count)
        for _ in range(self.rank(self.node.inputs[position]), rank):
            value = self.builder.op("ExpandDims", value, self.builder.constant(1))
        return value

    def aligned(self, rank: int) -> list[Value]:
        """The operands, ready to be broadcast against each other."""
        return [
            self.batched(position, rank) if is_batched else self.operands[position]
            for position, is_batched in enumerate(self.is_batched)
        ]

    def same_op(self, *operands: Value | Sequence[Value], **attrs: Any) -> list[Value]:
        attrs = dict(public_attrs(self.node.attrs)) | attrs
        return self.builder.node(self.node.op, *operands, **attrs).outputs


_Rule = Callable[[Site], Sequence[Value]]
# For each op: its rule, and the only operand that may differ between iterations, if not all may.
_RULES: dict[str, tuple[_Rule, int | None]] = {}


def can_batch(node: Node, is_batched: Sequence[bool], shapes: Shapes) -> bool:
    if node.op not in _RULES:
        return False
    ranks = (shapes[value].dims for value in (*node.inputs, *node.outputs))
    if any(dims is None or len(dims) >= MAX_RANK for dims in ranks):
        return False
    if node.op == "GatherV2" and (is_batched[0] == is_batched[1] or is_batched[2]):
        return False
    if node.op == "GatherV2" and is_batched[1]:
        return integers(shapes[node.inputs[2]]) == (0,)
    if node.op in ALONG_AXES:
        return sum(is_batched[ALONG_AXES[node.op].data]) == sum(is_batched)
    if node.op in traits.ON_EACH_IMAGE and axis_maps(node, Known(shapes))[0][0] != 0:
        return False  # It pools across the batch.
    only = _RULES[node.op][1]
    return only is None or [i for i, flag in enumerate(is_batched) if flag] == [only]


def batch(site: Site) -> Sequence[Value]:
    return _RULES[site.node.op][0](site)


def repeated(value: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.tile(tf.expand_dims(value, 0), [count, *[1] * value.shape.rank])


def _behind_batch(axis: int) -> int:
    return axis if axis < 0 else axis + 1


def _rule(*ops: str, only: int | None = None) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops, (rule, only)))
        return rule

    return register


@_rule(*traits.UNARY_ELEMENTWISE, "Softmax", "LogSoftmax")
@_rule("ResourceGather", only=1)
def _unchanged(site: Site) -> list[Value]:
    return site.same_op(*site.operands)


@_rule(*traits.BROADCASTING, "BatchMatMulV2")
def _broadcasting(site: Site) -> list[Value]:
    return site.same_op(*site.aligned(site.rank(site.node.output)))


@_rule(*traits.SAME_SHAPE_ELEMENTWISE)
def _same_shape(site: Site) -> list[Value]:
    operands = [site.batched(position) for position in range(len(site.operands))]
    return site.same_op(operands) if site.node.op == "AddN" else site.same_op(*operands)


@_rule("BiasAdd")
def _bias(site: Site) -> list[Value]:
    if not site.is_batched[1]:
        return site.same_op(*site.operands)
    return [site.builder.op("AddV2", *site.aligned(site.rank(site.node.output)))]


@_rule("MatMul")
def _product(site: Site) -> Sequence[Value]:
    flip_a, flip_b = site.node.attrs["transpose_a"], site.node.attrs["transpose_b"]
    if site.is_batched[1] or flip_a:
        return [splice(site.builder, _products, *site.operands, flip_a, flip_b)]
    return _on_all_rows(site)


def _products(a: tf.Tensor, b: tf.Tensor, flip_a: bool, flip_b: bool) -> tf.Tensor:
    return tf.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)


@_rule(*traits.ON_EACH_IMAGE - {"ExtractImagePatches"}, only=0)  # Its gradient fails on no rows.
def _on_all_rows(site: Site) -> list[Value]:
    """For ops that treat the rows of their first operand one by one."""
    rows, *others = site.operands
    (result,) = site.same_op(splice(site.builder, _merge_leading, rows), *others)
    return [splice(site.builder, _split_leading, result, rows)]


def _merge_leading(x: tf.Tensor) -> tf.Tensor:
    count, rows, *rest = sizes(x)
    is_inferable = all(isinstance(size, int) and size > 0 for size in rest)
    return tf.reshape(x, [-1 if is_inferable else count * rows, *rest])


def _split_leading(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [*sizes(like)[:2], *sizes(x)[1:]])


@_rule(*ALONG_AXES)
def _along_axes(site: Site) -> list[Value]:
    data, axes = ALONG_AXES[site.node.op]
    operands = list(site.operands)
    operands[data] = map(site.batched, range(len(operands))[data])
    operands[axes] = site.axes(axes)
    if site.node.op == "ConcatV2":
        return site.same_op(operands[data], operands[axes])
    return site.same_op(*operands)


@_rule("ExpandDims", only=0)
def _expand(site: Site) -> list[Value]:
    return site.same_op(site.operands[0], site.axes(1))


@_rule("Transpose", only=0)
def _transpose(site: Site) -> list[Value]:
    return site.same_op(site.operands[0], site.like(1, [0, *(a + 1 for a in site.numbers(1))]))


@_rule("Pad", "PadV2", only=0)
def _pad(site: Site) -> list[Value]:
    rows, amounts, *filler = site.operands
    more = site.builder.op("ConcatV2", [site.like(1, [[0, 0]]), amounts], site.builder.constant(0))
    return site.same_op(rows, more, *filler)


@_rule("Tile", only=0)
def _tile(site: Site) -> list[Value]:
    return site.same_op(site.operands[0], site.like(1, [1, *site.numbers(1)]))


@_rule("Unpack")
def _unpack(site: Site) -> list[Value]:
    return site.same_op(*site.operands, axis=_behind_batch(site.node.attrs["axis"]))


@_rule("Pack")
def _pack(site: Site) -> list[Value]:
    operands = [site.batched(position) for position in range(len(site.operands))]
    return site.same_op(operands, axis=_behind_batch(site.node.attrs["axis"]))


@_rule("OneHot", only=0)
def _one_hot(site: Site) -> list[Value]:
    return site.same_op(*site.operands, axis=_behind_batch(site.node.attrs["axis"]))


@_rule("Squeeze")
def _squeeze(site: Site) -> Sequence[Value]:
    dims = site.shapes[site.node.inputs[0]].dims or ()
    axes = site.node.attrs["squeeze_dims"] or [a for a, size in enumerate(dims) if size == 1]
    if not axes:  # No axes would mean all, the new one included.
        return site.operands
    return site.same_op(*site.operands, squeeze_dims=[_behind_batch(axis) for axis in axes])


@_rule("Reshape", only=0)
def _reshape(site: Site) -> list[Value]:
    declared = site.shapes[site.node.output].shape
    shape = site.like(1, declared.as_list()) if declared.is_fully_defined() else site.operands[1]
    count = site.builder.op("Pack", [site.builder.cast(site.count, shape.dtype)])
    whole = site.builder.op("ConcatV2", [count, shape], site.builder.constant(0))
    return site.same_op(site.operands[0], whole)


@_rule("StridedSlice", only=0)
def _slice(site: Site) -> list[Value]:
    masks = {name: site.node.attrs[name] << 1 | (name in _MASKS[:2]) for name in _MASKS}
    axis = site.builder.constant(0)
    bounds = [
        site.builder.op("ConcatV2", [site.like(position, [first]), site.operands[position]], axis)
        if integers(site.shapes[site.node.inputs[position]]) is None
        else site.like(position, [first, *site.numbers(position)])
        for position, first in ((1, 0), (2, 0), (3, 1))
    ]
    return site.same_op(site.operands[0], *bounds, **masks)


@_rule("GatherV2")
def _gather(site: Site) -> list[Value]:
    return site.same_op(
        *site.operands[:2], site.axes(2) if site.is_batched[0] else site.operands[2]
    )
