import pytest
import tensorflow as tf

pytestmark = pytest.mark.usefixtures("installed")

quantization = tf.quantization
X = [-3.0, 0.3, 4.0]


def tangent_of(fn, arguments, tangents):
    arguments, tangents = ([tf.constant(x) for x in side] for side in (arguments, tangents))
    with tf.autodiff.ForwardAccumulator(arguments, tangents) as accumulator:
        y = fn(*arguments)
    return accumulator.jvp(y).numpy().tolist()


@pytest.mark.parametrize(
    "quantize",
    [
        lambda x: quantization.fake_quant_with_min_max_args(x, -1, 2),
        lambda x: quantization.quantize_and_dequantize_v2(x, -1.0, 2.0, range_given=True),
    ],
)
def test_a_tangent_passes_inside_a_fixed_range(quantize):
    assert tangent_of(quantize, [X], [[5.0, 6.0, 7.0]]) == [0, 6, 0]


def test_beyond_a_learnt_range_the_tangent_is_that_of_its_end():
    quantize = quantization.fake_quant_with_min_max_vars
    assert tangent_of(quantize, [X, -1.0, 2.0], [[5.0, 6.0, 7.0], 8.0, 9.0]) == [8, 6, 9]


def test_each_channel_has_its_own_range():
    quantize = quantization.fake_quant_with_min_max_vars_per_channel
    arguments = [X, [-1.0, -1.0, -1.0], [2.0, 2.0, 2.0]]
    tangents = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]
    assert tangent_of(quantize, arguments, tangents) == [4, 2, 9]
