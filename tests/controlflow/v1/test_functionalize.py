import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.controlflow.v1.support import (
    FUNCTIONALIZE,
    Model,
    assert_declined,
    build,
    convert,
    optimised,
    tf1,
    v1_graph,
)
from tfx_passes.ir import loops_in

raw = tf.raw_ops
SIGNS = [(2.0,), (-3.0,)]
COUNTS = [(1.5, 3), (0.5, 0), (-2.0, 1)]


def power(x, n, **options):
    return tf1.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, 1.0), **options)[1]


def test_a_cond_with_constants_and_several_results_is_one_if():
    def fn(x):
        return tf1.cond(x > 0, lambda: (x * 2.0, tf.constant(1)), lambda: (x, tf.constant(7)))

    assert convert(fn, *SIGNS).ops["If"] == 1


def test_independent_conds_on_one_predicate_share_an_if():
    def fn(x):
        p = x > 0
        return tf1.cond(p, lambda: -x, lambda: x), tf1.cond(p, lambda: tf.exp(x), lambda: x * x)

    assert convert(fn, *SIGNS).ops["If"] == 1


def test_conds_that_feed_each_other_stay_apart():
    def fn(x):
        p, q = x > 0, x > 1
        for predicate in (p, q, p, p):
            x = tf1.cond(predicate, lambda x=x: x + 1.0, lambda x=x: x * 3.0)
        return x

    assert convert(fn, *SIGNS, (0.5,)).ops["If"] == 4


@pytest.mark.parametrize(("shape", "exponentials"), [([2], 1), ([None], 2)])
def test_a_gradient_branch_repeats_only_work_of_varying_shape(shape, exponentials):
    def fn(x):
        y = tf1.cond(x[0] > 0, lambda: tf.exp(x) * x, lambda: -x)
        return y, tf.gradients(y * y, x)

    ops = convert(fn, ([1.0, 2.0],), ([-1.0, 2.0],), shapes=[shape]).ops
    assert (ops["If"], ops["Exp"]) == (2, exponentials)


def test_a_branch_that_cannot_run_is_dropped():
    def fn(x):
        p = x > 0
        inner = lambda: tf1.cond(p, lambda: tf.exp(x), lambda: tf.sin(x))  # noqa: E731
        return tf1.cond(p, inner, lambda: tf1.cond(tf.constant(True), lambda: x, lambda: tf.cos(x)))

    ops = convert(fn, *SIGNS).ops
    assert (ops["If"], ops["Sin"], ops["Cos"]) == (1, 0, 0)


def test_the_branch_not_taken_does_not_run():
    def fn(i):
        return tf1.cond(i < 2, lambda: tf.gather([4.0, 5.0], i), lambda: tf.constant(0.0))

    convert(fn, (1,), (9,))


def test_a_merge_of_nested_switches_and_its_value_index():
    def fn(x):
        negative, positive = raw.Switch(data=x, pred=x > 0)
        small, large = raw.Switch(data=positive, pred=x > 1)
        return list(raw.Merge(inputs=[large * 2.0, -negative, small + 5.0]))

    convert(fn, *SIGNS, (0.5,))


def test_values_under_two_independent_predicates():
    def fn(x):
        a, b = raw.Switch(data=x, pred=x > 0), raw.Switch(data=x, pred=tf.abs(x) > 1)
        halves = [raw.Merge(inputs=[a[0] + b[k], a[1] * b[k] - k])[0] for k in (0, 1)]
        return raw.Merge(inputs=halves)[0]

    convert(fn, *SIGNS, (0.5,), (-0.5,))


def test_lowered_case_if_and_while_come_back():
    @tf.function
    def traced(x, n):
        for i in tf.range(n):
            x = tf.switch_case(i, [lambda x=x: x + 1.0, lambda x=x: x * x, lambda x=x: -x])
            if x > 2:
                x = tf.sqrt(x)
        return x

    lowered = optimised(build(traced, (1.5, 5)))
    assert {"_SwitchN", "Enter"} <= {node.op for node in lowered.graph_def.node}
    ops = convert(lowered, (1.5, 5), (0.5, 0), (-2.0, 2)).ops
    assert (ops["Case"], ops["If"], ops["While"]) == (1, 1, 1)


