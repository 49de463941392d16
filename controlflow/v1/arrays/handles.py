"""Which array or stack each resource handle can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import tensorflow as tf

from controlflow.v1.demand import requests_of
from controlflow.v1.frames import UnconvertibleError
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Function, Loop, Module, Node, Region, Value, ancestors, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops import traits
from tfx_passes.ops.tf1 import (
    ARRAY_ACCESSES,
    ARRAY_GRADIENTS,
    NEW_ARRAYS,
)

# The node that made an array, and for its gradient array, the name of that gradient.
_Origin = tuple[Node, bytes | None]


def is_array_op(op: str) -> bool:
    return op.startswith(("TensorArray", "Stack"))


class SharedRegionError(UnconvertibleError):
    """A handle enters or leaves a function that others can call too."""


@dataclass(eq=False)
class Family:
    """The arrays, or the stacks, that one handle may be, with their gradient arrays.

    Mostly that is one array at a time, and its list can stand in for it. Otherwise the family is
    pooled: its lists are kept in a list of lists, and a handle is a position there.
    """

    creations: list[Node]
    is_stack: bool
    dtype: tf.DType
    grows: bool
    is_pooled: bool = False
    arrays: dict[bytes | None, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, creation: Node) -> Family:
        attrs, is_stack = creation.attrs, creation.op == "StackV2"
        dtype = attrs["elem_type" if is_stack else "dtype"]
        dtype = tf.int32 if dtype == tf.resource else dtype
        return cls([creation], is_stack, dtype, attrs.get("dynamic_size", False))

    def array(self, source: bytes | None = None) -> Array:
        if source not in self.arrays:
            self.arrays[source] = Array(self, source)
        return self.arrays[source]


@dataclass(eq=False)
class Array:
    """The forward array of a family, or one of its gradient arrays."""

    family: Family
    source: bytes | None
    element_shape: tf.TensorShape = field(default_factory=lambda: tf.TensorShape(None))
    # Its elements have further leading dimensions, which its handle will hold.
    has_prefix: bool = False

    @property
    def is_gradient(self) -> bool:
        return self.source is not None

    @property
    def forward(self) -> Array:
        return self.family.array()


class Handles:
    """Follows every array and stack from where it is made. Edits nothing."""

    def __init__(self, module: Module) -> None:
        self.calls = CallGraph(module)
        self._editable = {f for f in module.editable_functions() if not has_v1_control_flow(f)}
        self.unfetched: set[Node] = set()
        if not (module.is_live or module.has_objects):
            roots = [node for request in requests_of(module) for node in request]
            self.unfetched = set(module.graph.nodes) - ancestors(roots)
        called = [f for n in module.graph.nodes if n not in self.unfetched for f in n.callees()]
        running = {module.graph, *callees_first([*called, *module.exported])}
        self.nodes = [
            node
            for function in module.editable_functions()
            for node in (function.nodes if function in running else ())
            if is_array_op(node.op) and node not in self.unfetched
        ]
        self._origins: dict[Value, dict[_Origin, None]] = defaultdict(dict)
        self._pooled: set[Node] = set()
        self._pushed: dict[Node, dict[_Origin, None]] = defaultdict(dict)  # By stack.
        self._pops: dict[Node, dict[Value, None]] = defaultdict(dict)
        # Inputs that stand in for a handle in branches that do not make it.
        self.stand_ins: list[tuple[Node, int, Value]] = []
        for node in self.nodes:
            self._check_op(node)
        self._follow()
        self.families, self.arrays = self._group()
        for value in self.arrays:
            self._check_sources(value)
        self._describe_elements()

    def _check_op(self, node: Node) -> None:
        if node.function not in self._editable:
            reason = "its graph has TF1 control flow; run 'functionalize-control-flow' first"
        elif node.op not in (*NEW_ARRAYS, *ARRAY_ACCESSES):
            reason = f"{node.op} predates TensorFlow 1.3; export the model from a later version"
        elif node.pinned:
            reason = "the model refers to it by name; run 'keep-signatures' first"
        else:
            return
        raise UnconvertibleError(node, reason)

    def _follow(self) -> None:
        pending: list[tuple[Value, _Origin]] = [
            (node.outputs[0], (node, None)) for node in self.nodes if node.op in NEW_ARRAYS
        ]
        while pending:
            handle, origin = pending.pop()
            if origin not in self._origins[handle]:
                self._origins[handle][origin] = None
                for user in (user for user in handle.users if user not in self.unfetched):
                    for position in (i for i, v in enumerate(user.inputs) if v is handle):
                        pending += self._next(user, position, origin)
        for node in self.nodes:
            if node.op in ARRAY_ACCESSES and node.inputs[0] not in self._origins:
                raise UnconvertibleError(node, "its array is not made in this model")

    def _next(self, user: Node, position: int, origin: _Origin) -> Iterator[tuple[Value, _Origin]]:
        creation, source = origin
        if user.op in traits.IDENTITIES and not user.pinned:
            yield user.outputs[position], origin
        elif user is user.function.exit:
            region = self._private(self.calls.parent(user.function), user)
            yield region.node.outputs[position], origin
            if isinstance(region, Loop):
                if not region.is_invariant(position):
                    self._pooled.add(creation)
                yield from ((f.params[position], origin) for f in region.functions)
        elif user_region := region_of(user):
            slot = position - user_region.selectors
            yield from (
                (f.params[slot], origin) for f in self._private(user_region, user).functions
            )
            if isinstance(user_region, Loop):
                if not user_region.is_invariant(slot):
                    self._pooled.add(creation)
                yield user.outputs[slot], origin
        elif user.op == "StackPushV2" and position == 1:
            self._pooled.add(creation)
            yield user.output, origin
            for stack, _ in list(self._origins.get(user.inputs[0], ())):
                yield from self._push(stack, origin)
        elif user.op not in ARRAY_ACCESSES or position != 0:
            raise UnconvertibleError(user, f"it may do anything with the array {creation.name!r}")
        elif user.op.startswith("Stack") != (creation.op == "StackV2"):
            raise UnconvertibleError(user, f"it cannot be applied to {creation.name!r}")
        elif user.op in ARRAY_GRADIENTS:
            if source is not None:
                raise UnconvertibleError(user, "TensorFlow has no gradient of a gradient array")
            yield user.outputs[0], (creation, user.attrs["source"])
        elif user.op == "StackPushV2":
            for pushed in list(self._origins.get(user.inputs[1], ())):
                yield from self._push(creation, pushed)
        elif user.op == "StackPopV2":
            self._pops[creation][user.output] = None
            yield from ((user.output, pushed) for pushed in self._pushed[creation])

    def _push(self, stack: Node, origin: _Origin) -> list[tuple[Value, _Origin]]:
        self._pushed[stack][origin] = None
        return [(popped, origin) for popped in self._pops[stack]]

    def _private(self, region: Region | None, node: Node) -> Region:
        if region is None or not self.calls.is_private(region):
            is_called = region is not None or len(self.calls.sites[node.function]) > 1
            raise (SharedRegionError if is_called else UnconvertibleError)(
                node, "an array's handle passes through an interface that is visible outside"
            )
        if not self._editable.issuperset([region.node.function, *region.functions]):
            raise UnconvertibleError(node, "an array's handle meets TF1 control flow here")
        return region

    def _group(self) -> tuple[list[Family], dict[Value, Array]]:
        family_of = {node: Family.of(node) for node in self.nodes if node.op in NEW_ARRAYS}
        for handle, origins in self._origins.items():
            kinds = {(n.op, family_of[n].dtype, source) for n, source in origins}
            if len(kinds) > 1:
                raise UnconvertibleError(handle.node, "it chooses among arrays of different kinds")
            family, *others = dict.fromkeys(family_of[creation] for creation, _ in origins)
            for other in others:
                family.creations += other.creations
                family.grows |= other.grows
                family_of.update(dict.fromkeys(other.creations, family))
        families = list(dict.fromkeys(family_of.values()))
        for family in families:
            family.is_pooled = len(family.creations) > 1 or family.creations[0] in self._pooled
        arrays = {}
        for handle, origins in self._origins.items():
            creation, source = next(iter(origins))
            arrays[handle] = family_of[creation].array(source)
        return families, arrays

    def _check_sources(self, handle: Value) -> None:
        """Where paths join, no other resource may come in."""
        node, slot = handle.node, handle.index
        if region := region_of(node):
            sources = [(function.exit, slot) for function in region.producers]
            sources += [(node, slot)] if isinstance(region, Loop) else []
            for user, position in sources:
                value = user.inputs[position]
                if value not in self.arrays:
                    if value.source().node.op != "FakeParam":
                        raise UnconvertibleError(node, "it chooses between an array and a resource")
                    self.stand_ins.append((user, position, handle))

    def _describe_elements(self) -> None:
        shapes: dict[Array, list[tf.TensorShape]] = defaultdict(list)
        prefixes: dict[Array, Node] = {}
        for node in self.nodes:
            if node.op == "TensorArrayV3":
                shapes[self.arrays[node.outputs[0]]].append(node.attrs["element_shape"])
            elif node.op == "StackPushV2":
                element = node.inputs[1]
                if element.dtype == tf.resource and element not in self.arrays:
                    raise UnconvertibleError(node, "it pushes a resource that is not an array")
                shape = tf.TensorShape([]) if element.dtype == tf.resource else element.shape
                shapes[self.arrays[node.inputs[0]]].append(shape)
            elif node.op in ARRAY_GRADIENTS:
                array = self.arrays[node.outputs[0]]
                is_prefixed = node.op == "TensorArrayGradWithShape"
                if prefixes.setdefault(array, node).op != node.op or (
                    is_prefixed and array.family.is_pooled
                ):
                    raise UnconvertibleError(node, "the shape of its gradient array is not known")
                array.has_prefix = is_prefixed
        for array, known in shapes.items():
            array.element_shape = reduce(tf.TensorShape.most_specific_compatible_shape, known)
        for array in (self.arrays[node.outputs[0]] for node in prefixes.values()):
            if not array.has_prefix:
                array.element_shape = array.forward.element_shape

    def enclosing(self, function: Function) -> list[Function]:
        """``function`` and those around it, outermost first."""
        outer = [region.node.function for region in self.calls.enclosing(function)]
        return [*reversed(outer), function]
