"""What TensorFlow's registry says about an op, in a form that is quick to consult."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import registered_op_def

dtype_of = functools.cache(tf.as_dtype)
REFERENCE_OFFSET = 100  # DT_FLOAT_REF - DT_FLOAT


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
        return [dtype] * (attrs[self.number_attr] if self.number_attr else 1)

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


def op_def(op: str) -> OpDef | None:
    """The declaration of ``op``, or None if it is not registered (yet: libraries add ops)."""
    if op not in _known:
        proto = registered_op_def(op)
        if proto is None:
            return None
        _known[op] = OpDef(
            _ports(proto.input_arg),
            _ports(proto.output_arg),
            {attr.name: attr.type for attr in proto.attr},
            {a.name: a.default_value for a in proto.attr if a.HasField("default_value")},
            {
                attr.name: frozenset(map(dtype_of, attr.allowed_values.list.type))
                for attr in proto.attr
                if attr.allowed_values.list.type
            },
            proto.is_stateful,
            any("func" in attr.type for attr in proto.attr),
        )
    return _known[op]


@functools.cache
def may_call(op: str) -> bool:
    """Whether the attributes of ``op`` can name functions."""
    definition = op_def(op)
    return definition is None or definition.takes_functions
