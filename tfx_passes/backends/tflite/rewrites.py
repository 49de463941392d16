"""What the optimiser in TFLite's converter gets wrong between ops, and the ways round it."""

import math

import numpy as np
import tensorflow as tf

from tfx_passes.backends.legality.shared_faults import cast_a_copy, is_folded, numbers_of
from tfx_passes.backends.tflite.faults import FAULTS, KERNELS
from tfx_passes.ir import Node, Tensor, Value
from tfx_passes.ir.kernels import AttrKey, evaluate
from tfx_passes.lowerings.tensors import (
    is_float,
    is_integer,
    known,
    lasting_copy,
    masked,
    rank,
    repeated_along,
    same_op,
    sizes,
)
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op

raw = tf.raw_ops
_FUSED_ACTIVATIONS = ("Relu", "Relu6", "Maximum", "Minimum", "ClipByValue")
_DIFFERENCES_OF_EQUALS = (Op("Sub", "x", "x"), Op(traits.ADDS, "x", Op("Neg", "x")))
_L2_FLOOR = float(np.float32(1e-12))


def _feeds(node: Node, ops: tuple[str, ...]) -> bool:
    """Whether one of ``ops`` takes the result, as it is or in another shape."""
    users = list(node.output.users)
    for user in users:  # Grows.
        users += user.output.users if user.op in ("Identity", "ExpandDims", "Reshape") else ()
    return any(user.op in ops for user in users)


def _only_entry(value: Value, steps: int = 8) -> Tensor | None:
    """The number that fills ``value``, where the converter can tell."""
    node = value.source().node
    if constant := value.constant():
        entries = constant.numpy().ravel()
        is_uniform = entries.size and (entries == entries[0]).all()
        return Tensor.of(entries[0], value.dtype) if is_uniform else None
    if node.op in traits.FILLED_LIKE:
        return Tensor.of(int(node.op == "OnesLike"), value.dtype)
    if steps and (node.op in traits.PICKS_FROM_FIRST or node.op == "Fill"):
        return _only_entry(node.inputs[node.op == "Fill"], steps - 1)
    if not (steps and traits.is_elementwise(node.op)):
        return None
    operands = []
    for operand in node.inputs:
        if (entry := _only_entry(operand, steps - 1)) is None:
            return None
        operands.append(entry)
    return next(iter(evaluate(node, operands) or ()), None)


def _multiplies_by_zero(node: Node) -> bool:
    if is_integer(node) and node.output.shape.is_fully_defined():
        return False
    entries = filter(None, map(_only_entry, node.inputs))
    return any(entry.numpy() == 0 for entry in entries) and not is_folded(node.output)


