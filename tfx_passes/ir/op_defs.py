"""What TensorFlow's registry says about an op, in a form that is quick to consult."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import registered_op_def

dtype_of = functools.cache(tf.as_dtype)
REFERENCE_OFFSET = 100  # DT_FLOAT_REF - DT_FLOAT
MOST_TENSORS = 2**20  # Of one input or output of an op.


@dataclass(frozen=True)
class Port:
    """One declared input or output of an op. It may stand for several tensors."""

    name: str
    dtype: tf.DType | None
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    def dtypes(self, attrs: Mapping[str, Any]) -> list[tf.DType]:
        if self.type_list_attr:
            return list(attrs[self.type_list_attr])
        dtype = attrs[self.type_attr] if self.dtype is None else self.dtype
        if self.is_ref:
            dtype = dtype_of(dtype.base_dtype.as_datatype_enum + REFERENCE_OFFSET)
        count = attrs[self.number_attr] if self.number_attr else 1
        if count > MOST_TENSORS:
            raise ValueError(f"{self.number_attr} is {count:,}, and the limit is {MOST_TENSORS:,}")
        return [dtype] * count

    @property
    def is_single(self) -> bool:
        return not (self.number_attr or self.type_list_attr)


@dataclass(frozen=True)
class OpDef:
    """An op's declaration."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attr_types: dict[str, str]
    default_protos: dict[str, Any]
    allowed_dtypes: dict[str, frozenset[tf.DType]]
    is_stateful: bool
    takes_functions: bool
    # For the attributes that are restricted: the least number or length, or the strings allowed.
    minimums: dict[str, int]
    choices: dict[str, frozenset[bytes]]
    proto: Any

    def allows(self, name: str, value: Any) -> bool:
        is_list = isinstance(value, tuple)
        if name in self.minimums and (len(value) if is_list else value) < self.minimums[name]:
            return False
        return name not in self.choices or self.choices[name] >= set(value if is_list else [value])


def _ports(args: Any) -> tuple[Port, ...]:
    return tuple(
        Port(
            arg.name,
            dtype_of(arg.type) if arg.type else None,
            arg.type_attr,
            arg.number_attr,
            arg.type_list_attr,
            arg.is_ref,
        )
        for arg in args
    )


_known: dict[str, OpDef] = {}
_foreign: dict[str, OpDef] = {}


def op_def(op: str) -> OpDef | None:
    """The declaration of ``op``, or None if there is none (yet: libraries add ops)."""
    if op not in _known:
        proto = registered_op_def(op)
        if proto is None:
            return _foreign.get(op)
        _known[op] = _parse(proto, proto.is_stateful)
    return _known[op]


def add_foreign_op(proto: Any) -> None:
    """Let a model's own declaration stand for a custom op, of which nothing is assumed."""
    own = type(proto).FromString(proto.SerializeToString())  # A part would keep the model alive.
    _foreign[proto.name] = _parse(own, is_stateful=True)


def _parse(proto: Any, is_stateful: bool) -> OpDef:
    allowed = {attr.name: attr.allowed_values.list for attr in proto.attr}
    return OpDef(
        _ports(proto.input_arg),
        _ports(proto.output_arg),
        {attr.name: attr.type for attr in proto.attr},
        {a.name: a.default_value for a in proto.attr if a.HasField("default_value")},
        {name: frozenset(map(dtype_of, v.type)) for name, v in allowed.items() if v.type},
        is_stateful,
        any("func" in attr.type for attr in proto.attr),
        {attr.name: attr.minimum for attr in proto.attr if attr.has_minimum},
        {name: frozenset(values.s) for name, values in allowed.items() if values.s},
        proto,
    )


@functools.cache
def may_call(op: str) -> bool:
    """Whether the attributes of ``op`` can name functions."""
    definition = op_def(op)
    return definition is None or definition.takes_functions
