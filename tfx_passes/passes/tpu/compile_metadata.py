"""The fields of TensorFlow's ``TPUCompileMetadataProto`` that we fill in.

The wheels have no Python class for it.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorflow.core.framework import tensor_shape_pb2

PARAMETER, VARIABLE, GUARANTEED_CONSTANT = 1, 2, 3  # The kinds of argument.
ON_FIRST_CORE = {"type": 1, "tile_assignment_dimensions": [1], "tile_assignment_devices": [0]}
STEP_MARKERS = {
    b"STEP_MARK_AT_ENTRY": 0, b"STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP": 1, b"STEP_MARK_NONE": 2,
    b"STEP_MARK_AT_SECOND_LEVEL_WHILE_LOOP": 3,
}  # fmt: skip
# Each field has its number and its type, in a list if it is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, Any]]] = {
    "Sharding": {
        "type": (1, "int32"),
        "tile_assignment_dimensions": (3, ["int64"]),
        "tile_assignment_devices": (4, ["int64"]),
    },
    "Arg": {
        "dtype": (1, "int32"),
        "shape": (2, ".tensorflow.TensorShapeProto"),
        "kind": (3, "int32"),
        "sharding": (4, "Sharding"),
        "is_same_data_across_replicas": (5, "bool"),
        "name": (10, "string"),
    },
    "Retval": {"sharding": (1, "Sharding")},
    "Metadata": {
        "args": (1, ["Arg"]),
        "retvals": (2, ["Retval"]),
        "num_replicas": (3, "int32"),
        "num_cores_per_replica": (4, "int32"),
        "step_marker_location": (12, "int32"),
        "use_spmd_for_xla_partitioning": (15, "bool"),
        "compile_options": (21, "bytes"),
        "module_name": (22, "string"),
    },
}


def _message_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=__name__, package="tfx_passes", syntax="proto3")
    file.dependency.append(tensor_shape_pb2.DESCRIPTOR.name)
    for message, fields in _MESSAGES.items():
        table = file.message_type.add(name=message).field
        for name, (number, kind) in fields.items():
            label, (kind,) = ("REPEATED", kind) if isinstance(kind, list) else ("OPTIONAL", [kind])
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            table.add(name=name, number=number, label=f"LABEL_{label}", **typed)
    described = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(described.message_types_by_name["Metadata"])


CompileMetadata = _message_class()
