"""Reading integer arithmetic that is spelled out: the elementwise ops around a product."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.grids import HIGHEST, LOWEST
from tfx_passes.rewriting.driver import DeclineError

_SHIFTS = traits.ADDS | {"BiasAdd", "Sub"}
_SCALINGS = frozenset({"Mul", "RealDiv", "Div"})
_FLOORS = frozenset({"Floor", "FloorDiv", "RightShift"})
_ROUNDINGS = _FLOORS | {"Rint", "Round"}
_STEPS = _SHIFTS | _SCALINGS | _ROUNDINGS | traits.CLIPS | {"Cast"}
_WIDE_ENOUGH = (tf.int32, tf.int64, tf.float32, tf.float64)
_LONGEST = 14  # Of a chain of steps.


@dataclass(frozen=True)
class Step:
    node: Node
    slot: int  # Of the operand that the chain runs through.

    def constants(self, known: KnownValues) -> list[np.ndarray]:
        node = self.node
        if node.op == "Cast" and node.output.dtype not in _WIDE_ENOUGH:
            raise DeclineError(f"{node.name!r} casts to {node.output.dtype.name} on the way")
        if self.slot and node.op not in traits.COMMUTATIVE:
            raise DeclineError(f"{node.name!r} takes the data as its second operand")
        if node.attrs.get("data_format") == b"NCHW":
            raise DeclineError("its channels come first; run 'nchw-to-nhwc' before")
        arrays = [known.array(v) for slot, v in enumerate(node.inputs) if slot != self.slot]
        if any(array is None for array in arrays):
            raise DeclineError(f"an operand of {node.name!r} is not constant; run 'freeze' first")
        return [np.asarray(array, np.float64) for array in arrays]


def chain_to(
    value: Value, is_start: Callable[[Value], object], room: int = _LONGEST
) -> tuple[Value, list[Step]] | None:
    """Where the elementwise steps that give ``value`` start, and those steps in their order."""
    value = value.source()
    if is_start(value):
        return value, []
    node = value.node
    for slot, operand in enumerate(node.inputs[:2]) if room and node.op in _STEPS else ():
        if found := chain_to(operand, is_start, room - 1):
            return found[0], [*found[1], Step(node, slot)]
    return None


def _whole(numbers: np.ndarray, what: str) -> np.ndarray:
    if not np.allclose(numbers, np.rint(numbers), 1e-6, 1e-3):
        raise DeclineError(f"{what} is not a whole number of steps")
    return np.rint(numbers)


def single(numbers: np.ndarray, what: str) -> float:
    if np.unique(numbers).size != 1:
        raise DeclineError(f"{what} differs from entry to entry")
    return float(np.ravel(numbers)[0])


def _factor(step: Step, number: np.ndarray) -> np.ndarray:
    node = step.node
    if node.output.dtype.is_integer and node.op in _SCALINGS:
        if node.op != "Mul":
            raise DeclineError(f"{node.name!r} truncates where a quantized op rounds")
        if node.output.dtype is not tf.int64:
            raise DeclineError(f"{node.name!r} rescales in 32 bits, where it may wrap around")
    factor = 2.0**-number if node.op == "RightShift" else number if node.op == "Mul" else 1 / number
    if not (np.isfinite(factor) & (factor > 0)).all():
        raise DeclineError(f"the scale of {node.name!r} is not positive")
    return factor


def scale_and_zero(steps: list[Step], known: KnownValues) -> tuple[np.ndarray, np.ndarray]:
    """The steps make ``(q - zero) * scale`` of an operand."""
    scale, zero = np.ones(()), np.zeros(())
    for step in steps:
        node, numbers = step.node, step.constants(known)
        if node.op in _SHIFTS:
            zero = zero + numbers[0] / scale * (1 if node.op == "Sub" else -1)
        elif node.op in _SCALINGS:
            scale = scale * _factor(step, numbers[0])
        elif node.op != "Cast" or _truncates(node):
            raise DeclineError(f"{node.name!r} rounds or clips an operand")
    return scale, _whole(zero, "a zero point")


def _truncates(cast: Node) -> bool:
    return cast.inputs[0].dtype.is_floating and cast.output.dtype.is_integer


@dataclass
class Rescaling:
    """The result is ``clip(round((sums + bias) * multiplier) + zero, low, high)``."""

    multiplier: np.ndarray
    bias: np.ndarray
    zero: int
    low: int
    high: int


def rescaling_of(steps: list[Step], multiplier: np.ndarray, known: KnownValues) -> Rescaling:
    """``multiplier`` is what the operands' scales have already brought in."""
    bias, offset, is_rounded = np.zeros(()), np.zeros(()), False
    limits = [np.array(-np.inf), np.array(np.inf)]
    for step in steps:
        node, numbers = step.node, step.constants(known)
        if is_rounded and node.op in _SCALINGS | {"FloorDiv", "RightShift"}:
            raise DeclineError(f"{node.name!r} scales the result after it is rounded")
        if node.op in _SHIFTS:
            term = -numbers[0] if node.op == "Sub" else numbers[0]
            offset, limits = offset + term, [limit + term for limit in limits]
        elif node.op in traits.CLIPS:
            limits = [_clipped(limit, node.op, numbers) for limit in limits]
        elif node.op == "Cast" and _truncates(node) and not is_rounded:
            if (multiplier != 1).any() or (offset % 1).any():
                raise DeclineError(f"{node.name!r} truncates where a quantized op rounds")
        elif numbers:
            if node.op in _SCALINGS:  # What was added so far is a bias.
                bias, offset = bias + offset / multiplier, np.zeros(())
            factor = _factor(step, numbers[0])
            multiplier, offset = multiplier * factor, offset * factor
            limits = [limit * factor for limit in limits]
        if node.op in _ROUNDINGS and not is_rounded:
            is_floor, is_rounded = node.op in _FLOORS, True
            limits = [np.floor(limit) if is_floor else np.rint(limit) for limit in limits]
            if is_floor and not np.allclose(offset % 1, 0.5):
                raise DeclineError(f"{node.name!r} rounds down, and not to the nearest step")
            offset = offset - 0.5 * is_floor
    if not is_rounded and (multiplier != 1).any():
        raise DeclineError("the result is truncated, where a quantized op rounds")
    if not is_rounded:
        bias, offset = bias + offset, np.zeros(())
    low, high = (single(limit, "a limit of the clip") for limit in limits)
    if not LOWEST <= low < high <= HIGHEST:
        raise DeclineError("the result is not clipped to int8's range, so it may wrap around")
    zero = single(_whole(offset, "the result's zero point"), "the result's zero point")
    low, high = map(int, _whole(np.array([low, high]), "a limit of the clip"))
    return Rescaling(multiplier, _whole(bias, "the bias"), int(zero), low, high)


def _clipped(x: np.ndarray, op: str, numbers: list[np.ndarray]) -> np.ndarray:
    if op == "ClipByValue":
        return np.clip(x, *numbers)
    return (
        np.minimum(x, numbers[0])
        if op == "Minimum"
        else np.maximum(x, numbers[0] if numbers else 0)
    )
