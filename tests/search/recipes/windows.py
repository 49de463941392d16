"""Convolutions, pools and normalisations."""

import math

import numpy as np
import tensorflow as tf

from tests.search.recipes import recipe


class Window:
    """Sizes, strides and padding, with kernels both smaller and larger than the strides."""

    def __init__(self, d, dilates=False):
        count = 3 if "3D" in d.op or "Volume" in d.op else 2
        if "data_format" in d.attrs:
            formats = ["NDHWC", "NCDHW"] if count == 3 else ["NHWC", "NCHW"]
            d.set(data_format=formats[d.chance(0.2)])
        self.is_last = d.attrs.get("data_format", "C").endswith("C")
        self.batch = 0 if d.is_empty else d.randint(1, 2)
        self.kernel = [d.choice([1, 2, 2, 3, 3]) for _ in range(count)]
        self.strides = [d.choice([1, 1, 1, 2, 2, 3, 4]) for _ in range(count)]
        self.rates = [1] * count
        if d.op.startswith("Depthwise") or d.chance(0.4):
            self.strides = self.strides[:1] * count
        if dilates and d.chance(0.3):
            self.rates = [d.randint(1, 3) for _ in range(count)]
            self.strides = [1] * count if d.chance(0.8) else self.strides
        reaches = [(k - 1) * rate + 1 for k, rate in zip(self.kernel, self.rates, strict=True)]
        if count == 3 and d.attrs["padding"] == "SAME":
            # Without oneDNN, TensorFlow's kernels for volumes misplace windows that skip more.
            self.strides = [min(s, r + 1) for s, r in zip(self.strides, reaches, strict=True)]
        least = [1] * count if d.attrs["padding"] == "SAME" else reaches
        self.extent = [size + d.randint(0, 9 - 2 * count) for size in least]
        pads = [[0, 0]] * count
        if d.attrs["padding"] == "EXPLICIT":
            pads = [[d.randrange(size), d.randrange(size)] for size in self.kernel]
            d.set(
                explicit_paddings=[n for pair in self.laid_out([0, 0], pads, [0, 0]) for n in pair]
            )
        self.result = [
            math.ceil(
                (size if d.attrs["padding"] == "SAME" else size + sum(pad) - reach + 1) / step
            )
            for size, pad, reach, step in zip(self.extent, pads, reaches, self.strides, strict=True)
        ]
        d.set(strides=self.attr(self.strides), ksize=self.attr(self.kernel))
        d.set(ksizes=d.attrs["ksize"], dilations=self.attr(self.rates), rates=self.attr(self.rates))

    def laid_out(self, batch, spatial, depth):
        return [batch, *spatial, depth] if self.is_last else [batch, depth, *spatial]

    def attr(self, spatial):
        return self.laid_out(1, spatial, 1)

    def before(self, depth):
        return self.laid_out(self.batch, self.extent, depth)

    def after(self, depth):
        return self.laid_out(self.batch, self.result, depth)


@recipe(
    "Conv2D Conv2DBackpropInput Conv2DBackpropFilter Conv3D Conv3DBackpropInputV2",
    "Conv3DBackpropFilterV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
)
def convolution(d):
    d.is_empty &= "Filter" not in d.op  # For no images, that kernel leaves its result unset.
    window, depth, count = Window(d, dilates=True), d.randint(1, 3), d.randint(1, 3)
    groups = d.choice([1, 1, 1, 2]) if d.op in ("Conv2D", "Conv3D") else 1
    count *= groups
    d.has_fixed_sizes = groups > 1  # ONNX has to be told the number of groups.
    before, kernel = window.before(depth * groups), [*window.kernel, depth, count]
    after = window.after(count * depth if d.op.startswith("Depthwise") else count)
    d.adds_up = True
    # Infinite weights would meet the padding, which some kernels multiply and others skip.
    if "Input" in d.op:
        return [before, d.plain(kernel, -1, 1), d.terms(after, limits=False)]
    if "Filter" in d.op:
        return [d.plain(before, -1, 1), kernel, d.plain(after, -1, 1)]
    return [d.terms(before, limits=False), d.plain(kernel, -1, 1)]


