import tensorflow as tf

from tests.support import f32, normal
from tfx_passes import testing
from tfx_passes.ir import loops_in


def loose_loop(step):
    def fn(x):
        loose = [tf.TensorShape([None, None])]
        return tf.while_loop(lambda h: True, lambda h: [step(h)], [x], loose, maximum_iterations=2)

    return fn


def carried_shape(outcome):
    (loop,) = loops_in(outcome.module.graph)
    return loop.body.params[2].shape.as_list()


def test_tightens_a_loop_invariant():
    calls = (normal(2, 6),), (normal(3, 6),)
    outcome = testing.assert_fires(
        "infer-shapes", loose_loop(tf.tanh), *calls, signature=[f32(None, 6)], gradients=True
    )
    assert carried_shape(outcome) == [None, 6]


def test_a_dimension_that_grows_stays_unknown():
    fn = loose_loop(lambda h: tf.concat([h, h], 1))
    assert carried_shape(testing.assert_fires("infer-shapes", fn, (normal(2, 6),))) == [2, None]


def test_a_shared_function_keeps_its_general_shapes():
    size = tf.function(lambda a: tf.size(a * 2), input_signature=[f32(None)])
    outcome = testing.check(
        "infer-shapes,fold-constants", lambda x: (size(x), size(x[:1])), (normal(3),)
    )
    assert outcome.ops["Size"] == 1
