"""The ``expose-lstm-to-onnx`` pass."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.recurrent.pattern import CellPattern, Step
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Builder, Cloner, Function, Loop, Node, Value, loops_in
from tfx_passes.ir.clone import deep_clone
from tfx_passes.ir.regions import LOOP_OPS
from tfx_passes.lowerings.padding import zeros_along
from tfx_passes.ops import traits
from tfx_passes.ops.lists import NATIVE_LIST_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import splice

# They are bounded, so finite operands give finite states.
_ACTIVATIONS = ("Sigmoid", "Tanh")
# No sum overflows if the weights are below this and the squares of the operands are finite.
LARGEST_WEIGHT = 1e12
_FALLBACK = "_tfx_fallback"


def _is_as_keras_makes_it(node: Node) -> bool:
    is_transposed = node.attrs.get("transpose_a") or node.attrs.get("transpose_b")
    return not (is_transposed or node.is_protected)


_CELL = CellPattern(_ACTIVATIONS, _ACTIVATIONS, where=_is_as_keras_makes_it)
_PRODUCTS = Op(
    traits.ADDS,
    Op("MatMul", name="of_x", where=_is_as_keras_makes_it),
    Op("MatMul", name="of_h", where=_is_as_keras_makes_it),
    where=_is_as_keras_makes_it,
)


@dataclass(frozen=True)
class ExposeLstmToOnnx(RulePass):
    """Leave a Keras LSTM in the form for which tf2onnx emits ONNX's LSTM op.

        while: w = const; step(read(xs), w)    ->    w = const; while (w): step(read(xs), w)

    That op is many times faster than a loop, but tf2onnx checks neither the order of the gates
    nor which steps the loop takes. So only a loop for which it is right keeps its lists and has
    its weights outside. onnxruntime's op turns NaN into numbers, so a copy of the loop takes
    inputs that are not finite. Run it after `sink-constants` and before `lower-tensor-lists`.
    """

    name = "expose-lstm-to-onnx"

    def rules(self, context: Context) -> Iterator[Rule]:
        loops = (loop for function in context.module.functions() for loop in loops_in(function))
        found = filter(None, (_cell_of(loop) for loop in loops if _FALLBACK not in loop.node.attrs))
        cells = {cell.loop.node: cell for cell in found if NATIVE_LIST_MARK not in cell.write.attrs}
        if not cells:
            return
        calls, shapes = context.calls, context.shapes
        counting = Counting(shapes, calls)

        def expose(node: Node, context: Context) -> bool:
            cell = cells[node]
            if not calls.is_private(cell.loop) or not _takes_every_step(cell, shapes, counting):
                raise DeclineError("it is not one pass over its input; it stays a loop")
            _add_fallback(cell)
            _expose(cell)
            return True

        yield Rule(Op(LOOP_OPS, where=cells.__contains__), expose, "LSTMs exposed")


@dataclass
class Cell:
    loop: Loop
    read: Node
    write: Node
    weighted: list[Node]  # Each has a constant as its second operand.
    step: Step


def _cell_of(loop: Loop) -> Cell | None:
    """The loop's cell, if its gates are split from ``x @ W + h @ R + b`` just as Keras does it."""
    writes = [node for node in loop.body.nodes if node.op == "TensorListSetItem"]
    if len(writes) != 1:
        return None
    (write,) = writes
    step = _CELL.step(write.inputs[2].node)
    if step is None or step.new_h.dtype != tf.float32 or not _is_in_keras_order(step):
        return None
    axis, total = step.gates[0].node.inputs[0].node.inputs
    biases = [total.node] if total.node.op == "BiasAdd" else []
    both = (total.node.inputs[0] if biases else total).node
    names = _PRODUCTS.match(both)
    if names is None or both.inputs != [names["of_x"], names["of_h"]]:
        return None
    weighted = [*biases, *(product.node for product in both.inputs)]
    x, h = (product.node.inputs[0] for product in both.inputs)
    results = [value.source() for value in loop.body.results]
    carried = dict(zip(loop.body.params, results, strict=True))
    is_right = (
        (constant := axis.constant())
        and constant.numpy().item() in (1, -1)
        and all(_is_moderate(node.inputs[1]) for node in weighted)
        and x.node.op == "TensorListGetItem"
        and carried.get(x.node.inputs[0]) is x.node.inputs[0]
        and (carried.get(h), carried.get(step.c)) == (step.new_h, step.new_c)
        and carried.get(write.inputs[0]) is write.output
        and results.count(write.output) == 1
    )
    return Cell(loop, x.node, write, weighted, step) if is_right else None


def _is_moderate(weight: Value) -> bool:
    constant = weight.constant()
    return constant is not None and bool((abs(constant.numpy()) < LARGEST_WEIGHT).all())


def _is_in_keras_order(step: Step) -> bool:
    """tf2onnx goes by the positions of operands, and takes the parts of the split as i, f, g, o."""
    i, f, g, o = step.gates
    kept, added = (value.node for value in step.new_c.node.inputs)
    first, squashed = step.new_h.node.inputs
    split = i.node.inputs[0].node
    return (
        [first, *squashed.node.inputs] == [o, step.new_c]
        and [*kept.inputs, *added.inputs] == [f, step.c, i, g]
        and i.node.op == f.node.op == o.node.op
        and split.op == "Split"
        and not split.is_protected
        and split.outputs == [gate.node.inputs[0] for gate in step.gates]
    )