@recipe("MaxPool MaxPool3D MaxPoolWithArgmax MaxPoolV2")
def max_pool(d):
    window, depth = Window(d), d.randint(1, 3)
    if d.op == "MaxPool" and window.is_last and d.chance(0.1):
        d.set(ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID", explicit_paddings=[])
        depth *= 2
    is_located = d.op.endswith("Argmax")  # No position is defined for a window of -inf.
    # Channels-first pools run in XLA, which does not cut -inf off as the CPU's kernel does.
    x = (d.plain if is_located or not window.is_last or d.T.size < 4 else d.ordered)(
        window.before(depth)
    )
    return [x, *[d.attrs["ksize"], d.attrs["strides"]] * d.op.endswith("V2")]


@recipe("AvgPool AvgPool3D")
def average_pool(d):
    return [d.terms(Window(d).before(d.randint(1, 3)))]


@recipe("AvgPoolGrad AvgPool3DGrad")
def average_pool_backward(d):
    window, depth = Window(d), d.randint(1, 3)
    return [window.before(depth), d.terms(window.after(depth))]


@recipe(
    "MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad MaxPoolGradGrad MaxPoolGradGradV2 MaxPool3DGradGrad"
)
def max_pool_backward(d):
    """The operands have to belong together, so all are fed or none."""
    d.set(padding=d.choice(["SAME", "VALID"]), TInput=d.T)
    window, depth = Window(d), d.randint(1, 3)
    shape = [window.batch, *window.extent, depth]
    x = tf.cast(d.sample(range(math.prod(shape)), math.prod(shape)), tf.float32) / 8
    if tf.bfloat16 == d.T:  # Kernels disagree on ties, and it has only eight bits.
        x = (16 + x % 16) * 2 ** (x // 16 - 4)
    x = tf.cast(tf.cast(tf.reshape(x, shape), d.T), tf.float32)
    y = tf.nn.max_pool(x, window.kernel, window.strides, d.attrs["padding"])
    order = window.laid_out(0, range(1, len(shape) - 1), len(shape) - 1)
    x, y = (tf.transpose(tensor, order).numpy() for tensor in (x, y))
    d.adds_up = True
    upstream = d.plain((x if "GradGrad" in d.op else y).shape)
    return [x, y, upstream, *[d.attrs["ksize"], d.attrs["strides"]] * d.op.endswith("V2")]


@recipe("Dilation2D")
def dilation(d):
    window, depth = Window(d, dilates=True), d.randint(1, 3)
    return [d.ordered(window.before(depth), limits=False), d.plain([*window.kernel, depth])]


@recipe("Dilation2DBackpropInput Dilation2DBackpropFilter")
def dilation_backward(d):
    """Each window has to meet the image."""
    window, depth = Window(d, dilates=d.attrs["padding"] == "VALID"), d.randint(1, 3)
    d.adds_up = True
    shapes = window.before(depth), [*window.kernel, depth], window.after(depth)
    return [d.plain(shape) for shape in shapes]


@recipe("MaxPoolGradWithArgmax")
def located_max_pool_backward(d):
    window, depth = Window(d), d.randint(1, 3)
    x, where = d.plain(window.before(depth)), np.zeros(window.after(depth), np.int64)
    if x.size:  # The forward op refuses an empty input.
        options = ("ksize", "strides", "padding", "include_batch_in_index")
        _, where = tf.raw_ops.MaxPoolWithArgmax(input=x, **{key: d.attrs[key] for key in options})
    d.adds_up = True
    return [x, d.plain(window.after(depth)), np.asarray(where)]


@recipe("ExtractImagePatches ExtractVolumePatches")
def patches(d):
    return [d.values(Window(d, dilates="Image" in d.op).before(d.randint(1, 3)))]


@recipe("LRN")
def local_response(d):
    d.set(depth_radius=d.choice([0, 1, 2, 5]), bias=d.choice([1.0, 1.5]))
    d.set(alpha=d.choice([1.0, 0.3, 1e-4]), beta=d.choice([0.5, 0.75, 1.0]))
    return [d.plain(d.shape(4, 4))]


def _normalised(d):
    has_depth = d.op.endswith("V3") and d.chance(0.25)
    d.set(data_format=d.choice(["NDHWC", "NCDHW"] if has_depth else ["NHWC", "NHWC", "NCHW"]))
    d.set(epsilon=d.choice([1e-3, 1e-4, 0.1]), U=tf.float32)
    shape = [size + 1 for size in d.sizes(4 + has_depth)]
    d.adds_up = True
    return shape, [shape[-1 if d.attrs["data_format"].endswith("C") else 1]]


@recipe("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(d):
    shape, channels = _normalised(d)
    d.set(exponential_avg_factor=d.choice([1.0, 1.0, 0.25]))
    count = d.choice([1, 3])  # The rest are scratch space.
    d.view = lambda results: results[:count]
    return [d.plain(shape), *(d.plain(channels, 0.5, dtype=tf.float32) for _ in range(4))]


@recipe("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_backward(d):
    shape, channels = _normalised(d)
    d.view = lambda results: results[:3]
    statistics = [d.plain(channels, 0.5, dtype=tf.float32) for _ in range(3)]
    return [d.plain(shape), d.plain(shape), *statistics, *[0.0] * d.op.endswith("V3")]


@recipe("LRNGrad")
def local_response_backward(d):
    shape = d.sizes(4)
    d.set(depth_radius=d.choice([0, 1, 2]), bias=1.0, alpha=0.3, beta=0.75)
    d.adds_up = True
    return [d.plain(shape) for _ in range(3)]
