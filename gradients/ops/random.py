"""Samples as functions of their distribution's parameters, and shuffles."""

import math

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, constant, unbroadcast, where, with_rank_of
from gradients.registry import Forward, gradient

_FAR = 1e4  # Standard deviations from the sample at which a bound is as good as infinite.


@gradient("ParameterizedTruncatedNormal", stock="None", keeps_tensors=True)
def truncated_normal(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Implicit reparameterisation: right for expectations.

    The formula is that of the stateless op. Here a parameter runs along the first axis.
    """
    (sample,) = forward.outputs
    parameters = forward.inputs[1:]
    aligned = [with_rank_of(parameter, sample) for parameter in parameters]
    gradients = _truncated_normal_gradients(grad, sample, aligned)
    return [None] + [
        raw.Reshape(tensor=result, shape=raw.Shape(input=parameter))
        for result, parameter in zip(gradients, parameters, strict=True)
    ]


@gradient(
    "StatelessParameterizedTruncatedNormal",
    stock="biased: ignores the bounds when it differentiates in the mean and the deviation",
)
def stateless_truncated_normal(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Implicit reparameterisation: right for expectations.

    A sample keeps its quantile ``F``. With the sample ``z`` and the bounds ``l`` and ``h`` in
    standard units, and the normal density ``φ``:

        d/dlow = (1 - F) φ(l) / φ(z)        d/dmean = 1 - d/dlow - d/dhigh
        d/dhigh = F φ(h) / φ(z)             d/dstddev = z - l d/dlow - h d/dhigh
    """
    sample, parameters = forward.outputs[0], list(forward.inputs[2:])
    return [None, None, *_truncated_normal_gradients(grad, sample, parameters)]


def _truncated_normal_gradients(
    grad: tf.Tensor, sample: tf.Tensor, parameters: list[tf.Tensor]
) -> list[tf.Tensor]:
    x, mean, stddev, low, high = (cast(t, tf.float64) for t in (sample, *parameters))
    z = (x - mean) / stddev
    low = (raw.Maximum(x=low, y=x - _FAR * stddev) - mean) / stddev
    high = (raw.Minimum(x=high, y=x + _FAR * stddev) - mean) / stddev
    # Masses are measured from the nearer infinity, relative to the density at the sample.
    side = where(z < 0, -1, raw.OnesLike(x=z))
    beyond_low, beyond_sample, beyond_high = (_mass_beyond(side * t, z) for t in (low, z, high))
    mass = beyond_low - beyond_high
    dlow = (beyond_sample - beyond_high) / mass * raw.Exp(x=(z * z - low * low) / 2)
    dhigh = (beyond_low - beyond_sample) / mass * raw.Exp(x=(z * z - high * high) / 2)
    slopes = (1 - dlow - dhigh, z - low * dlow - high * dhigh, dlow, dhigh)
    return [
        unbroadcast(grad * cast(slope, grad.dtype), parameter)
        for slope, parameter in zip(slopes, parameters, strict=True)
    ]


def _mass_beyond(t: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    """The normal distribution's mass above ``t``, over its density at ``z``."""
    limit = constant(25, t)  # Not far beyond, erfc underflows; its expansion is exact by then.
    near, far = raw.Minimum(x=t, y=limit), raw.Maximum(x=t, y=limit)
    is_far = t > limit
    r = 1 / (far * far)
    expansion = (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r)))) / far
    direct = math.sqrt(math.pi / 2) * raw.Erfc(x=near * math.sqrt(0.5))
    return where(is_far, expansion, direct) * raw.Exp(x=(z * z - where(is_far, t * t, 0 * t)) / 2)


@gradient("StatelessShuffle", stock="no gradient")
def stateless_shuffle(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Draws the permutation again and undoes it.

    For ``y = x[p]``: ``dx[p] = dy``.
    """
    _, key, counter, algorithm = forward.inputs
    rows = raw.ConcatV2(values=[raw.Shape(input=grad), [1]], axis=0)[0]  # A scalar is one row.
    places = raw.Range(start=0, limit=rows, delta=1)
    order = raw.StatelessShuffle(value=places, key=key, counter=counter, alg=algorithm)
    flat = raw.Reshape(tensor=grad, shape=[rows, raw.Size(input=grad) // raw.Maximum(x=rows, y=1)])
    restored = raw.UnsortedSegmentSum(data=flat, segment_ids=order, num_segments=rows)
    return [raw.Reshape(tensor=restored, shape=raw.Shape(input=grad)), None, None, None]
