"""The graph of a file, before it becomes bytes, and the translation of IR functions into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfx_passes.errors import RefusedError
from tfx_passes.ir import Call, Function, Module, Node, Signature, Tensor, Value, region_of
from tfx_passes.ir.core import Spec
from tfx_passes.ops.grids import Grid
from tfx_passes.ops.traits import FUSED_CELL
from tfx_passes.passes.quantization.rounding import RoundedTensor
from tfx_passes.rewriting.patterns import Op

# It takes the block, the node and the operands' wires, and gives a wire for each result.
Emitter = Callable[..., Any]
_F = TypeVar("_F", bound=Emitter)
_ALIASES = ("Identity", "IdentityN", "PlaceholderWithDefault", "StopGradient")
_MISSING = "%missing"  # For a node without an emitter, which a fusion has to make needless.


@dataclass(eq=False)
class Wire:
    """A tensor of the file."""

    dtype: tf.DType
    shape: tf.TensorShape = field(default_factory=lambda: tf.TensorShape(None))
    name: str = ""
    constant: Tensor | None = None
    # The constant is stored as if it had this shape, and then its axes in this order.
    turn: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    grid: Grid | None = None  # What its integers stand for.
    steps: np.ndarray | None = None  # The same for integer weights, in a shape that broadcasts.
    integers: Wire | None = None  # The same tensor in eight bits, if the file has that.

    @classmethod
    def of(cls, value: Any, dtype: tf.DType | None = None) -> Wire:
        tensor = value if isinstance(value, Tensor) else Tensor.of(value, dtype)
        return cls(tensor.dtype, tf.TensorShape(tensor.shape), constant=tensor)

    def array(self) -> np.ndarray:
        assert self.constant is not None
        return self._laid_out(self.constant.numpy())

    def _laid_out(self, array: np.ndarray) -> np.ndarray:
        if self.turn:
            array = array.reshape(self.turn[0]).transpose(self.turn[1])
        return array.reshape(self.shape.as_list())

    def numbers(self) -> list[Any]:
        return self.array().ravel().tolist()

    def rearranged(self, order: Sequence[int] | None, shape: Sequence[int] | None = None) -> Wire:
        """A constant, transposed and then reshaped. No value is read until the file is written."""
        assert self.constant is not None and self.turn is None
        dims = [self.shape[axis] for axis in order or ()] if shape is None else shape
        turn = (tuple(self.shape), tuple(order)) if order else None
        return Wire(self.dtype, tf.TensorShape(dims), self.name, self.constant, turn)

    @property
    def is_rounded(self) -> bool:
        return isinstance(self.constant, RoundedTensor)

    def as_stored(self) -> Wire:
        """The int8 weights of a constant that ``is_rounded``."""
        assert isinstance(self.constant, RoundedTensor)
        rounded = self.constant.rounded
        steps = self._laid_out(np.broadcast_to(rounded.scales, rounded.integers.shape))
        for axis in range(steps.ndim):
            if (steps == (first := steps.take([0], axis))).all():
                steps = first
        integers = Tensor.of(self._laid_out(rounded.integers))
        return Wire(tf.int8, self.shape, self.name, integers, steps=steps)

    def content(self) -> object:
        """Equal for constants whose bytes in the file are the same."""
        assert self.constant is not None
        return self.constant.digest, self.turn


@dataclass(eq=False)
class Step:
    """An op of the file. ``options`` may hold the blocks of a loop or branch."""

    op: str
    inputs: list[Wire | None]  # None is an optional input that is left out.
    outputs: list[Wire]
    options: dict[str, Any]

    def blocks(self) -> list[Block]:
        return [option for option in self.options.values() if isinstance(option, Block)]

    def reads(self) -> Iterator[Wire]:
        yield from filter(None, self.inputs)
        for block in self.blocks():
            yield from block.outputs
            for step in block.steps:
                yield from step.reads()


class Int8Spelling(NamedTuple):
    """How a kind of file goes between floats and int8."""

    to_integers: Callable[[Block, Wire, Grid], Wire]
    to_floats: Callable[[Block, Wire], Wire]  # Of a wire with a grid, or with steps.


class Emitters:
    """How one kind of file spells TensorFlow's ops."""

    int8: Int8Spelling

    def __init__(self, index_dtype: tf.DType, copy: Callable[[Block, Wire], Wire]) -> None:
        self.index_dtype, self.copy = index_dtype, copy
        self.by_op: dict[str, Emitter] = {}
        self.fusions: dict[str, list[tuple[Op, Emitter]]] = defaultdict(list)

    def emits(self, ops: str | Iterable[str]) -> Callable[[_F], _F]:
        def enter(emitter: _F) -> _F:
            self.by_op.update(dict.fromkeys(ops.split() if isinstance(ops, str) else ops, emitter))
            return emitter

        return enter

    def fuses(self, *patterns: Op) -> Callable[[_F], _F]:
        """The emitter gets the pattern's names as keywords, and returns None to pass."""

        def enter(emitter: _F) -> _F:
            for pattern in patterns:
                for op in pattern.ops or ():
                    self.fusions[op].append((pattern, emitter))
            return emitter

        return enter


