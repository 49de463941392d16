"""The ``separate-draws`` pass."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass, has_op
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import replace_by_rule

_SEPARATE = "_tfx_separate"


@dataclass(frozen=True)
class SeparateDraws(RulePass):
    """Keep random ops independent in ONNX, of each other and of the last time that the model ran.

        uniform() - uniform()    ->    (uniform(seed=a) + s) % 1 - (uniform(seed=b) + t) % 1

    tf2onnx gives every unseeded op the seed 0, so all would draw the same numbers, in every
    process. Each gets a seed of its own, and a shift from a shuffle, the one op that stays
    unseeded. The other distributions are made of uniform draws.
    """

    name = "separate-draws"

    def rules(self, context: Context) -> Iterator[Rule]:
        if has_op(context.module, DRAWS):
            context.calls.unshare_all()  # Each call is to have seeds of its own.
            context.invalidate()
        shared = Op(DRAWS, where=lambda node: _SEPARATE not in node.attrs)
        yield Rule(shared, _separate, "draws separated")


def _separate(node: Node, context: Context) -> bool:
    given = node.attrs["seed"], node.attrs["seed2"]
    # In onnxruntime the numbers for seed 2 are those for seed 1, doubled. So seeds are scattered.
    seeds = random.Random(str(given if any(given) else (node.function.name, node.name)))
    for new in replace_by_rule(node, _RULES[node.op], node.output.dtype, any(given)):
        if new.op in DRAWS:
            new.attrs[_SEPARATE] = True
        if new.op == "RandomUniform":
            new.attrs.update(seed=1, seed2=seeds.randrange(1, 2**24))
    return True


def _fractions(shape: tf.Tensor, is_seeded: bool) -> tf.Tensor:
    drawn = tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32)
    if not is_seeded:
        digits = tf.raw_ops.RandomShuffle(value=np.arange(256, dtype=np.float32))
        drawn += tf.reduce_sum(digits[:3] * [2.0**-8, 2.0**-16, 2.0**-24])
    return drawn - tf.floor(drawn)


def _uniform(shape: tf.Tensor, dtype: tf.DType, is_seeded: bool) -> tf.Tensor:
    fractions = _fractions(shape, is_seeded)
    if dtype.size < 4:  # Rounding must not make a 1.
        fractions = tf.floor(fractions * 1024) / 1024
    return tf.cast(fractions, dtype)


def _normal(shape: tf.Tensor, dtype: tf.DType, is_seeded: bool) -> tf.Tensor:
    radius = tf.sqrt(-2 * tf.math.log(1 - _fractions(shape, is_seeded)))
    return tf.cast(radius * tf.cos(2 * math.pi * _fractions(shape, is_seeded)), dtype)


def _integers(
    shape: tf.Tensor, low: tf.Tensor, high: tf.Tensor, dtype: tf.DType, is_seeded: bool
) -> tf.Tensor:
    bits = tf.zeros([], tf.int64)
    for _ in range(3):
        bits = bits * 2**21 + tf.cast(_fractions(shape, is_seeded) * 2**21, tf.int64)
    low, high = tf.cast(low, tf.int64), tf.cast(high, tf.int64)
    return tf.cast(low + bits % (high - low), dtype)


def _classes(logits: tf.Tensor, count: tf.Tensor, dtype: tf.DType, is_seeded: bool) -> tf.Tensor:
    totals = tf.cumsum(tf.nn.softmax(tf.cast(logits, tf.float32)), 1)
    drawn = _fractions(tf.stack([tf.shape(logits)[0], count]), is_seeded) * totals[:, -1:]
    is_passed = tf.expand_dims(totals[:, :-1], 1) <= tf.expand_dims(drawn, 2)
    return tf.cast(tf.reduce_sum(tf.cast(is_passed, tf.int32), 2), dtype)


def _shuffled(rows: tf.Tensor, dtype: tf.DType, is_seeded: bool) -> tf.Tensor:
    if rows.shape.rank == 0:
        return rows
    keys = _fractions(tf.shape(rows)[:1], is_seeded)
    return tf.gather(rows, tf.math.top_k(keys, tf.size(keys)).indices)


_RULES: dict[str, Callable[..., tf.Tensor]] = {
    "Multinomial": _classes,
    "RandomShuffle": _shuffled,
    "RandomStandardNormal": _normal,
    "RandomUniform": _uniform,
    "RandomUniformInt": _integers,
}
DRAWS = tuple(_RULES)
