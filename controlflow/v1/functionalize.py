"""The ``functionalize-control-flow`` pass."""

from dataclasses import dataclass

from controlflow.v1.frames import UnconvertibleError
from controlflow.v1.plan import Plan
from controlflow.v1.restructure import restructure
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Module
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class FunctionalizeControlFlow(Pass):
    """Turn TF1's Switch, Merge, Enter and Exit into If, Case and While.

        f, t = Switch(x, p); y = Merge(neg(f), exp(t))    ->    y = If(p, exp, neg, x)
        Enter, Merge, LoopCond, Switch, NextIteration, Exit    ->    While

    The structure is found from which values can be dead, so graphs that were optimised, pruned
    or differentiated convert too. Nodes that no signature or collection needs are dropped, and
    the outputs of one signature are from then on computed together. A function is converted
    whole or not at all.
    """

    name = "functionalize-control-flow"

    def run(self, module: Module, context: Context) -> None:
        functions = [f for f in module.editable_functions() if has_v1_control_flow(f)]
        if not functions:
            return
        effects = Effects(module)
        for function in functions:
            try:
                plan = Plan(function, module, effects)
            except UnconvertibleError as error:
                context.declined(error.node, error.reason)
                continue
            regions = restructure(plan)
            context.changed("graphs converted")
            context.changed("loops formed", len(plan.loops))
            context.changed("branches formed", len(regions) - len(plan.loops))
