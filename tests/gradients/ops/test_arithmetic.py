import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.gradients.support import assert_gradients, gradient_of, normal

pytestmark = pytest.mark.usefixtures("installed")


@pytest.mark.parametrize("op", [raw.Mod, raw.TruncateMod])
def test_remainders(op):
    assert_gradients(
        lambda x, y: op(x=x, y=y),
        [[5.3], [-7.1]],
        [2.0, 3, -1.5],
        order=2,
        modes=("forward", "unknown_rank"),
    )


def test_a_quotient_that_rounds_up_to_a_whole_number():
    assert gradient_of(lambda x, y: raw.Mod(x=x, y=y), 1.0, 0.1) == [1, -9]


@pytest.mark.parametrize("op", [raw.MulNoNan, raw.Xdivy, raw.Xlogy, raw.Xlog1py])
def test_guarded_ops_at_zero_and_for_complex_input(op):
    assert_gradients(lambda x, y: op(x=x, y=y), [[0.0], [1]], [2.0, 0.5], order=3)
    assert_gradients(
        lambda x, y: op(x=x, y=y),
        normal(2, 1, dtype=complex),
        normal(3, dtype=complex) + 2,
        order=2,
    )


def test_zero_over_zero_has_gradient_zero():
    assert gradient_of(tf.math.xdivy, 0.0, 0.0) == [0, 0]


def test_the_sign_of_a_complex_number():
    assert_gradients(lambda x: raw.Sign(x=x), normal(3, dtype=complex), order=2, modes=("forward",))
    assert gradient_of(lambda x: raw.Sign(x=x), 0j) == [0]


def test_the_angle_of_a_complex_number():
    assert_gradients(tf.math.angle, normal(3, dtype=complex), order=2)
    assert gradient_of(tf.math.angle, 0j) == [0]


def test_the_angle_of_two_parts():
    assert_gradients(tf.atan2, normal(2, 3), normal(3), order=2)
    assert gradient_of(lambda x: tf.atan2(x, 2 * x), 0.0) == [0]


def test_matrix_ops_that_lacked_a_conjugate():
    a = normal(2, 3, 3, dtype=complex) / 3
    assert_gradients(tf.linalg.sqrtm, a + 2 * np.eye(3), order=2)
    assert_gradients(
        lambda d, b: raw.TridiagonalSolve(diagonals=d, rhs=b), a + np.c_[[0, 3, 0]], a, order=2
    )
