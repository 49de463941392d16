"""Checking the gradients of a SavedModel's signatures, for ``tfx-passes check-gradients``."""

import logging
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gradients import installation
from gradients.checking.checker import Mode, check, validate
from gradients.checking.report import GradientError
from gradients.checking.subjects import is_differentiable
from tfx_passes.backends.tensorflow.runtime import load
from tfx_passes.checking import draws
from tfx_passes.checking.consumers import Arrays
from tfx_passes.errors import ModelError, UsageError, cause_of, printable, suggestion
from tfx_passes.formats.disk.protos import read_serving_graph
from tfx_passes.rewriting.given import Inputs, feeds_for, read_inputs

progress = logging.getLogger("tfx_passes")
_REJECTIONS = (tf.errors.OpError, ValueError, TypeError)
_WAY_OUT = "give real inputs with --inputs=FILE.npz"


def check_saved_model(
    path: str | os.PathLike[str],
    *,
    inputs: Inputs | None = None,
    signature: str | None = None,
    order: int = 1,
    mode: Mode = "reverse",
    seed: int = 0,
    install: bool = False,
) -> tuple[str, GradientError | None]:
    """Check each signature by its float inputs and trainable variables; return text and failure.

    A signature that none of the ``inputs`` fits gets seeded ones. ``install`` first calls
    ``gradients.install()``. It is a ``UsageError`` if no signature can be checked.
    """
    validate(order, mode, seed)
    given = read_inputs(inputs)
    if install:
        installation.install()
    model = _load(Path(path))
    functions = _select(model.signatures, signature)
    specs = {name: function.structured_input_signature[1] for name, function in functions.items()}
    feeds: dict[str, list[tuple[str, Arrays]]] = {name: [] for name in functions}
    for item in given:
        for name, feed in feeds_for(item, specs).items():
            if cause := _rejection(functions[name], feed):
                raise UsageError(f"signature {name!r} itself rejects {item.label}: {cause}")
            feeds[name].append((item.label, feed))

    lines: list[str] = []
    failures: list[GradientError] = []
    passes = 0
    for name, function in functions.items():
        progress.info("checking the gradients of %r", name)
        calls: list[tuple[str, Any]] = feeds[name] or [("seeded inputs", None)]
        for label, feed in calls:
            try:
                arrays = _draw(function, specs[name], Path(path), seed) if feed is None else feed
                report = check(
                    _of_inputs(function), [_tensors(arrays)], order, mode=mode, seed=seed
                )
                verdict, text = "ok", str(report)
                passes += 1
            except GradientError as error:
                verdict, text = "FAILED", str(error)
                failures.append(error)
            except UsageError as error:
                verdict, text = "not checked", str(error)
            lines += [printable(f"{name!r} on {label}: {verdict}"), textwrap.indent(text, "  ")]
    if not passes and not failures:
        raise UsageError("\n".join(["no signature could be checked", *lines]))
    return "\n".join(lines), next(iter(failures), None)


def _load(path: Path) -> Any:
    read_serving_graph(path)  # For its plain messages.
    try:
        return load(path)
    except Exception as error:
        raise ModelError(f"TensorFlow cannot load {str(path)!r}: {cause_of(error)}") from error


def _select(signatures: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    if name is not None and name not in signatures:
        raise UsageError(f"the model has no signature {name!r}. {suggestion(name, signatures)}")
    if not signatures:
        raise UsageError("the model has no signatures; load it and use gradients.check")
    return {key: signatures[key] for key in sorted(signatures) if name in (None, key)}


def _of_inputs(function: Any) -> Any:
    return lambda inputs: function(**inputs)


def _tensors(feed: Arrays) -> dict[str, tf.Tensor]:
    return {k: tf.constant(v, tf.string if v.dtype == object else None) for k, v in feed.items()}


def _rejection(function: Any, feed: Arrays) -> str | None:
    try:
        function(**_tensors(feed))
    except _REJECTIONS as error:
        return cause_of(error)
    return None


def _draw(function: Any, specs: draws.Specs, path: Path, seed: int) -> Arrays:
    """The first seeded inputs with finite results, since a model does not say what it accepts."""
    for name, spec in specs.items():
        if not draws.can_draw(spec.dtype):
            raise UsageError(f"input {name!r} is a {spec.dtype.name}; {_WAY_OUT}")
    cause = None
    for feed in _candidates(specs, draws.vocabulary(path), seed):
        try:
            outputs = tf.nest.flatten(function(**_tensors(feed)), expand_composites=True)
        except _REJECTIONS as error:
            cause = cause or cause_of(error)
            continue
        floats = [each for each in outputs if each is not None and is_differentiable(each.dtype)]
        if not any(np.isnan(each).any() for each in floats):
            return feed
        cause = "it gives NaN"
    raise UsageError(f"the signature rejects every seeded input ({cause}); {_WAY_OUT}")


def _candidates(specs: draws.Specs, words: Sequence[bytes], seed: int) -> Iterator[Arrays]:
    for style in draws.styles_for(specs):
        yield draws.draw(specs, seed % draws.QUICK_CALLS, style, words)
