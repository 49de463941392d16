"""Finding the op behind a fault, by back-propagating through a recorded run, op by op.

Along a direction in which values change by ``dx`` and ``dy``, an op that turns the gradient ``v``
of its results into ``u`` for its operands is right if ``u·dx = v·dy``. The differences of the two
sides add up to the whole function's error, so the op that accounts for it is to blame.
"""

import contextlib
import inspect
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from gradients.checking.claims import Fault
from gradients.checking.interpreter import Cell, Program, Step
from gradients.checking.subjects import flat, is_differentiable
from gradients.checking.widening import Twin
from tfx_passes._tf_private import gradient_registry
from tfx_passes.errors import printable

_LIBRARIES = tuple(
    f"{os.sep}{name}{os.sep}" for name in ("site-packages", "dist-packages", "tfx_passes")
)
_MARK = "_gradient_op_type"


@dataclass(frozen=True)
class Culprit:
    op_type: str
    op_name: str
    text: str


@dataclass(frozen=True)
class _Flow:
    """What one step's gradient function was given and gave."""

    number: int
    step: Step
    upstream: list[Any]
    gradients: list[Any]  # None also for an operand that does not depend on the input in question.
    error: Exception | None = None


def blame(fault: Fault) -> Culprit | None:
    """None if the traced function does not show the fault. Raises if it cannot be traced."""
    run = _Run(fault)
    if fault.kind == "raises":
        flow = next((flow for flow in run.flows() if flow.error), None)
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
        self._graphs: dict[tf.Operation, Any] = {}
        self._active = set(self._sources)  # All that depends on them.
        for step in self._steps:
            if not self._active.isdisjoint(step.inputs):
                self._active.update(c for c in step.outputs if _carries_gradients(c.tensor))

    def flows(self) -> Iterator[_Flow]:
        """Back-propagate. Without an error, each step's gradients go on to the earlier steps."""
        active = self._active
        parts: dict[Cell | None, list[tf.Tensor]] = defaultdict(list)
        weights = self._subject.split(self._fault.claims.weights)
        for cell, weight in zip(self._results, weights, strict=True):
            parts[cell].append(weight)
        for number, step in reversed(list(enumerate(self._steps))):
            if active.isdisjoint(step.inputs) or parts.keys().isdisjoint(step.outputs):
                continue
            upstream = [_total(parts.pop(cell, []), cell) for cell in step.outputs]
            try:
                found = self._gradients(step, upstream)
            except Exception as error:  # noqa: BLE001 - a gradient function is arbitrary code.
                yield _Flow(number, step, upstream, [None] * len(step.inputs), error)
                continue
            found = [
                g if cell in active else None for g, cell in zip(found, step.inputs, strict=True)
            ]
            yield _Flow(number, step, upstream, found)
            for cell, gradient in zip(step.inputs, found, strict=True):
                if gradient is not None:
                    parts[cell].append(gradient)

    def _gradients(self, step: Step, upstream: list[Any]) -> list[Any]:
        if step.op not in self._graphs:
            self._graphs[step.op] = _trace_gradient(step.op, upstream)
        graph = self._graphs[step.op]
        captures = [
            step.scope[id(outer)]
            if tf.is_symbolic_tensor(outer)
            else Cell(self._program.adapt(outer))
            for outer in graph.external_captures
        ]
        given = [Cell(each) for each in upstream if each is not None]
        results = iter(self._program.interpreter.run(graph, [*given, *captures]))
        return [None if each is None else next(results).tensor for each in graph.structured_outputs]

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
        for flow in self.flows():
            step, after, before = flow.step, ahead[flow.number], behind[flow.number]
            if _has_opaque_values(flow, self._sources):
                continue
            claimed = change(flow.gradients, step.inputs, after.inputs, before.inputs)
            actual = change(flow.upstream, step.outputs, after.outputs, before.outputs)
            if abs(share := (claimed - actual) / fault.gap) > 0.2:
                pairs = zip(flow.gradients, step.inputs, strict=True)
                is_none = not claimed and any(g is None and c in self._active for g, c in pairs)
                verb = "passes no gradient back" if is_none else "has a wrong gradient"
                suspects.append((share, _culprit(step, verb)))
        # Errors can cancel, and a value that jumps spoils the differences of all that follows it.
        whole = [each for each in suspects if abs(each[0] - 1) < 0.1]
        return (whole or suspects)[-1][1] if suspects else None

    def misshapen(self) -> Culprit | None:
        for flow in self.flows():
            for cell, gradient in zip(flow.step.inputs, flow.gradients, strict=True):
                is_plain = gradient is not None and is_differentiable(cell.tensor.dtype)
                if is_plain and gradient.shape != cell.tensor.shape:
                    return _culprit(flow.step, "has a gradient of the wrong shape")
        return None

    def first_not_finite(self) -> Culprit | None:
        """Where the NaN or infinity that reaches the input began; others may die on the way."""
        origins: dict[Cell | None, Step] = {}
        for flow in self.flows() if self._fault.leaf else ():
            inherited = next((origins[cell] for cell in flow.step.outputs if cell in origins), None)
            for cell, gradient in zip(flow.step.inputs, flow.gradients, strict=True):
                if gradient is not None and not np.isfinite(_numbers(gradient)).all():
                    origins.setdefault(cell, inherited or flow.step)
                elif gradient is not None and gradient.dtype == tf.variant and inherited:
                    origins.setdefault(cell, inherited)
        step = origins.get(self._sources[0])
        suspects = self._results if step is None else [*step.inputs, *step.outputs]
        if source := self._source_of_nan(suspects):
            return _culprit(source, "gives NaN already in the forward pass")
        return _culprit(step, "is the first whose gradient is not finite") if step else None

    def _source_of_nan(self, cells: list[Any]) -> Step | None:
        producers = {cell: step for step in self._steps for cell in step.outputs}
        source = None
        while spoiled := [
            c for c in cells if c in producers and np.isnan(_numbers(c.tensor)).any()
        ]:
            source = producers[spoiled[0]]
            cells = source.inputs
        return source if source and source.inputs else None


