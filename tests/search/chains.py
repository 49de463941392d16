"""Random chains of common ops, for the faults that a converter's optimiser makes between them.

A chain is a list of Python expressions in ``x``, each fed by the last. ``C`` makes a constant.
"""

import random
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tests.search.case import FEEDS, Case
from tests.support import normal

SHAPES = [(2, 4, 6, 2), (1, 4, 4, 3), (1, 3, 4), (3, 3, 4), (2, 1, 3), (4, 3), (1, 2, 2, 2)]

# {a} is an axis, {p} a permutation, {n} the last size, and {like} a shape that broadcasts.
STEPS = [
    "C({like}) - x", "x - C({like})", "C({like}) + x", "x * C({like})", "x / (2 + C({like}) ** 2)",
    "tf.maximum(x, C({like}))", "x * x", "-x", "x + 0", "1 * x", "tf.abs(x)", "tf.tanh(x)",
    "tf.nn.relu(x)", "tf.nn.relu6(x)", "tf.nn.leaky_relu(x)", "x * tf.sigmoid(x)", "tf.nn.gelu(x)",
    "tf.clip_by_value(x, -0.5, 1.0)", "tf.where(x > 0.123, x, C({like}))",
    "tf.nn.bias_add(x, C({n}))", "tf.nn.softmax(x, {a})", "tf.nn.log_softmax(x, {a})",
    "tf.nn.l2_normalize(x + 3)", "1 - x", "tf.sigmoid(x)", "tf.maximum(x, tf.zeros([2, {like}]))",
    "tf.nn.l2_normalize(x + 3, {a})", "x * tf.math.rsqrt(0.1 + tf.reduce_sum(x * x, {a}, True))",
    "x - tf.reduce_mean(x, {a}, True)", "tf.reduce_sum(x, {a})", "tf.reduce_max(x, {a}, True)",
    "tf.reduce_mean(x, [{a}])", "tf.reduce_min(x, {a})", "tf.reduce_logsumexp(x, {a})",
    "tf.transpose(x, {p})", "tf.transpose(x, {p})", "tf.transpose(x, {p})",
    "x + tf.transpose(x, {p})", "tf.expand_dims(x, {a})", "tf.squeeze(x, {a})",
    "tf.reshape(x, [-1, {n}])", "tf.reshape(x, [tf.shape(x)[0], -1])",
    "tf.reshape(x, tf.gather(tf.shape(x), {p}))", "tf.concat([x, x * x], {a})",
    "tf.stack([x, x * x], {a})", "tf.split(x, [1, -1], {a})[1]", "tf.split(x, 2, {a})[0]",
    "tf.tile(x, {repeats})", "tf.pad(x, {pads})", "tf.pad(x, {pads}, 'SYMMETRIC')",
    "tf.reverse(x, [{a}])", "tf.roll(x, 1, {a})", "tf.sort(x, {a})", "tf.cumsum(x, {a})",
    "tf.gather(x, [0, 0], axis={a})", "tf.gather(x, 0, axis={a})", "x[..., ::-1]", "x[..., 1:]",
    "x[:, 1:]", "x[..., :2]", "x[0]", "x[None]", "tf.square(x)", "C({like}) / (2 + tf.abs(x))",
    "x[:, -1]", "x[:, None]", "x[::2]", "tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0))",
    "x @ C({n}, 3)", "tf.matmul(x, x, False, True) / 4", "tf.matmul(x, x, True) / 4",
    "tf.matmul(C(2, {n}), x, False, True)", "tf.einsum('...i,ij->...j', x, C({n}, 2))",
    "tf.nn.conv2d(x, C(2, 2, {n}, 3), {stride}, {padding})",
    "tf.nn.conv2d(x, C(2, 2, {n}, 2), 1, {padding}, dilations=2)",
    "tf.nn.conv1d(x, C(2, {n}, 3), {stride}, {padding})",
    "tf.nn.depthwise_conv2d(x, C(2, 3, {n}, 2), [1] * 4, {padding}, dilations=[{stride}, 1])",
    "tf.nn.avg_pool2d(x, 2, {stride}, {padding})", "tf.nn.max_pool2d(x, 2, {stride}, {padding})",
    "tf.image.resize(x, [4, 5])", "tf.image.resize(x, [4, 5], 'nearest')",
    "tf.nn.conv2d_transpose(x, C(2, 2, 3, {n}), tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, 3], 2)",
    "tf.reduce_sum(x, [{a}], True)", "tf.reduce_prod(tf.tanh(x), {a})", "tf.reduce_mean(x, [1, 2])",
    "tf.unstack(x, axis={a})[-1]", "tf.slice(x, {ones}, tf.shape(x) - {ones})", "x[:, 1:, ::2]",
    "tf.minimum(C({like}), x)", "tf.math.squared_difference(x, C({like}))", "tf.exp(-x * x)",
    "tf.cast(tf.argmax(x + tf.cumsum(tf.ones_like(x), {a}) / 64, {a}), tf.float32)",
    "tf.cast(x > C({like}), tf.float32) + x", "tf.add_n([x, C({like}) + x, x * 2])",
    "tf.concat([tf.ones_like(x), x], {a})", "tf.math.top_k(x, 2).values", "tf.nn.elu(x)",
    "tf.nn.space_to_depth(x, 2)", "tf.nn.batch_normalization(x, C({n}), 1.5, C({n}), C({n}), 0.1)",
    # Arithmetic around a product, which converters fold into its weights.
    "(x + C({like})) @ C({n}, 3)", "(x * C({like})) @ C({n}, 3)", "x @ C({n}, {n}) * C({like})",
    "x @ C({n}, {n}) + C({like})", "C({like}) - x @ C({n}, {n})", "tf.nn.relu(x @ C({n}, 2)) * -2",
    "x @ C({n}, {n}) / (2 + C({like}) ** 2)", "tf.nn.relu(tf.matmul(x, x, False, True))",
    "tf.nn.conv2d(x + C({like}), C(2, 2, {n}, {n}), 1, 'SAME') * C({like})",
    "tf.nn.conv2d(tf.pad(x, {pads}), C(2, 2, {n}, 2), {stride}, {padding})",
    "tf.nn.max_pool2d(tf.pad(x - 3, {pads}), 2, 1, {padding})",
    "tf.nn.avg_pool2d(tf.pad(x, {pads}), 2, 1, {padding})",
    # Taking apart and putting together.
    "tf.concat(tf.unstack(x, axis={a}), {b})", "tf.stack(tf.unstack(x, axis={a}), {b})",
    "tf.stack(tf.unstack(x, axis={a})[::-1], {a})", "tf.concat(tf.split(x, 2, {a}), {b})",
    "tf.concat(tf.split(x, 2, {a})[::-1], {a})", "tf.concat(tf.unstack(x, axis={a})[:2], -1)",
    "tf.concat([x[1:], x[:1]], 0)", "tf.gather(x, tf.range({n})[::-1], axis=-1)",
    # Ops that vanish, and casts that must not.
    "tf.nn.bias_add(x, tf.zeros({n}))", "x - tf.zeros_like(x)", "x * tf.ones_like(x)", "x / 1",
    "tf.cast(tf.cast(x, tf.float16), tf.float32)",
    "tf.cast(tf.cast(x * 0 + 2.5, tf.int32), tf.float32) * x", "tf.reduce_sum(x, [])",
    "tf.stop_gradient(x)", "x ** 2", "tf.sqrt(tf.square(x))", "x - x",
    "tf.minimum(tf.maximum(x, -1), 1)", "tf.minimum(tf.nn.relu(x), 6)", "tf.maximum(x, 0.3 * x)",
    "tf.maximum(x, 1.5 * x)", "x * tf.nn.relu6(x + 3) / 6",
    "tf.nn.relu(x) - C({like}) * tf.nn.relu(-x)", "tf.exp(x) / tf.reduce_sum(tf.exp(x), {a}, True)",
    "tf.math.log(tf.nn.softmax(tf.tanh(x), {a}))",
    # Masks.
    "tf.nn.softmax(x + tf.math.log(tf.ones({n}) - tf.eye({n} + 1)[1, :-1]))",
    "tf.exp(tf.reduce_max(tf.where(x > 0.123, tf.tanh(x), -np.inf), {a}))",
    "tf.sigmoid(x + tf.where(C({like}) > 0, 0.0, -1e30))",
    "tf.cast(tf.math.is_inf(tf.where(x > 0.123, x, np.inf) + C({like})), tf.float32) + x",
]  # fmt: skip
# Chains of integers take these, and those of the others that TensorFlow has for their type.
INTEGER_STEPS = [
    "x // 2", "x // 2 * 2", "x % 3", "x * 3 // 3", "tf.truncatediv(x, 2) * 2", "x * 2 + x * 3",
    "tf.truncatediv(x, C({like}) * 2 + 1)", "x // (C({like}) * 2 + 1)", "tf.maximum(x, 0)",
    "tf.minimum(x, 6)", "tf.maximum(x, -2 * x)", "tf.cast(x > 1, x.dtype) * x", "tf.sign(x)",
    "tf.bitwise.bitwise_and(x, 5)", "tf.where(tf.equal(x, 0), x + 1, x)", "x * -1", "x + 1 + 2",
    "tf.cast(tf.cast(x, tf.bool), x.dtype) + x", "tf.clip_by_value(x, -1, 1)",
    "tf.cast(tf.argmax(x, {a}), x.dtype)", "tf.cast(tf.cast(x, tf.int8), x.dtype)",
]  # fmt: skip
_DTYPES = ["float32"] * 16 + ["int32", "int32", "int64", "uint8"]


