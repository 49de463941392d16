"""The table of our gradients, and what a formula is told about its op."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import tensorflow as tf

from gradients import ops
from tfx_passes.errors import RefusedError
from tfx_passes.ir.attrs import defaults
from tfx_passes.ir.op_defs import op_def

Formula = Callable[..., Any]
_F = TypeVar("_F", bound=Formula)


@dataclass(frozen=True)
class Gradient:
    """``formula(forward, *upstream)`` gives a gradient, or None, for each input of the op."""

    op: str
    formula: Formula
    stock: str  # What TensorFlow does without us, for the manual.
    # It reads inputs or outputs that a tape would drop, since TensorFlow's gradient does not.
    keeps_tensors: bool = False

    def __call__(self, op: Any, upstream: Sequence[Any], stock: Formula | None) -> Any:
        dense = [
            tf.convert_to_tensor(grad) if isinstance(grad, tf.IndexedSlices) else grad
            for grad in upstream
        ]
        return self.formula(Forward(op, stock), *dense)


class Forward:
    """The op being differentiated; it looks the same under a tape and in a graph."""

    def __init__(self, op: Any, stock: Formula | None) -> None:
        self._op = op
        self._stock = stock
        self.type: str = op.type
        self.inputs: Sequence[tf.Tensor] = op.inputs
        self.outputs: Sequence[tf.Tensor] = op.outputs

    def attr(self, name: str) -> Any:
        """An attribute or its default; strings are ``str``, and lists are ``list``."""
        if isinstance(self._op, tf.Operation):
            return _plain(self._op.get_attr(name))
        # A tape has the arguments as the caller wrote them, with None for a default.
        pairs = self._op.attrs
        given = dict(zip(pairs[::2], pairs[1::2], strict=True)).get(name)
        if given is None:
            return _plain(defaults(self.type)[name])
        definition = op_def(self.type)
        assert definition is not None
        return tf.as_dtype(given) if definition.attr_types[name] == "type" else _plain(given)

    def needs(self, index: int) -> bool:
        """False if the gradient of input ``index`` is known to be thrown away."""
        return index not in (getattr(self._op, "skip_input_indices", None) or ())

    def stock(self, *upstream: Any) -> Any:
        """What TensorFlow's own gradient gives, for the cases where it is right."""
        if self._stock is None:
            self.refuse("this TensorFlow has no gradient of its own to build on")
        return self._stock(self._op, *upstream)

    def refuse(self, reason: str) -> NoReturn:
        """Raise rather than give a wrong value. ``reason`` should include the way out."""
        where = f" at {self._op.name!r}" if isinstance(self._op, tf.Operation) else ""
        raise RefusedError(f"no gradient for {self.type}{where}: {reason}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


_GRADIENTS: dict[str, Gradient] = {}


def gradient(*op_types: str, stock: str, keeps_tensors: bool = False) -> Callable[[_F], _F]:
    """Enter a formula in the table. The first paragraph of its docstring goes into the manual."""

    def enter(formula: _F) -> _F:
        for op in op_types:
            assert op not in _GRADIENTS, f"{op} has two gradients"
            _GRADIENTS[op] = Gradient(op, formula, stock, keeps_tensors)
        return formula

    return enter


@functools.cache
def all_gradients() -> dict[str, Gradient]:
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return dict(sorted(_GRADIENTS.items()))
