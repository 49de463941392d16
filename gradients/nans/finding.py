"""``find_nan``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from gradients.checking.backward import (
    BackwardRun,
    forward_origins,
    is_finite,
    numbers_of,
    users_line,
)
from gradients.checking.interpreter import Program, Step
from gradients.checking.subjects import is_differentiable
from tfx_passes.errors import printable

Phase = Literal["forward", "backward"]
_UNSELECTED = (
    "no gradient arrives at this entry, so a select, mask or clip follows; use the pass "
    "safe-select-gradients for tf.where, and cure-nans for the others"
)
_GIVEN = "the NaN is in the data or the weights already; clean those"
_LOGARITHM = "keep the operand above 0, or if a mask follows, use cure-nans{only=masks}"
_REMEDIES = {
    "Exp": "subtract the largest entry first, or use tf.nn.softmax or tf.reduce_logsumexp",
    "Log": _LOGARITHM,
    "Log1p": "keep the operand above -1",
    "Mul": "an infinity meets 0; mask with tf.where, or use cure-nans{only=masks}",
    "Pow": "keep the base above 0",
    "RealDiv": "use tf.math.divide_no_nan, or for a norm, cure-nans{only=norms,roots}",
    "Rsqrt": "add a small number under the root",
    "Softmax": "a whole row is masked; use cure-nans{only=softmax}",
    "Sqrt": "keep the operand at 0 or above, and for the slope at 0, use cure-nans{only=roots}",
}


@dataclass(frozen=True)
class Finding:
    """Where the first NaN or infinity is born. ``str`` of it says all of this."""

    op_type: str
    op_name: str  # With the calls, branches and iterations around it.
    phase: Phase  # In the op's value, or in its gradient.
    layer: str | None
    source: str | None  # The line of your code, as FILE:LINE.
    values: list[float]  # For each float operand, its offending entry.
    remedy: str

    def __str__(self) -> str:
        what = (
            "the gradient of " * (self.phase == "backward")
            + f"{self.op_type} node {self.op_name!r}"
        )
        lines = [
            f"the first NaN or infinity is born in {what}",
            *([f"  layer: {self.layer}"] if self.layer else []),
            *([f"  source: {self.source}"] if self.source else []),
            f"  operands: {', '.join(f'{value:g}' for value in self.values)}",
            f"  remedy: {self.remedy}",
        ]
        return "\n".join(map(printable, lines))


def find_nan(fn: Callable[..., Any], args: Sequence[Any] = ()) -> Finding | None:
    """Where the NaN or infinity in ``fn(*args)`` or in its gradient is born; None if there is none.

    The gradient is that of the sum of the results, by the float arguments and the trainable
    variables. ``fn`` runs once, op by op, so it may be random. What never reaches a result or a
    gradient does not count.
    """
    converted = tf.function(fn)  # So that Python's loops and branches may depend on tensors.
    leaves = tf.nest.flatten(list(args), expand_composites=True)
    slots = [
        slot for slot, leaf in enumerate(leaves) if isinstance(leaf, tf.Tensor | np.ndarray | float)
    ]

    def results_of(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        given = dict(zip(slots, tensors, strict=True))
        flat = [given.get(slot, leaf) for slot, leaf in enumerate(leaves)]
        found = converted(*tf.nest.pack_sequence_as(list(args), flat, expand_composites=True))
        tensors = [tf.convert_to_tensor(y) for y in tf.nest.flatten(found, True) if y is not None]
        return [tensor for tensor in tensors if is_differentiable(tensor.dtype)]

    tensors = [tf.convert_to_tensor(leaves[slot]) for slot in slots]
    program, steps = Program(results_of, tensors), list[Step]()
    cells, results = program.run(tensors, steps)
    births = forward_origins(steps)
    if step := next((births[cell] for cell in results if cell in births), None):
        return _finding(step, "forward", step.outputs[0].tensor, None)
    sources = [*(cell for cell in cells if is_differentiable(cell.tensor.dtype)), *program.trained]
    weights = [(cell, tf.ones_like(cell.tensor)) for cell in results if cell]
    origins = BackwardRun(program, steps, sources, weights).origins()
    flows = [origins[cell] for cell in sources if cell in origins]
    if not flows:
        return None
    flow = max(flows, key=lambda flow: flow.number)
    spoiled = next(g for g in flow.gradients if g is not None and not is_finite(g))
    earlier = next((births[cell] for cell in flow.step.inputs if cell in births), None)
    if earlier:  # Its value was left unselected, but this gradient still reads it.
        return _finding(earlier, "forward", earlier.outputs[0].tensor, tf.constant(0.0))
    return _finding(flow.step, "backward", spoiled, flow.upstream[0])


def _finding(step: Step, phase: Phase, spoiled: tf.Tensor, upstream: tf.Tensor | None) -> Finding:
    op, operands = step.op, [c.tensor for c in step.inputs if is_differentiable(c.tensor.dtype)]
    values = [_offending(operand, spoiled) for operand in operands]
    remedy = _REMEDIES.get(op.type, "keep the operands where this op and its slope are finite")
    if np.isnan(values).any() or not operands:
        remedy = _GIVEN
    elif upstream is not None and _offending(upstream, spoiled) == 0:
        remedy = (
            _UNSELECTED
            if op.type != "Sqrt"
            else f"{remedy}; after tf.where, use safe-select-gradients"
        )
    source = users_line([(frame.filename, frame.lineno) for frame in op.traceback or ()])
    name = (step.path + op.name).partition("/")[2]  # Without the call of the function itself.
    layer = op.name.rpartition("/")[0] or None
    return Finding(op.type, name, phase, layer, source, values, remedy)


def _offending(operand: tf.Tensor, spoiled: tf.Tensor) -> float:
    """The entry at the first spoiled place, or if places do not correspond, the most extreme."""
    try:
        entries, results = np.broadcast_arrays(np.real(operand), np.asarray(spoiled))
        return float(entries[~np.isfinite(results)][0])
    except (ValueError, IndexError, tf.errors.OpError):
        entries = numbers_of(operand)
        return float(entries[np.argmax(np.abs(entries))]) if entries.size else 0.0
