"""Putting our gradients into TensorFlow's registry, and taking them out again."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from gradients import recording, vectorization
from gradients.registry import Gradient, all_gradients
from tfx_passes._tf_private import forget_forward_mode_traces, swap_gradient_entry
from tfx_passes.errors import UsageError, suggestion

_lock = threading.Lock()
# For each installed op, the entry that ours displaced; None if there was none.
_displaced: dict[str, dict[str, Any] | None] = {}


def install(ops: str | Iterable[str] | None = None) -> None:
    """Use our gradients for the op types ``ops``, or for all that we have, in this process.

    Call it before recording: a tape, or a ``tf.function`` that has been differentiated, keeps
    what it has. Calling it again changes nothing.
    """
    chosen = select(ops)
    with _lock:
        for entry in chosen:
            if entry.op not in _displaced:
                _install(entry)
        vectorization.use_repairs(bool(_displaced))
        forget_forward_mode_traces()


def uninstall(ops: str | Iterable[str] | None = None) -> None:
    """Give ``ops``, or all ops, the gradients back that they had before ``install``."""
    chosen = select(ops)
    with _lock:
        for entry in chosen:
            if entry.op in _displaced:
                swap_gradient_entry(entry.op, _displaced.pop(entry.op))
                if entry.keeps_tensors:
                    swap_gradient_entry(recording.alias_of(entry.op), None)
                    recording.release(entry.op)
        vectorization.use_repairs(bool(_displaced))
        forget_forward_mode_traces()


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """All our gradients, for the time of a block."""
    missing = [op for op in all_gradients() if op not in _displaced]
    install(missing)
    try:
        yield
    finally:
        uninstall(missing)


def select(ops: str | Iterable[str] | None) -> list[Gradient]:
    known = all_gradients()
    names = list(known) if ops is None else [ops] if isinstance(ops, str) else list(ops)
    for name in names:
        if name not in known:
            raise UsageError(f"we have no gradient for {name!r}. {suggestion(str(name), known)}")
    return [known[name] for name in names]


def stock_gradient(op: str) -> Any:
    """The gradient function that ``op`` has without us, or None."""
    with _lock:
        if op in _displaced:
            entry = _displaced[op]
        else:
            swap_gradient_entry(op, entry := swap_gradient_entry(op, None))
    return entry and entry["type"]


def _install(entry: Gradient) -> None:
    displaced = _displaced[entry.op] = swap_gradient_entry(entry.op, None)
    stock = displaced["type"] if displaced else None

    @tf.RegisterGradient(entry.op)
    def _(op: Any, *upstream: Any) -> Any:
        if entry.keeps_tensors and not isinstance(op, tf.Operation):
            raise UsageError(
                f"the tape recorded {entry.op} without the tensors that its gradient needs; call "
                "gradients.install() before the forward pass"
            )
        return entry(op, upstream, stock)

    if entry.keeps_tensors:

        @tf.RegisterGradient(recording.alias_of(entry.op))
        def _(op: Any, *upstream: Any) -> Any:
            op.type = entry.op
            return entry(op, upstream, stock)

        recording.keep(entry.op)
