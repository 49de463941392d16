import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, normal, saved_ops
from tfx_passes import testing
from tfx_passes.backends.backend import served_nodes
from tfx_passes.ir.regions import LOOP_OPS

layers = keras.layers
SIGNATURE = [f32(None, None, 3)]
CALLS = [(normal(2, 5, 3),), (normal(1, 1, 3),)]


def fused(fn, calls=CALLS, signature=SIGNATURE, count=1):
    outcome = testing.assert_fires(
        "fuse-lstm", fn, *calls, signature=signature, gradients=True, rtol=1e-4, atol=1e-5
    )
    assert outcome.ops["BlockLSTMV2"] == count
    return outcome


def loops(outcome):
    """Those that a call runs. The stored gradient has one of its own."""
    return [node for node in served_nodes(outcome.module) if node.op in LOOP_OPS]


def built(layer):
    layer.build((None, None, 3))
    return lambda x: layer(x)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_sequences": True, "return_state": True},
        {"go_backwards": True, "use_bias": False},
    ],
)
def test_keras(options):
    outcome = fused(built(layers.LSTM(4, **options)))
    assert not loops(outcome)
    assert "second-order" in outcome.report.passes[0].notes[0]


def test_bidirectional_and_stacked():
    both = built(layers.Bidirectional(layers.LSTM(4, return_sequences=True)))
    assert not loops(fused(both, count=2))
    assert not loops(fused(built(layers.RNN([layers.LSTMCell(4), layers.LSTMCell(2)])), count=2))


def test_another_cell_in_the_same_loop_stays():
    assert len(loops(fused(built(layers.RNN([layers.LSTMCell(4), layers.GRUCell(2)]))))) == 1


class Cells(tf.Module):
    """As people write them: other orders of the gates, joined or separate weights."""

    def __init__(self):
        self.w, self.b = tf.Variable(0.5 * normal(5, 8)), tf.Variable(normal(1, 8))
        self.each = [tf.Variable(normal(2, n, seed=gate)) for gate in range(4) for n in (3, 2)]

    def joined(self, x, h, c):
        z = tf.concat([h, x], 1) @ self.w + self.b
        o, g, i, f = z[:, :2], z[:, 2:4], z[:, 4:6], z[:, 6:]
        c = tf.tanh(g) * tf.sigmoid(i) + c * tf.sigmoid(f + 1.0)
        return tf.tanh(c) * tf.sigmoid(o), c

    def separate(self, x, h, c):
        i, f, g, o = (
            tf.matmul(x, w, transpose_b=True) + tf.matmul(h, u, transpose_b=True)
            for w, u in zip(self.each[::2], self.each[1::2], strict=True)
        )
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c

    def peephole(self, x, h, c):
        i, f, g, o = tf.split(tf.concat([h, x], 1) @ self.w, 4, 1)
        c = tf.sigmoid(f + c) * c + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c

    def fed_back(self, x, h, c):
        return self.joined(x + c[:, :1], h, c)


def by_hand(cell):
    def run(x, h, c):
        def step(t, h, c, total):
            h, c = cell(x[:, t], h, c)
            return t + 1, h, c, total + tf.reduce_sum(c)

        free = tf.TensorShape([None, 2])
        shapes = (tf.TensorShape([]), free, free, tf.TensorShape([]))
        return tf.while_loop(lambda t, *_: t < tf.shape(x)[1], step, (0, h, c, 0.0), shapes)[1:]

    return run


HAND_SIGNATURE = [f32(None, None, 3), f32(None, 2), f32(None, 2)]
HAND_CALLS = [
    (normal(batch, steps, 3), normal(batch, 2), normal(batch, 2, seed=1))
    for batch, steps in [(2, 6), (3, 0), (0, 2)]
]


@pytest.mark.parametrize("style", ["joined", "separate"])
def test_cells_written_by_hand_with_any_number_of_steps_and_rows(style):
    fused(by_hand(getattr(Cells(), style)), HAND_CALLS, HAND_SIGNATURE)