class Block:
    """A list of steps with inputs and outputs: a signature, or a part of a loop or branch."""

    def __init__(self, emitters: Emitters, module: Module, shared: dict[str, Any]) -> None:
        self.emitters, self.module = emitters, module
        self.shared = shared  # What the emitters keep for the whole file.
        self.inputs: list[Wire] = []
        self.steps: list[Step] = []
        self.outputs: list[Wire] = []
        self.wires: dict[Value, Wire] = {}  # Of the function whose node is being emitted.

    def inner(self, inputs: Iterable[Spec] = ()) -> Block:
        block = Block(self.emitters, self.module, self.shared)
        block.inputs = [Wire(dtype.base_dtype, shape, "input") for dtype, shape in inputs]
        return block

    def add(
        self,
        op: str,
        *inputs: Any,
        dtype: tf.DType | None = None,
        shape: Any = None,
        **options: Any,
    ) -> Wire:
        """A step with one result, by default of its first input's type."""
        spec = (dtype or inputs[0].dtype, tf.TensorShape(shape))
        return self.add_many(op, inputs, [spec], **options)[0]

    def add_many(
        self, op: str, inputs: Iterable[Any], specs: Iterable[Spec], **options: Any
    ) -> list[Wire]:
        """Numbers and lists of numbers among the inputs are constant indices."""
        wires = [
            x if x is None or isinstance(x, Wire) else Wire.of(x, self.emitters.index_dtype)
            for x in inputs
        ]
        self.steps.append(Step(op, wires, [Wire(*spec) for spec in specs], options))
        return self.steps[-1].outputs

    def inline(self, function: Function, arguments: Sequence[Wire]) -> list[Wire]:
        pairs = zip(function.params, arguments, strict=True)
        return self.compute(function.results, {v: self._standing_for(v, w) for v, w in pairs})

    def compute(self, values: Sequence[Value], wires: dict[Value, Wire]) -> list[Wire]:
        """Add the steps for ``values``, given the ``wires`` of some that they follow from."""
        needed, pending = set(), list(values)
        while pending:
            value = pending.pop()
            if value not in wires and value.node not in needed:
                needed.add(value.node)
                pending += value.node.inputs
        for node in values[0].node.function.sorted_nodes() if needed else ():
            if node in needed:
                for value, wire in zip(node.outputs, self._emit(node, wires), strict=True):
                    wires.setdefault(value, self._standing_for(value, wire))
        return [wires[value] for value in values]

    def _standing_for(self, value: Value, wire: Wire) -> Wire:
        """``wire``, or a copy that has what is known of the value's shape."""
        if value.dtype is tf.variant:  # The wire has a list's elements, or one of them.
            return wire
        if wire.name and not (wire.constant or wire.shape.is_subtype_of(value.shape)):
            if not wire.shape.is_compatible_with(value.shape):
                return wire
            wire = self.emitters.copy(self, wire)
        if not wire.name:
            wire.name = value.node.name
            if not wire.constant:
                wire.shape = value.shape if value.shape.rank is not None else wire.shape
        return wire

    def _emit(self, node: Node, wires: dict[Value, Wire]) -> list[Wire]:
        operands, self.wires = [wires[value] for value in node.inputs], wires
        if node.op == "Const":
            return [Wire.of(node.attrs["value"])]
        if node.op in _ALIASES:
            return operands
        if isinstance(call := region_of(node), Call):
            if FUSED_CELL in node.attrs and FUSED_CELL in self.emitters.by_op:
                return self.emitters.by_op[FUSED_CELL](self, node, *operands)
            return self.inline(call.callee, operands)
        for pattern, fusion in self.emitters.fusions.get(node.op, ()):
            if (names := pattern.match(node)) is not None:
                named = {name: wires[value] for name, value in names.items()}
                if fused := fusion(self, node, **named):
                    return [fused]
        if emitter := self.emitters.by_op.get(node.op):
            results = emitter(self, node, *operands)
            return [results] if isinstance(results, Wire) else list(results)
        return self.add_many(_MISSING, operands, [v.spec for v in node.outputs], node=node)

    def finish(self, outputs: Sequence[Wire], may_hand_on: bool = False) -> Block:
        """Give each output a step of its own, and drop the steps that none needs.

        With ``may_hand_on``, an output may be the input at the same position.
        """
        free = {wire for step in self.steps for wire in step.outputs}
        for slot, wire in enumerate(outputs):
            if wire not in free and not (may_hand_on and wire is self.inputs[slot]):
                original, wire = wire, self.emitters.copy(self, wire)
                wire.name, wire.shape, wire.grid = original.name, original.shape, original.grid
            free.discard(wire)
            self.outputs.append(wire)
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if needed.isdisjoint(step.outputs):
                continue
            if step.op == _MISSING:
                node = step.options["node"]
                raise RefusedError(
                    f"{node.op} node {node.name!r} cannot be written to this kind of file; "
                    "replace it in the model"
                )
            needed.update(step.reads())
            kept.append(step)
        self.steps = []
        floats: dict[object, Wire] = {}
        for step in reversed(kept):
            for slot, weights in enumerate(step.inputs):
                if weights and weights.is_rounded:
                    key = weights.content(), tuple(weights.shape)
                    if key not in floats:
                        floats[key] = self.emitters.int8.to_floats(self, weights.as_stored())
                    step.inputs[slot] = floats[key]
            self.steps.append(step)
        return self

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for block in step.blocks():
                yield from block.all_steps()

    def signature(self, signature: Signature) -> Block:
        """An inner block whose inputs and outputs have the signature's names, in its order."""
        block = self.inner(value.spec for value in signature.inputs.values())
        fed, int8 = {}, self.emitters.int8
        for (key, value), wire in zip(signature.inputs.items(), block.inputs, strict=True):
            wire.name, wire.grid = key, signature.input_grids.get(key)
            if wire.grid:
                wire.dtype = tf.int8
            fed[value] = int8.to_floats(block, wire) if wire.grid else wire
        outputs = self.module.outputs_of(signature)
        results = dict(zip(outputs, block.compute(list(outputs.values()), fed), strict=True))
        for key, grid in signature.output_grids.items():
            results[key] = int8.to_integers(block, results[key], grid)
        block.finish(list(results.values()))
        for key, wire in zip(outputs, block.outputs, strict=True):
            wire.name = key
        return block
