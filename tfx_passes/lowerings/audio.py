"""Spectrograms and mel cepstra, as products with constant matrices."""

import math

import numpy as np
import tensorflow as tf

from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import column, known, sizes

_LEAST_ENERGY = 1e-12


@lowers("AudioSpectrogram")
def spectrogram(x: tf.Tensor, window_size: int, stride: int, magnitude_squared: bool) -> tf.Tensor:
    """Each frame is under a periodic Hann window, and padded to a power of two."""
    count = tf.maximum(sizes(x)[0] - window_size + stride, 0) // stride
    positions = column(tf.range(count) * stride) + tf.range(window_size)
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    frames = tf.gather(tf.transpose(x), positions, axis=1) * tf.constant(window, x.dtype)
    length = 1 << (window_size - 1).bit_length()
    spectrum = tf.signal.rfft(tf.pad(frames, [[0, 0], [0, 0], [0, length - window_size]]), [length])
    power = tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))
    return power if magnitude_squared else tf.sqrt(power)


def _mels(hertz: np.ndarray | float) -> np.ndarray:
    return np.asarray(1127 * np.log1p(hertz / 700))


@lowers("Mfcc")
def cepstra(
    power: tf.Tensor,
    rate: tf.Tensor,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> tf.Tensor:
    bins, bands = sizes(power)[-1], filterbank_channel_count
    if not isinstance(bins, int) or bins < 2:
        raise CannotLowerError("its number of frequencies is unknown; fix it with set-input-shapes")
    step = known(rate, "sample rate") / 2 / (bins - 1)
    first, last = int(1.5 + lower_frequency_limit / step), int(upper_frequency_limit / step)
    if not first <= last < bins or dct_coefficient_count > bands:
        raise CannotLowerError("its limits do not fit the spectrogram")
    # Each band is a triangle from the centre before it to the one after it.
    centres = np.linspace(_mels(lower_frequency_limit), _mels(upper_frequency_limit), bands + 2)
    distances = np.abs(_mels(step * np.arange(first, last + 1))[:, None] - centres[1:-1])
    triangles = np.maximum(1 - distances / (centres[1] - centres[0]), 0)
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * math.pi / bands
    energies = tf.sqrt(power[..., first : last + 1]) @ tf.constant(triangles, power.dtype)
    cosines = tf.constant(np.cos(angles) * math.sqrt(2 / bands), power.dtype)
    return tf.math.log(tf.maximum(energies, _LEAST_ENERGY)) @ cosines
