"""The ``hide-infinities`` pass."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Builder, Function, Node, Tensor, Value, ancestors
from tfx_passes.ir.kernels import evaluate
from tfx_passes.ops.traits import FEEDS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import splice

# They can make an infinity of ordinary numbers, as the log of a mask does.
_HAVE_POLES = frozenset({
    "Cast", "Div", "Exp", "Inv", "Log", "Log1p", "Pow", "RealDiv", "Reciprocal", "Rsqrt",
})  # fmt: skip
_MOST_ENTRIES = 2**24  # Of a tensor that is computed to look for infinities.


@dataclass(frozen=True)
class HideInfinities(RulePass):
    """Make infinite constants at run time, since TFLite's converter would make them finite.

        where(mask, x, -inf)    ->    where(mask, x, bitcast(bits of -inf + a zero))

    The zero is a random fraction rounded down, which the converter cannot compute ahead. The same
    is done where it would fold constants to an infinity, as in `log(mask)` or `x / 0`.
    """

    name = "hide-infinities"

    def rules(self, context: Context) -> Iterator[Rule]:
        constants_of = functools.cache(_Constants)
        zero_in = functools.cache(
            lambda function: splice(Builder(function, "hidden"), _opaque_zero)
        )

        def hide(node: Node, context: Context) -> bool:
            clamped = constants_of(node.function).clamped(node)
            if clamped is None:
                return False
            value, array, users = clamped
            with np.errstate(over="ignore"):
                single = array.astype(np.float32)
            if not np.array_equal(single, array, equal_nan=True):
                raise DeclineError(
                    "this float64 constant has an infinity, which TFLite would make finite; "
                    "round to float32 with --passes=double-to-float"
                )
            builder = Builder(node.function, f"{value.node.name}/hidden")
            bits = builder.constant(single.view(np.int32))
            hidden = splice(builder, _from_bits, bits, zero_in(node.function))
            value.replace_uses(builder.cast(hidden, value.dtype), value.users.keys() - users)
            return True

        floats = Op(_HAVE_POLES | {"Const"}, where=lambda node: node.output.dtype.is_floating)
        yield Rule(floats, hide, "constants hidden", if_protected="rewrite")


def _opaque_zero() -> tf.Tensor:
    fraction = tf.raw_ops.RandomUniform(shape=[1], dtype=tf.float32)
    return tf.reshape(tf.cast(fraction, tf.int32), [])


def _from_bits(bits: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(bits + zero, tf.float32)


class _Constants:
    """The values that the converter computes ahead."""

    def __init__(self, function: Function) -> None:
        effects = Effects()
        self._order: dict[Node, int] = {}
        self._tensors: dict[Node, list[Tensor] | None] = {}
        for node in function.sorted_nodes():
            is_known = all(value.node in self._order for value in node.inputs)
            if (
                is_known
                and node.op not in FEEDS
                and not node.callees()
                and effects.of(node).is_pure
            ):
                self._order[node] = len(self._order)

    def clamped(self, node: Node) -> tuple[Value, np.ndarray, set[Node]] | None:
        """The constant that goes wrong at ``node``, with the users that must not see it."""
        if node.pinned:
            return None
        if node in self._order:
            array = self._array(node.output) if node.output.users else None
            if array is not None and np.isinf(array).any():
                return node.output, array, set(node.output.users)
        elif node.op in ("Div", "RealDiv") and node.inputs[1].node in self._order:
            array = self._array(node.inputs[1])  # The converter multiplies by its reciprocal.
            if array is not None and not array.all():
                return node.inputs[1], array, {node}
        return None

    def _array(self, value: Value) -> np.ndarray | None:
        needed = ancestors([value.node], stop=lambda node: node.op == "Const")
        if not all(before.node in self._order for node in needed for before in node.inputs):
            return None  # It now follows from a hidden constant.
        for node in sorted(
            needed & self._order.keys() - self._tensors.keys(), key=self._order.__getitem__
        ):
            self._tensors[node] = self._compute(node)
        tensors = self._tensors.get(value.node)
        return tensors[value.index].numpy() if tensors else None

    def _compute(self, node: Node) -> list[Tensor] | None:
        if node.op == "Const":
            return [node.attrs["value"]]
        operands = [tensors[v.index] for v in node.inputs if (tensors := self._tensors[v.node])]
        counts = (value.shape.num_elements() or math.inf for value in node.outputs)
        is_affordable = max(counts, default=math.inf) <= _MOST_ENTRIES
        return (
            evaluate(node, operands)
            if is_affordable and len(operands) == len(node.inputs)
            else None
        )
