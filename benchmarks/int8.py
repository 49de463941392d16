"""``convert --quantize`` beside the stock quantizers: size, error and latency.

    pip install '.[tflite,onnx]' transformers==4.49.0 tf-keras scikit-image sympy
    python benchmarks/int8.py [MODEL ...]

All calibrate on the same inputs, by their extremes and with a scale for each channel of a weight.
The error is on other inputs, against the float file. Each runtime has one thread.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from _samples import paragraphs, photos
from _timing import medians
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization
from tokenizers import Tokenizer

import tfx_passes

Feeds = list[dict[str, np.ndarray]]
COUNT = 24  # Of the inputs to calibrate on, and of those to measure on.
OURS = {
    "ours, weights": {"quantize": "weights", "max_error": 9},
    "ours, dynamic": {"quantize": "dynamic", "max_error": 9},
    "ours, all in int8": {"quantize": "int8", "max_error": 9},
    "ours, by default": {"quantize": "int8"},
}


def pretrained(name: str, folder: Path) -> None:
    exporter = Path(__file__).with_name("_pretrained.py")
    subprocess.run([sys.executable, exporter, name, folder], check=True, capture_output=True)


def resnet50(folder: Path) -> Feeds:
    pretrained("resnet50", folder)
    return [{"image": image} for image in photos(2 * COUNT, seed=1)]


def minilm(folder: Path) -> Feeds:
    pretrained("minilm", folder)
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    encoded = tokenizer.encode_batch(paragraphs(2 * COUNT, seed=1))
    return [
        {"input_ids": np.int32([each.ids]), "attention_mask": np.int32([each.attention_mask])}
        for each in encoded
    ]


def gru(folder: Path) -> Feeds:
    """With random weights."""
    keras.utils.set_random_seed(0)
    layers = keras.layers.GRU(256, return_sequences=True), keras.layers.Dense(16)
    model, root = keras.Sequential([keras.Input([None, 64]), *layers]), tf.Module()
    root.weights = [variable.value for variable in model.variables]
    serve = tf.function(lambda x: {"y": model(x)}, [tf.TensorSpec([1, None, 64], name="x")])
    tf.saved_model.save(root, str(folder / "model"), serve)
    return [
        {"x": x} for x in np.random.default_rng(0).standard_normal([2 * COUNT, 1, 100, 64], "f")
    ]


def stock_tflite(model: Path, floats: Path, file: Path, feeds: Feeds | None) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(model))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = feeds and (lambda: feeds)
    file.write_bytes(converter.convert())


def stock_onnx(model: Path, floats: Path, file: Path, feeds: Feeds | None) -> None:
    """It starts from our float file, after the preparation that its manual asks for."""
    quantization.quant_pre_process(floats, file, skip_symbolic_shape=True)
    if feeds is None:
        quantization.quantize_dynamic(file, file, per_channel=True)
        return
    reader = iter(feeds)
    calls = type("Calls", (), {"get_next": lambda _: next(reader, None)})()
    quantization.quantize_static(file, file, calls, per_channel=True)


def opened(file: Path) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    if file.suffix == ".tflite":
        runner = Interpreter(model_path=str(file), num_threads=1).get_signature_runner()
        return lambda feed: runner(**feed)["y"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda feed: session.run(None, feed)[0]


def compare(name: str, folder: Path, ending: str, feeds: Feeds) -> None:
    model, files = folder / "model", {"float": folder / f"float{ending}"}
    calibration, held_out = feeds[:COUNT], feeds[COUNT:]
    tfx_passes.convert(model, files["float"], check=False)
    for title, settings in OURS.items():
        files[title] = folder / f"{title}{ending}"
        tfx_passes.convert(model, files[title], inputs=calibration, check=False, **settings)
    peers = {"stock, calibrated": calibration, "stock, dynamic": None}
    for title, given in peers.items() if name != "gru" else ():  # TFLite's refuses its lists.
        files[title] = folder / f"{title}{ending}"
        quantize = stock_tflite if ending == ".tflite" else stock_onnx
        quantize(model, files["float"], files[title], given)
    runs = [opened(file) for file in files.values()]
    answers = [np.concatenate([run(feed).ravel() for feed in held_out]) for run in runs]
    seconds = medians([lambda run=run: run(held_out[0]) for run in runs], 60)
    for (title, file), answer, time in zip(files.items(), answers, seconds, strict=True):
        error = np.linalg.norm(answer - answers[0]) / np.linalg.norm(answers[0])
        size = files["float"].stat().st_size / file.stat().st_size
        print(
            f"{name}{ending}, {title}: {size:.2f} times smaller, error {error:.3f}, "
            f"{time * 1e3:.2f} ms, {time / seconds[0]:.2f} times as long as in floats",
            flush=True,
        )


def main() -> None:
    models = {make.__name__: make for make in (resnet50, minilm, gru)}
    for name in sys.argv[1:] or models:
        with tempfile.TemporaryDirectory() as scratch:
            feeds = models[name](Path(scratch))
            for ending in (".tflite", ".onnx"):
                compare(name, Path(scratch), ending, feeds)


if __name__ == "__main__":
    main()
