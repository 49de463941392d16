"""Resizing, warping, colours and boxes."""

import numpy as np
import tensorflow as tf

from tests.search.recipes import recipe

_KERNELS = "triangle lanczos1 lanczos3 lanczos5 gaussian box keyscubic mitchellcubic"


def _image_shape(d):
    return [d.randint(1, 2), d.randint(1, 8), d.choice([1, 2, 3, 5, 7, 14]), d.randint(1, 3)]


def _size(d):
    return [d.randint(1, 10), d.choice([1, 2, 4, 5, 11, 23])]


def _pixels(d, shape):
    d.adds_up = True
    return d.terms(shape) if d.T.is_floating else d.plain(shape, 0, 100)


@recipe("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
def resize(d):
    if d.attrs.get("half_pixel_centers"):
        d.set(align_corners=False)
    shape = _image_shape(d)
    return [d.values(shape) if "Nearest" in d.op else _pixels(d, shape), _size(d)]


@recipe("ResizeBilinearGrad ResizeBicubicGrad ResizeNearestNeighborGrad")
def resize_backward(d):
    if d.attrs["half_pixel_centers"]:
        d.set(align_corners=False)
    shape = _image_shape(d)
    d.adds_up = True
    d.slack = 100 if d.T.name == "float64" else 1  # Its weights and its operand are float32.
    dy = d.plain([shape[0], *_size(d), shape[3]], dtype=tf.float32)
    return [dy, shape[1:3] if "Nearest" in d.op else d.plain(shape)]


@recipe("ScaleAndTranslate")
def scale(d):
    shape, size = _image_shape(d), _size(d)
    d.set(kernel_type=d.choice(_KERNELS.split()))
    factors, shift = [new / old for new, old in zip(size, shape[1:3], strict=True)], [0.0, 0.0]
    if d.chance(0.3):
        factors, shift = [d.uniform(0.4, 2) for _ in size], [d.uniform(-2, 2) for _ in size]
    return [_pixels(d, shape), size, factors, shift]


@recipe("ScaleAndTranslateGrad")
def scale_backward(d):
    images, size, *placement = scale(d)
    return [d.plain([len(images), *size, images.shape[3]]), images, *placement]


@recipe("CropAndResize")
def crop(d):
    shape, count = _image_shape(d), 0 if d.is_empty else d.randint(1, 3)
    d.set(extrapolation_value=d.choice([0.0, 0.5, -1.0]))
    boxes = d.rng.uniform(-0.2, 1.2, [count, 4])
    return [_pixels(d, shape), boxes, d.indices([count], shape[0]), _size(d)]


@recipe("CropAndResizeGradImage CropAndResizeGradBoxes")
def crop_backward(d):
    images, boxes, which, size = crop(d)
    dy = d.plain([len(boxes), *size, images.shape[3]], dtype=tf.float32)
    if d.op.endswith("Image"):
        return [dy, boxes, which, list(images.shape)]
    d.slack = 10
    return [dy, d.plain(images.shape), boxes, which]


@recipe("ExtractGlimpseV2")
def glimpse(d):
    shape = _image_shape(d)
    d.set(noise="zero", uniform_noise=False)
    offsets = d.rng.uniform(-1.2, 1.2, [shape[0], 2]) * (1 if d.attrs["normalized"] else 6)
    return [d.values(shape), _size(d), offsets]


@recipe("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def warp(d):
    shape = _image_shape(d)
    d.set(interpolation=d.choice(["BILINEAR", "NEAREST"]))
    d.set(fill_mode=d.choice(["CONSTANT", "REFLECT", "WRAP", "NEAREST"]))
    spread = np.array([0.5, 0.3, 3, 0.3, 0.5, 3, 0.01, 0.01])
    noise = d.rng.uniform(-1, 1, [d.choice([1, shape[0]]), 8])
    transforms = np.array([1, 0, 0, 0, 1, 0, 0, 0]) + noise * spread
    if d.T.is_integer:  # A mixture is cut off to an integer, so its last bit would count.
        d.set(interpolation="NEAREST")
    d.slack = 100 if d.T.name == "float64" else 1  # The kernel computes in float32.
    return [_pixels(d, shape), transforms, _size(d), *[d.choice([0.0, 0.5])] * ("V3" in d.op)]


@recipe("RGBToHSV HSVToRGB")
def colours(d):
    return [d.plain([*d.shape(0, 4), 3], 0, 1)]


@recipe("AdjustContrastv2 AdjustSaturation AdjustHue")
def adjust(d):
    amounts = [-0.3, 0.0, 0.2, 1.0] if d.op == "AdjustHue" else [0.0, 0.5, 1.0, 1.6]
    return [d.plain([*d.shape(2, 4), 3], 0, 1), d.choice(amounts)]


def _boxes(d, shape):
    """On a grid, so that boxes touch and repeat; some have no area, or their corners swapped."""
    corners = d.indices([*shape, 2], 4) / 2
    return np.concatenate([corners, corners + d.indices([*shape, 2], 3, [0, 1, -3]) / 2 + 0.5], -1)


def _scores(d, shape):
    return d.plain(shape, -1 if d.chance(0.3) else 0, 1, dtype=tf.float32)


@recipe("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def suppression(d):
    count, version = 0 if d.is_empty else d.randint(1, 9), int(d.op[-1])
    d.set(T_threshold=tf.float32)
    operands = [_boxes(d, [count]), _scores(d, [count]), d.randint(1, 10)]
    operands += [d.choice([0.0, 0.25, 0.5, 0.3, 1.0]), d.choice([-np.inf, 0.0, 0.5, 0.2])]
    return [*operands, d.choice([0.0, 0.5, 0.1])][: {2: 4, 5: 6}.get(version, 5)]


@recipe("NonMaxSuppression")
def first_suppression(d):
    count = d.randint(1, 9)
    d.set(iou_threshold=d.choice([0.0, 0.25, 0.5, 1.0]))
    return [_boxes(d, [count]), _scores(d, [count]), d.randint(1, 10)]


@recipe("NonMaxSuppressionWithOverlaps")
def suppression_by_table(d):
    count = d.randint(1, 9)
    limits = [d.randint(1, 10), d.choice([0.0, 0.5, 1.0]), d.choice([-np.inf, 0.0, 0.5])]
    return [d.plain([count, count], 0, 1), _scores(d, [count]), *limits]


@recipe("CombinedNonMaxSuppression")
def combined_suppression(d):
    batch, count, classes = d.randint(1, 2), d.randint(1, 6), d.randint(1, 3)
    boxes = _boxes(d, [batch, count, d.choice([1, classes])]) / 2
    scores = d.rng.uniform(0, 1, [batch, count, classes])
    limits = [d.randint(1, 4), d.randint(1, 8)]
    return [boxes, scores, *limits, d.choice([0.0, 0.3, 0.5]), d.choice([-np.inf, 0.0, 0.4])]
