"""The ``case-to-if`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.ir import Branch, Builder, Function, Node, Value, clone_function
from tfx_passes.ir.regions import CASE_OPS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op


@dataclass(frozen=True)
class CaseToIf(RulePass):
    """Turn each many-way branch into two-way ones, which TFLite and ONNX have.

        case i: f, g, h    ->    if i == 0: f else: (if i == 1: g else: h)

    An index out of range takes the last branch, as before.
    """

    name = "case-to-if"

    def rules(self, context: Context) -> Iterator[Rule]:
        yield Rule(Op(CASE_OPS), _as_chain, "cases turned into ifs")


def _as_chain(node: Node, context: Context) -> list[Value]:
    case = Branch(node)
    branches, operands = case.functions, [*case.operands, case.selector]
    otherwise = branches[-1]
    # The chain is built from its far end. Each link takes the index as a last operand.
    for number in reversed(range(1, len(branches) - 1)):
        link = Function(f"{branches[number].name}_or_later")
        params = [link.add_param_like(value) for value in operands]
        inner = _test(Builder(link), number, branches[number], otherwise, params)
        link.exit.set_inputs(inner.outputs)
        link.exit.add_controls([inner])
        otherwise = link
    first = _test(Builder.replacing(node), 0, branches[0], otherwise, operands)
    for user in node.control_users:
        user.add_controls([first])
    return first.outputs


def _test(
    builder: Builder, number: int, then: Function, otherwise: Function, operands: list[Value]
) -> Node:
    is_chosen = builder.op("Equal", operands[-1], builder.constant(number))
    return builder.branch(
        is_chosen, _taking(then, operands), _taking(otherwise, operands), operands
    )


def _taking(function: Function, operands: list[Value]) -> Function:
    """``function``, or a copy of it that also takes the index."""
    if len(function.params) == len(operands):
        return function
    copy = clone_function(function)
    copy.add_param_like(operands[-1])
    return copy
