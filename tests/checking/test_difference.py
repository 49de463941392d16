import numpy as np
import pytest
import tensorflow as tf

from tfx_passes.checking.difference import difference, has_values

nan, inf = np.nan, np.inf


def between(want, got, dtype=np.float32, **options):
    return difference([np.array(want, dtype)], [np.array(got, dtype)], **options)


@pytest.mark.parametrize(
    ("want", "got"),
    [
        ([1, 2], [1.00001, 2]),
        ([nan, inf, -inf, 0], [nan, inf, -inf, -0.0]),
        ([80, 0], [80, 1e-4]),  # What is left when large terms cancel.
        ([], []),
    ],
)
def test_rounding_is_tolerated(want, got):
    assert between(want, got).problem is None


@pytest.mark.parametrize(
    ("want", "got", "error"),
    [
        ([1, 2], [1, 2.001], 0.001),
        ([1, 2], [1, nan], inf),
        ([1, nan], [1, 2], inf),
        ([1, inf], [1, -inf], inf),
        ([1, inf], [1, 3e38], inf),
        ([-1e9, 0.5], [-1e9, 0.51], 0.01),
        ([2e-6, 4e-6], [2e-6, 2e-6], 2e-6),
    ],
)
def test_a_wrong_number_is_found_and_located(want, got, error):
    found = between(want, got)
    assert "1 of 2 values; at [1]" in found.problem
    assert found.largest_error == pytest.approx(error, rel=1e-3)


def test_the_tolerance_follows_the_dtype_unless_it_is_given():
    assert between([1], [1.002], np.float16).problem is None
    assert between([1], [1.01], tf.bfloat16.as_numpy_dtype).problem is None
    assert between([1], [1.5], tf.bfloat16.as_numpy_dtype).problem
    assert between([1], [1.002], np.float16, tolerance=1e-4).problem
    assert between([1], [1.002], tolerance=0.01).problem is None
    assert between([1], [1.0000001], tolerance=0).problem


def test_other_types_must_be_equal():
    assert between([2**62], [2**62 + 1], np.int64).largest_error == 1
    assert between([0], [255], np.uint8).largest_error == 255
    assert between(True, False, bool).problem == "is False, not True"
    assert "it is b'c\\n', not b'b'" in between([b"a", b"b"], [b"a", b"c\n"], object).problem
    assert between([b"a"], [b"a"], object).problem is None
    assert between([1j], [-1j], np.complex64).largest_error == 2


def test_dtypes_and_shapes_are_not_broadcast():
    one = np.ones(1, np.int32)
    assert difference([one], [one.astype(np.int64)]).problem == "is int64, not int32"
    assert difference([one], [one.astype(np.int64)], any_integer_width=True).problem is None
    assert difference([one], [one.astype(np.float32)], any_integer_width=True).problem
    assert difference([one], [one.reshape(())]).problem == "has shape [], not [1]"


def test_the_first_wrong_call_is_named_and_the_error_covers_all():
    found = difference([np.zeros(())] * 3, [np.array(0.0), np.array(1.0), np.array(5.0)])
    assert (found.call, found.largest_error) == (1, 5)


def test_empty_and_nan_outputs_have_no_values():
    assert not has_values(np.zeros((2, 0), np.int32))
    assert not has_values(np.array([nan, nan]))
    assert has_values(np.array([nan, 0]))
