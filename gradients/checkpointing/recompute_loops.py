"""The ``recompute-loops`` pass."""

from dataclasses import dataclass

from gradients.checkpointing import segments
from gradients.checkpointing.future import attach_replay, carries_gradient
from gradients.checkpointing.purity import pure_copy
from tfx_passes.analysis.effects import Effects
from tfx_passes.formats.attached_gradients import is_wrapper, why_not_attachable
from tfx_passes.ir import Builder, Function, Loop, Module, loops_in
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions


@dataclass(frozen=True)
class RecomputeLoops(Pass):
    """Have a loop's gradient run the loop again, so that the forward pass keeps nothing of it.

        y = while (x)    ->    y = f(x)  where  f(x) = while (x), with a custom gradient

    Otherwise the forward pass hands its steps to the backward pass in tensor lists, which cannot
    leave a function that XLA has compiled. With `if-compiled`, the pass applies only to a function
    that is traced inside `jit_compile=True`. Loops that draw random numbers or write variables
    are declined.
    """

    name = "recompute-loops"

    if_compiled: bool = False

    def run(self, module: Module, context: Context) -> None:
        if self.if_compiled and not module.is_compiled:
            return
        skipped = set(module.gradients.values())
        roots = [f for f in module.roots() if f not in skipped and not is_wrapper(f)]
        for function in (f for f in structured_functions(module, context) if f in roots):
            for loop in loops_in(function):
                outputs = (loop.node.outputs[slot] for slot in segments.varying_slots(loop))
                if not any(carries_gradient(value) and value.users for value in outputs):
                    continue
                if reason := _recompute(loop, module):
                    context.declined(loop.node, reason)
                else:
                    context.changed("loops recomputed")


def _recompute(loop: Loop, module: Module) -> str | None:
    if reason := why_not_attachable(module):
        return reason
    if loop.node.is_protected:
        return "the model refers to this loop, or gives it its own gradient"
    effect = Effects().of(loop.node)
    if effect.varies or effect.writes:
        return "it draws random numbers or writes a variable"
    copy = pure_copy(loop, module, [])
    if isinstance(copy, str):
        return copy
    (inner,) = loops_in(copy)
    forward = _alone(inner)
    if reason := attach_replay(module, forward, _alone(inner)):
        return reason
    call = Builder.replacing(inner.node).call(forward, inner.operands)
    results = dict(zip(segments.varying_slots(inner), call.outputs, strict=True))
    for user in inner.node.control_users:
        user.add_controls([call])
    inner.node.replace_with([results.get(slot, v) for slot, v in enumerate(inner.operands)])
    inline_function(loop.node, copy, list(loop.operands), Effects())
    return None


def _alone(loop: Loop) -> Function:
    """``operands -> the outputs that vary``. XLA has to see the constants that give sizes."""
    function = Function("__inference_loop")
    operands = []
    for slot, (value, param) in enumerate(zip(loop.operands, loop.body.params, strict=True)):
        given = function.add_param(f"operand_{slot}", *param.spec)
        constant = value.constant() if value.dtype.is_integer else None
        operands.append(Builder(function).constant(constant) if constant else given)
    copy = segments.copy_loop(loop, function, operands)
    function.exit.set_inputs(copy.node.outputs[slot] for slot in segments.varying_slots(loop))
    return function
