"""Programs that a stock consumer takes for a layer which computes something else."""

import pytest

from tests.backends.test_faults import verdicts_on
from tests.search import trial
from tests.search.idioms import idiom_case
from tests.support import needs_newest

pytestmark = needs_newest("have other patterns")


def norm(quotient="d / {}", power=2.0, centred="x - mean(x, [2], True)"):
    deviation = f"tf.sqrt(mean(d ** {power}, [2], True) + 0.1)"
    return f"tf.tanh((lambda d: {quotient.format(deviation)} * C(4) + C(4))({centred}))"


def shuffled(convolution, pads="[[0, 0], [0, 0]]", crops="[[0, 0], [0, 0]]"):
    inner = convolution.format(f"tf.space_to_batch(x, [2, 2], {pads})")
    return f"tf.batch_to_space({inner}, [2, 2], {crops})"


PLAIN = "conv({}, C(2, 2, 2, 2), 1, 'VALID')"
NORMS = [
    norm(power=4.0),
    norm(quotient="{} / d"),
    norm(centred="mean(x, [2], True) - x"),
    norm(centred="x - mean(x, [2], False)"),
]
DILATIONS = [
    shuffled("conv({}, C(2, 2, 2, 2), 2, 'VALID')", "[[1, 1], [2, 0]]"),
    shuffled("conv({}, C(2, 2, 2, 2), 1, 'VALID', dilations=2)", "[[1, 1], [2, 0]]"),
    shuffled(PLAIN, "[[2, 2], [2, 2]]"),
    shuffled(PLAIN, crops="[[0, 1], [0, 0]]"),
    shuffled(f"returned({PLAIN})"),
    shuffled("nn.bias_add(conv({}, C(3, 3, 2, 2), 1, 'VALID'), C(2))", "[[2, 2], [2, 2]]"),
]
SQUARED = "tf.transpose(x, [1, 0, 2]) @ tf.transpose(x, [1, 0, 2])"
CUBE, IMAGES = (4, 4, 4), (2, 6, 6, 2)
PROGRAMS = {
    "tflite": {
        CUBE: [
            "x * (nn.relu6(x + 3.0) / tf.fill([1, 1, 1, 1], 6.0))",
            SQUARED,
            "x ** tf.ones([2, 1, 1, 1])",
            "cast(tf.one_hot(tf.argmax(x, 2), 4, 1, -1))",
            "tf.one_hot(tf.argmax(x[0], 1, tf.int32) + 1, 4) @ C(4, 3)",
        ],
        (None, 4, 4): [
            "tf.concat([tf.tanh(x), tf.zeros([4, 0, 4])], 1)",
            "tf.where(cast(x > 0.25) < 0.0, x, 1.0)",
        ],
        IMAGES: DILATIONS,
    },
    "onnx": {
        CUBE: [
            *NORMS,
            "x * cast(tf.greater(0.25, x))",
            "x * cast(x > C(4))",
            "tf.maximum(x, C(4) * x)",
            "(lambda x: tf.maximum(x, 0.2 * x))(tf.maximum(x, 0.3 * x))",
            "C(1, 1) * (x[0] @ x[1]) + x[2]",
        ],
        IMAGES: [
            *DILATIONS,
            "conv(tf.pad(x, [[0, 0], [1, 1], [1, 0], [0, 0]]), C(2, 2, 2, 2), 1, "
            "[[0, 0], [1, 0], [0, 1], [0, 0]])",
            "nn.bias_add(nn.bias_add(conv(x, C(2, 2, 2, 2), 1, 'SAME'), C(2)), C(2))",
        ],
    },
    ".tflite": {CUBE: [SQUARED]},
    ".onnx": {CUBE: NORMS},
}


@pytest.mark.parametrize("target", PROGRAMS)
def test_each_keeps_its_meaning(target):
    cases = [
        idiom_case(text, tuple(size or 4 for size in shape), shape)
        for shape, texts in PROGRAMS[target].items()
        for text in texts
    ]
    assert all(case.is_valid() for case in cases)
    assert set(verdicts_on(target, cases).values()) == {trial.OK}


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_the_real_layers_are_left_for_the_converter_to_fuse(target):
    texts = {
        IMAGES: "nn.atrous_conv2d(nn.atrous_conv2d(x, C(3, 2, 2, 2), 2, 'SAME'), "
        "C(2, 2, 2, 2), 4, 'VALID')",
        CUBE: norm(),
    }
    cases = [idiom_case(text, shape, shape) for shape, text in texts.items()]

    def has_no_copies(module):
        ops = [node.op for node in module.graph.nodes]
        assert ops.count("BatchToSpaceND") == 2 and "GatherV2" not in ops

    assert all(case.is_valid() for case in cases)
    assert trial.try_together(trial.ROUTES[target], cases, watch=has_no_copies) == [trial.OK] * 2
