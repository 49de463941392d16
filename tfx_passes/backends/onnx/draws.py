"""The ``separate-draws`` pass."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.draws import FROM_FRACTIONS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass, has_op
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import replace_by_rule

DRAWS = tuple(FROM_FRACTIONS)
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
    for new in replace_by_rule(node, _drawn, node.op, node.output.dtype, any(given)):
        if new.op in DRAWS:
            new.attrs[_SEPARATE] = True
        if new.op == "RandomUniform":
            new.attrs.update(seed=1, seed2=seeds.randrange(1, 2**24))
    return True


def _drawn(*arguments: Any) -> tf.Tensor:
    *operands, op, dtype, is_seeded = arguments

    def fractions(shape: tf.Tensor) -> tf.Tensor:
        drawn = tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32)
        if not is_seeded:
            digits = tf.raw_ops.RandomShuffle(value=np.arange(256, dtype=np.float32))
            drawn += tf.reduce_sum(digits[:3] * [2.0**-8, 2.0**-16, 2.0**-24])
        return drawn - tf.floor(drawn)

    return FROM_FRACTIONS[op](*operands, dtype, fractions)
