"""The ``lower-ops`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.backends import BACKENDS
from tfx_passes.backends.backend import Backend
from tfx_passes.backends.legality.faults import AVOIDED
from tfx_passes.backends.legality.remedies import Remedy, by_rule, remedy_for
from tfx_passes.backends.legality.table import Legality
from tfx_passes.errors import suggestion
from tfx_passes.ir import Builder, Node
from tfx_passes.lowerings.table import all_lowerings, lowering_for
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op

_PART_OF_A_PAIR = Op(("Real", "Imag"), Op("Complex", "Real", "Imag"))
_ALL_LEGALITIES = [backend.legality for backend in BACKENDS.values() if backend.legality]


@dataclass(frozen=True)
class LowerOps(RulePass):
    """Write ops that the target's consumer lacks or gets wrong in terms of ops that it has.

        clip_by_value(x, a, b)    ->    maximum(minimum(x, b), a)
        x + y, in uint8           ->    uint8(int32(x) + int32(y))

    [The table of ops](op-support.md) shows what that covers. Values and gradients stay the same;
    special functions are computed to float32 precision. Without a target, an op is lowered if any
    consumer needs that; `ops=A,B` lowers just those op types, whatever the target.
    """

    name = "lower-ops"

    ops: str = ""

    def __post_init__(self) -> None:
        if self.ops:
            known = set(all_lowerings()).union(*(each.faults.by_op for each in _ALL_LEGALITIES))
            for op in sorted(self._named - known):
                raise ValueError(f"there is no lowering for {op!r}. {suggestion(op, known)}")

    @property
    def _named(self) -> set[str]:
        return set(filter(None, self.ops.split(",")))

    def rules(self, context: Context) -> Iterator[Rule]:
        named, legalities = self._named, _ALL_LEGALITIES
        if isinstance(context.backend, Backend):
            legalities = [context.backend.legality] if context.backend.legality else []

        def remedy(node: Node) -> Remedy | None:
            if "_implements" in node.function.attrs:  # The converter replaces it as a whole.
                return None
            return _as_asked(node, legalities) if named else _as_needed(node, legalities)

        def lower(node: Node, context: Context) -> bool:
            op, found = node.op, remedy(node)
            assert found is not None
            _apply(found, node)
            context.changed(f"{op} {found.verb}")
            return True

        yield Rule(Op(named or None, where=remedy), lower, revisits=True)


def _as_needed(node: Node, legalities: list[Legality]) -> Remedy | None:
    remedies = (remedy_for(node, each) for each in legalities if each.why_illegal(node))
    return next(filter(None, remedies), None)


def _as_asked(node: Node, legalities: list[Legality]) -> Remedy | None:
    rule = lowering_for(node)
    if rule and rule.__name__.encode() not in node.attrs.get(AVOIDED, ()):
        return by_rule(node, rule, excused=(node.op,))
    faults = (each.faults.of(node) for each in legalities if not rule)
    fault = next((fault for fault in faults if fault and fault.workaround), None)
    return by_rule(node, fault.workaround, fault.ops) if fault and fault.workaround else None


def _apply(remedy: Remedy, node: Node) -> None:
    if names := _PART_OF_A_PAIR.match(node):
        node.replace_with([Builder.replacing(node).identity(names[node.op])])
    else:
        remedy.apply_or_decline()
