"""Whatever the analysis says of a shape has to hold when TensorFlow runs the function."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import f32, normal
from tfx_passes.analysis.shapes import Shapes, Symbol
from tfx_passes.formats.function.traced import TracedFunction

SIZES = [(3, 5), (1, 1), (1, 4), (6, 1), (0, 2), (130, 7)]


def loop(step, start, trips=2):
    loose = [tf.TensorShape([None] * start.shape.rank)]
    return tf.while_loop(
        lambda h: True, lambda h: [step(h)], [start], loose, maximum_iterations=trips
    )[0]


def stacked_rows(x, y):
    rows = tf.TensorArray(tf.float32, tf.shape(y)[0])
    for i in tf.range(tf.shape(y)[0]):
        rows = rows.write(i, x * y[i, 0])
    return rows.stack()


def loose_call(fn, x):
    return tf.function(fn, input_signature=[tf.TensorSpec(None)])(x)


# x is [m, 4] and y is [n, 4]. Each case has the dimensions that have to be found; "?" is any other.
CASES = {
    "elementwise": (lambda x, y: tf.tanh(x) + x[:1], "? 4"),
    "bias": (lambda x, y: x + tf.ones([4]), "m 4"),
    "outer": (lambda x, y: x[:, None] * y[None], "m n 4"),
    "matmul": (lambda x, y: tf.matmul(x, y, transpose_b=True), "m n"),
    "concat": (lambda x, y: tf.concat([x, y], 0), "? 4"),
    "concat_sideways": (lambda x, y: tf.concat([x, x], 1), "m 8"),
    "reduce": (lambda x, y: tf.reduce_sum(tf.transpose(x), 0), "m"),
    "spelled": (lambda x, y: tf.zeros([tf.shape(y)[0], 2, tf.shape(x)[0]]), "n 2 m"),
    "flatten": (lambda x, y: tf.reshape(x, [-1]), "?"),
    "head": (lambda x, y: x[:125], "? 4"),
    "long_head": (lambda x, y: x[:100_000], "? 4"),
    "tail": (lambda x, y: x[-125:], "? 4"),
    "cut_by_other": (lambda x, y: x[: tf.shape(y)[0]], "? 4"),
    "strided_and_back": (lambda x, y: tf.tile(x[::2], [2, 1]), "? 4"),
    "gather": (lambda x, y: tf.gather(y, tf.zeros_like(x, tf.int32)), "m 4 4"),
    "data_dependent": (lambda x, y: tf.where(x > 0), "? 2"),
    "call": (lambda x, y: loose_call(tf.tanh, x), "m 4"),
    "same_in_branches": (lambda x, y: tf.cond(y[0, 0] > 0, lambda: x, lambda: -x), "m 4"),
    "differs_in_branches": (lambda x, y: tf.cond(tf.size(y) > 8, lambda: x, lambda: y), "? 4"),
    "steady_loop": (lambda x, y: loop(tf.tanh, x), "m 4"),
    "growing_loop": (lambda x, y: loop(lambda h: tf.concat([h, y], 0), x), "? 4"),
    "swapping_loop": (lambda x, y: loop(tf.transpose, x, 3), "? ?"),
    "loop_that_may_not_run": (lambda x, y: loop(lambda h: y, x, tf.shape(y)[0] - 1), "? 4"),
    "list": (stacked_rows, "n m 4"),
}


@pytest.mark.parametrize("name", CASES)
def test_dimensions_are_found_and_true(name):
    fn, expected = CASES[name]
    concrete = tf.function(fn, autograph=name == "list").get_concrete_function(
        f32(None, 4), f32(None, 4)
    )
    module = TracedFunction(concrete).module
    shapes = Shapes(module)
    letters = {
        shapes[param].dims[0]: letter
        for param, letter in zip(module.graph.params, "mn", strict=True)
    }
    dims = shapes[module.graph.results[0]].dims
    found = [letters.get(dim, "?") if isinstance(dim, Symbol) else str(dim) for dim in dims]
    assert found == expected.split()
    for m, n in SIZES:
        actual = concrete(tf.constant(normal(m, 4)), tf.constant(normal(n, 4))).shape
        sizes = {"m": m, "n": n, "?": None}
        assert actual.is_compatible_with([sizes[d] if d in sizes else int(d) for d in found])


def facts_of(fn, *specs):
    module = TracedFunction(tf.function(fn).get_concrete_function(*specs)).module
    shapes = Shapes(module)
    return [shapes[value] for value in (*module.graph.params, *module.graph.results)]


def test_broadcasting_two_unknown_dimensions_gives_neither():
    x, y, total, again = facts_of(lambda x, y: (x + y, x + y), f32(None), f32(None))
    assert total.dims[0] not in (x.dims[0], y.dims[0]) and total.dims == again.dims


def test_shapes_are_followed_as_data():
    def fn(x):
        shape = tf.shape(x)
        return tf.concat([shape[::-1], [shape[1] * 2 + tf.rank(x)]], 0)

    x, result = facts_of(fn, f32(None, 4))
    assert result.contents == (4, x.dims[0], 10)


def test_a_variable_of_any_shape_is_not_taken_for_its_first_value():
    v = tf.Variable(np.zeros(3, np.float32), shape=[None])
    *_, read = facts_of(lambda: v.read_value())
    assert read.shape.as_list() == [None]


@pytest.mark.parametrize(
    ("rows_of", "is_from_data"), [(lambda x: x[1:], False), (lambda x: x[x > 0], True)]
)
def test_a_size_is_known_to_come_from_the_data_or_not(rows_of, is_from_data):
    """XLA pads the one kind and not the other."""
    shared = tf.function(rows_of, input_signature=[f32(None)])

    def fn(x, amounts):
        return shared(x), shared(-x), tf.pad(rows_of(x), amounts)

    _, _, *results = facts_of(fn, f32(None), tf.TensorSpec([1, 2], tf.int32))
    assert [fact.dims[0].runtime for fact in results] == [is_from_data] * 3
