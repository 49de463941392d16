import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_keras_rnn_is_refused_then_converts_and_agrees(capsys):
    runpy.run_path(str(EXAMPLES / "keras_rnn_to_tflite.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search("refused: .*TensorList", output)
    assert "in LiteRT, 2 outputs agree" in output
    errors = [float(error) for error in re.findall(r": largest error (\S+)", output)]
    assert len(errors) == 4
    assert max(errors) < 1e-5


def test_the_recommender_trains_to_about_the_same_loss_with_stale_lookups(capsys):
    runpy.run_path(str(EXAMPLES / "pipelined_recommender.py"), run_name="__main__")
    output = capsys.readouterr().out
    untrained, plain, stale = map(float, re.findall(r": loss (\S+)", output))
    assert "loops pipelined: 1" in output and "misses what" in output
    assert plain < untrained / 10
    assert stale == pytest.approx(plain, rel=0.05)


@pytest.mark.slow
def test_the_detector_finds_both_shapes(capsys):
    runpy.run_path(str(EXAMPLES / "detector.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "in LiteRT, 3 outputs agree" in output
    found = {
        name: list(map(int, box.split())) for name, box in re.findall(r"(\w+) \(.*\[(.*)\]", output)
    }
    assert found == {
        "square": pytest.approx([36, 16, 108, 112], abs=12),
        "disc": pytest.approx([125, 150, 211, 266], abs=12),
    }


def test_the_nan_hunt_names_the_logarithm_and_then_trains(capsys):
    runpy.run_path(str(EXAMPLES / "nan_hunt.py"), run_name="__main__")
    output = capsys.readouterr()
    assert "gradient of Log" in output.err and "nan_hunt.py:" in output.err
    first, last = map(float, re.findall(r"\d+\.\d+", output.out))
    assert last < first


def test_the_head_of_a_classifier_learns_in_litert(capsys):
    runpy.run_path(str(EXAMPLES / "fine_tune_in_litert.py"), run_name="__main__")
    before, after = map(int, re.findall(r"(\d+)% right", capsys.readouterr().out))
    assert before < 50 and after > 90
