"""How the time to convert TF1 control flow and tensor arrays grows with the graph.

The graph is a chain of cond-in-map_fn stages, with its gradient. Times are CPU times.
"""

import os
import time

from tfx_passes.rewriting.options import Options

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

from tfx_passes.formats.graph_def.model import GraphDefModel
from tfx_passes.manager import PassManager

tf1 = tf.compat.v1


def gate(row: tf.Tensor) -> tf.Tensor:
    return tf1.cond(row[0] > 0, lambda: tf.tanh(row), lambda: row * row)


def main() -> None:
    tf1.disable_control_flow_v2()
    print("stages  nodes  functionalize-control-flow  convert-tensor-arrays  (µs a node)")
    for stages in (1, 4, 16, 64):
        with tf.Graph().as_default() as graph:
            x = y = tf1.placeholder(tf.float32, [None, 3])
            for _ in range(stages):
                y = tf1.map_fn(gate, y)
            outputs = [y.name, tf.gradients(y, x)[0].name]
        module = GraphDefModel(graph.as_graph_def(add_shapes=True), outputs).module
        nodes, costs = len(module.graph.nodes), []
        for name in ("functionalize-control-flow", "convert-tensor-arrays"):
            start = time.process_time()
            report = PassManager(Options(name)).run(module)
            costs.append((time.process_time() - start) / nodes * 1e6)
            assert report.changed and not report.declined
        if stages > 1:  # The first round only warms up.
            print(f"{stages:6} {nodes:6} {costs[0]:27.0f} {costs[1]:22.0f}")


if __name__ == "__main__":
    main()
