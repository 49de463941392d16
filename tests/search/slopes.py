"""A lowering beside the kernel of its op, both in TensorFlow: values and gradients."""

import dataclasses

import numpy as np
import tensorflow as tf

import gradients
import tfx_passes
from tests.search import trial
from tests.search.case import as_tensors
from tests.support import normal

_KINKED_AT_TIES = {"RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", "SparseToDense"}


def compare(case, **pipeline):
    """The verdict on ``case`` after this pipeline, or None if it lowers nothing."""
    reports = []
    original = _traced(case)
    try:
        rewritten = tfx_passes.rewrite(original, on_report=reports.append, **pipeline)
        rewritten.get_concrete_function()
        if not any(
            entry.changed for entry in reports[0].passes if entry.name.startswith("lower-ops")
        ):
            return None
        for feed, expected in zip(case.feeds, case.expected, strict=True):
            tensors = as_tensors(feed, case.specs)
            if problem := _difference(case, rewritten, tensors, expected, feed is case.feeds[0]):
                return f"{trial.WRONG}: {problem}"
    except tfx_passes.RefusedError as error:
        return f"{trial.REFUSED}: {error}"
    except Exception as error:  # noqa: BLE001 - Any other is a fault.
        if case.needs_xla and isinstance(error, tf.errors.OpError):
            return None  # A form is left that TensorFlow cannot run on a CPU.
        word = trial.FAILS_ON_EMPTY if case.has_empty else trial.FAILS
        return f"{word}: {' '.join(str(error).split())[-300:]}"
    return trial.OK


def _traced(case):
    """A new trace each time, since a function keeps the first gradient that it was given."""
    return tf.function(lambda *x: case.function(*x), case.specs, autograph=False)


def _difference(case, rewritten, tensors, expected, is_ordinary):
    # Huge operands and results have slopes that float32 cannot hold, or only with few digits.
    arrays = [*(np.asarray(x) for x in tensors), *expected]
    is_smooth = all(np.all(np.abs(a) < 1e5) for a in arrays if a.dtype.kind == "f")
    is_smooth &= is_ordinary or case.op not in _KINKED_AT_TIES
    # For an empty operand, some of TensorFlow's gradients are left unset.
    references = _references(case, tensors) if is_smooth and not case.has_empty else []
    results, slopes = _slopes(rewritten, tensors) if references else (rewritten(*tensors), None)
    for slot, (got, want) in enumerate(zip(results, expected, strict=True)):
        if problem := case.difference(np.array(got.numpy(), want.dtype), want):
            return f"result {slot} has {problem}"
    judge = dataclasses.replace(case, adds_up=True, op=None)
    problems = [_slope_difference(judge, slopes, reference, tensors) for reference in references]
    return problems[0] if problems and all(problems) else None


def _references(case, tensors):
    """TensorFlow's gradients and this project's; where the former are wrong, either will do."""
    if case.needs_xla or not any(x.dtype in (tf.float32, tf.float64) for x in tensors):
        return []
    found = []
    for prepare in (lambda: None, gradients.install):
        try:
            prepare()
            found.append(_slopes(_traced(case), tensors)[1])
        except Exception:  # noqa: BLE001 - The op has no gradient in this form.
            if not found:
                break
        finally:
            gradients.uninstall()
    return found if found and any(slope is not None for slope in found[0]) else []


def _slopes(function, tensors):
    sources = [x for x in tensors if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        results = function(*tensors)
    floats = [y for y in results if y.dtype.is_floating]
    weights = [tf.cast(normal(*y.shape), y.dtype) for y in floats]
    slopes = tape.gradient(floats, sources, weights) if floats else []
    return results, [
        slope if slope is None else tf.convert_to_tensor(slope).numpy() for slope in slopes
    ]


def _slope_difference(judge, slopes, reference, tensors):
    """Only where the reference has a finite gradient."""
    sources = [x.numpy() for x in tensors if x.dtype.is_floating]
    for got, want, x in zip(slopes, reference, sources, strict=False):
        if want is None:
            continue
        got = np.zeros_like(want) if got is None else got
        is_finite = np.isfinite(want)
        if got.shape != want.shape:
            return f"a gradient has the shape {got.shape}, not {want.shape}"
        if problem := judge.difference(got[is_finite], want[is_finite]):
            is_off = is_finite & ~np.isclose(got, want, 1e-4, 4e-5)
            return f"a gradient has {problem} from {x[is_off][:3]}"
    return None
