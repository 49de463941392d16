"""``rewrite``, from the side of the function that goes in and comes out."""

import collections
import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.formats.models import Recurrent, assert_same
from tests.support import f32, normal
from tfx_passes import UsageError, rewrite

PASSES = "inline,cse,fold-constants,prune"
X = tf.constant(normal(2, 3))


def redundant(x):
    return tf.sin(x) * tf.sin(x) + (tf.constant(1.0) + 2.0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda fn: fn,
        tf.function,
        tf.function(input_signature=[f32(None, 3)]),
        tf.function(jit_compile=True),
        lambda fn: tf.function(fn).get_concrete_function(f32(None, 3)),
    ],
    ids=["python", "traced", "signature", "compiled", "concrete"],
)
def test_takes_any_kind_of_function(wrap):
    reports = []
    assert_same(rewrite(wrap(redundant), on_report=reports.append)(X), redundant(X))
    assert [report.changed for report in reports] == [True]


def test_decorator_forms():
    @rewrite
    def bare(x):
        """Its manual."""
        return x + 1

    @rewrite(passes="prune")
    def with_options(x):
        return x + 2

    assert (bare.__name__, bare.__doc__) == ("bare", "Its manual.")
    assert_same([bare(X), with_options(X)], [X + 1, X + 2])


def test_passes_by_position_are_explained():
    with pytest.raises(UsageError, match="by keyword"):
        rewrite(["prune"])


def test_each_instance_has_its_own_variables():
    class Scale:
        def __init__(self, factor):
            self.factor, self.w = factor, None

        @rewrite
        def decorated(self, x):
            if self.w is None:
                self.w = tf.Variable(self.factor)
            return x * self.w

        @rewrite
        @tf.function(input_signature=[f32(None, 3)])
        def with_signature(self, x):
            return x * self.factor

        def plain(self, x):
            return x * self.factor

    for scale in (Scale(2.0), Scale(3.0)):
        results = [scale.decorated(X), scale.with_signature(X), rewrite(scale.plain)(X)]
        assert_same(results, [X * scale.factor] * 3)


def test_bound_traced_method():
    model = Recurrent()
    assert_same(rewrite(model.__call__, PASSES)(X), model(X))
    assert_same(rewrite(model.steps, PASSES)(X), model.steps(X))


def test_loaded_function(saved):
    loaded = tf.saved_model.load(str(saved("several_signatures")))
    assert_same(rewrite(loaded.__call__, PASSES)(X), loaded(X))
    assert_same(rewrite(loaded.signatures["serve"], PASSES)(x=X)["output_0"], loaded(X))


def test_keras_model_and_its_train_step():
    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "tanh")])
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse", jit_compile=False)
        return model

    stock, ours = build(), build()
    assert_same(rewrite(ours, PASSES)(X), stock(X))
    ours.train_step = rewrite(ours.train_step, PASSES)
    for model in (stock, ours):
        model.train_on_batch(X, normal(2, 2))
    assert_same(ours.get_weights(), stock.get_weights())


def test_arguments_and_results_keep_their_structure():
    Pair = collections.namedtuple("Pair", "left right")

    def fn(nest, *rest, scale=2.0, missing=None, **named):
        total = nest["a"] * scale + nest["b"][0] + sum(rest) + sum(named.values())
        return {"pair": Pair(total, None), "flag": missing is None, "same": [total, total], "n": 3}

    args, named = ({"a": X, "b": [X + 1]}, X, X), {"extra": X}
    for kwargs in (named, {"scale": 5.0, "missing": 1}):
        got, want = rewrite(fn)(*args, **kwargs), tf.function(fn)(*args, **kwargs)
        assert isinstance(got["pair"], Pair)
        assert_same(got, want)


@pytest.mark.parametrize("result", [None, (), {}])
def test_no_results(result):
    assert rewrite(lambda x: result)(X) == result


def test_composite_tensors():
    def fn(rows, matrix):
        return rows * 2, tf.sparse.transpose(matrix), tf.IndexedSlices(rows.values, tf.range(3))

    rows = tf.ragged.constant([[1.0], [2.0, 3.0]])
    got, want = (f(rows, rows.to_sparse()) for f in (rewrite(fn), tf.function(fn)))
    assert list(map(type, got)) == list(map(type, want))
    assert_same(*(tf.nest.flatten(r, expand_composites=True) for r in (got, want)))


def test_retraces_as_tf_function_does():
    reports = []
    free = rewrite(lambda x, n=1: x * n, on_report=reports.append)
    free(X), free(X + 1), free(X[0]), free(X, 2)
    assert len(reports) == 3
    fixed = tf.function(redundant, input_signature=[f32(None, 3)])
    fixed = rewrite(fixed, on_report=reports.append)
    fixed(X), fixed(X[:1])
    assert len(reports) == 4
    with pytest.raises(TypeError):
        fixed(X[0])


