"""A traced block as a pure function, which gives the same results whenever it is run again."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import tensorflow as tf

from gradients.recomputation.seeds import SEED, Seeder
from tfx_passes.analysis.effects import Effects, is_handle
from tfx_passes.analysis.variables import Uses, handle_uses
from tfx_passes.errors import RefusedError
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.ir import Builder, Module, Node, Value, region_of
from tfx_passes.ops.state import PYTHON_CALLS, UNDECLARED_DRAWS, is_variable_op
from tfx_passes.passes.resources import obstacles
from tfx_passes.passes.resources.forwarding import Cell, Forwarder, content_of
from tfx_passes.passes.resources.prepare import Preparer
from tfx_passes.passes.resources.schedule import schedule

_HARMLESS_TWICE = re.compile(
    r"Assert|Print(V2)?|CheckNumerics(V2)?|ReadFile|StatelessRandomGetAlg|Xla\w+"
)


class PureBlock:
    """``(operands, values of variables, seed) -> (results, new values of variables)``."""

    def __init__(self, concrete: Any) -> None:
        traced = TracedFunction(concrete)
        module = traced.module
        self.result_count = len(module.graph.results)
        self._read: dict[int, Cell] = {}  # By position among the operands.
        self._written: list[int] = []
        self._replace_variables(module)
        seeder = Seeder(module)
        self.has_seed, self._op_seed = seeder.add_seed(), seeder.op_seed
        effects = Effects()
        nodes = [node for function in module.functions() for node in function.nodes]
        for node in nodes:
            _require_repeatable(node, effects)
        self.calls_python = any(node.op in PYTHON_CALLS for node in nodes)
        self._function = traced.load()
        # Not a tape, which would record nothing while forward mode transposes this.
        self.pull_back = tf.function(functools.partial(_pull_back, self._function), autograph=False)

    def freeze(self, operands: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The function's inputs for one call. A read shares the variable's memory."""
        for position in self._written:
            if sum(each is operands[position] for each in operands) > 1:
                raise RefusedError(
                    "recompute: the block writes a variable that it both captures and gets as an "
                    "argument; use it one way"
                )
        inputs = list(operands)
        for position, cell in self._read.items():
            inputs[position] = tf.raw_ops.ReadVariableOp(
                resource=inputs[position], dtype=cell.dtype
            )
        if self.has_seed:
            inputs.append(tf.random.uniform(SEED.shape, 0, 2**62, SEED.dtype, self._op_seed))
        return inputs

    def run(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(self._function(*inputs))

    def update(self, operands: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
        """Write what the block would have written."""
        for position, value in zip(self._written, outputs[self.result_count :], strict=True):
            tf.raw_ops.AssignVariableOp(resource=operands[position], value=value)

    def _replace_variables(self, module: Module) -> None:
        graph = module.graph
        handles = list(filter(is_handle, graph.params))
        uses = handle_uses(module, handles, graph.nodes, Effects())
        unfollowable = obstacles.unfollowable(module, uses, reducing=False)
        trainable = {variable.handle: variable.trainable for variable in module.variables}
        names = {variable.handle: variable.name for variable in module.variables}
        cells = []
        for root, found in uses.items():
            accesses = (*found.reads, *found.writes)
            if not any(is_variable_op(node.op) for node in accesses):
                continue
            reason = unfollowable[root] or _why_not_a_value(found, trainable.get(root, False))
            if reason and found.writes:
                raise RefusedError(
                    f"recompute: variable {names.get(root, root.node.name)!r} {reason}; move the "
                    "write out of the block"
                )
            if not reason and (content := content_of(root, found)):
                cells.append(Cell(root, *content))

        roots = [cell.root for cell in cells]
        Preparer(module).prepare(graph, set(roots))
        effects = Effects()
        uses = handle_uses(module, roots, graph.nodes, effects)
        positions = {param: position for position, param in enumerate(graph.params)}
        initial: dict[Cell, Value] = {}
        for cell in cells:
            initial[cell] = graph.add_param(cell.root.node.name, cell.dtype, cell.shape)
        order = schedule(graph, effects, {})
        forwarder = Forwarder(
            {cell: uses[cell.root] for cell in cells}, effects, stop_gradients=True
        )
        for cell, history in forwarder.forward(order, initial, {}).items():
            position = positions[cell.root]
            graph.params[position] = history.initial
            cell.root.node.erase()
            self._read[position] = cell
            if history.latest() is not history.initial:
                graph.exit.add_input(Builder(graph).identity(history.latest()))
                self._written.append(position)
        del graph.params[len(positions) :]
        module.variables = []


def _pull_back(
    function: Any,
    inputs: Sequence[tf.Tensor],
    upstream: dict[int, tf.Tensor],
    sources: Sequence[int],
    expected: dict[int, tf.Tensor],
) -> list[Any]:
    """Run again; give the gradients of the ``sources``. All numbers are positions."""
    inputs = [tf.identity(each) for each in inputs]  # One tensor may be in two places.
    results = function(*inputs)
    with tf.control_dependencies([_assert_same(expected[i], results[i]) for i in expected]):
        weights = [tf.identity(each) for each in upstream.values()]
    return tf.gradients([results[i] for i in upstream], [inputs[i] for i in sources], weights)


def _assert_same(first: tf.Tensor, second: tf.Tensor) -> Any:
    allowed = 1e-3 * tf.reduce_max(tf.where(tf.math.is_finite(abs(first)), abs(first), 0))
    message = (
        "recompute: the block gave another result when it was replayed; its Python callback must "
        "not be random or keep state"
    )
    return tf.debugging.Assert(~tf.reduce_any(abs(first - second) > allowed), [message])


def _why_not_a_value(uses: Uses, is_trainable: bool) -> str | None:
    if is_trainable and uses.writes:
        return "is trainable, and the block writes it"
    for handle in uses.handles:
        if handle.node.op == "IdentityN" and handle.node.has_custom_gradient:
            return f"is needed by the custom gradient of {handle.node.name!r}"
    return obstacles.why_not_forwardable(uses, Effects())


def _require_repeatable(node: Node, effects: Effects) -> None:
    if region_of(node) or node.op in PYTHON_CALLS or _HARMLESS_TWICE.fullmatch(node.op):
        return
    if node.op in UNDECLARED_DRAWS:  # Not marked as stateful.
        if not node.attrs["deterministic"] or not (node.attrs["seed"] or node.attrs["seed2"]):
            _refuse(node, "give it a seed")
    elif (effect := effects.of(node)).varies or effect.must_run:
        _refuse(node, "move it out of the block, and pass in what it gives")


def _refuse(node: Node, way_out: str) -> NoReturn:
    raise RefusedError(
        f"recompute: {node.op} node {node.name!r} cannot be replayed, since running it again has "
        f"an effect or another result; {way_out}"
    )
