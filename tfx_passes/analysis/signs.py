"""Whether a model's results depend on the signs of singular vectors or eigenvectors.

Kernels differ in those signs. They cancel in ``abs(u)``, and in a product such as ``u @ vᵀ``.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits

_IGNORE_SIGNS = traits.SHAPE_QUERIES | {"Abs", "Square"}
_DIAGONALS = ("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")


class _Signs(NamedTuple):
    """Each entry along ``axis`` has an unknown sign: that of one vector of those in ``slices``."""

    axis: int = -1
    slices: tuple[object, ...] = ()


_OF_ALL_VECTORS = _Signs(slices=("determinant",))  # The product of their signs.


def signs_cancel(vectors: Sequence[Value]) -> bool:
    signed, function = dict.fromkeys(vectors, _Signs()), vectors[0].node.function
    for node in [*function.sorted_nodes(), function.exit]:
        operands = [signed.get(value) for value in node.inputs]
        if not any(operands) or node.op in _IGNORE_SIGNS or _sums_over_pairs(node, operands):
            continue
        signs = _signs_of_result(node, operands)
        if signs is None:
            return False
        signed[node.output] = signs
    return True


def _summed_axes(product: Node) -> tuple[int, int]:
    left, right = (product.attrs[flag] for flag in traits.MATRIX_PRODUCTS[product.op])
    return -2 if left else -1, -1 if right else -2


def _sums_over_pairs(node: Node, operands: list[_Signs | None]) -> bool:
    if node.op not in traits.MATRIX_PRODUCTS:
        return node.op == "Mul" and operands == [_OF_ALL_VECTORS] * 2
    left, right = operands
    if not left or not right:
        return False
    return left.slices == right.slices and (left.axis, right.axis) == _summed_axes(node)


def _signs_of_result(node: Node, operands: list[_Signs | None]) -> _Signs | None:
    (side, signs), *others = [(n, signs) for n, signs in enumerate(operands) if signs]
    if others:
        return None
    if node.op == "MatrixDeterminant" and not signs.slices:
        return _OF_ALL_VECTORS
    if node.op in ("Identity", "Mul", "Neg") or (node.op == "RealDiv" and side == 0):
        return signs
    numbers, rank = _settings(node), node.inputs[side].shape.rank
    if node.op == "Transpose" and rank and numbers == [[*range(rank - 2), rank - 1, rank - 2]]:
        return signs._replace(axis=-3 - signs.axis)
    if node.op == "StridedSlice" and rank and None not in numbers:
        masks = {name: bits for name, bits in node.attrs.items() if name.endswith("_mask")}
        if not masks["new_axis_mask"] and not masks["shrink_axis_mask"]:
            return signs._replace(slices=(*signs.slices, signs.axis, rank, numbers, masks))
    if node.op in traits.MATRIX_PRODUCTS:
        if signs.axis != _summed_axes(node)[side]:
            return signs._replace(axis=(-2, -1)[side])
        if _is_diagonal(node.inputs[1 - side].source().node):
            return signs._replace(axis=(-1, -2)[side])
    return None


def _is_diagonal(node: Node) -> bool:
    """As ``tf.linalg.diag`` makes it: square, on the main diagonal, and with zeros elsewhere."""
    return node.op in _DIAGONALS and _settings(node) in ([], [0, -1, -1, 0])


def _settings(node: Node) -> list[object]:
    """The operands after the first; None for one that is no small constant."""
    constants = (value.constant() for value in node.inputs[1:])
    return [each.numpy().tolist() if each and each.is_small else None for each in constants]
