"""Handing a value from an outer function down to the one that needs it."""

from collections.abc import Callable, Hashable

from tfx_passes.ir import Function, Region, Value


class Captures:
    def __init__(self) -> None:
        self._made: dict[tuple[Function, Hashable], Value] = {}

    def value_in(
        self,
        function: Function,
        key: Hashable,
        parent: Callable[[Function], Region | None],
        make: Callable[[Function], Value],
    ) -> Value:
        """Each ``key`` is made once in a function, and captured once by a region.

        ``parent`` gives the region through which a function gets it, or None if it is made there.
        """
        if (function, key) not in self._made:
            if region := parent(function):
                slot = region.capture(self.value_in(region.node.function, key, parent, make))
                self._made |= {(each, key): each.params[slot] for each in region.functions}
            else:
                self._made[function, key] = make(function)
        return self._made[function, key]
