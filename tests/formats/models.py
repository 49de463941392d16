"""Small SavedModels of every kind, and the two ways to load them."""

from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.function import Defun

from tests.support import f32, i32, normal, save

v1 = tf.compat.v1
X = normal(2, 3)
MODELS = {}


@dataclass(frozen=True)
class Model:
    write: object
    inputs: dict = field(default_factory=dict)


def model(**inputs):
    def register(write):
        MODELS[write.__name__] = Model(write, inputs)
        return write

    return register


def serve_with_objects(path, inputs):
    """Every signature's outputs on two calls, through ``tf.saved_model.load``."""
    loaded = tf.saved_model.load(str(path))
    seen = {}
    for name, signature in sorted(loaded.signatures.items()):
        feeds = {key: tf.constant(inputs[key]) for key in signature.structured_input_signature[1]}
        for call in range(2):
            for key, output in signature(**feeds).items():
                parts = tf.nest.flatten(output, expand_composites=True)
                seen[name, key, call] = [part.numpy() for part in parts]
    return seen


def _components(info):
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        return [sparse.indices_tensor_name, sparse.values_tensor_name]
    return [info.name] if info.name else [part.name for part in info.composite_tensor.components]


def serve_with_session(path, inputs):
    seen = {}
    with v1.Session(graph=tf.Graph()) as session:
        meta_graph = v1.saved_model.load(session, ["serve"], str(path))
        for name, signature in sorted(meta_graph.signature_def.items()):
            if name.startswith("__"):
                continue
            feeds = {info.name: inputs[key] for key, info in signature.inputs.items()}
            fetches = {key: _components(info) for key, info in signature.outputs.items()}
            for call in range(2):
                for key, parts in session.run(fetches, feeds).items():
                    seen[name, key, call] = parts
    return seen


def assert_same(got, want, tolerance=1e-5):
    tf.nest.assert_same_structure(got, want)
    for a, b in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(a, b)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Recurrent(tf.Module):
    """Calls one function with a loop and a branch twice, so that inlining shares their bodies."""

    def __init__(self):
        self.w = tf.Variable(normal(3, 3), name="w")
        self.b = tf.Variable(normal(3), name="b")
        self.calls = tf.Variable(0, trainable=False, name="calls")

    @tf.function
    def steps(self, h):
        for i in tf.range(3):
            h = h @ self.w + self.b
            h = tf.tanh(h) if i % 2 == 0 else h * (tf.constant(2.0) - 1.5)
        return h

    @tf.function(input_signature=[f32(None, 3)])
    def __call__(self, x):
        return self.steps(self.steps(x) + tf.sin(x) * tf.sin(x))

    @tf.function(input_signature=[f32(None, 3)])
    def count(self, x):
        return self.calls.assign_add(tf.shape(x)[0])

    @tf.function(input_signature=[f32(None, 3)])
    def train(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.steps(x) ** 2)
        for variable, slope in zip((self.w, self.b), tape.gradient(loss, (self.w, self.b))):  # noqa: B905
            variable.assign_sub(0.1 * slope)
        return loss


@model(x=X)
def several_signatures(path):
    root = Recurrent()
    signatures = {"serve": root.__call__, "count": root.count, "train": root.train}
    tf.saved_model.save(root, path, signatures)


@model(x=X)
def resaved(path):
    inner = tf.Module()
    inner.w = tf.Variable(normal(3, 3))
    inner.apply = tf.function(
        lambda x: tf.cond(x[0, 0] > 0, lambda: x @ inner.w, lambda: -x @ inner.w),
        input_signature=[f32(None, 3)],
    )
    tf.saved_model.save(inner, f"{path}-inner")
    loaded = tf.saved_model.load(f"{path}-inner")
    save(path, lambda x: {"y": loaded.apply(loaded.apply(x))}, [loaded], x=f32(None, 3))


def _keras_model():
    x = keras.Input((3,), name="x")
    h = keras.layers.BatchNormalization()(keras.layers.Dense(64, activation="relu")(x))
    return keras.Model(x, keras.layers.Dense(4)(keras.layers.Dropout(0.5)(h)))


@model(x=X)
def keras_export(path):
    _keras_model().export(path, verbose=False)


@model(inputs=X)
def keras_saved(path):
    tf.saved_model.save(_keras_model(), path)


@model(x=X)
def compiled(path):
    w = tf.Variable(normal(3, 3))

    @tf.function(jit_compile=True)
    def noisy(x):
        return x @ w + tf.random.stateless_normal([3], [1, 2])

    save(path, lambda x: {"y": noisy(x)}, [w], x=f32(None, 3))


@model(x=X)
def custom_gradients(path):
    root = tf.Module()
    root.w = tf.Variable(normal(3))

    @tf.custom_gradient
    def plain(x):
        return tf.round(x), lambda upstream: 3 * upstream

    @tf.custom_gradient
    def capturing(x):
        slope = tf.cos(x) + tf.cos(x)
        return tf.sin(x), lambda upstream: upstream * slope * x

    inner = tf.function(plain)
    root.apply = tf.function(
        lambda x: capturing(inner(x * root.w) + inner(x)), input_signature=[f32(None, 3)]
    )
    root.plain = tf.function(lambda x: inner(x * root.w), input_signature=[f32(None, 3)])
    tf.saved_model.save(root, path, {"serve": root.apply, "plain": root.plain})


