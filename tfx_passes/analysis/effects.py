"""What running a node does besides computing its results, resource by resource."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DataType

from tfx_passes.ir import Function, Loop, Module, Node, Region, Value, region_of
from tfx_passes.ir.module import direct_callees
from tfx_passes.ir.op_defs import dtype_of, op_def
from tfx_passes.ops import traits
from tfx_passes.ops.state import (
    IN_PLACE,
    RESOURCE_READS,
    SELF_CONTAINED,
    SHARES_MEMORY,
    TOKEN_MARK,
    UNDECLARED_DRAWS,
    UNDECLARED_EFFECTS,
    writes_variables,
)

_NONE: frozenset[Value] = frozenset()
_MOST_VIEWS = 16  # Of one tensor, that are followed to an op that overwrites it.
# By identity, since comparing dtypes is slow and every operand of every node is looked at.
_HANDLE_DTYPES = frozenset(
    id(dtype_of(code))
    for name, code in DataType.items()
    if name == "DT_RESOURCE" or name.endswith("_REF")
)


@dataclass(frozen=True)
class Effect:
    """Resources are named by the root (see ``resource_root``) of their handle."""

    reads: frozenset[Value] = _NONE
    writes: frozenset[Value] = _NONE
    # Handed to something that may do anything with them, now or later.
    escapes: frozenset[Value] = _NONE
    # An effect that no resource accounts for: printing, asserting, files, queues.
    opaque: bool = False
    # Two runs on the same operands may differ, as random draws do.
    varies: bool = False
    # It reads state that the caller has no handle to.
    reads_hidden: bool = False

    @property
    def is_pure(self) -> bool:
        return self is PURE or self == PURE

    @property
    def must_run(self) -> bool:
        """Whether the node matters even if its results are unused."""
        return self.opaque or bool(self.writes or self.escapes)

    @property
    def is_ordered(self) -> bool:
        """Whether it matters when the node runs."""
        return self.must_run or self.reads_hidden or bool(self.reads)

    def __or__(self, other: Effect) -> Effect:
        return Effect(
            self.reads | other.reads,
            self.writes | other.writes,
            self.escapes | other.escapes,
            self.opaque or other.opaque,
            self.varies or other.varies,
            self.reads_hidden or other.reads_hidden,
        )


PURE = Effect()


def is_handle(value: Value) -> bool:
    """Whether ``value`` names mutable state: a resource or a TF1 reference."""
    return id(value.dtype) in _HANDLE_DTYPES


def is_token(node: Node) -> bool:
    """Whether ``node`` is a link in a chain that ``chain-effects`` made."""
    return node.op == "Snapshot" and TOKEN_MARK in node.attrs


def resource_root(handle: Value) -> Value:
    """Where the handle enters its function. Distinct parameters may still be the same resource."""
    while True:
        node = handle.node
        if node.op in ("Identity", "IdentityN", "RefIdentity"):
            handle = node.inputs[handle.index]
        elif handle.is_ref and writes_variables(node.op):
            handle = node.inputs[0]
        elif (region := region_of(node)) and (operand := forwarded_handle(region, handle.index)):
            handle = operand
        else:
            return handle


def forwarded_handle(region: Region, index: int) -> Value | None:
    """The operand that the handle in output ``index`` always is, through inner regions too."""
    slots = set()
    for function in region.producers:
        root = resource_root(function.results[index])
        if root.node in function.nodes:
            return None
        slots.add(function.params.index(root))
    if len(slots) != 1 or (isinstance(region, Loop) and index not in slots):
        return None
    return region.node.inputs[region.selectors + slots.pop()]


@functools.cache
def _is_ordinary(op: str) -> bool:
    """Whether ``op`` is pure whenever it is given no handle."""
    definition = op_def(op)
    if definition is None or definition.is_stateful or definition.takes_functions:
        return False
    return op != "Snapshot" and op not in UNDECLARED_EFFECTS | UNDECLARED_DRAWS


def is_inert(node: Node) -> bool:
    """A quick test that most nodes pass: it neither has to run, nor does it matter when."""
    for value in node.inputs:
        if id(value.dtype) in _HANDLE_DTYPES:
            return False
    return _is_ordinary(node.op)


def _is_overwritten(node: Node) -> bool:
    """Whether a later op writes into a result, so that each run has to make a new one."""
    values = list(node.outputs)
    for value in values:  # Grows.
        for user in value.users:
            if user.op in IN_PLACE:
                return True
            if user.op in SHARES_MEMORY and user.inputs[0] is value and len(values) < _MOST_VIEWS:
                values += user.outputs
    return False


class Effects:
    """The effects of nodes, and of functions in terms of their parameters."""

    def __init__(self, module: Module | None = None) -> None:
        """A function is summed up once: now if it is in ``module``, else when first needed."""
        self._functions: dict[Function, Effect] = {}
        # Callees first, so nothing recurses deeply. What nothing calls needs no summary.
        functions = module.functions() if module else []
        called = {callee for function in functions for callee in direct_callees(function)}
        for function in functions:
            if function in called:
                self.of_function(function)

    def of(self, node: Node) -> Effect:
        if is_inert(node):
            return Effect(varies=True) if _is_overwritten(node) else PURE
        if region := region_of(node):
            return self._of_region(region)
        definition, op = op_def(node.op), node.op
        if definition is None:
            return PURE
        handles = frozenset(resource_root(value) for value in node.inputs if is_handle(value))
        if op in UNDECLARED_EFFECTS or node.callees():
            inner = [self.of_function(callee) for callee in node.callees()]
            if inner and not handles and not definition.is_stateful and set(inner) == {PURE}:
                return PURE
            return Effect(escapes=handles, opaque=True)
        if not handles:
            if is_token(node):
                return Effect(opaque=True)
            if op in UNDECLARED_DRAWS:
                return Effect(varies=True)
            if not definition.is_stateful:
                return PURE
            return Effect(varies=True, opaque=op not in SELF_CONTAINED)
        if writes_variables(op):
            # A TF1 reference in the place of a plain tensor is only read.
            ports = zip(definition.inputs, node.inputs, strict=False)
            targets = [v for port, v in ports if port.is_ref or v.dtype is tf.resource]
            return Effect(reads=handles, writes=frozenset(map(resource_root, targets)))
        if op in RESOURCE_READS:
            return Effect(reads=handles)
        if not definition.is_stateful and not any(port.is_ref for port in definition.inputs):
            if all(handle.is_ref for handle in handles):  # Any op can read a TF1 variable.
                return Effect(reads=handles)
            if op in traits.IDENTITIES:
                return PURE
        return Effect(escapes=handles, opaque=True)

    def of_function(self, function: Function) -> Effect:
        if function not in self._functions:
            effects = [effect for effect in map(self.of, function.nodes) if effect is not PURE]
            reads = frozenset().union(*(effect.reads for effect in effects))
            writes = frozenset().union(*(effect.writes for effect in effects))
            escapes = frozenset().union(*(effect.escapes for effect in effects))
            params = frozenset(function.params)
            self._functions[function] = Effect(
                reads & params,
                writes & params,
                escapes & params,
                any(effect.opaque for effect in effects) or not params >= writes | escapes,
                any(effect.varies for effect in effects),
                any(effect.reads_hidden for effect in effects) or not params >= reads,
            )
        return self._functions[function]

    def _of_region(self, region: Region) -> Effect:
        operands = region.operands
        total = Effect(reads=frozenset(resource_root(v) for v in region.node.inputs if v.is_ref))
        for function in region.functions:
            inner = self.of_function(function)
            outer = dict(zip(function.params, operands, strict=True))
            reads, writes, escapes = (
                frozenset(resource_root(outer[param]) for param in params)
                for params in (inner.reads, inner.writes, inner.escapes)
            )
            total |= Effect(reads, writes, escapes, inner.opaque, inner.varies, inner.reads_hidden)
        if any(
            is_handle(output) and forwarded_handle(region, output.index) is None
            for output in region.node.outputs
        ):  # The handles are chosen or swapped at run time.
            total |= Effect(escapes=frozenset(resource_root(v) for v in operands if is_handle(v)))
        return total
