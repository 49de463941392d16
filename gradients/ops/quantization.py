"""The gradient ops of fake quantisation. Forward mode differentiates them."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import equals
from gradients.registry import Forward, gradient
from tfx_passes.ir.op_defs import op_def


def _masked(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """The op's first result for ``grad``: it is 0 where the input was out of range."""
    definition = op_def(forward.type)
    assert definition is not None
    names = [port.name for port in definition.inputs]
    inputs = dict(zip(names, [grad, *forward.inputs[1:]], strict=True))
    attrs = {name: forward.attr(name) for name in definition.attr_types if name != "T"}
    return tf.nest.flatten(getattr(raw, forward.type)(**inputs, **attrs))[0]


def _flat_in_the_rest(forward: Forward, d_grad: tf.Tensor) -> list[tf.Tensor]:
    return [d_grad, *(raw.ZerosLike(x=x) for x in forward.inputs[1:])]


@gradient("FakeQuantWithMinMaxArgsGradient", stock="None", keeps_tensors=True)
@gradient("QuantizeAndDequantizeV4Grad", stock="raises", keeps_tensors=True)
def fixed_range_grad(forward: Forward, grad: tf.Tensor, *_: Any) -> list[tf.Tensor]:
    """Passes the upstream gradient where the input was in range, as the op did."""
    return _flat_in_the_rest(forward, _masked(forward, grad))


@gradient(
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    stock="None",
    keeps_tensors=True,
)
def learnt_range_grad(
    forward: Forward, grad: tf.Tensor, of_min: tf.Tensor, of_max: tf.Tensor
) -> list[tf.Tensor]:
    """Takes the upstream gradient of the end of the range that an input went past, or its own."""
    x = forward.inputs[1]
    is_outside = equals(_masked(forward, raw.OnesLike(x=x)), 0)
    # The range always holds 0, so the sign tells which end.
    return _flat_in_the_rest(forward, tf.where(is_outside, tf.where(x < 0, of_min, of_max), grad))
