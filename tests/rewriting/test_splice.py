import collections

import pytest
import tensorflow as tf

from tests.ir.graphs import finish, live, start
from tests.support import normal
from tfx_passes import FunctionPass, testing
from tfx_passes.ir import Builder, Node, loops_in, verify
from tfx_passes.rules import splice


def test_a_rule_with_control_flow_replaces_an_op():
    def cube(x):
        return tf.while_loop(lambda y: True, lambda y: [y * x], [x], maximum_iterations=2)[0]

    class LowerPow(FunctionPass):
        name = "lower-pow"

        def run_on(self, function, context):
            for node in [node for node in function.nodes if node.op == "Pow"]:
                node.replace_with([splice(Builder.replacing(node), cube, node.inputs[0])])
                context.changed("powers lowered")

    outcome = testing.assert_fires(
        [LowerPow()], lambda x: (x**3) ** 3, (normal(3),), gradients=True
    )
    first, second = loops_in(outcome.module.graph)
    assert first.body is not second.body


def test_traces_are_shared_only_where_the_rule_sees_the_same():
    seen = []

    def rule(x, *rest):
        seen.append(rest)
        return tf.identity(x)

    builder, x, twin, longer = start(x=[2], twin=[2], longer=[3])
    distinct = [
        (x,), (longer,), (builder.cast(x, tf.int32),), (builder.constant([1, 2]),),
        (builder.constant([1, 3]),), (x, 1), (x, 1.0), (x, True), (x, 0.0), (x, -0.0),
        (x, [x]), (x, (x,)), (x, tf.float32),
    ]  # fmt: skip
    for args in (*distinct, *distinct, (twin,), (builder.constant([5.0, 6.0]),)):
        splice(builder, rule, *args)
    assert len(seen) == len(distinct)


def test_nests_go_in_and_come_out():
    Pair = collections.namedtuple("Pair", "data shape")

    def rule(pair, label):
        return {"flat": tf.reshape(pair.data, pair.shape), "same": [pair.data, label, None]}

    builder, x = start(x=[2, 3])
    results = splice(builder, rule, Pair(x, builder.constant([6])), "text")
    assert results["flat"].shape == [6] and results["same"] == [x, "text", None]
    verify(live(finish(builder, results["flat"])))


def test_every_result_waits_for_the_builders_controls():
    builder, x = start(x=[])
    gate = builder.barrier([])
    gated = Builder(builder.function, "scope", "/CPU:0", [gate])
    for result in splice(gated, lambda a: (a, -a), x):
        assert gate in result.node.controls and result.node.device == "/CPU:0"
        assert result.node.name.startswith("scope/")


def test_only_needed_ops_and_returned_effects_are_added():
    def rule(x):
        tf.sin(x)
        return tf.raw_ops.Assert(condition=tf.raw_ops.IsFinite(x=x), data=[x])

    builder, x = start(x=[])
    check = splice(builder, rule, x)
    assert isinstance(check, Node) and check.function is builder.function
    assert [node.op for node in builder.function.nodes] == ["IsFinite", "Assert"]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_callers_trace_does_not_leak_in(jit_compile):
    builder, x = start(x=[])

    @tf.function(jit_compile=jit_compile, autograph=False)
    def outer():
        with tf.device("/CPU:0"), tf.name_scope("outer"):
            splice(builder, lambda a: tf.raw_ops.Neg(x=a), x)

    assert not outer.get_concrete_function().graph.get_operations()
    assert [(node.name, node.device) for node in builder.function.nodes] == [("Neg", "")]
