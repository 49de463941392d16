# ruff: noqa: B023 (each closure is traced at once)
import itertools
import random

import pytest
import tensorflow as tf

from tests.support import normal
from tfx_passes import testing
from tfx_passes.backends.placement.grouping import count_crossings, form_groups
from tfx_passes.ir import Function, ancestors

SPEC = (tf.float32, tf.TensorShape([]))


def random_graph(rng, size):
    """Nodes that mostly read recent ones; the device takes all but Cos."""
    function = Function("f")
    values = [function.add_param("x", *SPEC)]
    for number in range(size):
        op = rng.choices(["Cos", "Sin", "Mul"], [2, 4, 4])[0]
        operands = rng.choices(values[-8:], k=1 + (op == "Mul"))
        values.append(function.add_node(op, operands, [SPEC], {}, str(number)).output)
    function.exit.set_inputs(value for value in values if not value.users)
    return list(function.nodes)


def group(nodes):
    return form_groups(nodes, {node: 0 for node in nodes if node.op != "Cos"})


def is_connected(nodes):
    reached, rest = {nodes[0]}, set(nodes[1:])
    while near := {
        n for n in rest if any(n in m.predecessors() or m in n.predecessors() for m in reached)
    }:
        reached, rest = reached | near, rest - near
    return not rest


@pytest.mark.parametrize("seed", range(30))
def test_groups_are_connected_and_make_no_cycle(seed):
    nodes = random_graph(random.Random(seed), 60)
    groups = group(nodes)
    assert sorted(n.name for g in groups for n in g) == sorted(
        n.name for n in nodes if n.op != "Cos"
    )
    assert all(map(is_connected, groups))
    for members in groups:  # Order the members as one, and see that none comes before itself.
        hub = members[0].function.add_node("NoOp", [], [], {}, "hub")
        hub.add_controls(b for n in members for b in n.predecessors() if b not in members)
        assert ancestors([hub]).isdisjoint(members)
        for node in members:
            node.add_controls([hub])


def test_crosses_far_less_than_runs_of_supported_nodes_do():
    ours = naive = 0
    for seed in range(20):
        nodes = random_graph(random.Random(seed), 100)
        runs = [
            list(run)
            for is_host, run in itertools.groupby(nodes, lambda n: n.op == "Cos")
            if not is_host
        ]
        assert count_crossings(group(nodes)) < count_crossings(runs)
        ours, naive = ours + count_crossings(group(nodes)), naive + count_crossings(runs)
    assert ours < 0.8 * naive


def program(rng, variable, depth):
    """A random function of a list of tensors, with effects, loops, branches and calls."""
    steps = []
    for _ in range(rng.randint(3, 7)):
        kind = rng.choice(["op"] * 5 + ["read", "write"] + ["loop", "branch", "call"] * bool(depth))
        inner = [program(rng, variable, depth - 1) for _ in range(2)] if depth else []
        op = rng.choice([tf.sin, tf.cos, tf.tanh, tf.stop_gradient, tf.floor])
        steps.append((kind, op, inner, rng.random(), rng.random()))

    def run(*values):
        for kind, op, inner, first, second in steps:
            a, b = (values[int(choice * len(values))] for choice in (first, second))
            if kind == "op":
                a = op(a) * b if first > 0.5 else op(a + b)
            elif kind == "read":
                a = a + variable
            elif kind == "write":
                variable.assign(tf.reduce_mean(a) - variable / 2)
            elif kind == "loop":
                a = tf.while_loop(
                    lambda *_: True, lambda h: [tf.tanh(inner[0](h, b))], [a], maximum_iterations=2
                )[0]
            elif kind == "branch":
                a = tf.cond(a[0] > b[1], lambda: inner[0](a, b), lambda: inner[1](b, a))
            else:
                a = tf.function(inner[0], autograph=False)(a, b)
            values = (*values, a)
        return values[-1] + values[-2]

    return run


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_keep_values_state_and_gradients(seed):
    rng = random.Random(seed)
    run = tf.function(program(rng, tf.Variable(0.5), depth=1), autograph=False)
    without = ",".join(rng.sample(["Sin", "Cos", "Tanh", "Mul", "Floor", "Mean"], 2))
    calls = [(normal(3, seed=n), normal(3, seed=n + 9)) for n in range(2)]
    spec = f"partition{{supports=xla without={without} min-ops={rng.randint(1, 2)}}}"
    testing.assert_fires(spec, run, *calls, gradients=True, atol=1e-5)
