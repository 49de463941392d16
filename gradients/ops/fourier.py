"""Fourier transforms of real signals.

A half spectrum stands for a whole one: each bin of its last axis counts twice, except the first
and, for an even length, the last. Inputs longer than the transform are cropped.
"""

import math
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import pullback
from gradients.ops._grids import Size, integers, reshape, sizes, window
from gradients.registry import Forward, gradient


def _lengths(forward: Forward) -> list[Size]:
    return integers(forward.inputs[1], {"2D": 2, "3D": 3}.get(forward.type[-2:], 1))


def _multiplicity(length: Size, dtype: tf.DType) -> tf.Tensor:
    twice = raw.Range(start=0, limit=length + 1, delta=2)
    return tf.cast((twice > 0) & (twice < length), dtype) + 1


def _uncrop(grad: tf.Tensor, x: tf.Tensor, cropped: list[Size]) -> tf.Tensor:
    """Give ``grad``, whose last axes have the sizes ``cropped``, the shape of ``x``."""
    if x.shape.is_fully_defined() and grad.shape == x.shape:
        return grad
    rank, shape = len(cropped), tf.shape(x)
    batch = raw.Prod(input=shape[:-rank], axis=0)
    whole = [batch, *raw.Unpack(value=shape[-rank:], num=rank)]
    padded = window(reshape(grad, batch, *cropped), [0] * (rank + 1), whole)
    return raw.Reshape(tensor=padded, shape=shape)


@gradient("RFFT", "RFFT2D", stock="wrong, or raises, when the input is cropped")
@gradient("RFFT3D", stock="raises")
def rfft(forward: Forward, grad: tf.Tensor) -> Any:
    """Takes n · irfft(gradient / multiplicity), padded with zeros to the input's shape."""
    x, lengths = forward.inputs[0], _lengths(forward)
    weights = tf.cast(math.prod(lengths), x.dtype) / _multiplicity(lengths[-1], x.dtype)
    signal = getattr(raw, f"I{forward.type}")(
        input=grad * tf.cast(weights, grad.dtype), fft_length=forward.inputs[1], Treal=x.dtype
    )
    return _uncrop(signal, x, lengths), None


@gradient("IRFFT", "IRFFT2D", stock="raises when the input is cropped")
@gradient("IRFFT3D", stock="raises")
def irfft(forward: Forward, grad: tf.Tensor) -> Any:
    """Takes rfft(gradient) · multiplicity / n, padded with zeros to the input's shape."""
    x, lengths = forward.inputs[0], _lengths(forward)
    weights = _multiplicity(lengths[-1], grad.dtype) / tf.cast(math.prod(lengths), grad.dtype)
    spectrum = getattr(raw, forward.type[1:])(
        input=grad, fft_length=forward.inputs[1], Tcomplex=x.dtype
    )
    bins = [*lengths[:-1], lengths[-1] // 2 + 1]
    return _uncrop(spectrum * tf.cast(weights, x.dtype), x, bins), None


@gradient("AudioSpectrogram", stock="raises")
def audio_spectrogram(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates the magnitudes of a short-time transform with a periodic Hann window."""
    size, stride = forward.attr("window_size"), forward.attr("stride")
    hann = [0.5 - 0.5 * math.cos(2 * math.pi * i / size) for i in range(size)]

    def spectrogram(audio: tf.Tensor) -> tf.Tensor:
        samples = tf.range(sizes(grad, 3)[1])[:, None] * stride + tf.range(size)
        frames = raw.GatherV2(params=raw.Transpose(x=audio, perm=[1, 0]), indices=samples, axis=1)
        spectrum = tf.signal.rfft(frames * hann, [1 << (size - 1).bit_length()])
        if forward.attr("magnitude_squared"):
            return raw.Real(input=spectrum * raw.Conj(input=spectrum))
        return raw.ComplexAbs(x=spectrum)

    return pullback(spectrogram, forward.inputs, grad)
