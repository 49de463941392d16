"""Advancing the state of a ``tf.random.Generator``, in signed arithmetic that wraps around."""

import tensorflow as tf

from tfx_passes.ir import Node, Value
from tfx_passes.passes.resources.decompose.formula import Formula, Tensors
from tfx_passes.passes.resources.decompose.sizes import as_int, join

_PHILOX, _THREEFRY, _AUTO_SELECT = 1, 2, 3
_COUNTS_PER_NUMBER = 256


def before_widening(value: Value) -> Value:
    """The integer that ``value`` was cast from; few consumers can cast to and from uint64."""
    while (node := value.source().node).op == "Cast" and not node.pinned:
        operand = node.inputs[0]
        if operand.dtype not in (tf.int32, tf.int64) or operand.dtype.size > value.dtype.size:
            break
        value = operand
    return value


def skip(state: tf.Tensor, algorithm: tf.Tensor, delta: tf.Tensor) -> Tensors:
    constant = tf.get_static_value(delta)
    delta = tf.cast(delta, tf.int64) if constant is None else tf.constant(constant.astype("int64"))
    step = tf.raw_ops.Reshape(tensor=delta, shape=[1]) * _COUNTS_PER_NUMBER
    low = state[:1] + step
    if tf.get_static_value(algorithm) == _THREEFRY:  # Its counter is one word; Philox has two.
        return (join(low, state[1:]),)
    # The kernel adds 32 bits at a time, and loses a carry into an upper half that is all ones.
    lost = _wrapped(as_int(state[:1]), as_int(low)) & (step < 0) & (step >= -(2**32))
    carry = tf.cast(_wrapped(state[:1], low) & ~lost, tf.int64)
    return (join(low, state[1:2] + carry, state[2:]),)


def read_and_skip(state: tf.Tensor, algorithm: tf.Tensor, delta: tf.Tensor) -> Tensors:
    if tf.get_static_value(algorithm) == _THREEFRY:
        before = join(state[:2], tf.zeros([1], tf.int64))
    else:
        before = state if state.shape == [3] else state[:3]
    return *skip(state, algorithm, delta), before


def _wrapped(before: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """``after < before``, with both read as unsigned."""
    is_large, was_large = after < 0, before < 0
    return (was_large & ~is_large) | ((after < before) & (was_large | ~is_large))


def _unless_algorithm_is_known(node: Node) -> str | None:
    constant = before_widening(node.inputs[1]).constant()
    if constant is None:
        return "its algorithm is chosen at run time; give the generator a constant one"
    if constant.numpy().tolist() not in (_PHILOX, _THREEFRY, _AUTO_SELECT):
        return "its algorithm is neither Philox nor ThreeFry"
    return None


FORMULAS = {
    "RngReadAndSkip": Formula(read_and_skip, _unless_algorithm_is_known),
    "RngSkip": Formula(skip, _unless_algorithm_is_known),
}
