"""Ops that the converters get right one by one, but not in a row."""

import pytest

from tests.search import trial
from tests.search.chains import Chain
from tfx_passes.backends import BACKENDS

IMAGES, ANY_IMAGES = (2, 4, 6, 2), (None, None, None, 2)
SWAP = "tf.transpose(x, [2, 1, 0])"
POOL = "tf.nn.avg_pool2d(x, 2, 2, 'VALID')"


def chain(shape, *steps, declared=None):
    return Chain(shape, declared or shape, steps)


def assert_converts(chains, target):
    cases = [chain.case() for chain in chains]
    assert all(case.is_valid() for case in cases)
    assert trial.try_together(BACKENDS[target], cases) == [trial.OK] * len(cases)


# For each fault, the target and chains that show it.
FAULTS = {
    "a term of one entry is multiplied by the weights": (
        "tflite",
        [
            chain((2, 1, 3), "(x + C(1)) @ C(3, 3)", "x / 1", "tf.nn.bias_add(x, C(3))"),
            chain((2, 3), "(x - C(1)) @ C(3, 3)", "x / 1", "x + C(3)"),
            chain((2, 1, 3), "(x * C(1)) @ C(3, 3)", "x / 1", "x + C(3)"),
            chain((2, 1, 3), "(x + C(1, 1)) @ C(3, 3)", "x / 1", "x + C(3)"),
        ],
    ),
    "a constant changes places with a transpose": (
        "tflite",
        [
            chain((2, 3, 4), SWAP, "1 - x"),
            chain((2, 3, 4), SWAP, "C(4, 3, 2) / x"),
            chain((2, 3, 4), SWAP, "tf.math.reciprocal(x)"),
            chain((2, 3, 4), SWAP, "tf.nn.relu(x * 2 + 1)", "3 - x"),
            chain((2, 3, 4), SWAP, "C(4, 3, 2) + -x"),
            chain((2, 3, 4), SWAP, "1 - tf.sigmoid(x)"),
            chain((4, 3), "tf.nn.log_softmax(x, 0)", "1 - x", declared=(None, 3)),
        ],
    ),
    "a squeeze after a transpose takes the wrong axis": (
        "tflite",
        [
            chain((1, 3, 4), SWAP, "tf.squeeze(x, -1)"),
            chain((2, 1, 4), SWAP, "tf.squeeze(x, 1)", declared=(None, 1, None)),
            chain(
                (1, 2, 2, 2),
                "tf.reshape(tf.transpose(x, [0, 2, 3, 1]), [2, 2, 2])",
                "tf.transpose(x, [0, 2, 1])",
            ),
        ],
    ),
    "any normalisation becomes the builtin one": (
        "tflite",
        [
            chain((3, 4), "tf.nn.l2_normalize(x)"),
            chain((2, 3, 4), "tf.nn.l2_normalize(x, [-1, 1])"),
            chain((3, 4), "tf.nn.l2_normalize(x / 1000, -1, 1e-4)"),
            chain((3, 3), "x / tf.sqrt(tf.reduce_sum(tf.square(x), -1))"),
        ],
    ),
    "a broadcast is lost or moved": (
        "tflite",
        [
            chain((3, 4), "tf.reduce_sum(tf.broadcast_to(x, [2, 3, 4]), 0)"),
            chain((3, 4), "tf.reduce_sum(tf.broadcast_to(x, [2, 3, 4]) ** 2, 1)"),
            chain((4,), "tf.maximum(x, tf.zeros([3, 4]))"),
            chain((4,), "tf.minimum(tf.maximum(x, -tf.ones([3, 4])), 1)"),
        ],
    ),
    "a GELU is missed": (
        "tflite",
        [chain((3, 4), "tf.nn.relu(tf.nn.gelu(x))"), chain((3, 4), "tf.nn.gelu(-x)")],
    ),
    "a reshape hides the number of channels": (
        "tflite",
        [chain(IMAGES, "tf.nn.conv1d(x, C(2, 2, 3), 1, 'SAME')", declared=ANY_IMAGES)],
    ),
    "a tile is dropped": (
        "tflite",
        [
            chain((3, 4), "tf.tile(x, [2, 1]) + 1", declared=(None, 4)),
            chain((3, 1, 4), "tf.tile(x, [2, 3, 2])", "x * x", declared=(None, 1, None)),
        ],
    ),
    "a stack of slices becomes the whole vector": (
        "tflite",
        [
            chain(shape, f"tf.stack([{entry} for i in range(3)], {axis})", declared=declared)
            for shape, declared, entry, axis in (
                ((4,), None, "tf.reshape(tf.slice(x, [i], [1]), [])", 0),
                ((4,), (None,), "tf.squeeze(x[i : i + 1], 0)", -1),
                ((4,), None, "tf.squeeze(tf.sin(x)[i : i + 1][None])", 0),
                ((4, 2), None, "tf.squeeze(x[i : i + 1], 0)", 1),
            )
        ],
    ),
    "a square keeps the shape from before a transpose": (
        "onnx",
        [
            chain((1, 2, 2, 2), POOL, "x / tf.reduce_sum(x * x, -1, True)"),
            chain((1, 3, 4), "tf.reverse(x, [1])", "tf.square(x)"),
            chain((1, 3, 4), "tf.reverse(x, [1])", "tf.math.squared_difference(x, 1.5)"),
        ],
    ),
    "a constant for each row becomes a bias": (
        "onnx",
        [chain((1, 3, 3, 2), "tf.nn.conv2d(x, C(2, 2, 2, 3), 1, 'SAME') + C(3, 1, 1)")],
    ),
    "a resized image is a pixel short": (
        "onnx",
        [
            chain(IMAGES, "tf.image.resize(x, [4, 5]) - C(5, 2)"),
            chain(IMAGES, "tf.image.resize(x, [4, 5], 'nearest')", "tf.reverse(x, [2])"),
        ],
    ),
    "a resize picks the neighbouring pixel": (
        "onnx",
        [
            chain((1, 2, old, 1), f"tf.image.resize(x, [2, {new}], 'nearest')", declared=declared)
            for old, new in ((14, 23), (26, 11))
            for declared in (None, (1, 2, None, 1))
        ],
    ),
    "a slice takes its axes for its bounds": (
        "onnx",
        [
            chain(
                (3, 3, 4),
                "tf.sort(x, 0)",
                "tf.tile(x, [2, 2, 1])",
                cut,
                "tf.sin(x)",
                declared=(None, 3, 4),
            )
            for cut in ("x[::2]", "x[:, 1:]", "x[..., :2]")
        ],
    ),
    "a dilated convolution cannot pad": (
        "onnx",
        [
            chain(IMAGES, f"tf.nn.conv2d(x, C(2, 3, 2, 2), {options})", declared=ANY_IMAGES)
            for options in ("1, 'SAME', dilations=2", "1, 'SAME', dilations=[3, 1]")
        ],
    ),
    "a split has a length of -1": (
        "onnx",
        [
            chain((3, 4), "tf.split(x, [1, -1], 0)[1]", declared=(None, 4)),
            chain((3, 4), "tf.split(x, [tf.shape(x)[0], -1], 1)[1]", declared=(None, 4)),
        ],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_converter_is_avoided(fault):
    target, chains = FAULTS[fault]
    assert_converts(chains, target)


def test_a_gelu_after_a_transpose_stays_whole():
    assert_converts([chain((2, 3, 4), SWAP, "tf.nn.gelu(x)")], "tflite")


def test_tflite_refuses_a_convolution_of_unknown_depth():
    open_depth = chain(IMAGES, "tf.nn.conv2d(x, C(2, 2, 2, 3), 1, 'SAME')", declared=(None,) * 4)
    (verdict,) = trial.try_together(BACKENDS["tflite"], [open_depth.case()])
    assert verdict.startswith(trial.REFUSED) and "needs the number of channels" in verdict
