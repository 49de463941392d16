"""Programs are checked by structure, compiled by XLA for the CPU, and run once stripped."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.controlflow.pipelining.embedding import STYLES, Model
from tests.passes.tpu.graphs import nodes_of, run, tf1, tpu_leftovers
from tfx_passes._tf_private import call_with_captures
from tfx_passes.formats.function.traced import load_function
from tfx_passes.formats.graph_def.model import NamedGraph
from tfx_passes.passes.tpu.compile_metadata import GUARANTEED_CONSTANT, PARAMETER, CompileMetadata

BUILD = "form-tpu-clusters,build-tpu-programs"
X = np.float32([[1, 2], [3, 4]])


def graph_of(step, replicas=1, shape=(None, 2)):
    """``step(x, weights, total)`` on each replica's own ``x``."""
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, shape, "x")
        weights, total = tf.Variable([0.5, -1.0], name="weights"), tf.Variable(1.0, name="total")
        tf.group(tf1.global_variables_initializer(), name="init")
        inputs = [[x * (replica + 1)] for replica in range(replicas)]
        outputs = tf.nest.flatten(tf1.tpu.replicate(lambda x: step(x, weights, total), inputs))
        with tf.control_dependencies(outputs):
            tf.identity(total.read_value(), "after")
        tf.stack(outputs, name="y")
    return graph.as_graph_def(add_shapes=True)


def transformed(graph_def, passes):
    reports = []
    outputs = ["y", "after", "init"]
    result = tfx_passes.transform_graph_def(graph_def, outputs, passes, on_report=reports.append)
    return result, reports[0].passes[-1]


def on_cpu(graph_def):
    stripped, _ = transformed(graph_def, "strip-tpu")
    assert not tpu_leftovers(stripped)
    return run(stripped, ["y:0", "after:0"], {"x:0": X})


def with_op(graph_def, prefix):
    return [node for node in nodes_of(graph_def) if node.op.startswith(prefix)]


def compiled(function, arguments):
    flat = tf.function(lambda *xs: call_with_captures(function, xs, []), jit_compile=True)
    return flat.experimental_get_compiler_ir(*arguments)("hlo")


def programs_in(graph_def):
    """Each one's metadata. Its function has to compile with XLA for those arguments."""
    functions = NamedGraph(graph_def).module.functions()
    for node in (node for f in functions for node in f.nodes if node.op == "TPUCompile"):
        metadata = CompileMetadata.FromString(node.attrs["metadata"])
        function = load_function(node.attrs["function"])
        arguments = [
            tf.ones([size or 2 for size in tf.TensorShape(a.shape)], tf.as_dtype(a.dtype))
            for a in metadata.args
        ]
        assert compiled(function, arguments)
        yield metadata


def training(x, weights, total):
    with tf.control_dependencies([total.assign_add(tf.reduce_sum(weights))]):
        return x * weights + total.read_value()


def test_one_replica_reads_and_updates_its_variables_in_the_execute_op():
    built, report = transformed(graph_of(training), BUILD)
    (metadata,), (execute,) = programs_in(built), with_op(built, "TPUExecute")
    assert report.changes == {"programs built": 1} and not with_op(built, "TPUReplicate")
    assert execute.op == "TPUExecuteAndUpdateVariables" and execute.device == "/device:TPU:0"
    assert execute.attr["_producer_name"].s == b"tfx-passes"
    shapes = [tf.TensorShape(argument.shape).as_list() for argument in metadata.args]
    reads, updates = (execute.attr[f"device_var_{k}_indices"].list.i for k in ("reads", "updates"))
    assert sorted((shapes[r], u) for r, u in zip(reads, updates, strict=True)) == [
        ([], 1),
        ([2], -1),
    ]
    assert [None, 2] in shapes and {argument.kind for argument in metadata.args} == {PARAMETER}
    compilation, check = sorted(with_op(built, "TPUCompile"), key=lambda node: node.op)
    assert compilation.attr["NumDynamicShapes"].i == 1 and f"^{check.name}" in execute.input
    y, after = on_cpu(built)
    assert (y.tolist(), after) == ([(X * [0.5, -1] + 0.5).tolist()], 0.5)
    assert not transformed(built, "build-tpu-programs")[1].changed


