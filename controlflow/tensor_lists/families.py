"""Grouping the variant values that must share one representation.

A list and everything made from it, or merged with it by control flow, form a family. So do
optionals, and batches (vectors of lists). A family may hold others as its elements.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Function, Loop, Module, Node, Region, Value, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.lists import (
    ELEMENT_OPERAND,
    ELEMENT_RESULT,
    GIVES_TENSORS_ONLY,
    NEW_LISTS,
    OPTIONAL_OPS,
    TAKES_ANY_CONTAINER,
    TAKES_NESTED_LISTS,
    is_list_op,
)


class Kind(enum.Enum):
    LIST = "list"
    OPTIONAL = "optional"
    BATCH = "batch of lists"


@dataclass(eq=False)
class Family:
    kinds: set[Kind] = field(default_factory=set)
    values: list[Value] = field(default_factory=list)
    # The ops that work on the family, without those that only take it as an element.
    nodes: list[Node] = field(default_factory=list)
    # The families among its elements (position 0) or components.
    inner: dict[int, Family] = field(default_factory=dict)
    outer: list[Family] = field(default_factory=list)
    obstacle: tuple[Node, str] | None = None

    @property
    def kind(self) -> Kind | None:
        return next(iter(self.kinds), None)

    @property
    def maker(self) -> Node:
        """The node to name when speaking of the family."""
        made = (n for n in self.nodes if n.op in NEW_LISTS or n.op == "OptionalFromValue")
        return next(made, self.nodes[0])

    @property
    def element_dtype(self) -> tf.DType:
        return next(n.attrs["element_dtype"] for n in self.nodes if "element_dtype" in n.attrs)

    def with_op(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes if node.op in ops]

    def containers(self) -> list[Family]:
        """The families that hold this one, however deeply, inner ones first."""
        return [found for outer in self.outer for found in (outer, *outer.containers())]


def find_families(module: Module, calls: CallGraph) -> list[Family]:
    """The families of lists, optionals and batches. Other variants, such as datasets, are none."""
    finder = _Finder(calls)
    functions = module.editable_functions()
    opaque_callers = (n for f in functions for n in f.nodes if n.callees() and not region_of(n))
    foreign = {f: node for node in opaque_callers for f in callees_first(node.callees())}
    for function in functions:
        finder.visit(function, foreign.get(function))
    return finder.families()


def _is_variant(value: Value) -> bool:
    return value.dtype is tf.variant


class _Finder:
    """Union-find over values; merging two families also merges what they hold."""

    def __init__(self, calls: CallGraph) -> None:
        self._calls = calls
        self._family: dict[Value, Family] = {}

    def _of(self, value: Value) -> Family:
        if value not in self._family:
            self._family[value] = Family(values=[value])
        return self._family[value]

    def _root(self, family: Family) -> Family:
        return self._family[family.values[0]]

    def _join(self, *values: Value) -> Family:
        pending = [(values[0], other) for other in values[1:]]
        while pending:
            kept, gone = sorted(map(self._of, pending.pop()), key=lambda f: -len(f.values))
            if kept is not gone:
                self._family |= dict.fromkeys(gone.values, kept)
                kept.values += gone.values
                kept.nodes += gone.nodes
                kept.kinds |= gone.kinds
                kept.obstacle = kept.obstacle or gone.obstacle
                for position, inner in gone.inner.items():
                    pending.append(
                        (kept.inner.setdefault(position, inner).values[0], inner.values[0])
                    )
        return self._of(values[0])

    def _hold(self, container: Value, position: int, item: Value) -> None:
        if _is_variant(item):
            self._join(
                self._of(container).inner.setdefault(position, self._of(item)).values[0], item
            )

    def _claim(self, node: Node, kind: Kind | None, *values: Value) -> None:
        family = self._join(*values)
        family.nodes.append(node)
        family.kinds |= {kind} if kind else set()

    def _block(self, values: Iterator[Value] | list[Value], node: Node, reason: str) -> None:
        for value in filter(_is_variant, values):
            self._of(value).obstacle = self._of(value).obstacle or (node, reason)

    def visit(self, function: Function, foreign_caller: Node | None) -> None:
        if not self._calls.parent(function):
            where = "the model" if function is self._calls.module.graph else repr(function.name)
            self._block(function.params, function.exit, f"is an input of {where}; pass a tensor")
            self._block(function.results, function.exit, f"is an output of {where}; stack it first")
        is_v1 = has_v1_control_flow(function)
        for node in function.nodes:
            variants = [value for value in (*node.inputs, *node.outputs) if _is_variant(value)]
            if not variants:
                continue
            if foreign_caller:
                reason = f"is inside {foreign_caller.op} {foreign_caller.name!r}, as in tf.data"
                self._block(variants, node, f"{reason}; move that work out of the model")
            elif is_v1:
                self._block(
                    variants, node, "is in TF1 control flow; run 'functionalize-control-flow'"
                )
            elif node.pinned or (node.has_custom_gradient and not region_of(node)):
                self._block(variants, node, f"is needed as it is, by {node.name!r} or its gradient")
            if not self._visit_node(node):
                self._block(
                    variants, node, f"is used by {node.op} {node.name!r}, which has no dense form"
                )

    def _visit_node(self, node: Node) -> bool:
        op, inputs, outputs = node.op, node.inputs, node.outputs
        if region := region_of(node):
            return self._visit_region(region)
        if op == "IdentityN":
            for operand, output in zip(inputs, outputs, strict=True):
                if _is_variant(operand):
                    self._claim(node, None, operand, output)
        elif op in TAKES_ANY_CONTAINER or op == "TensorListConcatLists":
            self._claim(node, None, *inputs, *outputs)
        elif op == "TensorListPushBackBatch":
            self._claim(node, Kind.BATCH, inputs[0], outputs[0])
        elif is_list_op(op):
            return self._visit_list_op(node)
        elif op in OPTIONAL_OPS:
            is_made = op in ("OptionalFromValue", "OptionalNone")
            (container,), items = (outputs, inputs) if is_made else (inputs, outputs)
            self._claim(node, None if op == "OptionalNone" else Kind.OPTIONAL, container)
            for item in items:  # What it holds in different places need not be alike.
                self._hold(container, id(item), item)
            return not any(item.dtype is tf.resource for item in items)
        elif op in ("Pack", "Unpack") and _packs_scalars(node):
            (container,), items = (outputs, inputs) if op == "Pack" else (inputs, outputs)
            self._claim(node, Kind.BATCH, container)
            for position, item in enumerate(items):
                self._hold(container, position, item)
        elif (picked := batch_position(node)) is not None:
            self._claim(node, Kind.BATCH, inputs[0])
            self._hold(inputs[0], picked, node.output)
        else:
            return False
        return True

    def _visit_list_op(self, node: Node) -> bool:
        op = node.op
        lists = [] if op in NEW_LISTS else [node.inputs[0]]
        lists += [] if op in GIVES_TENSORS_ONLY else [node.outputs[0]]
        self._claim(node, Kind.LIST, *lists)
        if op in ELEMENT_OPERAND:
            self._hold(lists[0], 0, node.inputs[ELEMENT_OPERAND[op]])
        if op in ELEMENT_RESULT:
            self._hold(lists[0], 0, node.outputs[ELEMENT_RESULT[op]])
        dtype = node.attrs.get("element_dtype")
        return dtype is not tf.resource and (dtype is not tf.variant or op in TAKES_NESTED_LISTS)

    def _visit_region(self, region: Region) -> bool:
        if not self._calls.is_private(region):
            return False
        for slot, operand in enumerate(region.operands):
            if _is_variant(operand):
                self._join(operand, *(function.params[slot] for function in region.functions))
        for output in filter(_is_variant, region.node.outputs):
            self._join(output, *(function.results[output.index] for function in region.producers))
            if isinstance(region, Loop):
                self._join(output, region.operands[output.index])
        return True

    def families(self) -> list[Family]:
        found = list(dict.fromkeys(self._family.values()))
        for family in found:
            family.nodes = list(dict.fromkeys(family.nodes))
            family.inner = {position: self._root(inner) for position, inner in family.inner.items()}
            for inner in dict.fromkeys(family.inner.values()):
                inner.outer.append(family)
            if not family.kinds and family.with_op("OptionalNone"):
                family.kinds.add(Kind.OPTIONAL)
            if len(family.kinds) > 1:
                family.obstacle = family.obstacle or (family.maker, "is used as two kinds of thing")
        for family in found:
            _block_nest(family)
        return [family for family in found if family.kinds]


def _block_nest(family: Family) -> None:
    """Families that hold one another stand or fall together."""
    if family.outer and not family.kinds and not family.obstacle:
        family.obstacle = (family.outer[0].maker, "holds something that is not a list or a tensor")
    if not family.obstacle and _holds_itself(family):
        family.obstacle = (family.maker, "holds itself, to no fixed depth")
    pending = [family] if family.obstacle else []
    while pending:
        current = pending.pop()
        for relative in (*current.outer, *current.inner.values()):
            # An optional can be opened whatever it holds.
            is_free = relative.kind is Kind.OPTIONAL and relative in current.outer
            if not relative.obstacle and not is_free:
                relative.obstacle = family.obstacle
                pending.append(relative)


def _holds_itself(family: Family) -> bool:
    seen, pending = set(), list(family.inner.values())
    while pending:
        if (inner := pending.pop()) not in seen:
            seen.add(inner)
            pending += inner.inner.values()
    return family in seen


def _packs_scalars(node: Node) -> bool:
    items = node.inputs if node.op == "Pack" else node.outputs
    return all(item.shape.rank == 0 for item in items)


def batch_position(node: Node) -> int | None:
    """``k``, if the node is ``batch[k]`` for a constant ``k``."""
    if node.op not in ("StridedSlice", "GatherV2") or node.output.shape.rank != 0:
        return None
    index, count = node.inputs[1].constant(), node.inputs[0].shape.num_elements()
    if index is None or index.size != 1 or not count or node.inputs[0].shape.rank != 1:
        return None
    position = int(index.numpy().item())
    return position % count if -count <= position < count else None
