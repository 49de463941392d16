"""The ``pin-transposes`` pass."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.ir import Builder, Node
from tfx_passes.lowerings.tensors import lasting_copy
from tfx_passes.ops import traits
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import splice

# The operand that the converter may end up subtracting from a constant, or dividing one by.
_COMES_SECOND = {
    **dict.fromkeys(("Sub", "Div", "RealDiv", "TruncateDiv", "DivNoNan", "Xdivy"), 1),
    "Reciprocal": 0,
}
# The converter removes these where they turn out to do nothing to their first operand.
_MAY_DO_NOTHING = frozenset({
    "StopGradient", "PreventGradient", "Snapshot", "EnsureShape", "CheckNumerics", "Cast",
    "Reshape", "Squeeze", "ExpandDims", "Transpose", "BroadcastTo", "Tile", "Pad", "Slice",
    "StridedSlice", "Pack", "Unpack", "ConcatV2", "AddN", "IdentityN", "Neg", "LogicalNot",
})  # fmt: skip
# The converter may move a transpose from any operand of these to the result.
_PASSES_ON = _MAY_DO_NOTHING | {
    "Identity", "Add", "AddV2", "BiasAdd", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum",
    "Relu", "Relu6", "Ceil", "Floor", "Round", "Exp", "Tanh", "Sigmoid", "Sqrt", "Square", "Pow",
}  # fmt: skip


@dataclass(frozen=True)
class PinTransposes(RulePass):
    """Copy a transposed tensor where TFLite's converter would move the transpose wrongly.

        1 - transpose(x)    ->    1 - copy(transpose(x))

    In moving one past arithmetic with a constant, it always puts the constant second. Past a
    squeeze, it mistakes negative axes, unknown sizes and axes of equal size. It merges two
    transposes around a reshape into one that has several unknown sizes.
    """

    name = "pin-transposes"

    def rules(self, context: Context) -> Iterator[Rule]:
        transposed: set[Node] = set()

        def pin(node: Node, context: Context) -> int:
            slots = [
                slot
                for slot, value in enumerate(node.inputs)
                if value.node in transposed and _is_moved_wrongly(node, slot)
            ]
            for slot in slots:
                builder = Builder(node.function, "pinned")
                node.set_input(slot, splice(builder, lasting_copy, node.inputs[slot]))
            is_passed_on = any(value.node in transposed for value in node.inputs)
            if node.op == "Transpose" or (is_passed_on and node.op in _PASSES_ON):
                transposed.add(node)
            return len(slots)

        yield Rule(Op(None), pin, "operands copied", if_protected="rewrite")


def _is_moved_wrongly(node: Node, slot: int) -> bool:
    if node.op in ("Squeeze", "Reshape"):
        return slot == 0 and _has_unclear_axes(node)
    is_negated = node.inputs[slot].source().node.op == "Neg"
    return _COMES_SECOND.get(node.op) == slot or (is_negated and node.op in traits.ADDS)


def _has_unclear_axes(node: Node) -> bool:
    sizes = node.inputs[0].shape.as_list() if node.inputs[0].shape.rank else []
    if node.op == "Squeeze" and (
        min(node.attrs["squeeze_dims"], default=0) < 0 or sizes.count(None) > 1
    ):
        return True
    is_open = node.output.shape.rank and node.output.shape.as_list().count(None) > 1
    if is_open and any(user.op == "Transpose" for user in node.output.users):
        return True
    rest = list(itertools.dropwhile(lambda size: size == 1, sizes))
    return len(set(rest)) < len(rest) < len(sizes) and bool(node.output.shape == rest)