def _carries_gradients(tensor: tf.Tensor) -> bool:
    return is_differentiable(tensor.dtype) or tensor.dtype in (tf.variant, tf.resource)


def _has_opaque_values(flow: _Flow, sources: list[Cell]) -> bool:
    """Whether gradients pass through a list or a handle, whose change cannot be measured."""
    pairs = zip(
        [*flow.step.inputs, *flow.step.outputs], flow.gradients + flow.upstream, strict=True
    )
    return any(
        gradient is not None and not is_differentiable(cell.tensor.dtype) and cell not in sources
        for cell, gradient in pairs
    )


def _numbers(tensor: tf.Tensor) -> np.ndarray:
    return flat(tensor) if is_differentiable(tensor.dtype) else np.zeros(0)


def _total(parts: list[tf.Tensor], cell: Cell) -> tf.Tensor | None:
    if parts:
        return tf.add_n(parts)
    has_zeros = is_differentiable(cell.tensor.dtype) or cell.tensor.dtype == tf.variant
    return tf.raw_ops.ZerosLike(x=cell.tensor) if has_zeros else None


def _gradient_function(op: tf.Operation) -> Any:
    is_marked = _MARK in op.node_def.attr
    return gradient_registry.lookup(op.get_attr(_MARK).decode() if is_marked else op.type)


def _trace_gradient(op: tf.Operation, upstream: list[Any]) -> Any:
    """The op's gradient as a graph of its own, which captures what it needs of the op's graph."""
    function, graph = _gradient_function(op), tf.__internal__.FuncGraph("gradient")
    with graph.as_default():
        given = [
            None if each is None else _placeholder(output, each)
            for each, output in zip(upstream, op.outputs, strict=True)
        ]
        graph.inputs = [each for each in given if each is not None]
        found = function(op, *given) if function else [None] * len(op.inputs)
        graph.structured_outputs = [
            None if each is None else tf.identity(tf.convert_to_tensor(each))
            for each in (found if isinstance(found, list | tuple) else [found])
        ]
    if len(graph.structured_outputs) != len(op.inputs):
        raise ValueError("the gradient function gives too few or too many gradients")
    graph.outputs = [each for each in graph.structured_outputs if each is not None]
    return graph


def _placeholder(output: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    like = gradient if output.dtype == tf.resource else output
    return tf.compat.v1.placeholder(like.dtype, like.shape)


def _culprit(step: Step, verb: str) -> Culprit:
    op, name = step.op, step.path + step.op.name
    what = f"{op.type} node {name!r}"
    frames = [(frame.filename, frame.lineno) for frame in op.traceback or ()]
    if op.type == "IdentityN" and _MARK in op.node_def.attr:
        what = f"the tf.custom_gradient at {name!r}"
        with contextlib.suppress(
            KeyError, AttributeError, TypeError
        ):  # A loaded one has no source.
            function = _gradient_function(op)
            for inner in ("tape_grad_fn", "grad_fn"):
                function = inspect.getclosurevars(function).nonlocals[inner]
            what = f"the custom gradient {function.__qualname__} at {name!r}"
            frames.append((function.__code__.co_filename, function.__code__.co_firstlineno))
    # TensorFlow calls the gradient function of an op `_OpGrad`.
    makers = (re.fullmatch(r"_(\w+)Grad", frame.name) for frame in op.traceback or ())
    if maker := next(filter(None, makers), None):
        what += f", in the gradient of {maker[1]},"
    line = _users_line(frames)
    return Culprit(op.type, name, printable(f"{what}{f' ({line})' if line else ''} {verb}"))


def _users_line(frames: list[tuple[str, int]]) -> str | None:
    """The innermost frame of the user's function, which lies inside those of the checker."""
    for file, line in reversed(frames):
        if file.startswith(os.path.dirname(__file__)):
            return None
        if os.path.isfile(file) and not any(library in file for library in _LIBRARIES):
            return f"{file}:{line}"
    return None
