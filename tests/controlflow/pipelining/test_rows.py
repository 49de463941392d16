"""Exact mode on steps that sometimes share a row of a table."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from controlflow import stage
from tests.support import i32, normal
from tfx_passes import testing

ROWS = 40
WAITS = "a step that looks up a row which the last one writes waits for it"


class Tables(tf.Module):
    """Its updates go to other rows than it read, and the second table has two of each."""

    def __init__(self):
        self.first, self.second = (tf.Variable(normal(ROWS, 2)) for _ in range(2))
        self.weights = tf.Variable(normal(2, 2))

    def train(self, batches):
        total = 0.0
        for ids in batches:
            rows = tf.gather(self.first, ids) * tf.gather(self.second, ROWS - 1 - ids)
            change = tf.tanh((rows + tf.gather(self.second.value(), ids)) @ self.weights)
            self.weights.assign_sub(0.1 * tf.matmul(rows, change, transpose_a=True))
            self.first.scatter_sub(tf.IndexedSlices(change, (ids + 1) % ROWS))
            self.second.scatter_add(tf.IndexedSlices(change, ids // 2))
            self.second.scatter_max(tf.IndexedSlices(change, ids))
            total += tf.reduce_sum(change)
        return total


def test_every_pattern_of_collisions_gives_the_same_bits():
    rng, model = np.random.default_rng(0), Tables()
    sizes = [(0, 1), (1, 2), (2, 1), (3, 0), (60, 1), (60, 2), (9, 8)]
    start = [variable.numpy() for variable in model.variables]
    reports, spec = [], [i32(None, None)]
    plain = tf.function(model.train, input_signature=spec)
    fast = tfx_passes.rewrite(plain, "pipeline-loops", on_report=reports.append)
    for size in sizes:
        ids, results = tf.constant(rng.integers(0, ROWS, size), tf.int32), []
        for train in (plain, fast):
            for variable, value in zip(model.variables, start, strict=True):
                variable.assign(value)
            results.append([train(ids).numpy(), *(v.numpy() for v in model.variables)])
        np.testing.assert_equal(*results)
    assert WAITS in reports[0].passes[0].notes


def test_it_fires_once_and_compiles_with_xla():
    model, ids = Tables(), np.int32([[0], [9], [10], [25], [3], [3]])
    testing.assert_fires("pipeline-loops", model.train, (ids,), rtol=0, atol=0)
    model, twin = Tables(), Tables()
    for mine, other in zip(model.variables, twin.variables, strict=True):
        other.assign(mine)
    fast = tf.function(tfx_passes.rewrite(model.train, "pipeline-loops"), jit_compile=True)
    np.testing.assert_allclose(fast(tf.constant(ids)), twin.train(ids), 1e-4)


@pytest.mark.parametrize("kind", ["from the table", "random", "columns", "whole update"])
def test_rows_that_are_not_known_early_are_not_compared(kind):
    table = tf.Variable(normal(4, 4))

    def train(n):
        for i in tf.range(n):
            with stage("forward"):
                rows = tf.gather(table, [i], axis=int(kind == "columns"))
            rows = tf.reshape(rows, [1, 4]) @ tf.eye(4)
            ids = tf.argmax(rows, 1) if kind == "from the table" else [i]
            if kind == "random":
                ids = tf.random.uniform([1], 0, 4, tf.int32)
            with stage("backward"):
                table.scatter_sub(tf.IndexedSlices(rows, tf.convert_to_tensor(ids)))
                if kind == "whole update":
                    table.assign_add(tf.ones([4, 4]))

    reports = []
    tfx_passes.rewrite(train, "pipeline-loops", on_report=reports.append)(tf.constant(3))
    assert WAITS not in reports[0].passes[0].notes
