"""The ``unpack-ragged-rows`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.uses import final_uses
from tfx_passes.ir import Builder, Loop, Node, Value, region_of
from tfx_passes.lowerings.ragged import splits_of
from tfx_passes.passes.cleanup.captures import Captures
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass, has_op
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import splice

_PACK, _UNPACK = "RaggedTensorToVariant", "RaggedTensorFromVariant"


@dataclass(frozen=True)
class UnpackRaggedRows(RulePass):
    """Let `tf.map_fn` read and write ragged rows as plain tensors.

        row = from_variant(get_item(rows, i))    ->    row = values[splits[i] : splits[i + 1]]
        from_variant(stack(rows))                ->    a loop that joins the rows

    TensorFlow wraps each row in a variant, which no consumer has. The list of results is left for
    `lower-tensor-lists`. The gradient of such a map is declined.
    """

    name = "unpack-ragged-rows"

    def rules(self, context: Context) -> Iterator[Rule]:
        if not has_op(context.module, {_PACK}):
            return
        context.calls.unshare_all()
        context.invalidate()
        calls = context.calls
        yield Rule(
            Op("TensorListFromTensor", Op(_PACK, name="rows"), "shape"),
            lambda node, _, rows, shape: _read_by_slices(node, rows.node, calls),
            "reads",
        )
        yield Rule(
            Op(_UNPACK, Op("TensorListStack", "rows", "shape")),
            lambda node, _, rows, shape: _joined(node, rows),
            "results",
        )


def _only(op: str, nodes: list[Node]) -> list[Node]:
    for node in nodes:
        if node.op != op:
            raise DeclineError(f"{node.op} node {node.name!r} needs its rows as variants")
    return nodes


def _read_by_slices(unstack: Node, pack: Node, calls: CallGraph) -> int:
    counters = [user for user in pack.output.users if user.op == "Shape"]
    reads = _only("TensorListGetItem", final_uses(unstack.output, calls))
    pairs = [(read, node) for read in reads for node in _only(_UNPACK, [*read.output.users])]
    captures = Captures()
    for read, node in pairs:
        parts = [
            captures.value_in(
                node.function,
                part,
                lambda function: None if function is pack.function else calls.parent(function),
                lambda _, part=part: part,  # type: ignore[misc]
            )
            for part in pack.inputs
        ]
        row = splice(Builder.replacing(node), _row, parts, read.inputs[1], node.attrs["Tsplits"])
        node.replace_with(row)
    for node in counters:
        node.set_input(0, splice(Builder.replacing(node), _one_for_each_row, pack.inputs[0]))
        node.attrs["T"] = node.inputs[0].dtype
    return len(pairs)


def _one_for_each_row(splits: tf.Tensor) -> tf.Tensor:
    return splits[1:]


def _row(parts: list[tf.Tensor], index: tf.Tensor, dtype: tf.DType) -> list[tf.Tensor]:
    outer, *nested = (tf.cast(splits, tf.int32) for splits in parts[:-1])
    start, stop, results = tf.gather(outer, index), tf.gather(outer, index + 1), []
    for splits in nested:
        results.append(tf.cast(splits[start : stop + 1] - tf.gather(splits, start), dtype))
        start, stop = tf.gather(splits, start), tf.gather(splits, stop)
    return [*results, parts[-1][start:stop]]


def _joined(unpack: Node, rows: Value) -> list[Value]:
    loop = region_of(rows.source().node)
    write = loop.body.results[rows.source().index].source().node if isinstance(loop, Loop) else None
    if write is None or write.op != "TensorListSetItem":
        raise DeclineError("its rows are not written one by one in a loop, as by tf.map_fn")
    (pack,) = _only(_PACK, [write.inputs[2].source().node])
    _only("TensorListSetItem", [*pack.output.users])
    values = pack.inputs[-1]
    if pack.attrs["batched_input"] or not (
        values.shape.rank and values.shape[1:].is_fully_defined()
    ):
        raise DeclineError("the inner sizes of its rows are unknown; set them with tf.ensure_shape")
    specs = [(part.dtype, (None, *part.shape[1:])) for part in pack.inputs]
    pack.become(
        "OptionalFromValue", list(pack.inputs), {"Toutput_types": tuple(d for d, _ in specs)}
    )
    results: list[Value] = splice(
        Builder.replacing(unpack), _join, rows, specs, unpack.attrs["Tsplits"]
    )
    return results


def _join(
    rows: tf.Tensor, specs: list[tuple[tf.DType, tuple[int | None, ...]]], dtype: tf.DType
) -> list[tf.Tensor]:
    types, shapes = zip(*specs, strict=True)
    count = tf.raw_ops.TensorListLength(input_handle=rows)

    def append(index: tf.Tensor, *joined: tf.Tensor) -> list[tf.Tensor]:
        row = tf.raw_ops.TensorListGetItem(
            input_handle=rows, index=index, element_shape=-1, element_dtype=tf.variant
        )
        *nested, values = tf.raw_ops.OptionalGetValue(
            optional=row, output_types=types, output_shapes=shapes
        )
        parts = [*(tf.cast(splits[1:] - splits[:-1], tf.int32) for splits in nested), values]
        parts.insert(0, tf.shape(parts[0])[:1])
        return [index + 1, *(tf.concat(pair, 0) for pair in zip(joined, parts, strict=True))]

    start = [*[tf.zeros([0], tf.int32)] * len(specs), tf.zeros([0, *shapes[-1][1:]], types[-1])]
    limits = [tf.TensorShape(shape) for shape in ((), (None,), *shapes)]
    _, *lengths, values = tf.while_loop(
        lambda i, *_: i < count, append, [tf.constant(0), *start], limits
    )
    return [*(tf.cast(splits_of(each), dtype) for each in lengths), values]
