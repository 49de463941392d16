"""``convert --quantize``: what the files hold, and what they compute."""

import os
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import tfx_passes
from tests.converting.support import both_endings, opened, ops_in
from tests.formats.tflite.support import unpacked
from tests.int8.support import W1, W2, entry_of, error_of, samples, served, two_layers
from tests.support import normal, slow
from tfx_passes.checking.consumers import open_model

nn, layers = tf.nn, keras.layers
IMAGES = tf.TensorSpec([None, 8, 8, 4], name="x")
KERNEL = normal(3, 3, 4, 4) / 5
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


def int8_products(file):
    if file.suffix == ".onnx":
        ops = ops_in(file)
        return ops["QLinearConv"] + ops["MatMulInteger"]
    model, codes = unpacked(file), {getattr(schema.BuiltinOperator, name) for name in _PRODUCTS}
    return sum(
        model.operatorCodes[op.opcodeIndex].builtinCode in codes
        and graph.tensors[op.outputs[0]].type == schema.TensorType.INT8
        for graph in model.subgraphs
        for op in graph.operators
    )


def recurrent(kind, units):
    keras.utils.set_random_seed(0)
    ids = keras.Input([None], dtype="int32", name="x")
    states = kind(units, return_sequences=True)(layers.Embedding(500, 64)(ids) * 20)
    return keras.Model(ids, layers.Dense(8)(states))


SENTENCES = [{"x": np.int32(abs(each["x"]) * 99)} for each in samples(2, 9)]


@both_endings
@pytest.mark.parametrize("quantize", ["weights", "int8"])
@pytest.mark.parametrize("kind", [layers.LSTM, *slow([layers.GRU])])
def test_a_recurrent_model_with_an_embedding(tmp_path, ending, quantize, kind):
    model, file = recurrent(kind, 192), tmp_path / f"m{ending}"
    report = tfx_passes.convert(model, file, inputs=SENTENCES, quantize=quantize, signature="serve")
    assert os.path.getsize(file) < 4 * model.count_params() / 3.2
    assert int8_products(file) == (3 if quantize == "int8" else 0)
    assert ops_in(file)[kind.__name__] == ((ending, quantize) == (".onnx", "weights"))
    (y,) = opened(file, "serve")(**SENTENCES[0]).values()
    assert 0 < error_of(y, model(SENTENCES[0]["x"])) < 0.05
    assert "has an error of" in report.checks[-1] and "quantize-int8" in str(report)


@both_endings
def test_dynamic_products_need_no_inputs_and_take_any_range(tmp_path, ending):
    def in_a_loop(x):
        def step(h):
            return [tf.matmul(two_layers(h), W2[:32], transpose_b=True)]

        return tf.while_loop(lambda _: True, step, [x], maximum_iterations=2)[0]

    files = {mode: tmp_path / f"{mode}{ending}" for mode in ("weights", "dynamic")}
    for mode, file in files.items():
        tfx_passes.convert(served(in_a_loop), file, quantize=mode)
    weights, dynamic = map(opened, files.values())
    assert ops_in(files["dynamic"])["DEQUANTIZE"] == 0
    assert ops_in(files["dynamic"])["MatMulInteger"] == 3 * (ending == ".onnx")
    for x in (normal(5, 32), 1e4 * normal(5, 32), np.zeros([1, 32], "f")):
        got, want = dynamic(x=x)["y"], in_a_loop(x)
        assert error_of(got, weights(x=x)["y"]) > 1e-4 and error_of(got, want) < 0.05
    assert dynamic(x=normal(0, 32))["y"].shape == (0, 32)


def convolve(x, **options):
    return nn.conv2d(x, KERNEL, **{"strides": 1, "padding": "SAME"} | options)


