"""Making the random draws of a function depend on a seed that it is passed, and on nothing else."""

import random
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Function, Loop, Module, Node, Value, regions_in
from tfx_passes.rules import splice

SEED = tf.TensorSpec([2], tf.int64)
# What TensorFlow puts in the attribute `seed` if an op has a seed, and the program has none.
_NO_GLOBAL_SEED = 87654321


def _gamma(seed: tf.Tensor, dtype: tf.DType, shape: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_gamma(_per_parameter(shape, alpha), seed, alpha, dtype=dtype)


def _poisson(seed: tf.Tensor, dtype: tf.DType, shape: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_poisson(_per_parameter(shape, rate), seed, rate, dtype)


def _per_parameter(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    return tf.concat([shape, tf.shape(parameter, shape.dtype)], 0)


def _shuffle(seed: tf.Tensor, dtype: tf.DType, value: tf.Tensor) -> tf.Tensor:
    if value.shape.rank == 0:
        return tf.identity(value)
    keys = tf.random.stateless_uniform(tf.shape(value)[:1], seed, dtype=tf.float64)
    return tf.gather(value, tf.argsort(keys))


def _truncated(seed: tf.Tensor, dtype: tf.DType, shape: tf.Tensor, *given: tf.Tensor) -> tf.Tensor:
    # The stateful op has its batch of parameters first, and the stateless one last.
    draws = tf.random.stateless_parameterized_truncated_normal(tf.reverse(shape, [0]), seed, *given)
    return tf.transpose(draws)


# Each takes the seed, the type of the result, and the op's operands.
_STATELESS: dict[str, Callable[..., Any]] = {
    "RandomUniform": lambda seed, dtype, shape: tf.random.stateless_uniform(
        shape, seed, dtype=dtype
    ),
    "RandomUniformInt": lambda seed, dtype, shape, low, high: tf.random.stateless_uniform(
        shape, seed, low, high, dtype
    ),
    "RandomStandardNormal": lambda seed, dtype, shape: tf.random.stateless_normal(
        shape, seed, dtype=dtype
    ),
    "TruncatedNormal": lambda seed, dtype, shape: tf.random.stateless_truncated_normal(
        shape, seed, dtype=dtype
    ),
    "Multinomial": lambda seed, dtype, logits, count: tf.random.stateless_categorical(
        logits, count, seed, dtype
    ),
    "ParameterizedTruncatedNormal": _truncated,
    "RandomGamma": _gamma,
    "RandomPoissonV2": _poisson,
    "RandomShuffle": _shuffle,
}


class Seeder:
    """Each draw, call, branch and iteration moves the seed by an offset of its own."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._offsets = random.Random(0)
        self._draws: dict[Function, bool] = {}
        self.op_seed: int | None = None  # Makes the program repeatable without a global seed.

    def add_seed(self) -> bool:
        """Give the graph a last parameter for the seed; False if it draws nothing."""
        graph = self._module.graph
        if not self._has_draws(graph):
            return False
        self._calls = CallGraph(self._module)
        self._seed(graph, graph.add_param("seed", SEED.dtype, SEED.shape))
        return True

    def _has_draws(self, function: Function) -> bool:
        if function not in self._draws:
            self._draws[function] = any(
                node.op in _STATELESS or any(map(self._has_draws, node.callees()))
                for node in function.nodes
            )
        return self._draws[function]

    def _seed(self, function: Function, seed: Value) -> None:
        regions = [r for r in regions_in(function) if any(map(self._has_draws, r.functions))]
        for node in [node for node in function.nodes if node.op in _STATELESS]:
            self._replace(node, seed)
        for region in regions:
            if not self._calls.unshare(region):
                raise RefusedError(
                    f"recompute: cannot replay the draws under {region.node.name!r}, whose "
                    "function cannot be edited; move it out of the block"
                )
            slot = region.capture(_moved(seed, self._offsets))
            for callee in region.functions:
                own = callee.params[slot]
                self._seed(callee, _moved(own, self._offsets) if isinstance(region, Loop) else own)
            if isinstance(region, Loop):
                region.body.exit.set_input(slot, _moved(region.body.params[slot], self._offsets))

    def _replace(self, node: Node, seed: Value) -> None:
        first, second = node.attrs["seed"], node.attrs["seed2"]
        if first == _NO_GLOBAL_SEED and self.op_seed is None:
            self.op_seed = second
        # In a graph, two ops with the same seeds draw the same.
        offsets = random.Random(f"{first} {second}") if first or second else self._offsets
        operands = _moved(seed, offsets), node.output.dtype, *node.inputs
        draws = splice(Builder.replacing(node), _STATELESS[node.op], *operands)
        draws.shape = node.output.shape
        node.replace_with([draws])


def _moved(seed: Value, offsets: random.Random) -> Value:
    builder = Builder(seed.node.function, "seed")
    offset = builder.constant([offsets.getrandbits(31) | 1 for _ in range(2)], SEED.dtype)
    return builder.op("AddV2", seed, offset)
