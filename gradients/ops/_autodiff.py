"""For formulas that differentiate a plain restatement of a fused op."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from tfx_passes._tf_private import eager_execute


def pullback(fn: Callable[..., Any], inputs: Sequence[tf.Tensor], upstream: Any) -> list[tf.Tensor]:
    """The dense gradient of ``fn(*inputs)`` for each input, given that of its result."""
    # One tensor may be given twice, or also be read by `fn` as a constant.
    inputs = [raw.Identity(input=x) for x in inputs]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        outputs = fn(*inputs)
    grads = tape.gradient(outputs, inputs, upstream)
    if all(grad is None for grad in grads) and not tf.executing_eagerly():
        # No new tape records while forward mode differentiates a function.
        grads = tf.gradients(tf.nest.flatten(outputs), inputs, tf.nest.flatten(upstream))
    return [
        tf.zeros_like(x) if grad is None else tf.convert_to_tensor(grad)
        for x, grad in zip(inputs, grads, strict=True)
    ]


def is_unused(upstream: tf.Tensor | None) -> bool:
    """Whether ``upstream`` is known to be the zeros that stand in for an output nothing reads."""
    if upstream is None or getattr(upstream, "_is_zeros_tensor", False):
        return True
    if tf.is_symbolic_tensor(upstream) or eager_execute.must_record_gradient():
        return False  # A value of zero can still have a derivative.
    return not upstream.numpy().any()
