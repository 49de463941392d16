import pytest
import tensorflow as tf

from tfx_passes import Op
from tfx_passes.ir import Builder, Function


@pytest.fixture
def graph():
    function = Function("f")
    x, y = (function.add_param(name, tf.float32, tf.TensorShape([2])) for name in "xy")
    return Builder(function), x, y


GATED = Op("Mul", Op("Sigmoid", "gate", name="opened"), "value", name="product")


def test_names_are_bound_through_identities_and_in_either_order(graph):
    build, x, y = graph
    opened = build.op("Sigmoid", x)
    for operands in ([build.identity(opened), y], [y, opened]):
        product = build.op("Mul", *operands)
        names = {"gate": x, "opened": opened, "value": y, "product": product}
        assert GATED.match(product.node) == names


def test_the_order_counts_unless_the_op_is_commutative(graph):
    build, x, y = graph
    pattern, negated = Op("Sub", Op("Neg"), "y"), build.op("Neg", x)
    assert pattern.match(build.op("Sub", negated, y).node) == {"y": y}
    assert pattern.match(build.op("Sub", y, negated).node) is None


def test_a_repeated_name_is_one_value(graph):
    build, x, y = graph
    square = Op("Mul", "x", "x")
    assert square.match(build.op("Mul", x, build.identity(x)).node) == {"x": x}
    assert square.match(build.op("Mul", x, y).node) is None


def test_a_later_operand_can_undo_the_choice_for_an_earlier_one(graph):
    build, x, y = graph
    quotient = build.op("RealDiv", build.op("Mul", x, y), y)
    assert Op("RealDiv", Op("Mul", "a", "b"), "a").match(quotient.node) == {"a": y, "b": x}


def test_ops_tests_and_the_number_of_operands(graph):
    build, x, y = graph
    node = build.op("AddN", [x, y, x]).node
    assert Op(None).match(node) == Op({"AddN", "Pack"}).match(node) == {}
    assert Op("Add").match(node) is None
    assert Op("AddN", "a", "b").match(node) is None
    assert Op("AddN", where=lambda node: node.attrs["N"] == 2).match(node) is None


@pytest.mark.parametrize("how", ["pinned", "custom gradient"])
def test_a_protected_node_is_no_part_of_a_match(graph, how):
    build, x, y = graph
    opened = build.op("Sigmoid", x)
    opened.node.pinned = how == "pinned"
    if how == "custom gradient":
        opened.node.attrs["_gradient_op_type"] = b"Mine"
    assert GATED.match(build.op("Mul", opened, y).node) is None
