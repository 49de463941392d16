"""The ``case-to-if`` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tfx_passes.base import Context, FunctionPass
from tfx_passes.ir import Branch, Builder, Function, Node, Value, clone_function, regions_in


@dataclass(frozen=True)
class CaseToIf(FunctionPass):
    """Turn each many-way branch into two-way ones, which TFLite and ONNX have.

        case i: f, g, h    ->    if i == 0: f else: (if i == 1: g else: h)

    An index out of range takes the last branch, as before.
    """

    name = "case-to-if"

    def run_on(self, function: Function, context: Context) -> None:
        for case in regions_in(function):
            if not (isinstance(case, Branch) and case.is_case):
                continue
            if case.node.pinned:
                context.declined(case.node, "the model refers to this branch by name")
                continue
            node, branches = case.node, case.functions
            otherwise = branches[-1]
            # The chain is built from its far end. Each link takes the index as a last operand.
            for number in reversed(range(1, len(branches) - 1)):
                link = Function(f"{branches[number].name}_or_later")
                params = [link.add_param_like(value) for value in (*case.operands, case.selector)]
                inner = _test(Builder(link), number, branches[number], otherwise, params)
                link.exit.set_inputs(inner.outputs)
                link.exit.add_controls([inner])
                otherwise = link
            operands = [*case.operands, case.selector]
            first = _test(Builder.replacing(node), 0, branches[0], otherwise, operands)
            for user in node.control_users:
                user.add_controls([first])
            node.replace_with(first.outputs)
            context.changed("cases turned into ifs")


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
