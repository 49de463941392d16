"""One step from an illegal node towards legal ones."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.backends.legality.faults import AVOIDED
from tfx_passes.backends.legality.forms import form_of, type_attr
from tfx_passes.backends.legality.shared_faults import has_bfloat16
from tfx_passes.backends.legality.table import Legality
from tfx_passes.backends.legality.widening import (
    can_widen,
    retype_indices,
    widen,
    wider_type,
    with_other_indices,
)
from tfx_passes.errors import first_line
from tfx_passes.ir import Node
from tfx_passes.ir.module import callees_first
from tfx_passes.lowerings.flattening import flattening_for
from tfx_passes.lowerings.table import CannotLowerError, Rule, is_real, lower, lowering_for
from tfx_passes.rewriting.driver import DeclineError


@dataclass(frozen=True)
class Remedy:
    verb: str  # For the report.
    apply: Callable[[], None]  # It replaces the node.

    def apply_or_decline(self) -> None:
        try:
            self.apply()
        except (CannotLowerError, TypeError, ValueError) as error:
            raise DeclineError(first_line(error)) from None


def remedy_for(node: Node, legality: Legality) -> Remedy | None:
    """The cheapest first: another type, a workaround, other ops, fewer axes."""
    unshown = legality.unshown(node.op, form_of(node))
    if wider := wider_type(node, legality):
        return Remedy("widened", lambda: widen(node, wider))
    is_rejected = legality.rejects(node)
    has_many_axes = is_rejected and is_real(node) and not has_bfloat16(node)
    if has_many_axes and (rule := flattening_for(node)):
        return by_rule(node, rule)  # Or else each op of its lowering would be flattened in turn.
    fault = None if is_rejected else legality.faults.of(node)
    if fault and fault.workaround:
        return by_rule(node, fault.workaround, fault.ops)
    if indices := with_other_indices(node, unshown, legality):
        return Remedy("given other index types", lambda: retype_indices(node, indices))
    if rule := lowering_for(node):
        return by_rule(node, rule)
    is_rank_the_cause = legality.has(node.op) and not fault and is_real(node)
    if (
        is_rank_the_cause
        and all(fact.startswith("rank=") for fact in unshown)
        and (rule := flattening_for(node))
    ):
        return by_rule(node, rule)
    return None


def by_rule(node: Node, rule: Rule, excused: tuple[str, ...] = ()) -> Remedy:
    """Where the rule uses the ``excused`` ops, they are marked as free of its fault."""
    key = type_attr(node)
    if key and node.attrs[key] in (tf.float16, tf.bfloat16) and can_widen(node, tf.float32):
        # The steps of a rule would add up their rounding.
        return Remedy("widened", lambda: widen(node, tf.float32))
    return Remedy("lowered", functools.partial(_lower, node, rule, excused))


def _lower(node: Node, rule: Rule, excused: tuple[str, ...]) -> None:
    op, inherited = node.op, node.attrs.get(AVOIDED, ())
    added = lower(node, rule)
    inner = callees_first([callee for new in added for callee in new.callees()])
    added += [new for callee in inner for new in callee.sorted_nodes()]
    for new in added:
        marks = inherited if new.op == op else ()
        if new.op in excused:
            marks += (rule.__name__.encode(),)
        if marks:
            new.attrs[AVOIDED] = marks
