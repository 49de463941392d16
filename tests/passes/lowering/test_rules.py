"""What the search cannot show of the lowerings: their precision, and ops without a recipe."""

import math

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla.xla_data_pb2 import DotDimensionNumbers

import tfx_passes
from tests.support import f32, normal
from tfx_passes import testing

raw = tf.raw_ops


def lowered(op, parts, dynamic):
    """The results of ``parts`` after lowering ``op``, and how many nodes were lowered."""
    with tf.Graph().as_default() as graph:
        feed, outputs = {}, []
        for function, arrays in parts:
            shapes = [[None] * min(dynamic, a.ndim) + list(a.shape[dynamic:]) for a in arrays]
            tensors = [
                tf.compat.v1.placeholder(tf.as_dtype(array.dtype), shape)
                for array, shape in zip(arrays, shapes, strict=True)
            ]
            feed |= {tensor.name: array for tensor, array in zip(tensors, arrays, strict=True)}
            outputs.append([tf.identity(result).name for result in function(*tensors)])
    reports = []
    graph_def = tfx_passes.transform_graph_def(
        graph.as_graph_def(add_shapes=True),
        tf.nest.flatten(outputs),
        f"lower-ops{{ops={op}}}",
        on_report=reports.append,
    )
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # It only takes time.
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        return session.run(outputs, feed), reports[0].passes[0].changes.get(f"{op} lowered", 0)


@pytest.mark.parametrize(
    ("op", "low", "high", "rtol", "atol"),
    [
        ("Erf", -6, 6, 1e-6, 0),
        ("Erfc", -6, 9, 2e-5, 0),
        ("Erfinv", -1, 1, 3e-6, 1e-15),
        ("Ndtri", 0, 1, 3e-6, 2e-7),
        ("Lgamma", -20, 1e3, 3e-6, 5e-6),
        ("Digamma", 0.01, 1e3, 3e-6, 1e-6),
        ("BesselI0e", -60, 60, 3e-6, 0),
        ("BesselI1e", -60, 60, 3e-6, 0),
        *((op, -80, 80, 1e-5, 0) for op in ("Sinh", "Cosh", "Asinh", "Expm1", "Softplus", "Atan")),
        *((op, -1, 1, 3e-6, 0) for op in ("Atanh", "Asin", "Acos", "Log1p")),
    ],
)
def test_special_functions_over_their_range_and_at_its_ends(op, low, high, rtol, atol):
    tiny = 10.0 ** np.arange(-30, 0, 0.5)
    x = np.concatenate([np.linspace(low, high, 2001), tiny, -tiny, [math.nan]]).astype(np.float32)
    x = x[~(x < low)]

    def apply(x):
        return [getattr(raw, op)(**{"features" if op == "Softplus" else "x": x})]

    ((got,),), count = lowered(op, [(apply, [x])], 1)
    assert count == 1
    np.testing.assert_allclose(got, apply(x.astype(np.float64))[0], rtol, atol)


def test_int64_division_for_tflite_is_exact():
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-(2**63), 2**63, 4000) >> rng.integers(0, 63, 4000) for _ in range(2))
    x[:4], y[:4] = [2**63 - 1, -(2**63), -(2**63), 2**63 - 1], [1, 3, 1, -7]
    y[y == 0] = 1
    outcome = testing.check(
        None, lambda x, y: (x // y, raw.TruncateDiv(x=x, y=y)), (x, y), target="tflite"
    )
    assert not outcome.ops.keys() & {"FloorDiv", "TruncateDiv"}


def test_the_bits_of_floats():
    x = np.random.default_rng(0).integers(2**23, 0x7F800000, 1000, np.int32).view(np.float32)
    x = np.concatenate([x, -x, np.float32([0, -0.0, 1, math.inf, -math.inf, math.nan])])
    ((got,),), count = lowered("Bitcast", [(lambda x: [tf.bitcast(x, tf.int32)], [x])], 1)
    assert count == 1
    np.testing.assert_array_equal(got, x.view(np.int32))


def test_a_slice_update_clamps_its_start_and_shapes_broadcast():
    def fn(x, update, start):
        shape = tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), tf.shape(update[0]))
        return xla.dynamic_update_slice(x, update, start), shape

    calls = [(normal(3, 4), normal(2, 2), start) for start in ([0, 1], [-1, 9])]
    specs = [f32(None, None), f32(None, 2), tf.TensorSpec([2], tf.int32)]
    outcome = testing.assert_fires("lower-ops", fn, *calls, signature=specs)
    assert not outcome.ops.keys() & {"XlaDynamicUpdateSlice", "BroadcastArgs"}


