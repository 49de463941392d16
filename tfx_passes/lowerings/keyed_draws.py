"""Stateless random numbers, made from Philox's 32-bit words just as the CPU's kernels make them."""

import math

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.philox import philox
from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import column, columns_of, masked, rank, sizes
from tfx_passes.lowerings.words import as_signed, joined, remainder, unsigned

raw = tf.raw_ops
PHILOX = 1
_SEED_KEY = 0x02461E293EC8F720
# Of this many normal numbers, too few are within two deviations once in 10^19 times.
_TRIES = 20
_MANTISSA_BITS = {tf.bfloat16: 7, tf.float16: 10, tf.float32: 23}


@lowers("StatelessRandomGetKeyCounter")
def key_and_counter(seed: tf.Tensor) -> list[tf.Tensor]:
    words = philox(tf.constant([_SEED_KEY], tf.int64), tf.cast(seed, tf.int64), tf.constant([0]))
    mixed = tf.bitcast(tf.reshape(words, [2, 2]), tf.int64)
    return [tf.bitcast(each, tf.uint64) for each in (mixed[:1], tf.pad(mixed[1:], [[1, 0]]))]


@lowers(
    "StatelessRandomUniform",
    "StatelessRandomNormal",
    "StatelessRandomUniformFullInt",
    "StatelessTruncatedNormal",
)
def from_seed(shape: tf.Tensor, seed: tf.Tensor, op: str, dtype: tf.DType) -> tf.Tensor:
    seed = tf.cast(seed, tf.int64) if seed.dtype.is_unsigned else seed
    key, counter = raw.StatelessRandomGetKeyCounter(seed=seed)
    return getattr(raw, f"{op}V2")(shape=shape, key=key, counter=counter, alg=PHILOX, dtype=dtype)


@lowers("StatelessRandomUniformInt")
def integers_from_seed(
    shape: tf.Tensor, seed: tf.Tensor, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    key, counter = raw.StatelessRandomGetKeyCounter(seed=seed)
    return integers(shape, key, counter, None, low, high)


def _words(count: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, width: int) -> list[tf.Tensor]:
    """``width`` words for each of ``count`` results: all first ones, then all second ones."""
    shape = tf.reshape(tf.cast(count, tf.int32) * width, [1])
    words = raw.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=PHILOX, dtype=tf.uint32
    )
    return _columns(as_signed(words), width)


def _columns(words: tf.Tensor, width: int) -> list[tf.Tensor]:
    return columns_of(tf.reshape(words, [-1, width]), width)