@dataclass(frozen=True)
class Chain:
    shape: tuple
    declared: tuple  # The shape in the signature, with unknown sizes.
    steps: tuple
    dtype: str = "float32"

    def __call__(self, x):
        names = {"tf": tf, "np": np, "C": lambda *shape: tf.constant(self.values(shape))}
        for step in self.steps:
            x = eval(step, names | {"x": x})
        return x

    def values(self, shape, seed=0):
        drawn = normal(*shape, seed=seed)
        return drawn if self.dtype == "float32" else (3 * drawn).astype(int).astype(self.dtype)

    def case(self):
        feeds = [[self.values(self.shape, seed + 1)] for seed in range(FEEDS)]
        text = f"{self.dtype}{self.shape} as {self.declared}: {'; '.join(self.steps)}"
        specs = [tf.TensorSpec(self.declared, self.dtype)]
        return Case(text, lambda x: [self(x)], specs, feeds, adds_up=True, slack=10)


def extended(chain, rng, steps, fits):
    """``chain`` with random further steps, each of which TensorFlow takes and ``fits`` allows."""
    x = chain(tf.constant(chain.values(chain.shape, 1)))
    with tf.Graph().as_default():
        symbolic = chain(tf.compat.v1.placeholder(chain.dtype, chain.declared))
    choices = STEPS if chain.dtype == "float32" else STEPS + 2 * INTEGER_STEPS
    while steps:
        step = replace(chain, steps=(draw_step(rng, choices, list(x.shape)),))
        if chain.steps and "float16" in step.steps[0]:
            continue  # An earlier step's last bit could decide how it rounds.
        try:
            y = step(x)
            is_sized = 1 <= y.shape.rank <= 5 and 0 < y.shape.num_elements() < 2000
            if not (is_sized and y.dtype == x.dtype and fits(y)):
                continue
            with symbolic.graph.as_default():
                symbolic = step(symbolic)
        except (tf.errors.OpError, ValueError, IndexError, OverflowError, TypeError):
            continue
        x, chain, steps = y, replace(chain, steps=chain.steps + step.steps), steps - 1
    return chain


