"""Which handles can be the same variable."""

import functools
import itertools
from collections.abc import Hashable, Sequence

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import resource_root
from tfx_passes.ir import Function, Loop, Module, Node, Value, region_of
from tfx_passes.ops.state import VARIABLE_DECLARATIONS


class Aliases:
    """Whether handles in one function can name the same variable, in any call of it."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._known: dict[tuple[Value, Value], bool] = {}
        self._origins: dict[Value, frozenset[Hashable]] = {}

    @functools.cached_property
    def _callers(self) -> dict[Function, list[Node]]:
        return CallGraph(self._module).sites

    def origins(self, handle: Value) -> frozenset[Hashable]:
        """The variables that it can be in any call, with None for one that cannot be traced.

        This is coarser than ``may_be_same``, but sorts many handles without comparing each pair.
        """
        root = resource_root(handle)
        if not _is_param(root):
            return frozenset({_declared_as(root)})
        if root not in self._origins:
            passed = [_operand(caller, root) for caller in self._callers[root.node.function]]
            outer = ({None} if value is None else self.origins(value) for value in passed)
            self._origins[root] = frozenset({root}).union(*outer)
        return self._origins[root]

    def may_overlap(self, handles: Sequence[Value]) -> bool:
        return any(itertools.starmap(self.may_be_same, itertools.combinations(handles, 2)))

    def may_be_same(self, a: Value, b: Value) -> bool:
        pair = resource_root(a), resource_root(b)
        if pair not in self._known:
            self._known[pair] = self._compare(*pair)
        return self._known[pair]

    def _compare(self, a: Value, b: Value) -> bool:
        if a is b:
            return True
        owners = [value.node.function for value in (a, b) if _is_param(value)]
        if not owners:
            names = _declared_as(a), _declared_as(b)
            return None in names or names[0] == names[1]
        function = owners[0]
        for caller in self._callers[function]:
            first, second = (
                _operand(caller, v) if _is_param(v) and v.node.function is function else v
                for v in (a, b)
            )
            if first is None or second is None or self.may_be_same(first, second):
                return True
        # Whoever calls from outside passes distinct variables; anything else is a guess.
        return any(not _is_param(value) and _declared_as(value) is None for value in (a, b))


def _operand(caller: Node, param: Value) -> Value | None:
    """What ``caller`` always passes for ``param``, if that is known."""
    region, slot = region_of(caller), param.node.function.params.index(param)
    if region is None or (isinstance(region, Loop) and not region.is_invariant(slot)):
        return None
    return region.operands[slot]


def _is_param(value: Value) -> bool:
    return value.node not in value.node.function.nodes


def _declared_as(handle: Value) -> Hashable | None:
    """What identifies the variable, or None if it is chosen at run time."""
    node = handle.node
    if node.op in VARIABLE_DECLARATIONS:
        name = node.attrs["shared_name"]
        return (node.attrs["container"], name) if name and name != _ANONYMOUS else node
    return node if node.op in ("Placeholder", "TemporaryVariable") else None


# The shared name that asks TensorFlow for a new variable every time.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
