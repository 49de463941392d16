"""Back-propagating through a recorded run, op by op."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from gradients.checking.interpreter import Cell, Program, Step
from gradients.checking.subjects import flat, is_differentiable
from tfx_passes._tf_private import gradient_registry
from tfx_passes.ops.traits import GRADIENT_MARK

_LIBRARIES = tuple(
    f"{os.sep}{name}{os.sep}" for name in ("site-packages", "dist-packages", "tfx_passes")
)


@dataclass(frozen=True)
class Flow:
    """What one step's gradient function was given and gave."""

    number: int
    step: Step
    upstream: list[Any]
    gradients: list[Any]  # None also for an operand that does not depend on the input in question.
    error: Exception | None = None


class BackwardRun:
    """From the ``weights`` of some results to the ``sources``."""

    def __init__(
        self,
        program: Program,
        steps: list[Step],
        sources: Iterable[Cell],
        weights: Sequence[tuple[Cell | None, tf.Tensor]],
    ) -> None:
        self._program, self._steps, self._weights = program, steps, weights
        self._graphs: dict[tf.Operation, Any] = {}
        self.active = set(sources)  # All that depends on them.
        for step in steps:
            if not self.active.isdisjoint(step.inputs):
                self.active.update(c for c in step.outputs if _carries_gradients(c.tensor))

    def flows(self) -> Iterator[Flow]:
        """Back-propagate. Without an error, each step's gradients go on to the earlier steps."""
        active = self.active
        parts: dict[Cell | None, list[tf.Tensor]] = defaultdict(list)
        for cell, weight in self._weights:
            parts[cell].append(weight)
        for number, step in reversed(list(enumerate(self._steps))):
            if active.isdisjoint(step.inputs) or parts.keys().isdisjoint(step.outputs):
                continue
            upstream = [_total(parts.pop(cell, []), cell) for cell in step.outputs]
            try:
                found = self._gradients(step, upstream)
            except Exception as error:  # noqa: BLE001 - a gradient function is arbitrary code.
                yield Flow(number, step, upstream, [None] * len(step.inputs), error)
                continue
            found = [
                g if cell in active else None for g, cell in zip(found, step.inputs, strict=True)
            ]
            yield Flow(number, step, upstream, found)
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

    def origins(self) -> dict[Cell | None, Flow]:
        """For each cell whose gradient is not finite, where that began; others die on the way."""
        found: dict[Cell | None, Flow] = {}
        for flow in self.flows():
            inherited = next((found[cell] for cell in flow.step.outputs if cell in found), None)
            for cell, gradient in zip(flow.step.inputs, flow.gradients, strict=True):
                if gradient is not None and not is_finite(gradient):
                    found.setdefault(cell, inherited or flow)
                elif gradient is not None and gradient.dtype == tf.variant and inherited:
                    found.setdefault(cell, inherited)
        return found


def forward_origins(steps: list[Step]) -> dict[Cell | None, Step]:
    """For each cell that is not finite, the step at which that began.

    An infinity that a function is given, as in a mask, counts only once it has become NaN.
    """
    found: dict[Cell | None, Step] = {}
    for step in (step for step in steps if step.inputs):
        inherited = next((found[cell] for cell in step.inputs if cell in found), None)
        was_finite = all(is_finite(cell.tensor) for cell in step.inputs)
        for cell in step.outputs:
            is_passed_on = inherited and (
                cell.tensor.dtype == tf.variant or not is_finite(cell.tensor)
            )
            is_born = np.isnan(numbers_of(cell.tensor)).any() or (
                was_finite and not is_finite(cell.tensor)
            )
            if is_passed_on or is_born:
                found[cell] = inherited or step
    return found


def numbers_of(tensor: tf.Tensor) -> np.ndarray:
    return flat(tensor) if is_differentiable(tensor.dtype) else np.zeros(0)


def is_finite(tensor: tf.Tensor) -> bool:
    return bool(np.isfinite(numbers_of(tensor)).all())


def _carries_gradients(tensor: tf.Tensor) -> bool:
    return is_differentiable(tensor.dtype) or tensor.dtype in (tf.variant, tf.resource)


def _total(parts: list[tf.Tensor], cell: Cell) -> tf.Tensor | None:
    if parts:
        return tf.add_n(parts)
    has_zeros = is_differentiable(cell.tensor.dtype) or cell.tensor.dtype == tf.variant
    return tf.raw_ops.ZerosLike(x=cell.tensor) if has_zeros else None


def gradient_function(op: tf.Operation) -> Any:
    is_marked = GRADIENT_MARK in op.node_def.attr
    return gradient_registry.lookup(op.get_attr(GRADIENT_MARK).decode() if is_marked else op.type)


def _trace_gradient(op: tf.Operation, upstream: list[Any]) -> Any:
    """The op's gradient as a graph of its own, which captures what it needs of the op's graph."""
    function, graph = gradient_function(op), tf.__internal__.FuncGraph("gradient")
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


def users_line(frames: list[tuple[str, int]]) -> str | None:
    """The innermost frame of the user's function, which lies inside those of the checker."""
    for file, line in reversed(frames):
        if file.startswith(os.path.dirname(os.path.dirname(__file__)) + os.sep):
            return None
        if os.path.isfile(file) and not any(library in file for library in _LIBRARIES):
            return f"{file}:{line}"
    return None
