"""Reading a SavedModel's checkpoint, and matching its tensors to the graph's variables."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from tfx_passes._tf_private import eager_mode
from tfx_passes.analysis.effects import is_handle, resource_root
from tfx_passes.errors import ModelError, first_line
from tfx_passes.formats.disk.locating import for_tensorflow
from tfx_passes.formats.graph_def.model import NamedGraph
from tfx_passes.ir import (
    Call,
    Node,
    StoredTable,
    Tensor,
    Value,
    Variable,
    ancestors,
    format_type,
    regions_in,
)

CHECKPOINT_PREFIX = Path("variables", "variables")
_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
# The reader's binding turns some statuses into built-in exceptions.
_READ_ERRORS = (tf.errors.OpError, RuntimeError, ValueError, IndexError, DecodeError)


class Checkpoint:
    """The tensors of a model folder, each read only when its values are needed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._prefix = folder, str(for_tensorflow(folder) / CHECKPOINT_PREFIX)
        try:
            self._reader = tf.train.load_checkpoint(self._prefix)
            # The reader's own objects equal `tf.float32` and its kin, but are others.
            stored = self._reader.get_variable_to_dtype_map().items()
            self._dtypes = {key: tf.as_dtype(dtype.as_datatype_enum) for key, dtype in stored}
            self._shapes = self._reader.get_variable_to_shape_map()
        except _READ_ERRORS as error:
            raise self._damaged(first_line(error)) from None

    def __contains__(self, key: str) -> bool:
        return key in self._dtypes

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(
            f"the checkpoint in {str(self._folder / 'variables')!r} is missing, truncated or "
            f"damaged ({cause}); copy or export the model again"
        )

    def _read(self, key: str, index: tuple[slice, ...] = ()) -> Any:
        try:
            array = self._reader.get_tensor(key)
        except _READ_ERRORS as error:
            raise self._damaged(f"{key!r}: {first_line(error)}") from None
        return np.asarray(array)[index] if index else array

    def tensor(self, key: str, part: str = "") -> Tensor:
        """``part`` is a saver's slice, such as ``"10 3 0,5:-"`` for five rows of a 10x3 tensor."""
        if key not in self._dtypes:
            raise self._damaged(f"it has no tensor {key!r}")
        shape = tuple(self._shapes[key])
        index: list[slice] = []
        for extent in part.split()[-1].split(":") if part else ():
            start, length = (0, shape[len(index)]) if extent == "-" else map(int, extent.split(","))
            index.append(slice(start, start + length))
        shape = tuple(piece.stop - piece.start for piece in index) or shape
        return Tensor(self._dtypes[key], shape, functools.partial(self._read, key, tuple(index)))

    def check_fit(self, variable: Variable) -> None:
        """Raise unless the stored value is one that the graph's variable can hold."""
        attrs, value = variable.handle.node.attrs, variable.value
        if variable.handle.node.op == "VarHandleOp" and not (
            attrs["dtype"] == value.dtype and attrs["shape"].is_compatible_with(value.shape)
        ):
            stored = format_type(value.dtype, tf.TensorShape(value.shape))
            declared = format_type(attrs["dtype"], attrs["shape"])
            raise self._damaged(f"it has {stored} for {variable.name!r}, which is {declared}")

    def objects(self) -> Any:
        """The checkpoint's objects, numbered like those of the SavedModel."""
        try:
            return TrackableObjectGraph.FromString(self._read(_OBJECT_GRAPH_KEY)).nodes
        except DecodeError:
            raise self._damaged("its object graph cannot be parsed") from None

    def has_any(self, dtypes: set[tf.DType]) -> bool:
        return not dtypes.isdisjoint(self._dtypes.values())

    def write_as_float32(self, old: set[tf.DType], folder: Path) -> None:
        """Write a copy with float32 in place of the ``old`` types."""
        keys = {"tensor_names": list(self._dtypes), "shape_and_slices": [""] * len(self._dtypes)}
        with eager_mode(), tf.device("/CPU:0"):
            dtypes = list(self._dtypes.values())
            stored = tf.raw_ops.RestoreV2(prefix=self._prefix, dtypes=dtypes, **keys)
            tensors = [tf.cast(t, tf.float32) if t.dtype in old else t for t in stored]
            tf.raw_ops.SaveV2(prefix=str(folder / CHECKPOINT_PREFIX), tensors=tensors, **keys)

    def verify(self) -> None:
        """Read every tensor, which tests its checksum."""
        for key, dtype in self._dtypes.items():
            if dtype != tf.variant:  # The reader cannot hand these to Python.
                self._read(key)


