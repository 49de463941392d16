import numpy as np
import pytest
import tensorflow as tf

from tests.controlflow.optimize.support import loops, repeat
from tests.support import f32, i32, normal
from tfx_passes.testing import assert_declines, assert_fires, check

PASS = "vectorize-maps"
W = normal(4, 5)
IMAGE_KERNEL = normal(2, 2, 1, 3)

# Functions of a row of shape [3, 4].
ON_IMAGES = [
    lambda x: tf.nn.depthwise_conv2d(x, normal(2, 2, 3, 2), [1] * 4, "SAME"),
    lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"),
    lambda x: tf.nn.avg_pool2d(x, 2, 1, "SAME"),
    lambda x: tf.nn.depth_to_space(tf.nn.space_to_depth(x, 2), 2),
    lambda x: tf.nn.dilation2d(x, normal(2, 2, 3), [1] * 4, "SAME", "NHWC", [1] * 4),
    tf.nn.local_response_normalization,
    *(lambda x, m=m: tf.image.resize(x, [3, 4], m) for m in ("bilinear", "nearest", "bicubic")),
]
FAMILIES = {
    "elementwise": lambda r: [
        tf.tanh(r) * W[:, 0] - r[0, 0],
        r[0] + normal(2, 3, 4),
        tf.where(r[:, :1] > 0, r, 0.5),
        tf.add_n([r, W[:3, :4], r * r]),
        tf.cast(r * 9, tf.int32) // 2,
        tf.nn.bias_add(r, W[:, 0]),
        tf.nn.bias_add(W[:3, :4], r[1]),
        tf.nn.softmax(r) + tf.nn.log_softmax(r[0]),
        tf.constant(2.0),
    ],
    "products": lambda r: [
        r @ W,
        tf.matmul(r, W.T, transpose_b=True),
        tf.matmul(r, W[:3], transpose_a=True),
        W[:, :3] @ r,
        tf.matmul(r, r, transpose_b=True),
        tf.matmul(normal(2, 5, 3), r),
        tf.nn.conv2d(r[None, :, :, None], IMAGE_KERNEL, 1, "SAME"),
    ],
    "images": lambda r: [
        layer(tf.reshape(tf.stack([r, r * r]), [2, 2, 2, 3])) for layer in ON_IMAGES
    ],
    "along axes": lambda r: [
        tf.reduce_sum(r),
        tf.reduce_mean(r, -1, keepdims=True),
        tf.reduce_max(r, [0]),
        tf.argmax(r, 0),
        tf.cumsum(r, 1, reverse=True),
        tf.math.cumprod(r, -1),
        tf.reverse(r, [0]),
        tf.one_hot(tf.argmin(r, 1), 4, axis=0),
    ],
    "rearranging": lambda r: [
        tf.transpose(r),
        tf.reshape(r, [-1, 2]),
        tf.squeeze(tf.expand_dims(r, 0)),
        tf.squeeze(r[:1], 0),
        r[..., None, ::-2],
        tf.tile(r, [2, 1]),
        tf.pad(r, [[1, 0], [0, 2]]),
        tf.pad(r, [[1, 0], [0, 2]], constant_values=2.5),
        tf.split(r, 2, 1)[1],
        tf.split(r, [1, 2])[1],
        tf.unstack(r, axis=-1)[2],
        tf.stack([r, W[:3, :4]], 1),
        tf.concat([W[:, :4], r], 0),
        tf.gather(r, [2, 0], axis=1),
        tf.gather(W, tf.argmax(r, 1)),
        tf.shape(r),
    ],
}


def mapped(step):
    def fn(x):
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, step(tf.zeros(x.shape[1:])))
        return tf.map_fn(step, x, fn_output_signature=specs)

    return fn


@pytest.mark.parametrize("family", FAMILIES)
def test_ops(family):
    calls = [(normal(rows, 3, 4),) for rows in (3, 1, 0)]
    fn = mapped(FAMILIES[family])
    outcome = assert_fires(PASS, fn, *calls, signature=[f32(None, 3, 4)], gradients=True, atol=1e-4)
    assert not loops(outcome) and "TensorListStack" not in outcome.ops


def test_nested_maps_over_run_time_dimensions():
    w = tf.Variable(W)

    def centred(rows):
        mean = tf.reduce_mean(rows, 0)
        return tf.map_fn(lambda row: tf.tanh((row - mean)[None] @ w)[0], rows)

    calls = (normal(2, 3, 4),), (normal(1, 1, 4),)
    outcome = assert_fires(
        PASS,
        lambda x: tf.map_fn(centred, x),
        *calls,
        signature=[f32(None, None, 4)],
        gradients=True,
    )
    assert not loops(outcome)


def test_a_list_filled_backwards_from_the_counter_is_still_a_list():
    def fn(x):
        size = tf.shape(x)[0]

        def step(i, items):
            return i - 1, items.write(i, x[i] * tf.cast(i, tf.float32))

        start = size - 1, tf.TensorArray(tf.float32, size)
        last, items = tf.while_loop(lambda i, _: i >= 0, step, start)
        return last, items.read(1), items.stack()

    assert not loops(assert_fires(PASS, fn, (normal(4),), signature=[f32(None)], gradients=True))


def test_a_bad_index_still_fails():
    table = tf.Variable(W)

    def fn(ids):
        return tf.map_fn(lambda i: tf.gather(table, i), ids, fn_output_signature=tf.float32)

    outcome = assert_fires(PASS, fn, ([3, 0, 3],), signature=[i32(None)], gradients=True)
    with pytest.raises(tf.errors.InvalidArgumentError):
        outcome.function(tf.constant([1, 4]))


def half_filled(x):
    items = tf.TensorArray(tf.float32, 4, element_shape=[4])
    return repeat(3, lambda i, items: items.write(i, x[i]), items).stack()


def guarded(row):
    with tf.control_dependencies([tf.Assert(row[0] < 99, [row])]):
        return -row


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: tf.scan(tf.add, x, x[0]), "earlier iteration"),
        (lambda x: tf.foldl(tf.add, x), "neither a counter nor a list"),
        (half_filled, "neither a counter nor a list"),
        (lambda x: tf.map_fn(guarded, x), "effects"),
        (lambda x: tf.map_fn(lambda r: r + 0 * tf.random.uniform([]), x), "random"),
        (lambda x: tf.map_fn(lambda r: tf.math.top_k(r, 4)[0], x), "TopKV2"),
    ],
)
def test_declines(fn, reason):
    assert_declines(PASS, fn, (normal(3, 4),), reason=reason)


def test_the_cost_model_keeps_a_map_that_saves_memory():
    def fn(x):
        return tf.map_fn(lambda r: tf.reduce_sum(tf.abs(r[:, None] - r), 0), x)

    options = {"signature": [f32(None, None)], "reason": "more memory"}
    assert_declines(PASS + "{if-faster=true}", fn, (normal(2, 3),), **options)
    assert not loops(check(PASS + "{if-faster=true}", fn, (np.ones((2, 3), "f"),)))
