"""Taking transposes across the edges of calls, branches and loops."""

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Builder, Call, Function, Loop, Module, Node, Region, Value, regions_in
from tfx_passes.ir.core import PARAM
from tfx_passes.ops import traits
from tfx_passes.passes.cleanup.inline import inline_function, why_not_inlined
from tfx_passes.passes.layout.orders import (
    is_to_first,
    is_to_last,
    order_of,
    permuted_shape,
    to_first,
    to_last,
)
from tfx_passes.passes.layout.recipes import is_channels_first
from tfx_passes.passes.layout.transposes import transpose

_GIVEN = traits.FEEDS | {PARAM, "Const", "ReadVariableOp"}
# What `tf.nn.convolution` puts around the op itself.
_AROUND_CONVOLUTIONS = _GIVEN | traits.BATCH_SHUFFLES | {"Identity", "ExpandDims", "Squeeze"}


def inline_image_calls(module: Module, functions: list[Function]) -> int:
    """Inline the calls that stand between ops which have to do with the layout."""
    effects, concerned, count = Effects(module), set[Function](), 0
    for function in functions:
        if any(_has_layout(n) or not concerned.isdisjoint(n.callees()) for n in function.nodes):
            concerned.add(function)
            while calls := [
                r for r in regions_in(function) if isinstance(r, Call) and _is_in_the_way(r)
            ]:
                for call in calls:
                    inline_function(call.node, call.callee, call.operands, effects)
                count += len(calls)
    return count


def _has_layout(node: Node) -> bool:
    return is_channels_first(node) or (is_to_first(node) and len(order_of(node) or ()) > 3)


def _is_in_the_way(call: Call) -> bool:
    def is_image(value: Value) -> bool:
        return value.dtype.is_floating and (value.shape.rank is None or value.shape.rank > 2)

    def is_computed_on(value: Value) -> bool:
        exit = value.node.function.exit
        return any(
            n is not exit and (n.op != "Identity" or set(n.output.users) - {exit})
            for n in value.users
        )

    has_neighbours = any(is_image(v) and v.source().node.op not in _GIVEN for v in call.operands)
    has_neighbours |= any(is_image(v) and is_computed_on(v) for v in call.node.outputs)
    return has_neighbours and not why_not_inlined(call, force=_only_convolves(call.callee))


def _only_convolves(function: Function) -> bool:
    """Keras compiles each channels-first convolution with XLA, for want of a CPU kernel."""
    nodes = [
        node
        for node in function.nodes
        if node.op not in _AROUND_CONVOLUTIONS and any(v.dtype.is_floating for v in node.outputs)
    ]
    if (
        len(nodes) != 1
        or nodes[0].op not in traits.DENSE_CONVOLUTIONS
        or not is_channels_first(nodes[0])
    ):
        return False
    (node,), (image, kernel) = nodes, (value.shape for value in nodes[0].inputs)
    # Without XLA, the CPU has no gradients for groups, and no dilation in three dimensions.
    is_grouped = not (image.rank and kernel.rank) or image[1] != kernel[-2]
    return not is_grouped and (node.op == "Conv2D" or set(node.attrs["dilations"]) == {1})


def move_outwards(region: Region) -> bool:
    """Pass channels-last what the region's functions would transpose on entry or exit.

    This wraps both sides in transposes, which are left to cancel. Returns whether it did.
    """
    operands, outputs = range(len(region.operands)), range(len(region.node.outputs))
    given = [slot for slot in operands if _is_only_transposed(region, slot)]
    returned = [
        slot
        for slot in outputs
        if all(is_to_first(f.results[slot].source().node) for f in region.producers)
    ]
    if isinstance(region, Loop):
        given = returned = sorted({*returned, *filter(region.is_invariant, given)})
        given = returned = [slot for slot in given if region.body.params[slot].shape.rank]
    for slot in given:
        rank = _rank_of(region, slot)
        _put_last(region.node, region.selectors + slot, rank)
        for function in region.functions:
            _receive_last(function.params[slot], rank)
    for slot in returned:
        rank = region.producers[0].results[slot].source().shape.rank
        for function in region.producers:
            _put_last(function.exit, slot, rank)
        _receive_last(region.node.outputs[slot], rank)
    return bool(given or returned)


def _users(region: Region, slot: int) -> list[Node]:
    users = [user for function in region.functions for user in function.params[slot].users]
    if isinstance(region, Loop):  # Handing an invariant on is no use of it.
        return [n for n in users if n not in (region.body.exit, region.body.results[slot].node)]
    return users


def _is_only_transposed(region: Region, slot: int) -> bool:
    users = _users(region, slot)
    return bool(users) and all(map(is_to_last, users))


def _rank_of(region: Region, slot: int) -> int:
    if isinstance(region, Loop):
        return region.body.params[slot].shape.rank
    return len(order_of(_users(region, slot)[0]) or ())


def _put_last(node: Node, index: int, rank: int) -> None:
    value = node.inputs[index]
    builder = Builder(
        node.function, value.node.name, controls=node.controls if value.is_ref else ()
    )
    node.set_input(index, transpose(builder, value, to_last(rank), value.shape))


def _receive_last(value: Value, rank: int) -> None:
    value.shape = permuted_shape(value.shape, to_last(rank))
    back = transpose(
        Builder(value.node.function, value.node.name), value, to_first(rank), value.shape
    )
    value.replace_uses(back, skip=[back.node])
