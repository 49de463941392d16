"""Seeded damage to valid models: `python -m tests.mutants COUNT [FIRST]` tries many.

Each mutant must be transformed or refused with one line of ours, quickly, and leave nothing behind.
"""

import collections
import faulthandler
import os
import random
import re
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tfx_passes
from tests.support import f32, normal, save
from tfx_passes.backends import BACKENDS
from tfx_passes.pages.text import describe_model

v1 = tf.compat.v1
_NUMBERS = (-(2**40), -3, -1, 0, 1, 2, 7, 2**31 - 1, 2**50)
_OPS = ("Identity", "AddV2", "Const", "NoOp", "While", "If", "Merge", "Switch", "Enter", "Nothing")
_SECONDS = 60


def write_originals(folder):
    w, total = tf.Variable(normal(3, 3)), tf.Variable(0.0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [0.5, 1.5]), 0.0)

    def recurrent(x):
        rows = tf.scan(lambda h, row: tf.tanh(h @ w + row[None]), x, tf.zeros([1, 3]))
        return {"y": tf.cond(x[0, 0] > 0, lambda: rows, lambda: rows * total.assign_add(1.0))}

    def plain(x):
        image = tf.nn.conv2d(tf.reshape(x, [1, -1, 3, 1]), normal(2, 2, 1, 2), 1, "SAME")
        a, b = tf.split(tf.math.cumprod(image, 1), 2, 3)
        return {"y": tf.concat([a, b[:, ::-1]], 2) * table.lookup(tf.constant(1))}

    save(folder / "recurrent", recurrent, [w, total], x=f32(None, 3))
    save(folder / "plain", plain, [table], x=f32(None, 3))
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, scale = v1.placeholder(tf.float32, [None, 3]), v1.Variable(2.0, use_resource=False)
            y = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * scale, lambda: -row), x)
            session.run(scale.initializer)
            v1.saved_model.simple_save(session, str(folder / "old"), {"x": x}, {"y": y})
    finally:
        v1.enable_control_flow_v2()
    return sorted(folder.iterdir())


def _set(rng, attr):
    kind = rng.choice(["i", "f", "b", "s", "type", "shape", "list", attr.WhichOneof("value")])
    if kind == "shape":
        attr.shape.dim.add(size=rng.choice(_NUMBERS))
    elif kind == "list":
        attr.list.i.append(rng.choice(_NUMBERS))
    elif kind == "tensor" and rng.random() < 0.5:
        attr.tensor.tensor_shape.dim.add(size=rng.choice(_NUMBERS))
    elif kind == "tensor":
        attr.tensor.int_val[:] = [rng.choice(_NUMBERS[1:-1])]
        attr.tensor.tensor_content = attr.tensor.tensor_content[: rng.choice([0, 3])]
    elif kind in ("i", "f", "b", "s", "type"):
        values = {"b": [True, False], "s": [b"", b"\xff"], "type": [0, 1, 3, 7, 20, 21, 101, 99]}
        setattr(attr, kind, rng.choice(values.get(kind, _NUMBERS)))


def _by_name_and_age(function):
    name = function.signature.name
    return re.sub(r"\d+", "", name), [int(number) for number in re.findall(r"\d+", name)]


def _damage_graph(rng, graph):
    # The saved order varies from process to process, and a seed must name one mutant.
    functions = sorted(graph.library.function, key=_by_name_and_age)
    used = [f for f in functions if "_traced_" not in f.signature.name]
    nodes = rng.choice([graph.node, *(f.node_def for f in used)]) or graph.node
    node, other = rng.choice(nodes), rng.choice(nodes)
    kind = rng.choice(["dangle", "rewire", "cycle", "arity", "drop", "op", "call", *["attr"] * 4])
    if kind == "dangle" and node.input:
        node.input[rng.randrange(len(node.input))] += rng.choice(["x", ":9", ":-1"])
    elif kind == "rewire" and node.input and other.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(other.input)
    elif kind == "cycle":
        node.input.append(f"^{other.name}")
    elif kind == "arity":
        node.input[:] = rng.choice([node.input[1:], node.input[:1] + node.input[:]])
    elif kind == "drop" and node.attr and rng.random() < 0.5:
        del node.attr[rng.choice(sorted(node.attr))]
    elif kind == "drop":
        nodes.remove(node)
    elif kind == "op":
        node.op = rng.choice([*_OPS, other.op])
    elif kind == "call" and functions:
        everywhere = [*graph.node, *(n for f in used for n in f.node_def)]
        calls = [n.attr[k] for n in everywhere for k in sorted(n.attr) if n.attr[k].func.name]
        rng.choice(calls).func.name = rng.choice(functions).signature.name
    elif node.attr:
        _set(rng, node.attr[rng.choice(sorted(node.attr))])


def _damage(rng, folder):
    if rng.random() < 0.2:
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        file = rng.choice([*files, *[folder / "saved_model.pb"] * 3])
        data = bytearray(file.read_bytes())
        at = rng.randrange(len(data))
        data[at:] = (
            b"" if rng.random() < 0.3 else [data[at] ^ 1 << rng.randrange(8), *data[at + 1 :]]
        )
        file.write_bytes(data)
        return
    model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    _damage_graph(rng, model.meta_graphs[0].graph_def)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString(deterministic=True))


def outcome(seed, originals):
    """The name of the error that was raised on purpose, or "accepted"."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(rng.choice(originals), Path(scratch, "in"))
        _damage(rng, source)
        try:
            if (job := rng.choice([*BACKENDS, "inspect"])) == "inspect":
                describe_model(source)
            else:
                tfx_passes.transform_saved_model(source, Path(scratch, "out"), target=job)
        except tfx_passes.Error as error:
            assert str(error).isprintable() and os.listdir(scratch) == ["in"], str(error)
            return type(error).__name__
    return "accepted"


def main(count, first=0):
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        originals = write_originals(Path(scratch))
        for seed in range(int(first), int(first) + int(count)):
            print(seed, end="\r", file=sys.stderr)  # The last one names a crash or a hang.
            faulthandler.dump_traceback_later(_SECONDS, exit=True)
            try:
                outcomes[outcome(seed, originals)] += 1
            except Exception:  # noqa: BLE001
                outcomes["traceback"] += 1
                print(f"mutant {seed}:", *traceback.format_exc().splitlines()[-7:], sep="\n")
    faulthandler.cancel_dump_traceback_later()
    print(dict(outcomes))
    sys.exit(bool(outcomes["traceback"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
