"""The ``keep-assertions`` pass."""

import functools
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Builder, Function, Loop, Module, Node, Region, Value, ancestors
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions
from tfx_passes.rules import splice

_KEPT = "_tfx_kept"  # On an Assert that a result already depends on.


@dataclass(frozen=True)
class KeepAssertions(Pass):
    """Make each assertion fail in a runtime that has none, by an index that is out of range.

        Assert(ok); return y    ->    Assert(ok); return y - gather([0, 1], 0 if ok else 2)

    The converters for TFLite and ONNX drop `Assert`, so the model would answer inputs that it is
    meant to reject. The runtime's error speaks of the gather, not of the assertion's message.
    `strip-asserts` removes assertions instead.
    """

    name = "keep-assertions"
    shares_analyses = True

    def run(self, module: Module, context: Context) -> None:
        functions = structured_functions(module, context)
        if not any(_is_unkept(node) for function in functions for node in function.nodes):
            return
        calls = CallGraph(module)
        calls.unshare_all()
        context.invalidate()
        # For each assertion, and each region with some inside: a zero that is computed only if
        # they hold. The zeros are handed outwards until a result can depend on them.
        zeros: dict[Node, list[Value]] = {}
        for function in structured_functions(module, context):
            for node in [node for node in function.nodes if _is_unkept(node)]:
                if not _reaches_a_result(function, module, calls):
                    context.declined(
                        node, "no result can depend on it; remove it with --passes=strip-asserts"
                    )
                    continue
                node.attrs[_KEPT] = True
                builder = Builder(function, node.name, controls=[node])
                zeros[node] = [splice(builder, _zero_if, node.inputs[0])]
                context.changed("assertions kept")
            own = {node: zeros[node] for node in function.nodes if node in zeros}
            if not own:
                continue
            if region := _receiver(function, module, calls):
                zero = _hand_out(region, function, _total(function, own))
                zeros.setdefault(region.node, []).append(zero)
            elif module.runs_on_demand(function):
                _guard_each_result(function, own)
            else:
                # A caller that we cannot see may use any one of them.
                slots = _tensor_slots(function)
                for slot in slots[:1] if _is_entry(calls.parent(function), module) else slots:
                    _guard(function, slot, _total(function, own))


def _is_entry(region: Region | None, module: Module) -> bool:
    """Whether it is the call of a signature's function."""
    if region is None or isinstance(region, Loop) or len(region.functions) != 1:
        return False
    return region.node.function is module.graph and module.signatures_only


def _receiver(function: Function, module: Module, calls: CallGraph) -> Region | None:
    """The region to which the function hands its zero, if there is one."""
    region = calls.parent(function)
    is_inner = region and function in region.producers and not _is_entry(region, module)
    return region if is_inner else None


def _reaches_a_result(function: Function, module: Module, calls: CallGraph) -> bool:
    while region := _receiver(function, module, calls):
        function = region.node.function
    return module.runs_on_demand(function) or bool(_tensor_slots(function))


def _is_unkept(node: Node) -> bool:
    if node.op != "Assert" or _KEPT in node.attrs:
        return False
    condition = node.inputs[0].constant()
    return condition is None or not condition.numpy().all()


def _zero_if(condition: tf.Tensor) -> tf.Tensor:
    return tf.gather([0, 1], 2 * tf.cast(~tf.reshape(condition, []), tf.int32))


def _total(function: Function, zeros: dict[Node, list[Value]]) -> Value:
    add = functools.partial(Builder(function, "checks").op, "AddV2")
    return functools.reduce(add, (zero for group in zeros.values() for zero in group))


def _hand_out(region: Region, function: Function, zero: Value) -> Value:
    """Make ``zero`` a further output of the region."""
    if isinstance(region, Loop):
        slot = region.add_carry(Builder(region.node.function).constant(0), zero.shape)
        function.exit.set_input(slot, Builder(function).op("AddV2", function.params[slot], zero))
        return region.node.outputs[slot]
    for side in region.producers:
        side.exit.add_input(zero if side is function else Builder(side).constant(0))
    return region.node.add_output(*zero.spec)


def _tensor_slots(function: Function) -> list[int]:
    """The results that can be guarded, the cheapest first."""

    def cost(slot: int) -> tuple[bool, float]:
        value = function.results[slot]
        return value.dtype is tf.string, value.shape.num_elements() or float("inf")

    others = (tf.resource, tf.variant)
    return sorted((i for i, v in enumerate(function.results) if v.dtype not in others), key=cost)


def _guard_each_result(graph: Function, zeros: dict[Node, list[Value]]) -> None:
    """In the top-level graph, an assertion runs only for the results that wait for it."""
    for slot in _tensor_slots(graph):
        awaited = ancestors([graph.results[slot].node])
        if own := {node: group for node, group in zeros.items() if node in awaited}:
            _guard(graph, slot, _total(graph, own))


def _guard(function: Function, slot: int, zero: Value) -> None:
    result = function.results[slot]
    guarded = splice(Builder(function, "checked"), _after, result, zero)
    guarded.shape = result.shape
    function.exit.set_input(slot, guarded)


def _after(x: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    if x.dtype is tf.bool:
        return x | (zero > 0)
    if x.dtype in (tf.float32, tf.int32, tf.int64):
        return x - tf.cast(zero, x.dtype)
    return tf.gather(tf.expand_dims(x, 0), zero)
