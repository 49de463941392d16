import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.gradients.ops.inputs import single
from tests.gradients.support import MODES, assert_gradients, gradient_of, normal

pytestmark = pytest.mark.usefixtures("installed")

KERNELS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"])
@pytest.mark.parametrize(("corners", "centres"), [(False, False), (True, False), (False, True)])
def test_higher_orders(op, corners, centres):
    def resize(x):
        return getattr(raw, op)(
            images=x, size=[5, 3], align_corners=corners, half_pixel_centers=centres
        )

    assert_gradients(resize, single(2, 3, 7, 2), order=3)


def test_second_order_of_bilinear_in_every_mode():
    assert_gradients(
        lambda x: raw.ResizeBilinear(images=x, size=[5, 3]),
        normal(1, 3, 4, 2),
        order=2,
        modes=(*MODES, "xla"),
    )


@pytest.mark.parametrize(
    ("size", "corners"), [([3, 4], False), ([11, 1], False), ([3, 9], True), ([1, 7], True)]
)
def test_area(size, corners):
    assert_gradients(
        lambda x: raw.ResizeArea(images=x, size=size, align_corners=corners),
        normal(2, 5, 7, 3),
        order=2,
    )


def test_area_with_unknown_shapes():
    assert_gradients(
        lambda x: raw.ResizeArea(images=x, size=[2, 3]),
        single(1, 5, 7, 2),
        modes=("forward", "unknown_rank"),
    )


@pytest.mark.parametrize("method", ["bicubic", "area", "lanczos3"])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_other_types_agree_with_float32(method, dtype):
    x, weights = single(1, 4, 5, 2), single(1, 3, 7, 2)
    (expected,) = gradient_of(lambda x: tf.image.resize(x, [3, 7], method) * weights, x)
    (found,) = gradient_of(
        lambda x: tf.image.resize(tf.cast(x, dtype), [3, 7], method) * weights, x
    )
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize(
    ("kernel", "antialias"), [*((k, True) for k in KERNELS), ("triangle", False)]
)
def test_scale_and_translation(kernel, antialias):
    def place(x, scale, shift):
        return raw.ScaleAndTranslate(
            images=x,
            size=[3, 6],
            scale=[0.61, 1.27] + 0.1 * scale,
            translation=[0.23, -0.39] + 0.2 * shift,
            kernel_type=kernel,
            antialias=antialias,
        )

    zeros = np.zeros(2, np.float32)
    assert_gradients(place, single(2, 5, 4, 2), zeros, zeros, order=2)


def test_translation_has_a_gradient_at_the_identity():
    ramp = np.float32(np.arange(5).reshape(1, 5, 1, 1))

    def middle(shift):
        return raw.ScaleAndTranslate(
            images=ramp, size=[5, 1], scale=[1.0, 1.0], translation=shift, kernel_type="triangle"
        )[0, 2]

    np.testing.assert_allclose(gradient_of(middle, np.zeros(2, np.float32))[0], [-1, 0], atol=1e-6)


def test_area_resizing_of_a_single_row_with_aligned_corners():
    def resize(x):
        return tf.raw_ops.ResizeArea(images=x, size=[5, 2], align_corners=True)

    assert_gradients(resize, normal(1, 1, 3, 2), modes=("unknown_sizes",))
