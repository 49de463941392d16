"""Copies of ops that run even where the originals would not, without spoiling gradients."""

from collections.abc import Callable, Collection, Iterable

import tensorflow as tf

from tfx_passes.analysis.speculation import is_differentiable, keeps_zero_gradients
from tfx_passes.ir import Builder, Cloner, Node, Value


class Speculator:
    """Copies nodes through ``cloner``; their gradients flow only if ``is_taken()`` holds.

    When the results go unused, a gradient such as that of ``sqrt(0)`` is zero times infinity.
    So the operands of such ops pass through ``where(taken, x, stop_gradient(x))``.
    """

    def __init__(
        self,
        cloner: Cloner,
        differentiated: Collection[Value],
        is_taken: Callable[[], Value] | None,
    ) -> None:
        self.cloner = cloner
        self._differentiated = differentiated
        self._is_taken = is_taken
        # For copied values: the same value, of which no gradient leaks.
        self._shielded: dict[Value, Value] = {}

    def clone(self, nodes: Iterable[Node]) -> list[Node]:
        """Copy ``nodes``, given with producers first, and leave their control edges behind."""
        copies = []
        for node in nodes:
            (copy,) = self.cloner.clone([node])
            for before in list(copy.controls):
                copy.remove_control(before)
            if self._is_taken and needs_shield(node, self._differentiated):
                copy.set_inputs([self._shield(value, self._is_taken) for value in copy.inputs])
            if all(self._is_tight(value) for value in copy.inputs):
                self._shielded.update((value, value) for value in copy.outputs)
            copies.append(copy)
        return copies

    def _is_tight(self, value: Value) -> bool:
        return (
            not is_differentiable(value)
            or value.constant() is not None
            or self._shielded.get(value) is value
        )

    def _shield(self, value: Value, is_taken: Callable[[], Value]) -> Value:
        if self._is_tight(value):
            return value
        if value not in self._shielded:
            builder = Builder(self.cloner.target, f"{self.cloner.prefix}if_taken")
            shielded = builder.op("SelectV2", is_taken(), value, builder.op("StopGradient", value))
            self._shielded.update({value: shielded, shielded: shielded})
        return self._shielded[value]


def needs_shield(node: Node, differentiated: Collection[Value]) -> bool:
    is_reached = any(value in differentiated for value in node.outputs)
    has_slopes = any(is_differentiable(v) and v.dtype is not tf.resource for v in node.inputs)
    return is_reached and has_slopes and not keeps_zero_gradients(node)
