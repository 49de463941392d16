"""Writing a large message piece by piece.

Serialising it whole takes several times its size, as protobuf's buffer doubles again and again.
"""

from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from tfx_passes.ir.save import PROTO_LIMIT

# The fields that lead from a SavedModel or a GraphDef down to single nodes.
_CONTAINERS = {
    "SavedModel": ("meta_graphs",),
    "MetaGraphDef": ("graph_def",),
    "GraphDef": ("node", "library"),
    "FunctionDefLibrary": ("function",),
    "FunctionDef": ("node_def",),
}
_LENGTH_DELIMITED = 2


def write_message(message: Any, file: Path) -> None:
    """This empties ``message``."""
    pieces = _pieces(message)
    if sum(map(len, pieces)) > PROTO_LIMIT:
        raise EncodeError("the message is larger than 2 GB")
    with file.open("wb") as stream:
        stream.writelines(pieces)


def _pieces(message: Any) -> list[bytes]:
    pieces = []
    names = _CONTAINERS.get(message.DESCRIPTOR.name, ())
    for field, content in message.ListFields() if names else ():
        if field.name in names:
            for child in [content] if hasattr(content, "DESCRIPTOR") else content:
                inner = _pieces(child)
                pieces += [field_head(field.number, sum(map(len, inner))), *inner]
            message.ClearField(field.name)
    return [message.SerializeToString(deterministic=True), *pieces]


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
