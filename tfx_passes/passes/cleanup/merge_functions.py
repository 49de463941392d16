"""The ``merge-functions`` pass."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Call, Function, Module, Node, Tensor, Value, regions_in
from tfx_passes.ir.attrs import exact
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

_LABELS = ("_user_specified_name", "_original_func_name", "debug_name")


@dataclass(frozen=True)
class MergeFunctions(Pass):
    """Store once the functions that differ only in their names.

        a: f(x), b: g(x)  where  f(v) = g(v) = v @ w    ->    a: f(x), b: f(x)

    A Keras export has two signatures with the same body, so freezing stores every weight twice
    until they are merged. Functions that the model's objects or gradients know by name stay
    apart, and so do those with a state of their own, such as a random op. Run it last: other
    passes do less to a function that has several callers.
    """

    name = "merge-functions"

    def run(self, module: Module, context: Context) -> None:
        functions, effects = module.functions(), Effects(module)
        outlines = Counter(map(_outline, functions))
        numbering = _Numbering(effects)
        first: dict[Hashable, Function] = {}
        for function in functions:
            if outlines[_outline(function)] == 1 or not _is_anonymous(function, module):
                continue
            twin = first.setdefault(numbering.structure(function), function)
            if twin is not function and effects.of_function(function).varies:
                reason = f"it equals {twin.name!r}, but each has stateful ops of its own"
                context.declined(function.exit, reason)
            else:
                numbering.twins[function] = twin
        for region in (region for function in functions for region in regions_in(function)):
            # Gradients need each loop and branch to have functions of its own.
            if isinstance(region, Call) or module.signatures_only:
                region.node.map_callees(numbering.twin_of)
        context.changed("functions merged", len(functions) - len(module.functions()))


def _outline(function: Function) -> Hashable:
    """Enough to tell most functions apart without reading their weights."""
    return len(function.nodes), len(function.params), len(function.results)


def _is_anonymous(function: Function, module: Module) -> bool:
    is_known = function is module.graph or function.sealed or function in module.exported
    return not (is_known or has_v1_control_flow(function))


class _Numbering:
    """Gives nodes that compute alike from the parameters the same number, in any function."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._numbers: dict[Hashable, int] = {}
        self.twins: dict[Function, Function] = {}

    def twin_of(self, function: Function) -> Function:
        return self.twins.get(function, function)

    def structure(self, function: Function) -> Hashable:
        """Equal for two functions only if either can stand for the other."""
        numbers: dict[Node, int] = {}
        for slot, param in enumerate(function.params):
            numbers[param.node] = self._number(param.node, numbers, slot)
        for node in (*function.sorted_nodes(), function.exit):
            numbers[node] = self._number(node, numbers)
        counts = Counter(numbers.values())
        # Equal numbers cannot say which of two effects a user meant.
        if any(counts[numbers[n]] > 1 and self._effects.of(n).must_run for n in function.nodes):
            return function
        return self._attrs(function.attrs), frozenset(counts.items())

    def _number(self, node: Node, numbers: dict[Node, int], slot: int | None = None) -> int:
        attrs = dict(node.attrs)
        if not node.overrides_gradient:  # A call's own mark is numbered anew in each trace.
            attrs.pop(GRADIENT_MARK, None)
        key = (
            node.op,
            slot,
            node.device,
            self._attrs(attrs),
            tuple((numbers[value.node], value.index) for value in node.inputs),
            frozenset(numbers[before] for before in node.controls),
            tuple(map(_type, node.outputs)),
        )
        return self._numbers.setdefault(key, len(self._numbers))

    def _attrs(self, attrs: dict[str, Any]) -> Hashable:
        return frozenset((key, self._attr(v)) for key, v in attrs.items() if key not in _LABELS)

    def _attr(self, value: Any) -> Hashable:
        if isinstance(value, tuple):
            return tuple(map(self._attr, value))
        if isinstance(value, Function):
            return self.twin_of(value)
        # Large tensors compare by identity, but folding makes each function its own copy.
        is_weight = isinstance(value, Tensor) and value.is_plain and not value.is_small
        return (value.dtype, value.shape, value.digest) if is_weight else exact(value)


def _type(value: Value) -> Hashable:
    return value.spec, value.handle_data
