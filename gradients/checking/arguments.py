"""From the user's function and arguments to subjects, in the precisions that it accepts."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradients.checking.subjects import Leaf, Subject, is_differentiable
from gradients.checking.variables import SavedValues, as_variable
from tfx_passes.errors import UsageError, printable


class Arguments:
    """The positional arguments, taken apart into what can be varied and what is passed as it is."""

    def __init__(self, fn: Callable[..., Any], args: Any) -> None:
        self._fn = fn
        self._args = tuple(args) if isinstance(args, list | tuple) else (args,)
        self._items = tf.nest.flatten(self._args)
        names = [
            name
            for root, argument in zip(
                _parameter_names(fn, len(self._args)), self._args, strict=True
            )
            for name, _ in _leaves(root, argument)
        ]
        self._variables: dict[int, tuple[str, tf.Variable]] = {}
        self._values: dict[int, tuple[str, Any]] = {}  # By position among the items.
        for position, (name, item) in enumerate(zip(names, self._items, strict=True)):
            if (variable := as_variable(item)) is not None:
                self._variables.setdefault(id(variable), (name, variable))
            elif _is_float(values := _values_of(item)):
                self._values[position] = name, values

    def subject(self, width: int | None, saved: SavedValues) -> Subject:
        """With tensors of ``width`` bits, or as given. This calls the function, and may raise."""
        tensors = [Leaf(name, _tensor(value, width)) for name, value in self._values.values()]
        with tf.GradientTape() as tape:
            results = self._call([leaf.tensor for leaf in tensors])
        named = dict(self._variables)
        for variable in tape.watched_variables():
            named.setdefault(
                id(variable), (f"variable {variable.name.removesuffix(':0')!r}", variable)
            )
        saved.add(variable for _, variable in named.values())
        names = _distinct([name for name, _ in named.values()])
        variables = [
            Leaf(name, variable.read_value(), variable)
            for name, (_, variable) in zip(names, named.values(), strict=True)
            if is_differentiable(variable.dtype)
        ]
        return Subject(self._call, [*tensors, *variables], known=results)

    def dtypes(self, width: int | None) -> list[tf.DType]:
        return [_tensor(value, width).dtype for _, value in self._values.values()]

    def _call(self, arguments: Sequence[Any]) -> dict[str, tf.Tensor]:
        items = list(self._items)
        for position, tensor in zip(self._values, arguments, strict=False):  # Variables follow.
            items[position] = _with_values(items[position], tensor)
        args = tf.nest.pack_sequence_as(self._args, items)
        try:
            result = self._fn(*args)
        except tf.errors.OperatorNotAllowedInGraphError:  # Traced, with an `if` on a tensor.
            result = tf.function(self._fn)(*args)
        outputs = {}
        for name, item in _leaves("output", result):
            if isinstance(item, tf.IndexedSlices) or as_variable(item) is not None:
                item = tf.convert_to_tensor(item)
            if _is_float(values := _values_of(item)):
                outputs[name] = tf.convert_to_tensor(values)
            elif isinstance(item, tf.experimental.ExtensionType):
                parts = filter(_is_float, tf.nest.flatten(item, expand_composites=True))
                outputs |= {f"{name}.{number}": part for number, part in enumerate(parts)}
        return outputs


def require_floats(subject: Subject) -> None:
    if not any(leaf.vector.size for leaf in subject.inputs):
        raise UsageError(
            "there is nothing to differentiate: no argument has float or complex elements, and the "
            "function reads no trainable variable"
        )
    if not any(leaf.vector.size for leaf in subject.outputs):
        raise UsageError("there is nothing to differentiate: the result has no float elements")


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:  # A builtin.
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


def _leaves(name: str, nest: Any) -> Iterator[tuple[str, Any]]:
    """The items of ``tf.nest.flatten``, each with the expression that leads to it."""
    if not tf.nest.is_nested(nest):
        yield name, nest
    elif isinstance(nest, Mapping):
        for key in sorted(nest):
            yield from _leaves(printable(f"{name}[{key!r}]"), nest[key])
    elif isinstance(nest, list | tuple):
        fields = getattr(nest, "_fields", None)
        for number, item in enumerate(nest):
            yield from _leaves(f"{name}.{fields[number]}" if fields else f"{name}[{number}]", item)
    else:
        yield from _leaves(name, tf.nest.flatten(nest))


def _distinct(names: Sequence[str]) -> list[str]:
    counts: dict[str, int] = {}
    result = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        result.append(name if counts[name] == 1 else f"{name} #{counts[name]}")
    return result


def _values_of(item: Any) -> Any:
    if isinstance(item, tf.RaggedTensor):
        return item.flat_values
    return item.values if isinstance(item, tf.SparseTensor | tf.IndexedSlices) else item


def _with_values(item: Any, values: tf.Tensor) -> Any:
    if isinstance(item, tf.RaggedTensor):
        return item.with_flat_values(values)
    if isinstance(item, tf.SparseTensor):
        return item.with_values(values)
    if isinstance(item, tf.IndexedSlices):
        return tf.IndexedSlices(values, item.indices, item.dense_shape)
    return values


def _is_float(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fc" or value.dtype.name == "bfloat16"
    if isinstance(value, tf.Tensor):
        return is_differentiable(value.dtype)
    return isinstance(value, float | complex)


def _tensor(value: Any, width: int | None) -> tf.Tensor:
    """A new tensor each time, so that a tape tells two arguments with the same value apart."""
    array = np.asarray(value)
    if width is not None:
        array = array.astype(f"complex{2 * width}" if array.dtype.kind == "c" else f"float{width}")
    return tf.constant(array)
