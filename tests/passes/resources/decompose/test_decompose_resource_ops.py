"""The pass, on traced functions and on TF1 graphs."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.passes.resources.decompose import cases
from tests.passes.resources.decompose.cases import Case, values
from tests.support import f32, i32, normal
from tfx_passes import testing
from tfx_passes.formats.graph_def.model import GraphDefModel
from tfx_passes.ir import ancestors, format_module
from tfx_passes.manager import PassManager
from tfx_passes.passes.resources.decompose import DecomposeResourceOps
from tfx_passes.passes.resources.decompose.table import FORMULAS
from tfx_passes.rewriting.options import Options

PASS = [DecomposeResourceOps()]
tf1 = tf.compat.v1


def traced(fn):
    return tf.function(fn, autograph=False)


def run_case(
    case, spec_of, variable_shape=lambda shape: shape, assertion=testing.assert_fires, **options
):
    variables = [tf.Variable(v, shape=variable_shape(np.shape(v))) for v in case.variables]
    constants = case.operands[:1] if "Rng" in case.op else []
    fed = case.operands[len(constants) :]

    def fn(*operands):
        result = case.apply([v.handle for v in variables], [*constants, *operands])
        return [v.read_value() for v in variables], result if tf.is_tensor(result) else None

    signature = [tf.TensorSpec(spec_of(np.shape(a)), a.dtype) for a in fed]
    return assertion(PASS, traced(fn), fed, fed, signature=signature, **options)


def any_length(shape):
    return [None, *shape[1:]] if shape else []


def run_on_graph(graph, outputs):
    module = GraphDefModel(graph.as_graph_def(), outputs).module
    before = format_module(module)
    report = PassManager(Options(PASS, verify=True)).run(module)
    return module, report, format_module(module) != before


def node_named(module, name):
    (node,) = (node for node in module.graph.nodes if node.name == name)
    return node


def waits_for(module, reader_scope, name):
    """Whether everything that reads a variable under the scope comes after the named node."""
    reads = [
        node
        for node in module.graph.nodes
        if node.name.startswith(f"{reader_scope}/") and node.op == "ReadVariableOp"
    ]
    assert reads
    return all(node_named(module, name) in ancestors([read]) for read in reads)


def handle(name, shape=()):
    return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=shape, shared_name=name, name=name)


def increment(resource, name, value=1.0):
    return tf.raw_ops.AssignAddVariableOp(resource=resource, value=value, name=name)


@pytest.mark.parametrize("op", cases.RESOURCE_OPS)
def test_each_resource_op(op):
    outcome = run_case(cases.typical(op), any_length)
    assert not outcome.ops.keys() & FORMULAS.keys()


@pytest.mark.parametrize("case", [
    cases.typical("AssignAddVariableOp"),
    cases.typical("VariableShape"),
    cases.typical("ResourceStridedSliceAssign"),
    cases.typical("RngReadAndSkip"),
    cases.scatter("ResourceScatterAdd", indices=[[1, 1], [0, 4]]),
    cases.scatter("ResourceScatterUpdate", scalar=True),
    cases.optimizer("ResourceSparseApplyAdagradDA", shape=(5,), global_step=np.int64(0)),
], ids=lambda case: case.op)  # fmt: skip
def test_nothing_is_known_of_the_shapes(case):
    run_case(case, lambda shape: None, lambda shape: tf.TensorShape(None))


def test_each_reference_op():
    graph, fetches, feeds = tf.Graph(), {}, {}
    with graph.as_default():
        for op in cases.REFERENCE_OPS:
            case = cases.typical(op)
            refs = [tf.raw_ops.VariableV2(shape=v.shape, dtype=v.dtype) for v in case.variables]
            operands = [tf1.placeholder(a.dtype, any_length(a.shape)) for a in case.operands]
            feeds |= {x.name: a for x, a in zip(operands, case.operands, strict=True)}
            with tf.control_dependencies(list(map(tf1.assign, refs, case.variables))):
                result = case.apply(refs, operands)
            with tf.control_dependencies([result]):
                fetches[op] = [tf.identity(tensor).name for tensor in (result, *refs)]
    original = graph.as_graph_def(add_shapes=True)
    rewritten = tfx_passes.transform_graph_def(original, tf.nest.flatten(fetches), PASS)
    assert {node.op for node in rewritten.node} & FORMULAS.keys() == set()
    results, unoptimized = [], tf1.ConfigProto()
    unoptimized.graph_options.rewrite_options.disable_meta_optimizer = True  # For speed.
    for graph_def in (rewritten, original):
        with tf.Graph().as_default(), tf1.Session(config=unoptimized) as session:
            tf.import_graph_def(graph_def, name="")
            results.append(session.run(fetches, feeds))
    for op in fetches:
        cases.assert_same(results[0][op], results[1][op], op)


def test_inside_loops_and_branches_with_gradients_through_a_gather():
    table, hits = tf.Variable(normal(5, 3)), tf.Variable(0)

    def fn(ids, x):
        for i in tf.range(3):
            if i > 0:
                hits.assign_add(i)
        y = tf.gather(table, ids) * x
        table.scatter_sub(tf.IndexedSlices(y, ids))
        return y

    outcome = testing.assert_fires(PASS, fn, ([1, 4, 1], normal(3, 3)), gradients=True)
    assert not outcome.ops.keys() & FORMULAS.keys()


def test_indices_that_cannot_repeat_need_no_sorting_and_no_loop():
    table = tf.Variable(normal(5, 3))

    def fn(ids, one):
        distinct, _ = tf.unique(ids)
        for indices in (distinct, one, tf.constant([4, 0])):
            table.scatter_mul(tf.IndexedSlices(tf.gather(table, indices), indices))

    calls = ([3, 1, 3], 2), ([], 0)
    outcome = testing.assert_fires(PASS, traced(fn), *calls, signature=[i32(None), i32()])
    assert not outcome.ops.keys() & {"TopKV2", "While", "StatelessWhile"}


def test_constant_indices_may_repeat():
    table = tf.Variable(normal(5, 3))

    def fn(x):
        table.scatter_add(tf.IndexedSlices(x, tf.constant([4, 4])))
        table.scatter_nd_add([[1, 2], [2, 1], [1, 2]], x[0])

    testing.assert_fires(PASS, traced(fn), (normal(2, 3),))


def test_no_value_is_larger_than_the_table_and_the_updates_together():
    case = cases.optimizer("ResourceSparseApplyRMSProp", shape=(1000, 3))
    module = run_case(case, lambda shape: shape).module
    outputs = [value for f in module.functions() for node in f.nodes for value in node.outputs]
    assert max(value.shape.num_elements() for value in outputs) == (1000 + 7) * 3


def test_a_slot_that_is_not_updated_is_not_written():
    for op in ("ResourceApplyAdagrad", "ResourceSparseApplyAdagrad"):
        outcome = run_case(cases.optimizer(op, attrs={"update_slots": False}), any_length)
        assert outcome.ops["AssignVariableOp"] == 1


def test_a_generator_draws_the_same_numbers_without_unsigned_arithmetic():
    generator = tf.random.Generator.from_seed(-1)
    fn = traced(lambda x: x + generator.normal(tf.shape(x)))
    outcome = testing.assert_fires(PASS, fn, (normal(3),), (normal(5),), signature=[f32(None)])
    (write,) = (node for node in outcome.module.graph.nodes if node.op == "AssignVariableOp")
    assert not any(v.dtype == tf.uint64 for v in write.inputs[1].node.inputs)


def test_count_up_to_says_that_its_error_changes():
    count = tf.Variable(3)
    outcome = testing.assert_fires(
        PASS,
        traced(lambda: tf.raw_ops.ResourceCountUpTo(resource=count.handle, limit=9, T=tf.int32)),
        (),
    )
    assert "not OutOfRangeError" in str(outcome.report)
    assert [int(outcome.function()) for _ in range(6)] == [3, 4, 5, 6, 7, 8]
    with pytest.raises(tf.errors.InvalidArgumentError, match="Reached limit of 9"):
        outcome.function()


def test_a_read_waits_for_control_inputs_and_for_operands():
    with tf.Graph().as_default() as graph:
        v = handle("v")
        with tf.control_dependencies(
            [tf.raw_ops.AssignVariableOp(resource=v, value=1.0, name="a")]
        ):
            late = tf.constant(2.0)
        with tf.control_dependencies([increment(v, "b", late)]):
            increment(v, "c")
    module, _, _ = run_on_graph(graph, ["c"])
    assert waits_for(module, "b", "a") and waits_for(module, "c", "b")


def test_devices_and_cluster_marks_reach_every_part():
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        increment(handle("v"), "add")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].attr["_tpu_replicate"].s = b"cluster"
    rewritten = tfx_passes.transform_graph_def(graph_def, ["add"], PASS)
    parts = [n for n in rewritten.node if n.op in ("ReadVariableOp", "AddV2", "AssignVariableOp")]
    assert [(n.device, n.attr["_tpu_replicate"].s) for n in parts] == 3 * [
        ("/device:CPU:0", b"cluster")
    ]


def test_updates_that_run_together_are_put_in_order():
    with tf.Graph().as_default() as graph:
        v, w = handle("v"), handle("w")
        tf.group(increment(v, "a"), increment(v, "b"), increment(w, "other"), name="step")
    module, _, _ = run_on_graph(graph, ["step"])
    assert waits_for(module, "a", "b") or waits_for(module, "b", "a")
    assert not any(waits_for(module, "other", name) for name in "ab")


def test_calls_that_update_together_are_put_in_order():
    add = traced(lambda resource: (increment(resource, "add"), None)[1])
    with tf.Graph().as_default() as graph:
        v = handle("v")
        add(v), add(v)
        calls = [op for op in graph.get_operations() if op.type == "StatefulPartitionedCall"]
        tf.group(*calls, name="step")
    module, report, _ = run_on_graph(graph, ["step"])
    first, second = (node_named(module, call.name) for call in calls)
    assert report.changed and (first in second.controls or second in first.controls)


def test_updates_through_two_parameters_that_are_one_variable_are_put_in_order():
    def both(first, second):
        increment(first, "a")
        increment(second, "b")

    step = traced(both).get_concrete_function(*2 * [tf.TensorSpec([], tf.resource)])
    with tf.Graph().as_default() as graph:
        step(handle("v"), handle("v"))
    module, _, _ = run_on_graph(graph, [graph.get_operations()[-1].name])
    reads = [node for node in module.functions()[0].nodes if node.op == "ReadVariableOp"]
    writes_before = [sum(n.op == "AssignVariableOp" for n in ancestors([read])) for read in reads]
    assert sorted(writes_before) == [0, 1]


def test_an_initializer_does_not_come_to_run_with_the_update():
    with tf.Graph().as_default() as graph:
        v = handle("v")
        tf.raw_ops.AssignVariableOp(resource=v, value=0.0, name="init")
        increment(v, "step")
    module, report, _ = run_on_graph(graph, ["init", "step"])
    assert report.changed and not waits_for(module, "step", "init")
    assert not node_named(module, "init").controls


def test_declines_updates_that_run_both_together_and_apart():
    with tf.Graph().as_default() as graph:
        v = handle("v")
        tf.group(increment(v, "a"), increment(v, "b"), name="both")
    _, report, changed = run_on_graph(graph, ["a", "b", "both"])
    assert not changed and len(report.declined) == 2
    assert "at the same time" in str(report.declined[0])


def momentum(var, accum):
    tf.raw_ops.ResourceApplyMomentum(var=var, accum=accum, lr=0.5, grad=[1.0], momentum=0.25)


def test_declines_one_variable_in_two_slots():
    v = tf.Variable([2.0])
    fn = traced(lambda: (momentum(v.handle, tf.identity(v.handle)), v + 0))
    testing.assert_declines(PASS, fn, (), reason="may be the same variable")


@pytest.mark.parametrize("second_name, is_declined", [("v", True), ("w", False)])
def test_aliases_are_followed_into_callers_and_through_shared_names(second_name, is_declined):
    step = traced(momentum).get_concrete_function(*2 * [tf.TensorSpec([], tf.resource)])
    with tf.Graph().as_default() as graph:
        step(handle("v", [1]), handle(second_name, [1]))
    _, report, changed = run_on_graph(graph, [graph.get_operations()[-1].name])
    assert (bool(report.declined), changed) == (is_declined, not is_declined)


def test_declines_a_handle_that_is_chosen_at_run_time():
    v, w = tf.Variable([2.0]), tf.Variable([3.0])

    def fn(same):
        accum = tf.cond(same, lambda: tf.identity(v.handle), lambda: tf.identity(w.handle))
        momentum(v.handle, accum)

    testing.assert_declines(PASS, traced(fn), (True,), (False,), reason="the same variable")


def test_declines_indices_of_unknown_depth():
    run_case(
        cases.scatter("ResourceScatterNdAdd"),
        lambda shape: [None] * len(shape),
        assertion=testing.assert_declines,
        reason="the last dimension of its indices",
    )


def test_declines_a_vector_of_nd_indices():
    case = Case("ResourceScatterNdAdd", [values((2, 3))], [np.int32([1, 1]), values((2, 3))])
    run_case(
        case,
        lambda shape: [None] * len(shape),
        assertion=testing.assert_declines,
        reason="a vector",
    )


def test_declines_arithmetic_on_booleans():
    case = cases.scatter("ResourceScatterNdAdd", "bool")
    run_case(case, any_length, assertion=testing.assert_declines, reason="the same for bool")


def test_declines_generators_that_it_cannot_follow():
    state = tf.Variable([1, 2, 3], dtype=tf.int64)
    skip = traced(lambda alg: tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=alg, delta=1))
    draw = traced(lambda: tf.raw_ops.StatefulUniform(resource=state.handle, algorithm=1, shape=[2]))
    for fn, args, reason in [(skip, (1,), "chosen at run time"), (draw, (), "stateless")]:
        whole = traced(lambda *args, fn=fn: (fn(*args), state + 0))
        testing.assert_declines(PASS, whole, args, reason=reason)


@pytest.mark.parametrize("case, reason", [
    (cases.slice_assign(np.s_[1:3], (7,)), "would fail if it ran"),
    (cases.optimizer("ResourceApplyGradientDescent", "int32"), "no kernel"),
], ids=["shapes", "dtype"])  # fmt: skip
def test_declines_what_the_kernel_rejects(case, reason):
    with pytest.raises(tf.errors.OpError):
        case.by_kernel()
    with tf.Graph().as_default() as graph:
        (value,) = case.variables
        resource = tf1.get_variable("v", value.shape, value.dtype, use_resource=True).handle
        name = case.apply([resource], case.operands).name
    graph_def = graph.as_graph_def(add_shapes=True)
    module = GraphDefModel(graph_def, [name]).module
    report = PassManager(Options(PASS)).run(module)
    assert not report.changed and reason in str(report.declined[0])
