import numpy as np
import pytest
import tensorflow as tf

from tests.support import f32, normal
from tfx_passes import testing

FOLD = "fold-constants,prune"
X = normal(2, 4)


def test_folds_arithmetic():
    outcome = testing.assert_fires(FOLD, lambda x: x * tf.exp(tf.constant(2.0) + 3), (X,))
    assert outcome.ops == {"Const": 1, "Mul": 1, "Identity": 1}


@pytest.mark.parametrize(
    "dtype", [tf.bool, tf.uint8, tf.int64, tf.float16, tf.bfloat16, tf.float64, tf.complex64]
)
def test_every_dtype_is_stored_exactly(dtype):
    def fn():
        values = tf.cast(tf.constant([0.0, 1.3, 7.0]), dtype)
        return [tf.cast(value, tf.complex128) for value in (values, values[1])], values[:0]

    assert "Cast" not in testing.assert_fires(FOLD, fn, (), rtol=0, atol=0).ops


def test_strings_keep_every_byte():
    def fn():
        joined = tf.strings.join([tf.constant([b"a", b"\xff"]), b"\0"])
        return joined, joined[0]

    assert "StringJoin" not in testing.assert_fires("fold-constants", fn, ()).ops


def test_folds_the_known_part_of_a_shape():
    def fn(x):
        shape = tf.shape(x)
        return tf.reshape(x, [shape[0], shape[1] // 2, 2])

    outcome = testing.assert_fires(FOLD, fn, (X,), (normal(5, 4),), signature=[f32(None, 4)])
    assert (outcome.ops["StridedSlice"], outcome.ops["FloorDiv"]) == (1, 0)


def test_shapes_that_folding_reveals_are_folded_too():
    def fn(x):
        steps = tf.range(tf.sqrt(16.0))
        return tf.shape(x[:, None] + steps)[1]

    assert "Shape" not in testing.assert_fires(FOLD, fn, (normal(3),), signature=[f32(None)]).ops


@pytest.mark.parametrize("index", [-1, 0, 1, 5])
def test_takes_a_known_branch(index):
    v = tf.Variable(1.0)

    def fn(x):
        chosen = tf.cast(tf.sqrt(25.0), tf.int32) - 5 + index
        y = tf.switch_case(chosen, [lambda: x * v.assign_add(1.0), lambda: x - 1, lambda: x * v])
        return tf.cond(chosen > 0, lambda: y + v, lambda: -y)

    outcome = testing.assert_fires(FOLD, fn, (X,), (X,), gradients=True)
    assert not outcome.ops.keys() & {"If", "StatelessIf", "Case", "StatelessCase"}


def test_effect_before_a_folded_op_still_comes_first():
    def fn(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x)]):
            return tf.constant(2.0) * 3

    outcome = testing.assert_fires(FOLD, fn, (1.0,))
    with pytest.raises(tf.errors.InvalidArgumentError):
        outcome.function(tf.constant(-1.0))


def test_variables_and_random_ops_are_not_constants():
    v = tf.Variable(1.0)

    def fn():
        return v * 2, tf.random.uniform([]) < 2, tf.random.stateless_normal([2], [1, 2])

    outcome = testing.check(FOLD, fn, ())
    assert {"ReadVariableOp", "RandomUniform", "StatelessRandomNormalV2"} <= outcome.ops.keys()
    v.assign(4.0)
    assert outcome.function()[0] == 8


def test_custom_gradient_stays():
    rounded = tf.custom_gradient(lambda a: (tf.round(a), lambda upstream: upstream))
    outcome = testing.check(FOLD, lambda x: x * rounded(tf.constant(1.7)), (X,), gradients=True)
    assert outcome.ops["IdentityN"] == 1


def test_declines_a_large_result():
    def fn():
        return tf.raw_ops.Fill(dims=[50, 50], value=1.0)

    testing.assert_declines("fold-constants", fn, (), reason="10000 bytes; raise max-bytes")
    assert "Fill" not in testing.assert_fires("fold-constants{max-bytes=10000}", fn, ()).ops


def test_declines_an_op_that_would_fail():
    def fn(x):
        return tf.cond(x > 0, lambda: tf.constant(1) // 0, lambda: 7)

    testing.assert_declines("fold-constants", fn, (np.float32(-1),), reason="kernel fails")
