"""What a recipe draws from: shapes, attributes, and ordinary and hard values."""

import math
import random

import numpy as np
import tensorflow as tf

_SPECIAL = [math.inf, -math.inf, -math.inf, math.nan]
_EDGES = [0.0, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, 3.0, 6.0]
_EXTREME = [1e9, -1e9, 1e30, -1e30, 1e-30, -1e-7, 100.0, -100.0, 20.0, -20.0, 2.0**24 + 2, 1e4]
# Floats cannot tell the integers around these apart.
_LARGE = [2**24, -(2**24), 1_700_000_000, 2**40, 2**53, -(2**53)]
_WORDS = [b"", b"a", b"b", b"tree", b"a b", "é".encode()]
# For each feed: the share of hard values, and whether those include infinities and NaN.
_HARDNESS = [(0, False), (0.7, True), (0.6, False), (0.15, True)]


class Draw(random.Random):
    """A recipe runs once for each feed. Only what comes as an array differs between the runs."""

    def __init__(self, op, seed, feed, dtype, allows_empty):
        super().__init__(f"{op} {seed}")
        self.op, self.T, self.number = op, dtype, seed
        self.rng = np.random.default_rng([self.getrandbits(32), feed])
        self._share, self._has_special = _HARDNESS[feed]
        self.is_hard = feed > 0
        self.is_empty = self.random() < 0.06 and allows_empty
        self.attrs = {}
        self.adds_up = self.must_fail = self.has_fixed_sizes = False
        self.slack = 1
        self.view = lambda results: results  # The part of the results that is well defined.

    def set(self, **attrs):
        self.attrs.update(attrs)

    def chance(self, probability=0.5):
        return self.random() < probability

    def rank(self, low=0, high=8):
        """Every other case goes through all ranks in turn; the rest have the usual ones."""
        usual = self.randint(min(max(low, 1), high), max(min(high, 4), low))
        return low + self.number // 2 % (high - low + 1) if self.number % 2 else usual

    def sizes(self, rank):
        """A shape that has entries."""
        shape = [self.choice([1, 2, 3, 4, 5] if rank < 5 else [1, 2, 2, 3]) for _ in range(rank)]
        if 0 < rank < 4 and self.chance(0.15):  # Long enough for vector instructions.
            shape[self.randrange(rank)] = self.choice([8, 17, 37])
        return shape

    def shape(self, low=0, high=8):
        shape = self.sizes(self.rank(low, high))
        if shape and self.is_empty:
            shape[self.randrange(len(shape))] = 0
        return shape

    def broadcasting(self, count, high=8):
        """Shapes that broadcast together."""
        whole = self.shape(0, high)
        if self.chance(0.35):
            return [whole] * count
        shapes = [
            [self.choice([size, size, 1]) for size in whole[self.randint(0, len(whole)) :]]
            for _ in range(count)
        ]
        shapes[self.randrange(count)] = [self.choice([size] * 4 + [1]) for size in whole]
        return shapes

    def axis(self, shape, spare=0):
        return self.randrange(-len(shape) - spare, len(shape) + spare)

    def axes(self, shape):
        chosen = self.sample(
            range(len(shape)), self.randint(self.chance(0.9), 3) % (len(shape) + 1)
        )
        return [axis - len(shape) * self.chance(0.3) for axis in chosen]

    def plain(self, shape, low=-4, high=4, dtype=None):
        """Values from a range, with ties."""
        dtype, rng = dtype or self.T, self.rng
        if dtype == tf.string:
            return np.array(_WORDS, object)[rng.integers(0, len(_WORDS), [*shape, 1])][..., 0]
        if dtype.is_bool:
            return np.asarray(rng.random(shape) < 0.5)
        if dtype.is_integer or dtype.is_quantized:
            low = max(math.ceil(low), 0 if "uint" in dtype.name else low)
            return np.asarray(rng.integers(low, max(low, int(high)) + 1, shape))
        values = rng.uniform(low, high, shape)
        if dtype.is_complex:
            return np.asarray(values + 1j * rng.uniform(low, high, shape))
        return self._mixed(values, [edge for edge in _EDGES if low <= edge <= high])

    def values(self, shape, low=-4, high=4, dtype=None, nan=True, extreme=True, limits=True):
        """Hard values of every kind, among ordinary ones from the range."""
        dtype = dtype or self.T
        values = self.plain(shape, low, high, dtype)
        if dtype.is_floating:
            pool = _EDGES + _EXTREME * extreme + [1e100] * (extreme and dtype == tf.float64)
            special = _SPECIAL if nan else _SPECIAL[:-1]
            return self._mixed(values, pool + special * 2 * self._has_special)
        if not dtype.is_integer:
            return values
        bases = [
            base
            for base in _LARGE
            if dtype.min <= base <= dtype.max and (limits or base != _LARGE[2])
        ]
        bases += [dtype.min + 2, dtype.max - 2, dtype.max // 2 + 1] * limits
        base = int(bases[self.rng.integers(len(bases))]) if bases else 2
        pool = [base + step for step in range(-2, 3)] * 2 + [int(other) for other in bases]
        return self._mixed(values.astype(object), pool)

    def ordered(self, shape, **options):
        """Without NaN, for which TensorFlow's own kernels do not agree on an order."""
        return self.values(shape, nan=False, **options)

    def terms(self, shape, low=-4, high=4, **options):
        """For sums, in which a huge float would make the order of the terms matter."""
        self.adds_up = True
        return self.values(shape, low, high, extreme=False, **options)

    def indices(self, shape, size, outside=()):
        """Positions below ``size``, often repeated. Hard feeds also have those ``outside``."""
        return self._mixed(self.rng.integers(0, max(size, 1), shape), list(outside))

    def _mixed(self, values, pool):
        values = np.array(values)
        if pool and self._share:
            is_hard = self.rng.random(values.shape) < self._share
            picks = self.rng.integers(0, len(pool), int(np.sum(is_hard)))
            values[is_hard] = np.array(pool, values.dtype)[picks]
        return values
