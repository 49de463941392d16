import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tfx_passes import testing


def triangle(n):
    total = 0
    for i in tf.range(n):
        total += tf.reduce_sum(tf.range(1, i + 2))
    return total


def halvings(n):
    count = 0
    while n > 1:
        n, count = n // 2, count + 1
    return tf.range(count)


def test_the_bound_is_derived():
    outcome = testing.assert_fires("bound-ranges", triangle, (0,), (4,))
    assert "XlaCallModule" not in outcome.ops
    assert (
        tf.function(tfx_passes.rewrite(triangle, target="xla"), jit_compile=True)(tf.constant(4))
        == 20
    )


def test_declines_without_a_bound():
    testing.assert_declines("bound-ranges", halvings, (9,), reason="--capacity=N")


def test_passing_the_capacity_is_an_error():
    compiled = tf.function(tfx_passes.rewrite(halvings, target="xla", capacity=3), jit_compile=True)
    np.testing.assert_array_equal(compiled(tf.constant(9)), [0, 1, 2])
    with pytest.raises(tf.errors.InternalError):
        compiled(tf.constant(16))


def compiled(function, **options):
    return tf.function(tfx_passes.rewrite(function, target="xla", **options), jit_compile=True)


def padded_rows(values, lengths):
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False).to_tensor()


def test_a_ragged_tensor_needs_a_capacity_and_is_compiled_once():
    values, lengths = tf.range(12.0), [[2] * 3 + [0] * 3 + [1] * 6, [0] * 11 + [12]]
    with pytest.raises(tfx_passes.RefusedError, match="--capacity=N"):
        compiled(padded_rows)(values, tf.constant(lengths[0]))
    function = compiled(padded_rows, capacity=16)
    for each in map(tf.constant, lengths):
        np.testing.assert_array_equal(function(values, each), padded_rows(values, each))
    program = function.experimental_get_compiler_ir(values, each)("hlo")
    assert "s32[12]" in program.splitlines()[0]  # The lengths are an argument, and no constant.


def test_two_ragged_tensors_are_added_with_a_derived_bound():
    def combine(a, b, splits):
        a, b = (tf.RaggedTensor.from_row_splits(values, splits) for values in (a, b))
        return (a + b).flat_values

    a, splits = tf.reshape(tf.range(14.0), [7, 2]), tf.constant([0, 1, 3, 7], tf.int64)
    np.testing.assert_array_equal(compiled(combine)(a, a * a, splits), a + a * a)


def test_a_list_of_counted_rows_has_a_derived_bound():
    def expand(flags):
        count = tf.size(tf.where(flags > 0))
        column = tf.repeat(flags[None], count, axis=0)[:count, 1]
        return tf.TensorArray(tf.int32, 1, infer_shape=False).write(0, column).concat()

    np.testing.assert_array_equal(compiled(expand)(tf.constant([0, 5, 0, 0, 2, 0, 0])), [5, 5])


def test_the_training_step_of_a_tf_keras_gru_compiles():
    layer, x = pytest.importorskip("tf_keras").layers.GRU(2), tf.ones([2, 3, 2])
    layer(x)

    def slope(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(x, training=True))
        return tape.gradient(loss, layer.trainable_variables)[0]

    np.testing.assert_allclose(compiled(slope)(x), slope(x), atol=1e-5)