# What stands between two convolutions. All of it is to be int8 in a .tflite.
BETWEEN = {
    "add": lambda x: nn.relu(convolve(x) + x),
    "activations": lambda x: nn.leaky_relu(nn.silu(x * nn.relu6(x + 3) / 6)),
    "concat": lambda x: tf.concat([x, convolve(x) * x - x], 1),
    "depthwise": lambda x: nn.relu6(
        nn.depthwise_conv2d(x, normal(1, 5, 4, 1), [1] * 4, "SAME") + normal(4)
    ),
    "dilated": lambda x: convolve(x, dilations=2),
    "equal channels": lambda x: nn.conv2d(x, np.ones([1, 1, 4, 4], "f"), 1, "SAME"),
    "explicit": lambda x: convolve(x, strides=2, padding=[[0, 0], [1, 2], [0, 1], [0, 0]]),
    "gate": lambda x: x * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True)) + tf.tanh(x),
    "moves": lambda x: tf.pad(tf.transpose(x, [0, 2, 1, 3])[:, 1::2, :, 3:], [[0, 0], [1, 2]] * 2),
    "padded": lambda x: convolve(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), padding="VALID"),
    "padded unevenly": lambda x: convolve(tf.pad(x, np.eye(4, 2, -1, int)), padding="VALID"),
    "pools": lambda x: nn.avg_pool2d(nn.max_pool2d(x, 3, 2, "SAME"), 2, 1, "VALID"),
    "product": lambda x: tf.matmul(x @ normal(4, 4), normal(4, 4, seed=1), transpose_b=True),
    "resize": lambda x: tf.image.resize(tf.image.resize(x, [5, 9]), [7, 7], "nearest"),
    "shuffle": lambda x: nn.depth_to_space(nn.space_to_depth(nn.relu(x[:, 2:]), 2), 2),
    "transposed": lambda x: nn.relu(nn.conv2d_transpose(x, KERNEL, [2, 16, 16, 4], 2) + normal(4)),
}  # fmt: skip


@both_endings
def test_each_op_agrees_with_its_imitation_in_tensorflow(tmp_path, ending):
    def everything(x):
        x = convolve(x) + normal(4)
        return {name: convolve(between(x)) for name, between in BETWEEN.items()}

    inputs, file = samples(2, 8, 8, 4), tmp_path / f"m{ending}"
    function = tf.function(everything, [tf.TensorSpec([2, 8, 8, 4], name="x")], autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path / "float"), function)
    passes = "quantize-int8{max-error=1}"
    tfx_passes.transform_saved_model(tmp_path / "float", tmp_path / "int8", passes, inputs=inputs)
    report = tfx_passes.convert(
        tmp_path / "float", file, inputs=inputs, quantize="int8", max_error=1, check=False
    )
    got, imitated = opened(file)(**inputs[0]), open_model("tf", tmp_path / "int8")(inputs[0])
    for name, want in function(**inputs[0]).items():
        assert error_of(got[name], want) < 1.2 * error_of(imitated[name], want) + 0.01, name
    if ending == ".tflite":
        assert entry_of(report).notes[-1] == "ops left in floats: none"
    assert int8_products(file) == len(BETWEEN) + 9 + (ending == ".tflite")


@both_endings
def test_int8_inputs_and_outputs(tmp_path, ending):
    def classify(x):
        y = nn.relu(convolve(x * 0.5 - 1))
        return nn.softmax(tf.reduce_mean(tf.matmul(y, y, True) * 0.1, [1, 2]) @ normal(4, 5))

    inputs, file = samples(3, 8, 8, 4), tmp_path / f"m{ending}"
    report = tfx_passes.convert(
        served(classify, IMAGES), file, inputs=inputs, quantize="int8", int8_io=True
    )
    assert opened(file)(x=np.zeros([1, 8, 8, 4], np.int8))["y"].dtype == np.int8
    assert entry_of(report).notes[-1].endswith("none") == (ending == ".tflite")
    code, names = report.usage.replace("...", "x"), dict(inputs[0])
    exec(code, names)
    assert error_of(names["outputs"]["y"], classify(inputs[0]["x"])) < 0.05


def test_ranges_from_training_are_used_as_they_are_and_need_no_inputs(tmp_path):
    rounded = tf.quantization.fake_quant_with_min_max_vars

    def trained(x):
        weights = rounded(W1, -2.0, 2.0, narrow_range=True)
        return rounded(nn.relu(rounded(x, -1.28, 1.27) @ weights + normal(48)), 0.0, 2.55)

    x = normal(9, 32)
    for ending in (".onnx", ".tflite"):
        tfx_passes.convert(served(trained), file := tmp_path / f"m{ending}", quantize="int8")
        np.testing.assert_allclose(opened(file)(x=x)["y"], trained(x), atol=0.0101)
        assert int8_products(file) == 1
    scales = [t.quantization.scale for t in unpacked(file).subgraphs[0].tensors if t.quantization]
    found = Counter(round(float(scale[0]), 6) for scale in scales if np.ptp(scale) == 0)
    assert found == {0.01: 2, round(2 / 127, 6): 1, round(0.02 / 127, 6): 1}


