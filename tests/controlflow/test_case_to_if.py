import pytest
import tensorflow as tf

import tfx_passes
from tests.support import normal
from tfx_passes import testing


@pytest.mark.parametrize("count", [2, 4])
def test_every_index_takes_its_branch(count):
    hits = tf.Variable(0.0)

    def branch(k, x):
        hits.assign_add(k + 1.0)
        return tf.sin(x + k)

    def choose(index, x):
        return tf.switch_case(index, [lambda k=k: branch(k, x) for k in range(count)])

    calls = [(index, normal(3)) for index in range(-1, count + 1)]
    outcome = testing.assert_fires("case-to-if", choose, *calls, gradients=True)
    assert not outcome.ops.keys() & {"Case", "StatelessCase"}
    assert outcome.ops["StatelessIf"] == count - 1


def test_declines_a_branch_that_is_run_by_name():
    @tf.function
    def nothing():
        tf.no_op()

    with tf.Graph().as_default() as graph:
        index = tf.compat.v1.placeholder(tf.int32, [])
        branches = [nothing.get_concrete_function()] * 3
        branches[0].add_to_graph(graph)
        tf.raw_ops.Case(branch_index=index, input=[], Tout=[], branches=branches, name="pick")
    reports = []
    result = tfx_passes.transform_graph_def(
        graph.as_graph_def(), ["pick"], ["case-to-if"], on_report=reports.append
    )
    assert [item.node for item in reports[0].declined] == ["pick"]
    assert "Case" in {node.op for node in result.node}
