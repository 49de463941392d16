"""Losses that TensorFlow builds from pieces with kinks."""

from typing import Any

import tensorflow as tf

from tfx_passes.errors import UsageError


def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> tf.Tensor:
    """``tf.nn.weighted_cross_entropy_with_logits``, with the right gradients at logit 0.

    TensorFlow's is a sum of ``abs`` and ``relu`` terms whose kinks cancel, and takes the slope of
    both as 0 there. A layer that is initialised with zeros starts at exactly that point.
    """
    with tf.name_scope(name or "logistic_loss"):
        logits = tf.convert_to_tensor(logits)
        labels = tf.convert_to_tensor(labels, dtype_hint=logits.dtype)
        if not labels.shape.is_compatible_with(logits.shape):
            raise UsageError(
                f"logits and labels must have the same shape, not {logits.shape} and {labels.shape}"
            )
        positive = pos_weight * labels * tf.math.softplus(-logits)
        return positive + (1 - labels) * tf.math.softplus(logits)
