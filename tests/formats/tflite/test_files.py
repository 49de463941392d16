"""Whole files: signatures, control flow, state, kinds of weights, and refusals."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import tfx_passes
from tests.converting.support import assert_close, opened, ops_in
from tests.formats.tflite import mutants
from tests.formats.tflite.support import (
    BUILTINS,
    FLEX,
    Fed,
    in_litert,
    one_op,
    packed,
    read_back,
    stock_file,
    unpacked,
)
from tests.support import normal
from tfx_passes.backends.legality.table import IS_OLDER
from tfx_passes.checking.consumers import StatefulModel
from tfx_passes.formats.tflite import table

X = tf.TensorSpec([None, 32], name="x")
W, B = normal(32, 48) / 4, normal(48)
SMALL = {"optimizations": [tf.lite.Optimize.DEFAULT]}


def dense(x):
    return {"y": tf.tanh(x @ W + B)}


def calibration():
    return ([x] for x in normal(20, 4, 32))


def test_loops_branches_and_a_carry_that_grows(tmp_path):
    def grow(x):
        def step(i, rows):
            row = tf.cond(i % 2 == 0, lambda: tf.tanh(rows[-1:] @ W[:, :32]), lambda: -rows[-1:])
            return i + 1, tf.concat([rows, row], 0)

        shapes = [tf.TensorShape([]), X.shape]
        return {"y": tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, [0, x[:1]], shapes)[1]}

    file = stock_file(tmp_path / "m.tflite", grow, [X])
    assert {"WHILE", "IF"} <= ops_in(file).keys()
    for x in (normal(1, 32), normal(5, 32)):
        assert_close(read_back(file)({"x": x})["y"], grow(x)["y"])


def test_variables_tables_and_signatures(tmp_path):
    model = tf.Module()
    model.total = tf.Variable([1.0, 2.0])
    model.table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([4, 5])), -1
    )
    add = tf.function(lambda x: {"y": model.total.assign_add(x)}, [tf.TensorSpec([2], name="x")])
    find = tf.function(
        lambda Word: {
            "Id": model.table.lookup(Word),
            "total": model.total * 1,
            "size": model.table.size(),
        },
        [tf.TensorSpec([None], tf.string, "Word")],
    )
    tf.saved_model.save(model, str(tmp_path / "source"), {"add": add, "find": find})
    file = tmp_path / "m.tflite"
    file.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "source")).convert())
    assert {"CALL_ONCE", "ASSIGN_VARIABLE", "HASHTABLE_FIND"} <= ops_in(file).keys()
    tfx_passes.transform_saved_model(file, tmp_path / "back", passes=[])
    back = StatefulModel("tf", tmp_path / "back")
    assert [back({"x": np.float32([1, 1])}, "add")["y"].tolist() for _ in "12"] == [[2, 3], [3, 4]]
    found = back({"Word": np.array([b"b", b"z"], object)}, "find")
    assert (found["Id"].tolist(), found["total"].tolist()) == ([5, -1], [3, 4])
    assert (
        found["size"].tolist()
        == in_litert(file, "find")({"Word": np.array(["b"])})["size"].tolist()
    )


def test_our_own_file_comes_back_with_its_state(tmp_path):
    total = tf.Variable([1.0, 2.0], name="total")
    function = tf.function(lambda x: {"y": total.assign_add(x)}, [tf.TensorSpec([2], name="x")])
    tfx_passes.convert(function, tmp_path / "m.tflite", check=False)
    report = tfx_passes.convert(tmp_path / "m.tflite", tmp_path / "m.onnx")
    assert "'m.tflite' agrees with LiteRT" in report.checks[0]
    assert np.load(tmp_path / "m.onnx.state.npz")["total"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("settings", "kind", "tolerance"),
    [
        (SMALL | {"target_spec__supported_types": [tf.float16]}, "FLOAT16", 1e-5),
        (SMALL, "INT8", 0.05),  # LiteRT also rounds the input, by its range in each call.
        (SMALL | {"representative_dataset": calibration}, "INT8", 0.03),
        (
            SMALL
            | {
                "representative_dataset": calibration,
                "target_spec__supported_ops": [
                    tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
                ],
            },
            "INT16",
            1e-3,
        ),
    ],
)
def test_small_weights(tmp_path, settings, kind, tolerance):
    file, feed = stock_file(tmp_path / "m.tflite", dense, [X], **settings), {"x": normal(3, 32)}
    assert getattr(schema.TensorType, kind) in {t.type for t in unpacked(file).subgraphs[0].tensors}
    np.testing.assert_allclose(read_back(file)(feed)["y"], in_litert(file)(feed)["y"], 0, tolerance)


@pytest.mark.parametrize(
    "settings", [{}, SMALL | {"representative_dataset": lambda: ([x] for x in normal(20, 1, 6, 4))}]
)
def test_the_fused_lstm_keeps_its_state_as_in_litert(tmp_path, settings):
    tf_keras = pytest.importorskip("tf_keras")
    layer, file = tf_keras.layers.LSTM(8, return_sequences=True), tmp_path / "m.tflite"
    layer.build((1, 6, 4))
    stock_file(
        file, lambda x: {"y": layer(x)}, [tf.TensorSpec([1, 6, 4], name="x")], layer, **settings
    )
    assert ops_in(file)["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1
    ours, theirs, feed = read_back(file), in_litert(file), {"x": normal(1, 6, 4)}
    want = np.array([theirs(feed)["y"] for _ in "12"])
    assert np.abs(want[0] - want[1]).max() > 0.05
    np.testing.assert_allclose([ours(feed)["y"] for _ in "12"], want, 0, 0.02 if settings else 1e-5)


def test_a_composite_is_read_as_its_decomposition(tmp_path):
    file, feed = one_op(tmp_path / "m.tflite", "SIN", [Fed(normal(3))], [normal(3)])
    options = schema.StableHLOCompositeOptionsT("mine", 1)
    outer, _ = one_op(
        tmp_path / "n.tflite", "STABLEHLO_COMPOSITE", [Fed(normal(3))], [normal(3)], options
    )
    model, inner = unpacked(outer), unpacked(file)
    inner.subgraphs[0].operators[0].opcodeIndex = 1
    model.subgraphs += inner.subgraphs
    model.operatorCodes += inner.operatorCodes
    file.write_bytes(packed(model))
    assert_close(read_back(file)(feed)["out0"], np.sin(feed["in0"]))


def test_integer_inputs_and_outputs_stay_integers(tmp_path):
    types = {"inference_input_type": tf.uint8, "inference_output_type": tf.int8}
    settings = SMALL | types | {"representative_dataset": calibration}
    file = stock_file(tmp_path / "m.tflite", dense, [X], **settings)
    feed = {"x": np.random.default_rng(0).integers(100, 156, [9, 32], np.uint8)}
    want, got = in_litert(file)(feed)["y"], read_back(file)(feed)["y"]
    assert got.dtype == np.int8 and want.std() > 30 and np.abs(want - got.astype(int)).max() <= 2


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(tmp_path, block):
    weights = W * np.repeat(normal(32 // block, 48) > 1, block, 0)
    sparsity = {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}
    file = stock_file(tmp_path / "m.tflite", lambda x: {"y": x @ weights}, [X], **sparsity)
    (sparse,) = (t.sparsity for t in unpacked(file).subgraphs[0].tensors if t.sparsity)
    assert len(sparse.traversalOrder) == (2 if block == 1 else 3)
    assert_close(read_back(file)({"x": np.eye(32, dtype=np.float32)})["y"], weights)


def test_four_bit_weights(tmp_path):
    file, _ = one_op(tmp_path / "m.tflite", "DEQUANTIZE", [np.uint8([0x8F, 0x07])], [normal(3)])
    model = unpacked(file)
    weights = model.subgraphs[0].tensors[0]
    weights.shape, weights.type = [3], schema.TensorType.INT4
    weights.quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
    file.write_bytes(packed(model))
    assert read_back(file)({})["out0"].tolist() == [-0.5, -4, 3.5]


def test_buffers_past_the_flatbuffer(tmp_path):
    file = stock_file(tmp_path / "m.tflite", dense, [X], _experimental_use_buffer_offset=True)
    assert any(buffer.offset > 1 for buffer in unpacked(file).buffers)
    assert_close(read_back(file)({"x": normal(2, 32)})["y"], dense(normal(2, 32))["y"])


def test_flex_ops_and_their_lists(tmp_path):
    def scanned(x):
        return {"y": tf.scan(lambda total, row: tf.math.erf(total + row), x)}

    settings = {"target_spec__supported_ops": [BUILTINS, FLEX]}
    file = stock_file(
        tmp_path / "m.tflite", scanned, [X], _experimental_lower_tensor_list_ops=False, **settings
    )
    report = tfx_passes.convert(file, tmp_path / "builtins.tflite")
    if not IS_OLDER:  # Older releases lend LiteRT their kernels.
        assert report.gaps[0].startswith("not compared with LiteRT, which cannot run 'm.tflite'")
    x = normal(4, 32)
    assert_close(opened(tmp_path / "builtins.tflite")(x=x)["y"], scanned(x)["y"])


def test_the_weights_can_be_trained(tmp_path):
    def two_layers(x):  # The converter stores their equal biases once.
        return {
            "y": tf.tanh(x @ W[:, :32] + 0.5 * np.ones(32, "f")) @ W[:, 16:]
            + 0.5 * np.ones(32, "f")
        }

    file = stock_file(tmp_path / "m.tflite", two_layers, [X])
    step = "add-train-step{of=y loss=mse optimizer=sgd learning-rate=0.5}"
    tfx_passes.transform_saved_model(file, tmp_path / "read", passes=[])
    assert len(tf.saved_model.load(str(tmp_path / "read")).weights) == 4
    tfx_passes.transform_saved_model(file, tmp_path / "back", passes=[step])
    back, feed = (
        StatefulModel("tf", tmp_path / "back"),
        {"x": normal(8, 32), "labels": B[:32] * np.ones([8, 1], "f")},
    )
    first, *_, last = (back(feed, "train")["loss"] for _ in range(20))
    assert last < first / 5


def test_a_file_without_a_signature_gets_one(tmp_path):
    file, _ = one_op(tmp_path / "m.tflite", "SUB", [Fed(normal(2)), Fed(normal(2))], [normal(2)])
    model = unpacked(file)
    for tensor, name in zip(model.subgraphs[0].tensors, ("Image:0", "1 mask", "a/b"), strict=True):
        tensor.name = name
    file.write_bytes(packed(model))
    feed = {"Image_0": np.float32([5, 7]), "tensor_1_mask": np.float32([1, 2])}
    report = tfx_passes.convert(file, tmp_path / "m.onnx", inputs=feed)
    assert "agrees with LiteRT" in report.checks[0]
    assert opened(tmp_path / "m.onnx")(**feed)["a_b"].tolist() == [4, 5]


@pytest.mark.parametrize("names", [("x:0", "a/b c"), ("Input", "input")])
def test_a_signature_keeps_names_that_python_cannot_have(tmp_path, names):
    file, _ = one_op(tmp_path / "m.tflite", "SUB", [Fed(normal(2)), Fed(normal(2))], [normal(2)])
    model, inputs = unpacked(file), [schema.TensorMapT(name, n) for n, name in enumerate(names)]
    model.signatureDefs = [schema.SignatureDefT(inputs, [schema.TensorMapT("y:0", 2)], "a b", 0)]
    file.write_bytes(packed(model))
    tfx_passes.convert(file, tmp_path / "m.onnx")
    feed = dict(zip(names, np.float32([[5, 7], [1, 2]]), strict=True))
    assert opened(tmp_path / "m.onnx")(**feed)["y:0"].tolist() == [4, 5]


def test_the_check_sees_a_wrong_reader(tmp_path, monkeypatch):
    file, _ = one_op(tmp_path / "m.tflite", "SIN", [Fed(normal(5))], [normal(5)])
    monkeypatch.setitem(table.READERS, "SIN", table.Reader(lambda op, x: tf.cos(x)))
    with pytest.raises(tfx_passes.CheckError, match="differs from what was read from it"):
        tfx_passes.convert(file, tmp_path / "m.onnx")


def test_an_unknown_custom_op_is_refused_by_name(tmp_path):
    file, _ = one_op(tmp_path / "m.tflite", "MyOwnOp", [Fed(normal(5))], [normal(5)])
    with pytest.raises(tfx_passes.RefusedError, match="custom op 'MyOwnOp' that gives 'out0'"):
        read_back(file)


def test_a_subgraph_that_calls_itself(tmp_path):
    options = schema.IfOptionsT(0, 0)
    file, _ = one_op(tmp_path / "m.tflite", "IF", [Fed(np.True_)], [np.True_], options)
    with pytest.raises(tfx_passes.ModelError, match="calls itself"):
        read_back(file)


def test_damage_gets_one_line(tmp_path):
    verdicts = mutants.try_many(tmp_path, range(40))
    assert verdicts.keys() == {"read", "refused"}
