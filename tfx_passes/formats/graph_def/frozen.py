"""A model without variables as one GraphDef file."""

from pathlib import Path
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfx_passes.errors import RefusedError
from tfx_passes.formats.disk.wire import write_message
from tfx_passes.ir import Builder, Cloner, Function, Module, Node, Tensor, Value, ancestors
from tfx_passes.ir.clone import deep_clone
from tfx_passes.ir.names import Namer, as_node_name
from tfx_passes.ir.save import save_graph
from tfx_passes.ops.state import VARIABLE_DECLARATIONS
from tfx_passes.ops.traits import FEEDS
from tfx_passes.passes.cleanup.inline import Inline
from tfx_passes.passes.cleanup.keep_signatures import serving_nodes
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.releases.graphs import fit_graph
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.report import PassReport


def write_frozen_graph(module: Module, versions: Any, file: Path) -> list[str]:
    """Write the signatures as a flat graph; return sentences that name its inputs and outputs.

    ``module`` is left as it is.
    """
    serving = serving_nodes(module)
    _refuse_unless_self_contained(module, serving)
    flat = Module(Function("graph"))
    cloner = Cloner(flat.graph, {})
    for copy in cloner.clone(node for node in module.graph.nodes if node in serving):
        copy.map_callees(deep_clone)
    sentences = _name_interface(module, flat.graph, cloner)
    # Few readers of frozen graphs know calls.
    for step in (Inline(), Prune()):
        step.run(flat, Context(flat, PassReport(step.name)))
    graph_def = GraphDef(versions=versions)
    weights: list[Tensor] = []
    save_graph(flat, graph_def, left_out=weights)
    fit_graph(graph_def, module.release)
    write_message(graph_def, file, weights)
    return sentences


def _refuse_unless_self_contained(module: Module, serving: set[Node]) -> None:
    if not module.signatures:
        raise RefusedError("a GraphDef is made from the signatures, and the model has none")
    for node in (node for node in module.graph.nodes if node in serving):
        if node.op in VARIABLE_DECLARATIONS:
            raise RefusedError(
                f"a GraphDef cannot hold the value of the variable {node.name!r}; "
                "use the target 'frozen'"
            )
    stored = [*(table.handle for table in module.tables), *module.foreign_state]
    needs = [f"the stored entries of {v.node.name!r}" for v in stored if v.node in serving]
    needs += [f"the asset file that {n.name!r} names" for n in module.setup if _is_asset(n)]
    if needs:
        raise RefusedError(f"a GraphDef cannot hold {needs[0]}; use the SavedModel instead")


def _is_asset(node: Node) -> bool:
    return node.op in (*FEEDS, "Const") and bool(node.output.users)


def _name_interface(module: Module, graph: Function, cloner: Cloner) -> list[str]:
    """Tensors are named after their keys, and after their signature too if there are several."""
    namer, sentences = Namer(), []
    inputs: dict[Value, Value] = {}
    for name, signature in module.signatures.items():
        prefix = f"{name}/" if len(module.signatures) > 1 else ""
        for key, original in signature.inputs.items():
            if original not in inputs:
                scope = "" if key in module.initial_state else prefix
                inputs[original] = _as_input(cloner.value(original), _claim(namer, scope + key))
    for name, signature in module.signatures.items():
        prefix = f"{name}/" if len(module.signatures) > 1 else ""
        outputs = {}
        for key, original in module.outputs_of(signature).items():
            value = inputs.get(original) or cloner.value(original)
            outputs[key] = f"{_claim(namer, prefix + key)}:0"
            graph.result_names.append(outputs[key])
            graph.exit.add_input(value)
        given = {key: inputs[value].name for key, value in signature.inputs.items()}
        sentences.append(f"in the GraphDef, {name!r} takes {given!r} and returns {outputs!r}")
    setup = [cloner.node(node) for node in module.setup]
    if any(node.op != "NoOp" for node in ancestors(setup)):
        start = Builder(graph).barrier(setup)
        start.name, start.pinned = _claim(namer, "init"), True
        sentences.append(f"run the GraphDef's node {start.name!r} once first, to fill its tables")
    return sentences


def _claim(namer: Namer, text: str) -> str:
    return namer.claim(as_node_name(text))


def _as_input(value: Value, name: str) -> Value:
    """TF1 signatures may feed any tensor, but importers look for placeholders."""
    if value.node.op not in FEEDS:
        builder = Builder(value.node.function)
        fed = builder.op("Placeholder", dtype=value.dtype.base_dtype, shape=value.shape)
        value.replace_uses(fed)
        value = fed
    value.node.name, value.node.pinned = name, True
    return value
