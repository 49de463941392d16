"""The functions that most models are made of."""

import numpy as np
import tensorflow as tf

from tests.search.functions.arguments import (
    DIVISORS,
    IMAGE,
    PIVOTED,
    POSITIVE,
    SQUARE,
    UNIT,
    VOLUME,
    M,
    given,
    ids,
    w,
    x,
)
from tests.search.functions.table import under


def on_complex(function, real, imaginary, *args, **options):
    return function(tf.complex(real, imaginary), *args, **options)


def listed(function, *args, **options):
    return function(list(args), **options)


INTS, INT_DIVISORS = x(3, 5, low=-9, high=9, dtype=tf.int32), ids(DIVISORS.values)
FLAGS, LABELS, CHANCES = x(3, 5, dtype=tf.bool), ids([0, 4, 2]), x(3, 5, low=0.05, high=0.95)
HALVES, SPECIAL = given([[-2.5, -1.5, -0.5, 0.5, 1.5, 2.6]]), given([[0, np.inf, -np.inf, np.nan]])
RGB, ROWS, WAVE = x(2, 6, 8, 3, low=0, high=1), x(4, 3), x(2, 64, low=-1, high=1)
_UNARY = "abs negative sign square exp expm1 floor ceil sin cos tan sinh cosh tanh sigmoid softplus"
_COMPARISONS = "equal not_equal less less_equal greater greater_equal"

add = under("tf.math")
add(f"{_UNARY} atan asinh erf erfc log_sigmoid softsign bessel_i0e bessel_i1e zero_fraction", M)
add("sqrt rsqrt log log1p reciprocal reciprocal_no_nan lgamma digamma lbeta", POSITIVE)
add("asin acos atanh erfinv", UNIT)
add("acosh", x(3, 5, low=1))
add("ndtri erfcinv", CHANCES)
add("round rint", HALVES)
add("is_nan is_inf is_finite", SPECIAL)
add(f"add subtract multiply maximum minimum squared_difference atan2 {_COMPARISONS}", M, M)
add("divide floordiv floormod divide_no_nan multiply_no_nan", M, DIVISORS)
add("divide floordiv floormod", INTS, INT_DIVISORS)
add("pow xlogy xlog1py xdivy igamma", POSITIVE, POSITIVE)
add("logical_and logical_or logical_xor", FLAGS, FLAGS)
add("add_n", M, M, call=listed)
add("polyval", M, call=lambda f, t: f([1.0, -2.0, 0.5], t))
for _name in (
    "sum",
    "mean",
    "max",
    "min",
    "prod",
    "std",
    "variance",
    "logsumexp",
    "euclidean_norm",
):
    add(f"reduce_{_name}", M, axis=1)
add("reduce_all reduce_any", FLAGS, axis=1)
add("argmax argmin count_nonzero l2_normalize cumsum cumprod cumulative_logsumexp", M, axis=1)
add("cumsum cumprod", M, exclusive=True, reverse=True)
add("top_k", M, k=2)
add("in_top_k", LABELS, M, k=2)
add("invert_permutation", ids([3, 0, 4, 1, 2]))
add("bincount", ids([1, 3, 1, 0]), minlength=5, maxlength=5)
add("confusion_matrix", LABELS, ids([0, 4, 4]), num_classes=5)
add(
    "segment_sum segment_mean segment_max segment_min segment_prod",
    ROWS,
    w(4),
    call=lambda f, t, _: f(t, [0, 0, 1, 3]),
)
for _name in ("sum", "mean", "max", "min", "prod", "sqrt_n"):
    add(f"unsorted_segment_{_name}", ROWS, ids([2, 0, 2, 0]), 3)
add("angle conj", M, M, call=on_complex)

