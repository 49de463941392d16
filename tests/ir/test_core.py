import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tests.ir.graphs import finish, live, start
from tfx_passes.ir import Tensor, ancestors, attrs, verify
from tfx_passes.ir.load import load_graph
from tfx_passes.ir.names import Namer


def test_replace_uses_moves_every_use_but_the_skipped():
    builder, x, y = start(x=[2], y=[2])
    square, kept = builder.op("Mul", x, x), builder.op("Neg", x)
    x.replace_uses(y, skip=[kept.node])
    assert square.node.inputs == [y, y]
    assert (list(x.users), list(y.users)) == ([kept.node], [square.node])


def test_a_retired_node_keeps_the_order_that_passed_through_it():
    builder, x = start(x=[2])
    first = builder.op("Neg", x)
    middle, last = builder.op("Sin", first).node, builder.op("Cos", x)
    last.node.add_controls([middle])
    middle.retire()
    assert middle.op == "NoOp" and first.node in ancestors([last.node])
    verify(live(finish(builder, last)))


def test_a_pinned_node_hides_its_value():
    builder, _ = start(x=[])
    copy = builder.identity(builder.constant(3))
    assert copy.constant() == Tensor.of(3)
    copy.node.pinned = True
    assert copy.constant() is None


@pytest.mark.parametrize("seed", range(5))
def test_sorted_nodes_puts_producers_first(seed):
    rng = random.Random(seed)
    builder, *values = start(x=[])
    for _ in range(40):
        values.append(builder.op("AddV2", rng.choice(values), rng.choice(values)))
        values[-1].node.add_controls(v.node for v in rng.sample(values, rng.randint(0, 1)))
    function = builder.function
    function.nodes = dict.fromkeys(rng.sample(list(function.nodes), 40))
    order = function.sorted_nodes()
    position = {node: index for index, node in enumerate([values[0].node, *order])}
    assert len(order) == 40 and set(order) == set(function.nodes)
    assert all(
        position[before] < position[node] for node in order for before in node.predecessors()
    )


def test_small_tensors_compare_by_bits_and_large_ones_by_identity():
    assert Tensor.of([float("nan")]) == Tensor.of([float("nan")])
    assert Tensor.of(0.0) != Tensor.of(-0.0)
    assert Tensor.of(0) != Tensor.of(0.0)
    assert Tensor.of([0]) != Tensor.of([[0]])
    large = Tensor.of(np.zeros(1000))
    assert large in {large} and large != Tensor.of(np.zeros(1000))


@pytest.mark.parametrize(
    "value",
    [3, -0.5, True, b"\xff", tf.int8, tf.TensorShape([None, 2]), tf.TensorShape(None), (), (1, 2),
     (tf.float32,), (tf.TensorShape([]),), Tensor.of([[1.5, 2]]), Tensor.of([b"a\0"], tf.string)],
    ids=repr,
)  # fmt: skip
def test_attributes_survive_their_proto(value):
    proto = AttrValue()
    attrs.encode(value, proto, {})
    decoded = attrs.decode(proto, {})
    assert (type(decoded), decoded) == (type(value), value)


def test_names_are_never_handed_out_twice():
    namer = Namer(["a_1"])
    names = [*namer.claim_all(["a", "b"]), *namer.claim_all(["a", "c", "c"]), namer.claim("b")]
    assert names == ["a", "b", "a_2", "c", "c_1", "b_1"]


def test_a_loaded_node_keeps_the_shapes_of_the_results_that_stay():
    with tf.Graph().as_default() as graph:
        tf.split(tf.compat.v1.placeholder(tf.float32, [5]), [2, 3])
    function, _ = load_graph(graph.as_graph_def(add_shapes=True))
    (split,) = (node for node in function.nodes if node.op == "SplitV")
    split.set_outputs(split.outputs[1:])
    assert split.output.shape == [3]
