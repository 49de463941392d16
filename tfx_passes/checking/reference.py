"""The calls to compare on, and what the original model answers to them."""

import functools
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfx_passes.backends.tensorflow.runtime import cancelled_after
from tfx_passes.checking import draws
from tfx_passes.checking.consumers import Arrays, StatefulModel
from tfx_passes.checking.difference import difference, has_values
from tfx_passes.checking.draws import Specs
from tfx_passes.checking.interface import has_hidden_state, random_ops
from tfx_passes.errors import CheckError, UsageError, cause_of
from tfx_passes.rewriting.given import Given, feeds_for

progress = logging.getLogger("tfx_passes")
OutputKey = tuple[str, str]  # A signature and one of its outputs.

_REJECTIONS = (tf.errors.OpError, ValueError, TypeError)
# A coin that is tossed once in each of four calls repeats itself 6 times in 1 of 16 million tries.
_RERUNS = 6
# A loop may end only on real data. These are the seconds that a seeded call gets.
_LEAST_PATIENCE, _PATIENCE_WITHOUT_EXAMPLES = 10, 300
_ENDLESS = "it does not come to an end"


@dataclass(frozen=True)
class Call:
    signature: str
    feed: Arrays
    origin: str

    def __str__(self) -> str:
        shapes = ", ".join(f"{name!r} {list(array.shape)}" for name, array in self.feed.items())
        return f"{self.origin} ({shapes})" if shapes else self.origin


class Reference:
    """Runs the original: first on the given inputs, then on seeded ones for other signatures.

    If it is ``thorough``, every signature gets seeded calls, and those include longer ones.
    """

    def __init__(
        self, path: Path, specs: dict[str, Specs], given: Sequence[Given], thorough: bool = False
    ) -> None:
        self.path = path
        self.signatures = list(specs)
        self.gaps: list[str] = []  # The seeded calls that could not be made.
        self.calls = [
            Call(signature, feed, item.label)
            for item in given
            for signature, feed in feeds_for(item, specs).items()
        ]
        self.given = len(self.calls)  # These come first.
        progress.info("running %s", path)
        model, start = self._open(), time.monotonic()
        self.answers = [self._answer_given(model, call) for call in self.calls]
        self._patience = _LEAST_PATIENCE + 20 * (time.monotonic() - start)
        self._examples = {call.signature: call.feed for call in self.calls}
        self._words = draws.vocabulary(path)
        self._is_disturbed = False
        drawn = {name: s for name, s in specs.items() if thorough or name not in self._examples}
        self._draw_calls(model, drawn, draws.ALL_CALLS if thorough else draws.QUICK_CALLS)
        if self._is_disturbed and (model.state or self.random_ops or has_hidden_state(path)):
            del model  # A discarded draw may have changed the variables.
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

    def _draw_calls(self, model: StatefulModel, signatures: dict[str, Specs], count: int) -> None:
        """The signatures take turns, so that each sees the state that the others leave."""
        causes: dict[str, str] = {}
        for name, specs in signatures.items():
            for key in (key for key, spec in specs.items() if not draws.can_draw(spec.dtype)):
                raise CheckError(
                    f"input {key!r} of signature {name!r} is a {specs[key].dtype.name}, which "
                    "cannot be drawn at random; give real inputs with --inputs=FILE.npz"
                )
        for number in range(count):
            for name, specs in signatures.items():
                progress.info("running the original on seeded call %d of %d", number + 1, count)
                if causes.get(name) != _ENDLESS and (
                    cause := self._draw_call(model, name, specs, number)
                ):
                    causes[name] = cause if cause == _ENDLESS else causes.get(name, cause)
        for name in sorted(causes.keys() - {call.signature for call in self.calls[self.given :]}):
            rejection = (
                f"signature {name!r} of {str(self.path)!r} itself rejects every seeded input"
            )
            if name not in self._examples:
                raise CheckError(
                    f"{rejection} ({causes[name]}); give real ones with --inputs=FILE.npz"
                )
            self.gaps.append(f"not compared on other inputs: {rejection} ({causes[name]})")

    def _draw_call(self, model: StatefulModel, name: str, specs: Specs, number: int) -> str | None:
        """Keep the draw with the fewest empty or NaN outputs, or return why none is accepted."""
        accepted: dict[object, tuple[int, Call, Arrays]] = {}
        cause = None
        for style in draws.styles_for(specs):
            kind = (style.values, style.is_large and style.sizes)
            if kind in accepted:  # Much like a draw that left blanks.
                continue
            feed = draws.draw(specs, number, style, self._words, self._examples.get(name))
            call = Call(name, feed, f"seeded call {number + 1}")
            try:
                with cancelled_after(
                    self._patience if self._examples else _PATIENCE_WITHOUT_EXAMPLES
                ):
                    answer = model(feed, name)
            except tf.errors.CancelledError:
                self._is_disturbed = True
                return _ENDLESS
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