def is_tame(y):
    """Its rounding errors cannot grow into other results."""
    return bool(np.all(np.abs(np.asarray(y, float)) < (30 if y.dtype.is_floating else 10_000)))


def draw_step(rng, choices, shape):
    rank = len(shape)
    like = [rng.choice([size, size, 1]) for size in shape[rng.randrange(rank + 1) :]]
    return rng.choice(choices).format(
        a=rng.randrange(-rank, rank),
        b=rng.randrange(-rank, rank),
        p=rng.sample(range(rank), rank),
        n=shape[-1],
        like=", ".join(map(str, like)),
        repeats=[rng.choice([1, 1, 2]) for _ in shape],
        pads=[[rng.choice([0, 0, 1]) for _ in range(2)] for _ in shape],
        ones=[rng.choice([0, 1]) for _ in shape],
        stride=rng.choice([1, 2]),
        padding=repr(rng.choice(["SAME", "VALID"])),
    )


def draw_chain(seed):
    rng = random.Random(f"chain {seed}")
    shape = rng.choice(SHAPES)
    unknown = rng.choice([0, 0, 1, 1, 2, len(shape) - 1])
    empty = Chain(shape, (None,) * unknown + shape[unknown:], (), rng.choice(_DTYPES))
    return extended(empty, rng, rng.randint(2, 5), is_tame)
