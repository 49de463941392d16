"""Philox, the generator behind TensorFlow's stateless random numbers."""

import tensorflow as tf

from tfx_passes.lowerings.words import halves, signed, unsigned, xor

_FACTORS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def philox(key: tf.Tensor, counter: tf.Tensor, blocks: tf.Tensor) -> tf.Tensor:
    """Four int32 words for each of ``blocks``, which counts on from ``counter``.

    The key is one int64, and the counter two.
    """
    low = counter[0] + tf.cast(blocks, tf.int64)
    high = counter[1] + tf.cast((counter[0] < 0) & (low >= 0), tf.int64)
    even, odd = halves(tf.stack([low, high], 1))
    steps = [[signed(n * step, 32) for step in _KEY_STEPS] for n in range(_ROUNDS)]
    for round_key in tf.unstack(tf.bitcast(key, tf.int32) + tf.constant(steps), _ROUNDS):
        low, high = halves(tf.reverse(unsigned(even) * tf.constant(_FACTORS, tf.int64), [1]))
        even, odd = xor(xor(high, odd), round_key), low
    return tf.reshape(tf.stack([even, odd], 2), [-1, 4])
