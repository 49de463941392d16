"""The ``convert-reference-variables`` pass."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from controlflow.v1.frames import UnconvertibleError
from controlflow.v1.references import declaration_of, reference_operands
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Function, Module, Node, Value, ancestors
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.state import writes_variables
from tfx_passes.ops.tf1 import ASSIGNMENTS, REFERENCE_VARIABLES
from tfx_passes.passes.cleanup.keep_signatures import (
    reduce_to_signatures,
    serving_nodes,
    why_not_reducible,
)
from tfx_passes.passes.resources.references import convert_references
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class ConvertReferenceVariables(Pass):
    """Turn the reference variables of a TF1 SavedModel into resource variables.

        v = VariableV2(); y = AssignAdd(v, x) * 2
            ->    v = VarHandleOp(); AssignAddVariableOp(v, x); y = ReadVariableOp(v) * 2

    XLA compiles only those, and only those can be followed into loops and branches. The model's
    saver and training ops use the references, so it is reduced as by `keep-signatures`.
    """

    name = "convert-reference-variables"

    def run(self, module: Module, context: Context) -> None:
        serving = serving_nodes(module) if any(v.handle.is_ref for v in module.variables) else ()
        roots = [v.handle.node for v in module.variables if v.handle.is_ref]
        if not any(root in serving for root in roots):
            return
        try:
            _check(module, _declarations(module, roots), set(serving))
        except UnconvertibleError as error:
            context.declined(error.node, error.reason)
            return
        reduce_to_signatures(module, context)
        roots = [root for root in roots if root in module.graph.nodes]
        declarations = _declarations(module, roots)
        by_function: dict[Function, list[Value]] = defaultdict(list)
        for node in declarations:
            by_function[node.function].append(node.output)
        fetched_after = _writes_before_fetch(module)
        for function, references in by_function.items():
            convert_references(references, fetched_after if function is module.graph else _none)
        for root in roots:
            root.attrs["shared_name"] = root.name.encode()
        _pass_handles_in(declarations, CallGraph(module))
        context.changed("variables converted", len(roots))


def _declarations(module: Module, roots: list[Node]) -> dict[Node, Node]:
    """Every node that opens one of the variables, with that variable's own node."""
    by_name = {_shared_name(root): root for root in roots}
    return {
        node: by_name[_shared_name(node)]
        for function in module.functions()
        for node in function.nodes
        if node.op in REFERENCE_VARIABLES and _shared_name(node) in by_name
    }


def _shared_name(node: Node) -> tuple[bytes, bytes]:
    return node.attrs["container"], node.attrs["shared_name"] or node.name.encode()


def _check(module: Module, declarations: dict[Node, Node], serving: set[Node]) -> None:
    graph, calls = module.graph, CallGraph(module)
    if reason := why_not_reducible(module):
        raise UnconvertibleError(graph.exit, reason)
    if has_v1_control_flow(graph):
        raise UnconvertibleError(
            graph.exit, "it has TF1 control flow; run 'functionalize-control-flow' first"
        )
    for node, root in declarations.items():
        around = [region.node for region in calls.enclosing(node.function)]
        if node in module.setup or (
            node is not root and (not around or around[-1].function is not graph)
        ):
            raise UnconvertibleError(node, f"the variable {root.name!r} is also known by name here")
    for function in dict.fromkeys(node.function for node in declarations):
        for node in (n for n in function.nodes if function is not graph or n in serving):
            known = [declaration_of(value) in declarations for value in reference_operands(node)]
            if any(known) and not (all(known) and _has_resource_form(node)):
                raise UnconvertibleError(node, "it cannot be made to work on resource variables")


def _has_resource_form(node: Node) -> bool:
    if node.op in (*ASSIGNMENTS, "IsVariableInitialized"):
        return not node.pinned
    return not node.pinned and writes_variables(node.op) and bool(op_def(f"Resource{node.op}"))


def _writes_before_fetch(module: Module) -> Callable[[int], list[Node]]:
    """A fetched reference shows every write of its signature."""
    effects = Effects(module)
    writes = [node for node in module.graph.nodes if effects.of(node).must_run]
    runs = [
        (set(s.outputs.values()), ancestors(v.node for v in module.outputs_of(s).values()))
        for s in module.signatures.values()
    ]
    return lambda slot: [
        node for node in writes if all(node in nodes for slots, nodes in runs if slot in slots)
    ]


def _none(slot: int) -> list[Node]:
    return []


def _pass_handles_in(declarations: dict[Node, Node], calls: CallGraph) -> None:
    slots: dict[tuple[Node, Node], int] = {}
    for node, root in declarations.items():
        if node is root:
            continue
        regions = list(calls.enclosing(node.function))
        functions = [node.function, *(region.node.function for region in regions[:-1])]
        handle = root.output
        for region, function in reversed(list(zip(regions, functions, strict=True))):
            if (region.node, root) not in slots:
                slots[region.node, root] = region.capture(handle)
            handle = function.params[slots[region.node, root]]
        node.replace_with([handle])
