"""The ``checkpoint-loops`` pass."""

from dataclasses import dataclass

from gradients.checkpointing import segments
from gradients.checkpointing.future import carries_gradient, checkpoint_future_gradient
from gradients.checkpointing.present import backward_loops, checkpoint_present_gradient
from gradients.checkpointing.purity import pure_copy
from tfx_passes.analysis.effects import Effects
from tfx_passes.formats.attached_gradients import is_wrapper, why_not_attachable
from tfx_passes.ir import Call, Function, Loop, Module, Node, loops_in, regions_in
from tfx_passes.ir.module import callees_first
from tfx_passes.passes.cleanup.inline import inline_function, why_not_inlined
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions


@dataclass(frozen=True)
class CheckpointLoops(Pass):
    """Have the gradient of a loop of T trips keep about √T states, and recompute the rest.

        while c(s): s = f(s)    ->    while c(s): keep s; for up to √T trips: s = f(s)

    The gradient may be in the graph already, or be taken later by a tape. It costs one more
    forward run, and T need not be known. Loops inside the loop are recomputed with it.

    The second run sees the same variables and random draws, and repeats no write, print or
    assertion. Draws from TensorFlow's hidden generator become other numbers of the same
    distribution. A variable that the loop writes gets its gradient as after `lift-resources`. A
    loop that reads an iterator or calls Python is declined.
    """

    name = "checkpoint-loops"
    precedes_gradients = True

    def run(self, module: Module, context: Context) -> None:
        editable = set(structured_functions(module, context))
        gradients = set(module.gradients.values())
        pending = [f for f in module.roots() if f not in gradients and not is_wrapper(f)]
        seen = set(pending)
        while pending:
            function = pending.pop()
            if function in editable:
                _checkpoint_loops_in(function, module, context)
            for node in function.nodes:
                callees = node.callees()
                fresh = [f for f in callees if f not in seen and segments.MARK not in node.attrs]
                seen.update(fresh)
                pending += fresh


def _checkpoint_loops_in(function: Function, module: Module, context: Context) -> None:
    _inline_gradient_pairs(function, context)
    for node in [loop.node for loop in loops_in(function)]:
        loop = Loop(node)
        is_differentiable = any(
            carries_gradient(node.outputs[slot]) for slot in segments.varying_slots(loop)
        )
        if node not in function.nodes or segments.MARK in node.attrs or not is_differentiable:
            continue
        notes: list[str] = []
        if reason := _checkpoint(loop, module, notes):
            context.declined(node, reason)
        else:
            context.changed("loops checkpointed")
            for note in notes:
                if note not in context.report.notes:
                    context.note(note)


def _checkpoint(loop: Loop, module: Module, notes: list[str]) -> str | None:
    is_present = bool(backward_loops(loop))
    if loop.node.is_protected:
        return "the model refers to this loop, or gives it its own gradient"
    if not is_present and _has_tapes(loop):
        return "it is part of a gradient whose other loop is out of reach; run 'inline' first"
    if not is_present and (reason := why_not_attachable(module)):
        return reason
    copy = pure_copy(loop, module, notes)
    if isinstance(copy, str):
        return copy
    if not is_present and (reason := checkpoint_future_gradient(loops_in(copy)[0], module)):
        return reason
    function, before = loop.node.function, set(loop.node.function.nodes) if is_present else set()
    inline_function(loop.node, copy, list(loop.operands), Effects())
    if is_present:
        checkpoint_present_gradient(*(new for new in loops_in(function) if new.node not in before))
    return None


def _has_tapes(loop: Loop) -> bool:
    steps = (result.source().node.op for result in loop.body.results)
    return any(op in ("TensorListPushBack", "TensorListPopBack") for op in steps)


def _inline_gradient_pairs(function: Function, context: Context) -> None:
    """A tape around a call puts the forward and the backward loop in two functions."""
    while calls := [
        call
        for call in regions_in(function)
        if isinstance(call, Call)
        and _is_half_of_a_gradient(call.node)
        and not why_not_inlined(call)
    ]:
        for call in calls:
            inline_function(call.node, call.callee, list(call.operands), Effects())
        context.changed("calls inlined", len(calls))


def _is_half_of_a_gradient(node: Node) -> bool:
    (callee,) = node.callees()
    is_paired = any(key.endswith("ward_function_name") for key in callee.attrs)
    return is_paired and any(loops_in(function) for function in callees_first([callee]))
