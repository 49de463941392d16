"""Non-maximum suppression."""

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import masked, sizes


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
