"""Small IR graphs to test on."""

import tensorflow as tf

from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.ir import Builder, Function, Module


def traced(fn, *specs):
    return TracedFunction(tf.function(fn).get_concrete_function(*specs)).module


def start(name="f", **shapes):
    """A function with a float parameter for each keyword: its builder, then the parameters."""
    function = Function(name)
    params = [function.add_param(key, tf.float32, tf.TensorShape(s)) for key, s in shapes.items()]
    return Builder(function), *params


def finish(builder, *results):
    builder.function.exit.set_inputs(results)
    return builder.function


def live(function):
    return Module(function, is_live=True)


def find(module, op):
    return next(node for f in module.functions() for node in f.nodes if node.op.endswith(op))
