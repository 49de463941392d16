"""Whether a consumer computes a node rightly. What no test has shown to be right is illegal."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from tfx_passes.backends.legality.faults import Faults
from tfx_passes.backends.legality.forms import Form, form_of, in_words
from tfx_passes.ir import Node, region_of
from tfx_passes.ops import traits
from tfx_passes.ops.grids import INT8_MARK, ROUNDING
from tfx_passes.ops.lists import OPTIONAL_OPS, is_list_op
from tfx_passes.ops.state import is_variable_op
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW, is_v1_array_op

IS_OLDER = tuple(map(int, tf.__version__.split(".")[:2])) < (2, 22)
_PLUMBING = traits.FEEDS | {"Const", "Identity", "IdentityN", "NoOp", "Assert"}


@dataclass(frozen=True, eq=False)
class Legality:
    title: str
    # For each op, the facts of the forms that the search has shown right in the consumer.
    shown: Mapping[str, Form]
    faults: Faults
    # Ops whose results cannot be compared call by call, and that have tests of their own.
    tested_apart: frozenset[str] = frozenset()
    # A reason that holds whatever the op is, or None.
    rejects: Callable[[Node], str | None] = lambda node: None
    # What TensorFlow 2.18 lacks of `shown`: a fact for each op, or "" for the whole op. Releases
    # before the one that was measured are all taken to lack it.
    newer: Mapping[str, str] = field(default_factory=dict)
    unfed: tuple[tf.DType, ...] = ()  # The types that no input may have, even one that is unused.
    in_int8: frozenset[str] = frozenset({ROUNDING})  # Once marked, these have tests of their own.

    def why_illegal(self, node: Node) -> str | None:
        """Variables, lists and control flow are left to the backend's obstacles."""
        if node.op == "Placeholder" and node.output.dtype in self.unfed:
            return f"{self.title} takes no input of {node.output.dtype.name}"
        if is_structural(node) or (node.op in self.in_int8 and INT8_MARK in node.attrs):
            return None
        reason = self.rejects(node)
        if not reason and (fault := self.faults.of(node)):
            reason = fault.what
        if not reason and not self.has(node.op):
            reason = "lacks this op, or gets it wrong"
        if not reason and (unshown := self.unshown(node.op, form_of(node))):
            reason = f"lacks this op, or gets it wrong, {in_words(min(unshown))}"
        return reason and f"{self.title} {reason}"

    def has(self, op: str) -> bool:
        is_too_new = IS_OLDER and self.newer.get(op) == ""
        return (op in self.shown or op in self.tested_apart) and not is_too_new

    def unshown(self, op: str, facts: Form) -> Form:
        shown = facts if op in self.tested_apart else self.shown.get(op, frozenset())
        doubted = self.faults.distrusted.get(op, set()) | {self.newer.get(op) if IS_OLDER else None}
        return facts - shown | facts & doubted

    def takes(self, op: str, *facts: str) -> bool:
        return self.has(op) and not self.unshown(op, frozenset(facts))


def is_structural(node: Node) -> bool:
    is_on_lists = node.op in ("AddN", "ZerosLike") and node.output.dtype is tf.variant
    return is_on_lists or _is_structural(node.op) or region_of(node) is not None


@functools.cache
def _is_structural(op: str) -> bool:
    return (
        op in _PLUMBING | V1_CONTROL_FLOW | OPTIONAL_OPS
        or is_variable_op(op)
        or is_list_op(op)
        or is_v1_array_op(op)
    )
