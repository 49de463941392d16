"""The ``cure-nans`` pass."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from gradients.safe_select.safe_select_gradients import SafeSelectGradients
from tfx_passes.ir import Module, Node, Value
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.table import lower
from tfx_passes.lowerings.tensors import marked, masked, same_op, unless
from tfx_passes.ops import traits
from tfx_passes.ops.slopes import MAY_BE_SINGULAR
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, apply_rules
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.patterns import Op

_CURED = "_tfx_cured"
_FURTHEST = 3  # So many elementwise ops may lie between a trap's two ends.


def _same(op: str, attrs: AttrKey, *operands: tf.Tensor) -> tf.Tensor:
    with marked(_CURED):
        return same_op(op, attrs, operands)[0]


def _flat_at_zero(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    return _same(op, attrs, tf.where(x == 0, tf.stop_gradient(x), x))


def _masked_product(x: tf.Tensor, y: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    def beside(mask: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return tf.where(
            mask == 0, tf.stop_gradient(masked(tf.math.is_finite(factor), factor)), factor
        )

    return _same(op, attrs, beside(y, x), beside(x, y))


def _over_a_norm(x: tf.Tensor, norm: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    is_empty = (x == 0) & (norm == 0)
    return unless(is_empty, _same(op, attrs, x, unless(is_empty, norm, 1)))


def _over_open_rows(logits: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    is_closed = tf.reduce_all(logits == -math.inf, -1, keepdims=True)
    return unless(is_closed, _same(op, attrs, unless(is_closed, logits)))


def _comes_from(ops: Collection[str], value: Value, steps: int = _FURTHEST) -> bool:
    node = value.source().node
    if node.op in ops and not (node.op == "RealDiv" and node.inputs[1].constant()):
        return True
    is_plain = traits.is_elementwise(node.op) or node.op in traits.RESHAPES | {"Select"}
    is_followed = steps > 0 and is_plain and _CURED not in node.attrs
    return is_followed and any(_comes_from(ops, each, steps - 1) for each in node.inputs)


def _may_mask(node: Node) -> bool:
    is_scaled = any(value.shape.rank == 0 and value.constant() for value in node.inputs)
    return not is_scaled and any(_comes_from(MAY_BE_SINGULAR, value) for value in node.inputs)


def _is_clipped(log: Node) -> bool:
    return any(user.op in ("ClipByValue", "Maximum", "Minimum") for user in log.output.users)


def _divides_by_a_root(node: Node) -> bool:
    return _comes_from(("EuclideanNorm", "Sqrt"), node.inputs[1])


@dataclass(frozen=True)
class _Cure:
    op: str
    applies: Callable[[Node], bool]
    rule: Callable[..., Any]
    change: str


# Those that look at the op before them come first.
_CURES = {
    "masks": _Cure("Mul", _may_mask, _masked_product, "0 times NaN or infinity is now 0"),
    "norms": _Cure("RealDiv", _divides_by_a_root, _over_a_norm, "0 over a norm of 0 is now 0"),
    "roots": _Cure("Sqrt", lambda _: True, _flat_at_zero, "a root now has the slope 0 at 0"),
    "logs": _Cure(
        "Log", _is_clipped, _flat_at_zero, "a clipped logarithm now has the slope 0 at 0"
    ),
    "softmax": _Cure("Softmax", lambda _: True, _over_open_rows, "a row of -inf now gives zeros"),
}


@dataclass(frozen=True)
class CureNans(Pass):
    """Change the usual causes of NaN on purpose, only where they give NaN or infinity.

        log(h) * mask    ->    where(mask == 0, 0, log(h)) * mask

    `only` lists cures, with commas; by default all run. Apply it to the forward function.

    - `masks`, for `log(h) * mask` and the like: 0 times NaN or infinity is 0, with no gradient.
    - `roots`, for `sqrt(maximum(d, 0))` and the norm of zeros: a root has the slope 0 at 0.
    - `norms`, for `x / norm(x)`: a row of zeros stays zeros.
    - `logs`, for `clip(log(h))`: the logarithm has the slope 0 at 0.
    - `softmax`: a row that is masked with -inf throughout gives zeros.
    """

    name = "cure-nans"
    precedes_gradients = True

    only: str = ""

    def __post_init__(self) -> None:
        if not self._names() <= _CURES.keys():
            raise ValueError(f"the cures are {', '.join(_CURES)}")

    def _names(self) -> set[str]:
        return set(self.only.split(",") if self.only else _CURES)

    def run(self, module: Module, context: Context) -> None:
        for name, cure in _CURES.items():
            if name in self._names() and apply_rules(
                [_rule(name, cure)], context, users_first=True
            ):
                context.note(cure.change)
                module.departures.append(cure.change)
                if name == "masks":
                    context.report.declined += SafeSelectGradients().run_as_step(context).declined


def _rule(name: str, cure: _Cure) -> Rule:
    def is_open(node: Node) -> bool:
        return node.output.dtype.is_floating and _CURED not in node.attrs and cure.applies(node)

    return Rule(
        Op(cure.op, where=is_open), lambda node, _: bool(lower(node, cure.rule)), f"{name} cured"
    )
