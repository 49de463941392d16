from dataclasses import dataclass

import pytest
import tensorflow as tf

from tfx_passes import Context, DeclineError, Op, Pass, Rule, RulePass, testing
from tfx_passes.ir import Builder, Function, Module
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.driver import apply_rules
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.report import PassReport

X = ([1.5, -2.0],)


@dataclass(frozen=True)
class CancelNegations(RulePass):
    name = "cancel-negations"

    def rules(self, context):
        yield Rule(Op("Neg", Op("Neg", "x")), self.cancel, "{op} pairs removed")

    def cancel(self, node, context, x):
        if x.dtype.is_integer:
            raise DeclineError("integers are left")
        return Builder.replacing(node).identity(x)


def negated(x, times):
    for _ in range(times):
        x = tf.negative(x)
    return x


def test_matches_are_replaced_and_counted_and_their_operands_go():
    outcome = testing.assert_fires([CancelNegations()], lambda x: negated(x, 5), X, gradients=True)
    assert outcome.ops["Neg"] == 1
    assert outcome.report.passes[0].changes == {"Neg pairs removed": 2}


def test_what_is_still_used_or_never_was_stays():
    def run(x):
        tf.exp(x)
        return (once := -x), -once

    outcome = testing.assert_fires([CancelNegations()], run, X)
    assert (outcome.ops["Neg"], outcome.ops["Exp"]) == (1, 1)


def test_a_near_match_is_declined_with_its_reason():
    testing.assert_declines([CancelNegations()], lambda x: negated(x, 2), (3,), reason="integers")


def chain(*ops):
    function = Function("f")
    value, nodes = function.add_param("x", tf.float32, tf.TensorShape([])), []
    for op in ops:
        value = Builder(function).op(op, value)
        nodes.append(value.node)
    function.exit.add_input(value)
    return Context(Module(function, is_live=True), PassReport("test")), nodes


def ops_in(context):
    return [node.op for node in context.module.graph.sorted_nodes()]


def turn_into(op):
    return lambda node, context: Builder.replacing(node).op(op, *node.inputs)


@pytest.mark.parametrize(
    ("choice", "ops", "reasons"),
    [
        ("decline", ["Sin", "Sin"], ["the model refers to this node by name", "it has a gradient"]),
        ("skip", ["Sin", "Sin"], []),
        ("rewrite", ["Cos", "Cos"], []),
    ],
)
def test_protected_nodes(choice, ops, reasons):
    context, (pinned, custom) = chain("Sin", "Sin")
    pinned.pinned, custom.attrs["_gradient_op_type"] = True, b"Mine"
    apply_rules([Rule(Op("Sin"), turn_into("Cos"), "changes", if_protected=choice)], context)
    assert ops_in(context) == ops
    for declined, reason in zip(context.report.declined, reasons, strict=True):
        assert declined.reason.startswith(reason)


@pytest.mark.parametrize(("revisits", "op"), [(False, "Cos"), (True, "Tan")])
def test_new_nodes_are_visited_only_on_request(revisits, op):
    context, _ = chain("Sin")
    first = Rule(Op("Sin"), turn_into("Cos"), revisits=revisits)
    assert apply_rules([first, Rule(Op("Cos"), turn_into("Tan"))], context)
    assert ops_in(context) == [op]


def test_a_rule_that_feeds_itself_comes_to_an_end():
    def doubled(node, context):
        builder = Builder.replacing(node)
        return builder.op("Sin", builder.op("Sin", *node.inputs))

    context, _ = chain("Sin", "Sin")
    apply_rules([Rule(Op("Sin"), doubled, "turns", revisits=True)], context)
    assert context.report.changes["turns"] == 2 * 17


@pytest.mark.parametrize("users_first", [False, True])
def test_the_order_of_visits(users_first):
    (context, nodes), seen = chain("Sin", "Cos", "Tan"), []
    rule = Rule(Op(None), lambda node, context: seen.append(node))
    assert not apply_rules([rule], context, users_first)
    assert seen == (nodes[::-1] if users_first else nodes)


def test_a_pinned_operand_outlives_its_last_use():
    context, (first, second, _) = chain("Exp", "Sin", "Cos")
    first.pinned = True
    (x,) = context.module.graph.params
    apply_rules([Rule(Op("Cos"), lambda node, context: x)], context)
    assert list(context.module.graph.nodes) == [first] != [second]


@pytest.mark.parametrize(
    ("shares", "reports", "are_kept"), [(True, 0, True), (True, 1, False), (False, 0, False)]
)
def test_analyses_last_until_something_may_have_changed(shares, reports, are_kept):
    seen = []

    @dataclass(frozen=True)
    class Looks(Pass):
        name, shares_analyses = "looks", shares

        def run(self, module, context):
            seen.append((context.shapes, context.effects, context.calls))
            context.changed("things", reports)

    PassManager(Options([Looks(), Looks()])).run(chain("Sin")[0].module)
    assert [first is second for first, second in zip(*seen, strict=True)] == [are_kept] * 3
