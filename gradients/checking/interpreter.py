"""Running a traced function one op at a time, through calls, loops and branches.

That shows every value on the way, and lets a float32 function run in float64.
"""

import graphlib
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto

from gradients.checking.subjects import is_differentiable
from tfx_passes._tf_private import eager_context, function_graphs, quick_execute
from tfx_passes.ir.regions import CALL_OPS, CASE_OPS, LOOP_OPS
from tfx_passes.ops.traits import GRADIENT_MARK

# Their results would mean something else in another type.
_BOUND_TO_TYPE = re.compile(r"Bitcast|\w*PyFunc\w*|Stateless\w+|NextAfter|Decode\w+|Parse\w+")


@dataclass(eq=False, slots=True)
class Cell:
    """One value. It is the same cell inside and outside of a function that it is passed to."""

    tensor: tf.Tensor


Scope = ChainMap[int, Cell]  # By the id of the traced tensor.


@dataclass(eq=False, slots=True)
class Step:
    """One run of an op."""

    op: tf.Operation
    inputs: list[Cell]
    outputs: list[Cell]
    scope: Scope
    path: str  # The calls, branches and iterations around it.


def wide_type(dtype: tf.DType) -> tf.DType:
    return tf.complex128 if dtype.is_complex else tf.float64 if dtype.is_floating else dtype


def widen(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, wide_type(tensor.dtype)) if is_differentiable(tensor.dtype) else tensor


