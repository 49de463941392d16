"""How each op does the same on operands whose channels come last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Node
from tfx_passes.ops import traits
from tfx_passes.ops.operands import ALONG_AXES, IMAGE_OPERANDS
from tfx_passes.ops.registry import RulesByOp
from tfx_passes.ops.slices import subscripts
from tfx_passes.passes.layout.orders import Order, permuted, permuted_shape, to_first, to_last

_FORMATS = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
_PER_AXIS_ATTRS = ("strides", "ksize", "dilations")


@dataclass
class Recipe:
    """The node's twin: the same op, with these differences."""

    rank: int
    images: Sequence[int]  # Operands that get their channels last; they may be of lower rank.
    # For the leading results, the order that leads from the twin's back to the node's.
    results: Sequence[Order]
    per_axis: Sequence[int] = ()  # Operands with a row for each axis.
    constants: dict[int, Any] = field(default_factory=dict)  # New values of operands.
    attrs: dict[str, Any] = field(default_factory=dict)
    skips_batch: bool = False  # The operands in `per_axis` have no row for the first axis.

    @property
    def row_order(self) -> Order:
        order = to_last(self.rank)
        return tuple(axis - 1 for axis in order[1:]) if self.skips_batch else order


def is_channels_first(node: Node) -> bool:
    return node.op in IMAGE_OPERANDS and node.attrs["data_format"] in _FORMATS


def why_left(node: Node) -> str | None:
    """For a node without a recipe, why it stays channels-first, if it is."""
    if is_channels_first(node):
        if node.has_custom_gradient:
            return "its gradient is overridden, and may count on the layout"
        return "the rank of its operand is unknown; give it with 'set-input-shapes'"
    layout = node.attrs.get("data_format")
    if isinstance(layout, bytes) and (layout.startswith(b"NC") or layout == b"CHANNELS_FIRST"):
        return f"{node.op} in the layout {layout.decode(errors='replace')} is not converted"
    return None


class Recipes:
    def __init__(self, shapes: Shapes, known: KnownValues) -> None:
        self.shapes, self._known = shapes, known

    def of(self, node: Node) -> Recipe | None:
        """None if the op is not known to work in both layouts, or a rank or an axis is unknown."""
        if is_channels_first(node):
            return None if node.has_custom_gradient else self._formatted(node)
        if node.op not in _RULES or node.is_protected:
            return None
        main = node.inputs[1] if node.op == "Split" else node.inputs[0]
        rank = self.shapes[node.output if _is_pointwise(node.op) else main].shape.rank or 0
        has_refs = any(value.is_ref for value in node.inputs)
        return _RULES[node.op](self, node, rank) if rank > 2 and not has_refs else None

    def axes(self, node: Node, operand: int, rank: int) -> list[int] | None:
        array = self.array(node, operand)
        return None if array is None else [axis % rank for axis in array.ravel().tolist()]

    def array(self, node: Node, operand: int) -> np.ndarray | None:
        return self._known.array(node.inputs[operand])

    def _formatted(self, node: Node) -> Recipe | None:
        images, per_axis, gives_image = IMAGE_OPERANDS[node.op]
        attrs = {"data_format": _FORMATS[node.attrs["data_format"]]}
        rank = len(attrs["data_format"])
        if node.op.startswith("BiasAdd"):
            rank = self.shapes[node.inputs[0]].shape.rank or 0
            if rank < 3:
                return Recipe(rank, (), (), attrs=attrs) if rank else None
        lengths = [self.shapes[node.inputs[index]].shape.num_elements() for index in per_axis]
        if node.op == "Conv2DBackpropInput" and lengths != [rank]:
            if lengths != [2]:  # It may be given the sizes of the image alone.
                return None
            per_axis = ()
        order, changed = to_last(rank), dict[str, Any](attrs)
        for name in node.attrs.keys() & _PER_AXIS_ATTRS:
            changed[name] = tuple(permuted(node.attrs[name], order))
        if amounts := node.attrs.get("explicit_paddings"):
            changed["explicit_paddings"] = tuple(amounts[2 * a + i] for a in order for i in (0, 1))
        return Recipe(rank, images, [to_first(rank)] * gives_image, per_axis, attrs=changed)


Rule = Callable[[Recipes, Node, int], Recipe | None]
_RULES = RulesByOp[Rule]()


def _is_pointwise(op: str) -> bool:
    return traits.is_elementwise(op) or op == "ClipByValue"


def _moved(axes: Sequence[int], rank: int) -> list[int]:
    return [to_first(rank)[axis] for axis in axes]


def _without(axes: Sequence[int], rank: int) -> Order:
    """The order of a result from which ``axes`` are gone."""
    twin = [axis for axis in to_last(rank) if axis not in axes]
    return tuple(twin.index(axis) for axis in sorted(twin))


