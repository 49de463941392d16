import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from tests.gradients.support import assert_gradients, normal

pytestmark = pytest.mark.usefixtures("installed")


@pytest.mark.parametrize(
    ("indices", "shape"),
    [([[1], [1], [0]], (3, 2)), ([[[0, 1], [2, 0]], [[0, 1], [0, 1]]], (2, 2)), ([[1]], (1, 2))],
)
def test_an_overwritten_update_has_no_gradient(indices, shape):
    def update(x, updates):
        return tf.tensor_scatter_nd_update(x, indices, updates)

    assert_gradients(
        update, normal(3, 2), normal(*shape, seed=1), order=2, modes=("unknown_rank", "xla")
    )


SKIPPING = {"indices": [[1], [7]], "bad_indices_policy": "IGNORE"}


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: raw.GatherNd(params=x, **SKIPPING),
        lambda x: raw.ScatterNd(updates=x, shape=[3, 3], **SKIPPING),
        lambda x: raw.TensorScatterAdd(tensor=x, updates=x * x, **SKIPPING),
        lambda x: raw.TensorScatterSub(tensor=x, updates=x * x, **SKIPPING),
        lambda x: raw.TensorScatterUpdate(tensor=x, updates=x * x, **SKIPPING),
    ],
)
def test_ignored_indices(fn):
    assert_gradients(fn, normal(2, 3), order=2)


@pytest.mark.parametrize("op", [raw.DynamicStitch, raw.ParallelDynamicStitch])
def test_stitching(op):
    # Only DynamicStitch promises that the last of the repeated rows wins.
    indices = [[[0, 2]], 1, [3, 2, 2] if op is raw.DynamicStitch else [3, 4, 5]]
    data = normal(1, 2, 3), normal(3), normal(3, 3)
    assert_gradients(
        lambda *xs: op(indices=indices, data=xs), *data, order=2, modes=("forward", "unknown_sizes")
    )
