"""The gradients of functions, as a model that trains computes them."""

import tensorflow as tf

from tests.search.functions.arguments import IMAGE, SQUARE, VOLUME, M, given, ids, x
from tests.search.functions.irregular import BAG, LENGTHS, ROWS, THIN, on_ragged, on_sparse, sparse
from tests.search.functions.table import under


def slopes(call=lambda function, *args, **options: function(*args, **options)):
    def differentiate(function, *args, **options):
        sources = [arg for arg in args if tf.is_tensor(arg) and arg.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            loss = tf.reduce_sum(tf.sin(tf.nest.flatten(call(function, *args, **options))[0]))
        return tape.gradient(loss, sources, unconnected_gradients="zero")

    return differentiate


def _filter(*shape):
    """It is fed, so its first size would be unknown."""
    return lambda f, t, k, *args, **options: f(t, tf.reshape(k, shape) / 8, *args, **options)


add = under("tf", "the gradient of", call=slopes())
add("nn.conv1d", x(2, 9, 3), x(36), 2, "SAME", call=slopes(_filter(3, 3, 4)))
add("nn.conv2d", IMAGE, x(72), 2, "SAME", call=slopes(_filter(3, 2, 3, 4)))
add("nn.conv3d", VOLUME, x(48), [1, 1, 2, 1, 1], "SAME", call=slopes(_filter(2, 2, 2, 2, 3)))
add("nn.depthwise_conv2d", IMAGE, x(36), [1] * 4, "SAME", call=slopes(_filter(3, 2, 3, 2)))
add("nn.atrous_conv2d", IMAGE, x(72), 2, "SAME", call=slopes(_filter(3, 2, 3, 4)))
add("nn.conv2d_transpose", IMAGE, x(36), [2, 14, 16, 2], 2, call=slopes(_filter(3, 2, 2, 3)))
add("nn.dilation2d", IMAGE, x(18), [1] * 4, "SAME", "NHWC", [1] * 4, call=slopes(_filter(3, 2, 3)))
add("nn.max_pool2d nn.avg_pool2d nn.max_pool_with_argmax", IMAGE, 3, 2, "SAME")
add("nn.max_pool3d nn.avg_pool3d", VOLUME, 2, 2, "SAME")
add("nn.local_response_normalization", IMAGE)
for _method in ("bilinear", "nearest", "bicubic", "lanczos3"):
    add("image.resize", IMAGE, [9, 5], method=_method)
add("image.crop_and_resize", IMAGE, given([[0.1, 0.2, 0.8, 0.9]] * 2), ids([1, 0]), [3, 4])
add("image.extract_patches", IMAGE, [1, 3, 2, 1], [1, 2, 2, 1], [1] * 4, "SAME")
add("pad", M, [[0, 0], [2, 1]], mode="REFLECT")
add("slice", M, [1, 1], [2, 3])
add("strided_slice", M, [2, 4], [0, 0], [-1, -2])
add("gather", M, ids([2, 0, 2]), axis=1)
add("gather_nd", M, ids([[2, 1], [0, 4]]))
add("boolean_mask", M, given([True, False, True], tf.bool))
add("tile", M, [2, 3])
add("repeat", M, ids([2, 0, 1]), axis=0)
add("sort math.cumprod reduce_prod reduce_max norm math.top_k", M)
add("math.segment_max math.segment_mean", M, ids([0, 0, 2]))
add("sparse.segment_sum sparse.segment_mean sparse.segment_sqrt_n", M, ids([2, 0]), ids([0, 0]))
add("sparse.sparse_dense_matmul", THIN, x(4, 2), call=slopes(on_sparse))
add("sparse.softmax", THIN, call=slopes(on_sparse))
add("sparse.fill_empty_rows", THIN, 2.0, call=slopes(on_sparse))
add("nn.safe_embedding_lookup_sparse", x(7, 2), BAG, call=slopes(lambda f, t, b: f(t, sparse(b))))
add("reduce_mean", ROWS, LENGTHS, axis=2, call=slopes(on_ragged))
add("linalg.cholesky linalg.inv linalg.det", SQUARE)
add("signal.stft", x(2, 64), 16, 8, call=slopes(lambda f, *args: tf.abs(f(*args)) / 8))
add("quantization.fake_quant_with_min_max_args", M, -1.0, 3.0)
add("quantization.fake_quant_with_min_max_vars", M, given(-1.0), given(3.0))
add("quantization.quantize_and_dequantize_v2", M, -1.0, 3.0, range_given=True)
add(
    "nn.ctc_loss",
    x(2, 6, 4),
    ids([[1, 2, 2], [3, 1, 0]]),
    call=slopes(lambda f, t, labels: f(labels, t, [3, 2], [6, 5], False, blank_index=0)),
)
