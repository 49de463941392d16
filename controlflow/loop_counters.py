"""The ``isolate-loop-counters`` pass."""

from __future__ import annotations

from dataclasses import dataclass

from controlflow.loop_edits import prepend_counter
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.base import Context, Pass, structured_functions
from tfx_passes.ir import Loop, Module, loops_in
from tfx_passes.targets.onnx import SCAN_OUTPUT_MARK


@dataclass(frozen=True)
class IsolateLoopCounters(Pass):
    """Give each loop a first two carries that nothing depends on.

        n, _, h = while (0, max, h); use(n)
        ->    _, _, n, _, h = while (0, -1, 0, max, h); use(n)

    tf2onnx takes those two for the iteration counter and its maximum, whatever they are: it
    drops their outputs, changes the counter's type, and shows the condition a stale count.
    """

    name = "isolate-loop-counters"

    def run(self, module: Module, context: Context) -> None:
        calls = CallGraph(module)
        for function in reversed(structured_functions(module, context)):
            for loop in loops_in(function):
                if _is_isolated(loop):
                    continue
                if calls.unshare(loop):
                    prepend_counter(loop)
                    context.changed("counters added")
                else:
                    context.declined(loop.node, "the model refers to this loop or its body by name")


def _is_isolated(loop: Loop) -> bool:
    if not loop.reserved_slots:
        return False
    maximum = loop.operands[1].constant()
    if maximum is None or maximum.shape != () or maximum.numpy() != -1:
        return False
    if any(value.users for value in (*loop.node.outputs[:2], *loop.cond.params[:2])):
        return False
    body = loop.body
    own = {body.exit, *(v.node for result in body.results[:2] for v in (result, result.source()))}
    counted = (*body.params[:2], *body.results[:2], body.results[0].source())
    users = {user for value in counted for user in value.users} - own
    is_returned_again = any(value.source() in counted for value in body.results[2:])
    return not is_returned_again and all(SCAN_OUTPUT_MARK in user.attrs for user in users)
