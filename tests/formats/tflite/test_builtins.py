"""Each builtin that we read gives what it gives in LiteRT."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tests.converting.support import assert_close, ops_in
from tests.formats.tflite.support import Fed, State, in_litert, one_op, read_back, stock_file
from tests.support import normal
from tfx_passes.backends.legality.table import IS_OLDER
from tfx_passes.backends.tflite.runtime import LITERT_ON_FILE
from tfx_passes.formats.tflite.table import READERS

raw, nn, math = tf.raw_ops, tf.nn, tf.math
FEED = {
    "x": normal(2, 4, 4, 4),
    "m": normal(3, 4),
    "i": np.int32([2, 0, 1]),
    "n": np.array(2, np.int32),
}
BOXES = np.float32([[0, 0, 2, 2], [0, 0, 2, 2.2], [3, 3, 4, 4]])
# For each builtin, a call of which the stock converter makes it.
CALLS = {
    "ABS": lambda x, m, i, n: abs(m),
    "ADD": lambda x, m, i, n: nn.relu6(m + m[0]),
    "ADD_N": lambda x, m, i, n: tf.add_n([m, tf.sin(m), tf.cos(m)]),
    "ARG_MAX": lambda x, m, i, n: tf.argmax(m, 1),
    "ARG_MIN": lambda x, m, i, n: tf.argmin(m, 0, tf.int32),
    "ATAN2": lambda x, m, i, n: tf.atan2(m, m * m),
    "AVERAGE_POOL_2D": lambda x, m, i, n: nn.avg_pool2d(x, [3, 2], [1, 2], "SAME"),
    "BATCH_MATMUL": lambda x, m, i, n: tf.matmul(x, tf.exp(x), adjoint_a=True),
    "BATCH_TO_SPACE_ND": lambda x, m, i, n: tf.batch_to_space(x, [2, 1], [[1, 0], [0, 1]]),
    "BITCAST": lambda x, m, i, n: tf.bitcast(m, tf.int32),
    "BITWISE_XOR": lambda x, m, i, n: tf.bitwise.bitwise_xor(i, n),
    "BROADCAST_ARGS": lambda x, m, i, n: tf.broadcast_dynamic_shape(i, i[:1] - 1),
    "BROADCAST_TO": lambda x, m, i, n: tf.broadcast_to(m, [n, 3, 4]),
    "BUCKETIZE": lambda x, m, i, n: raw.Bucketize(input=m, boundaries=[-1.0, 0.5]),
    "CAST": lambda x, m, i, n: tf.cast(m * 3, tf.int64),
    "CEIL": lambda x, m, i, n: math.ceil(m),
    "COMPLEX_ABS": lambda x, m, i, n: abs(tf.signal.rfft2d(x)),
    "CONCATENATION": lambda x, m, i, n: tf.concat([m, m], -1),
    "CONV_2D": lambda x, m, i, n: nn.relu(nn.conv2d(x, normal(2, 3, 2, 6), [2, 1], "SAME") + 1),
    "CONV_3D": lambda x, m, i, n: nn.conv3d(x[None], normal(2, 1, 3, 4, 2), [1] * 5, "SAME"),
    "CONV_3D_TRANSPOSE": lambda x, m, i, n: nn.conv3d_transpose(
        x[None], normal(2, 1, 3, 2, 4), [1, 4, 4, 8, 2], [2, 1, 2], "SAME"
    ),
    "COS": lambda x, m, i, n: tf.cos(m),
    "CUMSUM": lambda x, m, i, n: tf.cumsum(m, 1, exclusive=True, reverse=True),
    "DEPTHWISE_CONV_2D": lambda x, m, i, n: tf.concat(
        [
            nn.depthwise_conv2d(x, normal(2, 3, 4, 2), [1] * 4, "SAME", dilations=rates)
            for rates in (None, [2, 1])
        ],
        0,
    ),
    "DEPTH_TO_SPACE": lambda x, m, i, n: nn.depth_to_space(x, 2),
    "DIV": lambda x, m, i, n: m / m[0] + tf.cast(tf.truncatediv(-i, n), tf.float32)[:, None],
    "ELU": lambda x, m, i, n: nn.elu(m),
    "EQUAL": lambda x, m, i, n: i == n,
    "EXP": lambda x, m, i, n: tf.exp(m),
    "EXPAND_DIMS": lambda x, m, i, n: tf.expand_dims(m, n),
    "FILL": lambda x, m, i, n: tf.fill([n, 2], m[0, 0]),
    "FLOOR": lambda x, m, i, n: tf.floor(m),
    "FLOOR_DIV": lambda x, m, i, n: -i // n,
    "FLOOR_MOD": lambda x, m, i, n: -i % n,
    "FULLY_CONNECTED": lambda x, m, i, n: tf.tanh(m @ normal(4, 5) + normal(5)),
    "GATHER": lambda x, m, i, n: tf.gather(m, i[:, None], batch_dims=1),
    "GATHER_ND": lambda x, m, i, n: tf.gather_nd(m, i[:2]),
    "GREATER": lambda x, m, i, n: i > n,
    "GREATER_EQUAL": lambda x, m, i, n: i >= n,
    "HARD_SWISH": lambda x, m, i, n: m * nn.relu6(m + 3) * (1 / 6),
    "IMAG": lambda x, m, i, n: math.imag(tf.signal.rfft2d(x)),
    "L2_NORMALIZATION": lambda x, m, i, n: math.l2_normalize(m, -1),
    "LEAKY_RELU": lambda x, m, i, n: nn.leaky_relu(m, 0.3),
    "LESS": lambda x, m, i, n: i < n,
    "LESS_EQUAL": lambda x, m, i, n: i <= n - 1,
    "LOCAL_RESPONSE_NORMALIZATION": lambda x, m, i, n: nn.lrn(x, 1, 2.0, 0.3, 0.6),
    "LOG": lambda x, m, i, n: math.log(abs(m)),
    "LOGICAL_AND": lambda x, m, i, n: (m > 0) & (m < 1),
    "LOGICAL_NOT": lambda x, m, i, n: ~tf.cast(i, tf.bool),
    "LOGICAL_OR": lambda x, m, i, n: (m > 1) | (m < 0),
    "LOGISTIC": lambda x, m, i, n: tf.sigmoid(m),
    "LOG_SOFTMAX": lambda x, m, i, n: nn.log_softmax(m),
    "MATRIX_DIAG": lambda x, m, i, n: raw.MatrixDiag(diagonal=m),
    "MATRIX_SET_DIAG": lambda x, m, i, n: raw.MatrixSetDiag(input=x, diagonal=x[..., 0]),
    "MAXIMUM": lambda x, m, i, n: tf.maximum(m, m[0]),
    "MAX_POOL_2D": lambda x, m, i, n: nn.max_pool2d(x, [2, 3], [2, 1], "VALID"),
    "MEAN": lambda x, m, i, n: tf.reduce_mean(x, [1, -1], keepdims=True),
    "MINIMUM": lambda x, m, i, n: tf.minimum(m, m[0]),
    "MIRROR_PAD": lambda x, m, i, n: tf.pad(m, [[1, 2], [0, 1]], "SYMMETRIC"),
    "MUL": lambda x, m, i, n: m * m[0],
    "NEG": lambda x, m, i, n: -m,
    "NON_MAX_SUPPRESSION_V4": lambda x, m, i, n: raw.NonMaxSuppressionV4(
        boxes=BOXES, scores=m[:, 0], max_output_size=3, iou_threshold=0.5, score_threshold=-9,
        pad_to_max_output_size=True,
    )[0],
    "NON_MAX_SUPPRESSION_V5": lambda x, m, i, n: raw.NonMaxSuppressionV5(
        boxes=BOXES, scores=abs(m[:, 0]), max_output_size=3, iou_threshold=1, score_threshold=0,
        soft_nms_sigma=0.5, pad_to_max_output_size=True,
    )[1],
    "NOT_EQUAL": lambda x, m, i, n: i != n,
    "ONE_HOT": lambda x, m, i, n: tf.one_hot(i, 4, 2.0, -1.0, 0),
    "PACK": lambda x, m, i, n: tf.stack([m, -m], 1),
    "PAD": lambda x, m, i, n: tf.pad(m, [[1, 0], [2, 1]]),
    "PADV2": lambda x, m, i, n: tf.pad(m, [[1, 0], [2, 1]], constant_values=3),
    "POW": lambda x, m, i, n: abs(m) ** m,
    "RANGE": lambda x, m, i, n: tf.range(n, 9, 3),
    "REAL": lambda x, m, i, n: math.real(tf.signal.rfft2d(x)),
    "REDUCE_ALL": lambda x, m, i, n: tf.reduce_all(m > -1, 1),
    "REDUCE_ANY": lambda x, m, i, n: tf.reduce_any(m > 1, 1),
    "REDUCE_MAX": lambda x, m, i, n: tf.reduce_max(m, 0),
    "REDUCE_MIN": lambda x, m, i, n: tf.reduce_min(m),
    "REDUCE_PROD": lambda x, m, i, n: tf.reduce_prod(m, 1),
    "RELU": lambda x, m, i, n: nn.relu(m),
    "RELU6": lambda x, m, i, n: nn.relu6(tf.exp(m)),
    "RELU_N1_TO_1": lambda x, m, i, n: tf.maximum(tf.minimum(x, 1.0), -1.0),
    "RESHAPE": lambda x, m, i, n: tf.reshape(m, [n, -1]),
    "RESIZE_BILINEAR": lambda x, m, i, n: tf.image.resize(x, [7, 3]),
    "RESIZE_NEAREST_NEIGHBOR": lambda x, m, i, n: tf.image.resize(x, [7, 3], "nearest"),
    "REVERSE_SEQUENCE": lambda x, m, i, n: tf.reverse_sequence(m, i + 1, 1, 0),
    "REVERSE_V2": lambda x, m, i, n: tf.reverse(m, [1]),
    "RFFT2D": lambda x, m, i, n: tf.signal.rfft2d(x, [2, 8]),
    "RIGHT_SHIFT": lambda x, m, i, n: tf.bitwise.right_shift(i * -9, n),
    "ROUND": lambda x, m, i, n: tf.round(tf.cast(i, tf.float32) + 0.5),
    "RSQRT": lambda x, m, i, n: math.rsqrt(abs(m)),
    "SCATTER_ND": lambda x, m, i, n: tf.scatter_nd(i[:, None], m, [5, 4]),
    "SEGMENT_SUM": lambda x, m, i, n: math.segment_sum(m, [0, 0, 1]),
    "SELECT": lambda x, m, i, n: raw.Select(condition=i > 0, x=m, y=-m),
    "SELECT_V2": lambda x, m, i, n: tf.where(m[0] > 0, x, x[0, 0]),
    "SHAPE": lambda x, m, i, n: tf.shape(tf.range(n), tf.int64),
    "SIGN": lambda x, m, i, n: tf.sign(m),
    "SIN": lambda x, m, i, n: tf.sin(m),
    "SLICE": lambda x, m, i, n: tf.slice(m, [1, n], [-1, 1]),
    "SOFTMAX": lambda x, m, i, n: nn.softmax(m),
    "SPACE_TO_BATCH_ND": lambda x, m, i, n: tf.space_to_batch(x, [2, 1], [[1, 1], [0, 1]]),
    "SPACE_TO_DEPTH": lambda x, m, i, n: nn.space_to_depth(x, 2),
    "SPARSE_TO_DENSE": lambda x, m, i, n: raw.SparseToDense(
        sparse_indices=i, output_shape=[5], sparse_values=m[:, 0], default_value=7,
        validate_indices=False,
    ),
    "SPLIT": lambda x, m, i, n: tf.split(m, 2, 1)[1],
    "SPLIT_V": lambda x, m, i, n: tf.split(m, [1, -1], 1)[1],
    "SQRT": lambda x, m, i, n: tf.sqrt(abs(m)),
    "SQUARE": lambda x, m, i, n: tf.square(m),
    "SQUARED_DIFFERENCE": lambda x, m, i, n: math.squared_difference(m, m[0]),
    "SQUEEZE": lambda x, m, i, n: tf.squeeze(x[:n, :1, :n], 1),
    "STRIDED_SLICE": lambda x, m, i, n: x[1, ::-2, ..., 1:],
    "SUB": lambda x, m, i, n: m - m[0],
    "SUM": lambda x, m, i, n: tf.reduce_sum(x, [0, 2]),
    "TANH": lambda x, m, i, n: tf.tanh(m),
    "TILE": lambda x, m, i, n: tf.tile(m, [n, 2]),
    "TOPK_V2": lambda x, m, i, n: math.top_k(m, n).indices,
    "TRANSPOSE": lambda x, m, i, n: tf.transpose(x, [2, 0, 3, 1]),
    "TRANSPOSE_CONV": lambda x, m, i, n: nn.relu(
        nn.conv2d_transpose(x, normal(3, 2, 5, 4), [2, 8, 4, 5], [2, 1]) + normal(5)
    ),
    "UNIQUE": lambda x, m, i, n: tf.unique(i // 2).idx,
    "UNPACK": lambda x, m, i, n: tf.unstack(m, axis=1)[2],
    "UNSORTED_SEGMENT_MAX": lambda x, m, i, n: math.unsorted_segment_max(m, i // 2, n),
    "UNSORTED_SEGMENT_MIN": lambda x, m, i, n: math.unsorted_segment_min(m, i // 2, n),
    "UNSORTED_SEGMENT_PROD": lambda x, m, i, n: math.unsorted_segment_prod(m, i // 2, n),
    "UNSORTED_SEGMENT_SUM": lambda x, m, i, n: math.unsorted_segment_sum(m, i // 2, n),
    "WHERE": lambda x, m, i, n: tf.where(m > 0),
    "ZEROS_LIKE": lambda x, m, i, n: tf.zeros_like(m[:n]),
}  # fmt: skip


def test_the_ops_of_the_stock_converter(tmp_path):
    specs = [tf.TensorSpec(array.shape, array.dtype, name) for name, array in FEED.items()]

    def everything(*inputs):
        return {kind: call(*inputs) for kind, call in CALLS.items()}

    file = stock_file(tmp_path / "m.tflite", everything, specs)
    assert CALLS.keys() - ops_in(file).keys() <= ({"BROADCAST_TO"} if IS_OLDER else set())
    want, got = in_litert(file)(FEED), read_back(file)(FEED)
    for kind in CALLS:
        np.testing.assert_allclose(got[kind], want[kind], 1e-4, 1e-5, err_msg=kind, strict=True)


def test_draws_keep_their_distributions(tmp_path):
    def draws(logits):
        return {
            "RANDOM_UNIFORM": tf.random.uniform([4000]),
            "RANDOM_STANDARD_NORMAL": tf.random.normal([4000]),
            "MULTINOMIAL": tf.random.categorical(logits, 4000),
        }

    file = stock_file(tmp_path / "m.tflite", draws, [tf.TensorSpec([1, 2], name="logits")])
    got = read_back(file)({"logits": np.log(np.float32([[1, 4]]))})
    assert got.keys() <= ops_in(file).keys()
    found = [(got[kind].mean(), got[kind].std()) for kind in sorted(got)]
    np.testing.assert_allclose(found, [(0.8, 0.4), (0, 1), (0.5, 12**-0.5)], atol=0.1)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def lstm_weights(units, inputs, outputs, is_full):
    """With everything optional, or else with as little as can be."""
    gates = [is_full, True, True, True]
    rng = np.random.default_rng(units + is_full)

    def some(*shape, present=True):
        return rng.normal(size=shape).astype(np.float32) if present else None

    return [
        *(some(units, inputs, present=gate) for gate in gates),
        *(some(units, outputs, present=gate) for gate in gates),
        *(some(units, present=is_full) for _ in range(3)),
        *(some(units, present=gate) for gate in gates),
        some(outputs, units, present=is_full),
        some(outputs, present=is_full),
    ]


FULL, SPARE = lstm_weights(4, 3, 5, True), lstm_weights(4, 3, 4, False)
SEQUENCE, ROWS, IMAGE = Fed(normal(2, 6, 3)), Fed(normal(2, 3)), Fed(normal(1, 4, 5, 2))
NORMS = list(normal(4, 4))
TANH = schema.ActivationFunctionType.TANH
# The builtins that the converter makes only of special models: operands, results and options.
BY_HAND = {
    "LSTM": (
        [ROWS, *FULL, State(zeros(2, 5)), State(zeros(2, 4)), *NORMS], [zeros(2, 5)],
        schema.LSTMOptionsT(TANH, 0.7, 1.5),
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        [SEQUENCE, *SPARE, State(zeros(2, 4)), State(zeros(2, 4))], [zeros(2, 6, 4)],
        schema.UnidirectionalSequenceLSTMOptionsT(TANH),
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (
        [SEQUENCE, *FULL, *(-w for w in FULL), *(State(zeros(6, n)) for n in (5, 4, 5, 4)),
         *[None] * 9],
        [zeros(2, 6, 10)], schema.BidirectionalSequenceLSTMOptionsT(TANH, mergeOutputs=True),
    ),
    "RNN": (
        [ROWS, normal(4, 3), normal(4, 4), normal(4), State(zeros(2, 4))], [zeros(2, 4)],
        schema.RNNOptionsT(TANH),
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (
        [SEQUENCE, normal(4, 3), normal(4, 4), normal(4), State(zeros(6, 4))], [zeros(2, 6, 4)],
        schema.SequenceRNNOptionsT(True, TANH),
    ),
    "SVDF": (
        [ROWS, normal(6, 3), normal(6, 4), normal(3), State(zeros(2, 24))], [zeros(2, 3)],
        schema.SVDFOptionsT(2),
    ),
    "DYNAMIC_UPDATE_SLICE": (
        [SEQUENCE, Fed(normal(1, 2, 3) + 5), Fed(np.int32([1, 5, 2]))], [SEQUENCE.array], None,
    ),
    "EMBEDDING_LOOKUP": ([Fed(np.int32([2, 0])), normal(3, 4)], [zeros(2, 4)], None),
    "FAKE_QUANT": ([ROWS], [zeros(2, 3)], schema.FakeQuantOptionsT(-1, 0.5, 4)),
    "L2_POOL_2D": ([IMAGE], [zeros(1, 2, 5, 2)], schema.Pool2DOptionsT(0, 1, 2, 3, 2)),
    "GELU": ([IMAGE], [IMAGE.array], schema.GeluOptionsT(approximate=True)),
    "PRELU": ([IMAGE, normal(1, 1, 2)], [IMAGE.array], None),
    "RELU_0_TO_1": ([IMAGE], [IMAGE.array], None),
    "RANK": ([IMAGE], [np.int32(0)], None),
    "DILATE": ([ROWS, np.int32([2, 3]), np.float32(7)], [zeros(3, 7)], None),
    "REDUCE_WINDOW": (
        [SEQUENCE, np.float32(2), *np.int64([[1, 2, 2], [1, 2, 1], [1, 2, 1]])], [zeros(2, 2, 2)],
        schema.ReduceWindowOptionsT(schema.ReduceWindowFunction.ADD),
    ),
    "Convolution2DTransposeBias": (
        [IMAGE, normal(3, 2, 2, 2), normal(3)], [zeros(1, 8, 10, 3)], None,
        struct.pack("<3i", 1, 2, 2),
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", BY_HAND)
def test_a_file_of_one_op(tmp_path, kind):
    file, feed = one_op(tmp_path / "m.tflite", kind, *BY_HAND[kind])
    ours, (theirs,) = read_back(file), LITERT_ON_FILE.open(file, ["serving_default"])
    for _ in range(3):  # Some have state.
        assert_close(ours(feed)["out0"], theirs(feed)["out0"])


def test_every_reader_has_a_test():
    elsewhere = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
    elsewhere |= {"DENSIFY", "DEQUANTIZE", "QUANTIZE"}
    assert READERS.keys() == CALLS.keys() | BY_HAND.keys() | elsewhere
