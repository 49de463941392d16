"""From the entries of an op's results that are used, to those of its operands.

A mask is a boolean tensor that broadcasts to the shape of its value.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.safe_select.kinds import Kind, kind_of
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ir.kernels import AttrKey, public_attrs
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops import traits
from tfx_passes.ops.slopes import PROBLEM_RANK
from tfx_passes.rules import splice

Masks = Sequence[Value | None]  # None where no entry is used.


def operand_masks(builder: Builder, node: Node, masks: Masks, slots: list[int]) -> list[Value]:
    """The masks of the operands in ``slots``, for an op that is not elementwise."""
    kind, operands = kind_of(node), node.inputs
    if kind is Kind.SELECT:
        return [
            splice(builder, _side, masks[0], operands, slot, node.op == "Select") for slot in slots
        ]
    if kind is Kind.CUSTOM:
        assert masks[0] is not None
        return [narrowed(builder, masks[0], operands[slot]) for slot in slots]
    if node.op in ("Transpose", "ConjugateTranspose"):
        return [splice(builder, _untransposed, masks[0], node.output, operands[1])]
    if kind is Kind.REDUCTION and node.op in traits.SCANS:
        return [splice(builder, _scanned, masks[0], node.output, operands[1])]
    if node.op in traits.MATRIX_PRODUCTS:
        flips = [node.attrs[name] for name in traits.MATRIX_PRODUCTS[node.op]]
        return [
            splice(builder, _factor, masks[0], node.output, operands[slot], slot, flips[slot])
            for slot in slots
        ]
    if kind is Kind.BATCHED:
        rank = PROBLEM_RANK[node.op]
        return [splice(builder, _problems, masks, node.outputs, operands, s, rank) for s in slots]
    # TensorFlow's gradients of the reductions all spread an entry as that of Sum does.
    op = "Sum" if kind is Kind.REDUCTION else node.op
    op = "Identity" if op == "CheckNumerics" else op
    return splice(builder, _transposed, op, public_attrs(node.attrs), masks, operands, slots)


def any_entry(builder: Builder, masks: Masks) -> Value:
    present = [mask for mask in masks if mask is not None]
    if len(present) == 1 and present[0].shape.rank == 0:
        return present[0]
    return splice(builder, _any_entry, present)


def union(builder: Builder, masks: Sequence[Value]) -> Value:
    first, *others = dict.fromkeys(masks)
    for mask in others:
        first = builder.op("LogicalOr", first, mask)
    return first


def narrowed(builder: Builder, mask: Value, value: Value) -> Value:
    """The mask of ``value``, given that of a result that ``value`` is broadcast into."""
    return mask if _fits(mask.shape, value.shape) else splice(builder, _narrow, mask, value)


def widened(builder: Builder, mask: Value, value: Value) -> Value:
    return splice(builder, _widen, mask, value)


def _fits(mask: tf.TensorShape, shape: tf.TensorShape) -> bool:
    if mask.rank == 0:
        return True
    if mask.rank is None or shape.rank is None or mask.rank > shape.rank:
        return False
    pairs = zip(reversed(mask), reversed(shape), strict=False)
    return all(size == 1 or other not in (1, None) for size, other in pairs)


def _shape(x: tf.Tensor) -> tf.Tensor:
    return tf.shape(x)  # A constant where it can be, so that nothing has to compute `x`.


def _widen(mask: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    if like.shape.is_fully_defined() and mask.shape == like.shape:
        return mask
    return raw.BroadcastTo(input=mask, shape=_shape(like))


def _narrow(mask: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    if _fits(mask.shape, like.shape):
        return mask
    shape = _shape(like)
    both = raw.BroadcastArgs(s0=_shape(mask), s1=shape)
    axes, _ = raw.BroadcastGradientArgs(s0=shape, s1=both)
    whole = raw.BroadcastTo(input=mask, shape=both)
    return raw.Reshape(tensor=raw.Any(input=whole, axis=axes), shape=shape)


def _any_entry(masks: list[tf.Tensor]) -> tf.Tensor:
    return tf.reduce_any([tf.reduce_any(mask) for mask in masks])


def _side(mask: tf.Tensor | None, operands: list[tf.Tensor], slot: int, by_row: bool) -> tf.Tensor:
    """``mask`` is None for a select that is needed whole."""
    condition, side = operands[0], operands[slot]
    if by_row:  # The condition of the older Select lines up with the first axis.
        ones = tf.ones([tf.rank(side) - tf.rank(condition)], tf.int32)
        condition = raw.Reshape(tensor=condition, shape=tf.concat([_shape(condition), ones], 0))
    taken = condition if slot == 1 else raw.LogicalNot(x=condition)
    return _narrow(taken if mask is None else raw.LogicalAnd(x=mask, y=taken), side)


def _untransposed(mask: tf.Tensor, result: tf.Tensor, perm: tf.Tensor) -> tf.Tensor:
    inverse = raw.InvertPermutation(x=perm % tf.maximum(tf.size(perm, perm.dtype), 1))
    return raw.Transpose(x=_widen(mask, result), perm=inverse)


def _scanned(mask: tf.Tensor, result: tf.Tensor, axis: tf.Tensor) -> tf.Tensor:
    return raw.Any(input=_widen(mask, result), axis=axis, keep_dims=True)


def _factor(
    mask: tf.Tensor, product: tf.Tensor, factor: tf.Tensor, slot: int, is_flipped: bool
) -> tf.Tensor:
    """The left factor's rows, and the right one's columns, are used where the product's are."""
    lines = raw.Any(input=_widen(mask, product), axis=-1 - slot)
    return _narrow(raw.ExpandDims(input=lines, axis=-1 - (slot ^ is_flipped)), factor)