add = under("tf.nn")
add("relu relu6 leaky_relu elu selu gelu silu crelu softmax log_softmax l2_loss", M)
add("gelu", M, approximate=True)
add("softmax", IMAGE, axis=1)
add("bias_add", M, w(5))
add("moments", IMAGE, axes=[1, 2])
add("batch_normalization", M, w(5), w(5, low=0.5), w(5), w(5), 1e-3)
add("local_response_normalization", IMAGE)
add("conv1d", x(2, 9, 3), w(3, 3, 4), 2, "SAME")
add("conv2d", IMAGE, w(3, 2, 3, 4), 2, "SAME")
add("conv2d", IMAGE, w(3, 2, 3, 4), 1, "SAME", dilations=2)
add("conv3d", VOLUME, w(2, 3, 2, 2, 3), [1] * 5, "SAME")
add("atrous_conv2d", IMAGE, w(3, 3, 3, 4), 2, "SAME")
add("depthwise_conv2d", IMAGE, w(3, 2, 3, 2), [1] * 4, "SAME")
add("separable_conv2d", IMAGE, w(3, 2, 3, 2), w(1, 1, 6, 4), [1] * 4, "SAME")
add(
    "conv2d_transpose",
    IMAGE,
    w(3, 3, 2, 3),
    call=lambda f, t, k: f(t, k, [tf.shape(t)[0], 14, 16, 2], 2),
)
add("max_pool1d avg_pool1d", x(2, 9, 3), 3, 2, "SAME")
add("max_pool2d avg_pool2d max_pool_with_argmax", IMAGE, 3, 2, "SAME")
add("max_pool3d avg_pool3d", VOLUME, 2, 2, "SAME")
add("dilation2d erosion2d", IMAGE, w(3, 2, 3), [1] * 4, "SAME", "NHWC", [1] * 4)
add("space_to_depth", RGB, 2)
add("depth_to_space", x(2, 2, 3, 8), 2)
add("embedding_lookup", w(5, 4), LABELS, max_norm=1.0)
add(
    "sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits log_poisson_loss",
    CHANCES,
    M,
)
add("weighted_cross_entropy_with_logits", CHANCES, M, 2.0)
add("sparse_softmax_cross_entropy_with_logits", LABELS, M)

add = under("tf.linalg")
add("matmul", SQUARE, PIVOTED, transpose_b=True)
add("matvec", SQUARE, x(2, 3))
add("tensordot", SQUARE, w(3, 4), 1)
add("einsum", "bij,bjk,kl->bil", SQUARE, PIVOTED, w(3, 4))
add("matrix_transpose trace diag_part det slogdet inv expm pinv", PIVOTED)
add("cholesky logdet eigvalsh qr", SQUARE)
add("svd", SQUARE, compute_uv=False)
add("solve triangular_solve cholesky_solve lstsq", SQUARE, x(2, 3, 2))
add("band_part", SQUARE, -1, 0)
add("diag", M)
add("diag", M, k=1)
add("tensor_diag", x(3))
add("tensor_diag_part", x(3, 3))
add("set_diag", SQUARE, x(2, 3))
add("eye", M, call=lambda f, t: f(tf.shape(t)[0]) @ t)
add("norm normalize", M, axis=1)
add("cross", ROWS, ROWS)
add("global_norm", M, M, call=listed)

add = under("tf.image")
for _method in ("bilinear", "nearest", "bicubic", "area", "lanczos3", "gaussian"):
    add("resize", RGB, [9, 5], method=_method)
add("resize", RGB, [3, 5], antialias=True)
add("resize", x(2, 6, 8, 3, low=0, high=255, dtype=tf.uint8), [9, 5], method="nearest")
add("resize_with_pad resize_with_crop_or_pad", RGB, 9, 5)
add("central_crop", RGB, 0.5)
add("crop_to_bounding_box", RGB, 1, 2, 3, 4)
add("pad_to_bounding_box", RGB, 1, 2, 9, 11)
add(
    "crop_and_resize",
    RGB,
    given([[0.1, 0.2, 0.8, 0.9], [-0.2, 0.3, 0.6, 1.3]]),
    ids([1, 0]),
    [3, 4],
)
add("extract_patches", RGB, [1, 3, 2, 1], [1, 2, 2, 1], [1] * 4, "SAME")
add("flip_left_right flip_up_down rot90 transpose per_image_standardization total_variation", RGB)
add("rgb_to_grayscale rgb_to_hsv hsv_to_rgb rgb_to_yuv yuv_to_rgb rgb_to_yiq", RGB)
add("sobel_edges image_gradients", RGB)
add("grayscale_to_rgb", x(2, 3, 4, 1))
add("adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation", RGB, 0.4)
add("convert_image_dtype", RGB, tf.uint8, saturate=True)
add("convert_image_dtype", x(2, 3, 4, 3, low=0, high=255, dtype=tf.uint8), tf.float32)
add("psnr", RGB, RGB, 1.0)
add("ssim", RGB, RGB, 1.0, filter_size=3)
_BOXES = given([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [2, 2, 3, 3], [0, 0.8, 1, 1.8]])
add("non_max_suppression non_max_suppression_with_scores", _BOXES, x(4, low=0), 4)
add("non_max_suppression_padded", _BOXES, x(4, low=0), 4, pad_to_max_output_size=True)

