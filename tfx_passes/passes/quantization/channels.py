"""Which operands of which ops are weights, and along which axes their channels lie."""

import itertools
import operator
from collections.abc import Iterator

from tfx_passes.ir import Node, Value
from tfx_passes.ir.regions import CALL_OPS
from tfx_passes.ops import traits
from tfx_passes.ops.einsum import terms
from tfx_passes.ops.operands import REARRANGED_OPERANDS, ROW_LOOKUPS

# The axes that tell one channel from another; negative ones count from the end. None if unknown.
Axes = tuple[int, ...] | None

_ROWS, _COLUMNS = (0,), (-1,)
# The weight's operand, and its channels.
_FIXED: dict[str, tuple[int, Axes]] = {
    **dict.fromkeys(("Conv", *traits.DENSE_CONVOLUTIONS), (1, _COLUMNS)),
    **dict.fromkeys(traits.TRANSPOSED_CONVOLUTIONS, (1, (-2,))),
    "DepthwiseConv2dNative": (1, (-2, -1)),
    "DepthwiseConv2dNativeBackpropInput": (1, (-2,)),
    **dict.fromkeys(("BlockLSTM", "BlockLSTMV2"), (4, _COLUMNS)),
    "LSTMBlockCell": (3, _COLUMNS),
}
_PRODUCTS = traits.MATRIX_PRODUCTS | {"SparseMatMul": traits.MATRIX_PRODUCTS["MatMul"]}
_SAME_PLACES = traits.COPIES | traits.IDENTITIES | {"Cast", "Conj", "ReadVariableOp"}


def weight_operands(node: Node) -> Iterator[tuple[Value, Axes]]:
    """The operands that are weights if they are constant. One may have several choices of axes."""
    op, operands = node.op, node.inputs
    if op in _FIXED:
        yield operands[_FIXED[op][0]], _FIXED[op][1]
    elif op in _PRODUCTS:
        first, second = (node.attrs[name] for name in _PRODUCTS[op])
        yield operands[0], (*_batch_axes(operands[0]), -1 if first else -2)
        yield operands[1], (*_batch_axes(operands[1]), -2 if second else -1)
    elif op in CALL_OPS and traits.FUSED_CELL in node.attrs:
        yield from ((weight, (1,)) for weight in operands[1:3])
    elif op == "Einsum":
        yield from _einsum_operands(node)
    elif op in ROW_LOOKUPS:
        yield from ((operands[0], axes) for axes in (_ROWS, _COLUMNS))
    elif op == "GRUBlockCell":
        yield from ((weight, _COLUMNS) for weight in operands[2:4])
    elif op == "SparseTensorDenseMatMul":
        yield operands[3], _ROWS if node.attrs["adjoint_b"] else _COLUMNS


def _batch_axes(matrices: Value) -> range:
    return range((matrices.shape.rank or 2) - 2)


def _einsum_operands(node: Node) -> Iterator[tuple[Value, Axes]]:
    own_terms, result = terms(node.attrs["equation"])
    if len(node.inputs) == 2:
        for operand, term in zip(node.inputs, own_terms, strict=False):
            front, _, back = term.partition("...")
            labels = [*enumerate(front), *enumerate(back, -len(back))]
            yield operand, tuple(axis for axis, label in labels if label in result)


def entries_from(value: Value, axes: Axes) -> Iterator[tuple[Value, Axes]]:
    """If ``value`` only rearranges other tensors, those, and where its channels lie in them."""
    node = value.node
    if node.op in _SAME_PLACES:
        yield node.inputs[value.index], axes
    elif node.op in traits.RESHAPES:
        yield node.inputs[0], _before_reshape(node.inputs[0], value, axes)
    elif node.op == "Transpose":
        order = node.inputs[1].constant()
        if order is None or axes is None:
            yield node.inputs[0], None
        else:
            yield node.inputs[0], tuple(int(order.numpy()[axis]) for axis in axes)
    elif node.op in REARRANGED_OPERANDS:
        for operand in node.inputs[REARRANGED_OPERANDS[node.op]]:
            rank = operand.shape.rank
            yield operand, axes if rank is not None and rank == value.shape.rank else None


def _before_reshape(before: Value, after: Value, axes: Axes) -> Axes:
    """The axes that cover the same part of the flat index."""
    if axes is None or not (before.shape.is_fully_defined() and after.shape.is_fully_defined()):
        return None
    wanted = _spans(after)
    return tuple(
        axis
        for axis, (start, stop) in enumerate(_spans(before))
        if any(max(start, wanted[a][0]) < min(stop, wanted[a][1]) for a in axes)
    )


def _spans(value: Value) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate(value.shape, operator.mul, initial=1)))
