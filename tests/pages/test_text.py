import re

import pytest
import tensorflow as tf

from tests.support import f32, i32, normal, save
from tfx_passes.manager import PassManager
from tfx_passes.pages.text import describe_model
from tfx_passes.rewriting.options import Options

tf1 = tf.compat.v1


def sections(path, *pipeline):
    """The lines of each section, by its title; the count in the title comes first."""
    text = describe_model(path, PassManager(Options(*pipeline)) if pipeline else None)
    parts = (part.partition(": ") for part in text.split("\n\n"))
    return {title: body.splitlines() for title, _, body in parts}


def indents(lines):
    return [len(line) - len(line.lstrip()) for line in lines[1:]]


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    w, calls = tf.Variable(normal(4), name="w"), tf.Variable(0, name="calls")

    def serve(x):
        inner = tf.function(lambda rows: tf.map_fn(lambda row: tf.tanh(row * w), rows))
        return {"y": tf.scan(tf.add, tf.map_fn(inner, x)), "n": calls.assign_add(1)}

    path = tmp_path_factory.mktemp("nested") / "model"
    return save(path, serve, [w, calls], x=f32(None, None, 4))


def test_the_parts_of_a_model(nested):
    found = sections(nested)
    assert [line.split() for line in found["Signatures"][1:]] == [
        ["'serving_default'"],
        ["input", "'x'", "float32[?,?,4]"],
        ["output", "'n'", "int32[]"],
        ["output", "'y'", "float32[?,?,4]"],
    ]
    ops = "".join(found["Ops"])
    assert "Tanh 1" in ops
    assert "SaveV2" not in ops
    assert indents(found["Loops"]) == [2, 4, 2]
    assert re.search(r"TensorListFromTensor +of float32\[4\]", "".join(found["Lists"]))
    assert [line.split(None, 2) for line in found["Variables"][1:]] == [
        ["'calls'", "int32[]", "written"],
        ["'w'", "float32[4]", "only read"],
    ]


def test_what_blocks_a_target_and_which_pass_helps(nested):
    found = sections(nested, None, "tflite")
    blocking = "\n".join(found["Blocking tflite"])
    assert "the pass lower-tensor-lists helps" in blocking
    assert "AssignAddVariableOp 1" in blocking
    assert "TensorList" not in "".join(found["Ops after the passes"])
    assert any(title.startswith("Nothing known would block tflite") for title in found)


def test_what_would_remain(tmp_path):
    def serve(x):
        return {"y": tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[2])}

    found = sections(save(tmp_path / "m", serve, x=f32(None, 2)), None, "tflite")
    assert "lower-tensor-lists" in found["Still blocking tflite after the passes"][1]


def test_tf1_loops_nest_by_their_frames(tmp_path):
    def count(limit, step):
        return tf1.while_loop(lambda i: i < limit, lambda i: i + step(), [0])

    tf1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), tf1.Session() as session:
            n = tf1.placeholder(tf.int32, [])
            y = count(count(n, lambda: count(n, lambda: 1)), lambda: 1)
            tf1.saved_model.simple_save(session, str(tmp_path / "m"), {"n": n}, {"y": y})
    finally:
        tf1.enable_control_flow_v2()
    assert indents(sections(tmp_path / "m")["Loops"]) == [2, 4, 2]


def test_names_from_the_model_stay_on_their_line(tmp_path):
    found = sections(save(tmp_path / "m", lambda n: {"a\n\x1b[2Jb": n}, n=i32()))
    assert "'a\\n\\x1b[2Jb'" in found["Signatures"][-1]
