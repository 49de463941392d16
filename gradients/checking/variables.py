"""Finding the variables that a function can reach, and putting their values back."""

import contextlib
import functools
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

_MOST_OBJECTS = 20_000
_DEEPEST = 6


def as_variable(value: Any) -> tf.Variable | None:
    """``value`` if it is a variable; for one of Keras 3, the ``tf.Variable`` inside."""
    if isinstance(value, tf.Variable):
        return value
    inner = getattr(value, "__dict__", {}).get("_value")
    return inner if isinstance(inner, tf.Variable) else None


def reachable_variables(*roots: Any) -> list[tf.Variable]:
    """A tape sees only trainable variables, and too late to save them; so look before the call."""
    found: list[tf.Variable] = []
    seen: dict[int, Any] = {}
    level = list(roots)
    for _ in range(_DEEPEST):
        deeper: list[Any] = []
        for item in level:
            if id(item) not in seen and len(seen) < _MOST_OBJECTS:
                seen[id(item)] = item
                if (variable := as_variable(item)) is not None:
                    found.append(variable)
                else:
                    deeper += _parts(item)
        level = deeper
    return found


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, type | types.ModuleType | tf.Tensor | tf.Graph):
        return ()
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, list | tuple):
        return item
    if inspect.isfunction(item):
        codes = [item.__code__, *filter(inspect.iscode, item.__code__.co_consts)]
        parts = [item.__globals__.get(name) for code in codes for name in code.co_names]
        for cell in item.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is still empty.
                parts.append(cell.cell_contents)
        is_library = (item.__module__ or "").startswith(("tensorflow.", "keras."))
        return () if is_library else [*parts, *(item.__defaults__ or ())]
    if inspect.ismethod(item):
        return item.__self__, item.__func__
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, tf.types.experimental.PolymorphicFunction):
        return (item.python_function,)
    if isinstance(item, tf.types.experimental.ConcreteFunction):
        return item.variables
    parts = list(getattr(item, "__dict__", {}).values())
    # A layer lists the variables of its parts, however deep they lie.
    if isinstance(getattr(type(item), "variables", None), property):
        with contextlib.suppress(ValueError, TypeError):  # It is not built, or no layer at all.
            parts += item.variables
    return parts


class SavedValues(contextlib.AbstractContextManager["SavedValues"]):
    """Gives each variable, on exit, the value that it had when it was first added."""

    def __init__(self) -> None:
        self._values: dict[int, tuple[tf.Variable, tf.Tensor]] = {}

    def add(self, variables: Iterable[tf.Variable]) -> None:
        for variable in variables:
            if id(variable) not in self._values:
                self._values[id(variable)] = variable, variable.read_value()

    def __iter__(self) -> Iterator[tuple[tf.Variable, tf.Tensor]]:
        return iter(self._values.values())

    def __exit__(self, *_: object) -> None:
        for variable, value in self:
            variable.assign(value)
