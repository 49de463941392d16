"""Cases of one op. Types, flags and choices come from its OpDef, and operands from its recipe.

A recipe gives one entry for each input of the op. An array is data, which is mostly fed and
differs from feed to feed. A Python number or list is a parameter, which is mostly a constant.
"""

import functools
import importlib
import inspect
import pkgutil
import random

import numpy as np
import tensorflow as tf

from tests.search import recipes
from tests.search.case import FEEDS, Case
from tests.search.draws import Draw
from tfx_passes.backends.legality.forms import IGNORED_ATTRS, TYPE_ATTRS, kind_of
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops import traits

DTYPES = (
    tf.float32, tf.int32, tf.int64, tf.bool, tf.float64, tf.float16, tf.int16, tf.int8, tf.uint8,
    tf.uint16, tf.uint32, tf.uint64, tf.bfloat16, tf.complex64, tf.complex128, tf.string,
)  # fmt: skip
_QUANTIZED = (tf.qint8, tf.quint8)
_PYTHON_NAMES = {"squeeze_dims": "axis"}
_SHAPE_PORTS = ("shape", "dims", "input_sizes", "orig_input_shape")
_HAVE_NEUTRAL_OPERANDS = {*traits.MATRIX_PRODUCTS, *traits.CONVOLUTIONS, "BiasAdd", "Select"}
_ROOM = 3  # How much longer a tensor is than the part of it that a padded case uses.


@functools.cache
def all_recipes():
    for module in pkgutil.iter_modules(recipes.__path__):
        importlib.import_module(f"{recipes.__name__}.{module.name}")
    return dict(sorted(recipes.RECIPES.items()))


def _main_attr(op):
    return next((key for key in TYPE_ATTRS if op_def(op).attr_types.get(key) == "type"), None)


def _allowed(op, key):
    allowed = op_def(op).allowed_dtypes.get(key, DTYPES)
    return [d for d in DTYPES if d in allowed] or [d for d in _QUANTIZED if d in allowed]


def dtypes_of(op):
    return _allowed(op, key) if (key := _main_attr(op)) else [tf.float32]


def _draw_attrs(d):
    definition = op_def(d.op)
    for name, kind in definition.attr_types.items():
        if name == _main_attr(d.op):
            d.attrs[name] = d.T
        elif kind == "type":
            allowed = _allowed(d.op, name)
            usual = [dtype for dtype in allowed if dtype in DTYPES[:3]]
            d.attrs[name] = d.choice(usual if usual and d.chance(0.6) else allowed)
        elif kind == "bool" and not name.startswith("grad_"):
            d.attrs[name] = d.chance()
        elif name in definition.choices and kind == "string":
            d.attrs[name] = d.choice(sorted(definition.choices[name])).decode()


def _operands(d):
    """For each input of the op a list of arrays, each with its dtype and whether it is data."""
    _draw_attrs(d)
    operands = []
    for port, given in zip(op_def(d.op).inputs, all_recipes()[d.op](d), strict=True):
        dtype = port.dtype or d.attrs[port.type_attr]
        with np.errstate(all="ignore"):
            operands.append([
                (np.array(item).astype(dtype.as_numpy_dtype), dtype, isinstance(item, np.ndarray))
                for item in ([given] if port.is_single else given)
            ])  # fmt: skip
    return operands


def _perhaps_uniform(constant, arrays, rng):
    """Converters have rules for constants that are all 0 or all 1. Only drawn numbers are used."""
    numbers = [n for n in (0, 0, 1, 1, -1, 2, 0.5) if any((array == n).any() for array in arrays)]
    return (
        np.full_like(constant, rng.choice(numbers)) if numbers and rng.random() < 0.4 else constant
    )