@_RULES.enter(*traits.UNARY_ELEMENTWISE, *traits.BROADCASTING, *traits.SAME_SHAPE_ELEMENTWISE)
@_RULES.enter("ClipByValue")
def _pointwise(recipes: Recipes, node: Node, rank: int) -> Recipe | None:
    ranks = [recipes.shapes[value].shape.rank for value in node.inputs]
    if None in ranks:
        return None
    return Recipe(rank, [index for index, own in enumerate(ranks) if own], [to_first(rank)])


@_RULES.enter(*traits.NUMERIC_CHECKS, "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars")
def _first_operand(recipes: Recipes, node: Node, rank: int) -> Recipe:
    return Recipe(rank, [0], [to_first(rank)])


@_RULES.enter("EnsureShape")
def _ensure_shape(recipes: Recipes, node: Node, rank: int) -> Recipe:
    shape = permuted_shape(node.attrs["shape"], to_last(rank))
    return Recipe(rank, [0], [to_first(rank)], attrs={"shape": shape})


@_RULES.enter(*traits.PADS, "Tile", "Slice")
def _per_axis(recipes: Recipes, node: Node, rank: int) -> Recipe:
    return Recipe(rank, [0], [to_first(rank)], [1, 2] if node.op == "Slice" else [1])


@_RULES.enter("Shape")
def _shape(recipes: Recipes, node: Node, rank: int) -> Recipe:
    return Recipe(rank, [0], [to_first(rank)])


@_RULES.enter(*ALONG_AXES)
def _along_axes(recipes: Recipes, node: Node, rank: int) -> Recipe | None:
    data, operand = ALONG_AXES[node.op]
    slots = range(len(node.inputs))
    axes = recipes.axes(node, operand, rank)
    if axes is None:
        return None
    keep = node.attrs.get("keep_dims", node.op not in traits.ARG_REDUCTIONS)
    order = to_first(rank) if keep else _without(axes, rank)
    takes_several = node.op in traits.REDUCTIONS or node.op == "ReverseV2"
    moved = sorted(_moved(axes, rank)) if takes_several else _moved(axes, rank)[0]
    return Recipe(rank, slots[data], [order] * len(node.outputs), constants={slots[operand]: moved})


@_RULES.enter("Squeeze")
def _squeeze(recipes: Recipes, node: Node, rank: int) -> Recipe | None:
    axes = [axis % rank for axis in node.attrs["squeeze_dims"]]
    attrs = {"squeeze_dims": tuple(sorted(_moved(axes, rank)))}
    return Recipe(rank, [0], [_without(axes, rank)], attrs=attrs) if axes else None


@_RULES.enter("ExpandDims")
def _expand(recipes: Recipes, node: Node, rank: int) -> Recipe | None:
    axes = recipes.axes(node, 1, rank + 1)
    if axes is None or axes[0] < 2:
        return None
    return Recipe(rank, [0], [to_first(rank + 1)], constants={1: axes[0] - 1})


@_RULES.enter("StridedSlice")
def _strided_slice(recipes: Recipes, node: Node, rank: int) -> Recipe | None:
    parts = subscripts(node, recipes.shapes)
    if parts is None or node.attrs["new_axis_mask"]:
        return None
    dropped = [axis for axis, part in enumerate(parts) if part.is_index]
    parts = permuted(parts, to_last(rank))
    slices = [part.part for part in parts if part.part is not None]
    if len(slices) < rank:
        return None
    begin = [piece.start or 0 for piece in slices]
    end = [
        b + 1 if p.is_index else s.stop or 0 for b, p, s in zip(begin, parts, slices, strict=True)
    ]
    flags = {
        "begin_mask": [piece.start is None for piece in slices],
        "end_mask": [s.stop is None and not p.is_index for p, s in zip(parts, slices, strict=True)],
        "shrink_axis_mask": [part.is_index for part in parts],
        "ellipsis_mask": [],
    }
    attrs = {name: sum(flag << bit for bit, flag in enumerate(on)) for name, on in flags.items()}
    constants = {1: begin, 2: end, 3: [piece.step for piece in slices]}
    return Recipe(rank, [0], [_without(dropped, rank)], constants=constants, attrs=attrs)


@_RULES.enter("SpaceToBatchND", "BatchToSpaceND")
def _blocks(recipes: Recipes, node: Node, rank: int) -> Recipe | None:
    """Dilated convolutions count the channels as an axis with blocks of one."""
    blocks, amounts = recipes.array(node, 1), recipes.array(node, 2)
    if blocks is None or len(blocks) != rank - 1 or blocks[0] != 1:
        return None
    if amounts is None:
        return Recipe(rank, [0], [to_first(rank)], [1, 2], skips_batch=True)
    constants = {1: blocks[1:], 2: amounts[1:]}
    return None if amounts[0].any() else Recipe(rank, [0], [to_first(rank)], constants=constants)
