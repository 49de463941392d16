import pytest
import tensorflow as tf

from tests.formats.models import assert_same
from tests.ir.graphs import finish, start
from tfx_passes import FunctionPass, InvalidGraphError, testing
from tfx_passes.ir import Builder, Function, format_type


def test_types_counts_and_shapes_follow_from_the_operands():
    builder, x = start(x=[None, 4])
    axis = builder.constant(1)
    joined = builder.op("ConcatV2", [x, x, x], axis)
    halves = builder.node("Split", axis, builder.cast(joined, tf.int64), num_split=2).outputs
    assert (joined.node.attrs["N"], joined.node.attrs["T"]) == (3, tf.float32)
    assert [format_type(*half.spec) for half in halves] == ["int64[?,6]"] * 2
    assert builder.cast(x, tf.float32) is x


def test_a_replacing_builder_inherits_name_device_and_controls():
    builder, x = start(x=[])
    old, gate = builder.op("Neg", x).node, builder.barrier([])
    old.device = "/device:CPU:0"
    old.add_controls([gate])
    new = Builder.replacing(old).op("Sin", x).node
    assert (new.name, new.device, list(new.controls)) == ("Neg/Sin", "/device:CPU:0", [gate])


@pytest.mark.parametrize(
    ("op", "message"),
    [("Nonsense", "no op 'Nonsense'"), ("AddV2", "with 1 inputs"), ("Cast", "needs .* 'DstT'")],
)
def test_misuse_is_explained(op, message):
    builder, x = start(x=[])
    with pytest.raises(InvalidGraphError, match=message):
        builder.op(op, x)


def unary(name, op, *constants):
    builder, x = start(name, x=[])
    return finish(builder, builder.op(op, x, *map(builder.constant, constants)))


def test_built_regions_run():
    class BuildRegions(FunctionPass):
        """Abs becomes: make it positive, then halve it twice and double it until it is back."""

        name = "build-regions"

        def run_on(self, function: Function, context):
            for node in [node for node in function.nodes if node.op == "Abs"]:
                builder, (x,) = Builder.replacing(node), node.inputs
                negative = builder.op("Less", x, builder.constant(0.0))
                y = builder.branch(negative, unary("flip", "Neg"), unary("keep", "Identity"), [x])
                y = builder.call(unary("quarter", "Mul", 0.25), y.outputs)
                y = builder.loop(unary("short", "Less", 3.0), unary("twice", "Mul", 2.0), y.outputs)
                node.replace_with(y.outputs)
                context.changed("regions built")

    outcome = testing.assert_fires(
        [BuildRegions()], tf.function(lambda x: tf.abs(x)), (-4.0,), (5.0,)
    )
    assert_same(outcome.function(tf.constant(-1.0)), tf.constant(4.0))
