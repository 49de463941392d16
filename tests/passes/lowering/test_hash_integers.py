import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import both_endings, opened
from tfx_passes import testing

# Of every length that the digits can have, with and without a sign.
POWERS = [10**n + step for n in range(19) for step in (-1, 0, 7)]
NUMBERS = np.int64([*POWERS, *np.negative(POWERS), 2**63 - 1, -(2**63)])


@pytest.mark.parametrize("buckets", [1, 1000, 2**63 - 1])
def test_the_buckets_are_the_same(buckets):
    def hashed(ids):
        text = tf.as_string(ids)
        strong = tf.strings.to_hash_bucket_strong(text, buckets, [2**62, 137])
        return tf.strings.to_hash_bucket_fast(text, buckets), strong

    outcome = testing.assert_fires("hash-integers", hashed, (NUMBERS,))
    assert not [op for op in outcome.ops if "String" in op]


def test_padded_digits_are_declined():
    def hashed(ids):
        return tf.strings.to_hash_bucket_fast(tf.as_string(ids, width=4, fill="0"), 10)

    testing.assert_declines("hash-integers", hashed, ([1, 2],), reason="plain digits")


@both_endings
def test_keras_hashing_converts_whole(tmp_path, ending):
    ids = keras.Input([1], dtype="int64", name="ids")
    layers = {"plain": keras.layers.Hashing(997), "salted": keras.layers.Hashing(997, salt=5)}
    model = keras.Model(ids, {name: layer(ids) for name, layer in layers.items()})
    tfx_passes.convert(model, file := tmp_path / f"m{ending}", check=False)
    assert list(tmp_path.iterdir()) == [file]
    found = opened(file)(ids=NUMBERS[:, None])
    for name, layer in layers.items():
        np.testing.assert_array_equal(found[name], layer(NUMBERS[:, None]))
