"""Several iterations of a loop as one function."""

from controlflow.optimize.counted import induction
from controlflow.optimize.invariants import Invariants
from controlflow.optimize.region_pass import Analyses
from tfx_passes.ir import Builder, Cloner, Function, Node


def repeated_body(invariants: Invariants, copies: int, analyses: Analyses) -> Function:
    """A function with the interface of the body that runs it ``copies`` times."""
    loop, body = invariants.loop, invariants.loop.body
    block = Function(f"{body.name}_times_{copies}")
    params = [block.add_param_like(param) for param in body.params]
    builder = Builder(block)
    shared = _shared_nodes(invariants)
    others = [node for node in body.nodes if node not in shared]
    ordered = [node for node in others if analyses.effects.of(node).is_ordered]
    # The results' own Identity ops are skipped, but not what they wait for.
    ends = [*body.exit.controls, *ordered]
    for result in body.results:
        while result is not result.source():
            ends += result.node.controls
            result = result.node.inputs[result.index]
    has_effects = analyses.effects.of(loop.node).must_run

    cloner = Cloner(block, {})
    carries = params
    finished: list[Node] = []
    for number in range(copies):
        cloner.values.update(zip(body.params, carries, strict=True))
        for copy in cloner.clone(others if number else body.nodes):
            copy.name = f"step_{number}/{copy.name.rpartition('/')[2]}"
            copy.attrs.pop("_class", None)
        if has_effects and number:
            finished = [builder.barrier(finished)]
            for node in ordered:
                cloner.node(node).add_controls(finished)
        finished += map(cloner.node, ends)
        carries = [
            params[slot] if loop.is_invariant(slot) else cloner.value(result.source())
            for slot, result in enumerate(body.results)
        ]

    finished = [builder.barrier(finished)]
    builder.controls = finished
    for slot, (param, carry) in enumerate(zip(params, carries, strict=True)):
        counter = induction(loop, body.params[slot], analyses)
        if counter and copies > 1:  # The values in between are then computed only if needed.
            step = Builder(block).constant(copies * counter.step, param.dtype)
            carry = Builder(block).op("AddV2", param, step)
        block.exit.add_input(param if loop.is_invariant(slot) else builder.identity(carry))
    block.exit.add_controls(finished)
    return block


def _shared_nodes(invariants: Invariants) -> set[Node]:
    """Those of which one copy serves all iterations: no order of effects passes through them."""
    body = invariants.loop.body
    shared = {param.node for param in body.params if param in invariants.values}
    for node in body.sorted_nodes():
        is_invariant = node in invariants.movable or node.op == "NoOp"
        if is_invariant and shared.issuperset(node.predecessors()):
            shared.add(node)
    return shared
