import numpy as np
import pytest
import tensorflow as tf

from tfx_passes import testing

VALUES, SPLITS = np.arange(14, dtype=np.float32).reshape(7, 2), np.int64([0, 1, 1, 4, 7])
SIGNATURE = [tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.int64)]


def mapped(step, nested=False, **options):
    def function(values, splits):
        rows = tf.RaggedTensor.from_row_splits(values, splits)
        if nested:
            outer = tf.minimum(np.int64([0, 1, 1, 9]), rows.nrows())
            rows = tf.RaggedTensor.from_row_splits(rows, outer)
        return tf.nest.flatten(tf.map_fn(step, rows, **options), expand_composites=True)

    return function


@pytest.mark.parametrize(
    "function",
    [
        mapped(lambda row: tf.cumsum(row)[1:]),
        mapped(tf.reduce_sum, fn_output_signature=tf.float32),
        mapped(lambda rows: rows * 2, nested=True),
    ],
    ids=["rows", "sums", "nested"],
)
def test_no_variant_is_left(function):
    calls = (VALUES, SPLITS), (VALUES[:0], [0, 0])
    passes = "inline,prune,unpack-ragged-rows,prune"
    outcome = testing.assert_fires(passes, function, *calls, signature=SIGNATURE)
    assert not [op for op in outcome.ops if "Variant" in op]


def test_rows_of_unknown_width_are_declined():
    def function(sizes):
        spec = tf.RaggedTensorSpec([None, None], ragged_rank=0)
        return tf.map_fn(lambda n: tf.ones([n, sizes[0]]), sizes, fn_output_signature=spec).values

    testing.assert_declines("unpack-ragged-rows", function, ([2, 3],), reason="tf.ensure_shape")
