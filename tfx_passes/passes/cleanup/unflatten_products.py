"""The ``unflatten-products`` pass."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.patterns import Op


def _is_plain(product: Node) -> bool:
    has_floats = product.output.dtype.is_floating
    return has_floats and len(product.output.users) == 1 and not product.attrs["transpose_a"]


_PRODUCT = Op("MatMul", Op("Reshape", "x", "flat"), "w", name="product", where=_is_plain)
_FLATTENED = Op("Reshape", _PRODUCT, "shape")


@dataclass(frozen=True)
class UnflattenProducts(RulePass):
    """Multiply a tensor of three or four axes by a matrix directly.

        reshape(reshape(x, [b * t, k]) @ w, [b, t, n])    ->    x @ w

    A `Dense` layer on a sequence is written the first way. Without the reshapes, a runtime can
    fuse the bias, and need not compute shapes in each call.
    """

    name = "unflatten-products"

    def rules(self, context: Context) -> Iterator[Rule]:
        if any(_FLATTENED.match(n) for f in context.module.functions() for n in f.nodes):
            unflatten = functools.partial(_unflatten, shapes=context.shapes)
            yield Rule(_FLATTENED, unflatten, "products unflattened")


def _unflatten(
    node: Node, context: Context, shapes: Shapes, x: Value, w: Value, product: Value, **_: Value
) -> list[Value] | None:
    matmul = product.node
    if x.shape.rank not in (3, 4) or w.shape.rank != 2:
        return None
    given, result = shapes[x].dims or (), shapes[node.output].dims or ()
    depth, width = w.shape[:: -1 if matmul.attrs["transpose_b"] else 1]
    if not (given and depth and width and given[-1] == depth and result == (*given[:-1], width)):
        raise DeclineError("the result is not known to have the operand's leading axes")
    builder = Builder.replacing(node)
    builder.controls += [*matmul.controls, *matmul.inputs[0].node.controls]
    y = builder.op("BatchMatMulV2", x, w, adj_y=matmul.attrs["transpose_b"])
    y.node.name, y.shape = matmul.name, y.shape.merge_with(node.output.shape)
    return [y]
