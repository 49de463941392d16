"""Changing types in what a SavedModel says about its graph."""

import tensorflow as tf
from google.protobuf.message import Message
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.framework.types_pb2 import DT_FLOAT, DataType

from tfx_passes.ir import Tensor


def make_float32(root: Message, dtypes: set[tf.DType]) -> None:
    """Replace ``dtypes`` by float32 in every type and tensor under ``root``."""
    old = [dtype.as_datatype_enum for dtype in dtypes]
    pending = [root]
    while pending:
        message = pending.pop()
        if isinstance(message, TensorProto) and message.dtype in old:
            new = Tensor.of(Tensor.from_proto(message).numpy().astype("float32"))
            message.Clear()
            new.write_to(message)
        for field, content in message.ListFields():
            if field.enum_type is DataType.DESCRIPTOR and content in old:
                setattr(message, field.name, DT_FLOAT)
            elif isinstance(content, Message):
                pending.append(content)
            elif field.message_type:
                items = content.values() if field.message_type.GetOptions().map_entry else content
                pending += [item for item in items if isinstance(item, Message)]
