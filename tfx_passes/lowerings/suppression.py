"""Non-maximum suppression."""

import math

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import clip, column, masked, sizes


@lowers("NonMaxSuppression")
def suppress_by_attribute(
    boxes: tf.Tensor, scores: tf.Tensor, limit: tf.Tensor, iou_threshold: float
) -> tf.Tensor:
    return suppress(boxes, scores, limit, tf.constant(iou_threshold))


@lowers("NonMaxSuppressionWithOverlaps")
def suppress_by_table(
    overlaps: tf.Tensor, scores: tf.Tensor, limit: tf.Tensor, most: tf.Tensor, least: tf.Tensor
) -> tf.Tensor:
    positions = tf.range(sizes(scores)[0])

    def step(count: tf.Tensor, is_open: tf.Tensor, turns: tf.Tensor) -> list[tf.Tensor]:
        top = tf.reduce_max(masked(is_open, scores, -math.inf))
        best = tf.argmax(tf.cast(is_open & (scores == top), tf.int32), 0, tf.int32)
        is_hit = (tf.gather(overlaps, best, axis=1) > most) | (positions == best)
        is_open = tf.ensure_shape(tf.where(is_hit, False, is_open), scores.shape)
        return [count + 1, is_open, tf.where(positions == best, count, turns)]

    def more(count: tf.Tensor, is_open: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return (count < limit) & tf.reduce_any(is_open)

    start = [tf.constant(0), scores > least, tf.fill(tf.shape(scores), -1)]
    count, _, turns = tf.while_loop(more, step, start)
    return tf.math.unsorted_segment_sum(positions, turns, limit)[:count]


@lowers("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    limit: tf.Tensor,
    overlap: tf.Tensor,
    least_score: tf.Tensor | None = None,
) -> tf.Tensor:
    if least_score is None:
        least_score = tf.constant(overlap.dtype.min, overlap.dtype)
    return tf.raw_ops.NonMaxSuppressionV4(
        boxes=boxes,
        scores=scores,
        max_output_size=limit,
        iou_threshold=overlap,
        score_threshold=least_score,
    )[0]


@lowers("NonMaxSuppressionV4")
def suppress_and_count(*operands: tf.Tensor, pad_to_max_output_size: bool) -> list[tf.Tensor]:
    boxes, scores, limit, overlap, least_score = operands
    overlap, least_score, sigma = (
        tf.cast(number, scores.dtype) for number in (overlap, least_score, 0.0)
    )
    chosen, _, count = suppress_softly(
        boxes, scores, limit, overlap, least_score, sigma, pad_to_max_output_size
    )
    return [chosen, count]


@lowers("NonMaxSuppressionV5")
def suppress_softly(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    limit: tf.Tensor,
    overlap: tf.Tensor,
    least_score: tf.Tensor,
    sigma: tf.Tensor,
    pad_to_max_output_size: bool,
) -> list[tf.Tensor]:
    """A loop that looks at the best box that is left, and takes it unless its score is outdated.

    Fading raises a negative score, and the kernel applies that only when the box comes up.
    """
    # A spare box that is never taken keeps every tensor from being empty.
    boxes = tf.concat([boxes, tf.zeros([1, 4], boxes.dtype)], 0)
    scores = tf.concat([scores, [least_score]], 0)
    positions = tf.range(sizes(scores)[0])
    low, high = tf.minimum(boxes[:, :2], boxes[:, 2:]), tf.maximum(boxes[:, :2], boxes[:, 2:])
    areas = tf.reduce_prod(high - low, 1)

    def is_left(current: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
        return (turns < 0) & (current > least_score)

    def more(count: tf.Tensor, current: tf.Tensor, _: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
        return (count < limit) & tf.reduce_any(is_left(current, turns))

    def step(
        count: tf.Tensor, current: tf.Tensor, owed: tf.Tensor, turns: tf.Tensor
    ) -> list[tf.Tensor]:
        is_open = is_left(current, turns)
        best = tf.argmax(masked(is_open, current, scores.dtype.min), 0, tf.int32)
        is_best = positions == best
        is_taken = tf.gather(current * owed == current, best)
        sides = tf.minimum(high, tf.gather(high, best)) - tf.maximum(low, tf.gather(low, best))
        shared = tf.reduce_prod(tf.maximum(sides, 0), 1)
        ratio = shared / masked(shared > 0, areas + tf.gather(areas, best) - shared, 1)
        is_hit = is_taken & is_open & ~is_best
        fading = tf.exp(-0.5 / masked(sigma > 0, sigma, 1) * ratio * ratio)
        owed = tf.where(is_hit & (sigma > 0), owed * fading, owed)
        is_due = is_best | (current >= 0)
        current = tf.where(is_due, current * owed, current)
        current = tf.where(is_hit & (sigma <= 0) & (ratio > overlap), least_score, current)
        turns = tf.where(is_taken & is_best, count, turns)
        return [count + tf.cast(is_taken, tf.int32), current, masked(~is_due, owed, 1), turns]

    start = [tf.constant(0), scores, tf.ones_like(scores), tf.fill(tf.shape(scores), -1)]
    count, final, _, turns = tf.while_loop(more, step, start)
    slots = tf.range(limit)
    chosen = tf.math.unsorted_segment_sum(positions, turns, limit)
    results = [chosen, masked(slots < count, tf.gather(final, chosen))]
    results = [tf.stop_gradient(y if pad_to_max_output_size else y[:count]) for y in results]
    return [*results, count]


@lowers("CombinedNonMaxSuppression")
def suppress_in_each_class(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    class_limit: tf.Tensor,
    limit: tf.Tensor,
    *thresholds: tf.Tensor,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[tf.Tensor]:
    """A loop over the images and classes, and then the best of each image's boxes."""
    batch, count, classes = sizes(scores)
    rows, kept = batch * classes, tf.minimum(class_limit, count)
    boxes = tf.broadcast_to(tf.transpose(boxes, [0, 2, 1, 3]), [batch, classes, count, 4])
    boxes = tf.reshape(boxes, [rows, count, 4])
    scores = tf.reshape(tf.transpose(scores, [0, 2, 1]), [rows, count])

    def step(row: tf.Tensor, positions: tf.Tensor) -> list[tf.Tensor]:
        chosen, found = tf.raw_ops.NonMaxSuppressionV4(
            boxes=tf.gather(boxes, row),
            scores=tf.gather(scores, row),
            max_output_size=kept,
            iou_threshold=thresholds[0],
            score_threshold=thresholds[1],
            pad_to_max_output_size=True,
        )
        own = masked(tf.range(kept) < found, row * count + chosen, -1)
        return [row + 1, tf.where(column(tf.range(rows) == row), own, positions)]

    start = [tf.constant(0), tf.fill([rows, kept], -1)]
    _, positions = tf.while_loop(lambda row, _: row < rows, step, start)
    size = tf.minimum(limit, class_limit * classes) if pad_per_class else limit
    # Position -1 stands for the padding, which comes first in each list of values.
    candidates = tf.concat(
        [tf.reshape(positions, [batch, classes * kept]), tf.fill([batch, size], -1)], 1
    )
    ranked = tf.gather(tf.concat([[-math.inf], tf.reshape(scores, [-1])], 0), candidates + 1)
    best = tf.gather(candidates, tf.math.top_k(ranked, size).indices, batch_dims=1)
    corners = tf.gather(tf.pad(tf.reshape(boxes, [-1, 4]), [[1, 0], [0, 0]]), best + 1)
    results = [
        clip(corners, 0, 1) if clip_boxes else corners,
        tf.gather(tf.pad(tf.reshape(scores, [-1]), [[1, 0]]), best + 1),
        tf.cast(tf.maximum(best, 0) // count % classes, tf.float32),
    ]
    return [*map(tf.stop_gradient, results), tf.reduce_sum(tf.cast(best >= 0, tf.int32), 1)]
