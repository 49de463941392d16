"""Sparse matrices in compressed rows. The gradient of one is a matrix with the same entries."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import pullback
from gradients.ops._common import conjugate
from gradients.ops._grids import reshape, take
from gradients.registry import Forward, gradient


def _entries(matrix: tf.Tensor, dtype: tf.DType) -> Any:
    return raw.CSRSparseMatrixToSparseTensor(sparse_matrix=matrix, type=dtype)


def _with_values(entries: Any, values: tf.Tensor) -> tf.Tensor:
    return raw.SparseTensorToCSRSparseMatrix(
        indices=entries.indices, values=values, dense_shape=entries.dense_shape
    )


@gradient("CSRSparseMatrixToDense", stock="raises for unknown sizes")
def csr_to_dense(forward: Forward, grad: tf.Tensor) -> Any:
    """Reads the gradient at the matrix's entries."""
    entries = _entries(forward.inputs[0], grad.dtype)
    return _with_values(entries, raw.GatherNd(params=grad, indices=entries.indices))


@gradient("SparseMatrixMatMul", stock="raises for unknown sizes")
def csr_dense_matmul(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates the product as a sum over the entries, where sizes are unknown."""
    matrix, dense = forward.inputs
    if grad.shape.is_fully_defined() and dense.shape.is_fully_defined():
        return forward.stock(grad)
    entries = _entries(matrix, grad.dtype)

    def batched(x: tf.Tensor, transpose: bool, conjugated: bool) -> tf.Tensor:
        shape = tf.shape(x)
        x = reshape(x, raw.Prod(input=shape[:-2], axis=0), shape[-2], shape[-1])
        x = raw.Transpose(x=x, perm=[0, 2, 1]) if transpose else x
        return conjugate(x) if conjugated else x

    grad = batched(grad, forward.attr("transpose_output"), forward.attr("conjugate_output"))
    indices = tf.pad(tf.cast(entries.indices, tf.int32), [[0, 0], [1, 0]])[:, -3:]
    batch, rows, columns = raw.Unpack(value=indices, num=3, axis=1)
    if forward.attr("transpose_a") or forward.attr("adjoint_a"):
        rows, columns = columns, rows

    def terms(values: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
        adjoint = forward.attr("adjoint_b")
        dense = batched(dense, adjoint or forward.attr("transpose_b"), adjoint)
        values = conjugate(values) if forward.attr("adjoint_a") else values
        return values[:, None] * raw.GatherNd(params=dense, indices=tf.stack([batch, columns], 1))

    d_terms = raw.GatherNd(params=grad, indices=tf.stack([batch, rows], 1))
    d_values, d_dense = pullback(terms, [entries.values, dense], d_terms)
    return _with_values(entries, d_values), d_dense


@gradient("SparseMatrixSparseMatMul", stock="raises for the eager results of raw ops")
def csr_matmul(forward: Forward, grad: tf.Tensor) -> Any:
    """Takes g bᴴ and aᴴ g at the entries of a and of b."""
    dtype = forward.attr("type")

    def turned(matrix: tf.Tensor, name: str) -> tf.Tensor:
        adjoint = forward.attr(f"adjoint_{name}")
        if not (adjoint or forward.attr(f"transpose_{name}")):
            return matrix
        return raw.SparseMatrixTranspose(input=matrix, conjugate=adjoint, type=dtype)

    a, b = forward.inputs
    d_a = raw.SparseMatrixSparseMatMul(a=grad, b=turned(b, "b"), adjoint_b=True, type=dtype)
    d_b = raw.SparseMatrixSparseMatMul(a=turned(a, "a"), b=grad, adjoint_a=True, type=dtype)
    return _restrict(turned(d_a, "a"), a, dtype), _restrict(turned(d_b, "b"), b, dtype)


def _restrict(matrix: tf.Tensor, pattern: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """``matrix`` with exactly the entries of ``pattern``."""
    found, wanted = _entries(matrix, dtype), _entries(pattern, dtype)
    strides = tf.math.cumprod(wanted.dense_shape, exclusive=True, reverse=True)
    keys, wanted_keys = (raw.Sum(input=x.indices * strides, axis=1) for x in (found, wanted))
    places = tf.searchsorted(keys, wanted_keys)
    present = raw.Equal(x=take(tf.pad(keys, [[0, 1]], constant_values=-1), places), y=wanted_keys)
    return _with_values(wanted, tf.where(present, take(tf.pad(found.values, [[0, 1]]), places), 0))
