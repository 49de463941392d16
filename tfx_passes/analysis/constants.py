"""Values that are known before the model runs, though no Const gives them where they are used."""

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.sources import Sources
from tfx_passes.ir import Function, Module, Node, Tensor, Value
from tfx_passes.ir.core import PARAM
from tfx_passes.ir.kernels import evaluate
from tfx_passes.ops import traits


class Constants:
    """What ``functions`` compute from constants alone, their own or their callers'."""

    def __init__(self, module: Module, functions: list[Function]) -> None:
        self._origins: dict[Value, Value] = {}  # Parameters lead to what was passed for them.
        self._effects, sources = Effects(module), Sources(module)
        for function in reversed(functions):
            for param in function.params:
                passed = {value and self._origins.get(value) for value in sources.of(param)}
                if len(passed) == 1 and (origin := passed.pop()) and not param.node.pinned:
                    self._origins[param] = origin
            for node in function.sorted_nodes():
                if all(map(self.__contains__, node.inputs)) and self._is_computable(node):
                    self._origins.update((value, value) for value in node.outputs)

    def __contains__(self, value: Value) -> bool:
        return value in self._origins

    def _is_computable(self, node: Node) -> bool:
        return not (
            node.pinned
            or node.op in traits.FEEDS
            or node.op.startswith(("Stateless", "Xla"))  # XLA's kernels give other values.
            or node.callees()
            or any(value.dtype in (tf.variant, tf.resource) for value in node.outputs)
            or not self._effects.of(node).is_pure
        )

    def compute(self, node: Node) -> list[Tensor] | None:
        """The results of a node whose operands are known, or None if a kernel fails."""
        results: dict[Node, list[Tensor]] = {}
        pending = [node]
        while pending:
            last = pending[-1]
            operands = [self._origins[value] for value in last.inputs]
            if missing := [value.node for value in operands if value.node not in results]:
                pending.append(missing[0])
                continue
            tensors = [results[value.node][value.index] for value in operands]
            if last.op == "Const":
                tensors = [last.attrs["value"]]
            elif last.op not in traits.IDENTITIES:
                tensors = evaluate(last, tensors) or []
            if not tensors:
                return None
            results[pending.pop()] = tensors
        return results[node]


class KnownValues:
    def __init__(self, module: Module) -> None:
        self._constants, self.sources = Constants(module, module.functions()), Sources(module)

    def passed_for(self, value: Value) -> Value:
        """What some caller passes for a parameter, as far out as that can be followed."""
        while value.node.op == PARAM and (
            outer := next(filter(None, self.sources.of(value)), None)
        ):
            value = outer
        return value

    def array(self, value: Value) -> np.ndarray | None:
        if value not in self._constants:
            return None
        value = self.passed_for(value)
        tensors = self._constants.compute(value.node)
        return tensors[value.index].numpy() if tensors else None
