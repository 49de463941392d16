import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import f32, normal
from tfx_passes import UsageError, catalog, testing, transform_graph_def, transform_saved_model
from tfx_passes.backends.placement.support import has_kernels
from tfx_passes.checking.consumers import open_model
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import loops_in, regions_in
from tfx_passes.ops import traits

GPU, CPU = "/device:GPU:0", "/device:CPU:0"
BUT_COS = "partition{supports=xla without=Cos}"
X = (normal(3, 3),)
v1 = tf.compat.v1
needs_gpu_kernels = pytest.mark.skipif(not has_kernels("GPU"), reason="a build for CPUs only")


def devices(module, op):
    return {node.device for f in module.functions() for node in f.nodes if node.op == op}


def groups(function):
    """The ops of each group that ``function`` calls."""
    calls = [region for region in regions_in(function) if region.node.name.startswith("group_")]
    return sorted(
        sorted(n.op for n in c.callee.nodes if n.op not in traits.PLUMBING) for c in calls
    )


def test_a_group_is_split_where_a_path_leaves_it_and_comes_back():
    def run(x):
        a = tf.tanh(x * 2)
        return tf.sin(a + tf.cos(a))

    outcome = testing.assert_fires(BUT_COS, run, X, gradients=True)
    assert groups(outcome.module.graph) == [["AddV2", "Sin"], ["Mul", "Tanh"]]
    assert (devices(outcome.module, "Tanh"), devices(outcome.module, "Cos")) == ({GPU}, {CPU})
    changes = outcome.report.passes[0].changes
    assert (changes["groups outlined"], changes["crossings"]) == (2, 5)


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param("partition", marks=needs_gpu_kernels),
        "partition{supports=xla}",
        "partition{ops=MatMul,Tanh}",
    ],
)
def test_each_way_to_say_what_the_device_takes(spec):
    def run(x):
        return tf.tanh(tf.strings.to_number(tf.as_string(tf.round(x @ x))))

    module = testing.assert_fires(spec, run, X).module
    assert devices(module, "MatMul") == devices(module, "Tanh") == {GPU}
    assert devices(module, "AsString") == devices(module, "StringToNumber") == {CPU}


@needs_gpu_kernels
@pytest.mark.parametrize(("x", "device"), [(1.5, GPU), ("text", CPU)])
def test_kernels_are_told_apart_by_type(x, device):
    module = testing.assert_fires("partition", tf.equal, (x, x)).module
    assert devices(module, "Equal") == {device}


def test_small_groups_stay_on_the_host():
    def run(x):
        return tf.sin(tf.cos(tf.tanh(x) * x))

    module = testing.assert_fires("partition{ops=Sin,Tanh,Mul min-ops=2}", run, X).module
    assert groups(module.graph) == [["Mul", "Tanh"]]
    assert devices(module, "Sin") == {CPU}


def test_a_supported_loop_joins_a_group_and_another_is_partitioned_inside():
    def run(x, steps):
        for _ in tf.range(steps):
            x = tf.tanh(x)
        for i in tf.range(steps):
            x = tf.sin(tf.cos(x)) if i > 0 else -x
        return x

    outcome = testing.assert_fires(BUT_COS, run, (*X, 3), (*X, 0), gradients=True)
    (mixed,) = loops_in(outcome.module.graph)
    assert any("StatelessWhile" in group for group in groups(outcome.module.graph))
    assert groups(mixed.body)
    assert [devices(outcome.module, op) for op in ("Tanh", "Sin", "Cos")] == [{GPU}, {GPU}, {CPU}]


def test_a_loop_keeps_the_counter_that_its_gradient_needs():
    def run(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.cos(h) * x), (0, x))[1]

    (loop,) = loops_in(testing.assert_fires(BUT_COS, run, X).module.graph)
    assert groups(loop.body) and loop.reserved_slots == 2
    testing.assert_fires([BUT_COS, "prune"], run, X, gradients=True)


def test_lists_keep_their_gradients():
    def run(x):
        return tf.scan(lambda state, row: tf.tanh(state + tf.cos(row)), x)

    module = testing.assert_fires("partition{ops=Tanh,AddV2}", run, X, gradients=True).module
    assert devices(module, "Tanh") == {GPU}


def test_ops_on_a_variable_stay_with_it_and_in_order():
    total = tf.Variable(normal(3, 3))

    def run(x):
        before = tf.tanh(total * x)
        total.assign(before + 1)
        return before * total

    module = testing.assert_fires(BUT_COS, run, X, X, gradients=True).module
    assert devices(module, "ReadVariableOp") == devices(module, "AssignVariableOp") == {""}
    assert len(groups(module.graph)) == 2