def test_an_initial_state_is_broadcast_over_the_batch():
    calls = [(normal(3, 4, 3), normal(1, 2), normal(1, 2, seed=1))]
    outcome = testing.assert_fires(
        "fuse-lstm", by_hand(Cells().separate), *calls, signature=HAND_SIGNATURE, atol=1e-5
    )
    assert outcome.ops["BlockLSTMV2"]


@pytest.mark.parametrize(
    ("style", "reason"),
    [("peephole", "neither a product nor a bias"), ("fed_back", "earlier step")],
)
def test_other_cells_are_declined(style, reason):
    fn = by_hand(getattr(Cells(), style))
    testing.assert_declines("fuse-lstm", fn, HAND_CALLS[0], signature=HAND_SIGNATURE, reason=reason)


@pytest.mark.parametrize("zeros", [False, True])
def test_a_masked_lstm(zeros):
    lstm = layers.LSTM(4, return_sequences=True, return_state=True, zero_output_for_mask=zeros)
    lstm.build((None, None, 3))
    assert not loops(fused(lambda x: lstm(x, mask=x[..., 0] > 0)))


def test_a_loop_that_records_its_gates_for_a_gradient_is_declined():
    lstm = built(layers.LSTM(4))

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = lstm(x)
        return tape.gradient(y, x)

    testing.assert_declines("fuse-lstm", slope, CALLS[0], reason="records its gates")


def test_a_second_order_gradient_raises():
    function = tfx_passes.rewrite(built(layers.LSTM(4)), ["fuse-lstm"])
    x = tf.constant(normal(2, 5, 3))
    function(x)

    def slope():
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.reduce_sum(function(x) ** 2)
        return inner.gradient(y, x)

    with pytest.raises(LookupError, match="no second-order gradient"):
        with tf.GradientTape() as outer:
            outer.watch(x)
            first = slope()
        outer.gradient(first, x)


def test_target_tf_fuses_a_function_only_when_asked():
    assert not testing.check(None, built(layers.LSTM(4)), CALLS[0], target="tf").ops["BlockLSTMV2"]


def test_a_saved_model_trains_as_before_and_is_fused_only_when_asked(tmp_path):
    keras.Sequential([keras.Input([None, 3]), layers.LSTM(4)]).export(
        tmp_path / "in", verbose=False
    )
    tfx_passes.transform_saved_model(
        tmp_path / "in", tmp_path / "out", "fuse-lstm", "tf", check=True
    )
    tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "loop")
    tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "same", skip=["fuse-lstm"])
    assert saved_ops(tmp_path / "out")["BlockLSTMV2"] and not saved_ops(tmp_path / "out")["While"]
    assert not saved_ops(tmp_path / "loop")["BlockLSTMV2"]

    def slopes(name):
        model = tf.saved_model.load(str(tmp_path / name))
        with tf.GradientTape() as tape:
            loss = tf.sin(model.serve(CALLS[0][0]))
        return tape.gradient(loss, list(model.trainable_variables))

    for got, want in zip(slopes("out"), slopes("in"), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def test_a_graph_def_gets_the_op_whose_stock_gradient_is_right():
    w = normal(5, 8)

    def cell(x, h, c):
        i, f, g, o = tf.split(tf.concat([x, h], 1) @ w, 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c

    concrete = tf.function(by_hand(cell)).get_concrete_function(*HAND_SIGNATURE)
    output = concrete.outputs[0].name
    graph_defs = [concrete.graph.as_graph_def()]
    graph_defs.append(tfx_passes.transform_graph_def(graph_defs[0], [output], "fuse-lstm"))
    assert "BlockLSTM" in {node.op for node in graph_defs[1].node}
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph_defs[1], name="")
        y, x = map(graph.get_tensor_by_name, (output, "x:0"))
        feed = dict(zip(("x:0", "h:0", "c:0"), HAND_CALLS[0], strict=True))
        got = session.run([y, tf.gradients(y, x)[0]], feed)
    x, h, c = map(tf.constant, HAND_CALLS[0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = concrete(x, h, c)[0]
    for actual, wanted in zip(got, [y, tape.gradient(y, x)], strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5)
