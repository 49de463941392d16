"""The fused op, with a gradient that is right in any process.

TensorFlow differentiates BlockLSTMV2 as if its gates were in the order of BlockLSTM. So the op
gets a stored gradient; a model that cannot store one gets BlockLSTM, which is the same kernel.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from controlflow.optimize.recurrent.gates import Gate, joined
from tfx_passes.formats.attached_gradients import attach, why_not_attachable
from tfx_passes.ir import Builder, Function, Module, Value
from tfx_passes.rules import splice

_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")


def run_lstm(
    module: Module, builder: Builder, x: Value, states: list[Value], gates: Sequence[Gate]
) -> list[Value]:
    """The states h and c after each step."""
    is_v2 = why_not_attachable(module) is None
    (h, c), (i, f, g, o) = states, gates
    parameters = splice(builder, joined, [i, f, g, o] if is_v2 else [i, g, f, o])
    operands = [x, c, h, *parameters]
    if is_v2:
        outputs = builder.call(_with_gradient(module, operands), operands).outputs
    else:
        outputs = splice(builder, _forward, False, *operands)
    return [outputs[_OUTPUTS.index(name)] for name in ("h", "cs")]


def _arguments(x: tf.Tensor, c: tf.Tensor, h: tf.Tensor, w: tf.Tensor, b: tf.Tensor) -> Any:
    unused = tf.zeros([c.shape[1]])
    peepholes = {"wci": unused, "wcf": unused, "wco": unused, "use_peephole": False}
    steps = tf.shape(x, tf.int64)[0]
    return {"seq_len_max": steps, "x": x, "cs_prev": c, "h_prev": h, "w": w, "b": b, **peepholes}


def _forward(is_v2: bool, *operands: tf.Tensor) -> list[tf.Tensor]:
    if is_v2:
        return list(tf.raw_ops.BlockLSTMV2(**_arguments(*operands), cell_clip=0))
    # Without steps or rows, the gradient's kernel leaves its results unwritten. A select passes
    # on no gradient to the side that it does not take.
    x, *others = operands
    operands = (x, *(tf.where(tf.size(x) > 0, other, tf.zeros([])) for other in others))
    return list(tf.raw_ops.BlockLSTM(**_arguments(*operands), forget_bias=0, cell_clip=-1))


def _backward(operands: Any, outputs: Any, upstream: Any) -> list[tf.Tensor]:
    """TensorFlow's kernel is several times slower: it updates the weights' gradient every step."""
    (x, first_c, first_h, w, _), (i, cs, f, o, g, squashed, hs) = operands, outputs
    width, units, steps = x.shape[-1], first_c.shape[-1], tf.shape(x)[0]
    c_before = tf.concat([first_c[None], cs], 0)[:steps]
    h_before = tf.concat([first_h[None], hs], 0)[:steps]
    # The slopes of c by the sums in its three gates, of h by the sum in its own, and of h by c.
    of_c = tf.stack([g * i * (1 - i), c_before * f * (1 - f), i * (1 - g * g)], 2)
    of_h, through_h = squashed * o * (1 - o), o * (1 - squashed * squashed)
    from_c, from_h = (upstream[_OUTPUTS.index(name)] for name in ("cs", "h"))
    of_state, nothing = tf.transpose(w[width:]), tf.zeros([tf.shape(x)[1], units])

    def step(t: tf.Tensor, dc: tf.Tensor, dh: tf.Tensor, found: tf.TensorArray) -> Any:
        t -= 1
        dh += tf.gather(from_h, t)
        dc += tf.gather(from_c, t) + dh * tf.gather(through_h, t)
        three = tf.reshape(tf.expand_dims(dc, 1) * tf.gather(of_c, t), [-1, 3 * units])
        sums = tf.concat([three, dh * tf.gather(of_h, t)], 1)
        return t, dc * tf.gather(f, t), sums @ of_state, found.write(t, sums)

    start = (steps, nothing, nothing, tf.TensorArray(x.dtype, steps))
    shapes = [tf.TensorShape(dims) for dims in ([], [None, units], [None, units], None)]
    _, dc, dh, found = tf.while_loop(lambda t, *_: t > 0, step, start, tuple(shapes))
    sums = tf.raw_ops.TensorListStack(
        input_handle=found.flow, element_shape=[tf.shape(x)[1], 4 * units], element_dtype=x.dtype
    )
    sums = tf.reshape(sums, [-1, 4 * units])
    factors = tf.reshape(tf.concat([x, h_before], 2), [-1, width + units])
    dx = tf.reshape(tf.matmul(sums, w[:width], transpose_b=True), tf.shape(x))
    slopes = [dx, dc, dh, tf.matmul(factors, sums, transpose_a=True), tf.reduce_sum(sums, 0)]
    # A second order would also need the slopes by the gates, which the above leaves out.
    message = "the fused LSTM has no second-order gradient; leave out fuse-lstm"
    return [tf.raw_ops.PreventGradient(input=slope, message=message) for slope in slopes]


def _with_gradient(module: Module, operands: list[Value]) -> Function:
    wrapper, gradient = Function("__inference_fused_lstm"), Function("gradient")
    params = [wrapper.add_param(f"operand_{n}", *value.spec) for n, value in enumerate(operands)]
    wrapper.exit.set_inputs(splice(Builder(wrapper), _forward, True, *params))
    upstream, inputs, outputs = (
        [gradient.add_param(name, *value.spec) for value in values]
        for name, values in (
            ("upstream", [*wrapper.results, *params]),
            ("operand", params),
            ("result", wrapper.results),
        )
    )
    gradient.exit.set_inputs(splice(Builder(gradient), _backward, inputs, outputs, upstream))
    taken = {function.name for function in module.functions()}
    attach(module, wrapper, gradient, range(len(params)), taken)
    return wrapper
