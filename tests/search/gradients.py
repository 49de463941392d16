"""Each op's gradient beside finite differences: to second order, in reverse and forward mode."""

import functools

import tensorflow as tf

import gradients
from gradients.installation import installed
from tests.search.calls_without_recipe import CALLS
from tests.search.case import as_tensors
from tests.search.ops import dtypes_of, op_case

_TRIES = 30


def verdict_on(journal, op):
    """A fault, "ok", or None if no case has a float result that can be compared."""
    crash = f"{op}: crashes or hangs"
    if op in CALLS:
        return journal.step(op, lambda: _check(*CALLS[op], op), crash)
    kinds = [d for d in (tf.float64, tf.float32, tf.complex128, tf.complex64) if d in dtypes_of(op)]
    for seed in range(0, 2 * _TRIES if kinds else 0, 2):
        case = op_case(op, seed, kinds[0], allows_empty=False)
        if journal.passes(f"valid {seed}", case.is_valid) and _is_usable(case):
            arguments = as_tensors(case.feeds[0], case.specs)
            verdict = journal.step(
                str(seed), functools.partial(_check, case.function, arguments, case.text), crash
            )
            if verdict:
                return verdict
    return None


def _is_usable(case):
    has_floats = all(
        any(a.dtype.kind == "f" and a.size for a in side[0]) for side in (case.feeds, case.expected)
    )
    is_finite = all(
        tf.reduce_all(tf.math.is_finite(y)) for y in case.expected[0] if y.dtype.kind == "f"
    )
    return has_floats and is_finite and not case.needs_xla


def _check(function, arguments, text):
    try:
        with installed():
            gradients.check(function, arguments, order=2, mode="both")
    except Exception as error:  # noqa: BLE001 - A gradient function may raise anything.
        if "nothing could be compared" in str(error):
            return None
        return f"{text}: {' '.join(str(error).split())}"
    return "ok"
