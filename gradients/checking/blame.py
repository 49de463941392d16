"""Finding the op behind a fault, by back-propagating through a recorded run, op by op.

Along a direction in which values change by ``dx`` and ``dy``, an op that turns the gradient ``v``
of its results into ``u`` for its operands is right if ``u·dx = v·dy``. The differences of the two
sides add up to the whole function's error, so the op that accounts for it is to blame.
"""

import contextlib
import inspect
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradients.checking.backward import (
    BackwardRun,
    Flow,
    forward_origins,
    gradient_function,
    numbers_of,
    users_line,
)
from gradients.checking.claims import Fault
from gradients.checking.interpreter import Cell, Program, Step
from gradients.checking.subjects import flat, is_differentiable
from gradients.checking.widening import Twin
from tfx_passes.errors import printable
from tfx_passes.ops.traits import GRADIENT_MARK


@dataclass(frozen=True)
class Culprit:
    op_type: str
    op_name: str
    text: str


def blame(fault: Fault) -> Culprit | None:
    """None if the traced function does not show the fault. Raises if it cannot be traced."""
    run = _Run(fault)
    if fault.kind == "raises":
        flow = next((flow for flow in run.backward.flows() if flow.error), None)
        is_missing = flow and isinstance(flow.error, LookupError)
        return _culprit(flow.step, "has no gradient" if is_missing else "raises") if flow else None
    if fault.kind == "not finite":
        return run.first_not_finite()
    return run.misshapen() if fault.position is None else run.most_wrong()


class _Run:
    def __init__(self, fault: Fault) -> None:
        self._fault = fault
        subject = self._subject = fault.claims.subject
        self._program: Program = (
            subject.forward
            if isinstance(subject, Twin)
            else Program(subject.results, subject.arguments)
        )
        self._steps: list[Step] = []
        cells, self._results = self._program.run(subject.arguments, self._steps)
        self._sources = cells if fault.leaf is None else [cells[subject.inputs.index(fault.leaf)]]
        weights = list(zip(self._results, subject.split(fault.claims.weights), strict=True))
        self.backward = BackwardRun(self._program, self._steps, self._sources, weights)

    def most_wrong(self) -> Culprit | None:
        fault, subject, leaf = self._fault, self._subject, self._fault.leaf
        assert leaf is not None
        offset = np.zeros_like(leaf.vector)
        offset[fault.position] = fault.step
        ahead: list[Step] = []
        behind: list[Step] = []
        for vector, steps in ((leaf.vector + offset, ahead), (leaf.vector - offset, behind)):
            with subject.moved(leaf, vector) as arguments:
                self._program.run(arguments, steps)
            if [step.op for step in steps] != [step.op for step in self._steps]:
                return None

        def change(gradients: list[Any], cells: list[Cell], *moved: list[Cell]) -> float:
            total = 0.0
            for gradient, cell, after, before in zip(gradients, cells, *moved, strict=True):
                if gradient is not None and is_differentiable(cell.tensor.dtype):
                    rise = np.nan_to_num(
                        flat(after.tensor) - flat(before.tensor), posinf=0, neginf=0
                    )
                    total += np.nansum(flat(gradient) * rise)
                elif gradient is not None and cell in self._sources:  # The variable's handle.
                    total += 2 * flat(gradient) @ offset
            return total / (2 * fault.step)

        suspects: list[tuple[float, Culprit]] = []
        for flow in self.backward.flows():
            step, after, before = flow.step, ahead[flow.number], behind[flow.number]
            if _has_opaque_values(flow, self._sources):
                continue
            claimed = change(flow.gradients, step.inputs, after.inputs, before.inputs)
            actual = change(flow.upstream, step.outputs, after.outputs, before.outputs)
            if abs(share := (claimed - actual) / fault.gap) > 0.2:
                pairs = zip(flow.gradients, step.inputs, strict=True)
                is_none = not claimed and any(
                    g is None and c in self.backward.active for g, c in pairs
                )
                verb = "passes no gradient back" if is_none else "has a wrong gradient"
                suspects.append((share, _culprit(step, verb)))
        # Errors can cancel, and a value that jumps spoils the differences of all that follows it.
        whole = [each for each in suspects if abs(each[0] - 1) < 0.1]
        return (whole or suspects)[-1][1] if suspects else None

    def misshapen(self) -> Culprit | None:
        for flow in self.backward.flows():
            for cell, gradient in zip(flow.step.inputs, flow.gradients, strict=True):
                is_plain = gradient is not None and is_differentiable(cell.tensor.dtype)
                if is_plain and gradient.shape != cell.tensor.shape:
                    return _culprit(flow.step, "has a gradient of the wrong shape")
        return None

    def first_not_finite(self) -> Culprit | None:
        flow = self.backward.origins().get(self._sources[0]) if self._fault.leaf else None
        suspects = [*flow.step.inputs, *flow.step.outputs] if flow else self._results
        births = forward_origins(self._steps)
        for cell in suspects:
            if cell and cell in births and np.isnan(numbers_of(cell.tensor)).any():
                what = (
                    "infinity"
                    if not np.isnan(numbers_of(births[cell].outputs[0].tensor)).any()
                    else "NaN"
                )
                return _culprit(births[cell], f"gives {what} already in the forward pass")
        return _culprit(flow.step, "is the first whose gradient is not finite") if flow else None


def _has_opaque_values(flow: Flow, sources: list[Cell]) -> bool:
    """Whether gradients pass through a list or a handle, whose change cannot be measured."""
    pairs = zip(
        [*flow.step.inputs, *flow.step.outputs], flow.gradients + flow.upstream, strict=True
    )
    return any(
        gradient is not None and not is_differentiable(cell.tensor.dtype) and cell not in sources
        for cell, gradient in pairs
    )


def _culprit(step: Step, verb: str) -> Culprit:
    op, name = step.op, step.path + step.op.name
    what = f"{op.type} node {name!r}"
    frames = [(frame.filename, frame.lineno) for frame in op.traceback or ()]
    if op.type == "IdentityN" and GRADIENT_MARK in op.node_def.attr:
        what = f"the tf.custom_gradient at {name!r}"
        with contextlib.suppress(
            KeyError, AttributeError, TypeError
        ):  # A loaded one has no source.
            function = gradient_function(op)
            for inner in ("tape_grad_fn", "grad_fn"):
                function = inspect.getclosurevars(function).nonlocals[inner]
            what = f"the custom gradient {function.__qualname__} at {name!r}"
            frames.append((function.__code__.co_filename, function.__code__.co_firstlineno))
    # TensorFlow calls the gradient function of an op `_OpGrad`.
    makers = (re.fullmatch(r"_(\w+)Grad", frame.name) for frame in op.traceback or ())
    if maker := next(filter(None, makers), None):
        what += f", in the gradient of {maker[1]},"
    line = users_line(frames)
    return Culprit(op.type, name, printable(f"{what}{f' ({line})' if line else ''} {verb}"))
