"""Programs that a stock consumer gets wrong, each with its right value."""

import math

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from controlflow.tensor_lists.layout import UPDATE_SLICE_DTYPES
from controlflow.tensor_lists.xla_ops import update_slice
from tests.search import trial
from tests.search.case import FEEDS, Case
from tests.support import normal
from tfx_passes.backends import BACKENDS, FILE_BACKENDS

raw, v1, inf, nan = tf.raw_ops, tf.compat.v1, math.inf, math.nan
f32, i32, i64 = (lambda v, t=t: np.array(v, t) for t in (np.float32, np.int32, np.int64))
BOXES, SCORES = f32([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [2, 2, 3, 3]]), f32([0.9, 0.8, 0.7])
FILTER, PIXELS = (
    normal(3, 3, 2, 2),
    f32([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, nan]).reshape(1, 1, 12, 1),
)
BOTH, ALL = "tflite onnx", "tflite onnx xla"


def fibonacci(x, n):
    def step(i, a, b):
        return i + 1, a + b, tf.nn.bias_add(a, tf.zeros(3))

    return tf.while_loop(lambda i, *_: i < n, step, (0, x, x))[2]


def count_up(start):
    return tf.while_loop(lambda t, _: t < start + 3, lambda t, n: (t + 1, n + 1.0), (start, 0.0))[1]


def pooled_prefixes(x):
    def pooled(i):
        return tf.reduce_sum(tf.nn.avg_pool1d(x[None, : i + 1, None], 2, 1, "SAME"))

    return tf.map_fn(pooled, tf.range(4), fn_output_signature=tf.float32)


def finite_pixels(method, **options):
    return lambda x: tf.math.is_finite(tf.image.resize(x, [1, 6], method, **options))[0, 0, :3, 0]


def soft_suppression(boxes, scores, padded=False):
    return raw.NonMaxSuppressionV5(
        boxes=boxes, scores=scores, max_output_size=4, iou_threshold=0.5, score_threshold=0.0,
        soft_nms_sigma=0.5, pad_to_max_output_size=padded,
    )[1]  # fmt: skip


