import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import saved_ops
from tfx_passes.checking.consumers import open_model

v1 = tf.compat.v1
both_kinds = pytest.mark.parametrize("use_resource", [True, False])


def export(path, at_load, use_resource, **options):
    """``y = x * w + u``, where loading runs ``at_load(u, w)``."""
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [2]), v1.Variable([1.0, 2.0], use_resource=use_resource)
        u = v1.Variable([5.0, 5.0], use_resource=use_resource, **options)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * w + u})
        main_op = tf.group(at_load(u, w))
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=main_op
        )
        builder.save()
    return path


@both_kinds
@pytest.mark.parametrize(
    "at_load, options, expected",
    [
        (lambda u, w: u.assign(w * 2), {}, [3, 6]),
        (lambda u, w: u.assign_sub(w), {}, [5, 5]),
        (lambda u, w: u.initializer, {"collections": ["local_variables"]}, [6, 7]),
    ],
    ids=["derived", "subtracted", "local"],
)
def test_the_model_can_be_frozen(tmp_path, at_load, options, expected, use_resource):
    source = export(tmp_path / "in", at_load, use_resource, **options)
    stored, frozen = tmp_path / "stored", tmp_path / "frozen"
    assert tfx_passes.transform_saved_model(source, stored, "run-load-time-writes").changed
    assert not tfx_passes.transform_saved_model(
        stored, tmp_path / "2", "run-load-time-writes"
    ).changed
    tfx_passes.transform_saved_model(source, frozen, target="frozen")
    assert not [op for op in saved_ops(frozen) if "Var" in op or "Assign" in op]
    for model in (source, stored, frozen):
        found = open_model("tf", model)({"x": np.ones(2, np.float32)})
        np.testing.assert_array_equal(found["y"], expected)


@both_kinds
@pytest.mark.parametrize(
    "at_load, reason",
    [
        (lambda u, w: u.assign(tf.random.normal([2])), "may differ from one loading to the next"),
        (lambda u, w: [u.assign(w), w.assign(u * 2)], "also read while loading"),
    ],
)
def test_what_is_not_the_same_each_time_is_declined(tmp_path, at_load, reason, use_resource):
    source = export(tmp_path / "in", at_load, use_resource)
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", "run-load-time-writes")
    assert reason in str(report.declined) and not report.changed
