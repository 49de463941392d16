from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import both_endings, opened
from tfx_passes import testing
from tfx_passes.passes.quantization.uniform import CHANNELS_LAST, limits_of

PASS = "compose-quantized-ops"
RNG = np.random.default_rng(0)


def int8(*shape):
    return RNG.integers(-128, 128, shape, np.int8)


ROWS, IMAGES = int8(40, 8), int8(2, 6, 8, 4)
MATRIX, FILTER, DEPTHWISE = int8(8, 6), int8(3, 2, 4, 6), int8(3, 3, 4, 2)
SCALES, BIAS = np.float32(RNG.uniform(1e-3, 4e-3, 6)), np.int32(RNG.integers(-9000, 9000, 6))


def wide(x, zero=0, dtype=tf.int32):
    return tf.cast(tf.cast(x, tf.int32) - zero, dtype)


def real(x):
    return tf.cast(x, tf.float32)


def narrow(y, scale=0.002, zero=5, low=-128):
    return tf.cast(tf.clip_by_value(tf.round(real(y) * scale) + zero, low, 127), tf.int8)


def product(x):
    return wide(x, 3) @ wide(MATRIX)


def fixed_point(x):
    y = tf.bitwise.right_shift(tf.cast(product(x) + BIAS, tf.int64) * 1234567 + 2**28, 29)
    return tf.cast(tf.clip_by_value(y - 7, -128, 127), tf.int8)


def from_real_values(x):
    y = (wide(x, -4, tf.float32) * 0.02) @ (real(MATRIX) * SCALES)
    return tf.cast(tf.round(tf.clip_by_value(tf.nn.relu(y) / 0.013 - 128, -128, 127)), tf.int8)


FORMS = {
    "product": (lambda x: narrow(product(x)), ROWS),
    "by channel, with a bias": (lambda x: narrow(product(x) + BIAS, SCALES, low=5), ROWS),
    "transposed weights with zero points": (
        lambda x: narrow(tf.matmul(wide(x), wide(MATRIX.T, BIAS[:, None] % 9), transpose_b=True)),
        ROWS,
    ),
    "two activations": (lambda x: narrow(tf.matmul(wide(x, 1), wide(x), transpose_a=True)), ROWS),
    "fixed point": (fixed_point, ROWS),
    "from real values": (from_real_values, ROWS),
    "convolution": (
        lambda x: narrow(tf.nn.conv2d(wide(x, 9), wide(FILTER), [2, 1], "SAME") + BIAS, SCALES),
        IMAGES,
    ),
    "dilated, with explicit padding": (
        lambda x: narrow(
            tf.nn.conv2d(
                wide(x, 9, tf.float32), real(FILTER), 1, [[0, 0], [2, 1], [0, 3], [0, 0]],
                dilations=[1, 2],
            )
        ),
        IMAGES,
    ),
    "depthwise": (
        lambda x: narrow(
            tf.nn.depthwise_conv2d(
                wide(x, -9, tf.float32), real(DEPTHWISE) * SCALES[:4, None], [1] * 4, "SAME"
            ),
            1.0,
        ),
        IMAGES,
    ),
    "average": (lambda x: narrow(tf.nn.avg_pool2d(real(x) - 2, 2, 2, "SAME"), 1.37), IMAGES),
    "maximum": (lambda x: narrow(tf.nn.max_pool2d(wide(x, 2), 3, 2, "SAME"), 0.713), IMAGES),
}  # fmt: skip


def applied(function, x, passes):
    """The result, the ops and the reports."""
    reports = []
    rewritten = tfx_passes.rewrite(function, passes, on_report=reports.append)
    graph = rewritten.get_concrete_function(x).graph.as_graph_def()
    ops = Counter(node.op for f in graph.library.function for node in f.node_def)
    return rewritten(x).numpy().astype(int), ops, reports[0].passes


