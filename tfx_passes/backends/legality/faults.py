"""The cases in which a consumer gets an op wrong that it otherwise takes, and ways round them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tfx_passes.ir import Node
from tfx_passes.ops.grids import INT8_MARK

_F = TypeVar("_F", bound=Callable[..., Any])
Test = Callable[[Node], object]
# On an op that a workaround uses in a harmless way: the names of those workarounds.
AVOIDED = "_tfx_avoided"


@dataclass(frozen=True)
class Fault:
    ops: tuple[str, ...]
    what: str  # It follows the consumer's name in a message.
    occurs: Test
    # A rule like those in `lowerings`. Without one, the op's general lowering is used.
    workaround: Callable[..., Any] | None = None
    # It shows only on NaN, infinity or huge numbers, which an op in int8 never meets.
    needs_extremes: bool = False

    @property
    def mark(self) -> bytes | None:
        return self.workaround.__name__.encode() if self.workaround else None


def always(node: Node) -> bool:
    return True


class Faults:
    """One consumer's faults. Of those that a node has, the first one entered is treated first.

    A runtime's own faults are entered in each of the ``routes`` that lead to it.
    """

    def __init__(self, *routes: Faults) -> None:
        self._tables = routes or (self,)
        self.by_op: dict[str, list[Fault]] = defaultdict(list)
        self.distrusted: dict[str, set[str]] = defaultdict(set)

    def add(
        self,
        ops: str,
        what: str,
        when: Test = always,
        workaround: Callable[..., Any] | None = None,
        needs_extremes: bool = False,
    ) -> None:
        fault = Fault(tuple(ops.split()), what, when, workaround, needs_extremes)
        for table, op in itertools.product(self._tables, fault.ops):
            table.by_op[op].append(fault)

    def avoids(
        self, ops: str, what: str, when: Test = always, needs_extremes: bool = False
    ) -> Callable[[_F], _F]:
        """Enter a fault with its workaround, in which these ops count as free of that fault."""

        def enter(workaround: _F) -> _F:
            self.add(ops, what, when, workaround, needs_extremes)
            return workaround

        return enter

    def distrusts(self, ops: str, facts: str) -> None:
        """These facts of a form are illegal, although some cases that have them come out right."""
        for table, op in itertools.product(self._tables, ops.split()):
            table.distrusted[op].update(facts.split())

    def of(self, node: Node) -> Fault | None:
        for fault in self.by_op.get(node.op, ()):
            if fault.needs_extremes and INT8_MARK in node.attrs:
                continue
            if fault.mark not in node.attrs.get(AVOIDED, ()) and fault.occurs(node):
                return fault
        return None
