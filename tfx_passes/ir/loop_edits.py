"""Edits to the structure of a loop that several passes share. The loop must be private."""

from collections.abc import Collection

import tensorflow as tf

from tfx_passes.ir import Builder, Cloner, Function, Loop, Value
from tfx_passes.ir.clone import deep_clone


def set_result(loop: Loop, slot: int, value: Value) -> None:
    loop.body.exit.set_input(slot, value)


def add_counter(loop: Loop, start: Value) -> int:
    """Add a carry that counts up from ``start``, and return its slot."""
    slot = loop.add_carry(start, tf.TensorShape([]))
    builder = Builder(loop.body, "counter")
    set_result(loop, slot, builder.op("AddV2", loop.body.params[slot], builder.constant(1)))
    return slot


def prepend_counter(loop: Loop, maximum: int = -1) -> None:
    """Give the loop a new iteration counter and maximum in slots 0 and 1, as tracing does."""
    outside = Builder(loop.node.function, loop.node.name)
    add_counter(loop, outside.constant(0))
    loop.capture(outside.constant(maximum))

    def rotated(values: list[Value]) -> list[Value]:
        return values[-2:] + values[:-2]

    loop.node.set_inputs(rotated(loop.node.inputs))
    loop.node.set_outputs(rotated(loop.node.outputs))
    loop.body.exit.set_inputs(rotated(loop.body.results))
    loop.body.result_names = []
    for function in loop.functions:
        function.params = rotated(function.params)
    if maximum >= 0:
        builder = Builder(loop.cond, "counter")
        within = builder.op("Less", loop.cond.params[0], builder.constant(maximum))
        loop.cond.exit.set_input(0, builder.op("LogicalAnd", within, loop.cond.results[0]))


def repeat_until_done(loop: Loop, restarted: Collection[int]) -> tuple[Loop, Loop]:
    """Put ``loop`` in an outer loop that runs it again for as long as its condition holds.

    The ``restarted`` slots start each time from their operands, which must be constants, and
    nothing may use their outputs. The condition is evaluated more often, so it must be pure.
    Returns the outer and the inner loop.
    """
    node = loop.node
    carried = [slot for slot in range(len(node.inputs)) if slot not in restarted]

    def outer_function(inner: Function) -> tuple[Function, list[Value]]:
        function = Function(f"{inner.name}_outer")
        builder = Builder(function)
        return function, [
            builder.constant(operand.constant())
            if slot in restarted
            else function.add_param_like(loop.body.params[slot])
            for slot, operand in enumerate(node.inputs)
        ]

    cond, operands = outer_function(loop.cond)
    cloner = Cloner(cond, dict(zip(loop.cond.params, operands, strict=True)))
    for copy in cloner.clone(loop.cond.nodes):
        copy.map_callees(deep_clone)
    cond.exit.add_input(cloner.value(loop.cond.results[0]))

    body, operands = outer_function(loop.body)
    inner = Loop(Builder(body).loop(loop.cond, loop.body, operands))
    inner.node.attrs["parallel_iterations"] = node.attrs["parallel_iterations"]
    for slot in carried:
        body.exit.add_input(operands[slot] if loop.is_invariant(slot) else inner.node.outputs[slot])
    body.exit.add_controls([inner.node])

    node.attrs.update(cond=cond, body=body)
    node.set_inputs([node.inputs[slot] for slot in carried])
    node.set_outputs([node.outputs[slot] for slot in carried])
    return loop, inner


def has_counter(loop: Loop) -> bool:
    """Whether slot 0 counts the iterations from zero, with an invariant in slot 1."""
    if not loop.reserved_slots or not loop.is_invariant(1):
        return False
    counter, step = loop.body.results[0].source().node.inputs
    numbers = [c and c.numpy().tolist() for c in (loop.operands[0].constant(), step.constant())]
    return counter.source() is loop.body.params[0] and numbers == [0, 1]