def op_case(op, seed, dtype=None, padded=False, allows_empty=True, counted=False):
    """With ``padded``, some sizes depend on the data, so that XLA pads the tensors.

    With ``counted``, one number in a parameter is such a size.
    """
    rng = random.Random(f"form {op} {seed}")
    if dtype is None:
        usual = [dtype for dtype in dtypes_of(op) if dtype in DTYPES[:3]]
        dtype = rng.choice([*usual[:1], *usual] if usual and rng.random() < 0.7 else dtypes_of(op))
    draws = [
        Draw(op, seed, feed, dtype, allows_empty and not (padded or counted))
        for feed in range(FEEDS)
    ]
    drawn = [_operands(d) for d in draws]
    for draw in draws:
        draw.attrs = {key: v for key, v in draw.attrs.items() if key in op_def(op).attr_types}
    d, counts = draws[0], [len(group) for group in drawn[0]]
    columns = list(
        zip(*([item for group in each for item in group] for each in drawn), strict=True)
    )
    firsts = [column[0] for column in columns]
    is_fed = [rng.random() < (0.75 if is_data else 0.15) for _, _, is_data in firsts]
    main = next((i for i, (_, _, is_data) in enumerate(firsts) if is_data), 0)
    is_fed[main] |= not any(fed and first[2] for fed, first in zip(is_fed, firsts, strict=True))
    lengths = [n for array, _, is_data in firsts if is_data for n in array.shape if n > 1]
    length = rng.choice(lengths) if padded and lengths else None
    openness = rng.choice(["none", "none", "first", "first", "some", "all"])
    hardness = 0 if d.must_fail else rng.choice([0, 0, 1, 2, 3])  # Of the constants.

    inputs, entries, texts = _Inputs(), [], []
    ports = [p.name for p, n in zip(op_def(op).inputs, counts, strict=True) for _ in range(n)]
    countable = [
        slot
        for slot, (array, kind, is_data) in enumerate(firsts)
        if counted and kind.is_integer and not is_data and ((array > 0) & (array < 64)).any()
    ]
    counted_slot = rng.choice(countable) if countable else None
    for slot, (column, fed, port) in enumerate(zip(columns, is_fed, ports, strict=True)):
        arrays, (first, kind, is_data) = [array for array, _, _ in column], column[0]
        shape = list(first.shape)
        if slot == counted_slot:
            place = rng.choice(np.flatnonzero((first > 0) & (first < 64)).tolist())
            entries.append(inputs.counted(first, kind, place))
            texts.append(f"{kind.name} {first.tolist()} with entry {place} counted")
        elif is_data and length in shape and not kind.is_quantized and port != "filter":
            entries.append(inputs.padded(arrays, kind, length))
            texts.append(f"{kind.name}{shape} padded at {length}")
        elif port in _SHAPE_PORTS and length and first.ndim == 1 and not is_data:
            entries.append(inputs.padded_shape(first.tolist(), kind, length))
            texts.append(f"{first.tolist()} padded at {length}")
        elif fed and not is_data and first.ndim == 1 and first.size > 1 and rng.random() < 0.6:
            place = rng.randrange(first.size)
            entries.append(inputs.partly_fed(arrays, kind, place))
            texts.append(f"{kind.name} {first.tolist()} with entry {place} fed")
        elif fed and not kind.is_quantized:
            for axis in range(len(shape) * is_data * (not d.has_fixed_sizes)):
                is_open = {"first": not axis, "some": rng.random() < 0.5, "all": True}
                shape[axis] = None if is_open.get(openness) else shape[axis]
            entries.append(inputs.fed(arrays, kind, shape, is_joined=rng.random() < 0.6))
            value = "" if is_data else f"={first.tolist()}"
            texts.append(f"{kind.name}{list(first.shape)} fed as {shape}{value}")
        else:
            constant = arrays[hardness]
            if is_data and (traits.is_elementwise(op) or op in _HAVE_NEUTRAL_OPERANDS):
                constant = _perhaps_uniform(constant, arrays, random.Random(f"{seed} {slot}"))
            entries.append(lambda _, constant=constant, kind=kind: tf.constant(constant, kind))
            shown = constant.tolist() if constant.size < 17 else f"const{shape}"
            texts.append(f"{kind.name} {shown}")

    def function(*tensors):
        made = iter([entry(tensors) for entry in entries])
        groups = [[next(made) for _ in range(count)] for count in counts]
        operands = [
            g[0] if p.is_single else g for p, g in zip(op_def(op).inputs, groups, strict=True)
        ]
        return _real_parts(d.view(tf.nest.flatten(_call(op, operands, d.attrs))))

    attrs = [f"{key}={getattr(value, 'name', value)}" for key, value in d.attrs.items()]
    text = f"{op}({', '.join([*texts, *attrs])})"
    has_empty = any(array.size == 0 and is_data for array, _, is_data in firsts)
    case = Case(text, function, *inputs.finished(), op, d.adds_up, d.slack, d.must_fail, has_empty)
    case.is_padded = length is not None or counted_slot is not None
    case.facts = {f"fed={port}" for port, fed in zip(ports, is_fed, strict=True) if fed}
    case.facts.add(f"rank={max(array.ndim for array, _, _ in firsts)}")
    for key in d.attrs.keys() - IGNORED_ATTRS:
        value = d.attrs[key]
        value = value.encode() if isinstance(value, str) else value
        case.facts.add(f"{key}={kind_of(tuple(value) if isinstance(value, list) else value)}")
    return case


