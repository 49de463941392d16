"""The page on writing passes, run as its reader would."""

import json
import re
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import tfx_passes

PAGE = Path(__file__).parents[1].joinpath("docs", "writing-passes.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "small_powers.py").write_text(blocks("python")[0])
    info = tmp_path / "small_powers-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: small-powers\nVersion: 1.0\n")
    entry_points = blocks("toml")[0].replace("project.entry-points.", "").replace('"', "")
    (info / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("small_powers", None)


def test_its_tests_pass(tmp_path):
    (tmp_path / "its_tests.py").write_text(blocks("python")[1])
    its_tests = __import__("its_tests")
    its_tests.test_expands()
    its_tests.test_declines()


def test_its_report_is_what_comes_out():
    with tf.Graph().as_default() as graph:
        _ = (tf.compat.v1.placeholder(tf.float32) ** 3) ** 0.5
    reports = []
    tfx_passes.transform_graph_def(
        graph.as_graph_def(), ["pow_1"], "small-powers{limit=3}", on_report=reports.append
    )
    reports[0].passes[0].seconds = 0.01
    assert json.loads(reports[0].to_json()) == json.loads(blocks("json")[0])