# The targets, the program, its inputs and its value; None stands for what TensorFlow gives.
FAULTS = {
    "a square that overflows, of seven axes": (
        "tflite",
        lambda x: tf.math.reduce_euclidean_norm(x, [2, 6, 1]),
        [f32([1e30] + [1] * 191).reshape(2, 2, 2, 3, 2, 2, 2)],
        None,
    ),
    "a product of eight axes with weights": (
        "tflite",
        lambda x: raw.BatchMatMulV2(x=x, y=f32([[1, 2, 3]])),
        [normal(1, 2, 1, 2, 3, 1, 5, 1)],
        None,
    ),
    "a product of segments whose ids equal its start": (
        "xla",
        lambda x: tf.math.unsorted_segment_prod(x, [1, 1], 2),
        [i32([[2], [3]])],
        [[1], [6]],
    ),
    "a scatter whose indices equal its zeros": (
        "xla",
        lambda x: tf.scatter_nd(i64([[0], [0]]), x, [2, 1]),
        [i64([[1], [3]])],
        [[4], [0]],
    ),
    "a scatter into its own indices": (
        "xla",
        lambda x: tf.tensor_scatter_nd_add(x, x, x + 1),
        [i32([[1], [0]])],
        [[2], [2]],
    ),
    "a row at a position of 16 bits": (
        "onnx",
        lambda x, i: raw.StridedSlice(
            input=x, begin=i, end=np.int16([2]), strides=np.int16([1]), shrink_axis_mask=1
        ),
        [i32([[1, 2], [3, 4]]), np.int16([1])],
        [3, 4],
    ),
    "a square of transposed integers": (
        BOTH,
        lambda x: tf.square(tf.transpose(x, [1, 0, 2])) % 3,
        [i32([[[1, 2]], [[3, 4]]])],
        [[[1, 1], [0, 1]]],
    ),
    "a fraction cast to an integer and on to a bool": (
        BOTH,
        lambda x: tf.cast(tf.cast(x, tf.int32), tf.bool),
        [f32([0.5, 1.5])],
        [False, True],
    ),
    "an integer that is rounded on its way through a float": (
        BOTH,
        lambda x: tf.cast(tf.cast(x, tf.float32), tf.int32),
        [i32([2**24 + 1])],
        [2**24],
    ),
    "a sparse maximum at constant coordinates": (
        "xla",
        lambda x: tf.sparse.reduce_max(tf.SparseTensor([[0, 0], [0, 1], [1, 1]], x, [2, 2]), 0),
        [f32([1, 2, 3])],
        [1, 3],
    ),
    "an empty string": ("tflite", tf.identity, [np.array(b"", object)], None),
    "int16 gathered at a constant place": (
        "tflite",
        lambda x: tf.gather_nd(x, [[1]]),
        [np.int16([5, 7])],
        [7],
    ),
    "a tridiagonal system of unknown sizes": (
        "xla",
        lambda d, b: raw.TridiagonalSolve(diagonals=d[..., 0], rhs=b[..., 0]),
        [f32([[[1, 0], [2, 2], [0, 1]]])[..., None], f32([[[3], [3]]])[..., None]],
        [[[1], [1]]],
    ),
    "an empty constant that widens a result": (
        BOTH,
        lambda x: tf.concat([x[x[:, 0] > 9], tf.zeros([0, 1])], 1),
        [f32([[1, 2]])],
        np.zeros([0, 3]),
    ),
    "an einsum with a scalar": (
        BOTH,
        lambda x: raw.Einsum(inputs=[x, f32([2])], equation=",i->i"),
        [f32(3)],
        [6],
    ),
    "a broadcast constant before a matrix product": (
        "tflite",
        lambda x: tf.reshape(tf.reduce_sum(x) + f32([1, 2, 3]), [1, 3]) @ f32([[1], [2], [3]]) + 1,
        [f32([1, 1])],
        f32([[27]]),
    ),
    "a broadcast of float16": (
        "tflite",
        lambda x: tf.broadcast_to(x, [2, 3]),
        [np.array(2, np.float16)],
        np.full([2, 3], 2, np.float16),
    ),
    "a shape as the result of a branch": (
        BOTH,
        lambda x: tf.cond(
            x[0, 0, 0, 0] > 0, lambda: tf.shape(x)[1] * 2, lambda: tf.shape(x)[1] + 7
        ),
        [np.ones([1, 3, 1, 1], np.float32)],
        6,
    ),
    "the sine of a small number": (BOTH, lambda x: tf.sin(tf.tanh(x)), [f32([0])], [0]),
    "scatter over infinity": (
        ALL,
        lambda x: tf.tensor_scatter_nd_update(x, [[1]], [5.0]),
        [f32([1, -inf, 3])],
        [1, 5, 3],
    ),
    "scatter at repeated indices": (
        ALL,
        lambda x, i: tf.tensor_scatter_nd_update(x, i, [1.0, 2, 3]),
        [f32([7] * 4), i32([[1], [1], [3]])],
        [7, 2, 7, 3],
    ),
    "masked maximum": (
        ALL,
        lambda x: tf.reduce_max(tf.where(x > 0, x, -inf), 1),
        [f32([[-1, -2], [1, -2]])],
        [-inf, 1],
    ),
    "log of a large mask": (
        "tflite",
        lambda x: (x + tf.math.log(tf.eye(40)))[0, :2],
        [f32(1)],
        [1, -inf],
    ),
    "division by a constant zero": ("tflite", lambda x: x / [0.0, 2], [f32([0.5, 1])], [inf, 0.5]),
    "maximum of NaN": (
        ALL,
        lambda x: tf.reduce_max(x, 1),
        [f32([[nan, 1, 2], [1, 2, nan]])],
        [nan, nan],
    ),
    "larger of NaN and a number": (
        "tflite",
        tf.maximum,
        [f32([nan, 1]), f32([1, nan])],
        [nan, nan],
    ),
    "relu6 of a lone NaN": ("xla", tf.nn.relu6, [f32([nan])], [nan]),
    "exp of NaN": ("tflite", tf.exp, [f32([nan, 0])], [nan, 1]),
    "sigmoid of a mask": ("tflite", tf.sigmoid, [f32([-1e30, 0])], [0, 0.5]),
    "rsqrt of zero": ("tflite", tf.math.rsqrt, [f32([0, 4])], [inf, 0.5]),
    "sine of a large angle": (BOTH, tf.sin, [f32([1e9])], [math.sin(1e9)]),
    "infinite product": ("tflite", tf.matmul, [f32([[inf]]), f32([[2]])], [[inf]]),
    "sort of large integers": (
        BOTH,
        tf.sort,
        [i64([2**53 + 1, 2**53 + 3, 2**53 + 2, 5])],
        [5, 2**53 + 1, 2**53 + 2, 2**53 + 3],
    ),
    "comparison of large integers": (
        BOTH,
        tf.less,
        [i64([2**24, 2**40]), i64([2**24 + 1, 2**40 + 1])],
        [True, True],
    ),
    "sum of large integers": (BOTH, tf.reduce_sum, [i64([2**60, 1, 2])], 2**60 + 3),
    "remainder of floats": (ALL, lambda x: x % 7.0, [f32([1e9, 13.5, -1])], [6, 6.5, 6]),
    "loop over timestamps": ("onnx", count_up, [i64(1_700_000_000)], 3),
    "histogram at its edges": (
        ALL,
        lambda x: tf.histogram_fixed_width(x, [0.0, 1.0], 10),
        [f32(np.arange(100) / 100)],
        None,
    ),
    "range of floats": (ALL, lambda end: tf.size(tf.range(0, end, 0.1)), [f32(0.3)], None),
    "soft suppression": (
        ALL,
        soft_suppression,
        [BOXES, SCORES],
        [0.9, 0.7, 0.8 * math.exp(-((9 / 11) ** 2))],
    ),
    "padded soft suppression": (
        ALL,
        lambda b, s: soft_suppression(b, s, True),
        [BOXES, SCORES],
        [0.9, 0.7, 0.8 * math.exp(-((9 / 11) ** 2)), 0],
    ),
    "suppression at no overlap": (
        BOTH,
        lambda b, s: tf.image.non_max_suppression(b, s, 3, 0.0),
        [BOXES, SCORES],
        [0, 2],
    ),
    "transposed convolution with explicit padding": (
        BOTH,
        lambda x: tf.nn.conv2d_transpose(
            x, FILTER, [1, 5, 5, 2], 1, [[0, 0], [2, 0], [0, 2], [0, 0]]
        ),
        [normal(1, 5, 5, 2)],
        None,
    ),
    "transposed convolution with a small kernel": (
        BOTH,
        lambda x: tf.nn.conv2d_transpose(x, FILTER[:1, :1], [1, 6, 6, 2], 2, "SAME"),
        [normal(1, 3, 3, 2)],
        None,
    ),
    "kernel below its stride": (
        "onnx",
        lambda x: tf.nn.conv2d(x, FILTER[:1, :1], 4, "SAME"),
        [normal(1, 8, 8, 2)],
        None,
    ),
    "batched gather on the last axis": (
        BOTH,
        lambda x, i: tf.gather(x, i, axis=-1, batch_dims=1),
        [f32(np.arange(8).reshape(2, 2, 2)), i32([[1], [0]])],
        [[[1], [3]], [[4], [6]]],
    ),
    "batch norm in training": (
        BOTH,
        lambda x: tf.stack(v1.nn.fused_batch_norm(x, [1.0], [0.0], is_training=True)[1:]),
        [f32([1, 2, 3, 6]).reshape(1, 2, 2, 1)],
        [[3], [14 / 3]],
    ),
    "narrow fake quantization": (
        BOTH,
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 6, 3, True),
        [f32([-9, 0.4, 2, 9])],
        [-7 / 6, 0, 7 / 3, 35 / 6],
    ),
    "quantizing to four bits": (
        BOTH,
        lambda x: tf.quantization.quantize_and_dequantize_v2(
            x, -1.0, 1.0, num_bits=4, range_given=True
        ),
        [f32([-9, 0.3, 9])],
        [-8 / 7, 2 / 7, 1],
    ),
    "ignored bad indices": (
        ALL,
        lambda x, i: raw.GatherNd(params=x, indices=i, bad_indices_policy="IGNORE"),
        [f32([1, 2, 3]), i32([[1], [7]])],
        [2, 0],
    ),
    "carry through an op that vanishes": (
        "tflite",
        fibonacci,
        [f32([[1, 2, 3]]), i32(5)],
        [[8, 16, 24]],
    ),
    "pooling a growing prefix": ("xla", pooled_prefixes, [f32([1, 3, 5, 7])], [1, 5, 11, 19]),
    "one NaN in a bicubic resize": (ALL, finite_pixels("bicubic"), [PIXELS], [True] * 3),
    "one NaN in an area resize": (ALL, finite_pixels("area"), [PIXELS], [True] * 3),
    "one NaN in an antialiased resize": (
        ALL,
        finite_pixels("bilinear", antialias=True),
        [PIXELS],
        [True] * 3,
    ),
    "log of what is not finite": (
        "tflite",
        tf.math.log,
        [f32([nan, inf, 3e38, 0, 1])],
        [nan, inf, math.log(3e38), -inf, 0],
    ),
    "a start beside a counter": (
        ALL,
        lambda x: tf.map_fn(lambda i: x[1:, i], tf.range(2), fn_output_signature=tf.float32),
        [f32([[1, 2], [3, 4], [5, 6]])],
        [[3, 5], [4, 6]],
    ),
    "a step beside a size from the data": (
        ALL,
        lambda x: x[::2, : tf.shape(tf.where(x[0] < 2))[0]],
        [f32([[1, 2], [3, 4], [5, 6]])],
        [[1], [5]],
    ),
    "a size from a sort": (
        "xla",
        lambda x: tf.range(tf.math.top_k(x, 2).values[1]),
        [i32([2, 5, 1, 3])],
        [0, 1, 2],
    ),
    "unique rows": (
        "xla",
        lambda x: raw.UniqueV2(x=x, axis=[0])[0],
        [i32([[1, 2], [3, 1], [1, 2]])],
        [[1, 2], [3, 1]],
    ),
    "a mask of one row": (
        "xla",
        lambda x: tf.gather(tf.gather(x, tf.where(x[:, 0] > 0)[:, 0]), [2, 0], axis=1),
        [f32([[1, 2, 3]])],
        [[3, 1]],
    ),
    "a negative seed": (
        ALL,
        lambda seed: tf.random.stateless_uniform([3], seed, 0, 1000, tf.int32),
        [i32([7, -3])],
        None,
    ),
    "the least of no short integers": (
        BOTH,
        lambda x: tf.cast(tf.reduce_min(x[tf.cast(x[0], tf.int32) :]), tf.int32),
        [np.array([1], np.int16)],
        32767,
    ),
    "a slice of nothing": ("tflite", lambda x: tf.concat([x[:0], [7]], 0), [f32([1, 2])], [7]),
    "a slice of all the rest": (
        "onnx",
        lambda x, start: tf.slice(x, start, [-1]),
        [f32([1, 2, 3]), i32([1])],
        [2, 3],
    ),
    "product with zero": (
        "tflite",
        lambda x: tf.shape(x * 0),
        [np.ones([2, 3, 1, 1], np.float32)],
        [2, 3, 1, 1],
    ),
    "NaN times zero": (
        "tflite",
        lambda x: tf.stack([x * 0, tf.zeros_like(x) * x, x * tf.tile([0.0], [3])]),
        [f32([nan, inf, 1])],
        [[nan, nan, 0]] * 3,
    ),
    "NaN minus itself": (
        "tflite",
        lambda x: tf.stack([x - x + x[::-1], -x + x + x[::-1]]),
        [f32([inf, 1])],
        [[nan, inf]] * 2,
    ),
    "NaN times a mask": (
        "xla",
        lambda x, y: x * tf.cast(y > 0, tf.float32),
        [f32([nan, inf, inf, 2, 2]), f32([0, 0, 1, 0, 1])],
        [nan, nan, inf, 0, 2],
    ),
    "exp just short of overflow": ("tflite", tf.exp, [f32([88.5, 89])], [math.exp(88.5), inf]),
    "lgamma at a far pole": (BOTH, tf.math.lgamma, [f32([-3e38, 3])], [inf, math.log(2)]),
    "floor of a quotient of halves": (
        "tflite xla",
        lambda x, y: tf.cast(tf.cast(x, tf.float16) // tf.cast(y, tf.float16), tf.float32),
        [f32([3, 7]), f32([0.3, 2])],
        [10, 3],
    ),
    "relu after a sum with zeros": (
        "tflite",
        lambda x: tf.nn.relu((kept := x[x < 5]) + tf.zeros_like(kept)),
        [f32([-1, 2, 9])],
        [0, 2],
    ),
    "select of halves": (
        "tflite",
        lambda x, y: tf.where(x > y, x, y),
        [np.float16([1, 4]), np.float16([2, 3])],
        [2, 4],
    ),
    "broadcast to six axes": (
        "tflite",
        lambda x: tf.reshape(tf.broadcast_to(x, [2] * 6), [-1]),
        [f32([[1, 2]])],
        [1, 2] * 32,
    ),
    "NaN in one channel of a depthwise gradient": (
        "xla",
        lambda dy: tf.nn.depthwise_conv2d_backprop_input(
            [1, 1, 2, 2], np.ones([1, 2, 2, 1]), dy, [1] * 4, "VALID"
        ),
        [np.array([[[[nan, 3.0]]]])],
        [[[[nan, 3], [nan, 3]]]],
    ),
    "integer blocks into space": (
        "onnx",
        lambda x: tf.batch_to_space(x, [2, 2], [[0, 0], [0, 0]]),
        [i32([1, 2, 3, 4]).reshape(4, 1, 1)],
        [[[1, 2], [3, 4]]],
    ),
    "integer power by a fed exponent": (BOTH, tf.pow, [i64([3, 2]), i64([30, 0])], [3**30, 1]),
    "cross-entropy of one constant class": (
        "tflite",
        lambda x: raw.SoftmaxCrossEntropyWithLogits(features=[[0.5]], labels=x[x < 5][:, None])[0],
        [f32([1, 9])],
        [0],
    ),
    "roots of the largest numbers": (
        "tflite",
        lambda x: tf.stack([tf.sqrt(x) * 1e-19, tf.math.rsqrt(x) * 1e19]),
        [f32([2.56e38, 1e38])],
        [[1.6, 1], [0.625, 1]],
    ),
    "NaN times a zero inside an op": (
        "tflite",
        lambda x: tf.stack([tf.math.xlogy(x, [1.0, 1.0]), raw.TanhGrad(y=x, dy=[0.0, 0.0])]),
        [f32([nan, 1])],
        [[nan, 0]] * 2,
    ),
    "NaN beside a depthwise window": (
        "tflite",
        lambda x: tf.nn.depthwise_conv2d(x, tf.ones([1, 5, 1, 1]), [1] * 4, "VALID")[0, 0, :, 0],
        [PIXELS],
        [15, 20, 25, 30, 35, 40, 45, nan],
    ),
    "NaN beside the window of a single channel": (
        "tflite",
        lambda x: tf.nn.conv2d(x, tf.ones([1, 7, 1, 1]), [1, 2], "SAME")[0, 0, :, 0],
        [PIXELS],
        [15, 28, 42, 56, nan, nan],
    ),
    "quotient by the root of zero": (
        "tflite",
        lambda x, y: y / tf.sqrt(x),
        [f32([0, 4]), f32([1, 1])],
        [inf, 0.5],
    ),
    "integers capped at six": ("tflite", lambda x: tf.minimum(x, 6), [i32([-3, 9])], [-3, 6]),
    "an infinite weight": ("tflite", lambda x: x @ [[inf, 1.0]], [f32([[2]])], [[inf, 2]]),
    "a scalar string": ("tflite", lambda x: tf.equal(x, "tree"), [np.array(b"tree", object)], True),
    "mean of nothing": ("onnx", lambda x: tf.reduce_mean(x[x > 9]), [f32([1, 2])], nan),
    "pooling a volume of -inf": (
        ALL,
        lambda x: tf.nn.max_pool3d(x, 2, 1, "VALID"),
        [np.full([1, 2, 2, 2, 1], -inf, np.float32)],
        None,
    ),
    "top of two zeros": ("xla", lambda x: tf.math.top_k(x).indices, [f32([-0.0, 0])], [0]),
    "unique of close numbers": (
        "xla",
        lambda x: tf.unique(x).idx,
        [f32([1e-30, 0, 1e-30])],
        [0, 1, 0],
    ),
    "a difference of just the tolerance": (
        ALL,
        lambda x: raw.ApproximateEqual(x=x, y=1.0 + 0 * x, tolerance=0.5),
        [f32([1.5, 2])],
        [True, False],
    ),
    "segment sums that wrap around": (
        "onnx",
        lambda x: tf.math.unsorted_segment_sum(x, [0, 0], 1),
        [i32([2**31 - 1, 3])],
        [-(2**31) + 2],
    ),
    "more axes after a transpose": (
        "onnx",
        lambda x: tf.maximum(tf.transpose(x), f32([0, 3]).reshape(2, 1, 1))[..., :1],
        [f32([[1, 2], [4, 5]])],
        [[[1], [2]], [[3], [3]]],
    ),
    "equal work in a branch": (
        "tflite",
        lambda x: tf.stack(
            tf.cond(x[0] > 0, lambda: (tf.tanh(x), tf.tanh(tf.tile(x, [1]))), lambda: (x, -x))
        ),
        [f32([1])],
        [[math.tanh(1)]] * 2,
    ),
    "filling empty rows": (
        "onnx",
        lambda i, v: raw.SparseFillEmptyRows(
            indices=i, values=v, dense_shape=[3, 2], default_value=9.0
        )[1],
        [i64([[2, 0], [0, 1]]), f32([1, 2])],
        [2, 9, 1],
    ),
    "rounding to float16 and back": (
        BOTH,
        lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32),
        [f32([2049, 1e5])],
        [2048, inf],
    ),
    "histogram away from zero": (
        ALL,
        lambda x: tf.histogram_fixed_width(x, [-3.0, 4.0], 100),
        [f32(np.arange(-300, 400) / 100)],
        None,
    ),
    "reshaping a broadcast": (
        "tflite",
        lambda x: tf.reshape(tf.broadcast_to(x, [2, 1, 1, 2]), [2, 2]),
        [f32([[[[1, 2]]]])],
        [[1, 2], [1, 2]],
    ),
    "adding to an infinity": (
        ALL,
        lambda x: tf.tensor_scatter_nd_add(x, [[1], [0]], [2.0, 5]),
        [f32([1, -inf, 3])],
        [6, -inf, 3],
    ),
    "average of NaN": (
        ALL,
        lambda x: tf.nn.avg_pool1d(x, 2, 2, "VALID")[0, :, 0],
        [f32([1, nan, 1, -inf, inf, 1, 1, 3]).reshape(1, 8, 1)],
        [nan, -inf, inf, 2],
    ),
    "quotient by the least integer": (
        BOTH,
        lambda x, y: x // y,
        [i64([1 - 2**63, 7]), i64([-(2**63), -2])],
        [0, -4],
    ),
    "steps through a size from the data": (
        "xla",
        lambda x: x[: tf.shape(tf.where(x < 6))[0]][:-2:2],
        [f32([1, 2, 3, 4, 5, 6, 7])],
        [1, 3],
    ),
    "repeats counted from the data": (
        "xla",
        lambda x: tf.tile(x, [tf.shape(tf.where(x < 3))[0]]),
        [f32([1, 2, 3])],
        [1, 2, 3] * 2,
    ),
    "offsets of sizes from the data": (
        "xla",
        lambda x: raw.ConcatOffset(concat_dim=0, shape=[tf.shape(x[x < 3]), tf.shape(x)])[1],
        [f32([1, 2, 3, 4])],
        [2],
    ),
    "positions in rows counted from the data": (
        "xla",
        lambda x: tf.where(x[: tf.shape(tf.where(x[:, 0] < 5))[0]] > 0)[-2:],
        [f32([[1, 1], [2, 2], [3, 3], [9, 9]])],
        [[2, 0], [2, 1]],
    ),
    "a mask on what a mask has left": (
        "xla",
        lambda x: (lambda y: y[y > 0])(x[x < 15])[-2:],
        [f32(np.arange(16))],
        [13, 14],
    ),
    "the start of each row, of one row": (
        "xla",
        lambda x, n: tf.map_fn(
            lambda i: tf.reduce_sum(x[i, : n[i]]), tf.range(1), fn_output_signature=tf.float32
        ),
        [f32([[[1, 2]]]), i32([1])],
        [3],
    ),
    "powers of a half": (
        "tflite",
        lambda x: tf.stack([x**0.5, x**-0.5]),
        [f32([-inf, 0, -0.0, 4])],
        [[inf, 0, 0, 2], [0, inf, inf, 0.5]],
    ),
    "maximum of nothing": (
        "tflite",
        lambda x, axis: tf.reduce_max(x[x > 9], axis),
        [f32([1, 2]), i32(0)],
        -inf,
    ),
    "writing backwards": (
        "xla",
        lambda x: raw.TensorStridedSliceUpdate(
            input=x, begin=[3], end=[0], strides=[-1], value=x, end_mask=1
        ),
        [f32([1, 2, 3])],
        [3, 2, 1],
    ),
    "a diagonal of a size from the data": (
        "xla",
        lambda x: raw.Einsum(inputs=[x[x < 3]], equation="i->ii"),
        [f32([1, 2, 3])],
        [[1, 0], [0, 2]],
    ),
    "splitting a size from the data": (
        "xla",
        lambda x: tf.split(x[x < 5], 2)[1],
        [f32([1, 2, 3, 4, 5, 6])],
        [3, 4],
    ),
    "empty in a narrow type": (
        "tflite",
        lambda shape: raw.Empty(shape=shape, dtype=tf.uint16, init=True),
        [i32([2])],
        [0, 0],
    ),
    "an ellipsis of fewer axes": (
        "onnx",
        lambda x, y: raw.Einsum(inputs=[x, y], equation="...ij,...j->...i"),
        [f32([[1], [2]]), f32([[3], [4]])],
        [[3, 6], [4, 8]],
    ),
    "minimum of two infinities": (
        ALL,
        lambda x: tf.tensor_scatter_nd_min(x, [[0], [1], [1]], x),
        [f32([inf, 3, 2])],
        [inf, 2, 2],
    ),
    "a large diagonal with an infinity": (
        "onnx",
        lambda x: raw.Diag(diagonal=x)[0, :2],
        [f32([inf, *[1] * 39])],
        [inf, 0],
    ),
    "a quotient that float16 rounds to a whole number": (
        ALL,
        lambda x, y: tf.stack([x // y, tf.floor(x / y), tf.truncatediv(x, y)]),
        [np.float16([41.44]), np.float16([0.882])],
        [[47]] * 3,
    ),
    "an update of a slice whose size only the runtime works out": (
        "onnx",
        lambda x, i: raw.TensorStridedSliceUpdate(
            input=x,
            begin=[0, 0, i],
            end=[0, 2, 0],
            strides=[1, 3, -1],
            value=-x[0, :1],
            begin_mask=6,
            shrink_axis_mask=1,
            end_mask=4,
        ),
        [f32([[[1], [2]]]), i32(0)],
        [[[-1], [2]]],
    ),
    "GELU of a broadcast": (
        "tflite",
        lambda x: tf.nn.gelu(tf.broadcast_to(x, [2, 2])),
        [f32([[0, 1]])],
        [[0, 0.8413447]] * 2,
    ),
    "ragged ranges that end before they start": (
        "onnx",
        lambda x, y: raw.RaggedRange(starts=x, limits=y, deltas=i64(2)).rt_nested_splits,
        [i64([2, 2]), i64([3, 1])],
        [0, 1, 1],
    ),
}
# Programs whose first inputs are fine, and whose second make TensorFlow raise.
ERRORS = {
    "a singular matrix": (tf.linalg.inv, [f32([[2, 0], [0, 4]])], [f32([[1, 2], [2, 4]])]),
    "a negative index": (tf.gather, [f32([1, 2]), i32([1])], [f32([1, 2]), i32([-1])]),
    "a check for NaN": (lambda x: tf.debugging.check_numerics(x, "x"), [f32([1])], [f32([nan])]),
}


def case_of(name, function, *feeds):
    # Sizes are unknown, but for the channels of images, and in XLA's case of constant prefixes.
    shapes = [
        [None] * (a.ndim - 1) + list(a.shape[-1:]) if a.ndim == 4 else a.shape for a in feeds[0]
    ]
    specs = [
        tf.TensorSpec(shape, tf.as_dtype(a.dtype))
        for shape, a in zip(shapes, feeds[0], strict=True)
    ]
    feeds = [*feeds, *[feeds[0]] * (FEEDS - len(feeds))]
    case = Case(name, lambda *x: [function(*x)], specs, feeds, must_fail=True)
    assert case.is_valid(), name
    return case


def verdicts_on(target, cases):
    found = trial.try_each(lambda some: trial.try_together(trial.ROUTES[target], some), cases)
    return {case.text: verdict for case, verdict in zip(cases, found, strict=True)}


@pytest.mark.parametrize("target", [*ALL.split(), *FILE_BACKENDS])
def test_each_has_its_right_value(target):
    """A file of ``convert`` is held to the cases of its target."""
    cases = []
    for name, (targets, function, feed, value) in FAULTS.items():
        if target.lstrip(".") in targets.split():
            cases.append(case_of(name, function, feed))
            (expected,) = cases[-1].expected[0]
            if value is not None:
                assert not cases[-1].difference(expected, np.array(value, expected.dtype)), name
    groups = (cases[start : start + 6] for start in range(0, len(cases), 6))
    verdicts = {name: v for group in groups for name, v in verdicts_on(target, group).items()}
    assert verdicts == dict.fromkeys(verdicts, trial.OK)


@pytest.mark.parametrize("target", [*BOTH.split(), *FILE_BACKENDS])
def test_what_raises_in_tensorflow_raises_in_the_consumer(target):
    cases = [case_of(name, *entry) for name, entry in ERRORS.items()]
    assert all(case.failing_feeds for case in cases)
    assert verdicts_on(target, cases) == dict.fromkeys(ERRORS, trial.OK)


@pytest.mark.parametrize("target", ALL.split())
def test_windows_on_a_volume_start_at_its_first_entry(target):
    """Without oneDNN, TensorFlow's own kernels start at the second."""

    def skipping(x):
        strides, kernel = [1, 3, 1, 1, 1], np.ones([1] * 5, np.float32)
        pools = (pool(x, 1, strides, "SAME") for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d))
        return tf.reshape([tf.nn.conv3d(x, kernel, strides, "SAME"), *pools], [3])

    case = case_of("", skipping, [f32([5, 6, 7]).reshape(1, 3, 1, 1, 1)])
    case.expected = [[f32([5, 5, 5])]] * FEEDS
    assert trial.try_together(BACKENDS[target], [case]) == [trial.OK]


