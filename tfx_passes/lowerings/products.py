"""Einsum and its kin, as one product of matrices with at most one batch axis."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.compiler.xla.xla_data_pb2 import DotDimensionNumbers

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import is_real, lowers
from tfx_passes.lowerings.tensors import Size, along, product, rank, sizes, zero
from tfx_passes.ops.einsum import Labels, axis_labels, ellipsis_rank, terms


@lowers("Einsum")
def einsum(*operands: tf.Tensor, equation: bytes) -> tf.Tensor:
    left, right = terms(equation)
    pairs = list(zip(operands, left, strict=True))
    spares = [ellipsis_rank(text, rank(x)) for x, text in pairs]
    labelled = [(x, axis_labels(text, n)) for (x, text), n in zip(pairs, spares, strict=True)]
    return _contract(labelled, axis_labels(right, max(spares)))


@lowers("XlaDot", "XlaDotV2")
def dot(
    a: tf.Tensor,
    b: tf.Tensor,
    dimension_numbers: bytes,
    preferred_element_type: tf.DType | None = None,
) -> tf.Tensor:
    numbers = DotDimensionNumbers.FromString(dimension_numbers)
    left: Labels = [f"a{axis}" for axis in range(rank(a))]
    right: Labels = [f"b{axis}" for axis in range(rank(b))]
    batch = list(zip(numbers.lhs_batch_dimensions, numbers.rhs_batch_dimensions, strict=True))
    summed = zip(
        numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions, strict=True
    )
    for i, j in (*batch, *summed):
        right[j] = left[i]
    free = [label for label in (*left, *right) if not (label in left and label in right)]
    a, b = (tf.cast(x, preferred_element_type or a.dtype) for x in (a, b))
    return _contract([(a, left), (b, right)], [left[i] for i, _ in batch] + free)


def _needs_reshaping(node: Node) -> bool:
    ranks = (value.shape.rank or 0 for value in node.inputs)
    return is_real(node) and (node.output.dtype.is_integer or max(ranks) > 3)


@lowers("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", applies=_needs_reshaping)
def matrix_product(
    a: tf.Tensor,
    b: tf.Tensor,
    adj_x: bool = False,
    adj_y: bool = False,
    transpose_a: bool = False,
    transpose_b: bool = False,
    Tout: tf.DType | None = None,
) -> tf.Tensor:
    a, b = tf.cast(a, Tout or a.dtype), tf.cast(b, Tout or b.dtype)
    left, right = "ji" if adj_x or transpose_a else "ij", "kj" if adj_y or transpose_b else "jk"
    return einsum(a, b, equation=f"...{left},...{right}->...ik".encode())


@lowers("SparseMatMul")
def dense_product(a: tf.Tensor, b: tf.Tensor, transpose_a: bool, transpose_b: bool) -> tf.Tensor:
    return tf.matmul(tf.cast(a, tf.float32), tf.cast(b, tf.float32), transpose_a, transpose_b)


def _contract(operands: list[tuple[tf.Tensor, Labels]], result: Labels) -> tf.Tensor:
    reduced = []
    for number, (x, labels) in enumerate(operands):
        others = [label for n, (_, more) in enumerate(operands) if n != number for label in more]
        reduced.append(_reduced(x, labels, [*result, *others]))
    x, labels = _multiplied(reduced[0], reduced[1], result) if reduced[1:] else reduced[0]
    distinct = list(dict.fromkeys(result))
    x = _arranged(x, labels, distinct)
    for axis, label in enumerate(result):
        if (first := result.index(label)) < axis:
            x = tf.expand_dims(x, axis)
            x = tf.where(_on_diagonal(x, first, axis), x, zero(x))
    return x


def _on_diagonal(x: tf.Tensor, first: int, second: int) -> tf.Tensor:
    positions = tf.range(sizes(x)[first])
    return along(positions, first, x) == along(positions, second, x)


def _reduced(x: tf.Tensor, labels: Labels, needed: Labels) -> tuple[tf.Tensor, Labels]:
    """Take the diagonal of a repeated label, and sum over those that nothing else has."""
    dropped = []
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) < axis:
            x = tf.where(_on_diagonal(x, first, axis), x, zero(x))
        if first < axis or label not in needed:
            dropped.append(axis)
    kept = [label for axis, label in enumerate(labels) if axis not in dropped]
    return (tf.reduce_sum(x, dropped) if dropped else x), kept


def _arranged(x: tf.Tensor, labels: Labels, wanted: Labels) -> tf.Tensor:
    return x if labels == wanted else tf.transpose(x, [labels.index(label) for label in wanted])


def _multiplied(
    first: tuple[tf.Tensor, Labels], second: tuple[tf.Tensor, Labels], result: Labels
) -> tuple[tf.Tensor, Labels]:
    (a, left), (b, right) = first, second
    batch = [label for label in left if label in right and label in result]
    summed = [label for label in left if label in right and label not in result]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    ours, theirs = dict(zip(left, sizes(a), strict=True)), dict(zip(right, sizes(b), strict=True))
    size: dict[str | int, Size] = theirs | ours
    for label in batch:
        if isinstance(label, int):  # The axes of an ellipsis broadcast.
            size[label] = _broadcast(ours[label], theirs[label])

    def matrix(x: tf.Tensor, labels: Labels, groups: Sequence[Labels]) -> tf.Tensor:
        order = [label for group in groups for label in group]
        x = _arranged(x, labels, order)
        if any(isinstance(label, int) for label in batch):
            x = tf.broadcast_to(x, [size[label] for label in order])
        return tf.reshape(x, [product([size[k] for k in group]) for group in groups[not batch :]])

    a, b = matrix(a, left, (batch, rows, summed)), matrix(b, right, (batch, summed, columns))
    if a.dtype.is_integer:
        whole = tf.reduce_sum(tf.expand_dims(a, -1) * tf.expand_dims(b, -3), -2)
    else:
        whole = tf.matmul(a, b)
    labels = [*batch, *rows, *columns]
    return tf.reshape(whole, [size[label] for label in labels]), labels


def _broadcast(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return b if a == 1 else a
    return _broadcast(b, a) if isinstance(b, int) else tf.where(a == 1, b, a)
