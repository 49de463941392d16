"""Which tensors may be one and the same once TFLite's converter has dropped needless ops."""

from collections.abc import Collection

from tfx_passes.analysis.ranges import range_of
from tfx_passes.ir import Function, Node, Value, region_of
from tfx_passes.ops import traits

# The converter has no rule by which these give back an operand.
_ALWAYS_STAY = frozenset({
    "ArgMax", "ArgMin", "Conv2D", "Cos", "DepthwiseConv2dNative", "Exp", "Fill", "Greater",
    "GreaterEqual", "Less", "LessEqual", "LogSoftmax", "MatMul", "OnesLike", "Range", "Shape",
    "Sigmoid", "Sin", "Size", "Softmax", "Tanh", "Where", "ZerosLike",
})  # fmt: skip
# Their results may be constants whatever their operands are.
_NEED_ONLY_SHAPES = traits.SHAPE_QUERIES | traits.FILLED_LIKE


def outlines(function: Function) -> dict[Value, frozenset[str | Value]]:
    """For each value, the parameters and the lasting ops behind it.

    The converter merges equal work, so values with the same outline may become one.
    """
    found: dict[Value, frozenset[str | Value]] = {p: frozenset([p]) for p in function.params}
    for node in function.sorted_nodes():
        outline: frozenset[str | Value] = frozenset([node.op] if node.op in _ALWAYS_STAY else [])
        outline = outline.union(*(found[value] for value in node.inputs))
        if _is_lasting_copy(node) and node.inputs[0].node.op == "ExpandDims":
            outline |= {f"copy {len(outline)}"}
        found |= dict.fromkeys(
            node.outputs, frozenset() if node.op in _NEED_ONLY_SHAPES else outline
        )
    return found


class Aliases:
    def __init__(self, function: Function, varying: Collection[Value]) -> None:
        """All parameters but the ``varying`` ones may turn out to be constants."""
        self._varying = set(varying)
        for node in function.sorted_nodes():
            is_fed = not self._varying.isdisjoint(node.inputs)
            if is_fed and node.op not in _NEED_ONLY_SHAPES and not _may_be_zeroed(node):
                self._varying.update(node.outputs)

    def of(self, value: Value) -> set[Value]:
        """``value``, and all that the converter may use in its place."""
        seen, pending = {value}, [value]
        while pending:
            fresh = set(self._stand_ins(pending.pop())) - seen
            seen |= fresh
            pending += fresh
        return {
            v for v in seen if v.dtype == value.dtype and v.shape.is_compatible_with(value.shape)
        }

    def _stand_ins(self, value: Value) -> list[Value]:
        node = value.node
        if node.op in _ALWAYS_STAY or _is_lasting_copy(node):
            return []
        if node.op == "IdentityN":
            return [node.inputs[value.index]]
        if (region := region_of(node)) and (operand := region.forwarded_operand(value.index)):
            return [operand]
        if node.op in traits.NEUTRAL_OPERAND:
            pairs = zip(node.inputs, reversed(node.inputs), strict=True)
            return [
                operand
                for operand, other in pairs
                if self._may_be(other, traits.NEUTRAL_OPERAND[node.op])
            ]
        return node.inputs

    def _may_be(self, value: Value, number: int) -> bool:
        """Two constants that are not neutral may be joined into one that is."""
        if value in self._varying:
            return False
        low, high = range_of(value)
        return low <= number <= high or any(map(self._follows_constant_step, value.users))

    def _follows_constant_step(self, node: Node) -> bool:
        earlier = (value.source().node for value in node.inputs if value in self._varying)
        return any(
            n.op in traits.NEUTRAL_OPERAND and not self._varying.issuperset(n.inputs)
            for n in earlier
        )


def _may_be_zeroed(node: Node) -> bool:
    if node.op == "Sub":
        return node.inputs[0].source() is node.inputs[1].source()
    return node.op == "Mul" and any(range_of(value) == (0, 0) for value in node.inputs)


def _is_lasting_copy(node: Node) -> bool:
    """A gather at one position, which takes an axis away."""
    return node.op == "GatherV2" and node.inputs[1].shape.rank == 0
