"""What ``gradients.FindNan`` costs a healthy ``fit``: ``python -m benchmarks.nan_callback``."""

import statistics
import time

import keras
import numpy as np

import gradients

ROUNDS, STEPS, BATCH = 9, 100, 64
MODELS = {
    "dense, 3 x 256": lambda: [
        keras.layers.Flatten(),
        *(keras.layers.Dense(256, "relu") for _ in range(3)),
    ],
    "convolutions, 2 x 32": lambda: [
        *(keras.layers.Conv1D(32, 3, activation="relu") for _ in range(2)),
        keras.layers.Flatten(),
    ],
    "LSTM, 64": lambda: [keras.layers.LSTM(64)],
}


def step_seconds(model: keras.Model, callbacks: list[keras.callbacks.Callback]) -> float:
    """The median time from one step to the next, which leaves out the tracing."""
    x, times = np.random.default_rng(0).random([STEPS * BATCH, 32, 16], np.float32), []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: times.append(time.perf_counter())
    )
    model.fit(x, x[:, 0, :1], BATCH, verbose=0, callbacks=[clock, *callbacks])
    return float(np.median(np.diff(times)))


def main() -> None:
    for name, layers in MODELS.items():
        model = keras.Sequential([keras.Input([32, 16]), *layers(), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        pairs = [
            (step_seconds(model, []), step_seconds(model, [gradients.FindNan()]))
            for _ in range(ROUNDS)
        ]
        plain, ratio = (
            statistics.median(each) for each in ([a for a, _ in pairs], [b / a for a, b in pairs])
        )
        print(f"{name}: {plain * 1e3:.2f} ms a step, {ratio:.3f} times that with the callback")


if __name__ == "__main__":
    main()
