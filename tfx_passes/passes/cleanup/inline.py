"""The ``inline`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Builder, Call, Cloner, Function, Module, Node, Value, loops_in
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.regions import CALL_OPS, has_v1_control_flow
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass, why_protected
from tfx_passes.rewriting.patterns import Op

# What a call may carry that means nothing once the call is gone.
_BOOKKEEPING = frozenset({
    "_read_only_resource_inputs", "_collective_manager_ids", "_has_manual_control_dependencies",
    GRADIENT_MARK, "_class", "_acd_function_control_output", "_XlaMustCompile", "_noinline",
    "_disable_call_shape_inference",
})  # fmt: skip


@dataclass(frozen=True)
class Inline(RulePass):
    """Replace each call by the body of its function.

        y = f(x)  where  f(a) = tanh(a)    ->    y = tanh(x)

    Effects keep their order. A function marked `jit_compile` or no-inline stays a call unless
    `force` is set, and so does one that TensorFlow may swap for cuDNN's kernel. The call that a
    signature consists of always stays. With `in-loops`, only calls inside loops are inlined.
    """

    name = "inline"

    force: bool = False
    in_loops: bool = False

    def rules(self, context: Context) -> Iterator[Rule]:
        module, effects = context.module, context.effects
        entry_calls = _entry_calls(module)
        loops = (loop for function in module.functions() for loop in loops_in(function))
        looped = set(callees_first([function for loop in loops for function in loop.functions]))

        def is_wanted(node: Node) -> bool:
            return node not in entry_calls and (node.function in looped or not self.in_loops)

        def inline(node: Node, context: Context) -> bool:
            call = Call(node)
            is_forced = self.force and not context.needs.keeps_call(call.callee)
            if reason := why_not_inlined(call, is_forced):
                raise DeclineError(reason)
            inline_function(node, call.callee, list(call.operands), effects)
            return True

        yield Rule(Op(CALL_OPS, where=is_wanted), inline, "calls inlined")


def why_not_inlined(call: Call, force: bool = False) -> str | None:
    node, callee = call.node, call.callee
    if reason := why_protected(node):
        return reason
    if callee.sealed and not (force and "api_implements" in callee.attrs):
        return f"a saved gradient or a fused implementation depends on {callee.name!r}"
    if has_v1_control_flow(callee):
        return f"{callee.name!r} has TF1 control flow"
    for mark in ("_XlaMustCompile", "_noinline"):
        if (callee.attrs.get(mark) or node.attrs.get(mark)) and not force:
            return f"{callee.name!r} is marked {mark}; use inline{{force=true}}"
    marks = {key for key in node.attrs if key[0] == "_"} - _BOOKKEEPING - callee.attrs.keys()
    if marks and not force:
        return f"the call is marked {min(marks)}; use inline{{force=true}}"
    for inner in callee.nodes:
        if inner.attrs.get("shared_name") == b"":
            return f"{inner.name!r} makes a resource that its copies would not share"
    return None


def _entry_calls(module: Module) -> set[Node]:
    """Calls at the top of a model saved from TF2, where loaders look for signatures."""
    if not module.signatures_only:
        return set()
    return {value.node for value in module.graph.results} | set(module.graph.nodes) & {
        before for node in module.setup for before in node.controls
    }


def inline_function(node: Node, callee: Function, operands: list[Value], effects: Effects) -> None:
    """Replace ``node`` by a copy of ``callee`` applied to ``operands``."""
    builder = Builder(node.function, node.name, node.device)
    ordered = [inner for inner in callee.nodes if effects.of(inner).is_ordered]
    # A call reads TF1 variables once, on entry.
    arguments = [builder.identity(value) if value.is_ref else value for value in operands]
    if node.controls:
        gate = Builder(node.function, node.name, node.device, [builder.barrier(node.controls)])
        arguments = [gate.identity(value) for value in arguments]
    cloner = Cloner(
        node.function, dict(zip(callee.params, arguments, strict=True)), f"{node.name}/"
    )
    for copy in cloner.clone(callee.nodes):
        copy.device = copy.device or node.device

    if ordered:  # Nothing in a call starts before all of its operands are ready.
        start = builder.barrier([*node.controls, *(value.node for value in node.inputs)])
        for inner in ordered:
            cloner.node(inner).add_controls([start])
    results = [cloner.value(value) for value in callee.results]
    finished = [*node.predecessors(), *map(cloner.node, [*callee.exit.controls, *ordered])]
    builder.controls = [builder.barrier(finished)]
    outputs = [builder.identity(value) for value in results]
    for old, new in zip(node.outputs, outputs, strict=True):
        if new.shape.is_compatible_with(old.shape):
            new.shape = new.shape.merge_with(old.shape)
        old.replace_uses(new)
    node.set_inputs(outputs)
    node.add_controls(builder.controls)
    node.retire()
