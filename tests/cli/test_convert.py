import json
import sys
from pathlib import Path

import keras
import pytest

from tests.converting.support import assert_close, opened
from tests.support import normal

LAYERS = """
import keras

class Triple(keras.layers.Layer):
    def call(self, x):
        return 3 * x
"""


def test_the_summary_is_short_and_ends_with_how_to_call_the_file(cli, model):
    status, out, err = cli("convert", model, "m.tflite", "--report=r.json")
    size, check, wrote, *code = out.splitlines()
    assert (status, err) == (0, "")
    assert size.endswith(f"{Path('m.tflite').stat().st_size / 1e3:.1f} kB after")
    assert check.startswith("check: in LiteRT, 1 output agrees with the original in 6 calls")
    assert wrote == "wrote m.tflite; call it like this:"
    assert code[-2:] == ["    inputs = {'x': ...}  # float32[?,3]", "    outputs = run(**inputs)"]
    assert "freeze" in [entry["name"] for entry in json.loads(Path("r.json").read_text())["passes"]]
    assert cli("inspect", "r.json", "--html=r.html").status == 0


def test_a_named_pass_says_what_it_did(cli, model):
    assert "rename{x=image}" in cli("convert", model, "m.onnx", "--passes=rename{x=image}").out


def test_an_unchecked_file_is_mentioned_even_when_quiet(cli, model):
    status, out, err = cli("convert", model, "m.onnx", "--no-check", "--quiet")
    assert (status, out) == (0, "") and "NOT run" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["out"], "must end in .tflite or .onnx"),
        (["taken.onnx"], "'taken.onnx' already exists"),
        (["stale.onnx"], "'stale.onnx.state.npz' already exists"),
        (["m.onnx", "--report=m.onnx"], "the report 'm.onnx' lies inside the output"),
        (["m.onnx", "--no-check", "--inputs=a.npz"], "leave out --no-check"),
        (["m.onnx", "--import=no_such_module"], "cannot import 'no_such_module'"),
    ],
)
def test_bad_arguments(cli, model, words, cause, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    kept = {Path("taken.onnx"), Path("stale.onnx.state.npz")}
    for path in kept:
        path.write_text("mine")
    status, _, err = cli("convert", model, *words)
    assert status == 2 and cause in err
    assert set(Path().iterdir()) == kept and all(path.read_text() == "mine" for path in kept)


@pytest.mark.parametrize(("module", "extra"), [("ai_edge_litert", "tflite"), ("onnx", "onnx")])
def test_a_missing_extra_is_named(cli, model, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    status, _, err = cli("convert", model, f"m.{extra}")
    assert status == 2 and f"needs {module};" in err and f"[{extra}]" in err


@pytest.mark.parametrize(
    ("file", "module"), [("m.keras", "own_layers"), ("m.h5", "./own_layers.py")]
)
def test_a_keras_file_with_the_users_own_code(cli, file, module, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "own_layers", raising=False)
    names = {"__name__": "__main__"}
    exec(LAYERS, names)
    Path("own_layers.py").write_text(LAYERS)
    x = keras.Input([3], name="x")
    keras.Model(x, keras.layers.Lambda(lambda t: t + 1)(names["Triple"]()(x))).save(file)
    try:
        assert "your own 'Triple'; name the module" in cli("convert", file, "m.onnx").err
        assert "Lambda layer does; if you trust the file, add --trust" in (
            cli("convert", file, "m.onnx", f"--import={module}").err
        )
        assert cli("convert", file, "m.onnx", f"--import={module}", "--trust").status == 0
        assert cli("transform", file, "out", f"--import={module}", "--trust").status == 0
    finally:
        keras.saving.get_custom_objects().pop("Triple", None)
    assert_close(opened("m.onnx")(x=normal(2, 3))["output_0"], 3 * normal(2, 3) + 1)
