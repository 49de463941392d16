"""Running a module op by op, so that the tensors in its loops and branches can be seen."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.errors import RefusedError, UsageError, cause_of
from tfx_passes.ir import Branch, Call, Function, Loop, Module, Node, Value, ancestors, region_of
from tfx_passes.ir.kernels import kernel_of
from tfx_passes.ir.op_defs import op_def
from tfx_passes.lowerings.table import all_lowerings
from tfx_passes.ops import state
from tfx_passes.passes.resources.state_names import NEXT
from tfx_passes.rewriting.given import Arrays, Given, feeds_for

Tensors = list[tf.Tensor]
_PATIENCE = 10
# A table without a name is not shared with other models, and goes when its handle does.
_ANONYMOUS = {named: anonymous for anonymous, named in state.NAMED_TABLES.items()}


class EndlessLoopError(Exception):
    """Once its numbers are rounded, a loop that waits for them to settle may never end."""


class Observer:
    """It sees, and may replace, what goes into each op and what each value is."""

    replaces = False

    def operands(self, node: Node, tensors: Tensors) -> Tensors:
        return tensors

    def value(self, value: Value, tensor: tf.Tensor) -> tf.Tensor:
        return tensor


def may_reach_outside(node: Node) -> bool:
    definition = op_def(node.op)
    if region_of(node) or state.stays_inside(node.op) or state.only_logs(node.op, node.attrs):
        return False
    # A custom op may do anything, whether or not it says so.
    is_known = hasattr(tf.raw_ops, node.op) or node.op in all_lowerings()
    if not (definition and is_known):
        return True
    return definition.is_stateful or node.op in state.UNDECLARED_EFFECTS


class Interpreter:
    """It calls each signature that one of the ``inputs`` fits, and carries the state along."""

    def __init__(self, module: Module, inputs: Sequence[Given], trust: bool) -> None:
        self._module, self._trust = module, trust
        self.calls = [(name, feed, item.label) for item in inputs for name, feed in self._fit(item)]
        self.kernel = functools.cache(self._kernel)
        self._schedule = functools.cache(_schedule)
        self._observer = Observer()
        self._trips: Counter[Node] = Counter()  # The most of each loop, with nothing replaced.

    def _fit(self, given: Given) -> Iterable[tuple[str, Arrays]]:
        """The arrays have the names that the inputs had before any pass renamed them."""
        specs, keys = {}, {}
        for name, signature in self._module.signatures.items():
            old = signature.origin.inputs if signature.origin else {}
            fed = signature.inputs.keys() - self._module.initial_state.keys()
            keys[name] = {old.get(key, key): key for key in fed}
            values = {key: signature.inputs[own] for key, own in keys[name].items()}
            specs[name] = {key: tf.TensorSpec(v.shape, v.dtype) for key, v in values.items()}
        for name, feed in feeds_for(given, specs).items():
            yield name, {keys[name][key]: array for key, array in feed.items()}

    def answers(self, observer: Observer, count: int | None = None) -> list[Arrays]:
        """The outputs of the first ``count`` calls, from the first state."""
        module, self._observer, answers = self._module, observer, []
        resources = self._load() if self.calls else {}
        carried = {key: tensor.numpy() for key, tensor in module.initial_state.items()}
        for name, feed, label in self.calls[:count]:
            signature, arrays = module.signatures[name], feed | carried
            fed = {v: tf.constant(arrays[key], v.dtype) for key, v in signature.inputs.items()}
            outputs = module.outputs_of(signature)
            try:
                results = self._fetch(outputs.values(), resources | fed)
            except tf.errors.OpError as error:
                cause = cause_of(error)
                raise UsageError(f"signature {name!r} itself rejects {label}: {cause}") from None
            answer = {key: np.asarray(results[value].numpy()) for key, value in outputs.items()}
            carried |= {key: answer.pop(NEXT + key) for key in carried if NEXT + key in answer}
            answers.append(answer)
        return answers

    def _load(self) -> dict[Value, tf.Tensor]:
        module, tensors = self._module, {}
        for variable in module.variables:
            fresh = tf.Variable(
                variable.value.numpy(), dtype=variable.value.dtype, shape=tf.TensorShape(None)
            )
            tensors[variable.handle] = fresh.handle
        for node in module.graph.nodes:
            if node.op in _ANONYMOUS:
                (tensors[node.output],) = kernel_of(node, _ANONYMOUS[node.op])([])
        for table in module.tables:
            keys, values = (tf.constant(t.numpy(), t.dtype) for t in (table.keys, table.values))
            handle = tensors[table.handle]
            tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
        tensors |= {node.output: tf.constant(str(path)) for node, path in module.assets.items()}
        self._fetch((), tensors, module.setup)
        return tensors

    def _fetch(
        self, values: Iterable[Value], fed: dict[Value, tf.Tensor], targets: Iterable[Node] = ()
    ) -> dict[Value, tf.Tensor]:
        """In the top-level graph, only what is asked for runs."""
        given, kept = {value.node for value in fed}, frozenset(values)
        needed = ancestors([*targets, *(value.node for value in kept)], given.__contains__)
        return self._run(self._module.graph, fed, kept, frozenset(needed - given))

    def _call(self, function: Function, arguments: Tensors) -> Tensors:
        fed = dict(zip(function.params, arguments, strict=True))
        tensors = self._run(function, fed, frozenset(function.results), None)
        return [tensors[value] for value in function.results]

    def _run(
        self,
        function: Function,
        fed: dict[Value, tf.Tensor],
        kept: frozenset[Value],
        only: frozenset[Node] | None,
    ) -> dict[Value, tf.Tensor]:
        observer = self._observer
        tensors = {value: observer.value(value, tensor) for value, tensor in fed.items()}
        for node, spent in self._schedule(function, kept, only):
            results = self.kernel(node)(observer.operands(node, [tensors[v] for v in node.inputs]))
            for value, tensor in zip(node.outputs, results, strict=True):
                tensors[value] = observer.value(value, tensor)
            for value in spent:
                del tensors[value]
        return tensors

    def _kernel(self, node: Node) -> Callable[[Tensors], Tensors]:
        if node.op == "Const":
            constant = tf.constant(node.attrs["value"].numpy(), node.output.dtype)
            return lambda _: [constant]
        if node.op == "NoOp" or state.only_logs(node.op, node.attrs):
            return lambda _: []
        if region := region_of(node):
            runs: dict[type, Any] = {Call: self._callee, Branch: self._branch, Loop: self._loop}
            return functools.partial(runs[type(region)], region)
        where = f"quantize-int8: calibration runs the model, whose {node.op} node {node.name!r}"
        if node.callees():
            raise RefusedError(f"{where} takes a function; cut it off or replace it")
        if may_reach_outside(node) and not self._trust:
            raise RefusedError(
                f"{where} can have effects outside it; if you trust it, add --trust (trust=True)"
            )
        return kernel_of(node)

    def _callee(self, call: Call, operands: Tensors) -> Tensors:
        return self._call(call.callee, operands)

    def _branch(self, branch: Branch, operands: Tensors) -> Tensors:
        selector, functions = operands[0], branch.functions
        number = int(selector) if branch.is_case else int(not _is_true(selector))
        return self._call(functions[number if 0 <= number < len(functions) else -1], operands[1:])

    def _loop(self, loop: Loop, carries: Tensors) -> Tensors:
        trips = 0
        while _is_true(self._call(loop.cond, carries)[0]):
            carries, trips = self._call(loop.body, carries), trips + 1
            if self._observer.replaces and trips > _PATIENCE * (self._trips[loop.node] + _PATIENCE):
                raise EndlessLoopError
        if not self._observer.replaces:
            self._trips[loop.node] = max(self._trips[loop.node], trips)
        return carries


def _is_true(x: tf.Tensor) -> bool:
    return np.size(x) > 0 if x.shape.rank else bool(x.numpy())


def _schedule(
    function: Function, kept: frozenset[Value], only: frozenset[Node] | None
) -> list[tuple[Node, list[Value]]]:
    """Each node with the values that are needed no more after it."""
    spent: dict[Node, list[Value]] = {
        node: [] for node in function.sorted_nodes() if only is None or node in only
    }
    last_readers = {value: node for node in spent for value in node.inputs}
    for value in last_readers.keys() - kept:
        spent[last_readers[value]].append(value)
    return list(spent.items())
