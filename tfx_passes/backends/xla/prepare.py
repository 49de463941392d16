"""The ``prepare-for-xla`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.backends.backend import Backend
from tfx_passes.backends.legality.table import Legality, is_structural
from tfx_passes.backends.xla.legality import LEGALITY
from tfx_passes.backends.xla.padding import is_padded, padded_form, special_rule
from tfx_passes.errors import first_line
from tfx_passes.ir import Branch, Builder, Loop, Module, Node
from tfx_passes.ir.regions import BRANCH_OPS, LOOP_OPS
from tfx_passes.lowerings.slices import (
    Masks,
    one_axis_at_a_time,
    slice_then_expand,
    with_plain_positions,
)
from tfx_passes.lowerings.table import CannotLowerError, lower, lowering_for
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, apply_rules
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import replace_by_rule, splice

# TensorFlow sets this only on loops and branches that are traced under jit_compile.
_PASS_CONSTANTS_IN = "_xla_propagate_compile_time_consts"
# On a slice whose positions are known not to be negative.
_NORMALISED = "_tfx_normalised"
_MOST_ROUNDS = 6
_WRONG_WHEN_LOWERED_TOO = frozenset({
    "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter", "MatrixTriangularSolve",
    "Qr", "SelfAdjointEigV2", "Svd", "TensorStridedSliceUpdate",
})  # fmt: skip


@dataclass(frozen=True)
class PrepareForXla(Pass):
    """Avoid what XLA rejects, or silently gets wrong, in loops and on tensors of run-time size.

        y[-1], y[::2], ones_like(y), resize(y)    ->    the same, by the true size of y
        x[1:, :n], with n known at run time       ->    x[:, :n][1:]
        x[i] in a loop                            ->    gather(x, i)

    XLA pads a tensor whose size depends on the data, and those ops count the padding in. It takes
    `x[1:, :n]` for `x[:-1, :n]`, and fails to compile `x[i]` of an empty `x`, even in a loop that
    then runs no times. Loops and branches are marked so that sizes known outside them are known
    inside.
    """

    name = "prepare-for-xla"

    def run(self, module: Module, context: Context) -> None:
        for function in module.editable_functions():
            for note in filter(None, map(_note_on, function.nodes)):
                context.note(note)
        # A lowering may be written in ops that have the same fault.
        for _ in range(_MOST_ROUNDS):
            before = _lowered(context.report.changes)
            context.report.declined.clear()
            # Users first, so that each node's operands are still those that were analysed.
            apply_rules(_rules(context), context, users_first=True)
            if _lowered(context.report.changes) == before:
                return


def _rules(context: Context) -> Iterator[Rule]:
    shapes, calls = Shapes(context.module, stable_carries=True), context.calls
    backend = context.backend
    legality = (isinstance(backend, Backend) and backend.legality) or LEGALITY

    def rewrite_slice(node: Node, context: Context) -> bool:
        may_not_run = any(isinstance(r, Loop | Branch) for r in calls.enclosing(node.function))
        return _rewrite_slice(node, shapes, may_not_run)

    unmarked = Op(LOOP_OPS | BRANCH_OPS, where=lambda n: not n.attrs.get(_PASS_CONSTANTS_IN))
    yield Rule(unmarked, _mark, "regions marked", if_protected="rewrite")
    yield Rule(Op("StridedSlice"), lambda n, _: _split_slice(n, shapes), "{op} lowered", "skip")
    plain_slice = Op("StridedSlice", where=lambda node: _NORMALISED not in node.attrs)
    yield Rule(plain_slice, rewrite_slice, "slices rewritten", if_protected="skip")
    miscounted = Op(None, where=lambda node: _may_count_padding(node, shapes, legality))
    yield Rule(miscounted, lambda node, _: _avoid_padding(node, shapes), "{op} lowered")


def _mark(node: Node, context: Context) -> bool:
    node.attrs[_PASS_CONSTANTS_IN] = True
    return True


def _lowered(changes: dict[str, int]) -> int:
    return sum(count for what, count in changes.items() if what.endswith(" lowered"))


def _note_on(node: Node) -> str | None:
    if node.op in ("Assert", "CheckNumerics"):
        return "the model's assertions stay, but XLA does not check them"
    is_seeded = node.op.startswith(("Random", "Truncated", "Multinomial")) and any(
        node.attrs.get(key) for key in ("seed", "seed2")
    )
    return (
        "XLA ignores the seeds of tf.random.set_seed; use tf.random.stateless_*"
        if is_seeded
        else None
    )


def _may_count_padding(node: Node, shapes: Shapes, legality: Legality) -> bool:
    if not node.inputs or node.op == "StridedSlice" or is_structural(node):
        return False
    if special_rule(node, shapes):
        return True
    form = padded_form(node, shapes)
    return bool(form and legality.unshown(node.op, form)) and not _is_order_of_axes(node)


def _avoid_padding(node: Node, shapes: Shapes) -> bool:
    rule = special_rule(node, shapes) or lowering_for(node)
    try:
        if rule is None or node.op in _WRONG_WHEN_LOWERED_TOO:
            raise CannotLowerError("no rule avoids that")
        lower(node, rule)
    except (CannotLowerError, TypeError, ValueError) as error:
        raise DeclineError(
            "the size of its operand depends on the data, and XLA may count its padding in "
            f"({first_line(error)}); give the operand a fixed size and a mask"
        ) from None
    return True


def _is_order_of_axes(node: Node) -> bool:
    """XLA works that out while compiling, where nothing is padded."""
    uses = [(user, value) for value in node.outputs for user in value.users]
    return all(user.op == "Transpose" and user.inputs[0] is not value for user, value in uses)


def _split_slice(node: Node, shapes: Shapes) -> bool:
    """Beside a limit that it learns at run time, XLA ignores the starts and steps of other axes."""
    dims, masks = shapes[node.inputs[0]].dims, Masks.of(node)
    entries = node.inputs[1].shape.num_elements()
    if dims is None or entries is None:
        return False
    if all(value.constant() for value in node.inputs[1:]) and not any(map(is_padded, dims)):
        return False
    numbers = [
        [n if isinstance(n, int) else None for n in shapes[value].contents or [None] * entries]
        for value in node.inputs[1:]
    ]
    is_whole = masks.begin_mask & masks.end_mask & ~masks.shrink_axis_mask
    axes = [
        (entry, axis)
        for entry, axis in masks.axes(entries, len(dims))
        if not (is_whole >> entry & 1 and numbers[2][entry] == 1)
    ]
    if len(axes) < 2:
        return False
    if masks.new_axis_mask:
        lower(node, slice_then_expand)
    else:
        builder = Builder.replacing(node)
        x, *limits = node.inputs
        node.replace_with([splice(builder, one_axis_at_a_time, x, limits, numbers, masks, axes)])
    return True


def _rewrite_slice(node: Node, shapes: Shapes, may_not_run: bool) -> bool:
    dims, masks = shapes[node.inputs[0]].dims, Masks.of(node)
    entries = node.inputs[1].shape.num_elements()
    if dims is None or entries is None:
        return False
    begin, end, strides = (shapes[v].contents or (None,) * entries for v in node.inputs[1:])

    has_known_steps = all(isinstance(step, int) for step in strides)

    def goes_wrong(entry: int, dim: Dim | None) -> bool:
        if masks.shrink_axis_mask >> entry & 1:
            may_be_empty = may_not_run and (dim == 0 or isinstance(dim, Symbol))
            return may_be_empty or (is_padded(dim) and _may_be_negative(begin[entry]))
        if not has_known_steps:
            return False
        is_late = any(limit is None or is_padded(limit) for limit in (begin[entry], end[entry]))
        if is_late and strides[entry] != 1:
            return True
        if not any(map(is_padded, dims)):  # One padded axis upsets the others too.
            return False
        limits = [(begin, masks.begin_mask), (end, masks.end_mask)]
        used = [limit[entry] for limit, mask in limits if not mask >> entry & 1]
        return strides[entry] != 1 or any(map(_may_be_negative, used))

    axes = [(e, axis) for e, axis in masks.axes(len(begin), len(dims)) if goes_wrong(e, dims[axis])]
    if not axes:
        return False
    if has_known_steps:  # The rule has to see them.
        node.set_input(3, Builder.replacing(node).constant(list(strides), node.inputs[3].dtype))
    for added in replace_by_rule(node, with_plain_positions, masks, axes):
        if added.op == "StridedSlice":
            added.attrs[_NORMALISED] = True
    return True


def _may_be_negative(position: Dim | None) -> bool:
    return position.is_entry if isinstance(position, Symbol) else position is None or position < 0