def _fraction(words: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
    if dtype is tf.float64:
        return tf.cast(joined(words[1], words[0] & 2**20 - 1), dtype) * 2.0**-52
    bits = _MANTISSA_BITS[dtype]
    return tf.cast(tf.cast(words[0] & 2**bits - 1, tf.float32) * 2.0**-bits, dtype)


@lowers("StatelessRandomUniformV2")
def uniform(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    words = _words(tf.reduce_prod(shape), key, counter, 1 + (dtype is tf.float64))
    return tf.reshape(_fraction(words, dtype), shape)


def _normal_pairs(words: list[tf.Tensor]) -> tf.Tensor:
    """Two fractions give a radius and an angle, and those two results."""
    width, dtype = (2, tf.float64) if len(words) == 4 else (1, tf.float32)
    radius = tf.sqrt(-2 * tf.math.log(tf.maximum(_fraction(words[:width], dtype), 1e-7)))
    angle = 2 * math.pi * _fraction(words[width:], dtype)
    return tf.reshape(tf.stack([radius * tf.sin(angle), radius * tf.cos(angle)], 1), [-1])


@lowers("StatelessRandomNormalV2")
def normal(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    count = tf.cast(tf.reduce_prod(shape), tf.int32)
    words = _words((count + 1) // 2, key, counter, 4 if dtype is tf.float64 else 2)
    return tf.cast(tf.reshape(_normal_pairs(words)[:count], shape), dtype)


@lowers("StatelessTruncatedNormalV2")
def truncated_normal(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    """Each group of results has its own stretch of the stream, and takes the first that fit."""
    group, count = 2 if dtype is tf.float64 else 4, tf.cast(tf.reduce_prod(shape), tf.int32)
    starts = tf.cast(tf.range((count + group - 1) // group), tf.int64) * (64 * group)
    blocks = tf.reshape(column(starts) + tf.range(_TRIES // group, dtype=tf.int64), [-1])
    words = philox(as_signed(key), as_signed(counter), blocks)
    tries = tf.reshape(_normal_pairs(_columns(words, 8 // group)), [-1, _TRIES])
    found = tf.cumsum(tf.cast(tf.abs(tries) < 2, tf.int32), 1)
    is_before = tf.expand_dims(found, 1) <= column(tf.range(group))
    taken = tf.gather(tries, tf.reduce_sum(tf.cast(is_before, tf.int32), 2), batch_dims=1)
    return tf.cast(tf.reshape(tf.reshape(taken, [-1])[:count], shape), dtype)


def is_not_plain_words(node: Node) -> bool:
    algorithm = node.inputs[3].constant()
    return node.output.dtype is not tf.uint32 or algorithm is None or algorithm.numpy() != PHILOX


@lowers("StatelessRandomUniformFullIntV2", applies=is_not_plain_words)
def any_integers(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: object, dtype: tf.DType
) -> tf.Tensor:
    words = _words(tf.reduce_prod(shape), key, counter, dtype.size // 4)
    return tf.bitcast(tf.reshape(joined(*words) if dtype.size == 8 else words[0], shape), dtype)


@lowers("StatelessRandomUniformFullIntV2")
def plain_words(shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: object) -> tf.Tensor:
    count = tf.cast(tf.reduce_prod(shape), tf.int32)
    words = philox(as_signed(key), as_signed(counter), tf.range((count + 3) // 4))
    return tf.bitcast(tf.reshape(tf.reshape(words, [-1])[:count], shape), tf.uint32)


@lowers("StatelessRandomUniformIntV2")
def integers(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: object, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    start, span = as_signed(low), as_signed(high) - as_signed(low)
    drawn = any_integers(shape, key, counter, None, start.dtype)
    if start.dtype is tf.int64:
        return tf.bitcast(start + remainder(drawn, span), low.dtype)
    return tf.bitcast(start + tf.cast(unsigned(drawn) % unsigned(span), tf.int32), low.dtype)


@lowers("StatelessMultinomial")
def classes(
    logits: tf.Tensor, count: tf.Tensor, seed: tf.Tensor, output_dtype: tf.DType
) -> tf.Tensor:
    if logits.shape[0] != 1:
        raise CannotLowerError("for several rows, TensorFlow's own numbers depend on its threads")
    logits = tf.cast(logits, tf.float64)
    is_finite = tf.math.is_finite(logits)
    top = tf.reduce_max(masked(is_finite, logits, tf.float64.min))
    totals = tf.cumsum(masked(is_finite, tf.exp(logits - top)), 1)
    drawn = from_seed([count, 1], seed, "StatelessRandomUniform", tf.float64) * totals[0, -1]
    passed = tf.reduce_sum(tf.cast(totals <= drawn, tf.int32), 1)
    return tf.cast(tf.expand_dims(passed, 0), output_dtype)


@lowers("StatelessShuffle")
def shuffle(rows: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: object) -> tf.Tensor:
    """Each row in turn changes places with itself or a later one."""
    if not rank(rows):
        return rows
    count = sizes(rows)[0]
    own, (words,) = tf.range(count), _words(count, key, counter, 1)
    partners = own + tf.cast(unsigned(words) % tf.cast(count - own, tf.int64), tf.int32)

    def swap(row: tf.Tensor, order: tf.Tensor) -> list[tf.Tensor]:
        partner = tf.gather(partners, row)
        sources = tf.where(own == row, partner, tf.where(own == partner, row, own))
        return [row + 1, tf.gather(order, sources)]

    _, order = tf.while_loop(lambda row, _: row < count - 1, swap, [tf.constant(0), own])
    return tf.gather(rows, order)


@lowers("StatelessRandomGetKeyCounterAlg")
def key_for_philox(seed: tf.Tensor) -> list[tf.Tensor]:
    return [*raw.StatelessRandomGetKeyCounter(seed=seed), tf.constant(PHILOX)]
