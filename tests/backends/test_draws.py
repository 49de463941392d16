"""Random ops, which can be held only to their distributions."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.sources import ROOT
from tests.support import f32, save
from tfx_passes.backends import BACKENDS
from tfx_passes.backends.legality.table import IS_OLDER
from tfx_passes.checking.consumers import open_model
from tfx_passes.lowerings.draws import FROM_FRACTIONS

COUNT = 4000
# Each with its mean and its standard deviation.
DRAWS = {
    "RandomStandardNormal": (lambda n: tf.random.normal([n]), 0, 1),
    "RandomUniform": (lambda n: tf.random.uniform([n], 1, 3), 2, 3**-0.5),
    "RandomUniformInt": (lambda n: tf.random.uniform([n], 0, 2**30, tf.int32) % 2, 0.5, 0.5),
    "Multinomial": (lambda n: tf.random.categorical(tf.math.log([[0.8, 0.2]]), n)[0], 0.2, 0.4),
    "RandomShuffle": (lambda n: tf.random.shuffle(tf.range(COUNT) % 2), 0.5, 0.5),
    "TruncatedNormal": (lambda n: tf.random.truncated_normal([n]), 0, 0.88),
    "ParameterizedTruncatedNormal": (
        lambda n: tf.raw_ops.ParameterizedTruncatedNormal(
            shape=[1, n], means=1.0, stdevs=1.0, minvals=-1.0, maxvals=3.0
        )[0],
        1,
        0.88,
    ),
}


@pytest.mark.parametrize("target", ["tflite", "onnx", "xla"])
def test_draws_have_their_distribution_and_are_independent(target, tmp_path):
    ops = sorted(DRAWS.keys() & {*BACKENDS[target].legality.tested_apart, *FROM_FRACTIONS})

    def serve(x):
        pairs = {op: [DRAWS[op][0](tf.shape(x)[0]) for _ in range(2)] for op in ops}
        return {op.lower(): tf.cast(tf.stack(pair), tf.float32) for op, pair in pairs.items()}

    source = save(tmp_path / "in", serve, x=f32(None))
    if IS_OLDER and target == "xla":
        with pytest.raises(tfx_passes.RefusedError, match="two random ops the same numbers"):
            tfx_passes.transform_saved_model(source, tmp_path / "out", target=target)
        return
    tfx_passes.transform_saved_model(source, tmp_path / "out", target=target)
    run, feed = open_model(target, tmp_path / "out"), {"x": np.zeros(COUNT, np.float32)}
    first, second = run(feed), run(feed)
    for op in ops:
        rows, (_, mean, deviation) = (
            np.concatenate([first[op.lower()], second[op.lower()]]),
            DRAWS[op],
        )
        np.testing.assert_allclose(
            [rows.mean(), rows.std()], [mean, deviation], 0, 0.05, err_msg=op
        )
        np.testing.assert_allclose(np.corrcoef(rows), np.eye(4), 0, 0.1, err_msg=op)


def test_two_onnx_sessions_draw_other_numbers(tmp_path):
    source = save(tmp_path / "in", lambda x: {"y": x + tf.random.uniform([4])}, x=f32())
    tfx_passes.transform_saved_model(source, tmp_path / "out", target="onnx")
    report = tfx_passes.transform_saved_model(
        tmp_path / "out", tmp_path / "again", "separate-draws"
    )
    assert not report.changed
    script = (
        "import sys, numpy; from tfx_passes.checking.consumers import open_model;"
        "print(open_model('onnx', sys.argv[1])({'x': numpy.zeros([], 'float32')})['y'].tolist())"
    )
    there = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "out"], text=True, cwd=ROOT
    )
    here = open_model("onnx", tmp_path / "out")({"x": np.zeros([], np.float32)})["y"]
    assert not np.allclose(json.loads(there.splitlines()[-1]), here)
