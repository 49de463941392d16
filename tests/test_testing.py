"""The helper has to fail on each kind of bad pass."""

from dataclasses import dataclass

import pytest
import tensorflow as tf

from tests.support import f32
from tfx_passes import FunctionPass, InvalidGraphError, testing
from tfx_passes.ir import Builder


@dataclass(frozen=True)
class Swap(FunctionPass):
    name = "swap"

    old: str
    new: str
    reports: bool = True
    declines: bool = False

    def run_on(self, function, context):
        for node in [node for node in function.nodes if node.op == self.old]:
            node.become(self.new, node.inputs, node.attrs)
            context.changed("ops swapped", int(self.reports))
            if self.declines:
                context.declined(node, "too hard")


def double(x):
    return x + x


def test_a_sound_pass():
    outcome = testing.assert_fires([Swap("AddV2", "Add")], double, (1.0,), gradients=True)
    assert outcome.ops["Add"] == 1 and "AddV2" in outcome.before and "AddV2" not in outcome.after


def test_a_wrong_value_in_any_call():
    with pytest.raises(AssertionError, match="result 0 of call 1"):
        testing.check([Swap("AddV2", "Mul")], double, (2.0,), (3.0,))


def test_a_wrong_integer():
    with pytest.raises(AssertionError, match="result 0 of call 0"):
        testing.check([Swap("AddV2", "Maximum")], lambda x: x + 1, (10**8,))


def test_a_wrong_shape_that_would_broadcast():
    with pytest.raises(AssertionError, match=r"is float32\(\), not float32\(1,\)"):
        testing.check(
            [Swap("Snapshot", "L2Loss")],
            lambda x: tf.raw_ops.Snapshot(input=x),
            ([2.0],),
            signature=[tf.TensorSpec(None)],
        )


@pytest.mark.parametrize("raw", [False, True])
def test_a_wrong_variable(raw):
    v = tf.Variable(0.0)
    handle = v.handle

    def fn(x):
        _ = tf.raw_ops.AssignAddVariableOp(resource=handle, value=x) if raw else v.assign_add(x)

    testing.check("cse", fn, (1.0,), (2.0,))
    assert v == 0
    with pytest.raises(AssertionError, match="after call 0"):
        testing.check([Swap("AssignAddVariableOp", "AssignSubVariableOp")], fn, (1.0,))


def test_a_wrong_gradient():
    arguments = [Swap("StopGradient", "Identity")], lambda x: x * tf.stop_gradient(x), (2.0,)
    testing.check(*arguments)
    with pytest.raises(AssertionError, match="gradient 0 of call 0"):
        testing.check(*arguments, gradients=True)


def test_an_invalid_graph():
    with pytest.raises(InvalidGraphError, match=r"swap.* broke the graph"):
        testing.check([Swap("AddV2", "Neg")], double, (1.0,))


@pytest.mark.parametrize("reports", [0, 1])
def test_a_pass_that_never_settles(reports):
    class Pad(FunctionPass):
        name = "pad"

        def run_on(self, function, context):
            function.exit.set_inputs(map(Builder(function).identity, function.results))
            context.changed("copies added", reports)

    with pytest.raises(AssertionError, match="a second run changed"):
        testing.check([Pad()], double, (1.0,))


@pytest.mark.parametrize("step", [Swap("Sub", "Add"), Swap("AddV2", "Add", reports=False)])
def test_firing_needs_a_change_and_its_report(step):
    with pytest.raises(AssertionError, match="did not fire"):
        testing.assert_fires([step], double, (1.0,))


def test_declining_needs_the_reason_and_no_change():
    idle, meddling = (Swap("AddV2", new, False, True) for new in ("AddV2", "Add"))
    testing.assert_declines([idle], double, (1.0,), reason="too hard")
    with pytest.raises(AssertionError, match="nothing was declined because of 'too big'"):
        testing.assert_declines([idle], double, (1.0,), reason="too big")
    with pytest.raises(AssertionError, match="changed although"):
        testing.assert_declines([meddling], double, (1.0,), reason="too hard")


def test_calls_are_required():
    with pytest.raises(TypeError, match="at least one"):
        testing.check("cse", double, signature=[f32()])