@pytest.mark.parametrize("in_loop", [False, True])
def test_an_assertion_still_fails(in_loop):
    def checked(x):
        with tf.control_dependencies([tf1.Assert(x > 0, [x, "not positive"])]):
            return x + 1.0

    def fn(x):
        return tf1.while_loop(lambda y: y < 4.0, checked, [x]) if in_loop else checked(x)

    converted = convert(fn, (2.0,), optimise=True)
    assert converted.ops["If"] == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        converted.model.run([(-1.0,)], optimise=True)


def test_while_has_the_traced_layout():
    converted = convert(lambda x, n: power(x, n, maximum_iterations=2), *COUNTS)
    (loop,) = loops_in(converted.module.graph)
    assert loop.reserved_slots == 2
    assert [value.constant().numpy() for value in loop.operands[:2]] == [0, 2]
    assert all(param.shape == [] for param in loop.body.params)
    captured = [slot for slot, value in enumerate(loop.operands) if value.node.op == "Placeholder"]
    assert len(captured) == 2
    assert all(loop.body.results[slot] is loop.body.params[slot] for slot in captured)


def test_the_converted_loop_can_be_differentiated():
    model = convert(power, *COUNTS).model
    imported = tf1.wrap_function(lambda: tf.import_graph_def(model.graph_def, name=""), [])
    function = imported.prune(["in0:0", "in1:0"], model.outputs[0])
    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x, tf.constant(3))
    assert tape.gradient(y, x) == 12.0


def test_a_loop_variable_can_grow():
    def fn(x, n):
        def body(i, y):
            return i + 1, tf.concat([y, y * x], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        y = tf1.while_loop(lambda i, _: i < n, body, (0, tf.stack([x])), shapes)[1]
        return y, tf.gradients(y, x)

    convert(fn, *COUNTS)


def test_a_condition_with_an_effect_and_a_result_for_the_body_runs_once_a_test():
    def fn(x, n):
        tests = tf1.Variable(0.0, use_resource=True)
        seen = []

        def condition(i, _):
            seen.append(tests.assign_add(1.0) * x)
            with tf.control_dependencies(seen):
                return i < n

        y = tf1.while_loop(condition, lambda i, y: (i + 1, y + seen[0]), (0, x), None, 1)[1]
        with tf.control_dependencies([y]):
            return y, tests.read_value()

    convert(fn, *COUNTS)


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("use_resource", [False, True])
def test_writes_in_loops_and_branches_keep_their_order(use_resource, optimise):
    def fn(x, n):
        v = tf1.Variable(1.0, use_resource=use_resource)

        def body(i, total):
            with tf.control_dependencies([total]):
                scaled = tf1.assign(v, tf1.assign_add(v, x) * 0.5)
            with tf.control_dependencies([scaled]):
                now = tf1.cond(i > 0, lambda: tf1.assign_sub(v, 3.0) + 0.5, lambda: x)
            return i + 1, total + now

        with tf.control_dependencies([tf1.assign_add(v, 10.0)]):
            total = tf1.while_loop(lambda i, _: i < n, body, (0, 0.0))[1]
        with tf.control_dependencies([total]):
            return total, tf1.assign_add(v, 1.0) * 2.0

    convert(fn, *COUNTS, optimise=optimise)


def test_an_effect_that_nothing_waits_for_still_does_not_run():
    def fn(x):
        v = tf1.Variable(1.0, use_resource=True)
        y = tf1.cond(x > 0, lambda: (v.assign_add(5.0), x + v)[1], lambda: x)
        return y

    assert convert(fn, (2.0,), (2.0,)).ops["AssignAddVariableOp"] == 0


def test_a_frozen_graph():
    def fn(x, n):
        v = tf1.Variable(3.0, use_resource=True)
        step = lambda y: tf1.cond(y > 0, lambda: y * v, lambda: y - v)  # noqa: E731
        return tf1.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, step(y)), (0, x))[1]

    model = build(fn, COUNTS[0])
    with tf.Graph().as_default(), tf1.Session() as session:
        tf.import_graph_def(model.graph_def, name="")
        session.run("init")
        kept = [name.partition(":")[0] for name in model.outputs]
        frozen = tf1.graph_util.convert_variables_to_constants(session, model.graph_def, kept)
    frozen.node.add(name="init", op="NoOp")
    assert convert(Model(frozen, model.outputs), *COUNTS).ops["ReadVariableOp"] == 0


def test_a_variable_initialised_from_another():
    def fn(x):
        first = tf1.Variable(3.0, use_resource=False)
        return x * tf1.Variable(first.initialized_value() * 2.0, use_resource=False)

    convert(fn, (2.0,))


