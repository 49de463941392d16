"""Fused losses. Each has its own gradient for the logits as a second output."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import is_unused, pullback
from gradients.ops._common import unbroadcast
from gradients.ops._grids import reshape, sizes
from gradients.registry import Forward, gradient

_IMPOSSIBLE = -1e30  # A log probability. With -inf, the derivatives would be NaN.


@gradient(
    "SoftmaxCrossEntropyWithLogits",
    stock="wrong unless each row of labels sums to 1; does not undo broadcasting",
    keeps_tensors=True,
)
def softmax_cross_entropy(forward: Forward, d_loss: tf.Tensor, d_backprop: Any) -> Any:
    """Gives the logits softmax · Σlabels - labels, and the labels -log softmax."""
    given_logits, given_labels = forward.inputs
    backprop = forward.outputs[1]  # softmax - labels
    logits, labels = (_broadcast(x, backprop) for x in forward.inputs)
    d_loss = raw.ExpandDims(input=d_loss, axis=1)
    used = not is_unused(d_backprop)
    d_logits = d_labels = None
    if forward.needs(0):
        excess = d_loss * (raw.Sum(input=labels, axis=1, keep_dims=True) - 1)
        softmax = raw.Softmax(logits=logits)
        if used:
            excess += d_backprop - raw.Sum(input=d_backprop * softmax, axis=1, keep_dims=True)
        d_logits = unbroadcast(d_loss * backprop + excess * softmax, given_logits, given_labels)
    if forward.needs(1):
        d_labels = -d_loss * raw.LogSoftmax(logits=logits)
        d_labels = d_labels - d_backprop if used else d_labels
        d_labels = unbroadcast(d_labels, given_labels, given_logits)
    return d_logits, d_labels


def _broadcast(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    if x.shape.is_fully_defined() and x.shape == like.shape:
        return x
    return raw.BroadcastTo(input=x, shape=sizes(like, 2))


@gradient("CTCLoss", stock="raises at second order", keeps_tensors=True)
def ctc_loss(forward: Forward, d_loss: tf.Tensor, d_gradient: Any) -> Any:
    """Differentiates the forward algorithm twice for the Hessian; the gradient is the op's own."""
    loss, slopes = forward.outputs
    d_logits = raw.ExpandDims(input=d_loss, axis=1) * slopes
    if not is_unused(d_gradient):
        # The op skips some sequences, and finds no alignment for others.
        counted = tf.cast((loss > 0) & raw.IsFinite(x=loss), loss.dtype)

        def first(logits: tf.Tensor) -> tf.Tensor:
            return pullback(lambda x: _ctc(forward, x), [logits], counted)[0]

        d_logits += pullback(first, forward.inputs[:1], d_gradient)[0]
    return d_logits, None, None, None


def _ctc(forward: Forward, logits: tf.Tensor) -> tf.Tensor:
    """Minus the log probability of all alignments of each sequence with its labels."""
    steps, batch, classes = sizes(logits, 3)
    blank = classes - 1
    states, ends = _ctc_states(forward, batch, blank)
    count = sizes(states, 2)[1]

    def penalty(allowed: tf.Tensor) -> tf.Tensor:
        return _IMPOSSIBLE * tf.cast(~allowed, logits.dtype)

    def shifted(x: tf.Tensor, by: int, fill: float) -> tf.Tensor:
        return tf.pad(x, [[0, 0], [by, 0]], constant_values=fill)[:, :-by]

    is_label, merges = raw.NotEqual(x=states, y=blank), forward.attr("ctc_merge_repeated")
    stay = penalty(~is_label | merges)
    skip = penalty(is_label & ~(raw.Equal(x=states, y=shifted(states, 2, -1)) & merges))
    columns = tf.range(batch)[:, None] * classes + states
    log_probabilities = reshape(raw.LogSoftmax(logits=logits), steps, batch * classes)
    emissions = raw.GatherV2(params=log_probabilities, indices=columns, axis=1)
    running = reshape(tf.range(steps), steps, 1, 1) < reshape(forward.inputs[3], batch, 1)

    def advance(alpha: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        ways = [alpha + stay, shifted(alpha, 1, _IMPOSSIBLE), shifted(alpha, 2, _IMPOSSIBLE) + skip]
        ahead = step[0] + tf.reduce_logsumexp(raw.Pack(values=ways), axis=0)
        return tf.ensure_shape(tf.where(step[1], ahead, alpha), alpha.shape)

    # Before the first step, all the mass is on the first blank.
    positions = raw.BroadcastTo(input=tf.range(count), shape=[batch, count])
    alpha = tf.scan(advance, (emissions, running), penalty(positions < 1))[-1]
    return -tf.reduce_logsumexp(alpha + penalty((positions >= ends - 1) & (positions <= ends)), 1)


def _ctc_states(forward: Forward, batch: Any, blank: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Each sequence's labels with blanks around each, and the place of its last blank."""
    rows = tf.cast(reshape(forward.inputs[1], -1, 2)[:, 0], tf.int32)
    labels = reshape(forward.inputs[2], -1)
    kept = labels < blank
    if forward.attr("preprocess_collapse_repeated"):
        changes = [raw.NotEqual(x=x, y=tf.concat([[-1], x], 0)[:-1]) for x in (rows, labels)]
        kept &= changes[0] | changes[1]
    rows, labels = tf.boolean_mask(rows, kept), tf.boolean_mask(labels, kept)
    lengths = raw.UnsortedSegmentSum(data=tf.ones_like(rows), segment_ids=rows, num_segments=batch)
    places = tf.range(tf.size(rows)) - tf.gather(tf.cumsum(lengths, exclusive=True), rows)
    blanks = raw.Fill(dims=[batch, 2 * raw.Max(input=lengths, axis=0) + 1], value=blank)
    indices = raw.Pack(values=[rows, 2 * places + 1], axis=1)
    states = raw.TensorScatterUpdate(tensor=blanks, indices=indices, updates=labels)
    return states, 2 * lengths[:, None]
