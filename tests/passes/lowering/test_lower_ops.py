import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import normal, save
from tfx_passes import testing
from tfx_passes.backends import BACKENDS
from tfx_passes.checking.consumers import open_model
from tfx_passes.lowerings import backprop

raw = tf.raw_ops
X, DY = 4 * normal(2, 3, 4), normal(2, 3, 4, seed=1)
CORNERS = np.abs(normal(12, 2))
BOXES, SCORES = np.concatenate([CORNERS, CORNERS + 1], 1), np.abs(normal(12))
BY_FEATURES = ("ReluGrad", "Relu6Grad", "LeakyReluGrad", "SoftplusGrad", "SoftsignGrad")


def gradient_ops(x, dy):
    results = {op: getattr(raw, op)(gradients=dy, features=x) for op in BY_FEATURES}
    results |= {op: getattr(raw, op)(gradients=dy, outputs=x) for op in ("EluGrad", "SeluGrad")}
    for op in ("TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad"):
        results[op] = getattr(raw, op)(y=x, dy=dy)
    results["BiasAddGrad"] = raw.BiasAddGrad(out_backprop=dy)
    results["BiasAddGrad_first"] = raw.BiasAddGrad(out_backprop=dy, data_format="NCHW")
    results["ShapeN"] = tf.concat(raw.ShapeN(input=[x, dy[:, 0]]), 0)
    results["Mul"] = tf.exp(0.0 * x)
    free = x[:, : tf.shape(x)[0]]
    results["new_axes"] = free[None, :, -1, None]
    results["new_axes_last"] = free[:, None, ..., None, 1:, None]
    results["ClipByValue"] = raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.sin(x[::-1, -1, None, 1:] * x[:1, :, 1:])
    results["slices"] = tape.gradient(y, x)
    return {name.lower(): value for name, value in results.items()}


def suppressions(boxes, scores):
    common = {"boxes": boxes, "scores": scores, "max_output_size": 10, "iou_threshold": 0.2}
    return {
        "v2": raw.NonMaxSuppressionV2(**common),
        "v3": raw.NonMaxSuppressionV3(**common, score_threshold=0.5),
        "v4": raw.NonMaxSuppressionV4(**common, score_threshold=0.5)[0],
        "v5": raw.NonMaxSuppressionV5(**common, score_threshold=0.5, soft_nms_sigma=0.3)[1],
    }


def selects_and_gathers(x, words):
    return {
        "log": tf.where(x > 0, tf.math.log(x), 0.0),
        "rows": raw.Select(condition=x[:, 0, 0] > 0, x=x, y=x / 0),
        "stitched": tf.dynamic_stitch([[2, 0], tf.size(x) % 22], [x[:, 0], x[0, 1]])[::2],
        "ellipsis": x[0, 0][..., None, 1:] + x[0][..., :1, -1],
        "picked": tf.gather(words, [1, 0]),
    }


GROUPS = {
    "gradients": (gradient_ops, {"x": X, "dy": DY}),
    "suppression": (suppressions, {"boxes": BOXES, "scores": SCORES}),
    "indexing": (
        selects_and_gathers,
        {"x": X, "words": np.array([[b"a", b"b"], [b"c", b"d"]], object)},
    ),
}


def specs_of(feed):
    return {
        name: tf.TensorSpec([None, *array.shape[1:]], tf.as_dtype(array.dtype))
        for name, array in feed.items()
    }


@pytest.mark.parametrize("group", GROUPS)
def test_without_a_target_it_lowers_what_any_consumer_needs(group):
    fn, feed = GROUPS[group]
    specs = list(specs_of(feed).values())
    outcome = testing.assert_fires("lower-ops", fn, tuple(feed.values()), signature=specs)
    for target in ("tflite", "onnx"):
        assert not [b for b in BACKENDS[target].blockers(outcome.module) if b.obstacle.remedy]


@pytest.mark.parametrize(
    ("target", "group"),
    [
        ("tflite", "gradients"),
        ("onnx", "gradients"),
        ("tflite", "suppression"),
        ("onnx", "indexing"),
    ],
)
def test_the_consumer_computes_the_same(tmp_path, target, group):
    fn, feed = GROUPS[group]
    source = save(tmp_path / "in", fn, **specs_of(feed))
    tfx_passes.transform_saved_model(source, tmp_path / "out", target=target)
    actual = open_model(target, tmp_path / "out")(feed)
    for name, expected in open_model("tf", source)(feed).items():
        if expected.dtype == object:
            assert actual[name].tolist() == expected.tolist()
        else:
            np.testing.assert_allclose(
                actual[name], expected, 1e-4, 1e-5, err_msg=name, strict=True
            )


def test_broadcast_gradient_args_on_all_small_shapes():
    shapes = [s for rank in range(3) for s in itertools.product((1, 2), repeat=rank)]
    for a, b in itertools.product(shapes, repeat=2):
        s0, s1 = tf.constant(a, tf.int32), tf.constant(b, tf.int32)
        expected = [axes.numpy().tolist() for axes in raw.BroadcastGradientArgs(s0=s0, s1=s1)]
        assert [
            axes.numpy().tolist() for axes in backprop.broadcast_gradient_args(s0, s1)
        ] == expected


def test_a_target_lowers_only_what_its_consumer_needs():
    fn, feed = GROUPS["suppression"]
    assert testing.check("lower-ops", fn, tuple(feed.values()), target="tf").ops[
        "NonMaxSuppressionV3"
    ]


def test_declines_an_op_with_its_own_gradient():
    def clip(x):
        with tf.compat.v1.get_default_graph().gradient_override_map({"ClipByValue": "Identity"}):
            return raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0)

    testing.assert_declines("lower-ops", clip, (X,), reason="a gradient of its own")
