"""What the written files hold, and that their runtimes compute the same with them."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfx_passes
from tests.backends.models import MODELS, network, save_network
from tests.converting.support import assert_close, both_endings, opened, ops_in
from tests.support import f32, i32, normal, save
from tfx_passes import RefusedError, UsageError
from tfx_passes.checking.consumers import open_model

layers = keras.layers


@pytest.mark.parametrize("name", MODELS)
def test_whole_models(tmp_path, name):
    feeds = MODELS[name](tmp_path / "in")
    original = open_model("tf", tmp_path / "in")
    for file in (tmp_path / "out.tflite", tmp_path / "out.onnx"):
        tfx_passes.convert(tmp_path / "in", file, check=False)
        run = opened(file)
        for feed in feeds:
            got, want = run(**{key: np.asarray(x) for key, x in feed.items()}), original(feed)
            assert got.keys() == want.keys()
            for key, array in want.items():
                assert_close(got[key], array)
    onnx.checker.check_model(file, full_check=True)


@both_endings
def test_the_usage_lines_call_the_file_and_carry_its_state(tmp_path, ending):
    total = tf.Variable([1.0, 2.0], name="total")
    source = save(tmp_path / "in", lambda x: {"y": total.assign_add(x)}, [total], x=f32(2))
    report = tfx_passes.convert(source, tmp_path / f"it's{ending}")
    assert dict(np.load(tmp_path / f"it's{ending}.state.npz"))["total"].tolist() == [1, 2]
    names = {"X": np.ones(2, np.float32)}
    exec(report.usage.replace(": ...", ": X"), names)
    assert names["outputs"]["y"].tolist() == [2, 3]
    exec("\n".join(report.usage.splitlines()[-2:]), names)
    assert names["outputs"]["y"].tolist() == [3, 4]


@both_endings
def test_an_output_may_be_an_input_a_constant_or_another_output(tmp_path, ending):
    def serve(x, unused):
        y = x * 2
        return {"same": x, "fixed": tf.constant([7]), "y": y, "twin": y}

    source = save(tmp_path / "in", serve, x=f32(None), unused=i32())
    tfx_passes.convert(source, tmp_path / f"out{ending}")
    got = opened(tmp_path / f"out{ending}")(x=np.float32([1, 2]), unused=np.array(0, np.int32))
    assert {key: y.tolist() for key, y in got.items()} == {
        "same": [1, 2], "fixed": [7], "y": [2, 4], "twin": [2, 4],
    }  # fmt: skip


@pytest.fixture
def two_signatures(tmp_path):
    specs = [tf.TensorSpec([], name="x")]
    double, square = (
        tf.function(f, input_signature=specs)
        for f in (lambda x: {"y": 2 * x}, lambda x: {"y": x * x})
    )
    tf.saved_model.save(tf.Module(), tmp_path / "in", {"double": double, "square": square})
    return tmp_path / "in"


def test_a_tflite_has_every_signature(two_signatures, tmp_path):
    tfx_passes.convert(two_signatures, tmp_path / "out.tflite")
    runs = [opened(tmp_path / "out.tflite", name) for name in ("double", "square")]
    assert [run(x=np.array(3, np.float32))["y"] for run in runs] == [6, 9]


def test_an_onnx_has_the_signature_that_is_picked(two_signatures, tmp_path):
    with pytest.raises(UsageError, match=r"\['double', 'square'\]; pick one with --signature"):
        tfx_passes.convert(two_signatures, tmp_path / "out.onnx")
    with pytest.raises(UsageError, match="Did you mean 'square'"):
        tfx_passes.convert(two_signatures, tmp_path / "out.onnx", signature="sqare")
    tfx_passes.convert(two_signatures, tmp_path / "out.onnx", signature="square")
    assert opened(tmp_path / "out.onnx")(x=np.array(3, np.float32))["y"] == 9


def test_onnx_cannot_use_one_name_twice_and_the_advice_works(tmp_path):
    source = save(tmp_path / "in", lambda x: {"x": -x}, x=f32())
    with pytest.raises(RefusedError, match="both named 'x'") as caught:
        tfx_passes.convert(source, tmp_path / "out.onnx")
    advice = str(caught.value).partition("--passes=")[2].strip("'")
    tfx_passes.convert(source, tmp_path / "out.onnx", advice)
    assert opened(tmp_path / "out.onnx")(x=np.array(3, np.float32)) == {"x_out": -3}


def converted_ops(tmp_path, ending, spec, *stack):
    net = network(spec, *stack)
    for weight in net.weights:
        weight.assign(np.abs(normal(*weight.shape)) / 4)
    save_network(tmp_path / "in", net, spec)
    tfx_passes.convert(tmp_path / "in", tmp_path / f"out{ending}")
    return ops_in(tmp_path / f"out{ending}")


def test_tflite_gets_one_op_for_a_layer(tmp_path):
    stack = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Dense(5, activation="gelu")
    ops = converted_ops(tmp_path, ".tflite", f32(None, 6, 6, 3), *stack)
    assert ops == {"CONV_2D": 1, "FULLY_CONNECTED": 1, "GELU": 1}


def test_onnx_gets_its_own_layer_norm_and_a_plain_gelu(tmp_path):
    stack = layers.LayerNormalization(), layers.Activation("gelu")
    ops = converted_ops(tmp_path, ".onnx", f32(None, None, 6), *stack)
    assert ops == {"LayerNormalization": 1, "Div": 1, "Erf": 1, "Add": 1, "Mul": 2}


def test_a_norm_over_another_axis_is_no_layer_norm(tmp_path):
    ops = converted_ops(tmp_path, ".onnx", f32(None, 6, 6), layers.LayerNormalization(axis=1))
    assert "LayerNormalization" not in ops


def test_the_layer_norm_is_exact_far_from_zero(tmp_path):
    net, x = network(f32(None, 3, 64), layers.LayerNormalization()), normal(2, 3, 64) + 100
    source = save(tmp_path / "in", lambda x: {"y": net(x + tf.sin(x))}, [net], x=f32(None, 3, 64))
    tfx_passes.convert(source, tmp_path / "out.onnx", check=False)
    got = opened(tmp_path / "out.onnx")(x=x)["y"]
    np.testing.assert_allclose(got, net(x + np.sin(x)), atol=1e-4)


@both_endings
def test_a_table_of_strings(tmp_path, ending):
    pairs = tf.lookup.KeyValueTensorInitializer(["north", "süd"], tf.constant([5, 9], tf.int64))
    table, spec = tf.lookup.StaticHashTable(pairs, -1), tf.TensorSpec([None, None], tf.string)
    source = save(tmp_path / "in", lambda words: {"y": table.lookup(words)}, [table], words=spec)
    tfx_passes.convert(source, tmp_path / f"out{ending}")
    words = np.array([["süd", "east", "north"]], object)
    assert opened(tmp_path / f"out{ending}")(words=words)["y"].tolist() == [[9, -1, 5]]
    assert ending == ".tflite" or ops_in(tmp_path / "out.onnx")["LabelEncoder"] == 1


@both_endings
@pytest.mark.parametrize("seed", [None, 3])
def test_each_step_and_each_call_draws_other_numbers(tmp_path, ending, seed):
    def serve(x):
        def step(i, drawn):
            return i + 1, tf.concat([drawn, tf.random.uniform([i + 1], seed=seed)[:1]], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return {"y": tf.while_loop(lambda i, _: i < 4, step, (0, x), shapes)[1]}

    source = save(tmp_path / "in", serve, x=f32(None))
    tfx_passes.convert(source, tmp_path / f"out{ending}", check=False)
    run = opened(tmp_path / f"out{ending}")
    drawn = [run(x=np.zeros(size, np.float32))["y"][size:] for size in (1, 2, 1)]
    assert len(np.unique(drawn)) == 12


@both_endings
def test_a_function_that_a_converter_would_fuse_is_written_out(tmp_path, ending):
    inner = tf.function(lambda x: tf.math.expm1(x), experimental_implements="special")
    source = save(tmp_path / "in", lambda x: {"y": inner(x)}, x=f32(None))
    tfx_passes.convert(source, tmp_path / f"out{ending}")
    assert_close(opened(tmp_path / f"out{ending}")(x=normal(3))["y"], np.expm1(normal(3)))


@both_endings
def test_a_large_generated_constant_is_not_stored_and_keeps_its_nan(tmp_path, ending):
    source = save(
        tmp_path / "in", lambda x: {"y": x + tf.exp(tf.fill([300, 300], np.nan))}, x=f32()
    )
    report = tfx_passes.convert(source, tmp_path / f"out{ending}", check=False)
    assert report.bytes_after < 10_000
    assert np.isnan(opened(tmp_path / f"out{ending}")(x=np.array(1, np.float32))["y"]).all()


GELUS = [
    tf.nn.gelu,
    lambda x: tf.nn.gelu(x, approximate=True),
    lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)),
    lambda x: x * (0.5 * (tf.math.erf(x * 0.5**0.5) + 1)),
    lambda x: x * (0.5 * (1 + tf.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
]


def test_an_erf_that_is_used_beside_a_gelu_is_lowered(tmp_path):
    def serve(x):
        erf = tf.math.erf(x / 2**0.5)
        return {"y": 0.5 * x * (1 + erf), "erf": erf}

    tfx_passes.convert(save(tmp_path / "in", serve, x=f32(None)), tmp_path / "out.tflite")
    assert not ops_in(tmp_path / "out.tflite")["GELU"]


@pytest.mark.parametrize("gelu", GELUS)
def test_tflite_gets_its_own_gelu(tmp_path, gelu):
    source = save(tmp_path / "in", lambda x: {"y": gelu(x)}, x=f32(None))
    x = np.float32([np.nan, np.inf, -1e30, 1e30, -9, -1, 0, 0.5, 4])
    tfx_passes.convert(source, tmp_path / "out.tflite", inputs={"x": x})
    assert ops_in(tmp_path / "out.tflite") == {"GELU": 1}