def test_a_check_in_a_group_still_runs_before_the_write_that_waits_for_it():
    count = tf.Variable(0)

    def run(x):
        with tf.control_dependencies([tf.debugging.check_numerics(x, "bad")]):
            count.assign_add(1)
        return x

    outcome = testing.assert_fires("partition{ops=CheckNumerics}", run, X)
    assert groups(outcome.module.graph) == [["CheckNumerics"]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad"):
        outcome.function(tf.fill([3, 3], np.nan))
    assert count.numpy() == 0


@tf.custom_gradient
def softplus(x):
    e = tf.exp(x)
    return tf.math.log1p(e), lambda upstream: upstream * (1 - 1 / (1 + e))


@pytest.mark.parametrize(
    "beside",
    [
        lambda x: tf.cast(tf.sqrt(x) > 1, tf.float32),
        lambda x: tf.floor(tf.sqrt(x)),
        lambda x: tf.function(lambda y: tf.cos(tf.stop_gradient(y)))(tf.sqrt(x)),
        lambda x: tf.minimum(softplus(x * 100), 5),
    ],
)
def test_a_tensor_that_no_gradient_reaches_adds_no_nan(beside):
    def run(x):
        x = x * 2
        return x, beside(x)

    spec = "partition{supports=xla without=Greater,Floor,Cos}"
    testing.assert_fires(spec, run, (np.float32([0, 4]),), gradients=True)


def test_a_named_device_is_kept():
    def run(x):
        with tf.device(CPU):
            x = tf.function(tf.sin)(x)
        return tf.tanh(x)

    outcome = testing.assert_fires(BUT_COS, run, X)
    assert GPU not in devices(outcome.module, "Sin")
    assert "keep the device that they name" in str(outcome.report)


def test_a_compiled_function_stays_in_one_piece():
    compiled = tf.function(lambda x: tf.sin(tf.cos(x)), jit_compile=True)
    outcome = testing.check(BUT_COS, lambda x: tf.tanh(compiled(x)), X)
    assert "as one piece" in outcome.report.declined[0].reason
    assert devices(outcome.module, "Sin") == {""}


def test_each_output_of_a_graph_still_needs_only_its_own_inputs_and_runs_where_it_was_put():
    with tf.Graph().as_default() as graph:
        a, b = (v1.placeholder(tf.float32, [], name) for name in "ab")
        shared = tf.add(a, 3.0, "shared")
        tf.identity(tf.cos(shared), "first"), tf.multiply(shared, b, "second")
    spec = "partition{device=CPU:1 ops=AddV2,Mul}"
    result = transform_graph_def(graph.as_graph_def(), ["first", "second"], spec)
    config, seen = v1.ConfigProto(device_count={"CPU": 2}), v1.RunMetadata()
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(result, name="")
        options = v1.RunOptions(output_partition_graphs=True)
        assert session.run("first:0", {"a:0": 1}, options, seen) == pytest.approx(np.cos(4))
        assert session.run("second:0", {"a:0": 1, "b:0": 2}) == pytest.approx(8)
    nodes = [node for part in seen.partition_graphs for node in part.node]
    ran = {node.name.rpartition("/")[2]: node.device[-5:] for node in nodes}
    assert (ran["shared"], ran["Cos"]) == ("CPU:1", "CPU:0")


@pytest.mark.parametrize("first", [[], ["freeze"]])
def test_a_saved_model_runs_and_trains_as_before(tmp_path, first):
    keras.utils.set_random_seed(0)
    layers, x = keras.layers, tf.constant(normal(2, 4, 3))
    network = keras.Sequential([keras.Input([None, 3]), layers.LSTM(4), layers.Dense(2)])
    network.export(str(tmp_path / "in"), input_signature=[f32(None, None, 3)], verbose=False)
    passes = [*first, "partition{supports=xla without=Sigmoid}"]
    transform_saved_model(tmp_path / "in", tmp_path / "out", passes, verify=True)
    module = read_saved_model(tmp_path / "out").module
    assert (devices(module, "MatMul"), devices(module, "Sigmoid")) == ({GPU}, {CPU})
    np.testing.assert_allclose(
        open_model("tf", tmp_path / "out")({"args_0": x})["output_0"], network(x), 1e-5
    )
    if not first:
        slopes = []
        for model in (tf.saved_model.load(str(tmp_path / name)) for name in ("in", "out")):
            with tf.GradientTape() as tape:
                result = model.serve(x)
            slopes.append(tape.gradient(result, list(model.trainable_variables)))
        for want, got in zip(*slopes, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ops=Matmul", "Did you mean 'MatMul'"),
        ("without=Nothing", "no op 'Nothing'"),
        ("device=graphics", "names no device"),
        ("host=/job:worker", "names no device"),
        ("device=cpu:0", "both"),
        ("ops=Tanh supports=xla", "either ops or supports"),
        ("min-ops=0", "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        catalog.resolve(f"partition{{{options}}}")


def test_a_device_without_kernels_needs_its_ops_named():
    with pytest.raises(UsageError, match="no kernels for 'NPU'"):
        testing.check("partition{device=/device:NPU:0}", tf.tanh, X)
