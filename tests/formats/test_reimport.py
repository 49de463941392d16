import tensorflow as tf

import tfx_passes
from tests.support import f32


def test_an_edited_graph_imports_beside_its_original_with_mapped_inputs():
    @tf.function(autograph=False)
    def double(x):
        tf.debugging.Assert(x < 100, [x])
        return x + x

    def fn(x):
        (y,) = tf.while_loop(lambda y: y < 1000, lambda y: [double(y)], [double(x)])
        return y

    original = tf.function(fn, autograph=False).get_concrete_function(f32())
    graph_def, (output,) = original.graph.as_graph_def(), original.outputs
    edited = tfx_passes.transform_graph_def(graph_def, [output.name], ["inline", "strip-asserts"])

    def run(x):
        return tf.graph_util.import_graph_def(edited, {"x:0": x}, [output.name])[0]

    assert tf.compat.v1.wrap_function(run, [f32()])(tf.constant(1.0)) == 1024
    assert tf.function(run, autograph=False)(tf.constant(1.0)) == 1024