def attach_state(named: NamedGraph, meta_graph: Any, checkpoint: Checkpoint) -> None:
    """Fill in the module's variables, stored tables and foreign state."""
    module = named.module
    restoring = ancestors([named.node(meta_graph.saver_def.restore_op_name)])
    if module.has_objects:
        # Keras 3 can save a graph whose saver restores copies of the variables that its
        # signatures read, so the objects are the authority where there are any.
        _attach_from_objects(named, meta_graph.object_graph_def, checkpoint)
    else:
        trainable = _trainable_names(meta_graph)
        for node in (node for node in module.graph.nodes if node in restoring):
            _attach_from_saver(named, node, trainable, checkpoint)
    for variable in module.variables:
        checkpoint.check_fit(variable)
    known = {v.handle for v in module.variables} | {table.handle for table in module.tables}
    restored = {resource_root(v) for node in restoring for v in node.inputs if is_handle(v)}
    module.foreign_state += sorted(restored - known, key=lambda handle: handle.name)


def _attach_from_objects(named: NamedGraph, saved: Any, checkpoint: Checkpoint) -> None:
    module, stored = named.module, checkpoint.objects()
    bound: dict[Value, int] = {}
    for call in regions_in(module.graph):
        if isinstance(call, Call) and call.callee.name in saved.concrete_functions:
            ids = saved.concrete_functions[call.callee.name].bound_inputs
            bound.update(zip(reversed(call.operands), reversed(ids), strict=False))
    for handle, object_id in bound.items():
        if not 0 <= object_id < len(saved.nodes):
            raise ModelError(f"{handle.node.name!r} is bound to a missing object; export again")
        attributes = stored[object_id].attributes if object_id < len(stored) else ()
        keys = sorted(attribute.checkpoint_key for attribute in attributes)
        description = saved.nodes[object_id]
        if description.HasField("variable") and len(keys) == 1:
            name, trainable = description.variable.name, description.variable.trainable
            module.variables.append(Variable(name, handle, checkpoint.tensor(keys[0]), trainable))
        elif len(keys) == 1 and f"{keys[0]}-keys" in checkpoint:
            entries = (checkpoint.tensor(f"{keys[0]}-{part}") for part in ("keys", "values"))
            module.tables.append(StoredTable(handle, *entries))
        elif keys or description.HasField("variable"):
            module.foreign_state.append(handle)


def _trainable_names(meta_graph: Any) -> set[str]:
    collection = meta_graph.collection_def.get("trainable_variables")
    entries = collection.bytes_list.value if collection else ()
    return {VariableDef.FromString(entry).variable_name for entry in entries}


def _attach_from_saver(
    named: NamedGraph, node: Node, trainable: set[str], checkpoint: Checkpoint
) -> None:
    if node.op not in ("Assign", "AssignVariableOp", "LookupTableImportV2"):
        return
    handle = resource_root(node.inputs[0])
    tensors = [t for value in node.inputs[1:] if (t := _restored(value, checkpoint)) is not None]
    if len(tensors) != len(node.inputs) - 1:
        return
    if node.op == "LookupTableImportV2":
        named.module.tables.append(StoredTable(handle, *tensors))
    else:
        variable = Variable(handle.node.name, handle, tensors[0], handle.name in trainable)
        named.module.variables.append(variable)


def _restored(value: Value, checkpoint: Checkpoint) -> Tensor | None:
    source = value.source()
    if source.node.op != "RestoreV2":
        return None
    keys, parts = (operand.constant() for operand in source.node.inputs[1:])
    if keys is None or parts is None:
        return None
    return checkpoint.tensor(*(t.numpy()[source.index].decode() for t in (keys, parts)))
