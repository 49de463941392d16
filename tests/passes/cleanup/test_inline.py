import itertools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.function import Defun

from tests.formats.models import v1
from tests.support import normal
from tfx_passes import rewrite, testing, transform_graph_def
from tfx_passes.ir import ancestors

X = normal(3)


def calls_in(outcome):
    return outcome.ops["PartitionedCall"] + outcome.ops["StatefulPartitionedCall"]


def test_nested_and_repeated_calls():
    w = tf.Variable(normal(3))
    inner = tf.function(lambda a: (tf.tanh(a * w), a))
    outer = tf.function(lambda a: inner(inner(a)[0]))
    outcome = testing.assert_fires("inline", lambda x: outer(x) + inner(x), (X,), gradients=True)
    assert (calls_in(outcome), outcome.ops["Tanh"]) == (0, 3)


def test_calls_inside_loops_and_branches():
    w = tf.Variable(normal(3))
    step = tf.function(lambda a: tf.sin(a * w))

    def fn(x):
        for i in tf.range(3):
            x = step(x) if i > 0 else x
        return x

    assert calls_in(testing.assert_fires("inline", fn, (X,), gradients=True)) == 0


@pytest.mark.parametrize("passes", ["inline", "inline,prune"])
def test_effects_keep_their_order(passes):
    v = tf.Variable(1.0)

    @tf.function
    def double():
        v.assign(v * 2)

    @tf.function
    def add(a):
        v.assign_add(a)
        return a

    def fn(x):
        double(), add(x), double()
        return v.read_value()

    outcome = testing.assert_fires(passes, fn, (1.0,), (5.0,))
    # A race could give the right values by luck, so the edges are checked too.
    kinds = ("AssignVariableOp", "AssignAddVariableOp", "ReadVariableOp")
    effects = [node for node in outcome.module.graph.sorted_nodes() if node.op in kinds]
    assert [node.op for node in effects if node.op != kinds[2]] == [kinds[0], kinds[1], kinds[0]]
    assert all(a in ancestors([b]) for a, b in itertools.pairwise(effects))


def test_assertion_in_a_call_whose_result_is_unused_still_fails():
    @tf.function
    def checked(a):
        tf.debugging.assert_positive(a)
        return a

    outcome = testing.assert_fires("inline,prune", lambda x: (checked(x), 1.0)[1], (1.0,))
    with pytest.raises(tf.errors.InvalidArgumentError):
        outcome.function(tf.constant(-1.0))


def test_seeded_random_ops_draw_the_same_numbers():
    def build():
        draw = tf.function(lambda: tf.random.uniform([2], seed=1))
        return tf.function(lambda: (draw(), draw()))

    stock, inlined = build(), rewrite(build(), "inline")
    for _ in range(2):
        np.testing.assert_array_equal(inlined(), stock())


def test_defun_call_on_a_tf1_variable():
    with tf.Graph().as_default() as graph:
        v = v1.get_variable("v", initializer=2.0, use_resource=False)
        square = Defun(tf.float32, func_name="square")(lambda a: a * a)
        with tf.control_dependencies([v.initializer]):
            tf.identity(square(v.read_value()), name="y")
    result = transform_graph_def(graph.as_graph_def(), ["y"], "inline")
    assert not result.library.function
    with v1.Session(graph=tf.Graph()) as session:
        assert session.run(tf.import_graph_def(result, return_elements=["y:0"])) == [4]


def test_declines_a_compiled_function_unless_forced():
    compiled = tf.function(lambda a: a * 2, jit_compile=True)
    testing.assert_declines("inline", lambda x: compiled(x), (X,), reason="force=true")
    assert calls_in(testing.assert_fires("inline{force=true}", lambda x: compiled(x), (X,))) == 0


def test_declines_a_function_that_converters_fuse():
    fused = tf.function(lambda a: a * 2, experimental_implements="scale")
    testing.assert_declines("inline{force=true}", lambda x: fused(x), (X,), reason="fused")
