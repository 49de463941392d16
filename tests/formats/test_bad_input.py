"""Each failure is one line of ours, leaves no output and changes no input."""

import contextlib
import errno
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.formats.models import contents
from tests.support import f32, save
from tfx_passes import Error, ModelError, Pass, UsageError, transform_saved_model

DATA, INDEX = "variables/variables.data-00000-of-00001", "variables/variables.index"


@pytest.fixture
def copy_of(saved, tmp_path):
    return lambda name: shutil.copytree(saved(name), tmp_path / "in")


def assert_fails(source, message, destination=None, kind=ModelError, **options):
    folder = source.parent
    before, entries = contents(folder), sorted(folder.rglob("*"))
    with pytest.raises(kind, match=message) as raised:
        transform_saved_model(source, destination or folder / "new" / "out", **options)
    assert str(raised.value).isprintable()
    assert (contents(folder), sorted(folder.rglob("*"))) == (before, entries)


@contextlib.contextmanager
def editing(folder):
    file = folder / "saved_model.pb"
    proto = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    yield proto.meta_graphs[0]
    file.write_bytes(proto.SerializeToString())


def test_missing_folder(tmp_path):
    assert_fails(tmp_path / "in", "does not exist")


def test_not_a_saved_model(tmp_path):
    (tmp_path / "in").mkdir()
    assert_fails(tmp_path / "in", "not a SavedModel")
    (tmp_path / "model.keras").write_text("zip")
    assert_fails(tmp_path / "model.keras", "Keras cannot load")


@pytest.mark.parametrize("options", [{"passes": []}, {"target": "frozen"}], ids=["none", "frozen"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5])
@pytest.mark.parametrize("file", ["saved_model.pb", INDEX, DATA])
def test_truncated_file(copy_of, file, kept, options):
    source = copy_of("keras_export")
    os.truncate(source / file, int((source / file).stat().st_size * kept))
    assert_fails(source, "truncated", **options)


@pytest.mark.parametrize("file", [INDEX, DATA])
def test_missing_checkpoint_file(copy_of, file):
    source = copy_of("v1_training")
    (source / file).unlink()
    assert_fails(source, "checkpoint")


def test_flipped_bit_in_a_weight(copy_of):
    source = copy_of("v1_training")
    data = (source / DATA).read_bytes()
    (source / DATA).write_bytes(bytes([data[0] ^ 1]) + data[1:])
    assert_fails(source, "damaged")


def test_checkpoint_of_another_model(tmp_path):
    def write(name, size):
        w = tf.Variable(tf.ones(size), name="w")
        save(tmp_path / name, lambda x: {"y": x * w}, [w], x=f32(3))

    write("in", 3), write("other", 1)
    shutil.copytree(tmp_path / "other/variables", tmp_path / "in/variables", dirs_exist_ok=True)
    assert_fails(tmp_path / "in", r"it has float32\[1\] for 'w', which is float32\[3\]")


@pytest.mark.parametrize("name", ["tables", "v1_tables"])
def test_missing_asset(copy_of, name):
    source = copy_of(name)
    (source / "assets" / "model-words.txt").unlink()
    assert_fails(source, "asset 'model-words.txt' is missing")


def matmul(meta_graph):
    functions = meta_graph.graph_def.library.function
    return next(node for f in functions for node in f.node_def if node.op == "MatMul")


def unregister(meta_graph):
    matmul(meta_graph).op = "Exotic\x1b[2J\nOp"


def dangle(meta_graph):
    matmul(meta_graph).input[0] = "nowhere:output:0"


def close_cycle(meta_graph):
    node = matmul(meta_graph)
    node.input[0] = f"{node.name}:product:0"


def recurse(meta_graph):
    for function in meta_graph.graph_def.library.function:
        for node in function.node_def:
            if node.op == "StatefulPartitionedCall":
                node.attr["f"].func.name = function.signature.name


def drop_type(meta_graph):
    del matmul(meta_graph).attr["T"]


def drop_function(meta_graph):
    del meta_graph.graph_def.library.function[0]


def mistype_parameter(meta_graph):
    meta_graph.graph_def.library.function[0].signature.input_arg[0].type = 71


def mistype_result(meta_graph):
    meta_graph.graph_def.library.function[0].signature.output_arg[0].type = 71


