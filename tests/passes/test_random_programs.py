"""Random programs with calls, branches, loops and variables, through the passes in any order."""

import random

import pytest
import tensorflow as tf

from tests.formats.models import assert_same
from tests.support import f32, normal
from tfx_passes import rewrite
from tfx_passes.passes.cleanup.merge_functions import MergeFunctions

PASSES = [
    "inline", "cse", "fold-constants", "prune", "sink-constants", "infer-shapes", MergeFunctions(),
]  # fmt: skip
SEEDS = range(4)
CALLS = [normal(3), normal(2, seed=1)]


def program(rng, variables, depth):
    """A function of two vectors. Its choices are made now, so that every trace is the same."""
    steps = [
        (_step(rng, variables, depth), rng.random(), rng.random()) for _ in range(rng.randint(2, 5))
    ]

    def run(a, b):
        values = [a, b]
        for step, *picks in steps:
            values.append(step(*(values[int(pick * len(values))] for pick in picks)))
        return values[-1], values[-2]

    return run


def _step(rng, variables, depth):
    v, k = rng.choice(variables), rng.choice([0.5, -1.0])
    plain = [
        lambda a, b: tf.sin(a) * tf.sin(a) - b,
        lambda a, b: tf.tanh(a * b),
        lambda a, b: a * (tf.constant(k) + 1) + tf.cast(tf.size(b), tf.float32),
        lambda a, b: tf.identity(a),
        lambda a, b: a * v,
        lambda a, b: b + v.assign(tf.sin(v * k + tf.reduce_sum(a))),
        lambda a, b: (v.assign_add(k), a)[1],
        lambda a, b: _steep(a),
    ]
    if depth == 0 or rng.random() < 0.5:
        return rng.choice(plain)
    first, second = (program(rng, variables, depth - 1) for _ in range(2))
    callee, trips = tf.function(first, autograph=False), rng.randint(0, 2)

    def branch(predicate):
        return lambda a, b: tf.cond(predicate(a), lambda: first(a, b)[0], lambda: second(b, a)[1])

    def loop(a, b):
        shapes = [tf.TensorShape([None])] * 2
        return tf.while_loop(
            lambda *_: True, first, (a, b), tuple(shapes), maximum_iterations=trips
        )[0]

    return rng.choice(
        [
            lambda a, b: callee(a, b)[0],
            lambda a, b: callee(*callee(a, b))[1],
            branch(lambda a: a[0] > 0.1),
            branch(lambda a: tf.sin(k) > 0),
            loop,
        ]
    )


@tf.custom_gradient
def _steep(a):
    slope = tf.cos(a) + 2
    return tf.sin(a), lambda upstream: upstream * slope


def observe(fn, variables):
    seen = []
    for variable in variables:
        variable.assign(0.7)
    for x in map(tf.constant, CALLS):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = fn(x)
        slopes = tape.gradient(results, [x, *variables], unconnected_gradients="zero")
        seen.append([results, slopes, [variable.read_value() for variable in variables]])
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_values_state_and_gradients_stay(seed):
    rng = random.Random(seed)
    variables = [tf.Variable(0.0), tf.Variable(0.0)]
    run = program(rng, variables, depth=2)
    original = tf.function(lambda x: run(x, -x), input_signature=[f32(None)], autograph=False)
    rewritten = rewrite(original, rng.sample(PASSES * 2, 10)).get_concrete_function()
    assert_same(observe(rewritten, variables), observe(original, variables))