def _takes_every_step(cell: Cell, shapes: Shapes, counting: Counting) -> bool:
    loop, params = cell.loop, cell.loop.body.params
    source, target = (params.index(node.inputs[0]) for node in (cell.read, cell.write))
    trips, reserve = counting.exact_trips(loop), loop.operands[target].node
    lists = (loop.operands[source], loop.operands[target], loop.node.outputs[target])
    if (lists[0].node.op, reserve.op) != ("TensorListFromTensor", "TensorListReserve"):
        return False
    body_users = {user for slot in (source, target) for user in params[slot].users}
    is_private = (
        body_users <= {cell.read, cell.write, loop.body.exit}
        and all(user.op == "Identity" or user is loop.body.exit for user in cell.write.output.users)
        and not any(
            v.users
            for v in (loop.node.outputs[source], loop.cond.params[source], loop.cond.params[target])
        )
        and [user.op for user in lists[2].users] == ["TensorListStack"]
    )
    lengths = [store and store.length for store in (shapes[value].store for value in lists[:2])]
    _, h = (shapes[node.inputs[0]].dims for node in cell.weighted[-2:])
    batches = {
        dims and dims[0]
        for dims in (h, shapes[cell.read.output].dims, shapes[cell.write.inputs[2]].dims)
    }
    step, position = cell.read.inputs[1], cell.write.inputs[1]
    writes_all = position is step and lengths[1] == trips
    writes_last = counting.exact(position) == 0 and lengths[1] == 1
    return (
        is_private
        and trips is not None
        and lengths[0] == trips
        and len(batches) == 1  # ONNX's op does not broadcast the state.
        and step in params
        and counting.counts_from_zero(loop, params.index(step))
        and (writes_all or writes_last)
    )


def _add_fallback(cell: Cell) -> None:
    """Take the results from a copy of the loop, unless its operands are finite.

    The loop itself stays outside the branch, where tf2onnx can see that its weights are constant.
    """
    loop, params = cell.loop, cell.loop.body.params
    held = (cell.read.inputs[0], cell.write.inputs[0], cell.weighted[-1].inputs[0], cell.step.c)
    source, target, h, c = (loop.operands[params.index(param)] for param in held)
    (stack,) = loop.node.outputs[params.index(held[1])].users
    nodes = [source.node, target.node, loop.node, stack]
    given = dict.fromkeys(v for node in nodes for v in node.inputs if v.node not in nodes)
    operands = [value for value in given if not value.constant()]
    results = [stack.output, *(v for v in loop.node.outputs if v.users.keys() - {stack})]
    fused, plain = (Function(f"{loop.body.name}_{name}") for name in ("fused", "plain"))
    for value in (*operands, *results):
        fused.add_param_like(value)
        plain.add_param_like(value)
    fused.exit.set_inputs(map(Builder(fused).identity, fused.params[len(operands) :]))
    values = dict(zip(operands, plain.params, strict=False))
    values |= {v: Builder(plain).constant(v.constant()) for v in given if v not in values}
    cloner = Cloner(plain, values)
    for copy in cloner.clone(nodes):
        copy.map_callees(deep_clone)
        for before in [before for before in copy.controls if before.function is not plain]:
            copy.remove_control(before)
    plain.exit.set_inputs(map(Builder(plain).identity, map(cloner.value, results)))
    cloner.nodes[loop.node].attrs[_FALLBACK] = True

    builder = Builder.replacing(loop.node)
    are_finite = splice(builder, _are_finite, source.node.inputs[0], h, c)
    branch = builder.branch(are_finite, fused, plain, [*operands, *results])
    for old, new in zip(results, branch.outputs, strict=True):
        old.replace_uses(new, skip=[branch])


def _are_finite(*tensors: tf.Tensor) -> tf.Tensor:
    return sum(tf.reduce_sum(tensor * tensor) for tensor in tensors) < tf.float32.max


def _expose(cell: Cell) -> None:
    loop, function = cell.loop, cell.loop.node.function
    outside, numbers = Builder(function, loop.node.name), itertools.count(len(function.nodes))
    for node in cell.weighted:
        weight = outside.constant(node.inputs[1].constant())
        node.set_input(1, loop.body.params[loop.capture(weight)])
    makers = []
    for node in (cell.read, cell.write):  # tf2onnx consumes these, so they must not be shared.
        slot = loop.body.params.index(node.inputs[0])
        makers += Cloner(function, {}).clone([loop.operands[slot].node])
        loop.node.set_input(slot, makers[-1].output)
    (stack,) = loop.node.outputs[slot].users
    if cell.write.inputs[1] is not cell.read.inputs[1]:
        _stack_every_step(cell, makers, stack)
    for node in (*makers, cell.read, cell.write, stack):
        node.attrs[NATIVE_LIST_MARK] = next(numbers)


def _stack_every_step(cell: Cell, makers: list[Node], stack: Node) -> None:
    """ONNX's op gives every step's output, so collect them all and then take the last."""
    builder = Builder.replacing(stack)
    makers[1].set_input(1, splice(Builder(stack.function, stack.name), _count, makers[0].inputs[0]))
    cell.write.set_input(1, cell.read.inputs[1])
    users, shape = set(stack.output.users), stack.output.shape
    stack.attrs["num_elements"] = -1
    stack.output.shape = tf.TensorShape([None]).concatenate(shape[1:])
    last = splice(builder, _last_or_zeros, stack.output)
    last.shape = shape
    stack.output.replace_uses(last, skip=stack.output.users.keys() - users)


def _count(rows: tf.Tensor) -> tf.Tensor:
    return tf.shape(rows)[0]


def _last_or_zeros(rows: tf.Tensor) -> tf.Tensor:
    return tf.concat([zeros_along(rows, 0, 1), rows[-1:]], 0)[-1:]
