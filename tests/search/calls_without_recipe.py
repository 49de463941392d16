"""One call of each op that has a gradient and no recipe, as a function and its arguments."""

import functools

import numpy as np
import tensorflow as tf

from tests.gradients.support import normal

raw = tf.raw_ops
POSITIVE, MATRIX = np.array([0.7, 2.5]), normal(3, 3) / 4 + np.diag([1, 2, 3])
IMAGE, FILTER = normal(1, 4, 4, 2), normal(2, 2, 2, 1)
FIXED_REGIONS = {"pooling_ratio": [1, 1.5, 1.5, 1], "deterministic": True, "seed": 1}
WINDOWS = {"strides": [1] * 4, "padding": "VALID"}
MIRROR = {"paddings": [[0, 0], [1, 0], [0, 1], [0, 0]], "mode": "REFLECT"}


def floats(*shapes):
    return [normal(*shape, seed=seed, dtype=np.float32) for seed, shape in enumerate(shapes)]


def block_lstm(op, x, w, b):
    zeros = {"cs_prev": tf.zeros([1, 2]), "h_prev": tf.zeros([1, 2])}
    peepholes = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros([2]))
    return op(seq_len_max=2, x=x, w=w, b=b, **zeros, **peepholes)[-1]


def gru_cell(x, h_prev, w_ru, w_c, b_ru, b_c):
    return raw.GRUBlockCell(x=x, h_prev=h_prev, w_ru=w_ru, w_c=w_c, b_ru=b_ru, b_c=b_c)


def pooled_backwards(pool, upstream):
    """The gradient of a fractional pool, which is the op that is named after it."""
    x = tf.constant(IMAGE)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = pool(value=x, **FIXED_REGIONS)[0]
    return tape.gradient(y, x, upstream)


def segments(op, x):
    """Only XLA has a kernel."""
    reduce = functools.partial(getattr(raw, op), segment_ids=[0, 0, 1], num_segments=2)
    return tf.function(lambda x: reduce(data=x), jit_compile=True)(x)


def sparse_product(a, b):
    matrix = raw.DenseToCSRSparseMatrix(dense_input=a, indices=np.argwhere(np.ones([3, 3])))
    return raw.SparseMatrixMatMul(a=matrix, b=b)


def traced(function, has_state=False):
    """Control flow in a graph. With an assertion in it, the op is the stateful one."""

    def step(x):
        if has_state:
            tf.debugging.Assert(tf.reduce_all(x < 100), [x])
        return tf.sin(x) * x

    return tf.function(lambda x: function(step, x)), [POSITIVE]


def loop(step, x):
    return tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, step(x)), (0, x))[1]


def branch(step, x):
    return tf.cond(x[0] > 0, lambda: step(x), lambda: x)


def switch(step, x):
    return tf.switch_case(tf.cast(x[0], tf.int32), [lambda: step(x), lambda: x])


_SPECIAL = (
    "BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1 Dawsn Expint "
    "FresnelCos FresnelSin Spence"
)
CALLS = {
    **{op: (lambda x, op=op: getattr(raw, op)(x=x), [POSITIVE]) for op in _SPECIAL.split()},
    **{
        op: (functools.partial(segments, op), [normal(3, 2)])
        for op in ("SegmentMaxV2", "SegmentMinV2", "SegmentProdV2", "SegmentSumV2")
    },
    **{
        op: (functools.partial(block_lstm, getattr(raw, op)), floats((2, 1, 1), (3, 8), (8,)))
        for op in ("BlockLSTM", "BlockLSTMV2")
    },
    "BandedTriangularSolve": (tf.linalg.banded_triangular_solve, [MATRIX[:2] + 2, normal(3, 1)]),
    "Case": traced(switch, has_state=True),
    "CheckNumericsV2": (lambda x: raw.CheckNumericsV2(tensor=x, message=""), [POSITIVE]),
    "Conv": (lambda x, w: raw.Conv(input=x, filter=w, **WINDOWS), [IMAGE, FILTER]),
    "EagerPyFunc": (lambda x: tf.py_function(tf.sin, [x], x.dtype), [POSITIVE]),
    "Eig": (lambda x: tf.linalg.eig(x)[0], [MATRIX]),
    "ExtractGlimpse": (
        lambda x: raw.ExtractGlimpse(input=x, size=[2, 2], offsets=[[0.0, 0.0]]),
        floats((1, 4, 4, 1)),
    ),
    "FractionalAvgPool": (lambda x: raw.FractionalAvgPool(value=x, **FIXED_REGIONS), [IMAGE]),
    "FractionalAvgPoolGrad": (
        functools.partial(pooled_backwards, raw.FractionalAvgPool),
        [normal(1, 2, 2, 2)],
    ),
    "FractionalMaxPool": (lambda x: raw.FractionalMaxPool(value=x, **FIXED_REGIONS), [IMAGE]),
    "FractionalMaxPoolGrad": (
        functools.partial(pooled_backwards, raw.FractionalMaxPool),
        [normal(1, 2, 2, 2)],
    ),
    "FusedPadConv2D": (
        lambda x, w: raw.FusedPadConv2D(input=x, filter=w, **MIRROR, **WINDOWS),
        [IMAGE, FILTER],
    ),
    "FusedResizeAndPadConv2D": (
        lambda x, w: raw.FusedResizeAndPadConv2D(
            input=x, size=[3, 5], filter=w, **MIRROR, **WINDOWS
        ),
        floats(IMAGE.shape, FILTER.shape),
    ),
    "GRUBlockCell": (gru_cell, floats((1, 1), (1, 2), (3, 4), (3, 2), (4,), (2,))),
    "Identity": (tf.identity, [POSITIVE]),
    "IdentityN": (lambda *xs: tf.identity_n(xs), [POSITIVE, MATRIX]),
    "If": traced(branch, has_state=True),
    "InvGrad": (lambda y, dy: raw.InvGrad(y=y, dy=dy), [POSITIVE, normal(2)]),
    "IsotonicRegression": (tf.nn.isotonic_regression, [normal(2, 4)]),
    "MatrixLogarithm": (tf.linalg.logm, [MATRIX.astype(complex)]),
    "MatrixSolveLs": (tf.linalg.lstsq, [MATRIX[:, :2], normal(3, 1)]),
    "ParallelConcat": (tf.function(lambda *xs: tf.parallel_stack(xs)), [POSITIVE, normal(2)]),
    "PlaceholderWithDefault": (
        lambda x: raw.PlaceholderWithDefault(input=x, shape=[2]),
        [POSITIVE],
    ),
    "Print": (lambda x: raw.Print(input=x, data=[x], first_n=0), [POSITIVE]),
    "ScatterNdNonAliasingAdd": (
        lambda x, y: raw.ScatterNdNonAliasingAdd(input=x, indices=[[0, 1], [2, 2]], updates=y),
        [MATRIX, POSITIVE],
    ),
    "SparseMatrixMatMul": (sparse_product, [MATRIX, normal(3, 2)]),
    "StatelessCase": traced(switch),
    "StatelessIf": traced(branch),
    "StatelessWhile": traced(loop),
    "While": traced(loop, has_state=True),
}
