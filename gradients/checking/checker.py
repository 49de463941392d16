"""``check``: the orders, modes, precisions and points at which a function is compared."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from gradients.checking.arguments import Arguments, require_floats
from gradients.checking.blame import Culprit, blame
from gradients.checking.claims import Claims, Fault
from gradients.checking.differences import norm
from gradients.checking.report import CheckReport, GradientError
from gradients.checking.search import COARSE_TOLERANCE, Findings, Options, Search
from gradients.checking.subjects import Subject, epsilon_of, join, weights
from gradients.checking.variables import SavedValues, reachable_variables
from gradients.checking.widening import twin_of
from tfx_passes.errors import UsageError, first_line

Mode = Literal["reverse", "forward", "both"]

_MODES = {"reverse": ("reverse",), "forward": ("forward",), "both": ("reverse", "forward")}
_NUDGE = 0.03


def check(
    fn: Callable[..., Any],
    args: Any,
    order: int = 1,
    *,
    mode: Mode = "reverse",
    seed: int = 0,
    tolerance: float | None = None,
    step: float | None = None,
) -> CheckReport:
    """Compare the derivatives of ``fn(*args)``, up to ``order``, with finite differences.

    Every float or complex leaf of ``args`` is varied, and every trainable variable that ``fn``
    reads. Variables have their old values afterwards.

    Args:
        fn: returns a nest of tensors, and the same one each time.
        args: the positional arguments, each a nest of tensors, arrays, numbers or variables.
        order: the highest derivative to check.
        mode: which of TensorFlow's two ways to differentiate to check.
        seed: chooses the random projections.
        tolerance: the relative error allowed in one entry, beyond the measured noise. By default
            1e-5 in float64 and 2e-3 in float32.
        step: the longest step, relative to an element's magnitude. By default it is searched for.

    Raises:
        GradientError: a derivative is wrong, None or not finite, or computing it raises.
        UsageError: ``fn`` cannot be checked, for instance because it is random.
    """
    __tracebackhide__ = True
    if not callable(fn):
        raise UsageError(f"check takes a function and its arguments, not a {type(fn).__name__}")
    validate(order, mode, seed, tolerance, step)
    run = _Run(order, _MODES[mode], Options(tolerance, step), seed)
    with SavedValues() as saved, np.errstate(all="ignore"):
        saved.add(reachable_variables(fn, args))
        try:
            return run.check(Arguments(fn, args), saved)
        except Fault as fault:
            error, cause = run.explain(fault), fault.__cause__
    raise error from cause


def assert_correct(fn: Callable[..., Any], args: Any, order: int = 1, **options: Any) -> None:
    """``check`` for a test: a failure shows its message, and none of the checker's frames."""
    __tracebackhide__ = True
    try:
        check(fn, args, order, **options)
    except GradientError as error:
        raise error.with_traceback(None) from None


