"""Running the original again, to learn how much its answers vary by themselves."""

import numpy as np
import tensorflow as tf

from tfx_passes.backends.runtime import Arrays
from tfx_passes.backends.tensorflow.runtime import TensorFlowRun
from tfx_passes.checking.consumers import StatefulModel
from tfx_passes.checking.reference import Reference

_NUDGE = 2.0**-21  # A few units in the last place of a float32.


class Reruns:
    def __init__(self, reference: Reference) -> None:
        self._calls = reference.calls
        self._model = StatefulModel("tf", reference.path, reference.signatures)
        runs = (run for run in self._model.runs.values() if isinstance(run, TensorFlowRun))
        variables = {id(v): v for run in runs for v in getattr(run.function, "variables", ())}
        self._first_values = [(v, v.read_value()) for v in variables.values()]

    def answers(self, count: int, nudge_seed: int | None = None) -> list[Arrays]:
        """To the first calls, from the first state. A seed nudges all weights and inputs."""
        rng = np.random.default_rng(nudge_seed)

        def nudged(array: np.ndarray | tf.Tensor) -> np.ndarray | tf.Tensor:
            if nudge_seed is None or tf.as_dtype(array.dtype) not in (tf.float32, tf.float64):
                return array
            factors = 1 + _NUDGE * (2 * rng.random(array.shape, np.float32) - 1)
            return np.asarray(np.asarray(array) * factors)

        self._model.restart()
        for variable, value in self._first_values:
            variable.assign(nudged(value))
        return [
            self._model({name: nudged(x) for name, x in call.feed.items()}, call.signature)
            for call in self._calls[:count]
        ]
