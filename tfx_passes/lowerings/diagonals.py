"""Diagonals and bands, as masks on the difference of column and row."""

import tensorflow as tf

from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import Size, column, known, masked, product, sizes, zero


def _offsets(rows: Size, columns: Size) -> tf.Tensor:
    return tf.range(columns) - column(tf.range(rows))


def _one_diagonal(k: tf.Tensor | None) -> int:
    offsets = {0} if k is None else set(tf.nest.flatten(known(k, "diagonal")))
    if len(offsets) > 1:
        raise CannotLowerError("it takes a band of diagonals; take them one by one")
    return int(offsets.pop())


@lowers("MatrixBandPart")
def band_part(x: tf.Tensor, lower: tf.Tensor, upper: tf.Tensor) -> tf.Tensor:
    offsets = _offsets(*sizes(x)[-2:])
    lower, upper = tf.cast(lower, tf.int32), tf.cast(upper, tf.int32)
    is_kept = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return tf.where(is_kept, x, zero(x))


def _placed(diagonal: tf.Tensor, k: int, rows: Size, columns: Size, others: tf.Tensor) -> tf.Tensor:
    last = sizes(diagonal)[-1] - 1
    entries = tf.gather(diagonal, tf.minimum(tf.range(rows if k >= 0 else columns), last), axis=-1)
    return tf.where(
        _offsets(rows, columns) == k, tf.expand_dims(entries, -1 if k >= 0 else -2), others
    )


@lowers("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(x: tf.Tensor, diagonal: tf.Tensor, k: tf.Tensor | None = None) -> tf.Tensor:
    rows, columns = sizes(x)[-2:]
    return _placed(diagonal, _one_diagonal(k), rows, columns, x)


@lowers("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def from_diagonal(diagonal: tf.Tensor, *options: tf.Tensor) -> tf.Tensor:
    k, length = _one_diagonal(options[0] if options else None), sizes(diagonal)[-1]
    rows, columns = [known(size, "size") for size in options[1:3]] or (-1, -1)
    if rows < 0 and columns < 0:
        rows = columns = length + abs(k)
    elif rows < 0 or columns < 0:
        rows, columns = (length + max(-k, 0), columns) if rows < 0 else (rows, length + max(k, 0))
    return _placed(diagonal, k, rows, columns, options[3] if options else zero(diagonal))


@lowers("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(x: tf.Tensor, *options: tf.Tensor, align: bytes = b"LEFT_LEFT") -> tf.Tensor:
    offsets = tf.nest.flatten(known(options[0], "diagonal")) if options else [0]
    (*batch, rows, columns), low, high = sizes(x), offsets[0], offsets[-1]
    entries = tf.reshape(x, [*batch, rows * columns])
    steps = tf.range(tf.minimum(rows + min(high, 0), columns - max(low, 0)))
    parts = []
    for k in range(high, low - 1, -1):
        length = tf.minimum(rows + min(k, 0), columns - max(k, 0))
        is_right = align.split(b"_")[k < 0] == b"RIGHT" and low < high
        own = steps - (tf.size(steps) - length) if is_right else steps
        positions = own * (columns + 1) + (k if k >= 0 else -k * columns)
        if low == high:
            return tf.gather(entries, positions, axis=len(batch))
        is_inside = (own >= 0) & (own < length)
        found = tf.gather(entries, masked(is_inside, positions), axis=len(batch))
        parts.append(tf.where(is_inside, found, options[1]))
    return tf.stack(parts, -2)


@lowers("Diag")
def tensor_from_diagonal(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(from_diagonal(tf.reshape(x, [-1])), sizes(x) * 2)


@lowers("DiagPart")
def tensor_diagonal_part(x: tf.Tensor) -> tf.Tensor:
    half = sizes(x)[: len(sizes(x)) // 2]
    return tf.reshape(diagonal_part(tf.reshape(x, [product(half)] * 2)), half)
