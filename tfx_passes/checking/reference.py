"""The calls to compare on, and what the original model answers to them."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfx_passes.checking import draws
from tfx_passes.checking.consumers import Arrays, StatefulModel
from tfx_passes.checking.difference import difference, has_values
from tfx_passes.checking.draws import Specs
from tfx_passes.checking.given import Given, feeds_for
from tfx_passes.checking.interface import random_ops
from tfx_passes.errors import CheckError, UsageError, cause_of

progress = logging.getLogger("tfx_passes")
OutputKey = tuple[str, str]  # A signature and one of its outputs.

_REJECTIONS = (tf.errors.OpError, ValueError, TypeError)
# A coin that is tossed once in each of four calls repeats itself 6 times in 1 of 16 million tries.
_RERUNS = 6


@dataclass(frozen=True)
class Call:
    signature: str
    feed: Arrays
    origin: str

    def __str__(self) -> str:
        shapes = ", ".join(f"{name!r} {list(array.shape)}" for name, array in self.feed.items())
        return f"{self.origin} ({shapes})" if shapes else self.origin


class Reference:
    """Runs the original: first on the given inputs, then on seeded ones for other signatures."""

    def __init__(self, path: Path, specs: dict[str, Specs], given: Sequence[Given]) -> None:
        self.path = path
        self.signatures = list(specs)
        self.calls = [
            Call(signature, feed, item.label)
            for item in given
            for signature, feed in feeds_for(item, specs).items()
        ]
        progress.info("running %s", path)
        model = self._open()
        self.answers = [self._answer_given(model, call) for call in self.calls]
        covered = {call.signature for call in self.calls}
        self._words = draws.vocabulary(path)
        self._is_disturbed = False
        self._draw_calls(model, {name: s for name, s in specs.items() if name not in covered})
        if self._is_disturbed:  # A discarded draw may have changed the variables.
            self.answers = self._replay()

    def _open(self) -> StatefulModel:
        try:
            return StatefulModel("tf", self.path, self.signatures)
        except Exception as error:
            raise CheckError(
                f"TensorFlow cannot load {str(self.path)!r}, so there is nothing to compare with: "
                f"{cause_of(error)}"
            ) from error

    def _answer_given(self, model: StatefulModel, call: Call) -> Arrays:
        try:
            return model(call.feed, call.signature)
        except _REJECTIONS as error:
            raise UsageError(
                f"signature {call.signature!r} of {str(self.path)!r} itself rejects {call}: "
                f"{cause_of(error)}"
            ) from None

    def _draw_calls(self, model: StatefulModel, signatures: dict[str, Specs]) -> None:
        """The signatures take turns, so that each sees the state that the others leave."""
        causes: dict[str, str] = {}
        for name, specs in signatures.items():
            for key in (key for key, spec in specs.items() if not draws.can_draw(spec.dtype)):
                raise CheckError(
                    f"input {key!r} of signature {name!r} is a {specs[key].dtype.name}, which "
                    "cannot be drawn at random; give real inputs with --inputs=FILE.npz"
                )
        for number in range(draws.CALLS):
            for name, specs in signatures.items():
                if cause := self._draw_call(model, name, specs, number):
                    causes.setdefault(name, cause)
        for name in sorted(causes.keys() - {call.signature for call in self.calls}):
            raise CheckError(
                f"signature {name!r} of {str(self.path)!r} itself rejects every seeded input "
                f"({causes[name]}); give real ones with --inputs=FILE.npz"
            )

    def _draw_call(self, model: StatefulModel, name: str, specs: Specs, number: int) -> str | None:
        """Keep the draw with the fewest empty or NaN outputs, or return why none is accepted."""
        accepted: dict[object, tuple[int, Call, Arrays]] = {}
        cause = None
        for style in draws.styles_for(specs):
            kind = (style.values, style.is_large and style.sizes)
            if kind in accepted:  # Much like a draw that left blanks.
                continue
            feed = draws.draw(specs, number, style, self._words)
            call = Call(name, feed, f"seeded call {number + 1}")
            try:
                answer = model(feed, name)
            except _REJECTIONS as error:
                cause = cause or cause_of(error)
            else:
                blanks = sum(not has_values(array) for array in answer.values())
                accepted[kind] = (blanks, call, answer)
                if not blanks:
                    break
            self._is_disturbed = True
        if not accepted:
            return cause
        _, call, answer = min(accepted.values(), key=lambda entry: entry[0])
        self.calls.append(call)
        self.answers.append(answer)
        return None

    def _replay(self) -> list[Arrays]:
        model = self._open()
        try:
            return [model(call.feed, call.signature) for call in self.calls]
        except _REJECTIONS as error:
            raise CheckError(
                f"{str(self.path)!r} rejects inputs that it accepted before ({cause_of(error)}); "
                "give others with --inputs=FILE.npz"
            ) from None

    @functools.cached_property
    def positions(self) -> dict[OutputKey, list[int]]:
        """The calls in which each output appears."""
        found: dict[OutputKey, list[int]] = {}
        for index, (call, answer) in enumerate(zip(self.calls, self.answers, strict=True)):
            for name in sorted(answer):
                found.setdefault((call.signature, name), []).append(index)
        return found

    @functools.cached_property
    def random_ops(self) -> list[str]:
        return random_ops(self.path)

    @functools.cached_property
    def unrepeatable(self) -> set[OutputKey]:
        """The outputs on which the original disagrees with itself, when it is loaded afresh."""
        found: set[OutputKey] = set()
        for _ in range(_RERUNS if self.random_ops else 0):
            again = self._replay()
            for key, calls in self.positions.items():
                first, second = ([run[i][key[1]] for i in calls] for run in (self.answers, again))
                if difference(first, second).problem:
                    found.add(key)
            if len(found) == len(self.positions):
                break
        return found
