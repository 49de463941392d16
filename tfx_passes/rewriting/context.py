"""What a pass is given: the settings, the analyses, and the place to say what it did."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Function, Module, Node
from tfx_passes.rewriting.given import Given
from tfx_passes.rewriting.report import Declined, PassReport

_T = TypeVar("_T")


@dataclass(frozen=True)
class Needs:
    """What general passes have to know of a consumer. They never ask for its name."""

    # Shapes cannot change in a loop, so everything is allocated up front.
    fixed_shapes: bool = False
    scatters_well: bool = True
    # No converter follows, so what `fold-constants` leaves is computed in each call.
    takes_graph_as_is: bool = False
    can_fail: bool = True  # It raises on an index out of range, so a model can check its inputs.
    # How a loop that writes one element an iteration collects them.
    collects_by: Literal["tiles", "scan_outputs"] | None = "tiles"
    keeps_table: Callable[[Node], bool] = lambda table: False
    keeps_call: Callable[[Function], bool] = lambda callee: False
    # If its converter makes floats of quantized weights: how to get a small file all the same.
    float_weights_advice: str | None = None
    # For a file that we write: the ops that it can have in int8.
    int8_ops: frozenset[str] = frozenset()
    int8_products_give_floats: bool = False
    int8_multiplies_activations: bool = True  # As fast as it does floats.


class HasNeeds(Protocol):
    """As much of a backend as general passes see."""

    @property
    def needs(self) -> Needs: ...


@dataclass(frozen=True)
class Context:
    """The settings of a run, the analyses of the module, and the report of the pass.

    ``shapes``, ``effects`` and ``calls`` are computed when first asked for, and kept until a
    change is reported. After an edit that is not yet reported, call ``invalidate``.
    """

    module: Module
    report: PassReport
    target: str | None = None
    capacity: int | None = None
    analyses: dict[type, Any] = dataclasses.field(default_factory=dict)
    backend: HasNeeds | None = None  # That of `target`.
    inputs: Sequence[Given] = ()  # The user's, for a pass that calibrates.
    trust: bool = False  # Such a pass may run ops that can have effects outside the model.

    @property
    def needs(self) -> Needs:
        return self.backend.needs if self.backend else Needs()

    @property
    def shapes(self) -> Shapes:
        return self.cached(Shapes, self.module)

    @property
    def effects(self) -> Effects:
        return self.cached(Effects, self.module)

    @property
    def calls(self) -> CallGraph:
        return self.cached(CallGraph, self.module)

    def cached(self, kind: type[_T], *arguments: Any) -> _T:
        """``kind(*arguments)``, made once for the module as it now is."""
        if kind not in self.analyses:
            self.analyses[kind] = kind(*arguments)
        return self.analyses[kind]

    def invalidate(self) -> None:
        """Forget the analyses."""
        self.analyses.clear()

    def changed(self, what: str, count: int = 1) -> None:
        """Count a change under a plural phrase such as ``"calls inlined"``."""
        if count:
            self.report.changes[what] = self.report.changes.get(what, 0) + count
            self.invalidate()

    def declined(self, node: Node, reason: str) -> None:
        """Say why ``node`` was left alone, and the way out if there is one."""
        self.report.declined.append(Declined(node.name, node.function.name, reason))

    def note(self, text: str) -> None:
        """Tell the user of a consequence that they might not expect."""
        if text not in self.report.notes:
            self.report.notes.append(text)
