"""Activation functions."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.registry import Forward, gradient


@gradient("SoftplusGrad", stock="NaN at third order where exp overflows")
def softplus_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Writes the second derivative as sigmoid(x) sigmoid(-x)."""
    incoming, x = forward.inputs
    scaled = grad * raw.Sigmoid(x=x)
    return scaled, scaled * incoming * raw.Sigmoid(x=-x)
