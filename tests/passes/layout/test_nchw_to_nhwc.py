"""CPU kernels mostly lack NCHW, so each model is compared with itself written in NHWC."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, normal
from tfx_passes import testing
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options

raw = tf.raw_ops
X = normal(2, 4, 6, 8)
STATISTICS = [np.abs(normal(4, seed=seed)) + 0.5 for seed in range(4)]


class Layout:
    """Ops on images in either layout, with their arguments given channels-first."""

    def __init__(self, name):
        self.name, self.order = name, ["NCHW".index(letter) for letter in name]

    def axis(self, letter):
        return self.name.index(letter)

    def each(self, values):
        return [values[index] for index in self.order]

    def conv(self, x, stride=1, seed=0):
        kernel = normal(3, 3, x.shape[self.axis("C")], 4, seed=seed) / 4
        return tf.nn.conv2d(x, kernel, self.each([1, 1, stride, stride]), "SAME", self.name)

    def norm(self, x):
        return tf.compat.v1.nn.fused_batch_norm(x, *STATISTICS, 1e-3, self.name, False)[0]

    def block(self, x, seed):
        inner = tf.nn.relu(self.norm(self.conv(x, seed=seed)))
        return tf.nn.relu(x + tf.nn.bias_add(self.conv(inner), STATISTICS[0], self.name))


def resnet(layout, x):
    x = layout.conv(tf.pad(x, layout.each([[0, 0], [0, 0], [1, 1], [2, 0]])), 2)
    x = tf.nn.max_pool2d(layout.block(x, 1), 2, 1, "SAME", layout.name)
    return tf.function(layout.block)(x, 2)


def branches(layout, x):
    channels = layout.axis("C")
    a, b = tf.split(layout.conv(x), 2, channels)
    scale = tf.reduce_mean(a, [layout.axis("H"), layout.axis("W")], keepdims=True)
    joined = tf.concat([b * tf.sigmoid(scale), a], channels)
    return tf.nn.avg_pool2d(
        joined * normal(4).reshape(layout.each([1, 4, 1, 1])), 2, 2, "VALID", layout.name
    )


def in_control_flow(layout, x):
    def step(i, y):
        return i + 1, tf.cond(
            i > 0, lambda: layout.norm(layout.conv(y, seed=3)), lambda: layout.conv(y)
        )

    return tf.while_loop(lambda i, _: i < 2, step, (0, layout.conv(x)))[1]


def dilated_and_checked(layout, x):
    x = tf.debugging.check_numerics(layout.conv(x), "")
    x = tf.ensure_shape(x, layout.each([None, 4, 6, 8]))
    return tf.nn.convolution(x, normal(3, 3, 4, 2), 1, "SAME", layout.name, dilations=2)


@pytest.mark.parametrize("network", [resnet, branches, in_control_flow, dilated_and_checked])
def test_one_transpose_is_left_at_each_end(network):
    first = tf.function(lambda x: network(Layout("NCHW"), x), autograph=False)
    traced = TracedFunction(first.get_concrete_function(f32(None, 4, 6, 8)))
    manager = PassManager(Options("nchw-to-nhwc", verify=True))
    assert manager.run(traced.module).changed and not manager.run(traced.module).changed
    nodes = [node for function in traced.module.functions() for node in function.nodes]
    assert b"NCHW" not in {node.attrs.get("data_format") for node in nodes}
    assert [node.op for node in nodes].count("Transpose") == 2

    x = tf.constant(X)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        got = traced.build()(x)
        want = tf.transpose(network(Layout("NHWC"), tf.transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2])
        losses = tf.sin(got), tf.sin(want)
    np.testing.assert_allclose(got, want, 1e-4, 1e-4)
    np.testing.assert_allclose(*(tape.gradient(loss, x) for loss in losses), 1e-3, 1e-3)


def test_the_models_own_transposes_cancel_and_a_mean_swallows_the_last():
    def classify(layout, x):
        features = resnet(layout, tf.transpose(x, ["NHWC".index(letter) for letter in layout.name]))
        return tf.reduce_mean(features, [layout.axis("H"), layout.axis("W")])

    x = X.transpose(0, 2, 3, 1)
    converted = tfx_passes.rewrite(lambda x: classify(Layout("NCHW"), x), "nchw-to-nhwc")
    np.testing.assert_allclose(converted(x), classify(Layout("NHWC"), x), 1e-4, 1e-4)
    assert 'op: "Transpose"' not in str(converted.get_concrete_function(x).graph.as_graph_def())


def test_a_bias_of_unknown_rank_is_declined():
    def fn(x):
        return tf.nn.bias_add(x, STATISTICS[0], "NCHW")

    testing.assert_declines(
        "nchw-to-nhwc", fn, (X,), signature=[tf.TensorSpec(None)], reason="rank"
    )