@pytest.mark.parametrize("form", FORMS)
def test_it_composes_and_dequantize_undoes_it(form):
    function, x = FORMS[form][0], tf.constant(FORMS[form][1])
    want = function(x).numpy()
    got, ops, (first, second) = applied(function, x, [PASS, PASS])
    assert (first.changes, first.declined, second.changed) == ({"ops composed": 1}, [], False)
    assert ops["UniformRequantize"] == 1 and not ops.keys() & {"MatMul", "Conv2D", "Round"}
    assert want.std() > 10 and np.abs(got - want).max() <= 1 and np.mean(got != want) < 0.02
    back, ops, _ = applied(function, x, [PASS, "dequantize"])
    assert not any(op.startswith("Uniform") or op == "Bitcast" for op in ops)
    np.testing.assert_array_equal(back, got)
    again, ops, _ = applied(function, x, [PASS, "dequantize", PASS])
    assert ops["UniformRequantize"] == 1
    np.testing.assert_array_equal(again, got)


def clipped(y):
    return tf.cast(tf.clip_by_value(y, -128, 127), tf.int8)


NEAR_MISSES = {
    "is truncated": lambda x: clipped(real(product(x)) * 0.002),
    "rounds down": lambda x: clipped(tf.floor(real(product(x)) * 0.002)),
    "may wrap around": lambda x: tf.cast(wide(tf.round(real(product(x)) * 0.002)), tf.int8),
    "is not positive": lambda x: narrow(product(x), -0.002),
    "another axis": lambda x: narrow(product(x), np.linspace(1, 2, 40, dtype="f")[:, None] / 999),
    "bias is not a whole": lambda x: narrow(real(product(x)) + 0.3),
    "zero point differs": lambda x: narrow(wide(x, np.arange(8)) @ wide(MATRIX)),
    "is not constant": lambda x: narrow(product(x), real(x[0, 0]) / 1e5),
    "is not int8": lambda x: narrow(real(x) @ (MATRIX / np.float32(3))),
    "uint8": lambda x: tf.cast(tf.clip_by_value(product(x), 0, 255), tf.uint8),
    "only matrices": lambda x: narrow(wide(x[None]) @ wide(MATRIX)),
    "averages fewer": lambda x: narrow(tf.nn.avg_pool2d(real(x[None, ..., None]), 3, 1, "SAME"), 1),
}  # fmt: skip


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_a_near_miss_is_declined(reason):
    function, x = NEAR_MISSES[reason], tf.constant(ROWS)
    got, _, (report,) = applied(function, x, PASS)
    assert not report.changed and [reason in item.reason for item in report.declined] == [True]
    np.testing.assert_array_equal(got, function(x))


@pytest.mark.parametrize("is_by_channel", [False, True])
def test_ops_that_rescale_by_themselves_are_spelled_out_exactly(is_by_channel):
    def convolve(x):
        scales, zeros = (SCALES, BIAS % 7) if is_by_channel else (0.003, 4)
        y = tf.raw_ops.UniformQuantizedConvolution(
            lhs=tf.bitcast(x, tf.qint8), rhs=tf.constant(FILTER, tf.qint8), lhs_scales=0.7,
            lhs_zero_points=-3, rhs_scales=scales, rhs_zero_points=zeros, output_scales=0.011,
            output_zero_points=9, Tout=tf.qint32, padding="SAME",
            dimension_numbers=CHANNELS_LAST.SerializeToString(),
            rhs_quantization_axis=3 if is_by_channel else -1,
            **limits_of("lhs"), **limits_of("rhs"), **limits_of("output", -9000, 9000),
        )  # fmt: skip
        return tf.bitcast(y, tf.int32)

    result = testing.assert_fires("dequantize", convolve, [IMAGES])
    assert result.report.passes[0].changes == {"ops spelled out": 1}


@both_endings
def test_a_composed_model_converts(tmp_path, ending):
    function, x = FORMS["convolution"]
    served = tf.function(lambda x: {"y": function(x)}, [tf.TensorSpec(x.shape, tf.int8, "x")])
    tfx_passes.convert(served, tmp_path / f"m{ending}", PASS, check=False)
    composed = applied(function, tf.constant(x), PASS)[0]
    np.testing.assert_array_equal(opened(tmp_path / f"m{ending}")(x=x)["y"], composed)
