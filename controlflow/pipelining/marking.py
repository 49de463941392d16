"""Saying which pipeline stage an op belongs to."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfx_passes._tf_private import marking_ops
from tfx_passes.errors import RefusedError, UsageError
from tfx_passes.ir import Node
from tfx_passes.passes.tpu.marks import EMBEDDING_STAGE, STAGE

Mark = str | int
STAGE_ATTRS = (STAGE, EMBEDDING_STAGE)
HOST, FORWARD, DENSE, BACKWARD = EMBEDDING_STAGES = ("host", "forward", "dense", "backward")
SEQUENTIAL = {f"{name}_sequential": name for name in (FORWARD, BACKWARD)}


@contextlib.contextmanager
def stage(name: str | int) -> Iterator[None]:
    """Put the ops that are traced inside into one stage of their loop, for ``pipeline-loops``.

    Numbered stages run in the order of their numbers, and named ones in the order in which the
    loop's body uses them. ``"host"``, ``"forward"``, ``"dense"`` and ``"backward"`` are the
    stages of an embedding step. Without the pass, and in eager code, nothing changes.
    """
    if not ((type(name) is int and 0 <= name < 2**63) or (isinstance(name, str) and name)):
        raise UsageError(f"a stage needs a name or a number from 0 up, not {name!r}")
    if tf.executing_eagerly():
        yield
        return
    mark = AttrValue(i=name) if isinstance(name, int) else AttrValue(s=name.encode())
    with marking_ops(tf.compat.v1.get_default_graph(), {STAGE: mark}):
        yield


def mark_of(node: Node) -> Mark | None:
    mark = node.attrs.get(STAGE, node.attrs.get(EMBEDDING_STAGE))
    name = mark.decode(errors="replace") if isinstance(mark, bytes) else mark
    known = STAGE in node.attrs or name in (None, FORWARD, BACKWARD, *SEQUENTIAL)
    if not known or not isinstance(name, Mark | None):
        raise RefusedError(f"{node.name!r} has the unknown stage mark {name!r}")
    return name


def is_marked(node: Node) -> bool:
    return any(key in node.attrs for key in STAGE_ATTRS)
