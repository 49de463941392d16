"""``convert`` on pretrained models, beside the stock converters: time, memory, size and latency.

    pip install '.[tflite,onnx]' transformers==4.49.0 tf-keras
    python benchmarks/convert.py [MODEL ...]

Each conversion is a fresh process, and its time includes starting TensorFlow. Linux only.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from _timing import medians
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download

Call = tuple[Path | str, dict[str, np.ndarray]]  # A file and its inputs.

MODELS = ("minilm", "distilgpt2", "t5", "t5-beam", "whisper-tiny")
OURS = "import sys, tfx_passes; tfx_passes.convert(*sys.argv[1:3], {})"
STOCK_TFLITE = (
    "import sys, tensorflow as tf; "
    "open(sys.argv[2], 'wb').write(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())"
)


def commands(folder: Path, file: Path) -> dict[str, list]:
    model = folder / "model"
    stock = ["-c", STOCK_TFLITE, model, file]
    if file.suffix == ".onnx":
        stock = ["-m", "tf2onnx.convert", "--opset=18", "--saved-model", model, "--output", file]
    return {
        "stock": stock,
        "ours, checked": [
            "-c",
            OURS.format("inputs=sys.argv[3]"),
            model,
            file,
            folder / "inputs.npz",
        ],
        "ours": ["-c", OURS.format("check=False"), model, file],
    }


def measured(arguments: list) -> str | None:
    """The process's time and peak memory, or None if it fails."""
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *arguments], **quiet).pid, 0)
    return (
        None if status else f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB"
    )


def runner(file: Path | str, inputs: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
    if str(file).endswith(".onnx"):
        session = onnxruntime.InferenceSession(file)
        return lambda: session.run(None, inputs)[0]
    run = Interpreter(model_path=str(file)).get_signature_runner()
    return lambda: run(**inputs)["y"]


def call_times(*calls: Call) -> list[float]:
    first, second = (runner(*call) for call in calls)
    if not np.allclose(first(), second(), atol=1e-3):
        raise ValueError("the results differ")
    return medians([first, second], int(np.clip(5 / medians([first], 1)[0], 7, 300)))


def latency_beside(ours: Call, title: str, peer: Call) -> str:
    """A file's speed moves by a tenth with its place in memory, so processes open both in turn."""
    times = []
    for order in (1, -1) * 3:
        with ProcessPoolExecutor(1) as pool:
            try:
                times.append(pool.submit(call_times, *(ours, peer)[::order]).result()[::order])
            except Exception as error:  # noqa: BLE001 - The runtimes raise all kinds.
                return f"no comparison with {title}: {error!s:.80}"
    mine, theirs = np.mean(times, 0)
    return f"a call takes {mine * 1e3:.1f} ms, {mine / theirs:.2f} times as long as {title}"


def compare(name: str, folder: Path, ending: str) -> None:
    weights = sum(part.stat().st_size for part in (folder / "model/variables").iterdir())
    file, files = folder / f"new{ending}", {}
    print(f"{name}{ending}, {weights / 1e6:.0f} MB of weights", flush=True)
    for tool, arguments in commands(folder, file).items():
        if cost := measured(arguments):
            files[tool] = file.rename(folder / f"{tool}{ending}")
            cost += f", {files[tool].stat().st_size / weights:.2f} times the weights"
        file.unlink(missing_ok=True)
        print(f"  {tool}: {cost or 'fails'}", flush=True)
    compare_latency(name, ending, files)


def compare_latency(name: str, ending: str, files: dict[str, Path]) -> None:
    inputs = dict(np.load(files["ours"].with_name("inputs.npz")))
    ours = files["ours"], inputs
    if "stock" in files:
        print(" ", latency_beside(ours, "the stock file", (files["stock"], inputs)), flush=True)
    if (name, ending) == ("minilm", ".onnx"):
        peer = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        wide = {key: array.astype(np.int64) for key, array in inputs.items()}
        wide["token_type_ids"] = 0 * wide["input_ids"]
        print(" ", latency_beside(ours, "Xenova's file", (peer, wide)), flush=True)


def main() -> None:
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            exporter = Path(__file__).with_name("_pretrained.py")
            subprocess.run(
                [sys.executable, exporter, name, scratch], check=True, capture_output=True
            )
            for ending in (".tflite", ".onnx"):
                compare(name, Path(scratch), ending)


if __name__ == "__main__":
    main()
