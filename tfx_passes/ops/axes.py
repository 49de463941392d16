"""Along which axes ops treat each slice on its own, and where those axes end up."""

from collections.abc import Callable, Collection, Sequence

from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.einsum import Labels, axis_labels, ellipsis_rank, terms
from tfx_passes.ops.known import AxisError, Known
from tfx_passes.ops.operands import ALONG_AXES, channel_axis
from tfx_passes.ops.registry import RulesByOp
from tfx_passes.ops.slices import subscripts

# For each axis of an operand, the result's axis, or None if the op works across it.
AxisMap = Sequence[int | None]
# By the operand's position. An operand that is left out is a setting of the op.
AxisMaps = dict[int, AxisMap]
Rule = Callable[[Node, Known], AxisMaps]
_RULES = RulesByOp[Rule]()

# In these, an operand's axis of size one stands for any size.
BROADCASTS = traits.BROADCASTING | {"BatchMatMulV2", "BatchMatMulV3"}


def axis_maps(node: Node, known: Known) -> AxisMaps:
    if node.op not in _RULES:
        raise AxisError(node, "is not known to treat the examples of a batch one by one")
    return _RULES[node.op](node, known)


def _across(rank: int, axes: Collection[int], keep: bool = True) -> AxisMap:
    """The op works across ``axes``, which the result lacks unless ``keep``."""
    used = {axis % rank for axis in axes} if rank else set()
    left = [axis for axis in range(rank) if keep or axis not in used]
    return [None if axis in used else left.index(axis) for axis in range(rank)]


def _aligned(rank: int, result_rank: int) -> AxisMap:
    return range(result_rank - rank, result_rank)


@_RULES.enter(*traits.UNARY_ELEMENTWISE, *traits.BROADCASTING, *traits.SAME_SHAPE_ELEMENTWISE)
@_RULES.enter("ClipByValue")
def _elementwise(node: Node, known: Known) -> AxisMaps:
    ranks = list(map(known.rank, node.inputs))
    return {index: _aligned(rank, max(ranks)) for index, rank in enumerate(ranks)}


@_RULES.enter("BroadcastTo")
def _broadcast(node: Node, known: Known) -> AxisMaps:
    before, after = known.dims(node.inputs[0]), known.dims(node.output)
    axes = range(len(after) - len(before), len(after))
    return {
        0: [axis if dim == after[axis] else None for dim, axis in zip(before, axes, strict=True)]
    }


@_RULES.enter("Select")
def _select(node: Node, known: Known) -> AxisMaps:
    return {index: range(known.rank(value)) for index, value in enumerate(node.inputs)}


