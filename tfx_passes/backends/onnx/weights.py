"""The ``hoist-shared-weights`` pass."""

from dataclasses import dataclass

from tfx_passes.analysis.weights import equal_constants
from tfx_passes.ir import Builder, Call, Function, Module, Region, Tensor, Value
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class HoistSharedWeights(Pass):
    """Pass a large constant that occurs several times into the loops and branches that have it.

        w = const; f(w); while: w = const; g(w)    ->    w = const; f(w); while (w): g(w)

    The model stores such a constant once, in a function that returns it, and tf2onnx fails on a
    call of that function from a loop or branch.
    """

    name = "hoist-shared-weights"

    def run(self, module: Module, context: Context) -> None:
        calls, made = context.calls, dict[tuple[Function, Tensor], Value]()

        def region_around(function: Function) -> Region | None:
            region = calls.parent(function)
            return (
                region
                if region and not isinstance(region, Call) and calls.is_private(region)
                else None
            )

        def within(function: Function, tensor: Tensor) -> Value:
            if (function, tensor) not in made:
                if region := region_around(function):
                    slot = region.capture(within(region.node.function, tensor))
                    made.update({(f, tensor): f.params[slot] for f in region.functions})
                else:
                    made[function, tensor] = Builder(function).constant(tensor)
            return made[function, tensor]

        for nodes in equal_constants(module):
            tensor = nodes[0].attrs["value"]
            for node in nodes:
                if region_around(node.function):
                    node.replace_with([within(node.function, tensor)])
                    context.changed("constants hoisted")