def test_tensorflow_reads_the_metadata_as_we_do():
    built, _ = transformed(graph_of(training, 2, (2, 2)), BUILD)
    (compilation,) = (node for node in built.node if node.op == "TPUCompile")
    fields = {"num_replicas": tf.int32, "num_cores_per_replica": tf.int32, "args": tf.string}
    kind = "tensorflow.tpu.TPUCompileMetadataProto"
    found = tf.io.decode_proto(compilation.attr["metadata"].s, kind, [*fields], [*fields.values()])
    kinds = tf.io.decode_proto(found.values[2], f"{kind}.Arg", ["dtype", "kind"], [tf.int32] * 2)
    assert [v.numpy().tolist() for v in (*found.values[:2], *kinds.values)] == [
        [2],
        [1],
        *[[[1]] * 3] * 2,
    ]
    assert compilation.attr["NumDynamicShapes"].i == 0


def test_replicas_that_share_variables_get_their_values():
    def summed(x, weights, total):
        return tf1.tpu.cross_replica_sum(training(x, weights, total)) + x

    original = graph_of(summed, replicas=2)
    built, _ = transformed(original, BUILD)
    executes = [(node.op, node.device) for node in with_op(built, "TPUExecute")]
    assert sorted(executes) == [("TPUExecute", f"/device:TPU:{n}") for n in (0, 1)]
    for got, want in zip(on_cpu(built), on_cpu(original), strict=True):
        np.testing.assert_array_equal(got, want)


def reshaping(make_shape):
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [2, 2], "x")
        shape = make_shape(x)
        (y,) = tf1.tpu.rewrite(lambda x, count: tf.tile(x, count), [x, shape])
        tf.identity(y, "y"), tf.identity(x, "after"), tf.no_op("init")
    return graph.as_graph_def(add_shapes=True)


def test_an_operand_that_xla_has_to_know_is_a_guaranteed_constant():
    built, _ = transformed(reshaping(lambda x: tf.constant([1, 2])), BUILD)
    (metadata,) = programs_in(built)
    assert [argument.kind for argument in metadata.args] == [PARAMETER, GUARANTEED_CONSTANT]
    np.testing.assert_array_equal(on_cpu(built)[0], np.tile(X, [1, 2]))


def on_the_host(x, weights, total):
    return tf1.tpu.outside_compilation(tf.sin, x * weights)


@pytest.mark.parametrize(
    ("make", "passes", "reason"),
    [
        (lambda: graph_of(training), "build-tpu-programs", "run 'form-tpu-clusters' first"),
        (lambda: graph_of(on_the_host), BUILD, "is to run on the host"),
        (lambda: reshaping(lambda x: tf.cast(x[0], tf.int32)), BUILD, "XLA needs the value of"),
    ],
)
def test_it_declines(make, passes, reason):
    built, report = transformed(make(), passes)
    assert not report.changed and reason in report.declined[0].reason
    assert not with_op(built, "TPUExecute")


@pytest.mark.parametrize("mode", ["exact", "stale"])
@pytest.mark.parametrize("style", STYLES)
def test_each_stage_of_a_pipelined_loop_becomes_a_program(style, mode):
    model = Model(style, replicas=1)
    passes = f"form-tpu-clusters,pipeline-loops{{mode={mode}}},build-tpu-programs"
    concrete = model.train.get_concrete_function()
    outputs = [tensor.name for tensor in concrete.outputs]
    built = tfx_passes.transform_graph_def(
        concrete.graph.as_graph_def(add_shapes=True), outputs, passes
    )
    assert list(programs_in(built)) and not with_op(built, "TPUReplicateMetadata")
    model.assert_trains(tfx_passes.rewrite(model.train, f"{passes},strip-tpu"), mode == "stale")