def validate(order: Any, mode: Any, seed: Any, tolerance: Any = None, step: Any = None) -> None:
    for name, value, least in (("order", order, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise UsageError(f"{name} is a whole number from {least} up, not {value!r}")
    if mode not in _MODES:
        raise UsageError(f"mode is 'reverse', 'forward' or 'both', not {mode!r}")
    for name, value in (("tolerance", tolerance), ("step", step)):
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"{name} is a positive number, not {value!r}")
    if not tf.executing_eagerly():
        raise UsageError(
            "check runs eagerly: call it outside tf.function, and pass it the function"
        )


class _Run:
    def __init__(self, order: int, modes: tuple[str, ...], options: Options, seed: int) -> None:
        self._order = order
        self._modes = modes
        self._options = options
        self._seed = seed
        self._rng = np.random.default_rng(seed)

    def check(self, arguments: Arguments, saved: SavedValues) -> CheckReport:
        subject, narrow = _subjects(arguments, saved)
        try:
            findings = self._compare_all(subject, narrow)
        except Fault as fault:
            # A gradient may lack a float64 kernel, or have float32 constants.
            if narrow is None or fault.kind != "raises":
                raise
            subject = narrow
            findings = self._compare_all(subject, None)
        names = [leaf.name for leaf in subject.inputs]
        return CheckReport(
            order=self._order,
            modes=self._modes,
            inputs=tuple(names),
            elements=sum(leaf.tensor.shape.num_elements() for leaf in subject.inputs),
            precision=max((each.precision for each in findings), key=epsilon_of).name,
            sharpness=max(each.sharpness for each in findings),
            kinks=tuple(dict.fromkeys(kink for each in findings for kink in each.kinks)),
            unused=tuple(findings[0].unused),
        )

    def explain(self, fault: Fault) -> GradientError:
        modes = (*fault.claims.subject.modes, fault.claims.mode)
        how = modes[0] if len(set(modes)) == 1 else " over ".join(reversed(modes))
        try:
            culprit = blame(fault) or self._blame_transposition(fault)
            verdict = culprit.text if culprit else "no single op of the traced function shows this"
        except Exception as error:  # noqa: BLE001 - it must not hide the fault.
            culprit = None
            verdict = f"finding the op needs a function that can be traced: {first_line(error)}"
        leaf, position = fault.leaf, fault.position
        return GradientError(
            f"order {len(modes)}, {how} mode: {fault.text}\n{verdict}",
            fault.kind,
            len(modes),
            leaf.name if leaf else None,
            None if leaf is None or position is None else leaf.index(position),
            culprit.op_type if culprit else None,
            culprit.op_name if culprit else None,
        )

    def _blame_transposition(self, fault: Fault) -> Culprit | None:
        """Forward mode differentiates each op's gradient by its upstream gradient."""
        if fault.claims.mode == "forward":
            gradient = fault.claims.subject.derived("reverse", self._rng)
            try:
                Search(self._claims(gradient, "reverse"), self._options, self._rng).run()
            except Fault as deeper:
                return blame(deeper)
        return None

    def _compare_all(self, subject: Subject, narrow: Subject | None) -> list[Findings]:
        require_floats(subject)
        _require_repeatable(subject)
        narrow_levels = narrow and self._levels(narrow)
        findings = []
        for each, mode in self._levels(subject):
            claims = self._claims(each, mode)
            findings.append(self._compare(claims))
            if narrow_levels:
                self._compare_narrow(next(narrow_levels)[0], claims)
        return findings

    def _compare_narrow(self, narrow: Subject, wide: Claims) -> None:
        """A narrow type can overflow, or take another path. Mostly it agrees with float64."""
        tolerance = max(self._options.tolerance or 0, COARSE_TOLERANCE)
        shapes = [
            [leaf.vector.size for leaf in (*s.inputs, *s.outputs)] for s in (narrow, wide.subject)
        ]
        if shapes[0] == shapes[1]:
            claims = Claims(narrow, wide.mode, wide.weights)
            for ours, theirs in zip(narrow.inputs, wide.subject.inputs, strict=True):
                direction = weights(self._rng, ours.vector.size) * ours.scales
                found, right = claims.along(ours, direction), wide.along(theirs, direction)
                if (
                    abs(found.slope - right.slope) * math.sqrt(direction.size)
                    > tolerance * right.size
                ):
                    break
            else:
                return
        options = Options(tolerance, None)
        Search(self._claims(narrow, wide.mode), options, self._rng, finds_kinks=False).run()

    def _levels(self, subject: Subject) -> Iterator[tuple[Subject, str]]:
        """Each function whose first derivative is to be checked, lower orders first."""
        rng = np.random.default_rng([self._seed, 1])  # The same for each type.
        subjects = [subject]
        for remaining in reversed(range(self._order)):
            pairs = [(each, mode) for each in subjects for mode in self._modes]
            yield from pairs
            subjects = [each.derived(mode, rng) for each, mode in pairs if remaining]

    def _claims(self, subject: Subject, mode: str) -> Claims:
        # Rounded as TensorFlow will get them.
        return Claims(subject, mode, join(subject.split(weights(self._rng, subject.value.size))))

    def _compare(self, claims: Claims) -> Findings:
        subject, mode = claims.subject, claims.mode
        if np.isnan(subject.value).any():
            label = subject.output_label(int(np.argmax(np.isnan(subject.value))))
            for leaf in subject.inputs:
                claims.along(leaf, leaf.scales)  # Names an input, if the NaN reaches a gradient.
            raise Fault("not finite", f"{label} is nan", claims)
        may_widen = (
            mode == "reverse"
            and self._options.step is None
            and any(subject.precision(leaf) != tf.float64 for leaf in subject.inputs)
        )
        findings = Search(claims, self._options, self._rng, finds_kinks=not may_widen).run()
        is_blunt = findings.sharpness > 2 * self._options.tolerance_in(tf.float32)
        if may_widen and (findings.kinks or is_blunt):
            subject = twin_of(subject) or subject
            findings = Search(self._claims(subject, mode), self._options, self._rng).run()
        if findings.kinks:
            for nearby in self._nearby(subject):
                try:
                    there = Search(self._claims(nearby, mode), self._options, self._rng).run()
                except Fault as fault:
                    fault.text += f" (a little off the arguments, to avoid {findings.kinks[0]})"
                    raise
                findings.compared += there.compared
                findings.sharpness = max(findings.sharpness, there.sharpness)
        if not findings.compared:
            raise UsageError(
                "nothing could be compared: the function jumps or is undefined all around these "
                "arguments. Check it at others."
            )
        return findings

    def _nearby(self, subject: Subject) -> Iterator[Subject]:
        """The subject off its ties, if it is defined there. A fault leaves it there."""
        nudges = [
            _NUDGE * leaf.scales * self._rng.uniform(0.2, 1, leaf.scales.size)
            for leaf in subject.inputs
        ]
        for sign in (1, -1):
            pairs = zip(subject.inputs, nudges, strict=True)
            nearby = subject.at([leaf.vector + sign * nudge for leaf, nudge in pairs])
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                is_alike = nearby.value.shape == subject.value.shape
                if is_alike and (np.isfinite(nearby.value) >= np.isfinite(subject.value)).all():
                    yield nearby
                    break
        subject.at([leaf.vector for leaf in subject.inputs])


def _subjects(arguments: Arguments, saved: SavedValues) -> tuple[Subject, Subject | None]:
    """The function in the widest type that it takes, and as given if that is another one."""

    def attempt(width: int) -> Subject | None:
        if arguments.dtypes(width) != arguments.dtypes(None):
            with contextlib.suppress(Exception):  # A function can reject a type in any way.
                return arguments.subject(width, saved)
        return None

    given: Subject | None
    try:
        given = arguments.subject(None, saved)  # First, since it may create variables to match.
    except Exception:
        given = attempt(32)  # NumPy and Python have float64 by default.
        if given is None:
            if other := attempt(64):
                return other, None
            raise
    wide = attempt(64)
    return (wide, given) if wide else (given, None)


def _require_repeatable(subject: Subject) -> None:
    first, second = subject.value, join(subject.results(subject.arguments))
    if first.shape == second.shape:
        finite = np.isfinite(first) & np.isfinite(second)
        epsilon = max(epsilon_of(leaf.tensor.dtype) for leaf in subject.outputs)
        # Threads may add in another order each time.
        if norm((first - second)[finite]) <= 4 * epsilon * norm(first[finite]):
            return
    raise UsageError(
        "the function gave two results for the same arguments, so differences say nothing about "
        "it. If it is random, turn that off (training=False) or use tf.random.stateless_* with a "
        "fixed seed; if it updates state, reset that at its start."
    )
