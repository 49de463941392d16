"""Embedding training beside its pipelined forms, on 1 intra-op and 2 inter-op threads.

The dense stage is sized to cost what the lookup and the update do together, so the limit is 2x.
"""

import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from _timing import medians

import tfx_passes
from controlflow import stage
from tfx_passes import hooks

ROWS, WIDTH, BATCH, BAG, HIDDEN, STEPS = 200_000, 128, 256, 32, 256, 100
MODES = {mode: [f"pipeline-loops{{mode={mode} prefetch=true}}"] for mode in ("exact", "stale")}
RANDOM = np.random.default_rng(0)


def draw_ids(share_colliding: float) -> np.ndarray:
    """That share of the steps has a row of the step before."""
    ids = np.resize(RANDOM.permutation(ROWS), [STEPS, BATCH, BAG]).astype(np.int32)
    for step in np.flatnonzero(RANDOM.random(STEPS) < share_colliding):
        ids[step, 0, 0] = ids[step - 1, 0, 1]
    return ids


class Model(tf.Module):
    def __init__(self) -> None:
        self.table = tf.Variable(tf.random.normal([ROWS, WIDTH], 0, 0.1))
        self.weights = tf.Variable(tf.random.normal([WIDTH, HIDDEN], 0, 0.1))
        self.mixing = tf.random.normal([HIDDEN, HIDDEN], 0, HIDDEN**-0.5)

    def train(self, batches: tf.Tensor, layers: int) -> None:
        for ids in batches:
            with stage("forward"):
                bags = tf.reduce_mean(tf.gather(self.table, ids), 1)
            hidden = bags @ self.weights
            for _ in range(layers):
                hidden = tf.tanh(hidden @ self.mixing)
            slopes = 1e-4 * tf.matmul(hidden, self.weights, transpose_b=True)
            self.weights.assign_sub(1e-4 * tf.matmul(bags, hidden, transpose_a=True))
            with stage("backward"):
                updates = tf.tile(slopes[:, None], [1, ids.shape[1], 1])
                self.table.scatter_sub(tf.IndexedSlices(updates, ids))


def compare(title: str, runs: list[Callable[[], object]], repeats: int) -> None:
    original, *others = medians(runs, repeats)
    gains = (f"{m} {original / seconds:.2f}x" for m, seconds in zip(MODES, others, strict=True))
    print(f"{title}: {original * 1e3:.0f} ms as written;", ", ".join(gains), flush=True)


def own_loop() -> None:
    train, ids = tf.function(Model().train), tf.constant(draw_ids(0))
    cases = [(ids, 0), (ids[..., :1], 0), (ids[..., :1], 8)]
    bare, neither, dense = medians([functools.partial(train, *case) for case in cases], 5)
    embedding, layer = bare - neither, (dense - neither) / 8
    layers = max(round((embedding - neither) / layer), 1)
    print(f"embedding {embedding * 1e3:.0f} ms, dense {(neither + layers * layer) * 1e3:.0f} ms")
    variants = [train, *(tfx_passes.rewrite(train, passes) for passes in MODES.values())]
    for share in (0.05, 1):
        ids = tf.constant(draw_ids(share))
        runs = [functools.partial(run, ids, layers) for run in variants]
        compare(f"a loop in which {share:.0%} of the steps collide", runs, 7)


def in_fit(optimizer: Callable[[], keras.Optimizer], depth: int) -> None:
    """A table of a tenth of the rows, since Keras copies or updates all of it in each step."""
    ids = np.resize(RANDOM.permutation(ROWS // 10), [STEPS * BATCH, 4]).astype(np.int32)
    labels = RANDOM.normal(size=ROWS // 10).astype(np.float32)[ids].mean(1)
    batches = tf.data.Dataset.from_tensor_slices((ids, labels)).batch(BATCH).cache()
    runs = []
    for name, passes in {"as written": [], **MODES}.items():
        keras.utils.set_random_seed(0)
        layers = keras.layers
        stack = [layers.Embedding(ROWS // 10, WIDTH), layers.GlobalAveragePooling1D()]
        stack += [layers.Dense(HIDDEN, "tanh") for _ in range(depth)]
        model = keras.Sequential([keras.Input([4], dtype="int32"), *stack, layers.Dense(1)])
        model.compile(optimizer(), "mse", steps_per_execution=STEPS // 2)
        with hooks.rewriting(passes):
            losses = model.fit(batches, epochs=4, shuffle=False, verbose=0).history["loss"]
        print(f"  loss by epoch, {name}:", " ".join(f"{loss:.5f}" for loss in losses))
        runs.append(functools.partial(model.fit, batches, shuffle=False, verbose=0))
    compare(f"fit with {type(model.optimizer).__name__}", runs, 9)


def main() -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(2)
    own_loop()
    in_fit(lambda: keras.optimizers.SGD(0.1), depth=3)
    in_fit(lambda: keras.optimizers.Adam(1e-3), depth=8)


if __name__ == "__main__":
    main()
