"""Writing a large message piece by piece.

Serialising it whole takes several times its size, as protobuf's buffer doubles again and again.
The weights need not be in the message at all: they go to the file one at a time.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import EncodeError
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tfx_passes.ir import Tensor
from tfx_passes.ir.save import LEFT_OUT, PROTO_LIMIT

# The fields that lead from a SavedModel or a GraphDef down to single nodes.
_CONTAINERS = {
    "SavedModel": ("meta_graphs",),
    "MetaGraphDef": ("graph_def",),
    "GraphDef": ("node", "library"),
    "FunctionDefLibrary": ("function",),
    "FunctionDef": ("node_def",),
}
_LENGTH_DELIMITED = 2
_MAP_KEY, _MAP_VALUE = 1, 2

_Pieces = list[bytes | Tensor]


def write_message(message: Any, file: Path, left_out: Sequence[Tensor] = ()) -> None:
    """This empties ``message``. ``left_out`` is as ``save_graph`` filled it."""
    pieces = _pieces(message, left_out)
    if _size(pieces) > PROTO_LIMIT:
        raise EncodeError("the message is larger than 2 GB")
    with file.open("wb") as stream:
        for piece in pieces:
            if isinstance(piece, Tensor):
                stream.write(piece.numpy().ravel().view(np.uint8).data)
            else:
                stream.write(piece)


def _pieces(message: Any, left_out: Sequence[Tensor]) -> _Pieces:
    pieces = []
    if left_out and message.DESCRIPTOR.name == "NodeDef" and LEFT_OUT in message.attr:
        pieces += _field(message.ATTR_FIELD_NUMBER, _value(left_out[message.attr[LEFT_OUT].i]))
        del message.attr[LEFT_OUT]
    names = _CONTAINERS.get(message.DESCRIPTOR.name, ())
    for field, content in message.ListFields() if names else ():
        if field.name in names:
            for child in [content] if hasattr(content, "DESCRIPTOR") else content:
                pieces += _field(field.number, _pieces(child, left_out))
            message.ClearField(field.name)
    return [message.SerializeToString(deterministic=True), *pieces]


def _value(tensor: Tensor) -> _Pieces:
    """The entry ``value`` of a constant's attributes."""
    shape = tf.TensorShape(tensor.shape).as_proto()
    head = TensorProto(dtype=tensor.dtype.as_datatype_enum, tensor_shape=shape).SerializeToString()
    proto = [head, *_field(TensorProto.TENSOR_CONTENT_FIELD_NUMBER, [tensor])]
    attribute = _field(AttrValue.TENSOR_FIELD_NUMBER, proto)
    return [*_field(_MAP_KEY, [b"value"]), *_field(_MAP_VALUE, attribute)]


def _field(number: int, pieces: _Pieces) -> _Pieces:
    return [field_head(number, _size(pieces)), *pieces]


def _size(pieces: _Pieces) -> int:
    return sum(piece.nbytes if isinstance(piece, Tensor) else len(piece) for piece in pieces)


def field_head(number: int, size: int, is_padded: bool = False) -> bytes:
    """What comes before a field of ``size`` bytes. A padded one is as long for any size."""
    if size > PROTO_LIMIT:
        raise EncodeError("the message is larger than 2 GB")
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(size, 5 * is_padded)


def _varint(number: int, least_length: int = 0) -> bytes:
    encoded = bytearray()
    while number > 0x7F or len(encoded) + 1 < least_length:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
