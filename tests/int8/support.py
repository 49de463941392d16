import numpy as np
import tensorflow as tf

from tests.support import normal

W1, W2 = normal(32, 48) / 6, normal(48, 40) / 7
ROWS = tf.TensorSpec([None, 32], name="x")


def served(function, spec=ROWS):
    return tf.function(lambda x: {"y": function(x)}, [spec], autograph=False)


def samples(*shape, count=6):
    return [{"x": normal(*shape, seed=seed)} for seed in range(count)]


def two_layers(x):
    hidden = tf.nn.relu(tf.matmul(x, W1, name="first") + normal(48))
    return tf.matmul(hidden, W2, name="second")


def error_of(got, want):
    return np.linalg.norm(np.float64(got) - want) / np.linalg.norm(want)


def entry_of(report):
    (entry,) = (entry for entry in report.passes if entry.name.startswith("quantize-int8"))
    return entry
