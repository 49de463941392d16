"""Ragged tensors."""

import numpy as np

from tests.search.recipes import recipe


def _splits(d, count):
    return [0, *sorted(d.randint(0, count) for _ in range(d.randint(0, 3))), count]


@recipe("RaggedRange")
def ragged_range(d):
    rows = d.randint(1, 4)
    return [d.indices([rows], 3), d.indices([rows], 7), d.choice([1, 1, 2, -1])]


@recipe("RaggedGather")
def ragged_gather(d):
    shape = d.sizes(d.rank(1, 3))
    splits = _splits(d, shape[0])
    d.set(OUTPUT_RAGGED_RANK=1)
    values = d.values(shape, dtype=d.attrs["Tvalues"])
    return [[splits], values, d.indices(d.sizes(1), len(splits) - 1)]


@recipe("RaggedTensorToSparse")
def ragged_to_sparse(d):
    shape = d.sizes(d.rank(1, 3))
    return [[_splits(d, shape[0])], d.values(shape)]


@recipe("RaggedTensorToTensor")
def ragged_to_dense(d):
    shape = d.sizes(d.rank(1, 3))
    d.set(row_partition_types=["ROW_SPLITS"])
    wanted = d.choice([-1, -1, [-1, d.randint(1, 4), *shape[1:]]])
    return [wanted, d.values(shape), d.values([]), [_splits(d, shape[0])]]


@recipe("RaggedBincount")
def ragged_counts(d):
    count, size = d.randint(1, 8), d.randint(1, 6)
    weights = d.terms([count]) if d.chance() and not d.attrs["binary_output"] else []
    return [_splits(d, count), d.indices([count], size, [size, 99]), size, weights]


@recipe("RaggedFillEmptyRows")
def ragged_fill(d):
    count, rows = d.randint(1, 6), d.randint(1, 5)
    return [np.sort(d.indices([count], rows)), d.values([count]), rows, d.values([])]
