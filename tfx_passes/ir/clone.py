"""Copies of nodes and functions, with operands replaced."""

from collections.abc import Iterable, Mapping

from tfx_passes.ir.core import Function, Node, Value
from tfx_passes.ir.regions import Branch, Loop, region_of


class Cloner:
    """Copies nodes into ``target``, remembering what became of each value and node."""

    def __init__(
        self, target: Function, replacements: Mapping[Value, Value], prefix: str = ""
    ) -> None:
        self.target = target
        self.values = dict(replacements)
        self.nodes: dict[Node, Node] = {}
        self.prefix = prefix

    def clone(self, nodes: Iterable[Node]) -> list[Node]:
        """Copy ``nodes``, given in any order. The copies share their callees with them."""
        originals = list(nodes)
        for node in originals:
            attrs = dict(node.attrs)
            if self.prefix:
                attrs.pop("_class", None)  # It names nodes as they were called before.
            specs = [value.spec for value in node.outputs]
            name = self.prefix + node.name
            copy = self.target.add_node(node.op, [], specs, attrs, name, node.device)
            self.nodes[node] = copy
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                new.handle_data = old.handle_data
                self.values[old] = new
        for node in originals:
            self.nodes[node].set_inputs(self.value(value) for value in node.inputs)
            self.nodes[node].add_controls(self.node(before) for before in node.controls)
        return [self.nodes[node] for node in originals]

    def value(self, value: Value) -> Value:
        return self.values.get(value, value)

    def node(self, node: Node) -> Node:
        """The copy of ``node``; for a replaced one, the producer of its replacement."""
        if node in self.nodes:
            return self.nodes[node]
        return self.value(node.outputs[0]).node if node.outputs else node


def clone_function(function: Function, name: str | None = None) -> Function:
    """A copy of ``function`` that shares its callees."""
    attrs = {k: v for k, v in function.attrs.items() if not k.endswith("ward_function_name")}
    copy = Function(name or function.name, attrs)
    copy.result_names = list(function.result_names)
    for param in function.params:
        copy.add_param_like(param).node.attrs.update(param.node.attrs)
    cloner = Cloner(copy, dict(zip(function.params, copy.params, strict=True)))
    cloner.clone(function.nodes)
    copy.exit.set_inputs(map(cloner.value, function.results))
    copy.exit.add_controls(map(cloner.node, function.exit.controls))
    return copy


def deep_clone(function: Function) -> Function:
    """A copy of ``function`` with its own copy of everything that it calls."""
    copy = clone_function(function)
    for node in copy.nodes:
        node.map_callees(deep_clone)
    return copy


def separate_control_flow(roots: Iterable[Function]) -> None:
    """Give each loop and branch under ``roots`` functions that no other one uses.

    TensorFlow's gradients extend these functions under a name made from theirs, so two users
    of one function clash.
    """
    pending = list(roots)
    visited, claimed = set(pending), set()

    def own(function: Function) -> Function:
        if function in claimed and not function.sealed:
            function = clone_function(function)
        claimed.add(function)
        return function

    while pending:
        for node in [node for node in pending.pop().nodes if node.proto is None]:
            if isinstance(region_of(node), Loop | Branch):
                node.map_callees(own)
            for callee in node.callees():
                if callee not in visited:
                    visited.add(callee)
                    pending.append(callee)