add = under("tf.signal")
add("rfft rfft2d", x(2, 4, 16))
add("rfft", WAVE, fft_length=[50])
add("fft ifft fft2d ifft2d irfft irfft2d", x(2, 4, 9), x(2, 4, 9), call=on_complex)
add("stft", WAVE, 16, 8)
add("stft", WAVE, 20, 8, fft_length=20, pad_end=True)
add("inverse_stft", x(2, 5, 9), x(2, 5, 9), 16, 8, call=on_complex)
add("frame", WAVE, 10, 4)
add("overlap_and_add", x(2, 5, 8), 3)
add("fftshift ifftshift", M, axes=1)
add("dct idct", x(2, 12), norm="ortho")
add("mdct", WAVE, 16)
add("mfccs_from_log_mel_spectrograms", x(2, 3, 10))
add("hann_window hamming_window", WAVE, call=lambda f, t: f(tf.shape(t)[0] + 62) * t)

add = under("tf")
add("sort argsort", M)
add("searchsorted", given([[0, 1, 1, 3], [1, 2, 2, 2]]), x(2, 6))
add("roll", M, 2, 0)
add("repeat", M, ids([2, 0, 1]), axis=0)
add("boolean_mask", M, given([True, False, True], tf.bool))
add("one_hot", ids([2, -1, 7]), 4)
add("sequence_mask", LABELS, 5)
add("unique unique_with_counts", ids([3, 1, 3, 0]))
add("scatter_nd", ids([[2], [0], [2]]), M, [4, 5])
add("tensor_scatter_nd_add tensor_scatter_nd_max", M, ids([[2], [0], [2]]), M)
add("histogram_fixed_width", M, [-2.0, 3.0], 4)
add("clip_by_norm", M, 2.0)
add("dynamic_partition", M, ids([1, 0, 1]), 2)
add("bitwise.bitwise_and bitwise.bitwise_or bitwise.bitwise_xor", INTS, INTS)
add("bitwise.left_shift bitwise.right_shift", INTS, 2)

add = under("keras.ops")
add("arctan arcsinh erf logsumexp trunc signbit exp2 cbrt deg2rad diff flip ravel tril triu", M)
add("log2 log10", POSITIVE)
add("erfinv", UNIT)
add("nan_to_num isinf isposinf", SPECIAL)
add("round", M, decimals=1)
add("celu gelu glu hard_sigmoid hard_silu hard_tanh hard_shrink soft_shrink log_sigmoid", x(3, 4))
add(
    "sparsemax squareplus tanh_shrink sparse_plus normalize rms_normalization layer_normalization",
    M,
)
add("arctan2 logaddexp hypot isclose heaviside outer kron", M, M)
add("mod floor_divide", INTS, INT_DIVISORS)
add("power", POSITIVE, M)
add("clip", M, -1.0, 2.0)
add("median std var average argmax argsort sort cumsum cumprod count_nonzero", M, axis=1)
add("quantile", M, 0.3, axis=1)
add("argpartition", M, 2)
add("take", M, LABELS, axis=1)
add("take_along_axis", M, ids([[0], [4], [-2]]), axis=1)
add("digitize", M, w(1), call=lambda f, t, _: f(t, np.array([-1.0, 0.5, 2.0], np.float32)))
add("bincount", ids([[1, 3, 1], [0, 0, 2]]), minlength=4)
add("one_hot multi_hot", ids([[1, 3], [0, 0]]), 4)
add("diagonal trace", PIVOTED, axis1=1, axis2=2)
add("roll", M, 2)
add("pad", M, [[0, 0], [2, 1]], mode="reflect")
add("correlate", x(7), x(3))
add("slice_update", M, [0, 1], x(3, 2))
add("scatter_update", M, ids([[0, 1], [2, 3]]), x(2))
add("binary_crossentropy categorical_crossentropy", CHANCES, CHANCES)
add("sparse_categorical_crossentropy", LABELS, M, from_logits=True)
add("dot_product_attention", *[x(2, 4, 2, 3)] * 3, is_causal=True)
add("conv_transpose", x(2, 5, 3), w(3, 2, 3), 2)
add("depthwise_conv", x(2, 9, 3), w(3, 3, 2), dilation_rate=2)
add("stft", WAVE, 16, 8, 16)
add("extract_sequences", WAVE, 10, 4)
add("image.affine_transform", RGB, given([[0.9, 0.3, -1.2, -0.3, 1.1, 0.7, 0, 0]] * 2))
add("image.gaussian_blur image.rgb_to_hsv", RGB)