@FAULTS.avoids(
    "Mul", "makes a product with zero a constant, without its NaN or its shape", _multiplies_by_zero
)
def times_zero(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return with_a_copy(x + y, x + y, "Sub")  # Like the product, it is NaN for inf.


FAULTS.add(
    "ZerosLike",
    "drops a relu after a sum with zeros of unknown size",
    lambda node: node.output.dtype.is_numeric and not node.output.shape.is_fully_defined(),
)


def _subtracts_itself(node: Node) -> bool:
    is_zero = any(pattern.match(node) for pattern in _DIFFERENCES_OF_EQUALS)
    return is_zero and is_float(node) and not is_folded(node.output)


@FAULTS.avoids("Add AddV2 Sub", "drops x - x from a sum, with its NaN", _subtracts_itself)
def with_a_copy(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return getattr(raw, op)(x=x, y=lasting_copy(y))


def _widens_rows_of_product(node: Node) -> bool:
    if not _feeds(node, (*traits.MATRIX_PRODUCTS,)):
        return False
    x, constant = sorted(node.inputs, key=is_folded)
    if is_folded(x) or not is_folded(constant) or not constant.shape.rank:
        return False
    if constant.shape == [1]:  # It multiplies such a term by the weights, to add it to the bias.
        return node.op != "Mul" and node.output.shape[-1:] != [1]
    is_as_wide = x.shape.rank and x.shape[-1] and x.shape[-1] == node.output.shape[-1]
    return not is_as_wide and constant.shape[-1] != 1


@FAULTS.avoids(
    "Add AddV2 Sub Mul",
    "moves a constant into the next matrix product, without its broadcast",
    _widens_rows_of_product,
)
def then_a_copy(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return lasting_copy(getattr(raw, op)(x=x, y=y))


def _halves_broadcast(node: Node) -> bool:
    """The converter moves elementwise ops, and with them this cast, before a broadcast."""
    if node.output.dtype is not tf.float16:
        return False
    while node.op in traits.RESHAPES | {"Cast", "Identity"} or traits.is_elementwise(node.op):
        node = node.inputs[0].node
    return node.op == "BroadcastTo"


FAULTS.add("Cast", "lacks the broadcast that it makes of this", _halves_broadcast, cast_a_copy)


def _is_not_in_gelu(node: Node) -> bool:
    """Whether this is no ``(0.5 * x) * erfc(-x * sqrt(0.5))``, as ``tf.nn.gelu`` writes it."""

    def unscaled(value: Value, factor: float) -> Value | None:
        operands = value.node.inputs if value.node.op == "Mul" and len(value.users) == 1 else []
        for scale, other in zip(operands, reversed(operands), strict=True):
            numbers = numbers_of(scale) if scale.shape.rank == 0 else None
            if numbers and math.isclose(numbers[0], factor, rel_tol=1e-7):
                return other
        return None

    users = list(node.output.users)
    negated = unscaled(node.inputs[0], math.sqrt(0.5))
    if [user.op for user in users] != ["Mul"] or not negated or negated.node.op != "Neg":
        return True
    is_moved = negated.node.inputs[0].source().node.op in ("BroadcastTo", "Neg")
    if is_moved or _feeds(users[0], _FUSED_ACTIVATIONS):
        return True  # The converter simplifies these first, and then misses the GELU.
    is_plain = len(negated.users) == 1 and node.output.dtype is tf.float32
    return not (is_plain and unscaled(users[0].inputs[0], 0.5) is negated.node.inputs[0])


FAULTS.add("Erfc", "has this op only as part of a GELU", _is_not_in_gelu)


def repeats_unknown_axis(node: Node) -> bool:
    """Before arithmetic, the converter takes that for a broadcast, and drops it."""
    shape, counts = node.inputs[0].shape, numbers_of(node.inputs[1])
    if shape.rank is None or counts is None:
        return False
    return any(size is None and count != 1 for size, count in zip(shape, counts, strict=True))


@FAULTS.avoids("Tile", "may drop the repeats of an axis of unknown size", repeats_unknown_axis)
def tile_by_gather(x: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    rest = known(counts, "number of repeats")
    for axis, length in enumerate(sizes(x)):
        if not isinstance(length, int) and rest[axis] != 1:
            x = repeated_along(x, axis, rest[axis])
            rest[axis] = 1
    return x if set(rest) == {1} else tf.tile(x, rest)


def hides_channels(node: Node) -> bool:
    """Of a shape that is joined from pieces, the converter knows no size."""
    if node.inputs[1].source().node.op != "ConcatV2" or not node.output.shape.rank:
        return False
    return node.output.shape[-1] is not None and _feeds(node, ("Conv2D",))


@FAULTS.avoids("Reshape", "loses the number of channels that a convolution needs", hides_channels)
def reshape_by_single_sizes(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    static = tf.reshape(x, shape).shape
    entries = [shape[axis] if size is None else size for axis, size in enumerate(static)]
    return tf.reshape(x, tf.stack(entries))


def _leaves_many_axes(node: Node) -> bool:
    """The converter moves later ops before it, where XNNPACK fails or leaves them to LiteRT."""
    ranks = (node.inputs[0].shape.rank or 0, node.output.shape.rank or 0)
    return is_float(node) and ranks[0] > 6 >= ranks[1]


@FAULTS.avoids("Reshape", "may compute on more than six axes after all", _leaves_many_axes)
def reshape_for_good(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    return lasting_copy(tf.reshape(x, shape))


def is_in_other_norm(node: Node) -> bool:
    """The converter takes most quotients by a root of summed squares for its L2 normalisation,
    which is along the last axis and has a fixed floor."""
    x = node.inputs[0]
    if not any(user.op in ("Mul", "RealDiv", "Div") for user in x.users):
        return False
    for total in (user for user in node.output.users if user.op == "Sum"):
        is_last = numbers_of(total.inputs[1]) in ([-1], [(x.shape.rank or 0) - 1])
        floors = [
            numbers_of(u.inputs[1]) if u.op == "Maximum" else None for u in total.output.users
        ]
        if not (is_last and total.attrs["keep_dims"] and floors == [[_L2_FLOOR]]):
            return True
    return False


@FAULTS.avoids("Square", "changes the axes or the epsilon of this normalisation", is_in_other_norm)
def square_as_product(x: tf.Tensor) -> tf.Tensor:
    return raw.Mul(x=x, y=x)


def adds_axes_by_broadcast(node: Node) -> bool:
    """The converter moves a broadcast past a sum, without renumbering the axes."""
    shape, rank = node.inputs[0].shape, node.output.shape.rank
    return bool(shape.is_fully_defined() and rank and shape.rank < rank)


@FAULTS.avoids("BroadcastTo", "may sum the result along other axes", adds_axes_by_broadcast)
def reshape_then_broadcast(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    return tf.broadcast_to(tf.reshape(x, [1] * (shape.shape[0] - rank(x)) + sizes(x)), shape)


def broadcasts_unknown_size(node: Node) -> bool:
    """The converter moves a later reshape before it, as if all sizes were known."""
    shape, result = node.inputs[0].shape, node.output.shape
    return shape.rank is not None and not shape.is_fully_defined() and result.is_fully_defined()


@FAULTS.avoids("BroadcastTo", "may reshape the operand wrongly", broadcasts_unknown_size)
def gather_then_broadcast(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    for axis, size in enumerate(sizes(x)):
        if not isinstance(size, int):
            x = tf.gather(
                x,
                tf.minimum(tf.range(tf.cast(shape[axis - rank(x)], tf.int32)), size - 1),
                axis=axis,
            )
    return tf.broadcast_to(x, shape)


def gathers_from_cast(node: Node) -> bool:
    """The converter gathers first and casts afterwards, whether or not it can gather that type."""
    cast = node.inputs[0].source().node
    if cast.op != "Cast" or node.output.dtype is tf.bool:
        return False
    return cast.inputs[0].dtype not in (tf.bool, tf.float32, tf.int32, tf.int64, tf.int8, tf.uint8)


@FAULTS.avoids("GatherV2", "gathers in the type before the cast", gathers_from_cast)
def gather_apart(x: tf.Tensor, *rest: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    return same_op(op, attrs, [tf.maximum(x, x), *rest])[0]


def stacks_slices(node: Node) -> bool:
    """The converter takes a stack of a vector's first entries for the whole vector."""

    def sliced(value: Value) -> Value | None:
        piece = value.source().node
        if piece.op not in ("Reshape", "Squeeze"):
            return None
        while piece.op in traits.RESHAPES:
            piece = piece.inputs[0].source().node
        return piece.inputs[0] if piece.op in traits.SLICES else None

    # Their sources are not compared, as the converter merges equal ones first.
    return len(node.inputs) > 1 and all(sliced(value) for value in node.inputs)


@FAULTS.avoids("Pack", "may put the whole tensor in place of its slices", stacks_slices)
def stack_by_concat(*pieces: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.concat([tf.expand_dims(piece, axis) for piece in pieces], axis)


def _caps_integers_like_a_relu(node: Node) -> bool:
    return is_integer(node) and any(numbers_of(value) in ([1], [6]) for value in node.inputs)


@FAULTS.avoids("Minimum", "makes a relu of it, which takes no integers", _caps_integers_like_a_relu)
def minimum_by_select(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.where(x < y, x, y)


@KERNELS.avoids("Relu", "takes integers only in some shapes", is_integer)
def relu_by_select(x: tf.Tensor) -> tf.Tensor:
    return masked(x > 0, x)
