"""Small things that many tests need."""

import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfx_passes.backends.legality.table import IS_OLDER


def needs_newest(reason):
    """For a test of something that only the newest supported TensorFlow is known to do."""
    return pytest.mark.skipif(IS_OLDER, reason=f"older releases of TensorFlow {reason}")


def f32(*shape):
    return tf.TensorSpec(shape, tf.float32)


def i32(*shape):
    return tf.TensorSpec(shape, tf.int32)


def normal(*shape, seed=0):
    """Random values that depend only on the arguments."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    return np.asarray(rng.standard_normal(shape), np.float32)


def save(path, fn, tracked=(), **specs):
    """Save ``fn``, which returns a dict, with one input for each keyword; return ``path``."""
    root = tf.Module()
    root.tracked = list(tracked)
    named = {name: tf.TensorSpec(s.shape, s.dtype, name) for name, s in specs.items()}
    signature = tf.function(fn).get_concrete_function(**named)
    tf.saved_model.save(root, str(path), signatures={"serving_default": signature})
    return path


def saved_ops(path):
    """How often each op occurs in a SavedModel, at any depth."""
    saved = saved_model_pb2.SavedModel.FromString(Path(path, "saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    inner = (node for function in graph.library.function for node in function.node_def)
    return Counter(node.op for node in (*graph.node, *inner))


def slow(items):
    """Parameters that run only with ``--slow``."""
    return [pytest.param(item, marks=pytest.mark.slow) for item in items]