def test_variable_made_on_the_first_call():
    state = []

    def fn(x):
        if not state:
            state.append(tf.Variable(x))
        return state[0].assign_add(x)

    rewritten = rewrite(fn, PASSES)
    assert_same([rewritten(X), rewritten(X)], [2 * X, 3 * X])


def test_variables_are_shared_both_ways():
    v = tf.Variable(1.0)
    rewritten = rewrite(lambda x: v.assign(v * x), PASSES)
    assert rewritten(tf.constant(2.0)) == 2
    v.assign(5.0)
    assert rewritten(tf.constant(2.0)) == v == 10


def test_variables_as_arguments_may_be_the_same():
    def fn(a, b):
        before = b + 0
        a.assign_add(1.0)
        return before, b + 0

    u, v = tf.Variable(0.0), tf.Variable(10.0)
    rewritten = rewrite(fn, PASSES)
    assert_same(rewritten(u, v), (np.float32(10), np.float32(10)))
    assert_same(rewritten(u, u), (np.float32(1), np.float32(2)))
    assert_same(rewritten(v, u), (np.float32(2), np.float32(2)))
    assert v == 11


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("taped", [False, True])
def test_effects_happen_once(jit_compile, taped):
    calls = tf.Variable(0.0)

    def fn(x):
        calls.assign_add(1.0)
        return x * x

    rewritten = tf.function(rewrite(fn, PASSES), jit_compile=jit_compile)
    with tf.GradientTape() as tape:
        tape.watch([X] if taped else [])
        y = rewritten(X)
    assert_same(tape.gradient(y, X), 2 * X if taped else None)
    assert calls == 1


def test_python_callbacks_outlive_the_original():
    seen = []

    def fn(x):
        tf.numpy_function(lambda value: seen.append(value.shape), [x], [])
        return tf.py_function(lambda value: value * value, [x], tf.float32)

    rewritten = rewrite(fn, PASSES).get_concrete_function(X)
    del fn
    gc.collect()
    with tf.GradientTape() as tape:
        tape.watch(X)
        y = rewritten(X)
    assert_same([y, tape.gradient(y, X)], [X * X, 2 * X])
    assert seen == [(2, 3)]


def test_tables_generators_and_iterators():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    numbers = iter(tf.data.Dataset.range(1, 9))
    ours, stock = (tf.random.Generator.from_seed(1) for _ in range(2))

    def fn(key):
        table.insert(key, table.lookup(key) + next(numbers))
        return table.lookup(key), ours.normal([2])

    rewritten = rewrite(fn, PASSES)
    for total in (1, 3):
        assert_same(rewritten(tf.constant("a")), (np.int64(total), stock.normal([2])))


def derivatives(fn, variables):
    with tf.GradientTape() as tape:
        tape.watch(X)
        y = fn(X)
        loss = tf.reduce_sum(tf.sin(y))
    return [y, *map(tf.convert_to_tensor, tape.gradient(loss, [X, *variables]))]


def second_derivatives(fn, variables):
    return derivatives(lambda x: derivatives(fn, variables)[1], variables)


def test_gradients_through_loops_and_branches():
    model = Recurrent()
    want = derivatives(model, model.trainable_variables)
    assert_same(derivatives(rewrite(model.__call__, PASSES), model.trainable_variables), want)


def test_gradient_of_a_variable_that_one_branch_of_a_loop_reads():
    w = tf.Variable(normal(3))
    scale = tf.function(lambda h: h * w)

    def fn(x):
        for i in tf.range(3):
            x = tf.switch_case(i, [lambda x=x: scale(x), lambda x=x: tf.sin(x)])
            x = x + w if i == 1 else x
        return x

    assert_same(derivatives(rewrite(fn, []), [w]), derivatives(fn, [w]))


def test_gradients_inside_a_compiled_function():
    w = tf.Variable(normal(3, 3))

    def fn(x):
        step = lambda h: [tf.tanh(h @ w)]  # noqa: E731
        return tf.while_loop(lambda h: True, step, [x], maximum_iterations=3)[0]

    rewritten = rewrite(fn, PASSES)
    got = tf.function(lambda: derivatives(rewritten, [w]), jit_compile=True)()
    assert_same(got, derivatives(fn, [w]))


def test_second_order():
    w = tf.Variable(normal(3))

    def fn(x):
        for _ in tf.range(2):
            x = tf.sin(x * w)
        return x

    assert_same(second_derivatives(rewrite(fn, PASSES), [w]), second_derivatives(fn, [w]))


def test_tape_inside():
    stock, ours = Recurrent(), Recurrent()
    assert_same(rewrite(ours.train, PASSES)(X), stock.train(X))
    assert_same(ours.variables, stock.variables)