def test_xla_refuses_a_reshape_by_a_count_from_the_data():
    def rows(x):
        return tf.reshape(x, [tf.shape(tf.where(x < 3))[0], -1])

    with pytest.raises(tfx_passes.RefusedError, match=r"Reshape.*depends on the data"):
        tfx_passes.rewrite(rows, target="xla")(tf.constant([1.0, 2, 3, 4]))


def test_the_search_sees_the_faults_of_a_stock_consumer():
    names = ("scatter over infinity", "masked maximum", "carry through an op that vanishes")
    cases = [case_of(name, *FAULTS[name][1:3]) for name in names]
    verdicts = trial.try_together(BACKENDS["tflite"], cases, transforms=False)
    assert [verdict.partition(":")[0] for verdict in verdicts] == [trial.WRONG] * 3


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (
            lambda x: tf.strings.as_string(x, precision=2),
            f32([1.5]),
            "AsString.*ignores the format",
        ),
        (tf.unique, np.ones(3), "Unique.*float64"),
        (lambda x: tf.math.top_k(x, 2).values, np.ones(3), "TopKV2.*float64.*double-to-float"),
    ],
)
def test_onnx_refuses_what_it_would_get_wrong(function, x, reason):
    with pytest.raises(tfx_passes.RefusedError, match=reason):
        tfx_passes.rewrite(function, target="onnx")(tf.constant(x))


