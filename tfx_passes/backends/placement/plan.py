"""Deciding where each node of a model belongs."""

import enum
from collections.abc import Iterable, Iterator

import tensorflow as tf

from tfx_passes.analysis.effects import is_handle
from tfx_passes.backends.placement.support import Support
from tfx_passes.ir import Function, Loop, Module, Node, ancestors, loops_in, region_of
from tfx_passes.ops import traits
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW

# Other compilers and TensorFlow's placer rely on where nodes with these attributes are.
_BINDING_MARKS = ("_class", "_tpu_replicate", "_replication_info", "_XlaCompile", "_XlaScope")
_WIRING = traits.FEEDS | V1_CONTROL_FLOW


class Place(enum.Enum):
    DEVICE = enum.auto()
    HOST = enum.auto()
    AS_IT_IS = enum.auto()


def is_closed(function: Function) -> bool:
    """Whether ``function`` is compiled, replaced or differentiated as one piece."""
    return function.sealed or bool(function.attrs.get("_XlaMustCompile"))


class Plan:
    """The place of every node. A loop, branch or call is on the device if all of it is."""

    def __init__(self, module: Module, support: Support) -> None:
        self._module, self.support = module, support
        self._whole: dict[Function, int] = {}  # With the number of their ops.
        self.places: dict[Node, Place] = {}
        self._bookkeeping: set[Node] = set()
        for function in module.editable_functions():
            self._bookkeeping.update(n for loop in loops_in(function) for n in _bookkeeping(loop))
            self.places.update((node, self._place(node)) for node in function.nodes)
            is_whole = all(self.places[node] is Place.DEVICE for node in function.nodes)
            # An exported function is also called from outside, so it gets groups of its own.
            if is_whole and function not in module.exported and not function.sealed:
                self._whole[function] = self.count_ops(function.nodes)

    def _place(self, node: Node) -> Place:
        if (
            node.pinned
            or node.device
            or node.op in _WIRING
            or any(mark in node.attrs for mark in _BINDING_MARKS)
            # TensorFlow runs an op without a device where its resources are.
            or any(map(is_handle, (*node.inputs, *node.outputs)))
        ):
            return Place.AS_IT_IS
        if region := region_of(node):
            is_whole = all(function in self._whole for function in region.functions)
            return Place.DEVICE if is_whole else Place.AS_IT_IS
        return Place.DEVICE if not node.callees() and self.support(node) else Place.HOST

    def can_be_outlined(self, node: Node) -> bool:
        """Gradients need to see where a list is made and used, and which op has a custom one."""
        has_lists = any(value.dtype == tf.variant for value in (*node.inputs, *node.outputs))
        return not (has_lists or node.overrides_gradient or node in self._bookkeeping)

    def count_ops(self, nodes: Iterable[Node]) -> int:
        """How many ops compute something in ``nodes``, which the device takes, at any depth."""
        return sum(
            sum(self._whole[f] for f in node.callees()) if region_of(node) else 1
            for node in nodes
            if node.op not in traits.PLUMBING
        )

    def lanes(self, function: Function) -> dict[Node, int]:
        """The nodes that may run. Those with the same lane always run together."""
        if not self._module.runs_on_demand(function):
            return dict.fromkeys(function.nodes, 0)
        # Any result can be fetched alone, and any pinned node fetched or fed.
        pinned = [node for node in function.nodes if node.pinned]
        results = [value.node for value in function.results]
        masks = {node: 1 << bit for bit, node in enumerate(dict.fromkeys([*results, *pinned]))}
        for node in reversed(function.sorted_nodes()):
            for before in node.predecessors():
                if not before.pinned:
                    masks[before] = masks.get(before, 0) | masks.get(node, 0)
        return {node: masks[node] for node in ancestors(results)}


def _bookkeeping(loop: Loop) -> Iterator[Node]:
    """The nodes by which passes and gradients know the loop's counter and its invariants."""
    for slot, value in enumerate(loop.body.results):
        is_counter = slot == 0 and loop.reserved_slots
        while (is_counter or loop.is_invariant(slot)) and value.node.inputs:
            yield value.node
            if value.source() is value:
                break
            value = value.node.inputs[value.index]
