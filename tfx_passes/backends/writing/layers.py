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


def _half_of_x_times(share: Op) -> list[Op]:
    half = _number(0.5)
    return [
        Op("Mul", Op("Mul", half, "x"), share, where=_is_single),
        Op("Mul", "x", Op("Mul", half, share, where=_has_one_user), where=_is_single),
    ]


def _one_plus(term: Op) -> Op:
    return Op(ADDS, _number(1), term, where=_has_one_user)


_ERFC = Op(
    "Erfc", Op("Mul", Op("Neg", "x"), _number(math.sqrt(0.5))), name="function", where=_has_one_user
)
_ERFS = [
    Op("Erf", scaled, name="function", where=_has_one_user)
    for scaled in (
        Op("RealDiv", "x", _number(math.sqrt(2))),
        Op("Mul", "x", _number(math.sqrt(0.5))),
    )
]
# As the releases of `tf.nn.gelu` write it, and as people do.
GELUS = [gelu for share in (_ERFC, *map(_one_plus, _ERFS)) for gelu in _half_of_x_times(share)]
_CUBIC = Op(ADDS, "x", Op("Mul", _number(0.044715), Op("Pow", "x", _number(3), name="function")))
TANH_GELUS = _half_of_x_times(
    _one_plus(Op("Tanh", Op("Mul", _number(math.sqrt(2 / math.pi)), _CUBIC)))
)
_STEPS_TO_GELU = 7


def is_outside_gelu(node: Node) -> bool:
    """For an Erf, an Erfc or a Pow."""
    last = node
    for _ in range(_STEPS_TO_GELU):
        if len(last.outputs) != 1 or not _has_one_user(last):
            break
        (last,) = last.output.users
        names = next(filter(None, (gelu.match(last) for gelu in GELUS + TANH_GELUS)), None)
        if names and names["function"].node is node:
            return False
    return True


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
