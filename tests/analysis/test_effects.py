import tensorflow as tf

import tfx_passes
from tests.support import f32
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.variables import may_alias
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.formats.graph_def.model import GraphDefModel
from tfx_passes.ir import regions_in


def module_of(fn):
    return TracedFunction(tf.function(fn).get_concrete_function(f32())).module


def names(module, handles):
    return sorted(variable.name for variable in module.variables if variable.handle in handles)


def test_reads_and_writes_are_traced_through_regions():
    a, b = tf.Variable(1.0, name="a"), tf.Variable(1.0, name="b")

    def fn(x):
        for _ in tf.range(2):
            if x > 0:
                tf.function(lambda: b.assign(a))()
        return x

    module = module_of(fn)
    effect = Effects(module).of_function(module.graph)
    assert (names(module, effect.reads), names(module, effect.writes)) == (["a", "b"], ["b"])
    assert not (effect.opaque or effect.escapes or effect.varies)


def test_kinds_of_op():
    module = module_of(lambda x: [tf.print(x), tf.sin(x) + tf.random.uniform([])][1])
    effects = {node.op: Effects(module).of(node) for node in module.graph.nodes}
    assert effects["Sin"].is_pure and effects["PrintV2"].must_run
    assert effects["RandomUniform"].varies and not effects["RandomUniform"].is_ordered


def test_handles_chosen_at_run_time_escape():
    a, b = tf.Variable(1.0, name="a"), tf.Variable(1.0, name="b")
    module = module_of(lambda x: tf.cond(x > 0, lambda: a.handle, lambda: b.handle))
    assert Effects(module).of_function(module.graph).escapes == set(module.graph.params[1:])


def test_a_reference_in_the_place_of_a_tensor_is_only_read():
    with tf.Graph().as_default() as graph:
        w, rate = (tf.raw_ops.VariableV2(shape=[], dtype=tf.float32, name=n) for n in "wr")
        tf.raw_ops.ApplyGradientDescent(var=w, alpha=rate, delta=1.0, name="step")
    module = GraphDefModel(graph.as_graph_def(), ["step"]).module
    effect = Effects(module).of(module.graph.results[0].node)
    assert [value.node.name for value in effect.writes] == ["w"] and len(effect.reads) == 2


def test_parameters_alias_if_any_caller_passes_one_handle_twice():
    a, b = tf.Variable(1.0), tf.Variable(1.0)
    callee = tf.function(lambda p, q: 0, input_signature=[tf.TensorSpec([], tf.resource)] * 2)
    for other, expected in ((b, False), (a, True)):
        module = module_of(
            lambda x, v=other: callee(b.handle, a.handle) + callee(a.handle, v.handle)
        )
        call = regions_in(module.graph)[0]
        assert may_alias(call.callee.params, CallGraph(module)) == expected


def test_ops_that_draw_or_overwrite_without_saying_so_are_not_merged():
    def pooled_twice(x):
        pools = [tf.nn.fractional_max_pool(x, [1, 1.5, 1.5, 1])[0] for _ in range(2)]
        return pools[0] - pools[1]

    def added_to_one_of_two(x):
        added = tf.raw_ops.InplaceAdd(x=tf.reshape(x * 2, [-1]), i=[0], v=[1.0])
        with tf.control_dependencies([added]):
            return added, tf.identity(x * 2)

    for function in (pooled_twice, added_to_one_of_two):
        ops = tfx_passes.rewrite(function, "cse").get_concrete_function(tf.ones([1, 4, 4, 1]))
        library = ops.graph.as_graph_def().library
        found = [node.op for inner in library.function for node in inner.node_def]
        assert found.count("FractionalMaxPool") + found.count("Mul") == 2
