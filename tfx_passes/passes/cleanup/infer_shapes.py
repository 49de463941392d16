"""The ``infer-shapes`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Function, Module
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions


@dataclass(frozen=True)
class InferShapes(Pass):
    """Record every dimension that can be worked out, inside loops and branches too.

        while (h: [?, ?]) ..., entered with [?, 6] and keeping that    ->    while (h: [?, 6])

    Converters read these shapes and infer little themselves.
    """

    name = "infer-shapes"
    shares_analyses = True

    def run(self, module: Module, context: Context) -> None:
        shapes = context.shapes
        for function in structured_functions(module, context):
            context.changed("shapes refined", record_shapes(function, shapes))


def record_shapes(function: Function, shapes: Shapes) -> int:
    """Give the values the shapes that were inferred, and count those that gain by it."""
    count = 0
    for value in (*function.params, *(v for node in function.nodes for v in node.outputs)):
        inferred = shapes[value].shape
        if value.dtype != tf.resource and not value.shape.is_subtype_of(inferred):
            value.shape = inferred
            count += 1
    return count
