import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.passes.editing.support import assert_serves, declared, edit, graph_def_of, run_graph_def
from tests.support import f32, normal, save


def rnn(x):
    def step(state, row):
        return tf.tanh(tf.concat([state, row], 1) @ normal(7, 3))

    return tf.scan(step, tf.transpose(x, [1, 0, 2]), tf.zeros([x.shape[0], 3]))[-1]


def attention(x):
    heads = tf.transpose(tf.reshape(x, [x.shape[0], 6, 2, 2]), [0, 2, 1, 3])
    weights = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True))
    return tf.reshape(tf.einsum("...hqk,...hkd->...qhd", weights, heads), x.shape)


def time_major(x):
    rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 4]) @ normal(4, 5)
    return tf.transpose(tf.reshape(rows, [6, x.shape[0], 5]), [1, 0, 2])


def token(x):
    row = tf.constant(normal(1, 1, 4))
    both = [tf.tile(row, [x.shape[0], 1, 1]), tf.broadcast_to(row, [x.shape[0], 1, 4])]
    return tf.concat([*both, x], 1) + normal(1, 8, 4)


def images(x):
    y = tf.nn.convolution(x[..., None], normal(2, 2, 1, 3), dilations=2, padding="SAME")
    y = tf.nn.conv2d_transpose(y, normal(2, 2, 2, 3), [x.shape[0], 12, 8, 2], 2)
    return tf.nn.max_pool2d(tf.image.resize(y, [4, 4]), 2, 2, "VALID")


def measured(x):
    shape = tf.raw_ops.Shape(input=x)
    flat = tf.reshape(x, [shape[0], -1]) + tf.fill([shape[0], 24], 2.0)
    return flat / tf.cast(tf.raw_ops.Size(input=x) // shape[0], tf.float32)


def pieces(x):
    n = x.shape[0]
    a, b = tf.split(tf.slice(x, [0, 1, 0], [n, 4, 4]), 2, 2)
    stacked = tf.stack([a, b[:n, ::-1], tf.ones_like(a)])[1:, None, :, 0]
    return tf.pad(tf.transpose(tf.reduce_sum(stacked, 1), [1, 0, 2]), [[0, 0], [1, 0], [0, 2]])


def lookup(x):
    best = tf.argmax(x, 2)
    return (
        tf.gather(normal(4, 3), best),
        tf.gather(x, best, axis=1, batch_dims=1),
        tf.one_hot(best, 4),
    )


@tf.function
def branch(x):
    never = tf.constant(2.0) > tf.exp(1.0)
    return tf.cond(never, lambda: tf.zeros(x.shape), lambda: tf.ensure_shape(-x, x.shape))


def constant_output(x):
    return x, tf.ones([x.shape[0], 2])


def spread(x):
    rows = tf.broadcast_to(x[:, :1], [x.shape[0], 6, 4])
    chosen = tf.compat.v1.where(x[:, 0, 0] > 0, rows, x)
    return tf.tile(chosen, [1, 2, 1])


FOLLOWED = [
    spread,
    rnn,
    attention,
    time_major,
    token,
    images,
    measured,
    pieces,
    lookup,
    branch,
    constant_output,
]


def relaxed(fn, shape, spec="relax-batch"):
    """Asserts that each batch of the old size is computed as before, and returns the notes."""
    graph_def, outputs = graph_def_of(fn, x=shape)
    reports = []
    result = tfx_passes.transform_graph_def(graph_def, outputs, spec, on_report=reports.append)
    batches = normal(3, shape[0] or 1, *(dim or 5 for dim in shape[1:]))
    alone = [tf.nest.flatten(fn(tf.constant(batch))) for batch in batches]
    together = run_graph_def(result, outputs, x=np.concatenate(batches))
    for got, *parts in zip(together, *alone, strict=True):
        np.testing.assert_allclose(got, np.concatenate(parts), atol=1e-5)
    tfx_passes.transform_graph_def(result, outputs, spec, on_report=reports.append)
    assert reports[0].changed and not reports[1].changed
    return " ".join(reports[0].passes[0].notes)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("fn", FOLLOWED, ids=lambda fn: fn.__name__)
def test_follows_the_batch(fn, size):
    relaxed(fn, [size, 6, 4], "relax-batch{loop=false}")


def test_other_dimensions_may_be_unknown():
    def fn(x):
        rows = tf.reshape(x, [-1, 4]) @ normal(4, 2)
        return tf.reshape(rows, [1, tf.shape(rows)[0], 2])

    relaxed(fn, [1, None, 4], "relax-batch{loop=false}")


def test_a_batch_of_one_that_only_a_reshape_knows_of():
    assert "reshaped it as one example" in relaxed(lambda x: tf.reshape(x, [1, -1]), [None, 2, 3])


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: x / tf.reduce_max(x), "Max node 'Max' in 'graph' mixes the examples"),
        (lambda x: tf.sort(x[0], 0)[None], "StridedSlice node .* mixes"),
        (lambda x: tf.map_fn(tf.exp, x), "takes the batch apart"),
        (lambda x: tf.linalg.band_part(x, 0, -1), "is not known to treat"),
        (lambda x: x + 0 * tf.random.normal([1, 1, 4]), "one random draw"),
    ],
)
def test_runs_the_examples_in_turn_or_refuses(fn, cause):
    assert re.search(cause, relaxed(fn, [1, 6, 4]))
    for size, spec in ((1, "relax-batch{loop=false}"), (2, "relax-batch")):
        with pytest.raises(tfx_passes.RefusedError, match=cause):
            relaxed(fn, [size, 6, 4], spec)


