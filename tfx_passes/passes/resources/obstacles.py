"""Why a variable has to stay a variable. Each reason continues "variable 'v' ..."."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.variables import Uses
from tfx_passes.ir import Function, Loop, Module, Node, Region, Variable
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.passes.cleanup.keep_signatures import stays_sealed, why_not_reducible
from tfx_passes.passes.resources.decompose import why_not_decomposable
from tfx_passes.passes.resources.decompose.rewrite import variables_of
from tfx_passes.rewriting.context import Context

Key = TypeVar("Key")
IS_REFERENCE = "is a TF1 reference; run 'convert-reference-variables' first"


def why_variables_stay(module: Module) -> str | None:
    """What keeps every variable of the model."""
    if has_v1_control_flow(module.graph):
        return "the graph has TF1 control flow; run 'functionalize-control-flow' first"
    return None if module.is_live else why_not_reducible(module)


def unfollowable(module: Module, uses: Mapping[Key, Uses], reducing: bool) -> dict[Key, str | None]:
    """``reducing`` is for passes that first reduce the model to its signatures."""
    regions = dict.fromkeys(region for found in uses.values() for region in found.regions)
    fixed = {
        function
        for function in {function for region in regions for function in region.functions}
        if (stays_sealed(module, function) if reducing else function.sealed)
        or has_v1_control_flow(function)
    }
    loses_pins = reducing and not (module.is_live or module.signatures_only)
    lasting = set(module.setup) if loses_pins else None
    return {key: _why_not_followable(uses[key], fixed, lasting) for key in uses}


def _why_not_followable(uses: Uses, fixed: set[Function], lasting: set[Node] | None) -> str | None:
    """``lasting`` holds the nodes that will stay pinned, unless all of them will."""
    for _, reason in uses.escapes:
        return f"cannot be followed: {reason}"
    for function in (function for region in uses.regions for function in region.functions):
        if function in fixed:
            return f"is passed to {function.name!r}, which cannot be edited"
    copies = [handle.node for handle in uses.handles if handle.node.inputs]
    for node in (*uses.reads, *uses.writes, *copies, *(region.node for region in uses.regions)):
        if node.pinned and (lasting is None or node in lasting):
            return f"is used by {node.name!r}, which the model refers to by name"
    return None


def why_not_forwardable(uses: Uses, effects: Effects) -> str | None:
    """What stops the variable's value from flowing in place of its handle."""
    for node in uses.writes:
        if node.op == "AssignVariableOp":
            continue
        if reason := why_not_decomposable(node):
            return f"is written by {node.op} node {node.name!r}: {reason}"
        if sum(value in uses.handles for value in variables_of(node)) > 1:
            return f"fills two slots of {node.op} node {node.name!r}; give each its own variable"
    for region in dict.fromkeys(uses.regions):
        if reason := _why_not_through(region, uses, effects):
            return reason
    return None


def _why_not_through(region: Region, uses: Uses, effects: Effects) -> str | None:
    for function in region.functions:
        effect = effects.of_function(function)
        params = {param for param in function.params if param in uses.handles}
        if not params & effect.writes:
            continue
        if len(params & effect.reads) > 1:
            return f"has two handles in {function.name!r}, so its writes there have no order"
        if isinstance(region, Loop) and function is region.cond and effect.varies:
            return (
                f"is written in the condition of {region.node.name!r}, which also draws random "
                "numbers; move the write into the body"
            )
    return None


def written_together(uses: Mapping[Key, Uses], keys: Iterable[Key]) -> dict[Key, Node]:
    """The other variables that one op updates along with ``keys``, each with such an op."""
    targets: dict[Node, list[Key]] = defaultdict(list)
    for key in uses:
        for node in uses[key].writes:
            targets[node].append(key)
    pending = list(keys)
    seen, found = set(pending), {}
    while pending:
        for node in uses[pending.pop()].writes:
            for other in targets.pop(node, ()):
                if other not in seen:
                    seen.add(other)
                    found[other] = node
                    pending.append(other)
    return found


def spread_declines(uses: Mapping[Key, Uses], plan: dict[Key, str | None]) -> None:
    """An optimizer op is rewritten for all of its variables or for none."""
    known = {handle for found in uses.values() for handle in found.handles}
    for key in [key for key in plan if not plan[key]]:
        for node in uses[key].writes:
            if not known.issuperset(variables_of(node)):
                plan[key] = f"is updated by {node.name!r} along with a variable that is not known"
    for key, node in written_together(uses, [key for key in plan if plan[key]]).items():
        plan[key] = f"is updated by {node.name!r} along with a variable that has to stay"


def report(plan: Mapping[Variable, str | None], context: Context) -> None:
    for variable, reason in plan.items():
        if reason:
            context.declined(variable.handle.node, f"variable {variable.name!r} {reason}")
