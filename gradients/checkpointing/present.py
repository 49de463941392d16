"""Checkpointing a loop whose gradient is already in the graph, as a second loop.

The forward loop pushes its intermediates on lists, the *tapes*, and the backward loop pops them.
"""

import tensorflow as tf

from gradients.checkpointing import segments
from gradients.checkpointing.purity import silence
from gradients.checkpointing.segments import Schedule
from tfx_passes.ir import Builder, Function, Loop, Node, Value, region_of
from tfx_passes.ir.loop_edits import has_counter

_TRIPS = 2  # The slot in which a backward loop gets the forward one's count.


def _users(value: Value) -> list[Node]:
    """Past any Identity."""
    found, pending = [], [value]
    while pending:
        for user in pending.pop().users:
            if user.op == "Identity" and not user.pinned:
                pending.append(user.output)
            else:
                found.append(user)
    return found


def _only_does(loop: Loop, slot: int, op: str) -> bool:
    step = loop.body.results[slot].source().node
    is_unseen = not loop.cond.params[slot].users and _users(step.outputs[0]) == [loop.body.exit]
    return step.op == op and is_unseen and _users(loop.body.params[slot]) == [step]


def _unwinds(node: Node, tape: Value) -> bool:
    """Whether ``node`` is a backward loop that pops ``tape`` once for each forward trip."""
    loop = region_of(node)
    if not isinstance(loop, Loop) or node.pinned or not has_counter(loop) or len(node.inputs) < 3:
        return False
    test = loop.cond.results[0].source().node
    operands = [value.source() for value in test.inputs]
    return (
        (test.op, operands) == ("Less", [loop.cond.params[0], loop.cond.params[_TRIPS]])
        and node.inputs[_TRIPS].source() is tape.node.outputs[0]
        and all(
            _only_does(loop, slot, "TensorListPopBack") and not _users(node.outputs[slot])
            for slot, operand in enumerate(node.inputs)
            if operand.source() is tape
        )
    )


def tapes_of(loop: Loop) -> list[int]:
    return [
        slot
        for slot, (operand, output) in enumerate(zip(loop.operands, loop.node.outputs, strict=True))
        if operand.source().node.op == "EmptyTensorList"
        and has_counter(loop)
        and _only_does(loop, slot, "TensorListPushBack")
        and all(_unwinds(user, output) for user in _users(output))
    ]


def backward_loops(loop: Loop) -> list[Loop]:
    users = (user for slot in tapes_of(loop) for user in _users(loop.node.outputs[slot]))
    return [Loop(user) for user in dict.fromkeys(users)]


def checkpoint_present_gradient(loop: Loop) -> None:
    builder = Builder(loop.node.function, loop.node.name)
    schedule, tapes = Schedule.of(loop, builder), tapes_of(loop)
    saved = [slot for slot in segments.varying_slots(loop) if slot not in tapes]
    for slot in tapes if schedule.is_fixed else ():  # XLA allocates what a tape may hold.
        empty = loop.operands[slot].source().node
        dtype = empty.attrs["element_dtype"]
        tape = builder.op("EmptyTensorList", empty.inputs[0], schedule.bound, element_dtype=dtype)
        loop.node.set_input(slot, tape)
    forward = _forward(loop, builder, schedule, tapes, saved)
    for backward in backward_loops(loop):
        outer = _backward(loop, backward, forward, schedule, tapes, saved)
        segments.replace_loop(backward, outer)
    segments.replace_loop(loop, forward)


def _element_shape(builder: Builder, shape: tf.TensorShape) -> Value:
    dims = -1 if shape.rank is None else [-1 if size is None else size for size in shape]
    return builder.constant(dims, tf.int32)


def _run_segment(loop: Loop, function: Function, state: list[Value], length: Value) -> Loop:
    inner = segments.copy_loop(loop, function, state)
    segments.limit_trips(inner, length)
    return inner


def _forward(
    loop: Loop, builder: Builder, schedule: Schedule, tapes: list[int], saved: list[int]
) -> Node:
    """It carries all that ``loop`` does, with empty tapes, and a list of states for each slot."""
    count = len(loop.operands)

    def test(inner: Builder, number: Value, bound: Value, carried: list[Value]) -> list[Value]:
        return [segments.condition_of(loop, inner, carried[:count])]

    def step(inner: Builder, number: Value, bound: Value, carried: list[Value]) -> list[Value]:
        state, lists = carried[:count], carried[count:]
        segment = _run_segment(loop, inner.function, state, schedule.length(inner, number, bound))
        for slot in tapes:
            segment.body.results[slot + 2].source().node.replace_with(
                [segment.body.params[slot + 2]]
            )
        results = {slot: segment.node.outputs[slot + 2] for slot in saved}
        pairs = zip(lists, saved, strict=True)
        pushed = [inner.op("TensorListPushBack", states, state[slot]) for states, slot in pairs]
        return [*(results.get(slot, value) for slot, value in enumerate(state)), *pushed]

    lists = [
        builder.op(
            "EmptyTensorList",
            _element_shape(builder, param.shape),
            schedule.bound,
            element_dtype=param.dtype,
        )
        for param in (loop.body.params[slot] for slot in saved)
    ]
    carries = [*segments.carries_of(loop), *((states, states.shape) for states in lists)]
    return segments.outer_loop(builder, "forward_segments", schedule.bound, carries, test, step)


def _backward(
    loop: Loop,
    backward: Loop,
    forward: Node,
    schedule: Schedule,
    tapes: list[int],
    saved: list[int],
) -> Node:
    """It carries what ``backward`` does, the segment count, and the outputs of ``forward``."""
    own, count = len(backward.operands), len(loop.operands)
    by_output = {loop.node.outputs[slot]: slot for slot in tapes}
    unwound = {
        slot: by_output[operand.source()]
        for slot, operand in enumerate(backward.operands)
        if operand.source() in by_output
    }

    def test(inner: Builder, number: Value, bound: Value, carried: list[Value]) -> list[Value]:
        return [inner.op("Less", number, carried[own])]

    def step(inner: Builder, number: Value, bound: Value, carried: list[Value]) -> list[Value]:
        gradients, (total, *rest) = carried[:own], carried[own:]
        state, lists = rest[:count], []
        for slot, states in zip(saved, rest[count:], strict=True):
            dtype, shape = loop.body.params[slot].spec
            size = _element_shape(inner, shape)
            popped = inner.node("TensorListPopBack", states, size, element_dtype=dtype)
            left, state[slot] = popped.outputs
            state[slot].shape = shape
            lists.append(left)
        position = inner.op("Sub", inner.op("Sub", total, number), inner.constant(1))
        replay = _run_segment(loop, inner.function, state, schedule.length(inner, position, bound))
        silence(replay)
        operands = [
            replay.node.outputs[unwound[slot] + 2] if slot in unwound else value
            for slot, value in enumerate(gradients)
        ]
        trips = inner.cast(replay.node.outputs[0], gradients[0].dtype)
        operands[_TRIPS] = inner.op("AddV2", gradients[0], trips)
        unwinding = segments.copy_loop(backward, inner.function, operands)
        results = [
            value
            if slot in unwound or backward.is_invariant(slot)
            else unwinding.node.outputs[slot]
            for slot, value in enumerate(gradients)
        ]
        return [*results, total, *rest[:count], *lists]

    kept = [forward.outputs[0], *forward.outputs[2:]]
    carries = [*segments.carries_of(backward), *((value, value.shape) for value in kept)]
    builder = Builder(backward.node.function, backward.node.name)
    return segments.outer_loop(builder, "backward_segments", schedule.bound, carries, test, step)
