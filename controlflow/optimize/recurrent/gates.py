"""What goes into a gate of a recurrent cell: a sum of biases and of products with weights.

However the cell joins and cuts its matrices, each term comes down to a block of some invariant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from controlflow.optimize.merge_slices import constant_cut
from controlflow.optimize.region_pass import is_plain
from controlflow.optimize.step_work import StepWork
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.speculation import integers
from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op

# Of one gate. A sum that uses its parts repeatedly has exponentially many terms.
_MOST_NODES = 64
RESET = Op("Mul", Op("Sigmoid", name="reset", where=is_plain), "kept", where=is_plain)


class NoCellError(Exception):
    """Says why something that ends as a cell does is none that can be fused."""


class Block(NamedTuple):
    """Part of an invariant: a matrix, or a bias if it has no ``rows``."""

    whole: Any  # A value; in a rule, its tensor.
    columns: range
    rows: range | None = None
    is_transposed: bool = False


@dataclass
class Terms:
    weights: dict[Value, Block] = field(default_factory=dict)  # By the operand that they multiply.
    biases: list[Block] = field(default_factory=list)
    gated: list[Node] = field(default_factory=list)  # They match ``RESET``, as in a GRU.


class Gate(NamedTuple):
    """Its blocks of weights from top to bottom, the state's being the last; and its biases."""

    weights: Sequence[Block]
    biases: Sequence[Block]
    sign: int = 1


def joined(gates: Sequence[Gate]) -> tuple[tf.Tensor, tf.Tensor]:
    """One matrix and one bias, with the gates side by side."""
    matrices, biases = [], []
    for gate in gates:
        matrix = tf.concat([_part(block) for block in gate.weights], 0)
        bias = total_of(gate.biases, len(gate.weights[0].columns))
        matrices.append(matrix if gate.sign > 0 else -matrix)
        biases.append(bias if gate.sign > 0 else -bias)
    return tf.concat(matrices, 1), tf.concat(biases, 0)


def total_of(biases: Sequence[Block], units: int) -> tf.Tensor:
    return sum(map(_part, biases), tf.zeros([units]))


def _part(block: Block) -> tf.Tensor:
    whole, columns = block.whole, slice(block.columns.start, block.columns.stop)
    if block.rows is None:
        flat = tf.reshape(whole, [-1])
        return flat if flat.shape == [1] else flat[columns]
    whole = tf.transpose(whole) if block.is_transposed else whole
    return whole[block.rows.start : block.rows.stop, columns]


class TermReader:
    def __init__(self, work: StepWork, shapes: Shapes) -> None:
        self._work, self._shapes = work, shapes
        self._visited = 0

    def terms(self, total: Value, units: int) -> Terms:
        terms, self._visited = Terms(), 0
        self._collect(total, units, range(units), terms)
        return terms

    def width(self, value: Value) -> int:
        dims = self._shapes[value].dims
        if dims is None or len(dims) != 2 or not isinstance(dims[1], int) or not dims[1]:
            raise NoCellError(f"{value.node.name!r} is not a matrix with a fixed number of columns")
        return dims[1]

    def _collect(self, value: Value, width: int, columns: range, terms: Terms) -> None:
        """Add the terms of some ``columns`` of ``value``, which is broadcast to ``width``."""
        value = value.source()
        node, dims = value.node, self._shapes[value].dims
        if value in self._work.uniform and dims in ((), (1,), (1, 1), (width,), (1, width)):
            terms.biases.append(Block(value, columns))
            return
        self._visited += 1
        if not is_plain(node) or self.width(value) != width or self._visited > _MOST_NODES:
            raise NoCellError(f"{node.name!r} is not a plain part of a gate")
        if node.op in traits.SUMS:
            for operand in node.inputs:
                self._collect(operand, width, columns, terms)
        elif cut := self._cut(value):
            whole, start = cut
            shifted = range(start + columns.start, start + columns.stop)
            self._collect(whole, self.width(whole), shifted, terms)
        elif node.op == "MatMul" and not node.attrs["transpose_a"]:
            self._collect_product(node, columns, terms)
        elif len(columns) == width and RESET.match(node):
            terms.gated.append(node)
        else:
            raise NoCellError(f"a gate takes {node.name!r}, which is neither a product nor a bias")

    def _cut(self, value: Value) -> tuple[Value, int] | None:
        """The matrix of which ``value`` is some columns, and the first of them."""
        node = value.node
        if node.op == "StridedSlice" and (cut := constant_cut(node, self._shapes)) and cut[0] == 1:
            return node.inputs[0], cut[1].start
        if node.op not in traits.SPLITS:
            return None
        whole, axis = node.inputs[::-1] if node.op == "Split" else node.inputs[::2]
        start = sum(map(self.width, node.outputs[: value.index]))
        return (whole, start) if integers(self._shapes[axis]) in ((1,), (-1,)) else None

    def _collect_product(self, node: Node, columns: range, terms: Terms) -> None:
        left, weights = node.inputs[0].source(), node.inputs[1]
        if weights not in self._work.uniform:
            raise NoCellError(f"the weights of {node.name!r} may change from step to step")
        is_concat = left.node.op == "ConcatV2" and is_plain(left.node)
        parts = [value.source() for value in left.node.inputs if is_concat]
        is_joined = parts and integers(self._shapes[parts[-1]]) in ((1,), (-1,))
        start = 0
        for part in parts[:-1] if is_joined else [left]:
            if part in terms.weights:
                raise NoCellError(f"a gate multiplies {part.node.name!r} twice")
            rows = range(start, start := start + self.width(part))
            terms.weights[part] = Block(weights, columns, rows, node.attrs["transpose_b"])
