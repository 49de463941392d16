"""Test a pass the way the built-in ones are tested."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.ir import Module, format_module
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.passes import Passes
from tfx_passes.rewriting.report import Report

__all__ = ["Outcome", "assert_declines", "assert_fires", "check"]


@dataclass(frozen=True)
class Outcome:
    """What the passes made of a function."""

    report: Report
    module: Module
    function: Callable[..., Any]  # The rewritten function.
    before: str  # The IR, as text.
    after: str

    @property
    def ops(self) -> Counter[str]:
        """How often each op occurs afterwards, at any depth."""
        return Counter(node.op for function in self.module.functions() for node in function.nodes)


def check(
    passes: Passes | None,
    fn: Callable[..., Any],
    *calls: Sequence[Any],
    signature: Sequence[tf.TensorSpec] | None = None,
    target: str | None = None,
    capacity: int | None = None,
    gradients: bool = False,
    settles: bool = True,
    rtol: float = 1e-5,
    atol: float = 1e-6,
) -> Outcome:
    """Apply passes to ``fn`` and assert that they keep its meaning.

    Each of ``calls`` is a tuple of tensor arguments; ``signature`` defaults to the shapes of the
    first. The IR must be valid after every pass, and unless ``settles`` is false, running the
    passes again must change nothing. Results and variables must match the original's after each
    call, and with ``gradients`` so must the gradients with respect to the arguments and variables.
    """
    if not calls:
        raise TypeError("give at least one tuple of arguments; () for a function that takes none")
    specs = signature or [tf.TensorSpec.from_tensor(tf.convert_to_tensor(a)) for a in calls[0]]
    is_traced = isinstance(fn, tf.types.experimental.PolymorphicFunction)
    function: Any = fn if is_traced else tf.function(fn)
    original = function.get_concrete_function(*specs)
    traced = TracedFunction(original)
    manager = PassManager(Options(passes, target, capacity, verify=True))
    state = _captured_variables(original, traced.module)
    before = format_module(traced.module)
    report = manager.run(traced.module)
    after = format_module(traced.module)
    again = manager.run(traced.module) if settles else Report()
    if again.changed or format_module(traced.module) != after:
        raise AssertionError(f"a second run changed the graph again:\n{again}\n{after}")

    rewritten = traced.build()
    arguments = [
        [tf.convert_to_tensor(a, s.dtype) for a, s in zip(c, specs, strict=True)] for c in calls
    ]
    expected = _observe(original, arguments, original.variables, state, gradients)
    actual = _observe(rewritten, arguments, original.variables, state, gradients)
    for (what, want), (_, got) in zip(expected, actual, strict=True):
        _assert_same(what, got, want, rtol, atol)
    return Outcome(report, traced.module, rewritten, before, after)


def assert_fires(
    passes: Passes, fn: Callable[..., Any], *calls: Sequence[Any], **options: Any
) -> Outcome:
    """``check``, and assert that the last pass changed the graph and reported so."""
    outcome = check(passes, fn, *calls, **options)
    if not outcome.report.passes[-1].changed or outcome.before == outcome.after:
        raise AssertionError(f"the pass did not fire:\n{outcome.report}")
    return outcome


def assert_declines(
    passes: Passes, fn: Callable[..., Any], *calls: Sequence[Any], reason: str, **options: Any
) -> Outcome:
    """``check``, and assert that the graph is untouched, for a reason that contains ``reason``."""
    outcome = check(passes, fn, *calls, **options)
    if not any(reason in str(declined) for declined in outcome.report.declined):
        raise AssertionError(f"nothing was declined because of {reason!r}:\n{outcome.report}")
    if outcome.report.changed or outcome.before != outcome.after:
        raise AssertionError(f"the graph changed although the pass declined:\n{outcome.report}")
    return outcome


def _captured_variables(concrete: Any, module: Module) -> dict[str, tuple[tf.Tensor, tf.DType]]:
    """Handles and dtypes by name. ``concrete.variables`` lacks those that only raw ops touch."""
    names = {variable.handle: variable.name for variable in module.variables}
    captures = zip(reversed(concrete.captured_inputs), reversed(module.graph.params), strict=False)
    return {
        f"variable {number} ({names.get(param, param.node.name)})": (handle, dtype)
        for number, (handle, param) in enumerate(captures)
        if param.dtype == tf.resource and len(param.handle_data) == 1
        for dtype, _ in param.handle_data
    }


def _observe(
    function: Callable[..., Any],
    calls: list[list[tf.Tensor]],
    variables: Sequence[tf.Variable],
    state: dict[str, tuple[tf.Tensor, tf.DType]],
    gradients: bool,
) -> list[tuple[str, Any]]:
    """All that the calls give and leave behind. The variables are then put back."""

    def read() -> dict[str, tf.Tensor]:
        return {
            name: tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            for name, (handle, dtype) in state.items()
        }

    initial = read()
    seen: list[tuple[str, Any]] = []
    for number, args in enumerate(calls):
        sources = [source for source in (*args, *variables) if source.dtype.is_floating]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources if gradients else [])
            results = [r for r in tf.nest.flatten(function(*args), True) if r is not None]
            # Not a plain sum, which would hide gradients that arrive in the wrong place.
            losses = [tf.reduce_sum(tf.sin(r)) for r in results if r.dtype.is_floating]
        seen += [(f"result {i} of call {number}", result) for i, result in enumerate(results)]
        seen += [(f"{name} after call {number}", value) for name, value in read().items()]
        if gradients:
            slopes = tape.gradient(losses, sources, unconnected_gradients="zero")
            seen += [(f"gradient {i} of call {number}", slope) for i, slope in enumerate(slopes)]
    for name, (handle, _) in state.items():
        tf.raw_ops.AssignVariableOp(resource=handle, value=initial[name])
    return seen


def _assert_same(what: str, got: Any, want: Any, rtol: float, atol: float) -> None:
    got, want = tf.convert_to_tensor(got), tf.convert_to_tensor(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise AssertionError(
            f"{what} is {got.dtype.name}{got.shape}, not {want.dtype.name}{want.shape}"
        )
    if want.dtype.is_floating or want.dtype.is_complex:
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol, atol, err_msg=what)
    else:
        np.testing.assert_array_equal(got.numpy(), want.numpy(), err_msg=what)
