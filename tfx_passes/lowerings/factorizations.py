"""QR by reflections, and singular values and eigenvalues by Jacobi's rotations."""

from typing import Any

import tensorflow as tf

from tfx_passes.analysis.signs import signs_cancel
from tfx_passes.ir import Node
from tfx_passes.lowerings.solvers import for_each_column, stacked
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import column, masked, sizes, unless, with_sign_of

_SWEEPS = {4: 10, 8: 14}  # By the bytes of a number. The error is squared in each of the last.


def _identity(like: tf.Tensor, size: Any) -> tf.Tensor:
    rows = tf.range(size)
    return tf.zeros([sizes(like)[0], 1, 1], like.dtype) + tf.cast(column(rows) == rows, like.dtype)


def _scale_of(a: tf.Tensor) -> tf.Tensor:
    """By which to divide each matrix, so that its squares neither overflow nor vanish."""
    largest = tf.stop_gradient(tf.reduce_max(tf.abs(a), [1, 2], keepdims=True))
    return masked(largest > 0, largest, 1)


def _length(x: tf.Tensor, axis: int) -> tf.Tensor:
    """Its slope at 0 is 0."""
    total = tf.reduce_sum(x * x, axis, keepdims=True)
    return unless(total == 0, tf.sqrt(unless(total == 0, total, 1)))


def _smaller(a: Any, b: Any) -> Any:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tf.minimum(a, b)


def _reflected(a: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The full Q and R of a stack, with the signs that TensorFlow's kernel gives."""
    _, height, width = sizes(a)
    rows, scale = tf.range(height), _scale_of(a)

    def step(k: tf.Tensor, q: tf.Tensor, r: tf.Tensor) -> list[tf.Tensor]:
        x = masked(rows >= k, tf.gather(r, k, axis=2))
        is_done = _length(masked(rows > k, x), 1) == 0
        v = x + masked(rows == k, with_sign_of(column(tf.gather(x, k, axis=1)), _length(x, 1)))
        v = column(unless(is_done, v / unless(is_done, _length(v, 1), 1)))
        across = tf.transpose(v, [0, 2, 1])
        return [
            q - 2 * tf.reduce_sum(q * across, 2, keepdims=True) * across,
            r - 2 * v * tf.reduce_sum(v * r, 1, keepdims=True),
        ]

    q, r = for_each_column(_smaller(height, width), step, [_identity(a, height), a / scale])
    return q, masked(column(rows) <= tf.range(width), r * scale)


def _unstacked(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [*sizes(like)[:-2], *sizes(x)[1:]])


@lowers("Qr")
def qr(a: tf.Tensor, full_matrices: bool) -> list[tf.Tensor]:
    (q, r), count = _reflected(stacked(a)), _smaller(*sizes(a)[-2:])
    return [
        _unstacked(x, a) for x in ((q, r) if full_matrices else (q[:, :, :count], r[:, :count]))
    ]


def _orthogonalised(a: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """``a @ v`` and the rotation ``v`` that makes its columns orthogonal, the longest first.

    Each step turns all pairs of neighbouring columns and swaps them, so that each meets all others.
    """
    _, height, width = sizes(a)
    places = tf.range(width)

    def step(k: tf.Tensor, both: tf.Tensor) -> list[tf.Tensor]:
        partners = tf.maximum(tf.minimum(places + 1 - 2 * ((places + k) % 2), width - 1), 0)
        others = tf.gather(both, partners, axis=2)
        own, other = both[:, :height], others[:, :height]
        gap = tf.reduce_sum(other * other - own * own, 1, keepdims=True)
        overlap = 2 * tf.reduce_sum(own * other, 1, keepdims=True)
        # For columns of equal length, the two partners must still turn opposite ways.
        is_ahead = (gap > 0) | ((gap == 0) & (places < partners))
        reach = tf.abs(gap) + _length(tf.concat([gap, overlap], 1), 1)
        is_still = (reach == 0) | (places == partners)
        slope = unless(is_still, tf.where(is_ahead, overlap, -overlap) / unless(is_still, reach, 1))
        return [(others + slope * both) / tf.sqrt(1 + slope * slope)]

    start = tf.concat([a, _identity(a, width)], 1)
    (both,) = for_each_column(_SWEEPS[a.dtype.size] * width, step, [start])
    order = tf.math.top_k(tf.cast(_length(both[:, :height], 1)[:, 0], tf.float32), width).indices
    both = tf.gather(both, order, axis=2, batch_dims=1)
    return both[:, :height], both[:, height:]


def may_choose_signs(node: Node) -> bool:
    """Our vectors have other signs than those of TensorFlow's kernel."""
    matrices, vectors = node.inputs[0], node.outputs[1:]
    if node.attrs.get("full_matrices") and any(value.users for value in vectors):
        # The further vectors of a matrix that is not square may be any basis of what is left.
        ends = matrices.shape[-2:]
        if not ends.is_fully_defined() or ends[0] != ends[1]:
            return False
    return matrices.dtype in (tf.float32, tf.float64) and signs_cancel(vectors)


@lowers("Svd", applies=may_choose_signs)
def svd(matrices: tf.Tensor, compute_uv: bool, full_matrices: bool) -> list[tf.Tensor]:
    a, count = stacked(matrices), _smaller(*sizes(matrices)[-2:])
    scale = _scale_of(a)
    turned, v = _orthogonalised(a / scale)
    values = _unstacked((_length(turned, 1) * scale)[:, 0, :count], matrices)
    if not compute_uv:
        return [values, *[tf.zeros([0], a.dtype)] * 2]
    # Unlike a division by the lengths, this also gives directions for the values that are 0.
    u, r = _reflected(turned)
    is_diagonal = column(tf.range(sizes(r)[1])) == tf.range(sizes(r)[2])
    u = with_sign_of(tf.expand_dims(tf.reduce_sum(masked(is_diagonal, r), 2), 1), u)
    vectors = (u, v) if full_matrices else (u[:, :, :count], v[:, :, :count])
    return [values, *(_unstacked(x, matrices) for x in vectors)]


@lowers("SelfAdjointEigV2", applies=may_choose_signs)
def eigen(matrices: tf.Tensor, compute_v: bool) -> list[tf.Tensor]:
    """Subtracted from a large multiple of the identity, a matrix has its eigenvectors for singular
    vectors. Only the lower triangle is read.
    """
    given = stacked(matrices)
    rows, mirrored = tf.range(sizes(given)[1]), tf.transpose(given, [0, 2, 1])
    a = tf.where(column(rows) >= rows, given, mirrored)
    unit = a / _scale_of(a)
    bound = tf.stop_gradient(tf.reduce_max(tf.reduce_sum(tf.abs(unit), 1, True), 2, True))
    _, v = _orthogonalised(1.1 * bound * _identity(a, sizes(a)[1]) - unit)
    values = _unstacked(tf.reduce_sum(v * (a @ v), 1), matrices)
    return [values, _unstacked(v, matrices) if compute_v else tf.zeros([0], a.dtype)]
