import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, normal, save, saved_ops
from tfx_passes.checking.consumers import StatefulModel, open_model, serving_meta_graph
from tfx_passes.errors import RefusedError
from tfx_passes.ops.state import is_variable_op

v1 = tf.compat.v1
ONE = {"x": np.float32(1)}


def freeze(source, passes=None):
    out = source.with_name("out")
    tfx_passes.transform_saved_model(source, out, passes, target="frozen", verify=True)
    assert not any(map(is_variable_op, saved_ops(out)))
    return out


def interface(path, name="serving_default"):
    definition = serving_meta_graph(path).signature_def[name]
    return sorted(definition.inputs), sorted(definition.outputs)


def save_v1(path, build):
    """``build(x)`` returns the outputs of each signature."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [], "x")
        signatures = {
            name: v1.saved_model.predict_signature_def({"x": x}, outputs)
            for name, outputs in build(x).items()
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return path


def assert_same_calls(source, out, names=("serving_default",) * 3):
    before, after = StatefulModel("tf", source), StatefulModel("tf", out)
    for call, name in enumerate(names):
        feed = {"x": np.float32(call + 1)}
        want, got = before(feed, name), after(feed, name)
        assert want.keys() == got.keys()
        for key in want:
            if want[key].dtype.kind == "f":
                np.testing.assert_allclose(got[key], want[key], rtol=1e-5, err_msg=key)
            else:
                np.testing.assert_array_equal(got[key], want[key], key)


def test_names_are_unique_identifiers(tmp_path):
    names = ["Cell/h", "cell_h", "x", "y", "next_cell_h", "lambda", "file", "2nd", "z"]
    variables = [tf.Variable(float(i), name=name) for i, name in enumerate(names)]

    def fn(x):
        y = tf.stack([v.assign_add(x * i) for i, v in enumerate(variables)])
        return {"y": y, "next_z": -y}

    source = save(tmp_path / "in", fn, variables, x=f32())
    out = freeze(source)
    state = ["cell_h", "cell_h_1", "file_1", "lambda_1", "next_cell_h_2", "state_2nd"]
    state += ["x_1", "y_1", "z_1"]
    assert interface(out) == (
        sorted([*state, "x"]),
        sorted(["next_z", "y", *(f"next_{name}" for name in state)]),
    )
    assert_same_calls(source, out)


def test_state_of_any_type_and_changing_shape(tmp_path):
    text, flag = tf.Variable(["", "é"]), tf.Variable(True)
    seen, wide = tf.Variable(tf.zeros([0]), shape=[None]), tf.Variable(2**40, dtype=tf.int64)

    def fn(x):
        return {
            "text": text.assign(text + "ab") + "",
            "flag": ~flag.assign(~flag.read_value()),
            "seen": seen.assign(tf.concat([seen, [x]], 0)) + 0,
            "wide": wide.assign_add(1) + 0,
        }

    source = save(tmp_path / "in", fn, [text, flag, seen, wide], x=f32())
    assert_same_calls(source, freeze(source))


def test_state_that_no_output_observes_is_dropped(tmp_path):
    calls, scratch, kept, source_of_kept = (tf.Variable(1.0, name=name) for name in "abcd")

    def fn(x):
        calls.assign_add(kept)
        before = kept + scratch.assign(x)  # Always written before it is read.
        kept.assign(source_of_kept.assign_add(x))  # Seen only a call later.
        return {"y": before}

    source = save(tmp_path / "in", fn, [calls, scratch, kept, source_of_kept], x=f32())
    out = freeze(source)
    assert interface(out) == (["c", "d", "x"], ["next_c", "next_d", "y"])
    assert_same_calls(source, out)


@pytest.fixture
def accumulator(tmp_path):
    root = tf.Module()
    root.total, root.count = tf.Variable(5.0, name="total"), tf.Variable(0.0, name="count")

    def reset(x):
        root.total.assign(x)
        return {}

    functions = {
        "add": lambda x: {"y": root.total.assign_add(x) / root.count.assign_add(1.0)},
        "peek": lambda x: {"y": root.total * x},
        "reset": reset,
    }
    spec = tf.TensorSpec([], name="x")
    signatures = {name: tf.function(f).get_concrete_function(spec) for name, f in functions.items()}
    tf.saved_model.save(root, tmp_path / "in", signatures)
    return tmp_path / "in"


CALLS = ("peek", "add", "peek", "add", "reset", "peek", "add")


def test_every_signature_takes_and_returns_all_the_state(accumulator):
    out = freeze(accumulator)
    assert interface(out, "peek") == (["count", "total", "x"], ["next_count", "next_total", "y"])
    assert_same_calls(accumulator, out, CALLS)


def test_only_used_state(accumulator):
    out = freeze(accumulator, ["state-to-io{only-used=true}"])
    assert interface(out, "peek") == (["total", "x"], ["y"])
    assert interface(out, "reset") == (["x"], ["next_total"])
    assert_same_calls(accumulator, out, CALLS)


@pytest.mark.parametrize("use_resource", [False, True])
def test_tf1_signatures_that_share_a_graph_and_train(use_resource, tmp_path):
    def build(x):
        w, table, rate, steps = (
            v1.Variable(value, use_resource=use_resource)
            for value in (normal(2), normal(3, 2), 0.1, 0)
        )
        loss = tf.reduce_sum(tf.square(tf.gather(table, [0, 2, 0]) * w - x))
        with tf.control_dependencies([loss]):
            gradients = tf.gradients(loss, [w, table])
        with tf.control_dependencies([gradients[0], gradients[1].values]):
            optimizer = v1.train.MomentumOptimizer(rate, 0.5)
            step = optimizer.apply_gradients(zip(gradients, [w, table], strict=True))
        with tf.control_dependencies([step]):
            train = {"loss": tf.identity(loss), "w": w * 1.0, "steps": steps.count_up_to(9)}
        return {"train": train, "test": {"loss": loss}}

    source = save_v1(tmp_path / "in", build)
    assert_same_calls(source, freeze(source), ("test", "train", "test", "train", "train"))


@pytest.mark.parametrize("use_resource", [False, True])
def test_unordered_increments_all_count(use_resource, tmp_path):
    def build(x):
        v = v1.Variable(0.0, use_resource=use_resource)
        updates = [v.assign_add(x * k, use_locking=True, read_value=False) for k in (1, 10, 100)]
        with tf.control_dependencies(updates):
            return {"serving_default": {"y": v + 0}}

    model = StatefulModel("tf", freeze(save_v1(tmp_path / "in", build)))
    assert [model(ONE)["y"] for _ in range(2)] == [111, 222]


def test_a_tf1_loop_that_writes_a_reference(tmp_path):
    def build(x):
        v = v1.Variable(1.0, use_resource=False)

        def body(i):
            with tf.control_dependencies([v1.assign_add(v, x)]):
                return i + 1

        v1.disable_control_flow_v2()
        try:
            steps = v1.while_loop(lambda i: i < 3, body, [0])
        finally:
            v1.enable_control_flow_v2()
        with tf.control_dependencies([steps]):
            return {"serving_default": {"y": v.read_value() + 0}}

    model = StatefulModel("tf", freeze(save_v1(tmp_path / "in", build)))
    assert [model(ONE)["y"] for _ in range(2)] == [4, 7]


def test_a_fetched_tf1_assignment_that_grows(tmp_path):
    def build(x):
        v = v1.Variable([1.0], use_resource=False, validate_shape=False)
        return {"serving_default": {"y": v1.assign(v, tf.concat([v, [x]], 0), False)}}

    model = StatefulModel("tf", freeze(save_v1(tmp_path / "in", build)))
    assert [model(ONE)["y"].tolist() for _ in range(2)] == [[1, 1], [1, 1, 1]]


def test_a_table_and_its_asset_survive(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    index = tf.lookup.TextFileIndex
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        ),
        -1,
    )
    w = tf.Variable([3.0, 4.0])
    spec = tf.TensorSpec([], tf.string)
    out = freeze(save(tmp_path / "in", lambda x: {"y": w[table.lookup(x)]}, [table, w], x=spec))
    (tmp_path / "words.txt").unlink()
    assert open_model("tf", out)({"x": np.array(b"b", object)})["y"] == 4


def escaping(v, x):
    tf.raw_ops.DisableCopyOnRead(resource=v.handle)
    return v * x


def drawing(v, x):
    return tf.raw_ops.StatefulUniform(resource=v.handle, algorithm=np.int64(1), shape=[2])


@pytest.mark.parametrize(
    ("initial", "use", "cause"),
    [
        (1.0, escaping, "DisableCopyOnRead.*may do anything"),
        (np.int64([1, 2, 3]), drawing, "StatefulUniform.*stateless"),
        (tf.constant(1, tf.bfloat16), lambda v, x: v.assign(v * 2) + 0, "bfloat16"),
    ],
)
def test_a_refusal_gives_the_cause(initial, use, cause, tmp_path):
    v = tf.Variable(initial, name="culprit")
    source = save(tmp_path / "in", lambda x: {"y": use(v, x)}, [v], x=f32())
    with pytest.raises(RefusedError, match=f"'culprit'.*{cause}"):
        freeze(source)
    assert not (tmp_path / "out").exists()


def test_refuses_a_write_that_a_fed_tensor_would_skip(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        v = v1.Variable(1.0, name="v", use_resource=True)
        middle = v.assign_add(1.0) * 2
        session.run(v.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": middle}, {"y": middle + v})
    with pytest.raises(RefusedError, match="only if no input replaces"):
        freeze(tmp_path / "in")


def test_a_graph_def_has_no_values_to_freeze():
    with tf.Graph().as_default() as graph:
        tf.identity(v1.Variable(1.0, name="v") * 2, "y")
    with pytest.raises(RefusedError, match="'v' has no value in a checkpoint"):
        tfx_passes.transform_graph_def(graph.as_graph_def(), ["y"], target="frozen")
