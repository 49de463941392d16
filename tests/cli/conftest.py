from collections import namedtuple

import pytest
import tensorflow as tf

from tests.support import f32, normal, save
from tfx_passes.cli.main import run
from tfx_passes.cli.worker import call_here

Result = namedtuple("Result", "status out err")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    w = tf.Variable(normal(3, 5000), name="w")
    path = tmp_path_factory.mktemp("cli") / "model"
    return save(path, lambda x: {"y": tf.tanh(tf.matmul(x, w))}, [w], x=f32(None, 3))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfx_passes.cli.console._SECONDS_BETWEEN_LINES", 600)

    def call(*words):
        capsys.readouterr()
        return Result(run([str(word) for word in words], call_here), *capsys.readouterr())

    return call
