"""``find_nan``, its callback and ``cure-nans``."""

import math

import numpy as np
import pytest
import tensorflow as tf

import gradients
import tfx_passes
from tests.gradients.test_tapes import TRAPS, X, Y, keras, network  # noqa: F401 - A fixture.
from tfx_passes import testing

H = tf.constant([[0.0, 0.0], [1.0, 4.0]])
MASK = tf.constant([[0.0, 0.0], [1.0, 1.0]])
# For each cure: a trap, the op and phase in which its NaN is born, and the first row once cured.
CURES = {
    "masks": (lambda h: tf.math.log(h) * MASK, "Log", "forward", 0),
    "roots": (lambda h: tf.sqrt(tf.maximum(h, 0)), "Sqrt", "backward", 0),
    "norms,roots": (lambda h: h / tf.norm(h, axis=1, keepdims=True), "RealDiv", "forward", 0),
    "logs": (lambda h: tf.clip_by_value(tf.math.log(h), -5, 5), "Log", "backward", -5),
    "softmax": (
        lambda h: tf.nn.softmax(tf.where(MASK > 0, h, -math.inf)) * h,
        "Softmax",
        "forward",
        0,
    ),
}


def value_and_slope(function):
    with tf.GradientTape() as tape:
        tape.watch(H)
        y = function(H)
    return y.numpy(), tape.gradient(y, H).numpy()


@pytest.mark.parametrize("name", CURES)
def test_each_trap_is_found_and_cured(name):
    trap, op, phase, first_row = CURES[name]
    finding = gradients.find_nan(trap, [H])
    assert (finding.op_type, finding.phase) == (op, phase)
    assert "cure-nans" in finding.remedy and finding.source.startswith(__file__)
    passes = f"cure-nans{{only={name}}}"
    cured = tfx_passes.rewrite(trap, passes)
    (y, slope), (old_y, old_slope) = value_and_slope(cured), value_and_slope(trap)
    np.testing.assert_allclose([y[0], slope[0]], [[first_row] * 2, [0, 0]])
    np.testing.assert_allclose([y[1], slope[1]], [old_y[1], old_slope[1]], 1e-6)
    assert gradients.find_nan(cured, [H]) is None


def test_cures_settle_and_leave_healthy_values_alone():
    def function(h):
        return tf.nn.softmax(tf.math.log(h) * h) + h / tf.norm(h)

    outcome = testing.assert_fires("cure-nans", function, (H + 1,), gradients=True)
    assert "0 times NaN or infinity is now 0" in str(outcome.report)


def test_a_nan_in_a_loop_is_found_with_its_operand_and_iteration():
    def total(x):
        return tf.scan(lambda a, v: a + tf.math.log(v) * v, tf.nn.dropout(x, 1e-9), 0.0)

    finding = gradients.find_nan(total, [tf.constant([1.0, -2.0])])
    assert (finding.op_type, finding.values) == ("Log", [-2])
    assert "[iteration 1]" in str(finding)


def test_check_blames_the_logarithm_too():
    with pytest.raises(gradients.GradientError) as caught:
        gradients.check(CURES["masks"][0], [H])
    assert caught.value.op_type == "Log"


def test_what_reaches_no_result_does_not_count():
    assert gradients.find_nan(lambda x: tf.minimum(tf.stop_gradient(1 / x), 3) * x, [H]) is None
    assert "data" in gradients.find_nan(tf.tanh, [np.float32([math.nan])]).remedy


def test_the_callback_stops_fit_and_keeps_the_last_good_weights(keras, capsys):  # noqa: F811
    model, callback = network(keras, TRAPS["log"]), gradients.FindNan()
    before = model.get_weights()
    history = model.fit(X, Y, batch_size=8, epochs=3, verbose=0, callbacks=[callback])
    assert history.epoch == [0] and history.history.keys() == {"loss"}
    assert (callback.finding.op_type, callback.finding.values) == ("Log", [0])
    assert "lambda" in callback.finding.layer and "safe-select" in capsys.readouterr().err
    np.testing.assert_equal(model.get_weights(), before)
    healthy = network(keras, tf.tanh)
    assert healthy.fit(X, Y, epochs=2, verbose=0, callbacks=[callback]).epoch == [0, 1]
    assert callback.finding is None and "train_step" not in vars(healthy)
