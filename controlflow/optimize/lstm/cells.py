"""The weights and inputs of an LSTM cell.

Each of i, f, g and o is a sum of biases and of products with weights. However the cell joins and
cuts its matrices, each term comes down to a block of some invariant.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import tensorflow as tf

from controlflow.optimize.lstm.pattern import CellPattern
from controlflow.optimize.merge_slices import constant_cut
from controlflow.optimize.region_pass import is_plain
from controlflow.optimize.step_work import StepWork
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.speculation import integers
from tfx_passes.ir import Function, Node, Value
from tfx_passes.ops import traits

_CELL = CellPattern(["Sigmoid"], ["Tanh"], where=is_plain)
_MOST_NODES = 256  # Of one cell. A sum that uses its parts repeatedly has exponentially many terms.


class Block(NamedTuple):
    """Part of an invariant: a matrix, or a bias if it has no ``rows``."""

    whole: Value
    columns: range
    rows: range | None = None
    is_transposed: bool = False


@dataclass
class Gate:
    weights: dict[Value, Block] = field(default_factory=dict)  # By the operand that they multiply.
    biases: list[Block] = field(default_factory=list)


@dataclass
class Cell:
    h_slot: int
    c_slot: int
    inputs: list[Value]
    gates: list[Gate]  # i, f, g, o


class NoCellError(Exception):
    """Says why something that ends as an LSTM does is none that can be fused."""


def endings(body: Function) -> list[Node]:
    """The nodes that compute some h' = sigmoid(o) * tanh(c'), where c' is a sum."""
    return [node for node in body.nodes if _CELL.new_c(node)]


class Matcher:
    def __init__(self, work: StepWork, shapes: Shapes) -> None:
        self._work, self._shapes = work, shapes
        self._body = work.loop.body
        self._visited: list[Node] = []

    def match(self, ending: Node) -> Cell:
        results = [value.source() for value in self._body.results]
        if ending.output not in results or _CELL.new_c(ending) not in results:
            raise NoCellError("its state is masked or changed before the next step")
        step = _CELL.step(ending)
        if step is None or results[self._body.params.index(step.c)] is not step.new_c:
            raise NoCellError("its gates are not sigmoid, sigmoid, tanh and sigmoid")
        new_h, new_c, c, activated = step
        if new_h.dtype is not tf.float32:
            raise NoCellError(f"it computes in {new_h.dtype.name}, not float32")
        sums = [gate.node.inputs[0].source() for gate in activated]
        units = self._width(c)
        self._visited = []
        gates = [Gate() for _ in sums]
        for gate, total in zip(gates, sums, strict=True):
            self._collect(total, units, range(units), gate)
        self._require_private(sums, new_h, new_c)

        operands = list(gates[0].weights)
        if any(gate.weights.keys() != set(operands) for gate in gates):
            raise NoCellError("its gates do not all see the same inputs")
        carried = dict(zip(self._body.params, results, strict=True))
        states = [value for value in operands if carried.get(value) is new_h]
        inputs = [value for value in operands if value not in states]
        if len(states) != 1 or not inputs or not all(map(self._is_known_ahead, inputs)):
            raise NoCellError("its input depends on an earlier step, or is not read in order")
        return Cell(self._body.params.index(states[0]), self._body.params.index(c), inputs, gates)

    def _is_known_ahead(self, value: Value) -> bool:
        return value in self._work.batched or value in self._work.uniform

    def _width(self, value: Value) -> int:
        dims = self._shapes[value].dims
        if dims is None or len(dims) != 2 or not isinstance(dims[1], int) or not dims[1]:
            raise NoCellError(f"{value.node.name!r} is not a matrix with a fixed number of columns")
        return dims[1]

    def _collect(self, value: Value, width: int, columns: range, gate: Gate) -> None:
        """Add the terms of some ``columns`` of ``value``, which is broadcast to ``width``."""
        value = value.source()
        node, dims = value.node, self._shapes[value].dims
        if value in self._work.uniform and dims in ((), (1,), (1, 1), (width,), (1, width)):
            gate.biases.append(Block(value, columns))
            return
        self._visited.append(node)
        if not is_plain(node) or self._width(value) != width or len(self._visited) > _MOST_NODES:
            raise NoCellError(f"{node.name!r} is not a plain part of a gate")
        if node.op in traits.SUMS:
            for operand in node.inputs:
                self._collect(operand, width, columns, gate)
        elif cut := self._cut(value):
            whole, start = cut
            shifted = range(start + columns.start, start + columns.stop)
            self._collect(whole, self._width(whole), shifted, gate)
        elif node.op == "MatMul" and not node.attrs["transpose_a"]:
            self._collect_product(node, columns, gate)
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
        start = sum(map(self._width, node.outputs[: value.index]))
        return (whole, start) if integers(self._shapes[axis]) in ((1,), (-1,)) else None

    def _collect_product(self, node: Node, columns: range, gate: Gate) -> None:
        left, weights = node.inputs[0].source(), node.inputs[1]
        if weights not in self._work.uniform:
            raise NoCellError(f"the weights of {node.name!r} may change from step to step")
        is_concat = left.node.op == "ConcatV2" and is_plain(left.node)
        joined = [value.source() for value in left.node.inputs if is_concat]
        is_joined = joined and integers(self._shapes[joined[-1]]) in ((1,), (-1,))
        start = 0
        for part in joined[:-1] if is_joined else [left]:
            if part in gate.weights:
                raise NoCellError(f"a gate multiplies {part.node.name!r} twice")
            rows = range(start, start := start + self._width(part))
            gate.weights[part] = Block(weights, columns, rows, node.attrs["transpose_b"])

    def _require_private(self, sums: list[Value], new_h: Value, new_c: Value) -> None:
        """If the loop needs the gates themselves, as for its gradient, fusing only adds work."""
        pending, seen = [*sums], set(sums)
        while pending:
            for user in pending.pop().users:
                if user is self._body.exit:
                    raise NoCellError("the loop also uses or records its gates")
                fresh = set(user.outputs) - seen - {new_h, new_c}
                seen |= fresh
                pending += fresh