@pytest.mark.parametrize(
    ("target", "x"), [("onnx", np.ones(3, np.complex64)), ("xla", np.array([b"a"], object))]
)
def test_an_input_that_the_consumer_cannot_take_is_refused_even_if_unused(target, x):
    (verdict,) = trial.try_together(BACKENDS[target], [case_of("", tf.shape, [x])])
    assert verdict.startswith(trial.REFUSED) and "Placeholder" in verdict


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (tf.nn.softplus, [0.5, 1 / (1 + math.exp(-3))]),
        (tf.asinh, [1, 10**-0.5]),
        (tf.math.erfc, [-2 / math.sqrt(math.pi), -2 / math.sqrt(math.pi) * math.exp(-9)]),
        (lambda x: tf.math.lgamma(x + 1), [-np.euler_gamma, 11 / 6 - np.euler_gamma]),
    ],
)
def test_a_lowered_op_has_the_slope_of_the_original(function, slopes):
    x = tf.constant([0.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tfx_passes.rewrite(function, target="tflite")(x)
    np.testing.assert_allclose(tape.gradient(y, x), slopes, 1e-4, 1e-6)


@pytest.mark.parametrize("dtype", UPDATE_SLICE_DTYPES, ids=repr)
def test_tflite_writes_a_row_with_its_own_op(dtype):
    """Lowered, the write would take three passes over the whole buffer."""
    entries = {"f": [nan, inf, -inf, 1.5], "i": [2**30 + 1, -7, 0, 3], "b": [1, 0, 0, 1]}
    pool = np.array(entries[np.dtype(dtype.as_numpy_dtype).kind], dtype.as_numpy_dtype)
    cases = []
    for rank, index in zip(range(1, 7), [0, 2, -1, 9, 1, 2], strict=True):
        rows, row = (
            np.resize(pool, [3] + [2] * (rank - 1)),
            np.resize(pool[::-1], [1] + [2] * (rank - 1)),
        )
        start = i32([index] + [0] * (rank - 1))
        cases.append(case_of(f"rank {rank}", update_slice, [rows, row, start]))

    def keeps_the_op(module):
        # At rank 4, `case_of` leaves the number of rows unknown.
        assert [node.op for node in module.graph.nodes].count("XlaDynamicUpdateSlice") == 5

    assert trial.try_together(BACKENDS["tflite"], cases, watch=keeps_the_op) == [trial.OK] * 6


def test_a_file_updates_any_slice_with_its_own_op():
    rows, shapes = normal(4, 3, 5), [(2, 3, 5), (4, 1, 5), (3, 2, 2), (4, 3, 5)]
    starts = [i32([1, 0, 0]), i32([0, 9, 0]), i32([-1, 1, 2]), i32([1, 1, 1])]
    pairs = zip(shapes, starts, strict=True)
    cases = [case_of(str(s), update_slice, [rows, normal(*s, seed=1), i]) for s, i in pairs]

    def keeps_the_op(module):
        assert [node.op for node in module.graph.nodes].count("XlaDynamicUpdateSlice") == 4

    assert trial.try_together(FILE_BACKENDS[".tflite"], cases, watch=keeps_the_op) == [trial.OK] * 4
