"""Building TF1 graphs, and comparing what sessions make of them before and after."""

import contextlib
from collections import Counter
from dataclasses import dataclass

import tensorflow as tf

from tests.formats import models
from tfx_passes.formats.graph_def.model import GraphDefModel
from tfx_passes.ir import Module, format_module
from tfx_passes.manager import PassManager
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW
from tfx_passes.rewriting.options import Options

tf1 = tf.compat.v1
FUNCTIONALIZE = ["functionalize-control-flow"]
BOTH = [*FUNCTIONALIZE, "convert-tensor-arrays"]


@contextlib.contextmanager
def v1_graph():
    was_v2 = tf1.control_flow_v2_enabled()
    tf1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        if was_v2:
            tf1.enable_control_flow_v2()


@dataclass
class Model:
    """A graph with placeholders in0, in1, ... and an op 'init'."""

    graph_def: object
    outputs: list

    def run(self, calls, optimise=False):
        config = tf1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
        config.graph_options.rewrite_options.disable_meta_optimizer = not optimise
        with tf.Graph().as_default():
            tf.import_graph_def(self.graph_def, name="")
            with tf1.Session(config=config) as session:
                session.run("init")
                feeds = [{f"in{i}:0": value for i, value in enumerate(call)} for call in calls]
                return [session.run(self.outputs, feed) for feed in feeds]

    def read(self):
        return GraphDefModel(self.graph_def, [*self.outputs, "init"])


def build(fn, call, shapes=None, add_shapes=True):
    with v1_graph() as graph:
        tensors = [tf.constant(value) for value in call]
        shapes = shapes or [tensor.shape for tensor in tensors]
        inputs = [tf1.placeholder(t.dtype, shapes[i], f"in{i}") for i, t in enumerate(tensors)]
        outputs = [tf.convert_to_tensor(value).name for value in tf.nest.flatten(fn(*inputs))]
        tf1.global_variables_initializer()
    return Model(graph.as_graph_def(add_shapes=add_shapes), outputs)


@dataclass
class Converted:
    module: Module
    model: Model

    @property
    def ops(self):
        """Regions count under their plain names."""
        nodes = (node for function in self.module.functions() for node in function.nodes)
        return Counter(node.op.removeprefix("Stateless") for node in nodes)


def convert(fn, *calls, passes=BOTH, optimise=False, **options):
    """Assert that the passes convert everything, keep the results, and then have nothing to do."""
    before = fn if isinstance(fn, Model) else build(fn, calls[0], **options)
    model = before.read()
    module = model.module
    manager = PassManager(Options(passes, verify=True))
    report = manager.run(module)
    assert report.changed and not report.declined, report
    assert not manager.run(module).changed
    after = Converted(module, Model(model.write(), before.outputs))
    assert V1_CONTROL_FLOW.isdisjoint(after.ops)
    if BOTH[1] in passes:
        assert not any(op.startswith(("TensorArray", "Stack")) for op in after.ops)
    assert_same(after.model.run(calls, optimise), before.run(calls))
    return after


def assert_same(actual, expected):
    models.assert_same(tf.nest.flatten(actual), tf.nest.flatten(expected), tolerance=1e-4)


def assert_declined(module, reason, node, passes=FUNCTIONALIZE):
    text = format_module(module)
    report = PassManager(Options(passes, verify=True)).run(module)
    (declined,) = report.declined
    assert reason in declined.reason
    assert declined.node.startswith(node)
    assert not report.changed and format_module(module) == text


def optimised(model):
    """The graph as Grappler leaves it, with If, Case and While lowered."""
    from tensorflow.python.grappler import tf_optimizer

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(model.graph_def, name="")
        for name in (*model.outputs, "init"):
            graph.add_to_collection("train_op", graph.as_graph_element(name))
        meta_graph = tf1.train.export_meta_graph()
    return Model(tf_optimizer.OptimizeGraph(tf1.ConfigProto(), meta_graph), model.outputs)
