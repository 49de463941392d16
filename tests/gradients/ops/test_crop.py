import itertools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

import gradients
from tests.gradients.ops.inputs import single
from tests.gradients.support import assert_gradients, gradient_of, normal

pytestmark = pytest.mark.usefixtures("installed")

# Inside, upside down, and partly outside.
BOXES = np.float32([[0.1, 0.15, 0.8, 0.9], [0.9, 0.07, 0.2, 0.55], [-0.3, 0.4, 0.62, 1.3]])


@pytest.mark.parametrize(
    ("method", "size"), [("bilinear", [2, 3]), ("bilinear", [1, 2]), ("nearest", [3, 2])]
)
def test_crop_and_resize_for_images_and_boxes(method, size):
    def crop(x, nudge):
        return tf.image.crop_and_resize(x, BOXES + 0.1 * nudge, [1, 0, 1], size, method, 0.5)

    assert_gradients(crop, single(2, 4, 5, 2), np.zeros_like(BOXES), order=2, modes=("forward",))


def test_boxes_of_nearest_have_no_slope():
    images = single(2, 4, 5, 2)
    (found,) = gradient_of(
        lambda boxes: tf.image.crop_and_resize(images, boxes, [1, 0, 1], [2, 2], "nearest"), BOXES
    )
    assert not found.any()


@pytest.mark.parametrize("op", ["ExtractGlimpse", "ExtractGlimpseV2"])
@pytest.mark.parametrize(("centered", "normalized"), itertools.product([False, True], repeat=2))
def test_glimpses_inside_and_over_the_edge(op, centered, normalized):
    def glimpse(x):
        return getattr(raw, op)(
            input=x,
            size=[2, 3],
            offsets=[[0.3, 0.4], [-1.2, 0.9]],
            centered=centered,
            normalized=normalized,
            uniform_noise=False,
            noise="zero",
        )

    assert_gradients(glimpse, single(2, 4, 5, 2), order=2)


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_noise_follows_the_shift_and_scale_of_its_image(noise):
    images = tf.constant(single(2, 3, 3, 2))
    with tf.GradientTape() as tape:
        tape.watch(images)
        glimpse = tf.image.extract_glimpse(images, [5, 5], [[1.0, 1.0]] * 2, False, False, noise)
    found = tape.gradient(glimpse, images)
    np.testing.assert_allclose(np.sum(found), np.size(glimpse), rtol=1e-5)
    np.testing.assert_allclose(np.sum(found * images), np.sum(glimpse), atol=1e-4)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_patches_of_unknown_size(padding):
    def flat(x):
        return tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1], padding)

    def solid(x):
        return tf.extract_volume_patches(x, [1, 2, 1, 3, 1], [1, 1, 2, 2, 1], padding)

    assert_gradients(flat, normal(2, 5, 4, 2), order=2, modes=("unknown_sizes",))
    assert_gradients(solid, normal(2, 3, 3, 4, 2), order=2, modes=("unknown_sizes",))


@pytest.mark.slow
def test_forward_over_forward_mode_keeps_the_term_of_images_and_boxes():
    def crop(images, boxes):
        return tf.image.crop_and_resize(images, boxes, [0], [2, 2])

    arguments = [normal(1, 4, 3, 1, dtype=np.float32), np.float32([[0.1, 0.2, 0.8, 0.7]])]
    gradients.check(crop, arguments, order=2, mode="forward")
