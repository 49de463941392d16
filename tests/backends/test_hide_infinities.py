import numpy as np
import tensorflow as tf

from tfx_passes import testing


def test_no_infinite_constant_is_left():
    def masked(x):
        return tf.where(x > 0, x, [-np.inf, np.nan]), x / [0.0, 2.0], x + tf.math.log([0.0, 1.0])

    outcome = testing.assert_fires("hide-infinities", masked, ([1.0, -1.0],), ([-1.0, 1.0],))
    assert "inf" not in outcome.after.replace("__inference", "")
    assert (outcome.ops["Bitcast"], outcome.ops["RandomUniform"]) == (3, 1)


def test_declines_what_float32_cannot_hold():
    def shifted(x):
        return x + np.array([0.1, np.inf])

    testing.assert_declines("hide-infinities", shifted, (np.zeros(2),), reason="double-to-float")
