"""Opening a SavedModel in a consumer that is given by name, and carrying its state."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfx_passes.backends import BACKENDS
from tfx_passes.backends.runtime import Arrays, Run, Runtime
from tfx_passes.errors import UsageError, suggestion
from tfx_passes.formats.disk.locating import for_tensorflow
from tfx_passes.formats.disk.outputs import state_file
from tfx_passes.formats.disk.protos import read_serving_graph
from tfx_passes.formats.saved_model.state import INITIAL_STATE_FILE, read_state

DEFAULT_SIGNATURE = "serving_default"
CONSUMERS = {backend.runtime.name: backend.runtime for backend in BACKENDS.values()}


def serving_meta_graph(path: Path) -> Any:
    return read_serving_graph(path)[1]


def open_signatures(
    consumer: str, path: str | os.PathLike[str], signatures: Sequence[str]
) -> dict[str, Run]:
    """A function for each signature. In TensorFlow, XLA and LiteRT they share their variables."""
    if consumer not in CONSUMERS:
        raise UsageError(f"unknown consumer {consumer!r}. {suggestion(consumer, CONSUMERS)}")
    return dict(
        zip(
            signatures,
            CONSUMERS[consumer].open(for_tensorflow(Path(path)), signatures),
            strict=True,
        )
    )


def open_model(
    consumer: str, path: str | os.PathLike[str], signature: str = DEFAULT_SIGNATURE
) -> Run:
    """Convert and load one signature. The consumer's own exceptions pass through."""
    return open_signatures(consumer, path, [signature])[signature]


class CarryingState:
    """Signatures whose state inputs, if they have any, are fed and carried from call to call.

    Each key NAME of ``state`` is an input whose next value is the output ``next_NAME``. A
    signature may have only some of them; all signatures share ``state``.
    """

    def __init__(
        self, runs: dict[str, Run], inputs: Mapping[str, Iterable[str]], state: Arrays
    ) -> None:
        self.runs, self.state, self._initial_state = runs, dict(state), state
        self._inputs = {name: set(keys) for name, keys in inputs.items()}

    def __call__(self, feed: Arrays, signature: str = DEFAULT_SIGNATURE) -> Arrays:
        """The outputs other than the state."""
        inputs = self._inputs[signature]
        state = {name: value for name, value in self.state.items() if name in inputs}
        outputs = dict(self.runs[signature](feed | state))
        for name in self.state:
            if f"next_{name}" in outputs:
                self.state[name] = np.array(outputs.pop(f"next_{name}"))
        return outputs

    def restart(self) -> None:
        self.state = dict(self._initial_state)


class StatefulModel(CarryingState):
    """A SavedModel, with the state of its ``assets.extra/initial_state.npz``."""

    def __init__(
        self, consumer: str, path: str | os.PathLike[str], signatures: Sequence[str] | None = None
    ) -> None:
        definitions = serving_meta_graph(Path(path)).signature_def
        if signatures is None:
            signatures = sorted(name for name in definitions if not name.startswith("__saved_"))
        inputs = {name: definitions[name].inputs for name in signatures}
        runs = open_signatures(consumer, path, signatures)
        super().__init__(runs, inputs, read_initial_state(Path(path)))


def open_file(runtime: Runtime, file: Path, inputs: Mapping[str, Iterable[str]]) -> CarryingState:
    """A file of ``convert``, given the names of each signature's inputs."""
    runs = dict(zip(inputs, runtime.open(file, list(inputs)), strict=True))
    return CarryingState(runs, inputs, read_state(state_file(file)))


def read_initial_state(path: Path) -> Arrays:
    return read_state(path / INITIAL_STATE_FILE)
