"""Loops that read what they collect, append to a tensor, or collect pieces of varying length."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import assert_close, opened, ops_in
from tests.support import f32, normal, save
from tfx_passes import testing
from tfx_passes.checking.consumers import open_model

SIGNATURE = [f32(None, None, 3)]
CALLS = [(normal(steps, rows, 3),) for steps, rows in [(7, 2), (2, 1), (3, 2), (300, 1)]]


def looping(first, step, finish=lambda state: state, start=2, shape=None):
    def run(x):
        def body(i, state):
            return i + 1, step(x, i, state)

        shapes = shape and (tf.TensorShape([]), tf.TensorShape(shape))
        return finish(
            tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (start, first(x)), shapes)[1]
        )

    return run


def in_list(step):
    def rows(x):
        return tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).unstack(x)

    return looping(rows, step, lambda rows: rows.stack())


def backwards(x):
    def step(i, rows):
        return i - 1, rows.write(i, tf.tanh(rows.read(i + 1) + rows.read(i)))

    rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
    return tf.while_loop(lambda i, _: i >= 0, step, (tf.shape(x)[0] - 2, rows))[1].stack()


READING = {
    "two back": in_list(lambda x, i, a: a.write(i, tf.tanh(a.read(i - 1) - a.read(i - 2) + x[i]))),
    "ahead of the write": in_list(
        lambda x, i, a: a.write(i - 1, tf.sin(a.read(i) + a.read(i - 2)))
    ),
    "backwards": backwards,
}


@pytest.mark.parametrize("name", READING)
def test_reads_become_carries(name):
    passes = "prune,carry-recent-elements"
    testing.assert_fires(passes, READING[name], *CALLS[:3], signature=SIGNATURE, gradients=True)


def test_a_read_of_what_the_step_has_written():
    def run(x):
        def step(i, rows, total):
            rows = rows.write(i, x[i] * 2)
            return i + 1, rows, total * 0.5 + rows.read(i)

        start = 0, tf.TensorArray(tf.float32, tf.shape(x)[0]), tf.zeros_like(x[0])
        _, rows, total = tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, start)
        return rows.stack(), total

    outcome = testing.assert_fires(
        "prune,carry-recent-elements", run, *CALLS[:3], signature=SIGNATURE
    )
    assert not outcome.ops["TensorListGetItem"]


def test_a_read_at_another_place_is_declined():
    run = in_list(lambda x, i, rows: rows.write(i, rows.read(i // 2)))
    testing.assert_declines(
        "carry-recent-elements", run, CALLS[0], signature=SIGNATURE, reason="other places"
    )


def appending(piece, axis=1):
    def step(x, i, cache):
        return tf.concat([cache, piece(x, i, cache)], axis)

    return looping(lambda x: tf.transpose(x[:2], [1, 0, 2]), step, shape=[None, None, 3])


APPENDING = {
    "unread": appending(lambda x, i, cache: x[i][:, None]),
    "a window": appending(
        lambda x, i, k: tf.tanh(x[i] + tf.reduce_mean(k[:, -4:-1], 1) - k[:, -1])[:, None]
    ),
    "of varying length": looping(
        lambda x: x[0, :0],
        lambda x, i, rows: tf.concat([rows, x[i, : i % 3] + tf.reduce_sum(rows[-2:]) / 9], 0),
        shape=[None, 3],
    ),
}


@pytest.mark.parametrize("name", APPENDING)
def test_appends_become_pushes(name):
    outcome = testing.assert_fires(
        "prune,appends-to-lists", APPENDING[name], *CALLS[:3], signature=SIGNATURE, atol=1e-5
    )
    assert outcome.ops["TensorListPushBack"] == 1


@pytest.mark.parametrize(
    "read", [lambda k: k, lambda k: k[:, 1:], lambda k: k[:, -3:2], lambda k: k[:, -1::-1]]
)
def test_a_tensor_that_is_read_further_back_stays(read):
    run = appending(lambda x, i, k: tf.reduce_sum(read(k), 1, keepdims=True))
    testing.assert_declines(
        "appends-to-lists", run, CALLS[0], signature=SIGNATURE, reason="more than the end"
    )


def ragged(**options):
    def first(x):
        size = 0 if options else tf.shape(x)[0]
        return tf.TensorArray(
            tf.float32, size, infer_shape=False, element_shape=[None, 3], **options
        )

    return looping(first, lambda x, i, a: a.write(i, x[i, : i % 3]), lambda a: a.concat(), start=0)


def test_the_consumers_agree_and_write_no_whole_buffer_in_a_step(tmp_path):
    programs = [READING["two back"], *APPENDING.values(), ragged(), ragged(dynamic_size=True)]

    def serve(x):
        return {f"y{number}": program(x) for number, program in enumerate(programs)}

    source = save(tmp_path / "in", serve, x=SIGNATURE[0])
    original, runs = open_model("tf", source), []
    for ending in (".tflite", ".onnx"):
        report = tfx_passes.convert(source, file := tmp_path / f"out{ending}", check=False)
        (changes,) = (
            entry.changes for entry in report.passes if entry.name == "lower-tensor-lists"
        )
        assert changes["loops tiled"] + changes.get("scan outputs", 0) == len(programs)
        runs.append(opened(file))
    assert not ops_in(file)["ScatterND"]
    for run in runs:
        for (x,) in CALLS:
            got = run(x=x)
            for key, want in original({"x": x}).items():
                assert_close(got[key], want)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tflite", "onnx"])
@pytest.mark.parametrize("program", [*READING.values(), *APPENDING.values(), ragged()])
def test_by_way_of_the_stock_converters(tmp_path, target, program):
    source = save(tmp_path / "in", lambda x: {"y": program(x)}, x=SIGNATURE[0])
    tfx_passes.transform_saved_model(source, tmp_path / "out", target=target, verify=True)
    original, run = open_model("tf", source), open_model(target, tmp_path / "out")
    for (x,) in CALLS:
        np.testing.assert_allclose(run({"x": x})["y"], original({"x": x})["y"], 1e-4, 1e-5)
