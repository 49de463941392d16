"""Finding the ``cut`` that takes the ops which a target refuses off one end of a model."""

import copy
import logging
from collections.abc import Iterator
from pathlib import Path

from tfx_passes import catalog
from tfx_passes.errors import Error
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import Call, Function, Module, Node, Signature, Value, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options

progress = logging.getLogger("tfx_passes")

FLATTEN = "keep-signatures,inline{force=true},prune"


def find_cut(source: Path, manager: PassManager, refused: Module) -> str | None:
    """The smallest cut with which the target is reached. Each candidate is really tried."""
    assert manager.target is not None
    blocking = [blocker.node for blocker in manager.target.blockers(refused)]
    ops, names = {node.op for node in blocking}, {node.name for node in blocking}
    if not (ops and refused.signatures):
        return None
    progress.info("looking for a way out")
    module = read_saved_model(source).module
    PassManager(Options([*manager.passes, FLATTEN])).run(module)
    for _, cut in sorted(_candidates(module, ops, names)):
        trial = copy.copy(manager)
        try:
            trial.passes = [*manager.passes, *catalog.resolve(cut)]
            trial.run(read_saved_model(source).module)
        except Error:
            continue
        return cut
    return None


def _candidates(module: Module, ops: set[str], names: set[str]) -> Iterator[tuple[int, str]]:
    """A cut at each end, with the number of nodes that it takes away."""
    main = module.signatures.get("serving_default") or next(iter(module.signatures.values()))
    function, outputs, inputs = computation_of(module, main)

    def is_in_the_way(node: Node) -> bool:
        inner = (other for callee in callees_first(node.callees()) for other in callee.nodes)
        is_named = node.name in names or any(name.startswith(f"{node.name}/") for name in names)
        return is_named or any(other.op in ops for other in inner)

    nodes = function.sorted_nodes()
    blocking, fed = set(filter(is_in_the_way, nodes)), following(nodes, {v.node for v in inputs})

    def crossing(before: set[Node], after: set[Node]) -> list[str]:
        values = (v.source() for node in nodes if node in after for v in node.inputs)
        computed = (v for v in values if v.node in before and v.node in fed and v not in inputs)
        return list(dict.fromkeys(value.name for value in computed))

    head = _with_copies(nodes, data_ancestors(blocking))
    if tensors := crossing(head, set(nodes) - head):
        yield len(head), f"cut{{inputs={','.join(tensors)}}}"
    tail = following(nodes, blocking)
    kept = [key for key, value in outputs.items() if value.node not in tail]
    tensors = crossing(set(nodes) - tail, tail) if len(kept) < len(outputs) else []
    if kept or tensors:
        yield len(tail), f"cut{{outputs={','.join([*kept, *tensors])}}}"


def computation_of(
    module: Module, signature: Signature
) -> tuple[Function, dict[str, Value], set[Value]]:
    """The graph that a signature computes in, with its outputs and inputs there."""
    outputs = {key: value.source() for key, value in module.outputs_of(signature).items()}
    inputs, calls = set(signature.inputs.values()), {region_of(v.node) for v in outputs.values()}
    if len(calls) == 1 and isinstance(call := calls.pop(), Call):
        params = {p for p, v in zip(call.callee.params, call.operands, strict=True) if v in inputs}
        return call.callee, {k: call.callee.results[v.index] for k, v in outputs.items()}, params
    return module.graph, outputs, inputs


def following(nodes: list[Node], roots: set[Node]) -> set[Node]:
    found = set(roots)
    for node in nodes:
        if any(value.node in found for value in node.inputs):
            found.add(node)
    return found


def data_ancestors(roots: set[Node]) -> set[Node]:
    found, pending = set(roots), list(roots)
    while pending:
        fresh = {value.node for value in pending.pop().inputs} - found
        found |= fresh
        pending += fresh
    return found


def _with_copies(nodes: list[Node], some: set[Node]) -> set[Node]:
    return some | {n for n in nodes if n.op == "Identity" and n.output.source().node in some}
