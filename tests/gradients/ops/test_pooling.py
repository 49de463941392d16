import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.gradients.ops.inputs import distinct
from tests.gradients.support import assert_gradients, gradient_of, normal

pytestmark = pytest.mark.usefixtures("installed")

WINDOW = {"ksize": [1, 2, 3, 1], "strides": [1, 2, 1, 1]}
POOLS = {
    "explicit": lambda x: raw.MaxPool(
        input=x, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 0, 2, 1, 0, 0], **WINDOW
    ),
    "v2": lambda x: raw.MaxPoolV2(input=x, padding="SAME", **WINDOW),
    "channels": lambda x: raw.MaxPool(
        input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"
    ),
    "channels_v2": lambda x: raw.MaxPoolV2(
        input=x, ksize=[1, 1, 1, 4], strides=[1, 1, 1, 4], padding="VALID"
    ),
    "argmax": lambda x: raw.MaxPoolWithArgmax(input=x, padding="SAME", **WINDOW),
    "argmax_with_batch": lambda x: raw.MaxPoolWithArgmax(
        input=x, padding="VALID", include_batch_in_index=True, **WINDOW
    ),
}


@pytest.mark.parametrize("name", POOLS)
def test_max_pools_to_third_order(name):
    assert_gradients(POOLS[name], distinct(2, 5, 4, 4), order=3, modes=("forward",))


@pytest.mark.parametrize("op", ["FractionalMaxPool", "FractionalAvgPool"])
@pytest.mark.parametrize("overlapping", [False, True])
def test_fractional_pools(op, overlapping):
    def pool(x):
        return getattr(raw, op)(
            value=x,
            pooling_ratio=[1, 1.6, 2.3, 1],
            overlapping=overlapping,
            deterministic=True,
            seed=1,
            seed2=2,
        )

    assert_gradients(pool, distinct(2, 7, 8, 2), order=2, modes=("unknown_sizes",))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_max_pool3d(padding):
    def pool(x):
        return tf.nn.max_pool3d(x, [2, 3, 2], [1, 2, 2], padding)

    assert_gradients(
        pool,
        distinct(2, 3, 4, 3, 2, dtype=np.float32),
        order=2,
        step=2e-3,
        modes=("unknown_sizes", "xla"),
    )


@pytest.mark.parametrize("scale", [0, 1e-7])
def test_max_pool3d_picks_one_of_close_values(scale):
    x = scale * distinct(1, 2, 2, 2, 1, dtype=np.float32)
    (found,) = gradient_of(lambda x: tf.nn.max_pool3d(x, 2, 2, "VALID"), x)
    np.testing.assert_array_equal(found.ravel(), np.eye(8)[np.argmax(x)])


@pytest.mark.parametrize(("size", "known"), [(2, True), (1, True), (2, False)])
def test_a_pool_that_keeps_the_size_at_second_order_in_a_graph(size, known):
    def pool(x):
        attrs = {"input": tf.sinh(x), "strides": [1] * 4, "padding": "SAME"}
        if known:
            return raw.MaxPool(ksize=[1, size, size, 1], **attrs)
        return raw.MaxPoolV2(ksize=[1, size, tf.shape(x)[1], 1], **attrs)

    assert_gradients(pool, distinct(2, 3, 4, 2), order=2, modes=("unknown_sizes",))


@pytest.mark.parametrize("counts_batch", [False, True])
def test_max_pool_with_argmax_in_float64(counts_batch):
    def pool(x):
        return tf.nn.max_pool_with_argmax(x, 2, 1, "SAME", include_batch_in_index=counts_batch)

    assert_gradients(pool, normal(2, 3, 3, 2), order=2, modes=("forward", "unknown_sizes"))
