"""Checkpointing a loop whose gradient is still to be taken: each segment gets a custom gradient."""

from typing import Any

import tensorflow as tf

from gradients.checkpointing import segments
from gradients.checkpointing.purity import silence
from gradients.checkpointing.segments import Schedule
from tfx_passes.errors import first_line
from tfx_passes.formats.attached_gradients import attach
from tfx_passes.formats.function.traced import load_function, read_function
from tfx_passes.ir import Builder, Function, Loop, Module, Value, loops_in


def carries_gradient(value: Value | tf.Tensor) -> bool:
    return value.dtype.is_floating or value.dtype.is_complex or value.dtype == tf.variant


def checkpoint_future_gradient(loop: Loop, module: Module) -> str | None:
    """Edit ``loop``, or say why not."""
    segment = _segment(loop)
    if reason := attach_replay(module, segment, _segment(loop)):
        return reason

    builder = Builder(loop.node.function, loop.node.name)
    schedule, varying = Schedule.of(loop, builder), segments.varying_slots(loop)

    def test(inner: Builder, number: Value, bound: Value, state: list[Value]) -> list[Value]:
        return [segments.condition_of(loop, inner, state)]

    def step(inner: Builder, number: Value, bound: Value, state: list[Value]) -> list[Value]:
        call = inner.call(segment, [schedule.length(inner, number, bound), *state])
        inner.function.exit.add_controls([call])
        results = dict(zip(varying, call.outputs, strict=True))
        return [results.get(slot, value) for slot, value in enumerate(state)]

    carries = segments.carries_of(loop)
    segments.replace_loop(
        loop, segments.outer_loop(builder, "segments", schedule.bound, carries, test, step)
    )
    return None


def attach_replay(module: Module, function: Function, replay: Function) -> str | None:
    """Give ``function`` the gradient of its copy ``replay``, which runs anew; or say why not."""
    silence(*loops_in(replay))
    try:
        gradient, slots = _gradient_of(replay)
    except Exception as error:  # noqa: BLE001 - Gradient functions raise anything.
        return f"its gradient cannot be traced here: {first_line(error)}"
    if not slots:
        return "no gradient passes through it"
    attach(module, function, gradient, slots, {other.name for other in module.functions()})
    return None


def _segment(loop: Loop) -> Function:
    """``(most trips, *operands) -> the outputs that vary``"""
    function = Function("__inference_segment")
    length = function.add_param("length", tf.int32, tf.TensorShape([]))
    state = [
        function.add_param(f"operand_{slot}", *param.spec)
        for slot, param in enumerate(loop.body.params)
    ]
    inner = segments.copy_loop(loop, function, state)
    outputs = [inner.node.outputs[slot] for slot in segments.varying_slots(loop)]
    # XLA sizes the gradient's lists by this, and would not see through the outer loop.
    known = segments.constant_length(loop)
    segments.limit_trips(inner, Builder(function).constant(known) if known else length)
    function.exit.set_inputs(outputs)
    return function


def _gradient_of(segment: Function) -> tuple[Function, list[int]]:
    """In the form that ``attach`` takes, with the parameters that have a gradient."""
    loaded = load_function(segment)
    given = len(segment.results) + len(segment.params)
    slots: list[int] = []

    def gradient(*args: tf.Tensor) -> list[Any]:
        inputs = [tf.identity(arg) for arg in args[given : given + len(segment.params)]]
        pairs = [
            pair for pair in zip(loaded(*inputs), args, strict=False) if carries_gradient(pair[0])
        ]
        sources = [slot for slot, value in enumerate(inputs) if carries_gradient(value)]
        results, upstream = map(list, zip(*pairs, strict=True))
        found = tf.gradients(results, [inputs[slot] for slot in sources], upstream)
        slots.extend(slot for slot, grad in zip(sources, found, strict=True) if grad is not None)
        return [tf.convert_to_tensor(grad) for grad in found if grad is not None]

    values = [*segment.results, *segment.params, *segment.params, *segment.results]
    specs = [tf.TensorSpec(value.shape, value.dtype) for value in values]
    traced = tf.function(gradient, autograph=False).get_concrete_function(*specs)
    return read_function(traced), slots
