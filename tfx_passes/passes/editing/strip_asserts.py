"""The ``strip-asserts`` pass."""

from dataclasses import dataclass

from tfx_passes.ir import Module
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops import traits
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.editing import preparation
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

_DEPARTURE = "inputs that failed an assertion now give results, which may be meaningless"


@dataclass(frozen=True)
class StripAsserts(Pass):
    """Remove assertions, the branches that guard them, and the work that only fed them.

        if not all(x >= 0): Assert(...); y = check_numerics(sqrt(x))    ->    y = sqrt(x)

    This changes results on purpose: a call that raised an error now returns something. Other
    effects stay, in their order. The model is then pruned as by `prune`.
    """

    name = "strip-asserts"

    def run(self, module: Module, context: Context) -> None:
        nodes = [node for function in module.functions() for node in function.nodes]
        checks = [node for node in nodes if node.op in traits.ASSERTIONS]
        if not checks:
            return
        for node in checks:
            if node.op == "Assert":
                # Its operands may be all that orders it after an effect, or makes it dead.
                node.add_controls([value.node for value in node.inputs])
                node.become("NoOp", [], {})
            else:
                node.become("Identity", list(node.inputs), {"T": node.attrs["T"]})
        context.changed("assertions removed", len(checks))
        if any(map(has_v1_control_flow, {node.function for node in checks})) and (
            reason := preparation.convert_v1_control_flow(module, context)
        ):
            context.declined(module.graph.exit, f"what fed the assertions stays, because {reason}")
        removed = Prune().run_as_step(context).changes.get("nodes removed", 0)
        context.changed("nodes removed", removed)
        context.note(_DEPARTURE)
        module.departures.append(_DEPARTURE)
