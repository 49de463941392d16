"""The decoders for CTC, which find the likeliest labels for a sequence of scores."""

from typing import NamedTuple

import tensorflow as tf

from tfx_passes.lowerings.ragged import longest_row, places, splits_of
from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import checked, column, masked, positions_where, sizes, unless

# The logarithm of 0, as far as a sum of scores can tell. An infinity would make NaN in differences.
NEVER = -1e30


def _as_sparse(labels: tf.Tensor, is_kept: tf.Tensor, merges: bool) -> list[tf.Tensor]:
    """The kept labels of each row, moved to the left."""
    batch = sizes(labels)[0]
    if merges:
        is_kept &= labels != tf.concat([tf.fill([batch, 1], -1), labels], 1)[:, :-1]
    splits = splits_of(tf.reduce_sum(tf.cast(is_kept, tf.int32), 1))
    values = tf.gather(tf.reshape(labels, [-1]), positions_where(tf.reshape(is_kept, [-1])))
    parts = tf.stack(places(splits), 1), values, tf.stack([batch, longest_row(splits)])
    return [tf.cast(part, tf.int64) for part in parts]


@lowers("CTCGreedyDecoder")
def decode_greedily(
    logits: tf.Tensor, lengths: tf.Tensor, merge_repeated: bool, blank_index: int
) -> list[tf.Tensor]:
    logits = tf.transpose(logits, [1, 0, 2])
    _, steps, classes = sizes(logits)
    best, is_inside = tf.argmax(logits, 2, tf.int32), tf.range(steps) < column(lengths)
    score = -tf.reduce_sum(masked(is_inside, tf.reduce_max(logits, 2)), 1, keepdims=True)
    is_kept = is_inside & (best != blank_index % classes)
    return [*_as_sparse(best, is_kept, merge_repeated), tf.stop_gradient(score)]


class _Beam(NamedTuple):
    """The prefixes of one sequence, the likeliest first."""

    labels: tf.Tensor  # Each row ends in -1.
    lengths: tf.Tensor
    shared: tf.Tensor  # For each pair, how many of their first labels are the same.
    on_blank: tf.Tensor  # The log-probability of the paths that end in a blank.
    on_label: tf.Tensor


