"""Scores of the ways to align two sequences: CTC's loss and the edit distance."""

import math

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.decoders import NEVER
from tfx_passes.lowerings.ragged import counts_of
from tfx_passes.lowerings.solvers import for_each_column
from tfx_passes.lowerings.table import is_real, lowers
from tfx_passes.lowerings.tensors import Size, checked, column, masked, sizes, unless, with_slope_of


def _rows(
    indices: tf.Tensor, values: tf.Tensor, batch: Size, filler: Size
) -> tuple[tf.Tensor, tf.Tensor]:
    """Sparse sequences as the rows of a matrix that has a spare column, and their lengths."""
    indices = tf.cast(indices, tf.int32)
    lengths = counts_of(indices[:, 0], batch)
    offsets = tf.range(tf.size(values)) - tf.gather(
        tf.cumsum(lengths, exclusive=True), indices[:, 0]
    )
    blank = tf.fill([batch, tf.reduce_max(lengths) + 1], tf.cast(filler, values.dtype))
    return tf.tensor_scatter_nd_update(
        blank, tf.stack([indices[:, 0], offsets], 1), values
    ), lengths


def _moved(x: tf.Tensor, distance: int) -> tf.Tensor:
    """Each row, moved to the right; or to the left if ``distance`` is negative."""
    sources = tf.range(sizes(x)[1]) - distance
    is_inside = (sources >= 0) & (sources < sizes(x)[1])
    return masked(is_inside, tf.gather(x, masked(is_inside, sources), axis=1), NEVER)


def _paths(
    scores: tf.Tensor, is_inside: tf.Tensor, start: tf.Tensor, skip: tf.Tensor, direction: int
) -> tf.Tensor:
    """For each step and state, the log-probability of all the paths that lead there."""
    count = sizes(scores)[0]

    def step(number: tf.Tensor, reached: tf.Tensor, found: tf.Tensor) -> list[tf.Tensor]:
        time = number if direction > 0 else count - 1 - number
        current = reached + tf.gather(scores, time)
        ways = [current, _moved(current, direction), _moved(current, 2 * direction) + skip]
        following = tf.maximum(tf.reduce_logsumexp(tf.stack(ways), 0), NEVER)
        found = tf.where(tf.reshape(tf.range(count) == time, [-1, 1, 1]), reached, found)
        return [tf.where(tf.gather(is_inside, time), following, reached), found]

    return for_each_column(count, step, [start, tf.zeros_like(scores)])[1]


def _is_standard(node: Node) -> bool:
    is_plain = node.attrs["ctc_merge_repeated"] and not node.attrs["preprocess_collapse_repeated"]
    return is_real(node) and is_plain


@lowers("CTCLoss", applies=_is_standard)
def ctc_loss(
    logits: tf.Tensor,
    indices: tf.Tensor,
    values: tf.Tensor,
    lengths: tf.Tensor,
    ignore_longer_outputs_than_inputs: bool,
) -> list[tf.Tensor]:
    """The loss and its gradient. The states are the labels, with a blank around each."""
    steps, batch, classes = sizes(logits)
    labels, counts = _rows(indices, values, batch, classes - 1)
    is_too_long = counts > lengths
    if not ignore_longer_outputs_than_inputs:
        is_fine = tf.reduce_all(~is_too_long | (lengths == 0))
        labels = checked(labels, is_fine, b"Not enough time for target transition sequence")
    states = tf.range(2 * sizes(labels)[1] - 1)
    emitted = tf.where(states % 2 == 1, tf.gather(labels, states // 2, axis=1), classes - 1)
    emits = tf.cast(column(emitted) == tf.range(classes), logits.dtype)
    logs = tf.maximum(tf.nn.log_softmax(tf.stop_gradient(logits)), NEVER)
    scores = tf.transpose(
        tf.gather(tf.transpose(logs, [1, 2, 0]), emitted, batch_dims=1), [2, 0, 1]
    )
    is_inside, last = column(column(tf.range(steps)) < lengths), column(2 * counts)

    def allowed(condition: tf.Tensor) -> tf.Tensor:
        return masked(condition & (states <= last), tf.zeros([], logits.dtype), NEVER)

    numbers = tf.cast(emitted, logits.dtype)
    forward, backward = (
        _paths(scores, is_inside, allowed(ends), allowed(numbers != _moved(numbers, 2 * way)), way)
        for way, ends in ((1, states < 2), (-1, states >= last - 1))
    )
    through = forward + scores + backward
    total = tf.reduce_logsumexp(through[0], 1)
    is_possible, is_skipped = total > NEVER / 2, is_too_long | (lengths == 0)
    shares = masked(is_inside & column(is_possible), tf.exp(through - column(total)))
    slopes = tf.exp(logs) - tf.einsum("tbs,bsc->tbc", shares, emits)
    slopes = masked(is_inside & column(~is_skipped), slopes)
    loss = unless(is_skipped, masked(is_possible, -total, math.inf))
    return [with_slope_of(tf.reduce_sum(slopes * logits, [0, 2]), loss), slopes]


def _is_a_batch_of_numbers(node: Node) -> bool:
    return node.inputs[1].dtype.is_integer and node.inputs[0].shape[1:] == [2]


@lowers("EditDistance", applies=_is_a_batch_of_numbers)
def edit_distance(*operands: tf.Tensor, normalize: bool) -> tf.Tensor:
    """Each step finds the distances from one more prefix of the guess to all those of the truth."""
    batch = tf.cast(tf.maximum(operands[2][0], operands[5][0]), tf.int32)
    guess, guessed = _rows(operands[0], operands[1], batch, 0)
    truth, length = _rows(operands[3], operands[4], batch, 0)
    own = tf.range(sizes(truth)[1])
    gaps = masked(column(own) >= own, column(own) - own, 2**30)

    def step(k: tf.Tensor, distances: tf.Tensor) -> list[tf.Tensor]:
        changed = distances + tf.cast(truth != column(tf.gather(guess, k, axis=1)), tf.int32)
        best = tf.minimum(distances + 1, tf.concat([distances[:, :1] + 1, changed[:, :-1]], 1))
        best = tf.reduce_min(tf.expand_dims(best, 1) + gaps, 2)
        return [tf.where(column(k < guessed), best, distances)]

    (distances,) = for_each_column(sizes(guess)[1], step, [own + tf.zeros_like(truth, tf.int32)])
    found = tf.cast(tf.gather(distances, length, batch_dims=1), tf.float32)
    return unless(found == 0, found / tf.cast(length, tf.float32)) if normalize else found
