import numpy as np
import pytest
import tensorflow as tf

from tests.formats.models import X, assert_same, v1
from tfx_passes import Error, ModelError, UsageError, transform_graph_def

PASSES = "inline,cse,fold-constants,prune"


def graph_of(build):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, [None, 3], "x"))
    return graph.as_graph_def()


def run(graph_def, fetches, feeds=None):
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(fetches, {"x:0": X, **(feeds or {})})


def test_outputs_and_placeholders_keep_their_names():
    def build(x):
        v1.placeholder(tf.int32, name="unused")
        scale = v1.placeholder_with_default(2.0, [], name="scale")
        tf.sin(x, name="first"), tf.sin(x, name="twin"), tf.cos(x, name="dead")
        tf.add(tf.constant(1.0), 2.0, name="folded")
        tf.multiply(scale, 3.0, name="scaled")
        tf.split(tf.constant([1, 2, 3]), 3, name="pieces")
        tf.identity(x, name="same")
        tf.function(lambda a: (a + 1, a * 2))(x)

    original = graph_of(build)
    untouched = original.SerializeToString(deterministic=True)
    fetches = ["first:0", "twin:0", "folded:0", "scaled:0", "pieces:2", "same:0", "x:0"]
    fetches += ["PartitionedCall:0", "PartitionedCall:1"]
    result = transform_graph_def(original, [*fetches[:-2], "PartitionedCall"], PASSES)

    assert original.SerializeToString(deterministic=True) == untouched
    ops = {node.name: node.op for node in result.node}
    assert (ops["unused"], ops["folded"], ops["twin"]) == ("Placeholder", "Const", "Identity")
    assert "dead" not in ops and not result.library.function
    for feeds in ({}, {"scale:0": 5.0}):
        assert_same(run(result, fetches, feeds), run(original, fetches, feeds))


def test_an_op_without_results_can_be_an_output():
    def build(x):
        v = tf.Variable(1.0, name="v")
        tf.group(v.assign(tf.reduce_sum(x)), name="update")
        tf.identity(v.read_value(), name="value")

    result = transform_graph_def(graph_of(build), ["update", "value"], PASSES)
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(result, name="")
        session.run("update", {"x:0": X})
        np.testing.assert_allclose(session.run("value:0"), X.sum(), rtol=1e-6)


def test_gradients_can_be_added_afterwards():
    def build(x):
        (h,) = tf.while_loop(lambda h: True, lambda h: [tf.sin(h)], [x], maximum_iterations=2)
        tf.identity(h, name="y")

    result = transform_graph_def(graph_of(build), "y", PASSES)
    with v1.Session(graph=tf.Graph()) as session:
        x, y = tf.import_graph_def(result, return_elements=["x:0", "y:0"])
        (slope,) = session.run(tf.gradients(y, x), {x: X})
    np.testing.assert_allclose(slope, np.cos(np.sin(X)) * np.cos(X), rtol=1e-5)


def test_long_chain_hits_no_recursion_limit():
    graph_def = graph_of(lambda x: tf.negative(x, name="n0"))
    for index in reversed(range(1, 10_000)):
        node = graph_def.node.add(name=f"n{index}", op="Neg", input=[f"n{index - 1}"])
        node.attr["T"].type = tf.float32.as_datatype_enum
    result = transform_graph_def(graph_def, ["n9999"], "inline,infer-shapes", "tf")
    assert len(result.node) == 10_001
    assert {tuple(node.input) for node in result.node} == {tuple(n.input) for n in graph_def.node}


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["yy"], "no node 'yy'. Did you mean 'y'"),
        (["y:1"], "no tensor 'y:1'"),
        (["y:first"], "no tensor 'y:first'"),
        ([], "no outputs"),
        (None, "names"),
        ([3], "names"),
    ],
)
def test_bad_outputs(outputs, message):
    with pytest.raises(UsageError, match=message):
        transform_graph_def(graph_of(lambda x: tf.sin(x, name="y")), outputs)


def test_not_a_graph_def():
    with pytest.raises(UsageError, match="as_graph_def"):
        transform_graph_def(tf.Graph(), ["y"])


@pytest.mark.parametrize("passes", [[], None])
def test_cycle(passes):
    graph_def = graph_of(lambda x: tf.sin(tf.cos(x, name="a"), name="y"))
    graph_def.node[1].input[0] = "y"
    with pytest.raises(ModelError, match="depends on its own result"):
        transform_graph_def(graph_def, ["y"], passes)


def test_node_names_in_messages_stay_text():
    graph_def = graph_of(lambda x: tf.sin(x, name="y"))
    graph_def.node[1].name = "a\x1b[2J\nb"
    with pytest.raises(Error) as raised:
        transform_graph_def(graph_def, ["something else"])
    assert str(raised.value).isprintable()
