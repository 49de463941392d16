"""Layers that TensorFlow spells in several ops, and that a runtime has one fast op for."""

import math

import tensorflow as tf

from tfx_passes.backends.legality.shared_faults import numbers_of
from tfx_passes.ir import Node
from tfx_passes.ops.traits import ADDS
from tfx_passes.rewriting.patterns import Op


def _number(wanted: float) -> Op:
    def is_wanted(node: Node) -> bool:
        numbers = numbers_of(node.output) if node.output.shape.rank == 0 else None
        return bool(numbers and math.isclose(numbers[0], wanted, rel_tol=1e-7))

    return Op("Const", where=is_wanted)


def _is_single(node: Node) -> bool:
    return node.output.dtype is tf.float32


def _has_one_user(node: Node) -> bool:
    return len(node.output.users) == 1


_ERFC = Op("Erfc", Op("Mul", Op("Neg", "x"), _number(math.sqrt(0.5))), where=_has_one_user)
# As `tf.nn.gelu` writes it.
GELU = Op("Mul", Op("Mul", _number(0.5), "x"), _ERFC, where=_is_single)
_CUBIC = Op(ADDS, "x", Op("Mul", _number(0.044715), Op("Pow", "x", _number(3))))
_TANH = Op("Tanh", Op("Mul", _number(math.sqrt(2 / math.pi)), _CUBIC))
TANH_GELU = Op("Mul", Op("Mul", _number(0.5), "x"), Op(ADDS, _number(1), _TANH), where=_is_single)


def is_outside_gelu(erfc: Node) -> bool:
    return not any(GELU.match(user) for user in erfc.output.users)


def _over_last_axis(operand: Op | str, name: str | None = None) -> Op:
    def is_last(node: Node) -> bool:
        x, axes = node.inputs
        return node.attrs["keep_dims"] and numbers_of(axes) in ([-1], [(x.shape.rank or 0) - 1])

    return Op("Mean", operand, Op("Const"), name=name, where=is_last)


_MEAN = _over_last_axis("x", "mean")
_STOPPED = Op("StopGradient", _MEAN)
_CENTRED = Op("Sub", "x", _STOPPED)
# `tf.nn.moments` subtracts the square of the mean's rounding error.
_CORRECTED = Op(
    "Sub", _over_last_axis(Op("Square", _CENTRED)), Op("Square", _over_last_axis(_CENTRED))
)
_VARIANCES = (
    Op("Maximum", _CORRECTED, _number(0)),
    _over_last_axis(Op("SquaredDifference", "x", _STOPPED)),
)


def _layer_norms(variance: Op) -> list[Op]:
    """As tf-keras and the releases of Keras 3 write it."""
    factor = Op("Mul", Op("Rsqrt", Op(ADDS, variance, "epsilon")), "scale", name="factor")
    terms: list[tuple[Op, Op | str]] = [
        (Op("Mul", "x", factor), Op("Sub", "offset", Op("Mul", _MEAN, factor))),
        (Op("Mul", "x", factor), Op(ADDS, Op("Mul", Op("Neg", _MEAN), factor), "offset")),
        (Op("Mul", Op("Sub", "x", _MEAN), factor), "offset"),
    ]
    return [Op(ADDS, *pair, where=_is_single) for pair in terms]


LAYER_NORMS = [pattern for variance in _VARIANCES for pattern in _layer_norms(variance)]
