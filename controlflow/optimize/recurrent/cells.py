"""Recognising a recurrent cell by its dataflow.

LSTM:  c' = f * c + i * g    h' = o * tanh(c')    g = tanh(x @ W + h @ R + b)
GRU:   h' = z * h + (1 - z) * n                   n = tanh(x @ W + b + r * (h @ R + b'))
                                                  or  tanh(x @ W + b + (r * h) @ R)
RNN:   h' = tanh(x @ W + h @ R + b)

The gates i, f, o, z and r are each ``sigmoid(x @ W + h @ R + b)``, with weights of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from controlflow.optimize.recurrent.gates import RESET, Block, Gate, NoCellError, TermReader, Terms
from controlflow.optimize.recurrent.masks import Mask, carried, mask_of
from controlflow.optimize.recurrent.pattern import CellPattern
from controlflow.optimize.region_pass import is_plain
from controlflow.optimize.step_work import StepWork
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Function, Node, Value
from tfx_passes.ir.core import PARAM
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op

Kind = Literal["LSTM", "GRU", "RNN"]


def _op(ops: Any, *operands: Op | str, name: str | None = None) -> Op:
    return Op(ops, *operands, name=name, where=is_plain)


def _is_one(node: Node) -> bool:
    constant = node.output.constant()
    return bool(constant and constant.shape == () and constant.numpy() == 1)


_LSTM = CellPattern(["Sigmoid"], ["Tanh"], where=is_plain)
_H, _Z, _N = Op(PARAM, name="h"), _op("Sigmoid", name="z"), _op("Tanh", name="n")
_REST = _op("Sub", Op("Const", where=_is_one), _Z)
# Each with the sign that makes z the share of the old state.
_GRUS = [
    (_op(traits.ADDS, _op("Mul", _Z, _H), _op("Mul", _REST, _N)), 1),
    (_op(traits.ADDS, _N, _op("Mul", _Z, _op("Sub", _H, _N))), 1),
    (_op(traits.ADDS, _op("Mul", _REST, _H), _op("Mul", _Z, _N)), -1),
]


class Ending(NamedTuple):
    """The node that computes what looks like some cell's h'."""

    kind: Kind
    node: Node


@dataclass(frozen=True)
class Cell:
    kind: Kind
    states: list[Value]  # The body's parameters: h, and for an LSTM c.
    new_states: list[Value]  # Before any mask.
    inputs: list[Value]
    gates: list[Gate]  # i, f, g, o; or z, r, n; or the only one.
    mask: Mask | None
    # For a GRU whose r multiplies the product, b'.
    reset_biases: Sequence[Block] | None = None

    def with_weights(self, change: Callable[[Any], Any]) -> "Cell":
        """The same cell, with ``change`` applied to the invariant behind each block."""

        def changed(blocks: Sequence[Block]) -> list[Block]:
            return [block._replace(whole=change(block.whole)) for block in blocks]

        gates = [Gate(changed(g.weights), changed(g.biases), g.sign) for g in self.gates]
        reset_biases = self.reset_biases and changed(self.reset_biases)
        return replace(self, gates=gates, reset_biases=reset_biases)


def endings(body: Function) -> list[Ending]:
    handed_on = set(carried(body).values())
    found = []
    for node in body.nodes:
        if _LSTM.new_c(node):
            found.append(Ending("LSTM", node))
        elif any(pattern.match(node) for pattern, _ in _GRUS):
            found.append(Ending("GRU", node))
        elif node.op == "Tanh" and is_plain(node) and node.output in handed_on:
            found.append(Ending("RNN", node))
    return found


class Matcher:
    """Its methods raise ``NoCellError``."""

    def __init__(self, work: StepWork, shapes: Shapes) -> None:
        self._work, self._shapes, self._reader = work, shapes, TermReader(work, shapes)
        self._carried = carried(work.loop.body)
        self._sums: list[Value] = []

    def match(self, ending: Ending) -> Cell:
        new_h, self._sums = ending.node.output, []
        if new_h not in self._carried.values():
            raise NoCellError("its state is changed before the next step")
        if new_h.dtype is not tf.float32:
            raise NoCellError(f"it computes in {new_h.dtype.name}, not float32")
        if ending.kind == "RNN":
            return self._cell("RNN", [self._terms(new_h)], new_h)
        return self._lstm(new_h) if ending.kind == "LSTM" else self._gru(new_h)

    def _lstm(self, new_h: Value) -> Cell:
        step = _LSTM.step(new_h.node)
        if step is None:
            raise NoCellError("its gates are not sigmoid, sigmoid, tanh and sigmoid")
        if self._carried[step.c] is not step.new_c:
            raise NoCellError("its state is changed before the next step")
        return self._cell("LSTM", list(map(self._terms, step.gates)), new_h, step.c)

    def _gru(self, new_h: Value) -> Cell:
        names, sign = next((m, sign) for form, sign in _GRUS if (m := form.match(new_h.node)))
        h, n, inner = names["h"], self._terms(names["n"]), None
        resets = n.gated or [value.node for value in n.weights if RESET.match(value.node)]
        reset = RESET.match(resets[0]) if len(resets) == 1 else None
        if reset is None or h in n.weights:
            raise NoCellError("no reset gate stands between its state and the new one")
        if n.gated:
            inner, n.gated = self._reader.terms(reset["kept"], self._reader.width(h)), []
            if inner.gated or inner.weights.keys() != {h}:
                raise NoCellError("its reset gate acts on more than its state")
            n.weights[h] = inner.weights[h]
        elif reset["kept"].source() is h:
            n.weights[h] = n.weights.pop(resets[0].output)
        cell = self._cell("GRU", [self._terms(names["z"]), self._terms(reset["reset"]), n], new_h)
        if cell.states != [h]:
            raise NoCellError("it mixes two states")
        z, *others = cell.gates
        gates = [z._replace(sign=sign), *others]
        return replace(cell, gates=gates, reset_biases=inner.biases if inner else None)

    def _terms(self, activated: Value) -> Terms:
        self._sums.append(total := activated.node.inputs[0].source())
        return self._reader.terms(total, self._reader.width(activated))

    def _cell(self, kind: Kind, terms: list[Terms], new_h: Value, *further: Value) -> Cell:
        for node in (node for each in terms for node in each.gated):
            raise NoCellError(f"a gate takes {node.name!r}, which is neither a product nor a bias")
        operands = list(terms[0].weights)
        if any(each.weights.keys() != set(operands) for each in terms):
            raise NoCellError("its gates do not all see the same inputs")
        states = [value for value in operands if self._carried.get(value) is new_h]
        inputs = [value for value in operands if value not in states]
        if len(states) != 1 or not inputs or not all(map(self._is_known_ahead, inputs)):
            raise NoCellError("its input depends on an earlier step, or is not read in order")
        gates = [Gate([each.weights[v] for v in inputs + states], each.biases) for each in terms]
        states += further
        if len({self._reader.width(value) for value in (*states, *self._sums)}) > 1:
            raise NoCellError("its gates and its state differ in width")
        new_states = [self._carried[state] for state in states]
        mask = mask_of(states, new_states, self._work, self._shapes)
        self._require_private(set(mask.choices if mask else new_states))
        return Cell(kind, states, new_states, inputs, gates, mask)

    def _is_known_ahead(self, value: Value) -> bool:
        return value in self._work.batched or value in self._work.uniform

    def _require_private(self, results: set[Value]) -> None:
        """If the loop needs the gates themselves, as for its gradient, fusing only adds work."""
        pending, seen = [*self._sums], set(self._sums)
        while pending:
            for user in pending.pop().users:
                if user is self._work.loop.body.exit:
                    raise NoCellError("the loop also uses or records its gates")
                fresh = set(user.outputs) - seen - results
                seen |= fresh
                pending += fresh
