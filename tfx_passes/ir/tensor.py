"""Constant tensors, read only when someone needs their values."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

# Up to this many elements, constants are compared by value and shown to shape functions.
SMALL = 128
_OPAQUE = frozenset({tf.variant, tf.resource})


class Tensor:
    """An immutable array that lives in a proto, a checkpoint or memory."""

    __slots__ = ("_digest", "_identity", "_load", "_proto", "dtype", "shape")

    def __init__(self, dtype: tf.DType, shape: tuple[int, ...], load: Callable[[], Any]) -> None:
        self.dtype = dtype
        self.shape = shape
        self._load = load
        self._proto: TensorProto | None = None
        self._identity: object = None
        self._digest = b""

    @classmethod
    def of(cls, value: Any, dtype: tf.DType | None = None) -> Tensor:
        """Wrap an array. Python integers become int32 and floats float32, as in TensorFlow."""
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            dtype = {"i": tf.int32, "f": tf.float32}.get(np.asarray(value).dtype.kind)
        array = np.asarray(value, None if dtype is None else dtype.as_numpy_dtype)
        dtype = tf.as_dtype(array.dtype) if dtype is None else dtype
        return cls(dtype, array.shape, lambda: array)

    @classmethod
    def from_proto(cls, proto: TensorProto) -> Tensor:
        shape = tuple(dim.size for dim in proto.tensor_shape.dim)
        tensor = cls(tf.as_dtype(proto.dtype), shape, lambda: tf.make_ndarray(proto))
        tensor._proto = proto
        if tensor.is_small:
            tensor._load = functools.cache(tensor._load)
        return tensor

    def write_to(self, proto: TensorProto) -> None:
        if self._proto is not None:
            proto.CopyFrom(self._proto)
        elif self.dtype == tf.string or self.size <= 1:
            proto.CopyFrom(tf.make_tensor_proto(self.numpy(), self.dtype, self.shape))
        else:
            proto.dtype = self.dtype.as_datatype_enum
            proto.tensor_shape.CopyFrom(tf.TensorShape(self.shape).as_proto())
            proto.tensor_content = self.numpy().tobytes()

    def numpy(self) -> np.ndarray:
        """The values. Large ones are not kept, so that weights are in memory only briefly."""
        return np.asarray(self._load(), object if self.dtype == tf.string else None)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size once expanded; a string counts as a pointer."""
        return self.size * np.dtype(self.dtype.as_numpy_dtype).itemsize if self.is_plain else 0

    @property
    def stored_bytes(self) -> int:
        """About how much room the tensor takes in a file."""
        proto = self._proto
        return proto.ByteSize() if proto is not None and not self.is_small else self.nbytes

    @property
    def is_sound(self) -> bool:
        """Whether a stored tensor has as many values as it declares. A large one is not read."""
        proto = self._proto
        if proto is None or not self.is_plain:
            return True
        if min(self.shape, default=0) < 0 or self.dtype != self.dtype.base_dtype:
            return False
        if not self.is_small:
            lists = (v for field, v in proto.ListFields() if field.name.endswith("_val"))
            return self.dtype is tf.string or any(lists) or not 32 < proto.ByteSize() < self.nbytes
        try:
            self.numpy()
        except (TypeError, ValueError, OverflowError):
            return False
        return True

    @property
    def is_plain(self) -> bool:
        return self.dtype not in _OPAQUE

    @property
    def is_small(self) -> bool:
        return self.is_plain and self.size <= SMALL

    @property
    def is_large_array(self) -> bool:
        """Whether it is large, and a file would hold just the bytes of ``numpy()``."""
        return self._proto is None and self.dtype != tf.string and not self.is_small

    @property
    def digest(self) -> bytes:
        """A hash of the entries' bytes, whatever the shape. It is computed once."""
        if not self._digest:
            entries = np.ascontiguousarray(self.numpy()).reshape(-1)
            is_text = self.dtype == tf.string
            data = repr(entries.tolist()).encode() if is_text else entries.view(np.uint8).data
            self._digest = hashlib.sha256(data).digest() + bytes([is_text])
        return self._digest

    def _key(self) -> object:
        if self._identity is None:
            if self.is_small:
                array = self.numpy()
                # By bits, so that 0.0 and -0.0 differ and NaN equals itself.
                content = tuple(array.flat) if self.dtype == tf.string else array.tobytes()
                self._identity = (self.dtype.name, self.shape, content)
            else:
                self._identity = id(self)
        return self._identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self.is_plain and self.size <= 8:
            return repr(self.numpy().tolist())
        return f"<{self.size} values>"
