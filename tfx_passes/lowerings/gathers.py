"""Reading at given positions, in terms of a gather of rows."""

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import CannotLowerError, is_real, lowers
from tfx_passes.lowerings.tensors import (
    FAR_OUTSIDE,
    flat_positions,
    known,
    masked,
    product,
    rank,
    sizes,
)


@lowers("Gather")
def gather_rows(params: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.GatherV2(params=params, indices=indices, axis=0)


def _is_not_plain(node: Node) -> bool:
    return is_real(node) and (node.attrs["batch_dims"] != 0 or (node.inputs[0].shape.rank or 0) > 3)


@lowers("GatherV2", applies=_is_not_plain)
def gather(params: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor, batch_dims: int) -> tf.Tensor:
    dims, axis = sizes(params), known(axis, "axis") % rank(params)
    batch_dims += rank(indices) * (batch_dims < 0)
    batch, outer = product(dims[:batch_dims]), product(dims[batch_dims:axis])
    length, inner, extent = dims[axis], dims[axis + 1 :], sizes(indices)[batch_dims:]
    wanted = tf.reshape(indices, [batch, 1, product(extent)])
    starts = tf.reshape(tf.range(batch * outer) * length, [batch, outer, 1])
    is_inside = (wanted >= 0) & (wanted < tf.cast(length, indices.dtype))
    positions = masked(is_inside, starts + tf.cast(wanted, tf.int32), FAR_OUTSIDE)
    rows = tf.reshape(params, [batch * outer * length, product(inner)])
    return tf.reshape(tf.gather(rows, tf.reshape(positions, [-1])), [*dims[:axis], *extent, *inner])


@lowers("GatherNd")
def gather_entries(
    params: tf.Tensor, indices: tf.Tensor, bad_indices_policy: bytes = b""
) -> tf.Tensor:
    dims, (*leading, depth) = sizes(params), sizes(indices)
    if not isinstance(depth, int) or not depth:
        raise CannotLowerError("its indices have no fixed number of coordinates")
    count = product(dims[:depth])
    rows, outside = tf.reshape(params, [count, product(dims[depth:])]), FAR_OUTSIDE
    if bad_indices_policy == b"IGNORE":
        rows, outside = tf.concat([rows, tf.zeros([1, sizes(rows)[1]], rows.dtype)], 0), count
    found = tf.gather(rows, flat_positions(indices, dims[:depth], outside))
    return tf.reshape(found, [*leading, *dims[depth:]])
