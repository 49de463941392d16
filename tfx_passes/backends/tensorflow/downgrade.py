"""The ``downgrade`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.backends.legality.faults import Faults
from tfx_passes.backends.legality.forms import Form, kind_of
from tfx_passes.backends.legality.remedies import remedy_for
from tfx_passes.backends.legality.table import Legality
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Module, Node
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.releases.table import in_words, is_dispensable, needs_of, parse_release, since
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op

# It only saves memory while a checkpoint is written.
_NEEDLESS = "DisableCopyOnRead"
_OLDER_WAYS = Faults()


@_OLDER_WAYS.avoids("TensorListSetItem", "", lambda n: n.attrs["resize_if_index_out_of_bounds"])
def _resize_then_set(items: tf.Tensor, index: tf.Tensor, item: tf.Tensor) -> tf.Tensor:
    length = tf.maximum(tf.raw_ops.TensorListLength(input_handle=items), index + 1)
    items = tf.raw_ops.TensorListResize(input_handle=items, size=length)
    return tf.raw_ops.TensorListSetItem(input_handle=items, index=index, item=item)


@_OLDER_WAYS.avoids("SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2 SparseSegmentSumGradV2", "")
def _rows_of_dense_gradient(
    dy: tf.Tensor, indices: tf.Tensor, ids: tf.Tensor, count: tf.Tensor, op: str
) -> list[tf.Tensor]:
    older = getattr(tf.raw_ops, op.removesuffix("V2"))
    used = tf.sort(tf.unique(indices).y)
    return [
        tf.gather(older(grad=dy, indices=indices, segment_ids=ids, output_dim0=count), used),
        used,
    ]


@dataclass(frozen=True)
class Downgrade(RulePass):
    """Make a model that an older release of TensorFlow loads and runs.

        disable_copy_on_read(v); top_k(x, index_type=int64)    ->    int64(top_k(x))

    `to` is a release from 2.8 on. Newer attributes go if the op does the same without them. Newer
    ops, and ops on types that were added later, are written in older ones, in the functions that
    save and restore too. Variables, signatures and Python objects stay. What cannot be written so
    is refused. Run it last. See [Older releases](older-releases.md).
    """

    name = "downgrade"

    to: str = ""

    def __post_init__(self) -> None:
        parse_release(self.to)

    def run(self, module: Module, context: Context) -> None:
        if module.is_live:
            context.declined(module.graph.exit, "a traced function runs here; save it first")
            return
        super().run(module, context)
        release = _Release.of(self.to)
        for node in (node for function in module.functions() for node in function.nodes):
            if reason := release.why_illegal(node):
                why = next(
                    (f" ({d.reason})" for d in context.report.declined if d.node == node.name), ""
                )
                raise RefusedError(
                    f"downgrade: {node.op} node {node.name!r} in {node.function.name!r}: {reason}"
                    f"{why}; replace it in the model, or choose a later release"
                )
        module.release = min(release.number, module.release or release.number)

    def rules(self, context: Context) -> Iterator[Rule]:
        release = _Release.of(self.to)

        def rewrite(node: Node, context: Context) -> bool:
            op = node.op
            if op == _NEEDLESS:
                node.add_controls(
                    value.node for value in node.inputs if value.node in node.function.nodes
                )
                node.become("NoOp", [], {})
                context.changed(f"{op} removed")
            elif remedy := remedy_for(node, release):
                remedy.apply_or_decline()
                context.changed(f"{op} {remedy.verb}")
            return op == _NEEDLESS or remedy is not None

        yield Rule(Op(None, where=release.why_illegal), rewrite, revisits=True)


@dataclass(frozen=True, eq=False)
class _Release(Legality):
    """Unlike for a converter, whatever the table does not name is legal."""

    number: int = 0

    @classmethod
    def of(cls, text: str) -> "_Release":
        number = parse_release(text)
        return cls(f"TensorFlow 2.{number}", {}, _OLDER_WAYS, number=number)

    def why_illegal(self, node: Node) -> str | None:
        kept = {
            name: value
            for name, value in node.attrs.items()
            if not is_dispensable(node.op, name, value, self.number)
        }
        for fact, release in needs_of(node.op, kept).items():
            if release > self.number:
                return f"{self.title} lacks {in_words(node.op, fact)}, which came in 2.{release}"
        return None

    def has(self, op: str) -> bool:
        return max(since(op, "op"), since(op, "kernel")) <= self.number

    def unshown(self, op: str, facts: Form) -> Form:
        """With a new attribute, an op has only that attribute's default."""
        defaults = {f"{key}={kind_of(value)}" for key, value in attr_codec.defaults(op).items()}

        def is_new(fact: str) -> bool:
            has_new_attribute = since(op, fact[: fact.index("=") + 1]) > self.number
            return fact not in defaults if has_new_attribute else since(op, fact) > self.number

        return frozenset(filter(is_new, facts))
