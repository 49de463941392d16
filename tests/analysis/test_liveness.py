import tensorflow as tf

from tests.support import f32
from tfx_passes.analysis.liveness import Liveness
from tfx_passes.formats.function.traced import TracedFunction


def analyse(fn):
    """The module, and its nodes by op."""
    module = TracedFunction(tf.function(fn).get_concrete_function(f32())).module
    return module, {node.op: node for function in module.functions() for node in function.nodes}


def test_a_carry_is_live_if_the_condition_or_a_live_carry_needs_it():
    def fn(x):
        def body(tested, result, helper, dead):
            return tf.exp(tested), result * helper, tf.sin(helper), tf.cos(dead)

        return tf.while_loop(lambda tested, *_: tested < 9, body, (x, x, x, x))[1]

    module, nodes = analyse(fn)
    live = Liveness(module)
    assert [nodes[op] in live for op in ("Exp", "Sin", "Cos")] == [True, True, False]


def test_an_effect_keeps_its_region_and_a_control_edge_keeps_nothing():
    v = tf.Variable(1.0)

    def fn(x):
        with tf.control_dependencies([tf.exp(x)]):
            if tf.sin(x) > 0:
                v.assign(x)
        return x

    module, nodes = analyse(fn)
    live, write = Liveness(module), nodes["AssignVariableOp"]
    assert nodes["Sin"] in live and nodes["Exp"] not in live
    assert nodes["Sin"] not in Liveness(module, optional=[write])
    assert nodes["Sin"] in Liveness(module, [write], {module.graph.results[0].node: [write]})
