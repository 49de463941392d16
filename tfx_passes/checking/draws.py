"""Seeded inputs for a signature, in several styles, since a model does not say what it accepts."""

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tensorflow as tf

from tfx_passes.checking.consumers import Arrays
from tfx_passes.rewriting.given import Specs

# For each call, the size of a dynamic dimension by its axis. Ones expose mistakes in broadcasting.
_SIZES = ((2, 5, 3, 4), (1, 1, 1, 1), (3, 8, 6, 2), (4, 3, 7, 5), (9, 12, 10, 11), (2, 41, 13, 9))
QUICK_CALLS, ALL_CALLS = 4, len(_SIZES)
_CALL_OF_BITS = 4  # Its integers are 0 or 1, in case they are masks.
_MOST_ELEMENTS = 2**25
_WORDS = (b"the", b"a", b"cat", b"of", b"Two words", b"42")


@dataclass(frozen=True)
class Style:
    """One guess at what a model expects."""

    sizes: Literal["by axis", "equal", "as declared", "batch of one", "large", "huge"]
    values: Literal["mixed", "positive", "counting", "ones", "zeros"]
    rank: int = 2  # For inputs whose rank is unknown.

    @property
    def is_large(self) -> bool:
        return self.sizes in ("large", "huge")


def styles_for(specs: Specs) -> list[Style]:
    """The styles to try, the smallest and most telling first."""
    shapes = [spec.shape for spec in specs.values()]
    is_dynamic = not all(shape.is_fully_defined() for shape in shapes)
    sizes = ("by axis", "equal", "as declared", "batch of one", "large", "huge")
    ranks = (2, 1, 0, 3, 4) if any(shape.rank is None for shape in shapes) else (2,)
    values = ("mixed", "positive", "counting", "ones", "zeros")
    combinations = itertools.product(values, ranks, sizes if is_dynamic else sizes[:1])
    styles = (Style(size, value, rank) for value, rank, size in combinations)
    return sorted(styles, key=lambda style: style.is_large)


def can_draw(dtype: tf.DType) -> bool:
    is_number = dtype.is_floating or dtype.is_complex or dtype.is_integer
    return is_number or dtype in (tf.bool, tf.string)


def draw(
    specs: Specs,
    call: int,
    style: Style,
    words: Sequence[bytes] = _WORDS,
    like: Arrays | None = None,
) -> Arrays:
    """The inputs of call number ``call``. They depend on the arguments alone.

    Mixed values are taken from the real inputs in ``like``, if there are any.
    """
    feed = {}
    for name, spec in specs.items():
        rng = np.random.default_rng([call, zlib.crc32(name.encode())])
        dims = [None] * style.rank if spec.shape.rank is None else spec.shape.as_list()
        shape = [_size(specs, call, style, axis) if d is None else d for axis, d in enumerate(dims)]
        if math.prod(shape) > _MOST_ELEMENTS:
            shape = [1 if d is None else d for d in dims]
        if like and like[name].size and style.values == "mixed":
            feed[name] = np.array(rng.choice(like[name].ravel(), shape), like[name].dtype)
        elif call == _CALL_OF_BITS and shape and spec.dtype.is_integer and style.values == "mixed":
            feed[name] = rng.integers(0, 2, shape).astype(spec.dtype.as_numpy_dtype)
        elif spec.dtype == tf.string:
            feed[name] = _strings(rng, shape, style, words)
        else:
            values = _numbers(rng, shape, spec.dtype, style, longest=_SIZES[call][1])
            feed[name] = np.asarray(values).astype(spec.dtype.as_numpy_dtype)
    return feed


def _size(specs: Specs, call: int, style: Style, axis: int) -> int:
    sizes = _SIZES[call]
    usual = sizes[min(axis, len(sizes) - 1)]
    if style.sizes == "equal":
        return sizes[0]
    if style.sizes == "as declared":  # Another input may fix the size of this axis.
        declared = (spec.shape[axis] for spec in specs.values() if (spec.shape.rank or 0) > axis)
        return next(filter(None, declared), usual)
    if axis == 0:
        is_signal = all((spec.shape.rank or 0) <= 1 for spec in specs.values())
        if is_signal and call >= QUICK_CALLS and style.sizes == "by axis":
            return sizes[1]
        if not is_signal or not style.is_large:
            return 1 if style.sizes in ("batch of one", "huge") else usual
    # Multiples of 32 survive the strides and skip connections of image models.
    return {"large": 32 * (1 + call % 3), "huge": 224 + 32 * call}.get(style.sizes, usual)


def _numbers(
    rng: np.random.Generator, shape: list[int], dtype: tf.DType, style: Style, longest: int
) -> np.ndarray:
    if style.values in ("ones", "zeros"):
        return np.full(shape, style.values == "ones")
    if dtype == tf.bool:
        return rng.random(shape) < 0.6
    if dtype.is_complex:
        return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    if dtype.is_floating:
        return rng.standard_normal(shape) if style.values == "mixed" else rng.uniform(0.1, 1, shape)
    if style.values == "counting":  # Valid as a permutation or as positions.
        return np.broadcast_to(np.arange(shape[-1]), shape) if shape else np.array(longest % 2)
    if not shape:  # Most likely a number of steps.
        return np.array(max(longest - 1, 1))
    if dtype == tf.uint8 and style.values == "mixed":
        return rng.integers(0, 256, shape)
    # Valid as ids, and as positions in or lengths of the sequences of this call.
    if style.values == "mixed":
        return rng.integers(0, max(longest, 2), shape)
    return rng.integers(1, min(longest, 3) + 1, shape)


def _strings(
    rng: np.random.Generator, shape: list[int], style: Style, words: Sequence[bytes]
) -> np.ndarray:
    # Digits parse as numbers, and the empty string as a protocol buffer.
    digits = [str(number).encode() for number in range(10)]
    choices = {"mixed": words, "ones": [b"1"], "zeros": [b""]}.get(style.values, digits)
    return np.array(np.array(choices, object)[rng.integers(len(choices), size=shape)], object)


def vocabulary(model: Path) -> list[bytes]:
    """Common words and the first lines of the model's text assets, so that lookups also hit."""
    words = list(_WORDS)
    for file in sorted(path for path in (model / "assets").glob("*") if path.is_file()):
        with file.open("rb") as stream:
            lines = stream.read(4096).decode(errors="replace").splitlines()[:20]
        words += [line.encode() for line in lines if line.isprintable() and "\ufffd" not in line]
    return words