def test_a_reference_is_read_after_the_write_that_the_branch_waits_for():
    def fn(x):
        v = tf1.Variable(1.0, use_resource=False)
        reference = v.op.outputs[0]
        with tf.control_dependencies([tf1.assign(v, tf.exp(x))]):
            return tf1.cond(x > 0, lambda: reference * 2.0, lambda: x)

    assert convert(fn, *SIGNS, (1.0,)).ops["VariableV2"] == 1


def test_control_flow_inside_a_function():
    inner = build(lambda x, n: tf1.cond(x > 0, lambda: power(x, n), lambda: -x), COUNTS[0])

    @tf.function(autograph=False)
    def function(x, n):
        inputs = {"in0": x, "in1": n}
        return tf.import_graph_def(inner.graph_def, inputs, inner.outputs)[0]

    wrapped = tf1.wrap_function(
        function.python_function, [tf.TensorSpec([]), tf.TensorSpec([], tf.int32)]
    )
    pruned = wrapped.prune(wrapped.inputs, wrapped.outputs)
    converted = convert(lambda x, n: pruned(x, n), *COUNTS)
    assert not loops_in(converted.module.graph) and converted.ops["While"] == 1


def test_names_survive_transform_graph_def():
    model = build(lambda x, n: tf1.cond(x > 0, lambda: power(x, n), lambda: -x), COUNTS[0])
    graph_def = tfx_passes.transform_graph_def(
        model.graph_def, ["cond/Merge", "init"], FUNCTIONALIZE
    )
    results = Model(graph_def, ["cond/Merge:0", "cond/Merge:1"]).run(COUNTS)
    np.testing.assert_allclose(results, [[3.375, 1], [1.0, 1], [2.0, 0]])


def test_long_chains_and_deep_nests_need_no_recursion():
    with v1_graph() as graph:
        x = tf1.placeholder(tf.float32, [], "in0")
        others = []
        for level in range(350):
            other, x = raw.Switch(data=x, pred=x > float(level))
            others.append(other)
        for other in reversed(others):
            x = raw.Merge(inputs=[other, x])[0]
    result = tfx_passes.transform_graph_def(graph.as_graph_def(), [x.name], FUNCTIONALIZE)
    assert len(result.library.function) == 700


def racing_merge(x):
    return raw.Merge(inputs=[x, -x], name="culprit")[0]


def partial_merge(x):
    a, b = raw.Switch(data=x, pred=x > 0), raw.Switch(data=x, pred=x > 1)
    return raw.Merge(inputs=[a[0], b[1]], name="culprit")[0]


def dead_result(x):
    return tf.negative(raw.Switch(data=x, pred=x > 0)[1], name="culprit")


def frame_without_a_test(x):
    return raw.Exit(data=raw.Enter(data=x, frame_name="f", is_constant=True, name="culprit"))


def reference_from_a_merge(x):
    a, b = (tf1.Variable(value, use_resource=False).op.outputs[0] for value in (1.0, 2.0))
    p = x > 0
    chosen = [raw.RefSwitch(data=a, pred=p)[0], raw.RefSwitch(data=b, pred=p)[1]]
    return raw.Assign(ref=raw.RefMerge(inputs=chosen)[0], value=x, name="culprit")


def merged_reference_read_after_a_write(x):
    a, b = (tf1.Variable(value, use_resource=False).op.outputs[0] for value in (1.0, 2.0))
    p = x > 0
    chosen = [raw.RefSwitch(data=a, pred=p)[0], raw.RefSwitch(data=b, pred=p)[1]]
    merged = raw.RefMerge(inputs=chosen)[0]
    with tf.control_dependencies([merged]):
        write = raw.Assign(ref=a, value=x)
    with tf.control_dependencies([write]):
        return raw.Neg(x=merged, name="culprit")


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (merged_reference_read_after_a_write, "has changed it"),
        (racing_merge, "alive at once"),
        (partial_merge, "alive at once"),
        (dead_result, "is a result"),
        (frame_without_a_test, "0 LoopCond nodes"),
        (reference_from_a_merge, "resource variables"),
    ],
)
def test_unstructured_graphs_are_declined(fn, reason):
    model = build(lambda x: (power(x, 2), fn(x)), (1.0,))
    assert_declined(model.read().module, reason, "culprit")
