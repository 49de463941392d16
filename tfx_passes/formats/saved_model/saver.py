"""A new saver and checkpoint, for the state that is left in a model reduced to its signatures."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from tfx_passes._tf_private import eager_mode
from tfx_passes.formats.saved_model.checkpoint import CHECKPOINT_PREFIX
from tfx_passes.ir import Builder, Module, Node, Tensor, Value, Variable
from tfx_passes.ir.names import Namer


class Saver:
    """Adds save and restore ops to the module's graph when it is made."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._builder = builder = Builder(module.graph, "save")
        self._tensors = self._keyed_tensors()
        self._filename = builder.op("Placeholder", dtype=tf.string, shape=tf.TensorShape([]))
        keys = builder.constant([key.encode() for key in self._tensors], tf.string)
        parts = builder.constant([b""] * len(self._tensors), tf.string)
        dtypes = [tensor.dtype for tensor in self._tensors.values()]
        stored = iter(builder.node("RestoreV2", self._filename, keys, parts, dtypes=dtypes).outputs)

        self._assigns = {v: self._assign(v.handle, next(stored)) for v in module.variables}
        self._reads = {variable: self._read(variable) for variable in module.variables}
        restores, current = list(self._assigns.values()), list(self._reads.values())
        for table in module.tables:
            entries = next(stored), next(stored)
            restores.append(builder.node("LookupTableImportV2", table.handle, *entries))
            types = {"Tkeys": table.keys.dtype, "Tvalues": table.values.dtype}
            current += builder.node("LookupTableExportV2", table.handle, **types).outputs
        self._restore = builder.barrier(restores)
        self._saved = builder.identity(self._filename)
        self._saved.node.add_controls(
            [builder.node("SaveV2", self._filename, keys, parts, current)]
        )

    def _keyed_tensors(self) -> dict[str, Tensor]:
        namer = Namer()
        tensors = {namer.claim(v.name or "variable"): v.value for v in self._module.variables}
        for table in self._module.tables:
            tensors[namer.claim(f"{table.handle.node.name}-keys")] = table.keys
            tensors[namer.claim(f"{table.handle.node.name}-values")] = table.values
        return tensors

    def _assign(self, handle: Value, value: Value) -> Node:
        return self._builder.node("Assign" if handle.is_ref else "AssignVariableOp", handle, value)

    def _read(self, variable: Variable) -> Value:
        if variable.handle.is_ref:
            return self._builder.identity(variable.handle)
        return self._builder.op("ReadVariableOp", variable.handle, dtype=variable.value.dtype)

    def describe(self, meta_graph: Any, names: dict[Node, str]) -> None:
        """Point the MetaGraph at the ops, given the names that they were saved under."""
        saver_def = meta_graph.saver_def
        saver_def.filename_tensor_name = f"{names[self._filename.node]}:0"
        saver_def.save_tensor_name = f"{names[self._saved.node]}:0"
        saver_def.restore_op_name = names[self._restore]
        saver_def.version = saver_def.V2
        for variable in self._module.variables:
            entry = VariableDef(
                variable_name=f"{names[variable.handle.node]}:0",
                initializer_name=names[self._assigns[variable]],
                snapshot_name=f"{names[self._reads[variable].node]}:0",
                is_resource=not variable.handle.is_ref,
                trainable=variable.trainable,
            ).SerializeToString()
            for key in ("variables", "trainable_variables")[: 1 + variable.trainable]:
                meta_graph.collection_def[key].bytes_list.value.append(entry)

    def write_checkpoint(self, folder: Path) -> None:
        with eager_mode(), tf.device("/CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=str(folder / CHECKPOINT_PREFIX),
                tensor_names=list(self._tensors),
                shape_and_slices=[""] * len(self._tensors),
                tensors=[tf.constant(t.numpy(), t.dtype) for t in self._tensors.values()],
            )
