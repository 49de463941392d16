"""Rules that use XLA's own ops, which ``tf.raw_ops`` leaves out, or that steer its compiler."""

from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

# It compiles anywhere, and fails when it runs: there is no second replica to gather from.
_FAILING_MODULE = """
module @capacity_exceeded {
  func.func public @main(%zero: tensor<1xi32>) -> tensor<2xi32> {
    %never = "stablehlo.all_gather"(%zero) {
      all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>
    } : (tensor<1xi32>) -> tensor<2xi32>
    return %never : tensor<2xi32>
  }
}
"""


def update_slice(tensor: tf.Tensor, update: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """TFLite's DYNAMIC_UPDATE_SLICE. It clamps ``start`` and has no gradient."""
    return gen_xla_ops.xla_dynamic_update_slice(tensor, update, start)


def guarded(number: tf.Tensor, fits: tf.Tensor) -> tf.Tensor:
    """``number``, unless ``fits`` is false: then the run fails, with or without XLA.

    XLA drops Assert, so the failure is also an op that its CPU runtime cannot execute. That op
    is in a loop, since XLA evaluates both sides of a branch when it looks for a size's bound.
    The result has to be used, or XLA drops all of it.
    """

    def fail(ok: tf.Tensor, zero: tf.Tensor) -> tuple[Any, tf.Tensor]:
        message = "capacity exceeded: transform the model again with a larger capacity"
        with tf.control_dependencies([tf.raw_ops.Assert(condition=ok, data=[message])]):
            operand = tf.reshape(zero, [1])
        (never,) = gen_xla_ops.xla_call_module(
            [operand],
            version=9,
            module=_FAILING_MODULE,
            Sout=[[2]],
            Tout=[tf.int32],
            platforms=["CPU"],
        )
        return tf.constant(True), tf.reduce_sum(never)

    _, zero = tf.while_loop(lambda ok, _: tf.logical_not(ok), fail, (fits, tf.constant(0)))
    return number + zero