def test_sparse_gradient_of_an_embedding():
    table = tf.Variable(normal(5, 3))

    def fn(x):
        return x * tf.gather(table, [4, 4])

    assert_same(derivatives(rewrite(fn, PASSES), [table]), derivatives(fn, [table]))


def test_captured_tensors_can_be_watched():
    small = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(small)
        y = rewrite(lambda x: x * (small * small), PASSES)(X)
    assert_same(tape.gradient(y, small), 4 * tf.reduce_sum(X))


@tf.custom_gradient
def odd(x):
    """Its gradient is not the true one, and reads a tensor that the result does not need."""
    slope = tf.cos(x) + 2
    return tf.sin(x), lambda upstream: upstream * slope * x


@tf.custom_gradient
def around_odd(x):
    y = odd(x)
    return y, lambda upstream: odd(upstream) * y


@tf.custom_gradient
def with_integer(x, n):
    return (x * 2, n + 1), lambda upstream, _: (upstream * tf.cast(n, tf.float32), None)


W = tf.Variable(normal(3))


@tf.custom_gradient
def with_variable(x):
    def gradient(upstream, variables):
        return upstream * variables[0] * 2, [tf.reduce_sum(upstream * x, 0) * 3]

    return x * W, gradient


def in_loop(x):
    for _ in tf.range(2):
        x = odd(x * W)
    return x


def reads_outer_tensor(x):
    scale = scaled_by(tf.cos(x))
    x = tf.function(lambda h: scale(h) * 2)(x)
    for _ in tf.range(2):
        x = scale(x * W)
    return x


traced_odd = tf.function(odd)
CUSTOM = {
    "plain": lambda x: odd(x * W),
    "nested": lambda x: around_odd(x * W),
    "called_twice": lambda x: traced_odd(traced_odd(x) * W),
    "constant": lambda x: x * W + odd(tf.ones([3])),
    "integer": lambda x: with_integer(x * W, tf.constant(5))[0],
    "variable": with_variable,
    "loop": in_loop,
    "outer_tensor": reads_outer_tensor,
    "branch": lambda x: tf.cond(x[0, 0] < 9, lambda: odd(x * W), lambda: x),
    "recomputed": tf.recompute_grad(lambda x: tf.tanh(x * W)),
    "outer_capture": lambda x: tf.cond(x[0, 0] < 9, lambda: scaled_by(x + 1)(x * W), lambda: x),
}


def scaled_by(factor):
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda upstream: upstream * factor))


@pytest.mark.parametrize("name", CUSTOM)
def test_custom_gradients(name):
    fn = CUSTOM[name]
    assert_same(derivatives(rewrite(fn, PASSES), [W]), derivatives(tf.function(fn), [W]))


def test_custom_gradients_at_second_order():
    fn = CUSTOM["nested"]
    assert_same(
        second_derivatives(rewrite(fn, PASSES), [W]), second_derivatives(tf.function(fn), [W])
    )


def test_rewriting_twice():
    fn = CUSTOM["called_twice"]
    assert_same(derivatives(rewrite(rewrite(fn, PASSES), PASSES), [W]), derivatives(fn, [W]))


@pytest.mark.parametrize("name", ["plain", "called_twice"])
def test_rewritten_function_can_be_saved(name, tmp_path):
    root = tf.Module()
    root.w = W
    root.fn = rewrite(tf.function(CUSTOM[name], input_signature=[f32(None, 3)]), PASSES)
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same(derivatives(loaded.fn, [loaded.w]), derivatives(CUSTOM[name], [W]))


def test_custom_gradient_of_a_loaded_function(saved):
    loaded = tf.saved_model.load(str(saved("custom_gradients")))
    got = derivatives(rewrite(loaded.apply, PASSES), [loaded.w])
    assert_same(got, derivatives(loaded.apply, [loaded.w]))


def test_forward_mode():
    with tf.autodiff.ForwardAccumulator(X, tf.ones_like(X)) as accumulator:
        y = rewrite(redundant, PASSES)(X)
    assert_same(accumulator.jvp(y), tf.sin(2 * X))


def test_inside_a_session():
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        v = tf.Variable(2.0)
        y = rewrite(lambda x: redundant(x) * v, PASSES)(tf.constant(normal(2, 3)))
        session.run(v.initializer)
        got = session.run(y)
    assert_same(got, 2 * redundant(X))


def test_a_loop_over_a_list_is_differentiated_under_xla():
    def fn(x):
        return tf.foldl(lambda h, row: tf.sin(h) * row, x, tf.ones(3))

    def slope(f, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    x, rewritten = tf.constant(normal(27, 3)), rewrite(fn)
    compiled = tf.function(lambda x: slope(rewritten, x), jit_compile=True)
    np.testing.assert_allclose(compiled(x), slope(fn, x), 1e-4, 1e-6)
