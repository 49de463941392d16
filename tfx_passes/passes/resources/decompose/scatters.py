"""The Scatter and ScatterNd ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.passes.resources.decompose.formula import (
    Formula,
    Tensors,
    unless_movable,
    unless_numeric,
)
from tfx_passes.passes.resources.decompose.rows import (
    Rows,
    overwrite,
    update_in_turn,
    update_with_total,
    visibly_distinct,
)
from tfx_passes.passes.resources.decompose.sizes import (
    as_int,
    count,
    dims,
    is_within,
    join,
    positions,
    reshape,
    shaped_like,
    take,
)

# Given a matrix, its rows to update and a row of operands for each, the next matrix.
Update = Callable[[tf.Tensor, Rows, tf.Tensor], tf.Tensor]


def _in_turn(op: Callable[..., tf.Tensor]) -> Update:
    return lambda table, rows, updates: update_in_turn(
        lambda x, y: (op(x=x, y=y),), [table], rows, updates
    )[0]


def _divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return (tf.raw_ops.TruncateDiv if x.dtype.is_integer else tf.raw_ops.RealDiv)(x=x, y=y)


_UPDATES: dict[str, Update] = {
    "Update": overwrite,
    "Add": partial(update_with_total, tf.raw_ops.AddV2, tf.raw_ops.AddV2),
    "Sub": partial(update_with_total, tf.raw_ops.Sub, tf.raw_ops.AddV2),
    "Mul": _in_turn(tf.raw_ops.Mul),
    "Div": _in_turn(_divide),
    "Min": partial(update_with_total, tf.raw_ops.Minimum, tf.raw_ops.Minimum),
    "Max": partial(update_with_total, tf.raw_ops.Maximum, tf.raw_ops.Maximum),
}


def _on_matrix(
    update: Update, var: tf.Tensor, depth: int, rows: Rows, updates: tf.Tensor
) -> Tensors:
    width = count(var, depth)
    updates = reshape(updates, [count(rows.indices), width])
    return (shaped_like(update(reshape(var, [rows.size, width]), rows, updates), var),)


def _scatter(update: Update) -> Callable[..., Tensors]:
    def scatter(
        var: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor, *, distinct: bool = False
    ) -> Tensors:
        if updates.shape.rank == 0:
            updates = tf.raw_ops.Fill(dims=[count(indices), count(var, 1)], value=updates)
        elif updates.shape.rank is None:  # It may turn out to be a scalar.
            updates = tf.raw_ops.BroadcastTo(input=updates, shape=join(dims(indices), dims(var, 1)))
        return _on_matrix(update, var, 1, Rows.along_first_axis(var, indices, distinct), updates)

    return scatter


def _scatter_nd(update: Update) -> Callable[..., Tensors]:
    def scatter_nd(
        var: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor, *, bad_indices_policy: bytes = b""
    ) -> Tensors:
        depth = _depth(indices.shape)
        distinct = visibly_distinct(indices, depth)
        coordinates = reshape(indices, [count(indices)])
        first = positions(count(indices) // depth) * depth
        flat, valid = 0, True
        for axis in range(depth):
            coordinate, size = take(coordinates, first + axis), count(var, axis, axis + 1)
            flat = as_int(coordinate) + flat * size
            valid = is_within(coordinate, size) & valid
        drop = bad_indices_policy == b"IGNORE"
        rows = Rows.checked(flat, valid, count(var, 0, depth), distinct=distinct, drop=drop)
        return _on_matrix(update, var, depth, rows, updates)

    return scatter_nd


def _depth(indices: tf.TensorShape) -> Any:
    """How many coordinates an index has."""
    return indices[-1] if indices.rank else None


def _and_known_depth(why_not: Callable[[Node], str | None]) -> Callable[[Node], str | None]:
    def check(node: Node) -> str | None:
        indices = node.inputs[1].shape
        if indices.rank == 1 and indices[0] != 1:
            return "the kernel misreads a vector of indices; pass a matrix with one in each row"
        if not _depth(indices):
            return (
                "the last dimension of its indices is not known; run 'infer-shapes' first, "
                "or set it with tf.ensure_shape"
            )
        return why_not(node)

    return check


def _formulas() -> dict[str, Formula]:
    formulas = {}
    for name, update in _UPDATES.items():
        why_not = unless_movable if name == "Update" else unless_numeric
        formulas[f"Scatter{name}"] = Formula(_scatter(update), why_not)
        if name not in ("Mul", "Div"):
            formulas[f"ScatterNd{name}"] = Formula(_scatter_nd(update), _and_known_depth(why_not))
    return formulas | {f"Resource{op}": formula for op, formula in formulas.items()}


FORMULAS = _formulas()
