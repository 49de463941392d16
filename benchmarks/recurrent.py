"""Keras 3's recurrent layers after ``convert``, beside each runtime's own fused op.

    python benchmarks/recurrent.py [.onnx] [.tflite] [UNITS]

For onnxruntime the peer is a file that holds only ONNX's op of the same size. For LiteRT it is what
the stock converter makes of tf-keras's LSTM; that time is scaled by the number of weights.
"""

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from _timing import medians
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

import tfx_passes

STEPS, WIDTH, ROUNDS = 200, 64, 200
layers = keras.layers
CELLS = {"LSTM": (layers.LSTM, 4), "GRU": (layers.GRU, 3), "RNN": (layers.SimpleRNN, 1)}
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal([1, STEPS, WIDTH], np.float32)
LENGTH = STEPS * 9 // 10  # Of a masked sequence.
Run = Callable[[], object]


def model_of(op: str, kind: str, units: int) -> keras.Model:
    x = keras.Input([None, WIDTH], name="x")
    layer = CELLS[op][0](units, return_sequences=True)
    if kind == "masked":
        mask = keras.Input([None], dtype="bool", name="mask")
        return keras.Model({"x": x, "mask": mask}, layer(x, mask=mask))
    return keras.Model({"x": x}, (layers.Bidirectional(layer) if kind != "plain" else layer)(x))


def in_onnxruntime(model: bytes, feed: dict) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return functools.partial(onnxruntime.InferenceSession(model, options).run, None, feed)


def in_litert(model: bytes, feed: dict) -> Run:
    interpreter = Interpreter(model_content=model, num_threads=1)
    return functools.partial(interpreter.get_signature_runner("serving_default"), **feed)


def onnx_op(op: str, kind: str, units: int) -> tuple[Run, float]:
    sides, rows = 1 + (kind == "bidirectional"), CELLS[op][1] * units
    shapes = {"w": [sides, rows, WIDTH], "r": [sides, rows, units], "b": [sides, 2 * rows]}
    weights = [
        numpy_helper.from_array(0.1 * RANDOM.standard_normal(shape, np.float32), name)
        for name, shape in shapes.items()
    ]
    feed = {"x": X.transpose(1, 0, 2)}
    if kind == "masked":
        feed["lengths"] = np.int32([LENGTH])
    options = {"linear_before_reset": 1} if op == "GRU" else {}
    options["direction"] = "bidirectional" if sides == 2 else "forward"
    node = helper.make_node(
        op, ["x", *shapes, *list(feed)[1:]], ["y"], hidden_size=units, **options
    )
    types = {"x": TensorProto.FLOAT, "y": TensorProto.FLOAT, "lengths": TensorProto.INT32}
    *inputs, output = (helper.make_tensor_value_info(n, types[n], None) for n in (*feed, "y"))
    graph = helper.make_graph([node], op, inputs, [output], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return in_onnxruntime(model.SerializeToString(), feed), 1


@functools.cache
def stock_lstm(units: int) -> Run:
    import tf_keras

    x = tf_keras.Input([STEPS, WIDTH], batch_size=1, name="x")
    model = tf_keras.Model(x, tf_keras.layers.LSTM(units, return_sequences=True)(x))
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        return in_litert(tf.lite.TFLiteConverter.from_saved_model(folder).convert(), {"x": X})


def litert_op(op: str, kind: str, units: int) -> tuple[Run, float]:
    return stock_lstm(units), CELLS[op][1] / 4 * (1 + (kind == "bidirectional"))


FILES = {".onnx": (in_onnxruntime, onnx_op), ".tflite": (in_litert, litert_op)}


def measure(suffix: str, op: str, kind: str, units: int) -> None:
    opened, peer_of = FILES[suffix]
    feed = {"x": X, "mask": np.arange(STEPS)[None] < LENGTH} if kind == "masked" else {"x": X}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"model{suffix}")
        tfx_passes.convert(model_of(op, kind, units), file, inputs=[feed])
        ours = opened(file.read_bytes(), feed)
    peer, size = peer_of(op, kind, units)
    theirs, mine = medians([peer, ours], ROUNDS)
    print(f"{suffix} {op}, {kind}: {mine * 1e3:.2f} ms, {theirs * size / mine:.2f}x", flush=True)


if __name__ == "__main__":
    chosen = [word for word in sys.argv[1:] if word in FILES]
    size = next((int(word) for word in sys.argv[1:] if word.isdigit()), 128)
    for each in chosen or FILES:
        for name in CELLS:
            for variant in ("plain", "masked", "bidirectional"):
                measure(each, name, variant, size)
