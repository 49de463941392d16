"""Choosing between two tensors."""

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import constant, unbroadcast
from gradients.registry import Forward, gradient


@gradient("SelectV2", stock="right, but works out and applies both reductions at run time")
def select(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Routes the gradient to the side taken; reduces only where the shapes allow broadcasting.

    For ``z = where(c, t, e)``, with each sum over the axes along which the operand was stretched:

        dt = sum(where(c, dz, 0))        de = sum(where(c, 0, dz))

    A NaN that arises inside the side not taken needs the pass ``safe-select-gradients``.
    """
    condition, then, otherwise = forward.inputs
    zero = constant(0, grad)
    gradients: list[tf.Tensor | None] = [None, None, None]
    if forward.needs(1):
        taken = raw.SelectV2(condition=condition, t=grad, e=zero)
        gradients[1] = unbroadcast(taken, then, condition, otherwise)
    if forward.needs(2):
        taken = raw.SelectV2(condition=condition, t=zero, e=grad)
        gradients[2] = unbroadcast(taken, otherwise, condition, then)
    return gradients
