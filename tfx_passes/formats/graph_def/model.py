"""GraphDefs in and out."""

from collections.abc import Iterable
from typing import Any

from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfx_passes.errors import ModelError, UsageError, suggestion
from tfx_passes.formats.graph_def.reimport import prepare_for_import
from tfx_passes.ir import Module, Node, Signature, Value
from tfx_passes.ir.clone import separate_control_flow
from tfx_passes.ir.load import load_graph
from tfx_passes.ir.save import save_graph
from tfx_passes.ir.validation import validate
from tfx_passes.ops.traits import FEEDS
from tfx_passes.releases.graphs import fit_graph


class NamedGraph:
    """A freshly loaded module, whose nodes still have the names that the outside uses."""

    def __init__(self, graph_def: GraphDef) -> None:
        graph, self.library = load_graph(graph_def)
        self.module = Module(graph)
        self.nodes = {node.name: node for node in graph.nodes}
        self._slots: dict[Value, int] = {}
        self._add_gradients(graph_def.library)

    def _add_gradients(self, proto: FunctionDefLibrary) -> None:
        module, library = self.module, self.library
        try:
            for entry in proto.registered_gradients:
                module.gradients[entry.registered_op_type.encode()] = library[entry.gradient_func]
            for entry in proto.gradient:
                module.function_gradients[library[entry.function_name]] = library[
                    entry.gradient_func
                ]
        except KeyError as error:
            raise ModelError(f"the gradient function {error} is missing; export again") from None
        # What nothing calls is there for someone who knows it by name.
        callers = (n for f in (module.graph, *library.values()) for n in f.nodes if n.proto is None)
        called = {callee for node in callers for callee in node.callees()}
        module.exported = dict.fromkeys(f for f in library.values() if f not in called)
        module.exported |= dict.fromkeys(module.gradients.values())
        module.exported |= {f: None for pair in module.function_gradients.items() for f in pair}

    def node(self, name: str) -> Node:
        """The node of a node or tensor name."""
        node_name = name.partition(":")[0]
        if node_name not in self.nodes:
            hint = suggestion(node_name, self.nodes)
            raise UsageError(f"the graph has no node {node_name!r}. {hint}")
        return self.nodes[node_name]

    def value(self, name: str) -> Value:
        outputs, index = self.node(name).outputs, name.partition(":")[2] or "0"
        if not index.isdecimal() or int(index) >= len(outputs):
            raise UsageError(
                f"the graph has no tensor {name!r}: that node has {len(outputs)} outputs"
            )
        return outputs[int(index)]

    def fetch(self, value: Value) -> int:
        """Make ``value`` a result of the graph under its present name; return its slot."""
        graph = self.module.graph
        if value not in self._slots:
            self._slots[value] = len(graph.results)
            graph.result_names.append(value.name)
            graph.exit.add_input(value)
        return self._slots[value]


class GraphDefModel:
    """A GraphDef as a module with one signature, from the placeholders to ``outputs``."""

    def __init__(self, graph_def: GraphDef, outputs: Iterable[str]) -> None:
        self._original = graph_def
        self.module = _read(graph_def, outputs)

    def write(self, edits: str | None = None) -> GraphDef:
        """``edits`` describes what was done to the module, if anything was."""
        module, result = self.module, GraphDef()
        if edits is not None:
            prepare_for_import(module, self._original, edits + repr(module.graph.result_names))
        if self._original.HasField("versions"):
            result.versions.CopyFrom(self._original.versions)
        separate_control_flow(module.roots())
        save_graph(module, result)
        fit_graph(result, module.release)
        return result


def _read(graph_def: GraphDef, outputs: Iterable[str]) -> Module:
    if not isinstance(graph_def, GraphDef):
        raise UsageError(f"expected a GraphDef, not {type(graph_def).__name__}; use as_graph_def()")
    named = NamedGraph(graph_def)
    validate(named.module)
    named.module.is_bare_graph = True
    signature = named.module.signatures["graph"] = Signature()
    for node in named.nodes.values():
        if node.op in FEEDS:
            node.pinned = True
            signature.inputs[node.name] = node.output
    is_many = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names: list[Any] = list(outputs) if is_many else [outputs]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"outputs must be node or tensor names, not {outputs!r}")
    if not names:
        raise UsageError("no outputs were given; name the nodes or tensors to keep")
    for name in names:
        node = named.node(name)
        for value in [named.value(name)] if ":" in name else node.outputs:
            signature.outputs[value.name] = named.fetch(value)
        if not node.outputs:
            node.pinned = True
            named.module.setup.append(node)
    return named.module
