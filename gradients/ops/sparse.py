"""Sparse tensors, as indices, values and a shape. Only the values have a gradient.

Where an op only moves values about, running it on the entries' numbers shows where each went.
"""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import unbroadcast
from gradients.ops._grids import reshape, take
from gradients.registry import Forward, gradient


def _numbers(values: tf.Tensor, first: Any = 0) -> tf.Tensor:
    return tf.range(tf.size(values, tf.int64)) + first


def _collect(grad: tf.Tensor, sources: tf.Tensor, count: Any) -> tf.Tensor:
    """Add ``grad[i]`` to entry ``sources[i]`` of a vector; a negative source is none."""
    return raw.UnsortedSegmentSum(data=grad, segment_ids=sources, num_segments=count)


def _keys(indices: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """The flat position of each entry in a dense tensor of ``shape``, broadcast where it is 1."""
    strides = tf.math.cumprod(shape, exclusive=True, reverse=True) * tf.cast(shape > 1, tf.int64)
    return raw.Sum(input=indices * strides, axis=1)


@gradient("SparseConcat", stock="None")
def sparse_concat(forward: Forward, _: Any, grad: tf.Tensor, __: Any) -> Any:
    """Sends each value's gradient back to the entry that it came from."""
    n = len(forward.inputs) // 3
    indices, values, shapes = (list(forward.inputs[i * n : (i + 1) * n]) for i in range(3))
    counts = raw.Pack(values=[tf.size(x) for x in values])
    _, sources, _ = raw.SparseConcat(
        indices=indices,
        values=raw.SplitV(value=_numbers(grad), size_splits=counts, axis=0, num_split=n),
        shapes=shapes,
        concat_dim=forward.attr("concat_dim"),
    )
    joined = _collect(grad, sources, tf.size(grad))
    return (
        *[None] * n,
        *raw.SplitV(value=joined, size_splits=counts, axis=0, num_split=n),
        *[None] * n,
    )


@gradient("SparseSplit", stock="raises")
def sparse_split(forward: Forward, *upstream: Any) -> Any:
    """Sends each value's gradient back to the entry that it came from."""
    axis, indices, values, shape = forward.inputs
    n = len(upstream) // 3
    _, sources, _ = raw.SparseSplit(
        split_dim=axis, indices=indices, values=_numbers(values), shape=shape, num_split=n
    )
    d_values = _collect(tf.concat(upstream[n : 2 * n], 0), tf.concat(sources, 0), tf.size(values))
    return None, None, d_values, None


@gradient("SparseSparseMaximum", "SparseSparseMinimum", stock="raises", keeps_tensors=True)
def sparse_extremum(forward: Forward, _: Any, grad: tf.Tensor) -> Any:
    """Gives each gradient to the operand that was chosen, which is the first at a tie."""
    a_indices, a, a_shape, b_indices, b, b_shape = forward.inputs

    def sources(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        layout = {"a_indices": a_indices, "a_shape": a_shape, "b_indices": b_indices}
        return raw.SparseSparseMaximum(a_values=a, b_values=b, b_shape=b_shape, **layout)[1] - 1

    # An entry that an operand lacks is number 0 here, and -1 among the sources.
    in_a = sources(_numbers(a, 1), tf.zeros_like(b, tf.int64))
    in_b = sources(tf.zeros_like(a, tf.int64), _numbers(b, 1))
    from_a = raw.Equal(x=_read(a, in_a), y=forward.outputs[1])
    d_a = _collect(grad, tf.where(from_a, in_a, -1), tf.size(a))
    d_b = _collect(grad, tf.where(from_a, tf.constant(-1, tf.int64), in_b), tf.size(b))
    return None, d_a, None, None, d_b, None


def _read(values: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """``values[sources]``, with 0 for a source of -1."""
    return take(raw.Pad(input=reshape(values, -1), paddings=[[1, 0]]), sources + 1)


@gradient("SparseReduceMax", "SparseReduceMaxSparse", "SparseReduceSumSparse", stock="raises")
def sparse_reduce(forward: Forward, *upstream: Any) -> Any:
    """Gives each entry the gradient of its group; equal maxima share it."""
    indices, values, shape, axes = forward.inputs
    rank = tf.size(shape)
    reduced = raw.Any(input=raw.Equal(x=reshape(axes, -1, 1) % rank, y=tf.range(rank)), axis=0)
    keys = _keys(indices, tf.where(reduced, tf.ones_like(shape), shape))
    distinct, groups = raw.Unique(x=keys)
    if len(upstream) == 1:
        grad, result, places = upstream[0], forward.outputs[0], keys
    else:  # A sparse result has one entry for each group, in order.
        grad, result = upstream[1], forward.outputs[1]
        places = take(raw.InvertPermutation(x=tf.argsort(distinct)), groups)
    d_values = take(grad, places)
    if forward.type != "SparseReduceSumSparse":
        chosen = raw.Equal(x=values, y=take(result, places))
        ties = take(_collect(tf.cast(chosen, tf.int32), groups, tf.size(distinct)), groups)
        d_values = tf.where(chosen, d_values / tf.cast(tf.maximum(ties, 1), grad.dtype), 0)
    return None, d_values, None, None


@gradient("SparseDenseCwiseAdd", stock="raises", keeps_tensors=True)
def sparse_dense_add(forward: Forward, grad: tf.Tensor) -> Any:
    """Passes the gradient to the values, and adds it up where the dense operand was read."""
    indices, _, shape, dense = forward.inputs
    dense_shape = tf.shape(dense, tf.int64)
    aligned = tf.pad(dense_shape, [[tf.size(shape) - tf.rank(dense), 0]], constant_values=1)
    d_dense = _collect(grad, _keys(indices, aligned), tf.size(dense, tf.int64))
    return None, grad, None, raw.Reshape(tensor=d_dense, shape=dense_shape)


@gradient("SparseSoftmax", stock="wrong for unordered indices; raises at second order")
def sparse_softmax(forward: Forward, grad: tf.Tensor) -> Any:
    """Takes y (g - Σ g y) over each row, and undoes the sorting that the op does."""
    indices, _, shape = forward.inputs
    ordered, sources = raw.SparseReorder(
        input_indices=indices, input_values=_numbers(grad), input_shape=shape
    )
    distinct, rows = raw.Unique(x=_keys(ordered[:, :-1], shape[:-1]))
    softmax = forward.outputs[0]
    totals = take(_collect(grad * softmax, rows, tf.size(distinct)), rows)
    return None, _collect(softmax * (grad - totals), sources, tf.size(grad)), None


@gradient("SparseToDense", stock="wrong for one shared value, and for indices that are no matrix")
def sparse_to_dense(forward: Forward, grad: tf.Tensor) -> Any:
    """Reads the values' gradients at their indices, and gives the rest to the default."""
    indices, shape, values, _ = forward.inputs
    indices = reshape(tf.cast(indices, tf.int64), -1, tf.size(shape))
    read = take(grad, _keys(indices, tf.cast(shape, tf.int64)))
    d_default = tf.reduce_sum(grad) - raw.Sum(input=read, axis=0) if forward.needs(3) else None
    return None, None, read if values.shape.rank == 1 else unbroadcast(read, values), d_default


@gradient("SparseAddGrad", stock="None", keeps_tensors=True)
def sparse_add_grad(forward: Forward, d_a: tf.Tensor, d_b: tf.Tensor) -> Any:
    """Adds the two upstream gradients as the operands were added."""
    d_sum, a_indices, b_indices, sum_indices = forward.inputs
    # An entry that the sum dropped for being small gets number 0.
    in_a, in_b = raw.SparseAddGrad(
        backprop_val_grad=_numbers(d_sum, 1),
        a_indices=a_indices,
        b_indices=b_indices,
        sum_indices=sum_indices,
    )
    total = _collect(tf.concat([d_a, d_b], 0), tf.concat([in_a, in_b], 0) - 1, tf.size(d_sum))
    return total, None, None, None


@gradient("SparseSliceGrad", stock="raises")
def sparse_slice_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Slices the upstream gradient as the values were sliced."""
    d_slice, indices, start, slice_indices = forward.inputs
    numbers = raw.SparseSliceGrad(
        backprop_val_grad=_numbers(d_slice, 1),
        input_indices=indices,
        input_start=start,
        output_indices=slice_indices,
    )
    return _collect(grad, numbers - 1, tf.size(d_slice)), None, None, None


@gradient("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad", stock="raises")
def fill_empty_rows_grad(forward: Forward, d_values: tf.Tensor, d_default: tf.Tensor) -> Any:
    """Fills the upstream gradients in as the values and the default were."""
    places, d_filled = forward.inputs
    defaults = raw.Fill(dims=tf.shape(d_filled), value=d_default)
    places = reshape(places, -1, 1)
    return None, raw.TensorScatterUpdate(tensor=defaults, indices=places, updates=d_values)
