"""Reductions, scans, searches and segments."""

import numpy as np
import tensorflow as tf

from tests.search.recipes import recipe


@recipe("Sum Prod Mean EuclideanNorm")
def total(d):
    shape = d.shape()
    limit = 1.5 if d.op == "Prod" else 4
    if d.op == "EuclideanNorm" or (d.op == "Mean" and d.T.size < 4):
        x = d.terms(shape) if d.T.is_floating else d.plain(shape, -2, 2)
    else:
        x = d.terms(shape, -limit, limit, limits=d.op != "Mean")
    return [x, d.axis(shape) if shape and d.chance(0.3) else d.axes(shape)]


@recipe("Max Min All Any")
def extreme(d):
    shape = d.shape()
    return [d.values(shape), d.axis(shape) if shape and d.chance(0.3) else d.axes(shape)]


@recipe("L2Loss")
def squares(d):
    return [d.terms(d.shape())]


@recipe("ArgMax ArgMin")
def position(d):
    shape = d.shape(1, 7)
    d.set(Tidx=d.choice([tf.int32, tf.int64]))  # Of an int16, the shape function reads too much.
    return [d.ordered(shape), d.axis(shape)]


@recipe("Cumsum Cumprod CumulativeLogsumexp")
def scan(d):
    shape = d.shape(1)
    # The kernel for logarithms takes a maximum, which passes over NaN.
    return [d.terms(shape, -1.5, 1.5, nan="Log" not in d.op), d.axis(shape)]


@recipe("Softmax LogSoftmax")
def softmax(d):
    return [d.values(d.shape(1))]


@recipe("SoftmaxCrossEntropyWithLogits")
def cross_entropy(d):
    shape = d.shape(2, 2)
    labels = d.plain(shape, 0, 1) + 1e-3  # TensorFlow's gradient takes them to add up to 1.
    return [d.terms(shape), labels / labels.sum(1, keepdims=True)]


@recipe("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(d):
    shape = d.shape(2, 2)
    return [d.terms(shape), d.indices(shape[:1], shape[1])]


@recipe("TopKV2")
def top(d):
    shape = d.shape(1)
    if not d.attrs["sorted"]:
        d.view = lambda results: [tf.reduce_min(results[0], -1)]
    return [d.ordered(shape), d.randint(min(1, shape[-1]), shape[-1])]


@recipe("NthElement")
def nth(d):
    shape = d.shape(1)
    return [d.ordered(shape), d.randrange(max(shape[-1], 1))]


@recipe("ApproxTopK")
def roughly_top(d):
    shape = d.sizes(d.rank(1, 4))
    axis = d.randrange(len(shape))
    d.set(k=d.randint(1, shape[axis]), reduction_dimension=axis, aggregate_to_topk=True)
    return [d.rng.permutation(np.prod(shape)).reshape(shape) % 256 / 4]


@recipe("InTopK InTopKV2")
def among_top(d):
    shape = d.shape(2, 2)
    targets = d.indices(shape[:1], shape[1], [0, 0, 0, -1, shape[1]])
    d.set(k=d.randint(0, shape[1] + 1))
    return [d.values(shape, dtype=tf.float32), targets, *[d.attrs["k"]] * d.op.endswith("V2")]


@recipe("LowerBound UpperBound")
def search(d):
    rows, length = d.shape(2, 2)
    table = d.ordered([rows, length])
    return [np.sort(table, 1), d.ordered([rows, d.randint(1, 6)])]


@recipe("InvertPermutation")
def permutation(d):
    return [d.rng.permutation(d.shape(1, 1)[0])]


@recipe("Where")
def where(d):
    return [d.values(d.shape(), -1, 1)]


@recipe("Unique UniqueWithCounts")
def unique(d):
    values = d.ordered(d.shape(1, 1))
    # Only its kernels for short floats tell -0 from 0.
    return [values + 0 if d.T.is_floating and d.T.size == 2 else values]


@recipe("UniqueV2 UniqueWithCountsV2")
def unique_rows(d):
    shape = d.shape(1, 3)
    return [
        d.plain(shape, 1, 2).round() if d.T.is_floating else d.plain(shape, 1, 2),
        [d.axis(shape)],
    ]


@recipe("ListDiff")
def difference(d):
    operands = d.ordered(d.shape(1, 1)), d.ordered(d.sizes(1))
    return [x + 0 if d.T.is_floating and d.T.size == 2 else x for x in operands]  # As for Unique.


@recipe("Bincount DenseBincount")
def bincount(d):
    shape, size = d.shape(1, 1 + (d.op == "DenseBincount")), d.randint(1, 6)
    is_weighted = d.chance() and not d.attrs.get("binary_output")
    return [d.indices(shape, size, [size, 99]), size, d.terms(shape) if is_weighted else []]


@recipe("HistogramFixedWidth")
def histogram(d):
    low, high = d.choice([(0, 1), (-2, 3), (0, 10), (-3, 4)])
    x = d.ordered(d.shape())
    if d.T.is_floating and d.chance():  # On the edges of the bins.
        x = np.asarray(low + (high - low) * d.indices(x.shape, 101) / 100)
    return [x, [low, high], d.choice([1, 3, 7, 10, 100])]


def _segment_data(d, shape):
    if d.op.endswith(("Max", "Min")):
        return d.ordered(shape)
    return d.terms(shape, -2, 2, limits="Mean" not in d.op)


def _sorted_ids(d, count):
    """The last id is the same in each feed, since it is the size of the result."""
    last = d.randint(0, 4)
    return np.append(np.sort(d.indices([max(count - 1, 0)], last + 1)), last)[:count], last


@recipe("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd")
def segments(d):
    shape = d.shape(1, 6)
    return [_segment_data(d, shape), _sorted_ids(d, shape[0])[0]]


@recipe("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd")
def unsorted_segments(d):
    shape, count = d.shape(1, 7), d.randint(1, 5)
    ids = d.indices(shape[: d.choice([1, 1, 2, len(shape)])], count, [0, -1])
    return [_segment_data(d, shape), ids, count]


@recipe(
    *(
        f"SparseSegment{kind}{tail}"
        for kind in ("Sum", "Mean", "SqrtN")
        for tail in ("", "WithNumSegments")
    )
)
def sparse_segments(d):
    shape, count = d.shape(1, 6), d.randint(1, 6)
    ids, last = _sorted_ids(d, count)
    total = [last + d.randint(1, 2)] * d.op.endswith("Segments")
    return [_segment_data(d, shape), d.indices([count], shape[0]), ids, *total]


@recipe(
    *(f"SparseSegment{kind}Grad{tail}" for kind in ("Sum", "Mean", "SqrtN") for tail in ("", "V2"))
)
def sparse_segments_backward(d):
    (rows, *inner), count = d.sizes(d.rank(1, 4)), d.randint(1, 6)
    ids, last = _sorted_ids(d, count)
    return [d.terms([last + 1, *inner]), d.indices([count], rows), ids, rows]


@recipe("CTCGreedyDecoder")
def greedy_decoder(d):
    steps, batch, classes = d.randint(1, 6), d.randint(1, 3), d.randint(2, 4)
    d.set(blank_index=d.choice([-1, -1, 0, 1, -2]))
    d.adds_up = True
    return [d.plain([steps, batch, classes]), d.indices([batch], steps + 1)]