def _problems(
    masks: list[tf.Tensor | None],
    results: list[tf.Tensor],
    operands: list[tf.Tensor],
    slot: int,
    problem_rank: int,
) -> tf.Tensor:
    operand = operands[slot]
    highest = tf.reduce_max([tf.rank(x) for x in operands])
    batch_rank = highest - problem_rank if problem_rank > 0 else -problem_rank
    used = tf.constant(False)
    for mask, result in zip(masks, results, strict=True):
        if mask is not None:
            used |= raw.Any(input=_widen(mask, result), axis=tf.range(batch_rank, tf.rank(result)))
    ones = tf.ones([highest - batch_rank], tf.int32)
    return _narrow(raw.Reshape(tensor=used, shape=tf.concat([_shape(used), ones], 0)), operand)


def _transposed(
    op: str,
    attrs: AttrKey,
    masks: list[tf.Tensor | None],
    operands: list[tf.Tensor],
    slots: list[int],
) -> list[tf.Tensor]:
    """With all data set to one, the op's own gradient is positive for the entries that it used."""
    operands = [
        tf.ones(_shape(x)) if x.dtype.is_floating or x.dtype.is_complex else x for x in operands
    ]
    results = tf.nest.flatten(_apply(op, dict(attrs), operands))
    weights = [
        tf.zeros_like(y) if mask is None else raw.Cast(x=_widen(mask, y), DstT=tf.float32)
        for mask, y in zip(masks, results, strict=True)
    ]
    found = tf.gradients(results, [operands[s] for s in slots], weights)
    # An operand that TensorFlow has no gradient for, such as a padding value, counts as used.
    return [tf.constant(True) if x is None else tf.convert_to_tensor(x) > 0 for x in found]


def _apply(op: str, attrs: dict[str, Any], operands: list[tf.Tensor]) -> Any:
    definition, function = op_def(op), getattr(raw, op)
    assert definition is not None
    names = list(inspect.signature(function).parameters)
    arguments, rest = {}, iter(operands)
    for name, port in zip(names, definition.inputs, strict=False):
        count = attrs[port.number_attr] if port.number_attr else None
        arguments[name] = next(rest) if count is None else [next(rest) for _ in range(count)]
    return function(**{name: attrs[name] for name in names if name in attrs} | arguments)
