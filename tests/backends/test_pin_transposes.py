import pytest
import tensorflow as tf

from tests.support import normal
from tfx_passes import testing


@pytest.mark.parametrize(
    "use", [lambda t: 1 - tf.tanh(t), lambda t: 2 / t, lambda t: tf.squeeze(t, -1)]
)
def test_copies_an_operand_that_the_converter_would_spoil(use):
    outcome = testing.assert_fires(
        "pin-transposes", lambda x: use(tf.transpose(x)), (normal(1, 3, 4),), gradients=True
    )
    assert outcome.ops["GatherV2"] == 1


@pytest.mark.parametrize(
    "use", [lambda t: t - 1, lambda t: 1 - tf.sin(t), lambda t: tf.squeeze(t, 2), tf.negative]
)
def test_leaves_harmless_uses(use):
    outcome = testing.check("pin-transposes", lambda x: use(tf.transpose(x)), (normal(1, 3, 4),))
    assert not outcome.report.changed


def test_copies_before_a_reshape_of_unknown_sizes_between_transposes():
    def turned(x):
        y = tf.transpose(x, [1, 0, 2])
        return tf.transpose(tf.reshape(y, tf.shape(x)), [2, 0, 1])

    spec = [tf.TensorSpec([None] * 3)]
    outcome = testing.assert_fires("pin-transposes", turned, (normal(2, 3, 4),), signature=spec)
    assert outcome.ops["GatherV2"] == 1
