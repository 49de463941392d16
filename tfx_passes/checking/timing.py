"""How long models take to answer the same calls."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from tfx_passes.checking.consumers import StatefulModel
from tfx_passes.checking.reference import Call, progress

_WARM_UP_ROUNDS = 2  # The first call optimises the graph, or compiles it.
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200
_SECONDS_A_MODEL = 1.0


def latencies(paths: Sequence[Path], calls: Sequence[Call]) -> list[list[float]]:
    """For each model, the median seconds of each call in TensorFlow.

    The models take turns, so that a busy machine slows them all alike.
    """
    progress.info("timing")
    signatures = list(dict.fromkeys(call.signature for call in calls))
    models = [StatefulModel("tf", path, signatures) for path in paths]

    def seconds(model: StatefulModel, call: Call) -> float:
        start = time.perf_counter()
        model(call.feed, call.signature)
        return time.perf_counter() - start

    def one_round() -> list[list[float]]:
        return [[seconds(model, call) for call in calls] for model in models]

    for _ in range(_WARM_UP_ROUNDS):
        one_round()
    rounds = [one_round() for _ in range(_FEWEST_ROUNDS)]
    deadline = time.perf_counter() + _SECONDS_A_MODEL * len(models)
    while len(rounds) < _MOST_ROUNDS and time.perf_counter() < deadline:
        rounds.append(one_round())
    return [
        [statistics.median(times) for times in zip(*of_model, strict=True)]
        for of_model in zip(*rounds, strict=True)
    ]
