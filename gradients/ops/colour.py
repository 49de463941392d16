"""Colour conversions and adjustments.

The hue circle has six sectors. Within one, the order of red, green and blue is fixed, so each op
is a simple function of a pixel's high, middle and low channel. A pixel on a border counts to the
sector that starts there, and a grey one to the first.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import constant
from gradients.ops._grids import reshape, take
from gradients.registry import Forward, gradient

# By sector: the channels from high to low, and the place of each channel in that order.
_CHANNELS = np.array([[0, 1, 2], [1, 0, 2], [1, 2, 0], [2, 1, 0], [2, 0, 1], [0, 2, 1]], np.int32)
_PLACES = np.argsort(_CHANNELS).astype(np.int32)


def _pixels(images: tf.Tensor) -> tf.Tensor:
    return reshape(images if images.dtype == tf.float64 else tf.cast(images, tf.float32), -1, 3)


def _like(pixels: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    return raw.Reshape(tensor=tf.cast(pixels, images.dtype), shape=raw.Shape(input=images))


def _split(pixels: tf.Tensor) -> list[tf.Tensor]:
    return raw.Unpack(value=pixels, num=3, axis=1)


def _sector(pixels: tf.Tensor) -> tf.Tensor:
    r, g, b = _split(pixels)
    from_blue = tf.where((b >= g) & (b > r), tf.where(g > r, 3, 4), tf.where(g >= b, 0, 5))
    return tf.where((g >= r) & (g > b), tf.where(r > b, 1, 2), from_blue)


def _permute(pixels: tf.Tensor, table: np.ndarray, sector: tf.Tensor) -> tf.Tensor:
    starts = raw.Range(start=0, limit=raw.Size(input=pixels), delta=3)
    return take(pixels, raw.GatherV2(params=table, indices=sector, axis=0) + starts[:, None])


def _ranked(pixels: tf.Tensor, sector: tf.Tensor) -> list[tf.Tensor]:
    return _split(_permute(pixels, _CHANNELS, sector))


def _unranked(ranked: list[tf.Tensor], sector: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    return _like(_permute(raw.Pack(values=ranked, axis=1), _PLACES, sector), images)


def _falling(sector: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """1 in the sectors where the middle channel falls as the hue grows, else 0."""
    return tf.cast(raw.BitwiseAnd(x=sector, y=1), like.dtype)


@gradient("RGBToHSV", stock="wrong where a channel is zero or negative")
def rgb_to_hsv(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates within the pixel's hue sector, whatever the signs of its channels.

    h = (sector + p) / 6 or (sector + 1 - p) / 6, with p = (middle - low) / (high - low);
    s = 1 - low / high where high > 0; v = high.
    """
    pixels = _pixels(forward.inputs[0])
    sector = _sector(pixels)
    high, middle, low = _ranked(pixels, sector)
    d_hue, d_saturation, d_value = _split(_pixels(grad))
    per_chroma = raw.DivNoNan(x=constant(1, high), y=high - low)
    per_high = raw.DivNoNan(x=constant(1, high), y=raw.Relu(features=high))
    d_middle = d_hue * (1 - 2 * _falling(sector, high)) * per_chroma / 6
    share = d_middle * (middle - low) * per_chroma
    d_low = -d_saturation * per_high
    ranked = [d_value - share - d_low * low * per_high, d_middle, share - d_middle + d_low]
    return _unranked(ranked, sector, grad)


@gradient("HSVToRGB", stock="None", keeps_tensors=True)
def hsv_to_rgb(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates rgb = v (1 - s + s ramp(h)), where each channel's ramp is piecewise linear."""
    hue, saturation, value = raw.Split(axis=1, value=_pixels(forward.inputs[0]), num_split=3)
    sector = raw.Floor(x=6 * hue)
    rises, falls = tf.constant([4, 0, 2], hue.dtype), tf.constant([1, 3, 5], hue.dtype)

    def net(risen: tf.Tensor, fallen: tf.Tensor) -> tf.Tensor:
        return tf.cast(risen, hue.dtype) - tf.cast(fallen, hue.dtype)

    slope = net(raw.Equal(x=sector, y=rises), raw.Equal(x=sector, y=falls))
    below_top = net(sector > rises, sector > falls) + slope * (6 * hue - sector) - [0, 1, 1]
    slopes = [6 * value * saturation * slope, value * below_top, 1 + saturation * below_top]
    d_rgb = _pixels(grad)
    return _like(raw.Pack(values=[raw.Sum(input=d_rgb * s, axis=1) for s in slopes], axis=1), grad)


@gradient("AdjustHue", stock="raises")
def adjust_hue(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates the turn from one hue sector to another, for the images and for delta.

    High and low move to other channels, and middle' = low ± (middle - low) + k (high - low),
    where k is linear in delta.
    """
    pixels, turn = _pixels(forward.inputs[0]), 6 * forward.inputs[1]
    sector = _sector(pixels)
    high, middle, low = _ranked(pixels, sector)
    falling = _falling(sector, high)
    progress = falling + (1 - 2 * falling) * raw.DivNoNan(x=middle - low, y=high - low)
    steps = raw.Floor(x=progress + turn)
    target = (sector + tf.cast(steps, tf.int32)) % 6
    target_falling = _falling(target, high)
    direction = 1 - 2 * target_falling
    d_high, d_middle, d_low = _ranked(_pixels(grad), target)
    through_middle = d_middle * direction * (1 - 2 * falling)
    through_chroma = d_middle * (target_falling + direction * (falling + turn - steps))
    d_low += d_middle - through_middle - through_chroma
    d_images = _unranked([d_high + through_chroma, through_middle, d_low], sector, grad)
    return d_images, 6 * raw.Sum(input=d_middle * direction * (high - low), axis=0)


@gradient("AdjustSaturation", stock="raises")
def adjust_saturation(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates y = high - r (high - x), for the images and for the scale.

    r is the scale, kept between 0 and high / (high - low). It is 0 where no channel is positive.
    """
    pixels, scale = _pixels(forward.inputs[0]), forward.inputs[1]
    sector = _sector(pixels)
    high, middle, low = _ranked(pixels, sector)
    d_high, d_middle, d_low = _ranked(_pixels(grad), sector)
    chroma = high - low
    coloured = ((high > 0) | (low >= 0)) & (scale >= 0)
    capped = coloured & (scale * chroma > high)
    free = tf.cast(coloured & ~capped, high.dtype)
    per_chroma = raw.DivNoNan(x=tf.cast(capped, high.dtype), y=chroma)
    ratio = free * scale + high * per_chroma
    d_ratio = d_middle * (middle - high) - d_low * chroma
    d_cap = d_ratio * per_chroma * per_chroma
    d_high += (d_middle + d_low) * (1 - ratio) - d_cap * low
    d_images = _unranked([d_high, d_middle * ratio, d_low * ratio + d_cap * high], sector, grad)
    return d_images, raw.Sum(input=d_ratio * free, axis=0)
