"""Applying passes to every ``tf.function`` as it is traced."""

import contextlib
import contextvars
import copy
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from gradients.differentiation.tapes import noted_gradients, take_gradients_again
from tfx_passes._tf_private import function_attrs, replace_body, trace_callbacks
from tfx_passes.errors import UsageError
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.ir import Module
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.idle import IdlePasses
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.passes import Pass, Passes
from tfx_passes.rewriting.report import PassReport, Report

__all__ = ["install", "rewriting", "uninstall"]

# TensorFlow has no supported hook, so this relies on internals that were tested in these releases.
_SUPPORTED_RELEASES = ("2.18", "2.19", "2.20", "2.21", "2.22")
# What TensorFlow traces for its own ends: checkpoints, first values of variables and forward mode.
_OWN_FUNCTIONS = re.compile(
    r"(_traced|tf_function)_(save|restore)|initialize_variables|_jvp_\w+_shapes"
)


@dataclass(frozen=True)
class _Hook:
    manager: PassManager
    on_report: Callable[[Report], None] | None
    idle: IdlePasses

    @property
    def early_passes(self) -> list[Pass]:
        return [step for step in self.manager.passes if step.precedes_gradients]


_stock_gradient = tf.GradientTape.gradient
_scoped: contextvars.ContextVar[tuple[_Hook, ...]] = contextvars.ContextVar("scoped", default=())
_is_busy = contextvars.ContextVar("is_busy", default=False)
_installed: _Hook | None = None
_lock = threading.RLock()
_listeners = 0


@contextlib.contextmanager
def rewriting(
    passes: Passes | None = None,
    target: str | None = None,
    capacity: int | None = None,
    *,
    on_report: Callable[[Report], None] | None = None,
) -> Iterator[None]:
    """Run the passes on each ``tf.function`` that this thread traces inside the block.

    Those traces stay rewritten, and earlier ones stay as they are. In nested blocks the innermost
    passes run first. ``on_report`` is called with the report of each trace.
    """
    hook = _new_hook(passes, target, capacity, on_report)
    token = _scoped.set((hook, *_scoped.get()))
    _listen(+1)
    try:
        yield
    finally:
        _listen(-1)
        _scoped.reset(token)
    hook.idle.warn()


def install(
    passes: Passes | None = None,
    target: str | None = None,
    capacity: int | None = None,
    *,
    on_report: Callable[[Report], None] | None = None,
) -> None:
    """Like ``rewriting``, for all threads and until ``uninstall``. It replaces an earlier call."""
    _set_installed(_new_hook(passes, target, capacity, on_report))


def uninstall() -> None:
    """Undo ``install``. What has been traced since then stays rewritten."""
    _set_installed(None)


def _new_hook(
    passes: Passes | None,
    target: str | None,
    capacity: int | None,
    on_report: Callable[[Report], None] | None,
) -> _Hook:
    if ".".join(tf.__version__.split(".")[:2]) not in _SUPPORTED_RELEASES:
        raise UsageError(
            f"hooks need TensorFlow {_SUPPORTED_RELEASES[0]} to {_SUPPORTED_RELEASES[-1]}, "
            "but this is "
            f"{tf.__version__}; wrap the function with tfx_passes.rewrite instead"
        )
    manager = PassManager(Options(passes, target, capacity))
    return _Hook(manager, on_report, IdlePasses(manager.passes))


def _set_installed(hook: _Hook | None) -> None:
    global _installed
    with _lock:
        _listen((hook is not None) - (_installed is not None))
        earlier, _installed = _installed, hook
    if earlier:
        earlier.idle.warn()


def _listen(change: int) -> None:
    """Keep the callback registered for just as long as some hook is active."""
    global _listeners
    with _lock:
        before, _listeners = _listeners, _listeners + change
        if _listeners and not before:
            trace_callbacks().append(_on_trace)
            tf.GradientTape.gradient = _gradient
        elif before and not _listeners:
            trace_callbacks().remove(_on_trace)
            tf.GradientTape.gradient = _stock_gradient


def _active_hooks() -> list[_Hook]:
    return [] if _is_busy.get() else [hook for hook in (*_scoped.get(), _installed) if hook]


@tf.autograph.experimental.do_not_convert
def _gradient(tape: Any, *args: Any, **options: Any) -> Any:
    if tf.inside_function() and any(hook.early_passes for hook in _active_hooks()):
        return noted_gradients(_stock_gradient, tape, *args, **options)
    return _stock_gradient(tape, *args, **options)


def _on_trace(concrete: Any) -> None:
    hooks, is_own = _active_hooks(), _OWN_FUNCTIONS.fullmatch(concrete.graph.name)
    if not hooks or is_own or "_tf_data_function" in function_attrs(concrete):
        return
    token = _is_busy.set(True)  # Rewriting traces functions of its own.
    try:
        # The copy keeps the traced graph alive: variables get their first values from it.
        traced = TracedFunction(copy.copy(concrete))
        reports = _run(hooks, traced.module)
        if any(report.changed for report in reports):
            replace_body(concrete, traced.load().graph)
        for hook, report in zip(hooks, reports, strict=True):
            hook.idle.see(report)
            if hook.on_report:
                hook.on_report(report)
    finally:
        _is_busy.reset(token)


def _run(hooks: list[_Hook], module: Module) -> list[Report]:
    """Passes that precede gradients run on what each tape recorded, and the others on the whole."""
    early, tapes = [step for hook in hooks for step in hook.early_passes], PassReport("tapes")
    found = take_gradients_again(early, Context(module, tapes)) if early else []
    reports = []
    for hook in hooks:
        own = [entry for entry in found if entry.name in {step.name for step in hook.early_passes}]
        manager = copy.copy(hook.manager)
        manager.passes = [step for step in manager.passes if not (own and step.precedes_gradients)]
        reports.append(manager.run(module))
        if hook.early_passes and (own or tapes.declined):
            reports[-1].passes[:0] = [*own, tapes]
    return reports