def _either(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.maximum(a, b) + tf.math.log(1 + tf.exp(-tf.abs(a - b)))


def _advanced(beam: _Beam, scores: tf.Tensor) -> _Beam:
    """Each prefix stays or grows by a label, and the best are kept."""
    width, classes = sizes(beam.labels)[0], sizes(scores)[0] - 1
    ranks, total = tf.range(width), _either(beam.on_blank, beam.on_label)
    last = tf.gather(beam.labels, tf.maximum(beam.lengths - 1, 0), batch_dims=1)
    is_last = column(last) == tf.range(classes)
    grown = tf.where(is_last, column(beam.on_blank), column(total)) + scores[:-1]
    # A prefix whose parent is in the beam takes over what that parent grows into.
    is_parent = (beam.shared == beam.lengths) & (column(beam.lengths) == beam.lengths + 1)
    is_parent &= (column(total) > NEVER / 2) & (total > NEVER / 2)
    parents = tf.reduce_max(tf.cast(is_parent, tf.int32) * (ranks + 1), 1) - 1
    origins = masked(parents >= 0, parents * classes + last, -1)
    grown = tf.reshape(grown, [-1])
    inherited = masked(origins >= 0, tf.gather(grown, tf.maximum(origins, 0)), NEVER)
    is_taken_over = tf.reduce_any(column(tf.range(width * classes)) == origins, 1)
    grown = unless(is_taken_over, grown, NEVER)
    on_label = _either(beam.on_label + tf.gather(scores, tf.maximum(last, 0)), inherited)
    on_blank = total + scores[-1]
    stayed = _either(on_blank, on_label)
    grown = _without_barren(grown, stayed, origins, (parents >= 0) & (parents < ranks))

    best = tf.math.top_k(tf.concat([stayed, grown], 0), width).indices
    is_new, slots = best >= width, tf.maximum(best - width, 0)
    sources = tf.where(is_new, slots // classes, best)
    labels, lengths = (tf.gather(each, sources) for each in (beam.labels, beam.lengths))
    is_written = column(is_new) & (tf.range(sizes(labels)[1]) == column(lengths))
    labels = tf.where(is_written, column(slots % classes), labels)
    shared = tf.gather(tf.gather(beam.shared, sources), sources, axis=1)
    following = tf.gather(labels, shared, batch_dims=1)
    return _Beam(
        labels,
        lengths + tf.cast(is_new, tf.int32),
        shared + tf.cast((following == tf.transpose(following)) & (following >= 0), tf.int32),
        unless(is_new, tf.gather(on_blank, sources), NEVER),
        tf.where(is_new, tf.gather(grown, slots), tf.gather(on_label, sources)),
    )


def _without_barren(
    grown: tf.Tensor, stayed: tf.Tensor, origins: tf.Tensor, follows_parent: tf.Tensor
) -> tf.Tensor:
    """The kernel tries the candidates in order. A prefix that has been pushed out of the beam when
    its parent comes to it does not grow. That depends only on the prefixes before it.
    """
    width, slots = sizes(stayed)[0], tf.range(sizes(grown)[0])
    owners = slots // (sizes(grown)[0] // width)
    is_ahead = (slots < column(origins)) & (grown > column(stayed))
    better = tf.reduce_sum(tf.cast(stayed > column(stayed), tf.int32), 1)

    def refined(_: tf.Tensor, is_barren: tf.Tensor) -> list[tf.Tensor]:
        is_tried = ~tf.gather(is_barren, owners)
        count = better + tf.reduce_sum(tf.cast(is_ahead & is_tried, tf.int32), 1)
        found = follows_parent & (count >= width) & tf.gather(is_tried, tf.maximum(origins, 0))
        return [tf.reduce_any(found != is_barren), found]

    start = [tf.constant(True), tf.zeros([width], tf.bool)]
    _, is_barren = tf.while_loop(lambda has_changed, _: has_changed, refined, start)
    return unless(tf.gather(is_barren, owners), grown, NEVER)


@lowers("CTCBeamSearchDecoder")
def decode_by_beam(
    logits: tf.Tensor, lengths: tf.Tensor, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[tf.Tensor]:
    """A loop over the batch, and in it one over the steps. The last class is the blank."""
    steps, batch, classes = sizes(logits)
    if not isinstance(classes, int) or classes < 2:
        raise CannotLowerError("its number of classes is unknown; fix it with set-input-shapes")
    scores = tf.stop_gradient(tf.maximum(tf.nn.log_softmax(logits), NEVER))
    never = tf.fill([beam_width], tf.constant(NEVER, logits.dtype))
    nothing = _Beam(
        tf.fill([beam_width, steps + 1], -1),
        tf.zeros([beam_width], tf.int32),
        tf.zeros([beam_width] * 2, tf.int32),
        masked(tf.range(beam_width) > 0, never),
        never,
    )

    def decode(row: tf.Tensor, labels: tf.Tensor, totals: tf.Tensor) -> list[tf.Tensor]:
        own, length = tf.gather(scores, row, axis=1), tf.gather(lengths, row)

        def step(time: tf.Tensor, beam: _Beam) -> tuple[tf.Tensor, _Beam]:
            pairs = zip(_advanced(beam, tf.gather(own, time)), beam, strict=True)
            return time + 1, _Beam(*(tf.ensure_shape(new, old.shape) for new, old in pairs))

        _, beam = tf.while_loop(lambda time, _: time < length, step, (tf.constant(0), nothing))
        is_own = column(tf.range(batch) == row)
        found = (
            tf.where(column(is_own), beam.labels[:top_paths], labels),
            tf.where(is_own, _either(beam.on_blank, beam.on_label)[:top_paths], totals),
        )
        return [row + 1, *map(tf.ensure_shape, found, (labels.shape, totals.shape))]

    start = [tf.fill([batch, top_paths, steps + 1], -1), tf.zeros([batch, top_paths], logits.dtype)]
    _, labels, totals = tf.while_loop(lambda row, *_: row < batch, decode, [tf.constant(0), *start])
    totals = checked(totals, tf.reduce_all(~(totals < NEVER / 2)), b"Less leaves than requested")
    paths = [
        _as_sparse(each, each >= 0, merge_repeated) for each in tf.unstack(labels, top_paths, 1)
    ]
    return [*(path[part] for part in range(3) for path in paths), totals]
