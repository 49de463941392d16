import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.passes.tpu.graphs import tf1, tpu_leftovers
from tests.support import f32, normal
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options

A, B = normal(3), normal(3, seed=1)


def replicated(step):
    def both(a, b):
        return tf1.tpu.replicate(step, [[a], [b]])

    return tf.function(both, autograph=False)


def all_summed(x):
    return tf.raw_ops.CrossReplicaSum(input=x, group_assignment=[[0, 1]])


@pytest.mark.parametrize("passes", ["strip-tpu", "form-tpu-clusters,strip-tpu"])
def test_every_replica_runs_and_a_shared_variable_is_updated_once(passes):
    total = tf.Variable(tf.zeros(3))

    def step(x):
        total.assign_add(all_summed(x))
        return tf.exp(x)

    stripped = tfx_passes.rewrite(replicated(step), passes)
    np.testing.assert_allclose(tf.nest.flatten(stripped(A, B)), np.exp([A, B]), 1e-6)
    np.testing.assert_allclose(total, A + B, 1e-6)
    assert not tpu_leftovers(stripped.get_concrete_function(A, B).graph.as_graph_def())


def test_a_second_run_changes_nothing():
    module = TracedFunction(replicated(all_summed).get_concrete_function(f32(3), f32(3))).module
    manager = PassManager(Options("strip-tpu", verify=True))
    assert manager.run(module).changed and not manager.run(module).changed


def test_replicas_that_disagree_about_a_variable_are_refused():
    last = tf.Variable(tf.zeros(3))
    with pytest.raises(tfx_passes.RefusedError, match="different value in each replica"):
        tfx_passes.rewrite(replicated(lambda x: last.assign(x) + 1), "strip-tpu")(A, B)


def test_an_op_that_only_a_tpu_has_is_refused():
    def fed():
        return tf.raw_ops.InfeedDequeue(dtype=tf.float32, shape=[3], name="feed")

    with pytest.raises(tfx_passes.RefusedError, match=r"InfeedDequeue node 'feed'.*no counterpart"):
        tfx_passes.rewrite(fed, "strip-tpu")()