@pytest.mark.parametrize(
    ("fn", "shape", "message"),
    [
        (lambda x: x + normal(2, 4), [2, 4], "made for the fixed batch"),
        (lambda x: tf.reshape(x, [3, 4]), [2, 6], "baked into its shape"),
        (lambda x: tf.reshape(tf.transpose(x), [-1]), [2, 6], "interleaved"),
        (tf.squeeze, [1, 4], "has no leading batch axis"),
    ],
)
def test_refuses(fn, shape, message):
    with pytest.raises(tfx_passes.RefusedError, match=message):
        relaxed(fn, shape)


def test_state_is_refused(tmp_path):
    state = tf.Variable(tf.zeros([1, 2]))
    source = save(tmp_path / "in", lambda x: {"y": state.assign_add(x)}, [state], x=f32(1, 2))
    with pytest.raises(tfx_passes.RefusedError, match="the model has state"):
        edit(source, "relax-batch")


def test_a_keras_rnn_in_every_consumer(tmp_path):
    layers = [keras.layers.LSTM(3, return_sequences=True), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input([4, 2], batch_size=1, name="x"), *layers])
    source = save(tmp_path / "in", lambda x: {"y": model(x)}, model.variables, x=f32(1, 4, 2))
    x = normal(3, 4, 2)
    expected = {"y": np.concatenate([model(row[None]) for row in x])}
    path, _ = edit(source, "relax-batch{loop=false}")
    assert declared(path) == {"x": [None, 4, 2], "y": [None, 12]}
    assert_serves(path, {"x": x}, expected)
    assert_serves(edit(path, None, target="tflite")[0], {"x": x}, expected, consumers=["tflite"])


def test_the_loop_converts_and_only_named_inputs_are_batched(tmp_path):
    weights = tf.Variable(normal(4, 3))

    def fn(x, scale):
        return {"y": tf.nn.relu(x / tf.reduce_max(x) @ weights) * scale}

    source = save(tmp_path / "in", fn, [weights], x=f32(1, 4), scale=f32(1))
    path, _ = edit(source, "relax-batch{inputs=x}")
    x, scale = normal(3, 4), np.float32([2])
    expected = {"y": np.concatenate([fn(row[None], scale)["y"] for row in x])}
    consumers = ("tf", "session", "tflite", "onnx")
    assert_serves(path, {"x": x, "scale": scale}, expected, consumers=consumers)
    with pytest.raises(tfx_passes.UsageError, match="Did you mean 'scale'"):
        edit(source, "relax-batch{inputs=scal}")
