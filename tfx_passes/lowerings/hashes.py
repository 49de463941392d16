"""TensorFlow's hashes of integers, bit for bit."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.ragged import counts_of, longest_row, places, splits_of
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import clip, column, masked, sizes
from tfx_passes.lowerings.words import remainder, rotated_right, shifted_right, signed, xor

_K0, _K1, _K2 = map(signed, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_CROSS_FACTOR = signed(0xC6A4A7935BD1E995)
_MOST_DIGITS = 19


class _Texts(NamedTuple):
    """Short strings, each a row of bytes that ends in zeros."""

    codes: tf.Tensor
    lengths: tf.Tensor

    def word(self, start: tf.Tensor | int, count: int) -> tf.Tensor:
        """The number that ``count`` bytes of each row make, the lowest first."""
        positions = column(tf.zeros_like(self.lengths) + start) + tf.range(count)
        codes = tf.gather(self.codes, tf.maximum(positions, 0), batch_dims=1)
        return tf.reduce_sum(codes * tf.constant([256**n for n in range(count)], tf.int64), 1)


def _in_decimal(numbers: tf.Tensor) -> _Texts:
    numbers = tf.reshape(tf.cast(numbers, tf.int64), [-1, 1])
    # The least integer has no opposite, so all are made negative.
    powers = tf.constant([10**n for n in range(_MOST_DIGITS)], tf.int64)
    heads = tf.truncatediv(tf.where(numbers < 0, numbers, -numbers), powers)
    digits = tf.pad(heads[:, 1:], [[0, 0], [0, 1]]) * 10 - heads
    count = tf.maximum(tf.reduce_sum(tf.cast(heads != 0, tf.int32), 1, keepdims=True), 1)
    lengths = count + tf.cast(numbers < 0, tf.int32)
    power = lengths - 1 - tf.range(24)
    codes = tf.gather(digits + ord("0"), clip(power, 0, _MOST_DIGITS - 1), batch_dims=1)
    return _Texts(masked(power >= 0, masked(power < count, codes, ord("-"))), lengths[:, 0])


def _mixed(x: tf.Tensor) -> tf.Tensor:
    return xor(x, shifted_right(x, 47))


def _farm_hash(texts: _Texts) -> tf.Tensor:
    """Fingerprint64. It has a formula for up to 3 bytes, and for up to 7, 16 and 32."""
    n, length = texts.lengths, tf.cast(texts.lengths, tf.int64)
    factor, first, last = _K2 + 2 * length, texts.word(0, 8), texts.word(n - 8, 8)
    start, end = texts.word(0, 1) + texts.word(n // 2, 1) * 256, length + texts.word(n - 1, 1) * 4
    shortest = _mixed(xor(start * _K2, end * _K0)) * _K2
    short = length + texts.word(0, 4) * 8, texts.word(n - 4, 4)
    a = first + _K2
    medium = rotated_right(last, 37) * factor + a, (rotated_right(a, 25) + last) * factor
    a, b, c = first * _K1, texts.word(8, 8), last * factor
    long = (
        rotated_right(a + b, 43) + rotated_right(c, 30) + texts.word(n - 16, 8) * _K2,
        a + rotated_right(b + _K2, 18) + c,
    )
    u, v = (
        tf.where(n < 8, short[side], tf.where(n <= 16, medium[side], long[side])) for side in (0, 1)
    )
    return tf.where(n < 4, shortest, _mixed(xor(v, _mixed(xor(u, v) * factor)) * factor) * factor)


def _sip_rounds(state: tf.Tensor, count: int) -> tf.Tensor:
    """In a loop, which keeps the graph small."""

    def one_round(state: tf.Tensor) -> list[tf.Tensor]:
        a, b, c, d = tf.unstack(state, 4)
        for first, second in ((13, 16), (17, 21)):
            a, c = a + b, c + d
            b, d = xor(rotated_right(b, 64 - first), a), xor(rotated_right(d, 64 - second), c)
            a, c = c, rotated_right(a, 32)
        return [tf.ensure_shape(tf.stack([a, b, c, d]), state.shape)]

    return tf.while_loop(lambda _: True, one_round, [state], maximum_iterations=count)[0]


def _sip_hash(texts: _Texts, key: Sequence[int]) -> tf.Tensor:
    """SipHash-2-4. The last block of eight bytes holds the length."""
    text = b"somepseudorandomlygeneratedbytes"
    start = [int.from_bytes(text[8 * n :][:8], "big") ^ key[n % 2] for n in range(4)]
    length = tf.cast(texts.lengths, tf.int64)
    state = tf.constant([[signed(word)] for word in start], tf.int64) + tf.zeros_like(length)
    rows = column(tf.range(4))
    for block in range(3):
        word = texts.word(8 * block, 8) + masked(texts.lengths // 8 == block, length * 2**56)
        new = xor(_sip_rounds(xor(state, masked(rows == 3, word)), 2), masked(rows == 0, word))
        state = tf.where(texts.lengths >= 8 * block, new, state)
    state = _sip_rounds(xor(state, tf.constant([[0], [0], [255], [0]], tf.int64)), 4)
    return functools.reduce(xor, tf.unstack(state, 4))


def buckets_of_digits(numbers: tf.Tensor, count: int, key: Sequence[int] | None) -> tf.Tensor:
    """``to_hash_bucket_fast(as_string(numbers), count)``, or with a key the strong one."""
    texts = _in_decimal(numbers)
    hashes = _farm_hash(texts) if key is None else _sip_hash(texts, key)
    return tf.reshape(remainder(hashes, tf.constant(count, tf.int64)), tf.shape(numbers))


Feature = tuple[tf.Tensor, tf.Tensor]  # The splits of its rows, and its values.


def _of_dense(values: tf.Tensor) -> Feature:
    batch, width = sizes(values)
    return tf.range(batch + 1) * width, tf.reshape(values, [-1])


def _of_sparse(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> Feature:
    batch = tf.cast(shape[0], tf.int32)
    return splits_of(counts_of(tf.cast(indices[:, 0], tf.int32), batch)), values


def _crossed(features: list[Feature], num_buckets: int, hash_key: int) -> Feature:
    """For each row, a hash of each way to take one value of every feature."""
    lengths = [splits[1:] - splits[:-1] for splits, _ in features]
    all_splits = splits_of(functools.reduce(tf.multiply, lengths))
    rows, choices = places(all_splits)
    taken = []
    for (splits, values), length in reversed(list(zip(features, lengths, strict=True))):
        count = tf.gather(length, rows)
        taken.append(tf.gather(values, tf.gather(splits, rows) + choices % count))
        choices //= count
    hashes = tf.constant(signed(hash_key), tf.int64)
    for values in reversed(taken):
        scrambled = _mixed(values * _CROSS_FACTOR) * _CROSS_FACTOR
        hashes = xor(xor(hashes, _CROSS_FACTOR), scrambled) * _CROSS_FACTOR
        hashes = _mixed(_mixed(hashes) * _CROSS_FACTOR)
    return all_splits, remainder(hashes, tf.constant(num_buckets or tf.int64.max, tf.int64))


def _has_no_strings(node: Node) -> bool:
    return all(value.dtype is not tf.string for value in (*node.inputs, *node.outputs))


@lowers("SparseCross", applies=_has_no_strings)
def cross(*operands: tf.Tensor, N: int, num_buckets: int, hash_key: int) -> list[tf.Tensor]:
    sparse = [_of_sparse(*operands[n : 3 * N : N]) for n in range(N)]
    splits, values = _crossed([*sparse, *map(_of_dense, operands[3 * N :])], num_buckets, hash_key)
    indices, shape = tf.stack(places(splits), 1), [tf.size(splits) - 1, longest_row(splits)]
    return [tf.cast(indices, tf.int64), values, tf.cast(tf.stack(shape), tf.int64)]


@lowers("RaggedCross", applies=_has_no_strings)
def cross_ragged(
    *operands: tf.Tensor,
    input_order: bytes,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: tf.DType,
) -> list[tf.Tensor]:
    r, s = input_order.count(b"R"), input_order.count(b"S")
    rest = operands[2 * r :]
    kinds = {
        "R": iter([(tf.cast(operands[r + n], tf.int32), operands[n]) for n in range(r)]),
        "S": iter([_of_sparse(*rest[n : 3 * s : s]) for n in range(s)]),
        "D": map(_of_dense, rest[3 * s :]),
    }
    features = [next(kinds[kind]) for kind in input_order.decode()]
    splits, values = _crossed(features, num_buckets, hash_key)
    return [values, tf.cast(splits, out_row_splits_type)]