def test_an_int8_file_goes_on_to_onnx_with_its_ranges(tmp_path):
    lite, onnx, inputs = tmp_path / "m.tflite", tmp_path / "m.onnx", samples(16, 32)
    tfx_passes.convert(served(two_layers), lite, inputs=inputs, quantize="int8", check=False)
    tfx_passes.convert(lite, onnx, quantize="int8")
    assert int8_products(onnx) == 2
    assert error_of(*(opened(file)(**inputs[0])["y"] for file in (onnx, lite))) < 0.005


@both_endings
def test_a_dead_channel_keeps_its_bias(tmp_path, ending):
    def dead(x):
        return nn.conv2d(x, KERNEL * np.float32([1, 0, 1e-12, 1]), 1, "SAME") + np.float32(
            [0, 3, -2, 0]
        )

    file, inputs = tmp_path / f"m{ending}", samples(2, 8, 8, 4)
    tfx_passes.convert(served(dead, IMAGES), file, inputs=inputs, quantize="int8", check=False)
    np.testing.assert_allclose(opened(file)(**inputs[0])["y"][0, 0, 0, 1:3], [3, -2], atol=0.05)


def test_one_large_channel_does_not_cost_the_others_their_levels(tmp_path):
    spread, file, inputs = np.float32([200, *[1] * 47]), tmp_path / "m.tflite", samples(64, 32)

    def uneven(x):
        return (x @ (W1 * spread) + normal(48))[:, 1:]

    tfx_passes.convert(served(uneven), file, inputs=inputs, quantize="int8", check=False)
    assert int8_products(file) == 1
    assert error_of(opened(file)(**inputs[0])["y"], uneven(inputs[0]["x"])) < 0.03


def test_a_product_that_stays_in_floats_still_has_small_weights(tmp_path):
    weights, file, inputs = normal(32, 2000), tmp_path / "m.tflite", samples(64, 32)
    function = served(
        lambda x: (x * np.float32([999, *[1] * 31])) @ (weights * (np.arange(32) > 0)[:, None])
    )
    report = tfx_passes.convert(function, file, inputs=inputs, quantize="int8")
    assert len(entry_of(report).declined) == 1 and int8_products(file) == 0
    assert os.path.getsize(file) < weights.nbytes / 2.5


def test_a_file_that_is_too_far_off_is_not_written(tmp_path):
    def cancelling(x):
        return x @ W1 - x @ (W1 + W2.T[:32] / 999)

    file = tmp_path / "m.onnx"
    with pytest.raises(tfx_passes.CheckError, match="give --inputs, so that layers can stay"):
        tfx_passes.convert(served(cancelling), file, quantize="weights")
    assert not file.exists()
    report = tfx_passes.convert(served(cancelling), file, inputs=samples(4, 32), quantize="weights")
    assert len(entry_of(report).declined) == 2


def test_a_model_that_starts_with_text_is_calibrated_behind_that(tmp_path):
    def classify(x):
        return two_layers(tf.gather(normal(20, 32), tf.strings.length(x)))

    words, file = [{"x": np.array(["a", "bcd", "efghi"])}], tmp_path / "m.tflite"
    function = served(classify, tf.TensorSpec([None], tf.string, "x"))
    tfx_passes.convert(function, file, inputs=words, quantize="int8")
    assert int8_products(file) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantize": "int8"}, "int8 needs real inputs"),
        ({"quantize": "int4"}, "must be 'weights', 'dynamic' or 'int8'"),
        ({"quantize": "weights", "int8_io": True}, "need --quantize=int8"),
        ({"max_error": 0.1}, "needs --quantize"),
        ({"quantize": "int8", "percentile": 0.999}, "above 50"),
        ({"quantize": "weights", "tolerance": 0.1}, "against --max-error"),
        ({"passes": "quantize-int8"}, "use --quantize=int8"),
    ],
)
def test_wrong_settings(tmp_path, settings, message):
    with pytest.raises(tfx_passes.UsageError, match=message):
        tfx_passes.convert(served(two_layers), tmp_path / "m.tflite", **settings)
