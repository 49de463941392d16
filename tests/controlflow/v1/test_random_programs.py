"""Random nests of TF1 control flow and arrays, and their gradients."""

import random

import pytest
import tensorflow as tf

from tests.controlflow.v1.support import BOTH, build, convert, optimised, tf1
from tests.support import normal

CALLS = [(normal(3, seed=seed), normal(3, seed=seed + 9), seed) for seed in (2, 0, 3, 1)]


class Program:
    """Every value is a float vector of three; ``n`` is a trip count."""

    def __init__(self, seed, n):
        self.rng, self.n = random.Random(seed), n
        self.predicates = []

    def value(self, known, depth):
        forms = [self.cond, self.cond, self.case, self.loop, self.map, self.scan, self.array]
        form = self.rng.choice(forms) if depth and self.rng.random() < 0.85 else self.arithmetic
        outer = list(self.predicates)
        result = form(known, depth - 1)
        self.predicates = outer + self.predicates[len(outer) : len(outer) + (form == self.cond)]
        return result

    def block(self, known, depth):
        known, outer = list(known), list(self.predicates)
        for _ in range(self.rng.randint(1, 2)):
            known.append(self.value(known, depth))
        self.predicates = outer
        return known[-1] + 0.5 * known[-2] if self.rng.random() < 0.7 else known[-1]

    def arithmetic(self, known, _):
        a, b = self.rng.choice(known), self.rng.choice(known[-2:])
        forms = [lambda: tf.sin(a) * b, lambda: tf.tanh(a + b), lambda: b, lambda: tf.ones([3])]
        return self.rng.choices(forms, [4, 4, 1, 1])[0]()

    def predicate(self, known):
        if self.predicates and self.rng.random() < 0.4:
            return self.rng.choice(self.predicates)
        self.predicates.append(self.rng.choice(known)[self.rng.randrange(3)] > 0.05)
        return self.predicates[-1]

    def cond(self, known, depth):
        branch = lambda: self.block(known, depth)  # noqa: E731
        return tf1.cond(self.predicate(known), branch, branch)

    def case(self, known, depth):
        pairs = [(self.predicate(known), lambda: self.block(known, 0)) for _ in range(2)]
        return tf1.case(pairs, lambda: self.block(known, depth))

    def loop(self, known, depth):
        def body(i, a, b):
            new = self.block([*known, a, b], depth)
            return i + 1, *self.rng.choice([(new, a), (new, b), (b * 0.5, new)])

        initial = 0, self.rng.choice(known), known[-1]
        maximum = self.rng.choice([None, 2])
        results = tf1.while_loop(
            lambda i, *_: i < self.n, body, initial, maximum_iterations=maximum
        )
        return results[1] + results[2] if self.rng.random() < 0.5 else results[1]

    def rows(self, known):
        return tf.stack([self.rng.choice(known), known[-1]])

    def map(self, known, depth):
        return tf.reduce_mean(
            tf1.map_fn(lambda r: self.block([*known, r], depth), self.rows(known)), 0
        )

    def scan(self, known, depth):
        return tf1.scan(lambda a, r: self.block([*known, a, r], depth), self.rows(known))[-1]

    def array(self, known, depth):
        def body(i, array):
            write = lambda: array.write(i, self.block([*known, array.read(i - 1)], depth))  # noqa: E731
            if self.rng.random() < 0.5:
                return i + 1, write()
            return i + 1, tf1.cond(self.predicate(known), write, lambda: array.write(i, known[0]))

        grows, outer = self.rng.random() < 0.5, list(self.predicates)
        array = tf.TensorArray(tf.float32, 1 if grows else self.n + 1, grows, False)
        _, array = tf1.while_loop(lambda i, _: i <= self.n, body, (1, array.write(0, known[-1])))
        self.predicates = outer
        if self.rng.random() < 0.5:
            return tf.reduce_mean(array.stack(), 0)
        return tf.reduce_mean(array.gather([0, self.n, 0]), 0) + array.read(self.n)


def random_model(seed, depth=2):
    def fn(x, y, n):
        result = Program(seed, n).block([x, y], depth)
        slopes = tf.gradients(tf.sin(result), [x, y]) if seed % 3 else []
        return [result, *(slope for slope in slopes if slope is not None)]

    shapes = [[None], [None], []] if seed % 5 == 2 else None
    return build(fn, CALLS[0], shapes=shapes, add_shapes=seed % 4 != 1)


@pytest.mark.parametrize("seed", [2, 3, 7, 8, 9, 11, 12])
def test_results_and_gradients_are_kept(seed):
    convert(random_model(seed), *CALLS, passes=[*BOTH, "prune"] if seed % 2 else BOTH)


@pytest.mark.parametrize("seed", [102, 117])
def test_after_grappler(seed):
    convert(optimised(random_model(seed)), *CALLS)
