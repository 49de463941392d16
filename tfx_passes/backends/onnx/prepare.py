"""The ``prepare-for-onnx`` pass."""

import re
from collections import Counter
from dataclasses import dataclass

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.trip_counts import conjuncts
from tfx_passes.backends.onnx.rewrites import once_simplified
from tfx_passes.ir import Branch, Builder, Function, Loop, Module, Value, regions_in
from tfx_passes.ir.loop_edits import has_counter, prepend_counter
from tfx_passes.ir.names import Namer
from tfx_passes.ops.lists import NATIVE_LIST_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_COPY = "_tfx_copy"


@dataclass(frozen=True)
class PrepareForOnnx(Pass):
    """Meet what tf2onnx assumes, unchecked, of loops and branches.

        n, _, h = while (0, max, h); use(n)
        ->    _, _, n, _, h = while (0, -1, 0, max, h); use(n)

    It takes a loop's first two carries for the iteration counter and its maximum: it drops their
    outputs, changes the counter's type and shows the condition a stale count. So a loop that
    minds gets two new ones. It also confuses equal names in a function and its caller, and
    converts each function for one caller only, so names are made unique and functions unshared.
    """

    name = "prepare-for-onnx"

    def run(self, module: Module, context: Context) -> None:
        calls, before = CallGraph(module), len(module.functions())
        calls.unshare_all()
        context.changed("functions copied", len(module.functions()) - before)
        functions = structured_functions(module, context)
        for region in (region for function in functions for region in regions_in(function)):
            if isinstance(region, Branch) and calls.is_private(region):
                context.changed("branches fixed in order", _fix_operand_order(region))
            elif isinstance(region, Loop) and not _is_isolated(region):
                if calls.is_private(region):
                    prepend_counter(region)
                    context.changed("counters added")
                else:
                    context.declined(
                        region.node, "the model refers to this loop or its body by name"
                    )
        namer = Namer(node.name for f in module.functions() for node in f.nodes if node.pinned)
        for function in reversed(functions):
            if function is not module.graph:
                is_branch = isinstance(calls.parent(function), Branch)
                context.changed("results copied", _copy_repeated_results(function, is_branch))
            context.changed("nodes renamed", _rename(function, namer))


def _fix_operand_order(branch: Branch) -> bool:
    """Make each side use every operand once, and in order.

    Otherwise the optimiser that tf2onnx runs writes the sides anew, and with them every loop
    around them, without the shapes that onnxruntime needs.
    """
    if all(map(_is_gated, branch.functions)):
        return False
    branch.capture(branch.selector)
    first: dict[Value, int] = {}
    twins = [first.setdefault(value.source(), slot) for slot, value in enumerate(branch.operands)]
    for function in branch.functions:
        for slot, twin in enumerate(twins):
            function.params[slot].replace_uses(function.params[twin])
    selectors = [function.params[twins[-1]] for function in branch.functions]
    branch.remove_operands([slot for slot, twin in enumerate(twins) if twin != slot])
    for function, selector in zip(branch.functions, selectors, strict=True):
        gate = Builder(function).node("IdentityN", function.params)
        for param, copy in zip(function.params, gate.outputs, strict=True):
            param.replace_uses(copy, skip=[gate])
        # The optimiser removes an IdentityN unless it gives a result.
        function.exit.add_input(gate.outputs[function.params.index(selector)])
    branch.node.add_output(*selectors[0].spec)
    return True


def _is_gated(function: Function) -> bool:
    users = {user for param in function.params for user in param.users}
    return [(user.op, user.inputs) for user in users] == [("IdentityN", function.params)] and (
        function.results[-1].node in users
    )


def _copy_repeated_results(function: Function, is_branch: bool) -> int:
    """tf2onnx needs a node for each result, and its optimiser would remove a plain Identity."""
    results = function.results
    sources = [once_simplified(value) for value in results]
    counts = Counter(sources)
    slots = []
    for slot, source in enumerate(sources):
        # Any result of a branch may turn out to be another. The last one is the gate's.
        twins = sum(other.dtype == source.dtype for other in sources) - 1
        may_repeat = is_branch and twins and not _is_copy(source) and slot < len(sources) - 1
        is_repeated = may_repeat or counts[source] > 1 or source in function.params
        if is_repeated and function.params[slot : slot + 1] != [source]:
            slots.append(slot)
    if slots:
        originals = [results[slot] for slot in slots]
        copies = Builder(function).node("IdentityN", [*originals, originals[0]])
        copies.attrs[_COPY] = True
        for slot, copy in zip(slots, copies.outputs, strict=False):
            function.exit.set_input(slot, copy)
    return len(slots)


def _is_copy(value: Value) -> bool:
    """Of one that this pass made, and that the optimiser keeps."""
    return value.node.op == "IdentityN" and _COPY in value.node.attrs


def _rename(function: Function, namer: Namer) -> int:
    hints = {node: node.name for node in function.nodes}
    for param in function.params:  # As export would spell them.
        hints[param.node] = re.sub(r"^(?![a-z])", "a", re.sub(r"\W", "_", param.node.name.lower()))
    renamed = 0
    for node, hint in hints.items():
        if not node.pinned:
            name = namer.claim(hint)
            renamed += name != node.name
            node.name = name
    return renamed


def _is_isolated(loop: Loop) -> bool:
    """Whether the first two carries mean just what tf2onnx takes them to."""
    if not has_counter(loop) or any(value.users for value in loop.node.outputs[:2]):
        return False
    tests = {user for param in loop.cond.params[:2] for user in param.users}
    if tests:  # ONNX's Loop makes this test itself, so a stale copy does no harm.
        test = tests.pop()
        is_limit = not tests and test.op == "Less" and test.inputs == loop.cond.params[:2]
        if (
            not is_limit
            or len(test.output.users) > 1
            or test.output not in conjuncts(loop.cond.results[0])
        ):
            return False
    elif (maximum := loop.operands[1].constant()) is None or maximum.numpy().tolist() != -1:
        return False
    body = loop.body
    own = {body.exit, *(v.node for result in body.results[:2] for v in (result, result.source()))}
    counted = (*body.params[:2], *body.results[:2], body.results[0].source())
    users = {user for value in counted for user in value.users} - own
    is_returned_again = any(value.source() in counted for value in body.results[2:])
    return not is_returned_again and all(NATIVE_LIST_MARK in user.attrs for user in users)
