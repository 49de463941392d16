"""The ``merge-slices`` pass."""

from collections import defaultdict
from dataclasses import dataclass

from controlflow.optimize.region_pass import Analyses, RegionPass, is_plain
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Loop, Node, Value
from tfx_passes.ops.slices import subscripts
from tfx_passes.rewriting.context import Context


@dataclass(frozen=True)
class MergeSlices(RegionPass[Loop]):
    """Cut a tensor into its parts with one op, where a loop's body slices out each of them.

        z = y[:, :4]; r = y[:, 4:8]; c = y[:, 8:]    ->    z, r, c = split(y, 3, axis=1)

    Recurrent cells take their gates apart like this. The parts must cover the axis once.
    """

    name = "merge-slices"

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        cuts: dict[tuple[Value, int, str], dict[range, Node]] = defaultdict(dict)
        for node in loop.body.nodes:
            if node.op == "StridedSlice" and (cut := constant_cut(node, analyses.shapes)):
                cuts[node.inputs[0], cut[0], node.device][cut[1]] = node
        for (whole, axis, device), parts in cuts.items():
            spans = sorted(parts, key=lambda span: span.start)
            edges = [0, *(span.stop for span in spans)]
            size = (analyses.shapes[whole].dims or ())[axis]
            if len(spans) > 1 and edges == [*(span.start for span in spans), size]:
                nodes = [parts[span] for span in spans]
                builder = Builder(loop.body, nodes[0].name, device)
                # The operand may be one of the parts of an earlier merge.
                pieces = _split(builder, nodes[0].inputs[0], axis, list(map(len, spans)))
                for node, piece in zip(nodes, pieces, strict=True):
                    piece.shape = node.output.shape
                    node.replace_with([piece])
                context.changed("slices merged", len(nodes))


def constant_cut(node: Node, shapes: Shapes) -> tuple[int, range] | None:
    """The axis and the span, if ``node`` takes a constant stretch of one axis."""
    if node.controls or not is_plain(node) or node.attrs["new_axis_mask"]:
        return None
    taken = [pair for pair in enumerate(subscripts(node, shapes) or ()) if not pair[1].is_whole]
    if len(taken) != 1:
        return None
    ((axis, item),) = taken
    size = (shapes[node.inputs[0]].dims or ())[axis]
    if item.is_index or item.part is None or item.part.step != 1 or not isinstance(size, int):
        return None
    span = range(size)[item.part]
    return (axis, span) if span else None


def _split(builder: Builder, whole: Value, axis: int, sizes: list[int]) -> list[Value]:
    if len(set(sizes)) == 1:
        return builder.node("Split", builder.constant(axis), whole, num_split=len(sizes)).outputs
    operands = whole, builder.constant(sizes), builder.constant(axis)
    return builder.node("SplitV", *operands, num_split=len(sizes)).outputs
