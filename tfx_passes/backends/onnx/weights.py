"""The ``hoist-shared-weights`` pass."""

import functools
from dataclasses import dataclass

from tfx_passes.analysis.weights import equal_constants
from tfx_passes.ir import Builder, Call, Function, Module, Region, Tensor, Value
from tfx_passes.passes.cleanup.captures import Captures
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
        calls, captures = context.calls, Captures()

        def parent(function: Function) -> Region | None:
            region = calls.parent(function)
            is_inner = region and not isinstance(region, Call) and calls.is_private(region)
            return region if is_inner else None

        for nodes in equal_constants(module):
            make = functools.partial(_constant, nodes[0].attrs["value"])
            for node in (node for node in nodes if parent(node.function)):
                node.replace_with([captures.value_in(node.function, make, parent, make)])
                context.changed("constants hoisted")


def _constant(tensor: Tensor, function: Function) -> Value:
    return Builder(function).constant(tensor)
