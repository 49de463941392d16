"""For each heading of docs/errors.md: its consumer, and a function of rows of three numbers."""

import keras
import tensorflow as tf


def lstm():
    layer = keras.layers.LSTM(2, return_sequences=True)
    layer.build((None, None, 3))
    return lambda x: layer(tf.repeat(x[None], tf.shape(x)[0], 0)), [layer]


def running_total():
    total = tf.Variable(tf.zeros(3))
    return lambda x: total.assign_add(tf.reduce_sum(x, 0)), [total]


def stateless(function):
    return lambda: (function, [])


@stateless
def halved_until_small(x):
    _, rows = tf.while_loop(
        lambda row, _: tf.reduce_max(tf.abs(row)) > 0.1,
        lambda row, rows: (row / 2, rows.write(rows.size(), row)),
        (x[0], tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])),
    )
    return rows.stack()


@stateless
def growing(x):
    def step(y):
        return [tf.concat([y, tf.tanh(y[-1:])], 0)]

    shapes = [tf.TensorShape([None, 3])]
    return tf.while_loop(lambda y: True, step, [x[:1]], shapes, maximum_iterations=8)[0]


@stateless
def three_ways(x):
    return tf.switch_case(tf.shape(x)[0] % 3, [lambda: x, lambda: -x, lambda: x * x])


@stateless
def counted_range(x):
    limit = 3 + tf.cast(x[0, 0] > 0, tf.int32)
    return tf.range(tf.while_loop(lambda n: n < limit, lambda n: [n + 1], [0])[0])


STUCK = {
    "A recurrent layer with a dynamic batch": ("tflite", lstm),
    "A list that grows in a loop": ("tflite", halved_until_small),
    "An op that TFLite lacks": ("tflite", stateless(tf.math.erf)),
    "Float64": (
        "tflite",
        stateless(lambda x: tf.cast(tf.tanh(tf.cast(x, tf.float64)), tf.float32)),
    ),
    "A loop that collects its results": ("onnx", stateless(lambda x: tf.scan(tf.add, x))),
    "A variable that the model writes": ("onnx", running_total),
    "A branch with many ways": ("onnx", three_ways),
    "A tensor that grows in a loop": ("xla", growing),
    "A size that a loop computes": ("xla", counted_range),
    "An op that XLA lacks": (
        "xla",
        stateless(lambda x: tf.image.resize(x[None, :, :, None], [5, 5], "bicubic")),
    ),
    "An empty result and no error": ("xla", halved_until_small),
}
