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
    # See `_backward`; a select passes on no gradient to the side that it does not take.
    x, *others = operands
    operands = (x, *(tf.where(tf.size(x) > 0, other, tf.zeros([])) for other in others))
    return list(tf.raw_ops.BlockLSTM(**_arguments(*operands), forget_bias=0, cell_clip=-1))


def _backward(operands: Any, outputs: Any, upstream: Any) -> list[tf.Tensor]:
    x, c, h, w, _, _, _, b = tf.raw_ops.BlockLSTMGradV2(
        **_arguments(*operands),
        **dict(zip(_OUTPUTS, outputs, strict=True)),
        cs_grad=upstream[_OUTPUTS.index("cs")],
        h_grad=upstream[_OUTPUTS.index("h")],
    )
    # Without steps or rows, the kernel leaves its results unwritten.
    has_rows = tf.size(operands[0]) > 0
    return [x, *(tf.where(has_rows, slope, tf.zeros([])) for slope in (c, h, w, b))]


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
