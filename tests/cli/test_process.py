"""The real program, with its worker process."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time

import pytest
import tensorflow as tf

from tests.sources import ROOT
from tests.support import f32, save


@pytest.fixture
def start(tmp_path):
    """Starts the program in an empty folder, which is also its place for temporary files."""
    started = []

    def call(*words, path=ROOT, **options):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
        environment |= {"PYTHONPATH": f"{path}{os.pathsep}{ROOT}", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-m", "tfx_passes", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options |= {"cwd": tmp_path, "env": environment, "start_new_session": True}
        started.append(subprocess.Popen(command, **pipes, **options))
        return started[-1]

    yield call
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    def spin(x):
        return {"y": tf.while_loop(lambda y: y >= 0, lambda y: [tf.abs(y)], [tf.abs(x)])[0]}

    return save(tmp_path_factory.mktemp("endless") / "model", spin, x=f32())


def test_neither_tensorflow_nor_the_converter_is_heard(start, model, tmp_path):
    process = start("transform", model, "out", "--target=tflite", "--check", "--quiet")
    assert process.communicate(timeout=300) == ("", "")
    assert process.returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],  # Ctrl-C reaches the whole group.
)
def test_a_signal_stops_a_busy_tensorflow_and_leaves_nothing(
    start, endless, tmp_path, send, number
):
    process = start(
        "transform", endless, "out", "--passes=", "--check", "--quiet", "--report=report.json",
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )  # fmt: skip
    while not list(tmp_path.glob(".*/*/saved_model.pb")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    send(process.pid, number)
    assert process.communicate(timeout=300) == ("", f"tfx-passes: stopped by {number.name}\n")
    assert process.returncode == -number
    assert not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_running_out_of_room_leaves_nothing(start, model, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    process = start("transform", model, "out", "--quiet", preexec_fn=limit_files)
    line = "tfx-passes: cannot write 'out': File too large; nothing was written\n"
    assert process.communicate(timeout=300) == ("", line)
    assert process.returncode == 1
    assert not list(tmp_path.iterdir())


def test_a_native_crash_gets_one_line(start, model, tmp_path, tmp_path_factory):
    broken = tmp_path_factory.mktemp("broken")
    (broken / "numpy.py").write_text("import os; os.write(2, b'noise'); os.kill(os.getpid(), 9)")
    process = start("transform", model, "out", path=broken)
    out, err = process.communicate(timeout=300)
    assert (process.returncode, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("tfx-passes: TensorFlow or a converter crashed")
    assert not list(tmp_path.iterdir())
