"""The ways to say which ops a device takes."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import get_registered_kernels_for_op
from tfx_passes.backends import find_backend
from tfx_passes.ir import Node
from tfx_passes.ops import traits

Support = Callable[[Node], bool]
# Kernels with any other label run only for nodes that ask for it.
_DEFAULT_LABELS = ("", "JITCompiledKernel")


def by_list(ops: Collection[str]) -> Support:
    return lambda node: node.op in ops or (node.op in traits.PLUMBING and not _has_strings(node))


def by_target(name: str) -> Support:
    target = find_backend(name)

    def is_taken(node: Node) -> bool:
        if node.op in traits.PLUMBING:
            return not _has_strings(node)
        if target.why_illegal(node):
            return False
        return not any(obstacle.matches(node) for obstacle in target.obstacles)

    return is_taken


def by_kernels(device_type: str) -> Support:
    @functools.cache
    def kernels(op: str) -> list[Any]:
        return [
            kernel
            for kernel in get_registered_kernels_for_op(op).kernel
            if kernel.device_type in (device_type, "DEFAULT") and kernel.label in _DEFAULT_LABELS
        ]

    return lambda node: any(_fits(kernel, node) for kernel in kernels(node.op))


def has_kernels(device_type: str) -> bool:
    """Whether this build of TensorFlow can compute on such a device at all."""
    kernels = get_registered_kernels_for_op("MatMul").kernel
    return any(kernel.device_type == device_type for kernel in kernels)


def _fits(kernel: Any, node: Node) -> bool:
    for constraint in kernel.constraint:
        given = node.attrs.get(constraint.name, ())
        for item in given if isinstance(given, tuple) else [given]:
            allowed = constraint.allowed_values.list
            code = item.as_datatype_enum if isinstance(item, tf.DType) else item
            if code not in (*allowed.type, *allowed.s, *allowed.i, *allowed.b):
                return False
    return True


def _has_strings(node: Node) -> bool:
    return any(value.dtype == tf.string for value in node.outputs)
