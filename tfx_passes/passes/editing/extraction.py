"""Copying the part of the top-level graph that lies between given tensors."""

from collections import defaultdict
from dataclasses import dataclass

from tfx_passes.analysis.effects import Effects, is_handle, resource_root
from tfx_passes.ir import Builder, Cloner, Module, Node, Signature, Value, ancestors
from tfx_passes.passes.cleanup.keep_signatures import fetched_nodes


@dataclass
class Piece:
    old_inputs: set[Value]  # Those that are still needed.
    new_inputs: dict[Value, Value]  # A placeholder for each tensor that is needed.
    outputs: list[Value]
    lost_effects: list[Node]


def extract(
    module: Module, signature: Signature, inputs: list[Value], outputs: list[Value]
) -> Piece:
    """Compute ``outputs`` anew, with placeholders for ``inputs``.

    The old nodes stay as they are, for other signatures. An effect that the outputs wait for
    stays if it needs no further input.
    """
    graph, effects = module.graph, Effects(module)
    old_inputs = {value.node for value in signature.inputs.values()}
    served = ancestors(fetched_nodes(module, signature), stop=old_inputs.__contains__)
    order = graph.sorted_nodes()
    acting = [node for node in order if node in served and effects.of(node).must_run]
    needed, writers = _needed(
        outputs, {value.node for value in inputs} | old_inputs, acting, effects
    )

    builder = Builder(graph)
    placeholders = {
        value: builder.op("Placeholder", dtype=value.dtype, shape=value.shape)
        for value in inputs
        if value.node in needed
    }
    awaited = ancestors([*(value.node for value in outputs), *writers], old_inputs.__contains__)
    cloner, lost = Cloner(graph, {}), set()
    for node in (node for node in order if node in awaited):
        fed = placeholders.get(node.outputs[0]) if node.outputs else None
        is_lost = node not in needed and (
            node in old_inputs or any(value.node in lost for value in node.inputs)
        )
        if fed is not None or is_lost:
            # What came before still comes before, as far as it is left.
            before = [] if node in old_inputs else map(cloner.node, node.predecessors())
            cloner.nodes[node] = stand_in = builder.barrier(before)
            if fed is None:
                lost.add(node)
            else:
                cloner.values[node.output] = Builder(graph, controls=[stand_in]).identity(fed)
        elif node not in old_inputs and any(other in cloner.nodes for other in node.predecessors()):
            cloner.clone([node])

    final = Builder(graph, controls=map(cloner.node, writers))
    return Piece(
        {value for value in signature.inputs.values() if value.node in needed},
        placeholders,
        [final.identity(cloner.value(value)) for value in outputs],
        [node for node in acting if node in lost or node not in awaited],
    )


def _needed(
    outputs: list[Value], given: set[Node], acting: list[Node], effects: Effects
) -> tuple[set[Node], list[Node]]:
    """The nodes whose values reach the outputs, in this call or a later one, and the writers."""
    writers_of: dict[Value, list[Node]] = defaultdict(list)
    for node in acting:
        for root in effects.of(node).writes | effects.of(node).escapes:
            writers_of[root].append(node)
    needed: set[Node] = set()
    writers: dict[Node, None] = {}
    pending = [value.node for value in outputs]
    while pending:
        node = pending.pop()
        if node not in needed:
            needed.add(node)
            for value in node.inputs if node not in given else ():
                found = writers_of.pop(resource_root(value), []) if is_handle(value) else []
                writers.update(dict.fromkeys(found))
                pending += [value.node, *found]
    return needed, list(writers)