@_RULES.enter(*traits.COPIES)
@_RULES.enter("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "Bucketize", "AsString")
@_RULES.enter("StringToNumber", "StringToHashBucketFast", "StringLower", "StaticRegexReplace")
def _first_operand(node: Node, known: Known) -> AxisMaps:
    return {0: range(known.rank(node.inputs[0]))}


@_RULES.enter("LookupTableFindV2")
def _table(node: Node, known: Known) -> AxisMaps:
    return {1: range(known.rank(node.inputs[1]))}


@_RULES.enter(*traits.ON_EACH_IMAGE, *traits.BATCH_NORMS, *traits.BATCH_SHUFFLES)
@_RULES.enter(*traits.TRANSPOSED_CONVOLUTIONS, "MaxPoolV2", "ScaleAndTranslate")
def _images(node: Node, known: Known) -> AxisMaps:
    operand = 2 if "Backprop" in node.op else 0
    is_mixed = node.attrs.get("is_training") or any(
        node.attrs[name][0] != 1 for name in ("ksize", "strides") if name in node.attrs
    )
    return {operand: [None if is_mixed else 0] + [None] * (known.rank(node.inputs[operand]) - 1)}


@_RULES.enter("Softmax", "LogSoftmax", "TopKV2", "BiasAdd", "FakeQuantWithMinMaxVarsPerChannel")
def _last_axis(node: Node, known: Known) -> AxisMaps:
    axis = channel_axis(node.attrs.get("data_format", b"NHWC"))
    return {0: _across(known.rank(node.inputs[0]), [axis])}


@_RULES.enter(*ALONG_AXES)
def _along_axes(node: Node, known: Known) -> AxisMaps:
    data, axes = ALONG_AXES[node.op]
    slots = range(len(node.inputs))[data]
    keep = node.attrs.get("keep_dims", node.op not in traits.ARG_REDUCTIONS)
    rank = known.rank(node.outputs[0] if keep else node.inputs[0])
    return dict.fromkeys(slots, _across(rank, known.integers(node, axes), keep))


@_RULES.enter("Unpack", "Squeeze")
def _remove_axes(node: Node, known: Known) -> AxisMaps:
    axes = [node.attrs["axis"]] if node.op == "Unpack" else squeezed_axes(node, known)
    return {0: _across(known.rank(node.inputs[0]), axes, keep=False)}


def squeezed_axes(node: Node, known: Known) -> tuple[int, ...]:
    known.rank(node.output)  # If it is known, no dimension can turn out to be one.
    ones = (axis for axis, dim in enumerate(known.dims(node.inputs[0])) if dim == 1)
    return node.attrs["squeeze_dims"] or tuple(ones)


@_RULES.enter("Pack", "ExpandDims", "OneHot")
def _add_axis(node: Node, known: Known) -> AxisMaps:
    rank = known.rank(node.inputs[0]) + 1
    new = known.integers(node, 1)[0] if node.op == "ExpandDims" else node.attrs["axis"]
    axes = [axis for axis in range(rank) if axis != new % rank]
    return dict.fromkeys(range(len(node.inputs) if node.op == "Pack" else 1), axes)


@_RULES.enter("Transpose")
def _transpose(node: Node, known: Known) -> AxisMaps:
    order = known.integers(node, 1)
    order = [axis % len(order) for axis in order]
    return {0: [order.index(axis) for axis in range(len(order))]}


@_RULES.enter(*traits.PADS)
def _pad(node: Node, known: Known) -> AxisMaps:
    amounts = known.integers(node, 1)
    return {0: _across(len(amounts) // 2, [i // 2 for i, amount in enumerate(amounts) if amount])}


@_RULES.enter("Tile")
def _tile(node: Node, known: Known) -> AxisMaps:
    counts = known.shapes[node.inputs[1]].contents or known.integers(node, 1)
    return {0: [axis if count == 1 else None for axis, count in enumerate(counts)]}


@_RULES.enter("Slice")
def _slice(node: Node, known: Known) -> AxisMaps:
    pairs = zip(known.dims(node.inputs[0]), known.dims(node.output), strict=True)
    return {0: [axis if before == after else None for axis, (before, after) in enumerate(pairs)]}


@_RULES.enter("StridedSlice")
def _strided_slice(node: Node, known: Known) -> AxisMaps:
    parts, attrs = subscripts(node, known.shapes), node.attrs
    if parts is None:
        raise AxisError(node, "takes a slice that is known only at run time")
    ellipsis = attrs["ellipsis_mask"]
    # Unnamed axes stand where the ellipsis does, or else at the end.
    unnamed = (ellipsis or 1 << 62).bit_length() - 1
    axes: list[int | None] = []
    for axis, (part, dim) in enumerate(zip(parts, known.dims(node.inputs[0]), strict=True)):
        is_whole = part.is_whole or (
            isinstance(dim, int)
            and part.part is not None
            and not part.is_index
            and part.part.indices(dim) == (0, dim, 1)
        )
        before = (1 << (unnamed if part.position is None else part.position)) - 1
        added = (attrs["new_axis_mask"] & ~ellipsis & before).bit_count()
        axes.append(axis + added - sum(p.is_index for p in parts[:axis]) if is_whole else None)
    return {0: axes}


@_RULES.enter("GatherV2", "ResourceGather")
def _gather(node: Node, known: Known) -> AxisMaps:
    indices, shared = known.rank(node.inputs[1]), node.attrs["batch_dims"]
    shared += indices if shared < 0 else 0
    if node.op == "ResourceGather":
        return {} if shared else {1: range(indices)}
    rank = known.rank(node.inputs[0])
    axis = known.integers(node, 2)[0] % rank
    after = range(axis + indices - shared, rank + indices - shared - 1)
    return {
        0: [*range(axis), None, *after],
        1: [*range(shared), *range(axis, axis + indices - shared)],
    }


@_RULES.enter(*traits.MATRIX_PRODUCTS)
def _product(node: Node, known: Known) -> AxisMaps:
    ranks = list(map(known.rank, node.inputs))
    names = traits.MATRIX_PRODUCTS[node.op]
    rank = max(ranks)
    matrices = ([rank - 2, None], [None, rank - 1])
    return {
        index: [
            *_aligned(ranks[index] - 2, rank - 2),
            *matrices[index][:: -1 if node.attrs[name] else 1],
        ]
        for index, name in enumerate(names)
    }


@_RULES.enter("Einsum")
def _einsum(node: Node, known: Known) -> AxisMaps:
    def labels(term: str, value: Value) -> Labels:
        return axis_labels(term, ellipsis_rank(term, known.rank(value)))

    operand_terms, result = terms(node.attrs["equation"])
    kept = labels(result, node.output)
    maps: AxisMaps = {}
    for index, term in enumerate(operand_terms):
        own = labels(term, node.inputs[index])
        maps[index] = [kept.index(x) if x in kept and own.count(x) == 1 else None for x in own]
        if any(x in kept and own.count(x) > 1 for x in own):
            raise AxisError(node, "takes a diagonal")
    return maps