def _call(op, operands, attrs):
    function = getattr(tf.raw_ops, op)
    names = list(inspect.signature(function).parameters)
    named = {_PYTHON_NAMES.get(key, key): value for key, value in attrs.items()}
    keywords = {key: value for key, value in named.items() if key in names}
    return function(**dict(zip(names, operands, strict=False)), **keywords)


def _real_parts(results):
    parts = ([tf.math.real(y), tf.math.imag(y)] if y.dtype.is_complex else [y] for y in results)
    return [part for pair in parts for part in pair]


class _Inputs:
    """The model's inputs. Each method adds some, and says how to make an operand of them."""

    def __init__(self):
        self._specs, self._columns = [], []

    def fed(self, arrays, dtype, shape, is_joined=True):
        if dtype.is_complex and is_joined:
            real, imaginary = (
                self.fed([np.array(part(array)) for array in arrays], dtype.real_dtype, shape)
                for part in (np.real, np.imag)
            )
            return lambda tensors: tf.complex(real(tensors), imaginary(tensors))
        slot = len(self._specs)
        self._specs.append(tf.TensorSpec(shape, dtype))
        self._columns.append(arrays)
        return lambda tensors: tensors[slot]

    def partly_fed(self, arrays, dtype, place):
        """A vector of constants and one number that is fed, as in ``x[1:, :n]``."""
        number = self.fed([np.array(array[place]) for array in arrays], dtype, [])
        return lambda tensors: tf.stack([
            number(tensors) if index == place else tf.constant(entry, dtype)
            for index, entry in enumerate(arrays[0])
        ])  # fmt: skip

    def padded(self, arrays, dtype, length):
        """Every axis of this ``length`` is cut from a longer one, by a mask that is fed."""
        shape = arrays[0].shape
        room = [(0, _ROOM * (size == length)) for size in shape]
        longer = [
            np.pad(array[(slice(None, None, -1),) * len(shape)], room, "wrap") for array in arrays
        ]
        for array, whole in zip(arrays, longer, strict=True):
            whole[tuple(map(slice, shape))] = array
        whole = self.fed(longer, dtype, longer[0].shape)
        count = self._count(length)
        return lambda tensors: whole(tensors)[
            tuple(slice(count(tensors) if size == length else None) for size in shape)
        ]

    def padded_shape(self, shape, dtype, length):
        count = self._count(length)
        return lambda tensors: tf.cast(
            tf.stack([count(tensors) if size == length else size for size in shape]), dtype
        )

    def counted(self, array, dtype, place):
        entries = array.ravel().tolist()
        count = self._count(entries[place])

        def make(tensors):
            parts = [tf.constant(entry, dtype) for entry in entries]
            parts[place] = tf.cast(count(tensors), dtype)
            return tf.reshape(tf.stack(parts), array.shape) if array.ndim else parts[0]

        return make

    def _count(self, length):
        mask = self.fed([np.arange(length + _ROOM) < length] * FEEDS, tf.bool, [length + _ROOM])
        return lambda tensors: tf.shape(tf.where(mask(tensors)))[0]

    def finished(self):
        if not self._specs:  # A model needs an input.
            self.fed([np.zeros([], np.float32)] * FEEDS, tf.float32, [])
        return self._specs, [list(feed) for feed in zip(*self._columns, strict=True)]