@model(words=np.array([b"b", b"z", b"a"], object))
def tables(path):
    root = tf.Module()
    vocabulary = Path(f"{path}-words.txt")
    vocabulary.write_text("a\nb\n")
    index = tf.lookup.TextFileIndex
    reader = tf.lookup.TextFileInitializer(
        str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    root.from_file = tf.lookup.StaticHashTable(reader, -1)
    pairs = tf.lookup.KeyValueTensorInitializer(["z"], tf.constant([7], tf.int64))
    root.static = tf.lookup.StaticHashTable(pairs, 0)
    root.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    root.counts.insert(["a"], [40])
    root.dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, 0, "empty", "gone")
    root.dense.insert(["b"], tf.constant([500], tf.int64))
    root.asset = tf.saved_model.Asset(str(vocabulary))

    def look_up(words):
        root.counts.insert(words, root.counts.lookup(words) + 1)
        return {
            "ids": root.from_file.lookup(words) + root.static.lookup(words),
            "counts": root.counts.lookup(words) + root.dense.lookup(words),
            "text": tf.io.read_file(root.asset),
        }

    save(path, look_up, [root], words=tf.TensorSpec([None], tf.string))
    vocabulary.unlink()


@model(rows=normal(3), rows_1=np.array([0, 1, 3]))
def composites(path):
    root = tf.Module()
    root.ragged = tf.function(
        lambda rows: {"doubled": rows * 2, "sparse": rows.to_sparse()},
        input_signature=[tf.RaggedTensorSpec([None, None], tf.float32, 1)],
    )
    root.sparse = tf.function(
        lambda matrix: tf.sparse.reduce_sum(matrix, 1),
        input_signature=[tf.SparseTensorSpec([None, None], tf.float32)],
    )
    tf.saved_model.save(root, path, root.ragged)


@model(n=np.int32(4))
def dataset(path):
    def total(n):
        squares = tf.data.Dataset.range(tf.cast(n, tf.int64)).map(lambda i: i * i)
        return {"total": squares.reduce(np.int64(0), lambda a, b: a + b)}

    save(path, total, n=i32())


def save_v1(path, build):
    """``build`` makes a TF1 graph and returns its signature's inputs and outputs."""
    with v1.Session(graph=tf.Graph()) as session:
        inputs, outputs = build()
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def(inputs, outputs)
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            assets_collection=v1.get_collection("asset_filepaths"),
            main_op=v1.tables_initializer(),
        )
        builder.save()


@model(x=X)
def v1_training(path):
    def build():
        x = v1.placeholder(tf.float32, [None, 3], "x")
        w = v1.get_variable("w", initializer=normal(3, 3), use_resource=False)
        b = v1.get_variable("b", initializer=normal(3), use_resource=True)
        split = v1.fixed_size_partitioner(2)
        parts = v1.get_variable("parts", [3, 3], partitioner=split, use_resource=False)
        rows = v1.get_variable("rows", [5, 3], partitioner=split, use_resource=True)
        calls = v1.get_variable("calls", initializer=0, trainable=False, use_resource=False)
        squash = Defun(tf.float32, func_name="squash")(lambda h: tf.tanh(h) * 2)
        hidden = squash(x @ w + b) @ parts + tf.nn.embedding_lookup(rows, 4)
        loss = tf.reduce_sum(hidden**2, name="loss")
        v1.add_to_collection("losses", loss)
        v1.train.MomentumOptimizer(0.01, 0.9).minimize(loss, var_list=[w, b, *parts])
        return {"x": x}, {"y": hidden, "calls": v1.assign_add(calls, 1) + 0}

    save_v1(path, build)


@model(x=X, scale=np.float32(5))
def v1_fed_intermediate(path):
    def build():
        x = v1.placeholder(tf.float32, [None, 3], "x")
        scale, twin = tf.constant(2.0) * 3, tf.constant(2.0) * 3
        return {"x": x, "scale": scale}, {"y": x * (scale + 1) + twin, "x": x}

    save_v1(path, build)


@model(x=X)
def v1_control_flow(path):
    def build():
        x = v1.placeholder(tf.float32, [None, 3], "x")
        w = v1.get_variable("w", initializer=normal(3, 3), use_resource=False)
        _, h = v1.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h @ w)), (0, x))
        y = v1.cond(h[0, 0] > 0, lambda: h * 2, lambda: h - 1)
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        return {"x": x}, {"y": y}

    v1.disable_control_flow_v2()
    try:
        save_v1(path, build)
    finally:
        v1.enable_control_flow_v2()


@model(words=np.array([b"b", b"z"], object))
def v1_tables(path):
    vocabulary = Path(f"{path}-words.txt")
    vocabulary.write_text("a\nb\n")

    def build():
        words = v1.placeholder(tf.string, [None])
        index = tf.lookup.TextFileIndex
        reader = tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        ids = v1.lookup.StaticHashTable(reader, -1).lookup(words)
        counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        counts.insert(["b"], tf.constant([40], tf.int64)).run()
        with tf.control_dependencies([counts.insert(words, counts.lookup(words) + 1)]):
            return {"words": words}, {"ids": ids, "counts": counts.lookup(words)}

    save_v1(path, build)
    vocabulary.unlink()
