"""Every pass on variables, on seeded random programs."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.passes.resources.programs import SIZE, Program
from tests.support import saved_ops
from tfx_passes import testing
from tfx_passes.checking.consumers import StatefulModel
from tfx_passes.ops.state import TOKEN_MARK, is_variable_op

SEEDS = range(3)


def check(passes, seed):
    program = Program(seed)
    calls = [(x,) for x in program.inputs]
    return testing.check(passes, tf.function(program.__call__, autograph=False), *calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_lifting_leaves_one_read_and_one_write_outside_all_regions(seed):
    outcome = check(["lift-resources", "decompose-resource-ops", "prune"], seed)
    assert not outcome.report.declined
    graph = outcome.module.graph
    for function in outcome.module.functions():
        assert function is graph or not any(is_variable_op(node.op) for node in function.nodes)
    assert outcome.module.variables and outcome.report.passes[0].changed
    for variable in outcome.module.variables:
        ops = sorted(node.op for node in variable.handle.users)
        assert ops == sorted(set(ops) & {"AssignVariableOp", "ReadVariableOp"})


def test_chained_loops_keep_their_order_through_prune():
    outcomes = [check(["chain-effects", "prune"], seed + 100) for seed in SEEDS]
    chained = [outcome for outcome in outcomes if outcome.report.passes[0].changed]
    assert chained
    for outcome in chained:
        nodes = [node for function in outcome.module.functions() for node in function.nodes]
        assert any(TOKEN_MARK in node.attrs for node in nodes)


@pytest.mark.parametrize("seed", SEEDS)
def test_two_frozen_signatures_share_their_state(seed, tmp_path):
    program, other = Program(seed + 200), Program(seed + 300)
    other.variables, other.state = program.variables, program.state
    root = tf.Module()
    root.tracked = program.variables
    functions = {
        name: tf.function(lambda x, p=p: {"y": p(x)}, autograph=False).get_concrete_function(
            tf.TensorSpec([SIZE], tf.int32, "x")
        )
        for name, p in (("first", program), ("second", other))
    }
    tf.saved_model.save(root, tmp_path / "in", functions)
    tfx_passes.transform_saved_model(
        tmp_path / "in", tmp_path / "out", target="frozen", verify=True
    )
    assert not any(map(is_variable_op, saved_ops(tmp_path / "out")))
    model = StatefulModel("tf", tmp_path / "out")
    for x in program.inputs:
        np.testing.assert_array_equal(model({"x": x}, "first")["y"], program.expected(x))
        np.testing.assert_array_equal(model({"x": x}, "second")["y"], other.expected(x))
