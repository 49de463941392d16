"""Sparse tensors and sets. Their coordinates are the same in each feed."""

import math

import numpy as np

from tests.search.recipes import recipe


def _indices(d, shape, is_sorted=True):
    count = 0 if d.is_empty else d.randint(1, min(math.prod(shape), 7))
    positions = np.array(d.sample(range(math.prod(shape)), count), int)
    return np.stack(np.unravel_index(np.sort(positions) if is_sorted else positions, shape), -1)


def _sparse(d, shape, values=None, is_sorted=True):
    indices = _indices(d, shape, is_sorted)
    return [indices, (values or d.values)([len(indices)]), shape]


def _shape(d, low=1):
    return d.sizes(d.randint(low, 3))


@recipe("SparseFillEmptyRows")
def fill_rows(d):
    count = d.choice([3, 4])
    d.view = lambda results: results[:count]
    return [*_sparse(d, d.sizes(2)), d.values([])]


@recipe("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad")
def fill_rows_backward(d):
    count = d.randint(1, 6)
    return [d.rng.permutation(count)[: d.randint(1, count)], d.terms([count])]


@recipe("SparseReshape")
def reshape(d):
    shape = _shape(d)
    return [_indices(d, shape), shape, d.choice([[-1], shape[::-1], [shape[0], -1]])]


@recipe("SparseReorder")
def reorder(d):
    return _sparse(d, _shape(d), is_sorted=False)


@recipe("SparseSoftmax")
def softmax(d):
    return _sparse(d, _shape(d, 2), d.plain)


@recipe("SparseTensorDenseMatMul")
def product(d):
    shape, width = d.sizes(2), d.randint(1, 3)
    dense = [shape[0 if d.attrs["adjoint_a"] else 1], width]
    return [
        *_sparse(d, shape, d.terms, False),
        d.terms(dense[:: -1 if d.attrs["adjoint_b"] else 1]),
    ]


@recipe("SparseTensorDenseAdd SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def with_dense(d):
    dense = shape = _shape(d)
    if "Cwise" in d.op:
        dense = [d.choice([size, size, 1]) for size in shape[d.randrange(len(shape)) :]]
    return [*_sparse(d, shape, d.terms), d.plain(dense, 1) if "Div" in d.op else d.terms(dense)]


@recipe("SparseAdd SparseSparseMaximum SparseSparseMinimum")
def of_two(d):
    shape = _shape(d)
    d.set(Treal=d.T.real_dtype)
    operands = [*_sparse(d, shape, d.plain), *_sparse(d, shape, d.plain)]
    return operands + [d.choice([0, 0, 2])] * (d.op == "SparseAdd")


@recipe("SparseAddGrad")
def add_backward(d):
    shape = _shape(d)
    a, b = _indices(d, shape), _indices(d, shape)
    both = np.unique(np.concatenate([a, b]), axis=0)[d.chance(0.3) :]
    return [d.values([len(both)]), a, b, both]


@recipe("SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse")
def reduce(d):
    shape = _shape(d)
    values = d.terms if "Sum" in d.op else d.ordered
    return [*_sparse(d, shape, values, d.chance()), d.axes(shape) or [0]]


@recipe("SparseConcat")
def concat(d):
    shape = _shape(d)
    d.set(concat_dim=d.axis(shape))
    parts = []
    for _ in range(d.randint(2, 3)):
        shape[d.attrs["concat_dim"]] = d.randint(1, 3)
        parts.append(_sparse(d, list(shape)))
    return list(zip(*parts, strict=True))


@recipe("SparseSlice SparseSliceGrad")
def slice_of(d):
    indices, values, shape = _sparse(d, _shape(d))
    start, size = ([d.randint(low, length) for length in shape] for low in (0, 1))
    if d.op == "SparseSlice":
        return [indices, values, shape, start, size]
    taken = indices[((indices >= start) & (indices - start < size)).all(1)] - start
    return [d.values([len(taken)]), indices, start, taken]


@recipe("SparseSplit")
def split(d):
    shape = _shape(d)
    axis = d.axis(shape)
    d.set(num_split=d.randint(1, min(shape[axis], 3)))
    return [axis, *_sparse(d, shape)]


@recipe("SparseBincount SparseCountSparseOutput")
def count(d):
    size, shape = d.randint(1, 6), d.sizes(d.randint(1, 2))
    indices, ids, _ = _sparse(d, shape, lambda count: d.indices(count, size + 2))
    weights = d.plain(ids.shape, 1) if d.chance() and not d.attrs["binary_output"] else []
    if d.op == "SparseBincount":
        return [indices, ids, shape, size, weights]
    d.set(minlength=d.choice([-1, 4]), maxlength=d.choice([-1, size + 3]))
    return [indices, ids, shape, weights]


@recipe("SetSize DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation")
def sets(d):
    d.set(set_operation=d.choice(["union", "intersection", "a-b", "b-a"]))
    rows, operands = d.sizes(d.randint(1, 2)), []
    for kind in d.op.removesuffix("SetOperation").split("To"):
        shape = [*rows, d.randint(1, 4)]
        operands += [d.plain(shape)] if kind == "Dense" else _sparse(d, shape, d.plain)
    return operands


@recipe("EditDistance")
def edit_distance(d):
    batch = d.randint(1, 3)
    return [
        x
        for _ in range(2)
        for x in _sparse(d, [batch, d.randint(1, 6)], lambda n: d.plain(n, 0, 2))
    ]


@recipe("CTCLoss")
def ctc_loss(d):
    steps, batch, classes = d.randint(4, 9), d.randint(1, 3), d.randint(2, 4)
    d.set(preprocess_collapse_repeated=d.chance(0.1), ctc_merge_repeated=d.chance(0.9))
    indices = np.array([[row, n] for row in range(batch) for n in range(d.randint(1, 3))])
    labels, lengths = d.indices([len(indices)], classes - 1), d.rng.integers(3, steps + 1, batch)
    d.adds_up = True
    return [d.plain([steps, batch, classes]), indices, labels, lengths]
