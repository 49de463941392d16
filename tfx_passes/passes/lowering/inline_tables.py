"""The ``inline-tables`` pass."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.uses import final_uses
from tfx_passes.ir import Builder, Loop, Module, Node, Tensor, Value, ancestors
from tfx_passes.ir.module import callees_first
from tfx_passes.lowerings.table import CannotLowerError
from tfx_passes.lowerings.tensors import column, count_below
from tfx_passes.ops.state import FILLS_TABLE_FROM_TENSORS, TABLE_LOOKUPS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rules import splice

_FROM_FILE = "InitializeTableFromTextFileV2"
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(frozen=True)
class InlineTables(Pass):
    """Replace a lookup table that never changes by constants and a search.

        table = hash_table(file); y = find(table, x)    ->    y = values[position of x in keys]

    TFLite never runs a table's initialiser, and XLA has no tables. Integer keys are found by
    bisection; a string is compared with every key. ONNX keeps its own tables from strings to
    int64. The model must have been reduced to its signatures. Its asset files stay.
    """

    name = "inline-tables"

    def run(self, module: Module, context: Context) -> None:
        tables = [node for node in module.graph.nodes if node.op == "HashTableV2"]
        calls = CallGraph(module)
        if tables and not module.has_objects:
            calls.unshare_all()
        for table in tables:
            if context.needs.keeps_table(table):
                continue
            try:
                _inline(table, module, calls, context)
            except CannotLowerError as reason:
                context.declined(table, str(reason))


def _inline(table: Node, module: Module, calls: CallGraph, context: Context) -> None:
    if module.has_objects:
        raise CannotLowerError("the model's objects can use it too; run 'keep-signatures' first")
    uses = final_uses(table.output, calls)
    reads = [node for node in uses if node.op in TABLE_LOOKUPS]
    others = [node for node in uses if node not in reads]
    if not reads:
        return
    at_load = ancestors(module.setup)
    at_load |= {
        n for f in callees_first([c for n in at_load for c in n.callees()]) for n in f.nodes
    }
    if (
        len(others) != 1
        or others[0].op not in (*FILLS_TABLE_FROM_TENSORS, _FROM_FILE)
        or others[0] not in at_load
    ):
        raise CannotLowerError("it is not filled just once, when the model is loaded")
    dtypes = [table.attrs["key_dtype"], table.attrs["value_dtype"]]
    for node in uses:
        if len(node.inputs) == 3 and [value.dtype for value in node.inputs[1:]] != dtypes:
            raise CannotLowerError(f"{node.name!r} uses it with other dtypes, so the model fails")
    keys, values = _entries(others[0], dtypes, module, calls)
    for node in reads:
        builder = Builder.replacing(node)
        if node.op == "LookupTableSizeV2":
            result = builder.constant(keys.shape[0], tf.int64)
        else:
            constants = map(builder.constant, (keys, values))
            result = builder.identity(splice(builder, _find, *constants, *node.inputs[1:]))
            result.shape = node.output.shape
        node.replace_with([result])
    if others[0].pinned:
        others[0].become("NoOp", [], {})
    else:
        others[0].retire()
    context.changed("tables inlined")


def _origin(value: Value, calls: CallGraph) -> Value:
    while (value := value.source()) in value.node.function.params:
        region = calls.parent(value.node.function)
        if region is None or isinstance(region, Loop):
            break
        value = region.operands[value.node.function.params.index(value)]
    return value


def _entries(
    filler: Node, dtypes: list[tf.DType], module: Module, calls: CallGraph
) -> list[Tensor]:
    """The keys, sorted and distinct, and their values."""
    operands = [_origin(value, calls) for value in filler.inputs[1:]]
    if filler.op == _FROM_FILE and operands[0].node in module.assets:
        keys, values = _read(module.assets[operands[0].node], filler, dtypes)
    elif filler.op in FILLS_TABLE_FROM_TENSORS and all(value.constant() for value in operands):
        keys, values = (tensor.numpy() for value in operands if (tensor := value.constant()))
    else:
        raise CannotLowerError("its entries are neither constants nor one of the model's assets")
    distinct, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    if not np.array_equal(values[first][inverse], values):
        raise CannotLowerError("it has a key with two values, so the model fails to load")
    return [Tensor.of(distinct, dtypes[0]), Tensor.of(values[first], dtypes[1])]


def _read(path: Path, filler: Node, dtypes: list[tf.DType]) -> list[np.ndarray]:
    """As the kernel does: only a line feed ends a line, and carriage returns are dropped."""
    attrs = filler.attrs
    lines = path.read_bytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    lines = lines[: attrs["vocab_size"] if attrs["vocab_size"] >= 0 else None]
    if not all(lines) or len(lines) < attrs["vocab_size"]:
        raise CannotLowerError(
            f"{path.name!r} has an empty line or too few, so the model fails to load"
        )

    def entries(index: int, dtype: tf.DType) -> np.ndarray:
        if index == _LINE_NUMBER:
            return np.arange(len(lines)) + attrs["offset"]
        try:
            texts = [
                s if index == _WHOLE_LINE else s.split(attrs["delimiter"])[index] for s in lines
            ]
            return np.array(texts, object).astype(dtype.as_numpy_dtype)
        except (IndexError, ValueError, OverflowError):
            raise CannotLowerError(f"{path.name!r} has no {dtype.name} in column {index}") from None

    return [entries(attrs["key_index"], dtypes[0]), entries(attrs["value_index"], dtypes[1])]


def _find(keys: tf.Tensor, values: tf.Tensor, wanted: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    flat, count = tf.reshape(wanted, [-1]), keys.shape[0]
    if not count:
        positions = tf.zeros(tf.shape(flat), tf.int32)
    elif keys.dtype is tf.string:
        matches = tf.cast(column(flat) == keys, tf.int32)
        positions = tf.reduce_max(matches * tf.range(1, count + 1), 1)
    else:
        positions = count_below(tf.expand_dims(keys, 0), tf.expand_dims(flat, 0), or_equal=True)[0]
        positions *= tf.cast(tf.gather(keys, tf.maximum(positions - 1, 0)) == flat, tf.int32)
    choices = tf.concat([tf.reshape(default, [1]), values], 0)
    return tf.reshape(tf.gather(choices, positions), tf.shape(wanted))
