import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

import gradients
from tests.gradients.support import assert_gradients, gradient_of, normal

pytestmark = pytest.mark.usefixtures("installed")


def finite(y):
    return tf.where(tf.abs(y) < 1e9, y, 0)


def test_the_mean_of_many_halves():
    (found,) = gradient_of(lambda x: tf.reduce_mean(x) * 1024, np.ones(2**17, np.float16))
    np.testing.assert_array_equal(found, np.float16(2**-7))


@pytest.mark.parametrize("op", [raw.SegmentMean, raw.SegmentMax, raw.SegmentMin, raw.SegmentProd])
def test_sorted_segments_with_an_empty_one(op):
    assert_gradients(
        lambda x: op(data=x, segment_ids=[0, 0, 2, 2]),
        normal(4, 2),
        modes=("forward", "unknown_rank"),
    )


@pytest.mark.parametrize(
    "op", [raw.UnsortedSegmentMax, raw.UnsortedSegmentMin, raw.UnsortedSegmentProd]
)
def test_unsorted_segments_with_dropped_elements(op):
    def reduce(x):
        return finite(op(data=x, segment_ids=np.int64([[2, 0], [-1, 2]]), num_segments=4))

    assert_gradients(reduce, normal(2, 2, 3), order=2, modes=("inside",))


@pytest.mark.parametrize("name", ["Sum", "Prod", "Max", "Min"])
def test_the_segment_ops_that_only_xla_has(name):
    ids, x = [0, 0, 2, 2], tf.constant(normal(4, 2))

    @tf.function(jit_compile=True, autograph=False)
    def slope(x):
        return tf.gradients(
            getattr(raw, f"Segment{name}V2")(data=x, segment_ids=ids, num_segments=4), x
        )

    expected = gradient_of(lambda x: getattr(raw, f"Segment{name}")(data=x, segment_ids=ids), x)
    np.testing.assert_allclose(slope(x), expected)


def test_ties_share_the_gradient():
    np.testing.assert_array_equal(
        gradient_of(lambda x: tf.math.segment_max(x, [0, 0, 0]), [2.0, 1, 2]), [[0.5, 0, 0.5]]
    )


@pytest.mark.parametrize("unit", [1, 0.6 + 0.8j])
def test_segment_products_with_zeros(unit):
    def product(x):
        return tf.math.segment_prod(x, [0, 0, 0, 1, 1, 1])

    assert_gradients(product, unit * np.array([0, 2, 0.5, 0, 0, 1.5]), order=3)
    three = unit * np.array([0, 0, 0, 1, 0, 1.5])
    assert_gradients(product, three, order=2)
    with pytest.raises(AssertionError, match="order 3 is not finite"):
        assert_gradients(product, three, order=3)


@pytest.mark.parametrize("op", [tf.math.segment_sum, tf.math.segment_max])
def test_segments_in_forward_over_forward_mode(op):
    gradients.check(lambda x: op(x, [0, 0, 1]) ** 2, [normal(3)], order=2, mode="forward")
