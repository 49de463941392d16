"""Functions that fewer models use, but that the converters' users have asked for."""

import tensorflow as tf

from tests.search.functions.arguments import IMAGE, PIVOTED, POSITIVE, SQUARE, M, given, ids, w, x
from tests.search.functions.irregular import BAG, dense, sparse
from tests.search.functions.table import under

_CORNERS = given([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [2, 2, 3, 3], [0, 0.8, 1, 1.8]])
_SIDES = ids([[480, 7, -9], [640, 2, 4]])

add = under("tf")
add("math.igammac", POSITIVE, POSITIVE)
add("math.zeta", x(3, 5, low=1.5), POSITIVE)
add("math.polygamma", 2.0, POSITIVE)
add("math.betainc", POSITIVE, POSITIVE, x(3, 5, low=0, high=1))
add("math.nextafter", M, M)
add("math.is_non_decreasing math.special.expint", POSITIVE)
add("math.special.bessel_j0 math.special.dawsn", M)
add("math.approx_max_k", M, 2, call=lambda f, t, k: tf.function(f, jit_compile=True)(t, k))
add("math.ceil", _SIDES, call=lambda f, n: tf.cast(f(n[0] / n[1] * 224), tf.int32))
add("linspace", given(1.0), given(3.0), 5)
add("unravel_index", ids([7, 0, 11]), [3, 4])
add("meshgrid", x(3), x(4))
add("reverse_sequence", M, ids([2, 0, 5]), 1)
add("experimental.numpy.take_along_axis", M, ids([[0], [4], [2]]), 1)
add("raw_ops.PopulationCount", _SIDES, call=lambda f, n: f(x=n))
add("raw_ops.UniqueV2", ids([[1, 2], [3, 1], [1, 2]]), call=lambda f, n: f(x=n, axis=[0]))
add("raw_ops.ListDiff", ids([3, 1, 3, 0]), ids([1, 5]), call=lambda f, a, b: f(x=a, y=b))
add("edit_distance", BAG, BAG, call=lambda f, a, b: f(sparse(a), sparse(b[:, ::-1] + 1)))
add("vectorized_map", M, call=lambda f, t: f(lambda row: tf.tensordot(row, row, 0), t))
add("bitwise.bitwise_xor bitwise.bitwise_and", BAG, given([2**40 + 3], tf.int64))
add("linalg.lu linalg.sqrtm linalg.matrix_rank", SQUARE)
add("linalg.lstsq", PIVOTED, x(2, 3, 2), fast=False)
add(
    "linalg.tridiagonal_solve linalg.tridiagonal_matmul",
    SQUARE,
    x(2, 3, 2),
    call=lambda f, a, b: f(a, b, diagonals_format="matrix"),
)
add("signal.inverse_mdct", x(2, 5, 8))
add("signal.kaiser_window signal.vorbis_window", x(2, 8), call=lambda f, t: f(8) * t)
add("signal.linear_to_mel_weight_matrix", x(2, 9), call=lambda f, t: t @ f(4, tf.shape(t)[1]))
add(
    "nn.ctc_greedy_decoder nn.ctc_beam_search_decoder",
    x(6, 2, 4),
    ids([6, 4]),
    call=lambda f, *args: dense(f(*args)[0]),
)
add(
    "nn.ctc_loss",
    given([[3, 0, 6], [2, 2, 0], [1, 0, 4]], tf.int64),
    x(3, 9, 8),
    call=lambda f, b, t: f(sparse(tf.cast(b, tf.int32)), t, None, [9] * 3, False, blank_index=-1),
)
add("nn.collapse_repeated", BAG, ids([4, 2, 3]))
add("nn.convolution", x(2, 5, 5, 4), w(2, 2, 2, 6))
add("image.extract_glimpse", IMAGE, [3, 4], given([[0.2, -0.3], [0, 0.5]]), noise="zero")
add("image.non_max_suppression_overlaps", x(4, 4, low=0, high=1), x(4), 3)
add("image.combined_non_max_suppression", x(2, 6, 1, 4, low=0, high=1), x(2, 6, 3, low=0), 2, 5)
add("compat.v1.image.resize_area", IMAGE, [3, 4])
add(
    "raw_ops.NonMaxSuppression",
    _CORNERS,
    x(4),
    call=lambda f, b, s: f(boxes=b, scores=s, max_output_size=3),
)