class Interpreter:
    """With ``is_wide``, every float is a float64, also in the variables that it is given."""

    def __init__(self, is_wide: bool) -> None:
        self.is_wide = is_wide
        self._orders: dict[Any, list[tuple[tf.Operation, list[int], list[int]]]] = {}
        self._kernels: dict[tf.Operation, Callable[[list[tf.Tensor]], list[tf.Tensor]]] = {}
        self._functions: dict[Any, dict[str, Any]] = {}

    def run(
        self,
        graph: Any,
        arguments: Sequence[Cell],
        steps: list[Step] | None = None,
        outer: Scope | None = None,
        path: str = "",
    ) -> list[Cell]:
        """The results of a function's graph. Each op that runs is added to ``steps``."""
        cells = dict(zip(map(id, graph.inputs), arguments, strict=True))
        scope = ChainMap(cells) if outer is None else outer.new_child(cells)
        for op, reads, writes in self._order(graph):
            inputs = [cells[key] for key in reads]
            outputs = self._run_functions(op, inputs, steps, scope, path)
            if outputs is None:
                outputs = [Cell(each) for each in self._execute(op, [c.tensor for c in inputs])]
                if steps is not None:
                    steps.append(Step(op, inputs, outputs, scope, path))
            # Differentiating a function gives its graph further results.
            cells.update(zip(writes, outputs, strict=False))
        return [cells[id(tensor)] for tensor in graph.outputs]

    def _order(self, graph: Any) -> list[tuple[tf.Operation, list[int], list[int]]]:
        if graph not in self._orders:
            given = {tensor.op for tensor in graph.inputs}
            before: dict[tf.Operation, list[tf.Operation]] = {}
            pending = [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
            while pending:
                if (op := pending.pop()) not in before:
                    before[op] = [*(tensor.op for tensor in op.inputs), *op.control_inputs]
                    pending += before[op]
            self._orders[graph] = [
                (op, list(map(id, op.inputs)), list(map(id, op.outputs)))
                for op in graphlib.TopologicalSorter(before).static_order()
                if op not in given and op.type != "NoOp"
            ]
        return self._orders[graph]

    def _run_functions(
        self, op: tf.Operation, inputs: list[Cell], steps: Any, scope: Scope, path: str
    ) -> list[Cell] | None:
        """The outputs of an op that only passes values on or runs functions; else None."""

        def run(function: Any, arguments: Sequence[Cell], suffix: str = "") -> list[Cell]:
            graph = self._function(op.graph, function.name)
            return self.run(graph, arguments, steps, scope, f"{path}{op.name}{suffix}/")

        if op in self._kernels:
            return None
        if op.type == "Identity" and GRADIENT_MARK not in op.node_def.attr:
            return inputs
        if op.type in CALL_OPS:
            return run(op.get_attr("f"), inputs)
        if op.type in ("If", "StatelessIf"):
            side = "then" if inputs[0].tensor else "else"
            return run(op.get_attr(f"{side}_branch"), inputs[1:], f"[{side}]")
        if op.type in CASE_OPS:
            branches, index = op.get_attr("branches"), int(inputs[0].tensor)
            index = index if 0 <= index < len(branches) else len(branches) - 1
            return run(branches[index], inputs[1:], f"[branch {index}]")
        if op.type in LOOP_OPS:
            cond, body, iteration = op.get_attr("cond"), op.get_attr("body"), 0
            while run(cond, inputs)[0].tensor:
                inputs = run(body, inputs, f"[iteration {iteration}]")
                iteration += 1
            return inputs
        return None

    def _function(self, graph: Any, name: str) -> Any:
        while True:
            if graph not in self._functions:
                self._functions[graph] = function_graphs(graph)
            if name in self._functions[graph]:
                return self._functions[graph][name]
            graph = graph.outer_graph

    def _execute(self, op: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        if op in self._kernels:
            return self._kernels[op](inputs)
        if op.type == "Const":
            value = tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)
            results = [widen(value) if self.is_wide else value]
            self._kernels[op] = lambda _: results
            return results
        if not self.is_wide:
            self._kernels[op] = _kernel(op, lambda dtype: dtype)
            return self._kernels[op](inputs)
        if not _BOUND_TO_TYPE.fullmatch(op.type):
            wide = _kernel(op, wide_type)
            if any(wide_type(each.dtype) != each.dtype for each in op.outputs):
                self._kernels[op] = _widening(wide)
            else:
                self._kernels[op] = wide
            try:
                return self._kernels[op](inputs)
            except tf.errors.OpError:
                pass  # The op has no kernel for float64, or an operand of a fixed type.
        narrow, dtypes = _kernel(op, lambda dtype: dtype), [each.dtype for each in op.inputs]
        self._kernels[op] = _widening(lambda tensors: narrow(list(map(_cast, tensors, dtypes))))
        return self._kernels[op](inputs)


def _cast(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)


def _widening(kernel: Callable[..., list[tf.Tensor]]) -> Callable[..., list[tf.Tensor]]:
    return lambda inputs: [_cast(each, wide_type(each.dtype)) for each in kernel(inputs)]


def _kernel(op: tf.Operation, retype: Callable[[tf.DType], tf.DType]) -> Callable[..., Any]:
    def eager(value: Any) -> Any:
        if isinstance(value, list):
            return [eager(item) for item in value]
        if isinstance(value, TensorShapeProto):
            return None if value.unknown_rank else tf.TensorShape(value).as_list()
        return retype(value).as_datatype_enum if isinstance(value, tf.DType) else value

    names = [name for name in op.node_def.attr if not name.startswith("_")]
    attrs = tuple(item for name in names for item in (name, eager(op.get_attr(name)))) or None
    kind, count = op.type.encode(), len(op.outputs)
    return lambda inputs: quick_execute(kind, count, inputs, attrs, eager_context()) or []


class Program:
    """A traced function of a list of tensors and variables, to a list of tensors or None."""

    def __init__(
        self,
        fn: Callable[[Sequence[Any]], Sequence[Any]],
        arguments: Sequence[Any],
        wide_variables: dict[int, tf.Variable] | None = None,
    ) -> None:
        """``wide_variables`` asks for float64. It gets a copy for each float variable's handle."""
        self.interpreter = Interpreter(is_wide=wide_variables is not None)
        self._is_tensor = [isinstance(each, tf.Tensor) for each in arguments]

        def of_tensors(*tensors: tf.Tensor) -> Sequence[Any]:
            given = iter(tensors)
            return fn([next(given) if isinstance(each, tf.Tensor) else each for each in arguments])

        specs = [tf.TensorSpec(t.shape, t.dtype) for t in arguments if isinstance(t, tf.Tensor)]
        traced = tf.function(of_tensors, autograph=False).get_concrete_function(*specs)
        self._traced = traced
        self._wide_variables = wide_variables
        if wide_variables is not None:
            for variable in traced.variables:
                if is_differentiable(variable.dtype) and id(variable.handle) not in wide_variables:
                    wide_variables[id(variable.handle)] = tf.Variable(widen(variable.read_value()))
        self._captures = [self.adapt(tensor) for tensor in traced.captured_inputs]

    def adapt(self, capture: tf.Tensor) -> tf.Tensor:
        """What stands for an eager tensor that the function refers to."""
        if self._wide_variables is None:
            return capture
        copy = self._wide_variables.get(id(capture))
        return widen(capture) if copy is None else copy.handle

    def run(
        self, arguments: Sequence[Any], steps: list[Step] | None = None
    ) -> tuple[list[Cell], list[Cell | None]]:
        """The cells of the arguments, and those of the results."""
        pairs = list(zip(arguments, self._is_tensor, strict=True))
        tensors = [each if is_tensor else each.handle for each, is_tensor in pairs]
        cells = {id(tensor): Cell(tensor) for tensor in (*tensors, *self._captures)}
        operands = [*(each for each, is_tensor in pairs if is_tensor), *self._captures]
        results = iter(
            self.interpreter.run(self._traced.graph, [cells[id(t)] for t in operands], steps)
        )
        trained = (id(variable.handle) for variable in self._traced.trainable_variables)
        self.trained = [cells[key] for key in trained if key in cells]  # Of this run.
        return [cells[id(tensor)] for tensor in tensors], [
            None if each is None else next(results) for each in self._traced.structured_outputs
        ]
