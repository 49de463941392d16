import re

import numpy as np
import pytest
import tensorflow as tf

from tests.support import f32, i32
from tfx_passes import UsageError
from tfx_passes.rewriting.given import feeds_for, read_inputs

SIGNATURES = {
    "rows": {"x": f32(None, 2)},
    "vector": {"x": f32(None)},
    "lookup": {"ids": i32(None), "word": tf.TensorSpec([], tf.string)},
}


def feeds(inputs):
    (given,) = read_inputs(inputs)
    return feeds_for(given, SIGNATURES)


def test_arrays_go_to_the_signatures_that_they_fit_in_their_types(tmp_path):
    np.savez(tmp_path / "call.npz", ids=[1, 2], word="é")
    (feed,) = feeds(tmp_path / "call.npz").values()
    assert (feed["ids"].dtype, feed["word"].item()) == (np.int32, "é".encode())
    assert list(feeds([{"x": [[0.1, 2]]}])) == ["rows"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"y": [1]}, "has the arrays ['y'], but 'rows' takes ['x']"),
        ({"x": [[1.0, 2, 3]]}, "'x' is float64[1,3], not float32[?,2]"),
        ({"x": ["1"]}, "does not fit"),
        ({"ids": [0.5], "word": "a"}, "'ids' is float64[1], not int32[?]"),
        ({"ids": [2**40], "word": "a"}, "'ids' is int64[1], not int32[?]"),
        ({"ids": [1], "word": 1}, "not string[]"),
        (np.ones(2), "not ndarray"),
    ],
)
def test_arrays_that_fit_nothing(inputs, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        feeds(inputs)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    with pytest.raises(UsageError, match="fixed-width strings"):
        read_inputs(tmp_path / "objects.npz")


def test_a_damaged_member(tmp_path):
    file = tmp_path / "call.npz"
    np.savez(file, x=np.zeros(100))
    file.write_bytes(file.read_bytes().replace(bytes(64), b"\1" * 64))
    with pytest.raises(UsageError, match="cannot read the inputs"):
        read_inputs(file)
