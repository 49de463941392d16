"""Branches in a loop's body that only repeat the loop's condition. Keras puts its step in one."""

import functools
from collections.abc import Callable, Hashable, Iterator

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Branch, Function, Loop, Node, Value, regions_in
from tfx_passes.ir.kernels import public_attrs


def sure_branches(loop: Loop) -> set[Node]:
    """The If nodes of the body that always take their first side."""
    in_cond, in_body = _formulas(loop.cond), _formulas(loop.body)
    holding = set(map(in_cond, _conjuncts(loop.cond.results[0])))
    return {
        branch.node
        for branch in regions_in(loop.body)
        if isinstance(branch, Branch)
        and not branch.is_case
        and holding.issuperset(map(in_body, _conjuncts(branch.selector)))
    }


def _conjuncts(value: Value) -> Iterator[Value]:
    value = value.source()
    if value.node.op == "LogicalAnd" and value.shape.rank == 0:
        for operand in value.node.inputs:
            yield from _conjuncts(operand)
    else:
        yield value


def _formulas(function: Function) -> Callable[[Value], Hashable]:
    """Values of a loop's two functions are equal if they have the same formula."""
    effects = Effects()

    @functools.cache
    def formula(value: Value, depth: int = 6) -> Hashable:
        value = value.source()
        node = value.node
        if value in function.params:
            return function.params.index(value)
        if not depth or node.callees() or not effects.of(node).is_pure:
            return value
        operands = (formula(operand, depth - 1) for operand in node.inputs)
        return node.op, public_attrs(node.attrs), value.index, *operands

    return formula
