"""A push past a list's ``max_num_elements`` fails. A buffer has no such limit, so we assert it."""

import tensorflow as tf

from controlflow.tensor_lists.families import Family
from controlflow.tensor_lists.planning import CannotLowerError
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Measurer
from tfx_passes.analysis.shapes import Dim, Shapes
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Builder, Loop, Node, region_of
from tfx_passes.lowerings.tensors import checked
from tfx_passes.ops.lists import NEW_LISTS
from tfx_passes.rules import splice

_NO_LIMIT = -1


def assert_limit(family: Family, shapes: Shapes, calls: CallGraph) -> bool:
    """Move the limit from the lists to an assertion at each push. Return whether there was one."""
    makers, pushes = family.with_op(*NEW_LISTS), family.with_op("TensorListPushBack")
    limits = {maker: _limit_of(maker, shapes) for maker in makers}
    limited = [maker for maker in makers if limits[maker] != _NO_LIMIT]
    if not (limited and pushes):
        return False
    # A gradient makes such a list for each value that it needs from a loop, and never overfills it.
    are_counted = all(_goes_to_counted_loop(maker, pushes, shapes, calls) for maker in limited)
    limit, measurer = limits[limited[0]], Measurer(calls, replay=False)
    is_known = len(set(limits.values())) == 1 and all(measurer.can(limit, push) for push in pushes)
    if are_counted and (len(pushes) == 1 or not is_known):
        return False
    if limit is None or not is_known:
        raise CannotLowerError(
            limited[0], "has a max_num_elements that is not known where it grows; pass -1"
        )
    for push in pushes:
        operands = (*push.inputs, measurer.build(limit, push))
        push.set_input(1, splice(Builder(push.function, push.name), _if_room, *operands))
    for maker in makers:
        maker.set_input(1, Builder.replacing(maker).constant(_NO_LIMIT))
    return True


def _limit_of(maker: Node, shapes: Shapes) -> Dim | None:
    return shapes[maker.inputs[1]].scalar if maker.op == "EmptyTensorList" else _NO_LIMIT


def _goes_to_counted_loop(
    maker: Node, pushes: list[Node], shapes: Shapes, calls: CallGraph
) -> bool:
    """Whether only loops take the new list, which push in their own body and stop at its limit."""
    limit = _limit_of(maker, shapes)
    for user in maker.output.users:
        loop = region_of(user)
        if not isinstance(loop, Loop) or not any(push.function is loop.body for push in pushes):
            return False
        # TensorFlow starts a loop's operands with a counter and `maximum_iterations`.
        is_maximum = [shapes[value].scalar for value in loop.operands[:2]] == [0, limit]
        if limit is None or not (is_maximum or Counting(shapes, calls).exact_trips(loop) == limit):
            return False
    return True


def _if_room(items: tf.Tensor, item: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    has_room = (limit == _NO_LIMIT) | (tf.raw_ops.TensorListLength(input_handle=items) < limit)
    return checked(item, has_room, b"tried to push an item into a full list")
