import tensorflow as tf

from tests.formats.models import v1
from tests.support import normal
from tfx_passes import testing, transform_graph_def

X = normal(3)


def test_merges_whole_chains():
    def fn(x):
        return tf.tanh(x * 2), tf.tanh(x * 2), tf.tanh(x * 3)

    outcome = testing.assert_fires("cse", fn, (X,), gradients=True)
    assert (outcome.ops["Tanh"], outcome.ops["Mul"], outcome.ops["Const"]) == (2, 2, 2)


def test_merges_pure_calls():
    inner = tf.function(tf.sin)
    outcome = testing.assert_fires("cse", lambda x: inner(x) * inner(x), (X,), gradients=True)
    assert outcome.ops["PartitionedCall"] == 1


def test_zeros_of_either_sign_stay_apart():
    def fn(x):
        slopes = [1 / tf.nn.leaky_relu(x, alpha) for alpha in (0.0, -0.0)]
        return slopes, 1 / (x * 0.0), 1 / (x * -0.0)

    outcome = testing.check("cse", fn, (-1.0,))
    assert (outcome.ops["LeakyRelu"], outcome.ops["Mul"]) == (2, 2)


def test_effects_and_random_draws_stay():
    v, shape = tf.Variable(1.0), [3]
    bump = tf.function(lambda: v.assign_add(1.0))

    def fn(x):
        differ = tf.reduce_any(tf.random.uniform(shape) != tf.random.uniform(shape))
        return v * x, bump(), bump(), v * x, differ

    outcome = testing.check("cse", fn, (X,), (X,))
    assert (outcome.ops["RandomUniform"], outcome.ops["StatefulPartitionedCall"]) == (2, 2)


def test_custom_gradients_stay():
    def scaled(factor):
        return tf.custom_gradient(lambda a: (tf.sin(a), lambda upstream: upstream * factor))

    def fn(x):
        return scaled(2.0)(x), scaled(5.0)(x), tf.sin(x)

    outcome = testing.assert_fires("cse", fn, (X,), gradients=True)
    assert (outcome.ops["Sin"], outcome.ops["IdentityN"]) == (1, 2)


def test_feeds_stay():
    with tf.Graph().as_default() as graph:
        a, b = (v1.placeholder(tf.float32) for _ in range(2))
        one = tf.constant(1.0)
        c, d = (v1.placeholder_with_default(one, []) for _ in range(2))
        tf.add_n([a, b, c, d], name="y")
    (total,) = (
        n for n in transform_graph_def(graph.as_graph_def(), "y", "cse").node if n.name == "y"
    )
    assert len(set(total.input)) == 4