def misdeclare_shape(meta_graph):
    function = meta_graph.graph_def.library.function[0]
    function.arg_attr[0].attr["_output_shapes"].i = 3


def repeat_name(meta_graph):
    meta_graph.graph_def.node.append(meta_graph.graph_def.node[0])


def misname_output(meta_graph):
    meta_graph.signature_def["serving_default"].outputs["y"].name = "nowhere:0"


@pytest.mark.parametrize("passes", [[], None])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (unregister, "is not registered"),
        (dangle, "reads 'nowhere:output:0', which does not exist"),
        (close_cycle, "depends on its own result"),
        (recurse, "calls itself"),
        (drop_type, "missing or invalid attribute"),
        (drop_function, "does not contain|is missing"),
        (mistype_parameter, "function '.*' has an invalid signature"),
        (mistype_result, "function '.*' has an invalid signature"),
        (misdeclare_shape, "declared shape is of another type"),
        (repeat_name, "same name"),
        (misname_output, "no node 'nowhere'"),
    ],
)
def test_damaged_graph(copy_of, damage, message, passes):
    source = copy_of("resaved")
    with editing(source) as meta_graph:
        damage(meta_graph)
    assert_fails(source, message, passes=passes)


def test_wrong_operand_count(copy_of):
    source = copy_of("resaved")
    with editing(source) as meta_graph:
        del matmul(meta_graph).input[0]
    assert_fails(source, "not valid: MatMul node")


def test_output_exists(copy_of, tmp_path):
    source = copy_of("resaved")
    (tmp_path / "out").mkdir()
    (tmp_path / "link").symlink_to("nowhere")
    for destination in (tmp_path / "out", tmp_path / "link", source):
        assert_fails(source, "already exists", destination, UsageError)


def test_output_inside_input(copy_of, tmp_path):
    source = copy_of("resaved")
    (tmp_path / "link").symlink_to(source)
    for destination in (source / "out", tmp_path / "link" / "a" / "out"):
        assert_fails(source, "inside the input", destination, UsageError)


def test_output_under_a_file(copy_of, tmp_path):
    (tmp_path / "file").touch()
    assert_fails(copy_of("resaved"), "cannot write", tmp_path / "file" / "out")


def test_broken_link_in_the_input_is_not_blamed_on_the_output(copy_of):
    source = copy_of("resaved")
    (source / "notes.txt").symlink_to("nowhere")
    assert_fails(source, "cannot read .*notes.txt")


@pytest.mark.parametrize("limit", [16, 4096])
@pytest.mark.parametrize("passes", [[], "keep-signatures"])
def test_disk_fills_up(copy_of, passes, limit):
    """A limit on file size makes real writes fail, in TensorFlow's checkpoint writer too."""
    source, limits = copy_of("keras_export"), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = contents(source.parent)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(Error, match=f"cannot write .*{os.strerror(errno.EFBIG)}"):
            transform_saved_model(source, source.parent / "out", passes)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(source.parent) == before
    assert os.listdir(source.parent) == ["in"]


def test_interrupt_during_a_pass(copy_of):
    class Interrupted(Pass):
        name = "interrupted"

        def run(self, module, context):
            raise KeyboardInterrupt

    assert_fails(copy_of("resaved"), None, kind=KeyboardInterrupt, passes=[Interrupted()])


def test_interrupt_while_writing(copy_of, monkeypatch):
    def copy_then_interrupt(source, destination):
        destination.write_bytes(source.read_bytes())
        raise KeyboardInterrupt

    source = copy_of("resaved")
    monkeypatch.setattr(shutil, "copyfile", copy_then_interrupt)
    assert_fails(source, None, kind=KeyboardInterrupt)


def test_a_kill_in_mid_write_leaves_the_input_whole_and_no_output(copy_of, tmp_path):
    source = copy_of("resaved")
    before = contents(source)
    script = """if True:
        import shutil, signal, sys, tfx_passes
        shutil.copyfile = lambda _, to: (to.write_text("half"), signal.raise_signal(9))
        tfx_passes.transform_saved_model(*sys.argv[1:])
    """
    killed = subprocess.run([sys.executable, "-c", script, source, tmp_path / "out"], check=False)
    assert killed.returncode == -signal.SIGKILL and contents(source) == before
    assert [path.name for path in tmp_path.iterdir() if path.name[0] != "."] == ["in"]