def test_xla_dots():
    numbers = DotDimensionNumbers(
        lhs_batch_dimensions=[1],
        rhs_batch_dimensions=[2],
        lhs_contracting_dimensions=[2],
        rhs_contracting_dimensions=[0],
    )

    def fn(a, b):
        return [xla.dot_general(a, b, numbers, use_v2=use_v2) for use_v2 in (False, True)]

    a, b = normal(2, 3, 4), normal(4, 5, 3)
    specs = [f32(None, 3, 4), f32(4, None, 3)]
    results = tfx_passes.rewrite(tf.function(fn, input_signature=specs), "lower-ops")(a, b)
    np.testing.assert_allclose(results, tf.function(fn, jit_compile=True)(a, b), 1e-5, 1e-6)


@pytest.mark.parametrize("op", ["BlockLSTM", "BlockLSTMV2", "LSTMBlockCell"])
@pytest.mark.parametrize("peeps", [False, True])
def test_fused_lstms(op, peeps):
    def fn(x, c, h):
        weights = {name: normal(2, seed=n) for n, name in enumerate(("wci", "wcf", "wco"))}
        weights |= {"w": normal(5, 8), "b": normal(8), "cell_clip": 0.7 * peeps}
        given = {"x": x[0]} if op == "LSTMBlockCell" else {"x": x, "seq_len_max": 4}
        return getattr(raw, op)(**given, cs_prev=c, h_prev=h, use_peephole=peeps, **weights)

    call = (normal(4, 3, 3), normal(3, 2), normal(3, 2, seed=1))
    specs = [f32(None, None, 3), f32(None, 2), f32(None, 2)]
    assert op not in testing.assert_fires("lower-ops", fn, call, signature=specs).ops


def on_complex_numbers(a, b):
    z, signal = tf.complex(a, b), tf.signal
    results = [
        tf.exp(z) * tf.math.conj(z) / (2 - tf.square(z[::-1])) - tf.cast(a, z.dtype),
        tf.concat([-z, tf.zeros_like(z)], 1) + tf.reduce_mean(tf.cumsum(z, 1)),
        tf.stack(tf.split(tf.pad(z, [[0, 0], [1, 0], [0, 0]]), 2, 1)),
        tf.where(a > 0, tf.reshape(tf.transpose(z), tf.shape(z)), z),
        *(transform(z) for transform in (signal.fft, signal.ifft, signal.fft2d, signal.ifft2d)),
        *(signal.rfft(a, [length]) for length in (4, 5, 9)),
        signal.rfft2d(a, [4, 5]),
    ]
    real = [tf.abs(z), tf.math.angle(z), tf.cast(z, tf.float32), signal.irfft2d(z, [3, 6])]
    real += [signal.irfft(z, [length]) for length in (4, 7, 14)]
    return real + [part(z) for z in results for part in (tf.math.real, tf.math.imag)]


def test_no_complex_number_is_left_between_real_ends():
    call, specs = (normal(2, 3, 6), normal(2, 3, 6, seed=1)), [f32(None, 3, 6)] * 2
    outcome = testing.check(
        None, on_complex_numbers, call, signature=specs, target="onnx", rtol=1e-4, atol=1e-4
    )
    nodes = [node for function in outcome.module.functions() for node in function.nodes]
    assert not any(value.dtype.is_complex for node in nodes for value in node.outputs)


def test_a_dynamic_slice_clamps_its_start():
    def fn(x, start):
        return xla.dynamic_slice(x, start, np.int64([2, 3]))

    calls = [(normal(3, 4), np.int64(start)) for start in ([0, 1], [-1, 9], [2, 0])]
    specs = [f32(None, None), tf.TensorSpec([2], tf.int64)]
    outcome = testing.assert_fires("lower-ops", fn, *calls, signature=specs)
    assert "XlaDynamicSlice" not in outcome.ops


@pytest.mark.parametrize("align_corners", [False, True])
def test_each_pixel_of_a_much_smaller_image_averages_its_whole_area(align_corners):
    def shrink(x):
        return raw.ResizeArea(images=x, size=[2, 3], align_corners=align_corners)

    testing.assert_fires("lower-ops{ops=ResizeArea}", shrink, (normal(1, 31, 40, 2),), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "fn"),
    [("MatrixDeterminant", tf.linalg.det), ("LogMatrixDeterminant", tf.linalg.slogdet)],
)
def test_determinants(op, fn):
    testing.assert_fires(f"lower-ops{{ops={op}}}", fn, (normal(2, 3, 3),), atol=1e-5)


def test_the_norm_of_zeros_has_the_slope_zero():
    fn = tfx_passes.rewrite(tf.math.reduce_euclidean_norm, "lower-ops{ops=EuclideanNorm}")
    x = tf.Variable([[0.0, 0.0], [3.0, 4.0]])
    with tf.GradientTape() as tape:
        norms = fn(x, 1)
    np.testing.assert_allclose(norms, [0, 5])
    np.testing.assert_allclose(tape.gradient(norms, x), [[0, 0], [0.6, 0.8]])


def test_the_remainder_by_infinity_has_a_slope_of_one():
    remainder, x = (
        tfx_passes.rewrite(lambda x: x % math.inf, "lower-ops{ops=FloorMod}"),
        tf.ones([]),
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = remainder(x)
    assert tape.gradient(y, x) == 1
