"""Which nodes run for which request.

A session runs only what the fetched tensors need, even within a loop or a branch, while If and
While run whole. Serving must not come to need the labels or to run the updates of training.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from controlflow.v1.frames import Frame, Step, UnconvertibleError
from tfx_passes.ir import Module, Node
from tfx_passes.ops.traits import FEEDS

_Item = TypeVar("_Item", bound=Step)


def requests_of(module: Module) -> list[list[Node]]:
    """The sets of top-level nodes that the outside runs together."""
    requests = [
        [value.node for value in (*s.inputs.values(), *module.outputs_of(s).values())]
        for s in module.signatures.values()
    ]
    in_signatures = {node for request in requests for node in request}
    graph = module.graph
    singles = [
        *graph.exit.predecessors(),
        *(node for node in graph.nodes if node.pinned),
        *(variable.handle.node for variable in module.variables),
        *(table.handle.node for table in module.tables),
    ]
    return requests + [[node] for node in dict.fromkeys(singles) if node not in in_signatures]


def demand_of(
    requests: list[list[Node]], nodes: list[Node], frames: list[Frame], effects: set[Node]
) -> dict[Step, int]:
    """For each step of the outermost frame, a bit for each request that needs it."""
    root = frames[0]
    outermost: dict[Step, Step] = {step: step for step in root.steps}
    for frame in frames[1:]:
        outermost.update(dict.fromkeys(frame.steps, outermost[frame]))
    whole = spread(
        [[outermost[node] for node in request] for request in requests],
        root.steps,
        root.before.__getitem__,
    )
    exact = spread(requests, nodes, Node.predecessors)
    for node in nodes:
        is_felt = node in effects or (node.op in FEEDS and node.op != "PlaceholderWithDefault")
        if is_felt and whole[outermost[node]] & ~exact[node]:
            raise UnconvertibleError(
                node,
                "a loop needs it for only some of the model's signatures and named nodes, but as "
                "a While would need it for all; run 'keep-signatures' first, or export each "
                "signature on its own",
            )
    return whole


def spread(
    requests: list[list[_Item]], order: list[_Item], before: Callable[[_Item], Iterable[_Item]]
) -> dict[_Item, int]:
    """For each of ``order``, which has producers first, a bit for each request that needs it."""
    masks = dict.fromkeys(order, 0)
    for bit, request in enumerate(requests):
        for item in request:
            masks[item] |= 1 << bit
    position = {item: index for index, item in enumerate(order)}
    for index in reversed(range(len(order))):
        pending = [order[index]]
        while pending:  # More than one round only where a back edge leads to a finished node.
            item = pending.pop()
            for earlier in before(item):
                if masks[item] & ~masks[earlier]:
                    masks[earlier] |= masks[item]
                    if position[earlier] >= index:
                        pending.append(earlier)
    return masks
