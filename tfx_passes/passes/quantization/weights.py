"""Finding the constants and variables that ops use as weights."""

from collections import defaultdict

from tfx_passes.analysis.sources import Sources
from tfx_passes.ir import Module, Value
from tfx_passes.passes.quantization.channels import Axes, entries_from, weight_operands


def find_weights(module: Module) -> dict[Value, set[Axes]]:
    """Each constant and variable handle behind a weight, with the channels that its users see."""
    sources, handles = Sources(module), {variable.handle for variable in module.variables}
    nodes = [node for function in module.functions() for node in function.nodes]
    pending = [use for node in reversed(nodes) for use in weight_operands(node)]
    seen, found = set(), defaultdict(set)
    while pending:
        value, axes = use = pending.pop()
        if use in seen:
            continue
        seen.add(use)
        if value.node.op == "Const" or value in handles:
            found[value].add(axes)
        else:
            pending += [(source, axes) for source in sources.of(value) if source]
            pending += entries_from(value, axes)
    return dict(found)
