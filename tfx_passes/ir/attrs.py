"""Attribute values, between their protos and plain Python.

int, float, bool and bytes stand for themselves; a type is a ``tf.DType``, a shape a
``tf.TensorShape``, a tensor a ``Tensor``, a function a ``Function`` and a list a tuple.
"""

import functools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfx_passes._tf_private import registered_op_def
from tfx_passes.errors import ModelError
from tfx_passes.ir.op_defs import add_foreign_op, dtype_of, op_def
from tfx_passes.ir.tensor import Tensor

UNKNOWN_SHAPE = tf.TensorShape(None)
_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


@dataclass(frozen=True)
class Verbatim:
    """An attribute that the IR carries along without looking inside."""

    serialized: bytes


@functools.lru_cache(maxsize=4096)
def shape_of(dims: tuple[int | None, ...]) -> tf.TensorShape:
    return tf.TensorShape(dims)


def decode_shape(proto: Any) -> tf.TensorShape:
    if proto.unknown_rank:
        return UNKNOWN_SHAPE
    return shape_of(tuple(None if dim.size < 0 else dim.size for dim in proto.dim))


def _decode_item(field: str, item: Any, library: Mapping[str, Any]) -> Any:
    if field == "type":
        return dtype_of(item) if item else None
    if field == "shape":
        return decode_shape(item)
    if field == "tensor":
        return Tensor.from_proto(item)
    if field == "func":
        if item.name not in library:
            raise ModelError(f"it calls {item.name!r}, which the model does not contain")
        return library[item.name]
    return item


def decode(proto: AttrValue, library: Mapping[str, Any]) -> Any:
    """The Python form of an attribute; ``library`` resolves function names."""
    field = proto.WhichOneof("value")
    if field == "list":
        for field in _LIST_FIELDS:
            if items := getattr(proto.list, field):
                return tuple(_decode_item(field, item, library) for item in items)
        return ()
    if field in (None, "placeholder") or (field == "func" and _names_no_function(proto, library)):
        return Verbatim(proto.SerializeToString())
    return _decode_item(field, getattr(proto, field), library)


def _names_no_function(proto: AttrValue, library: Mapping[str, Any]) -> bool:
    name = proto.func.name
    return name not in library and (not name or op_def(name) is not None)


def _field_of(value: Any) -> str:
    for kind, field in (
        (bool, "b"),
        (int, "i"),
        (float, "f"),
        (bytes | str, "s"),
        (tf.DType | None, "type"),
        (tf.TensorShape, "shape"),
        (Tensor, "tensor"),
    ):
        if isinstance(value, kind):
            return field
    return "func"


def _scalar(value: Any) -> Any:
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    return value.encode() if isinstance(value, str) else 0 if value is None else value


def _fill(message: Any, value: Any, names: Mapping[Any, str]) -> None:
    if isinstance(value, tf.TensorShape):
        message.CopyFrom(_shape_proto(value))
    elif isinstance(value, Tensor):
        value.write_to(message)
    else:
        message.name = names[value]


@functools.lru_cache(maxsize=4096)
def _shape_proto(shape: tf.TensorShape) -> Any:
    return shape.as_proto()


def encode(value: Any, proto: AttrValue, names: Mapping[Any, str]) -> None:
    """Write an attribute into the empty ``proto``; ``names`` gives each function's name."""
    if isinstance(value, Verbatim):
        proto.MergeFromString(value.serialized)
    elif isinstance(value, tuple | list):
        proto.list.SetInParent()
        for item in value:
            field = _field_of(item)
            if field in ("shape", "tensor", "func"):
                _fill(getattr(proto.list, field).add(), item, names)
            else:
                getattr(proto.list, field).append(_scalar(item))
    elif (field := _field_of(value)) in ("shape", "tensor", "func"):
        _fill(getattr(proto, field), value, names)
    else:
        setattr(proto, field, _scalar(value))


def exact(value: Any) -> Hashable:
    """A key that is equal only for attributes that act alike; 0.0 and -0.0 are equal floats."""
    if isinstance(value, tuple | list):
        return tuple(map(exact, value))
    return repr(value) if isinstance(value, float | complex) else value


@functools.cache
def defaults(op: str) -> dict[str, Any]:
    """The attributes that a saved node may leave out."""
    definition = op_def(op)
    protos = definition.default_protos if definition else {}
    return {name: decode(proto, {}) for name, proto in protos.items()}


def declare_foreign_ops(protos: Iterable[Any]) -> None:
    """Take the OpDefs that a model lists for the ops that TensorFlow does not have."""
    for proto in protos:
        if registered_op_def(proto.name) is None:
            try:
                add_foreign_op(proto)
            except TypeError as error:
                raise ModelError(f"the declaration of the op {proto.name!r} is damaged") from error
            defaults.cache_clear()
