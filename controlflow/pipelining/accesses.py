"""Which effects of a loop's body could be told apart if they changed places."""

import enum
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_handle, resource_root
from tfx_passes.analysis.variables import may_alias
from tfx_passes.ir import Function, Loop, Module, Node, Region, Value, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.ops import traits
from tfx_passes.ops.state import PYTHON_CALLS, is_variable_op
from tfx_passes.passes.tpu import marks


class Shared(enum.Enum):
    """State that has no handle. Each value completes "ordered by ..."."""

    ITERATORS = "reading iterators"
    OUTSIDE = "printing, or another effect outside the graph"
    # The next three are written by the ops that they describe, and read by all that those affect.
    FAILURE = "an assertion"
    PYTHON = "a Python callback, which may use any variable"
    UNKNOWN = "a resource that is not known before the loop runs"


Resource = Value | Shared

_ITERATOR_READ = re.compile(r"(MultiDevice)?IteratorGetNext\w*")
# An iterator that outlives a run may have been started on any dataset.
_DATA_FROM_OUTSIDE = re.compile(r"(MultiDevice)?Iterator(V2|FromStringHandle\w*)?|DatasetFromGraph")
# They count as effects for other reasons, but their results depend on their operands alone.
_WITHOUT_STATE = re.compile(
    r"PyFuncStateless|CrossReplicaSum|AllToAll|CollectivePermute|XlaSparseCore\w+|TPU\w+Shape"
    r"|ConvertToCooTensor|GetMinibatch\w+|TPUDummyInput|TPUReplicated\w+|TPUPartitioned(In|Out)\w+"
)


@dataclass(frozen=True)
class Access:
    """What a node reads and writes. Two nodes keep their order if one writes what both use."""

    reads: frozenset[Resource] = frozenset()
    writes: frozenset[Resource] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.reads or self.writes)

    @property
    def variables(self) -> frozenset[Value]:
        return frozenset(r for r in self.reads | self.writes if isinstance(r, Value))


class Accesses:
    """The accesses of nodes, in terms of the handles of their own function.

    With ``may_prefetch``, data from outside the graph is taken to depend on no variable.
    """

    def __init__(self, module: Module, may_prefetch: bool) -> None:
        self._module, self._may_prefetch = module, may_prefetch
        self._effects = Effects(module)
        self._functions: dict[Function, Access] = {}

    def of(self, node: Node) -> Access:
        if region := region_of(node):
            reads: set[Resource] = set()
            writes: set[Resource] = set()
            for function in region.functions:
                outer = {
                    param: _roots(region.operands[slot])
                    for slot, param in enumerate(function.params)
                    if is_handle(param) and not _changes(region, slot)
                }
                inner = _translated(self._of_function(function), outer)
                reads |= inner.reads
                writes |= inner.writes
            return Access(frozenset(reads), frozenset(writes))
        return self._of_op(node)

    def waits_for_unseen_data(self, node: Node) -> bool:
        """Whether it reads an iterator that may use any variable, for all that the graph shows."""
        return _reads_iterator(node) and self._distrusts_data

    def _of_function(self, function: Function) -> Access:
        if function not in self._functions:
            found = [self.of(node) for node in function.nodes]
            self._functions[function] = Access(
                frozenset().union(*(access.reads for access in found)),
                frozenset().union(*(access.writes for access in found)),
            )
        return self._functions[function]

    def _of_op(self, node: Node) -> Access:
        effect, op = self._effects.of(node), node.op
        if op == "Timestamp":
            return Access(writes=frozenset({Shared.OUTSIDE}))
        if not effect.is_ordered or _WITHOUT_STATE.fullmatch(op):
            return Access()
        writes: set[Resource] = set()
        if _ITERATOR_READ.fullmatch(op):
            if self._distrusts_data or any(map(is_variable_op, self._ops_in_datasets)):
                writes.add(Shared.UNKNOWN)
            return Access(writes=frozenset({Shared.ITERATORS, *writes}))
        writes.update(root for handle in effect.writes | effect.escapes for root in _roots(handle))
        if op in PYTHON_CALLS:
            writes.add(Shared.PYTHON)
        elif op in traits.ASSERTIONS:
            writes.add(Shared.FAILURE)
        elif node.callees():
            writes.add(Shared.UNKNOWN)
        if effect.opaque and not op.startswith("LookupTable"):
            writes.add(Shared.OUTSIDE)
        reads = frozenset(root for handle in effect.reads for root in _roots(handle))
        return Access(reads, frozenset(writes))

    @functools.cached_property
    def _ops_in_datasets(self) -> set[str]:
        """What advancing an iterator may run, of the datasets that the graph makes."""
        datasets = [n for f in self._module.functions() for n in f.nodes if "Dataset" in n.op]
        sources = (node for node in datasets if not _is_step_of_loop(node))
        return {inner.op for node in sources for inner in (node, *nodes_within(node))}

    @functools.cached_property
    def _distrusts_data(self) -> bool:
        if self._may_prefetch:
            return False
        params = (param for root in self._module.roots() for param in root.params)
        ops = {node.op for function in self._module.functions() for node in function.nodes}
        return (
            any(map(_may_hold_dataset, params))
            or any(map(_DATA_FROM_OUTSIDE.fullmatch, ops))
            or not PYTHON_CALLS.isdisjoint(self._ops_in_datasets)
        )


def _reads_iterator(node: Node) -> bool:
    return any(_ITERATOR_READ.fullmatch(inner.op) for inner in (node, *nodes_within(node)))


def fetches_unordered(loop: Loop) -> bool:
    """Whether a step only takes data for the next one, at no fixed time among its own effects."""
    handed_on = {value.source().node for value in loop.body.results}
    fetches = list(filter(_reads_iterator, loop.body.nodes))
    return bool(fetches) and all(
        node.op == "IteratorGetNextAsOptional"
        and node in handed_on
        and not node.controls
        and all(user.op in ("Identity", "OptionalHasValue") for user in node.output.users)
        for node in fetches
    )


def _may_hold_dataset(param: Value) -> bool:
    """The handle of a variable describes its value; that of an iterator does not."""
    return param.dtype == tf.variant or (param.dtype == tf.resource and not param.handle_data)


def _is_step_of_loop(node: Node) -> bool:
    if node.op == "ScanDataset":
        return all(user.op == "ReduceDataset" for user in node.output.users)
    return node.op == "ReduceDataset"


def _changes(region: Region, slot: int) -> bool:
    """Whether a loop puts another handle into a slot."""
    return (
        isinstance(region, Loop)
        and resource_root(region.body.results[slot]) is not region.body.params[slot]
    )


def _roots(handle: Value) -> list[Value]:
    """The resources that ``handle`` stands for: one, or one for each replica or core."""
    root = resource_root(handle)
    if root.node.op == marks.REPLICATED_INPUT or root.node.op.startswith("TPUPartitionedInput"):
        return [inner for operand in root.node.inputs for inner in _roots(operand)]
    return [root]


def _translated(access: Access, known: Mapping[Value, Iterable[Value]]) -> Access:
    """``access`` in terms of other handles. One that is not ``known`` may be any resource."""

    def translate(resources: frozenset[Resource]) -> frozenset[Resource]:
        return frozenset(
            new
            for old in resources
            for new in (known.get(old, ()) if isinstance(old, Value) else [old])
        )

    unknown = {Shared.UNKNOWN} if access.variables - known.keys() else set()
    return Access(translate(access.reads), translate(access.writes) | unknown)


def resolve(
    accesses: Mapping[Node, Access], operands: Mapping[Value, Value], calls: CallGraph
) -> dict[Node, Access]:
    """Name resources that may alias by one parameter, and add what each effect implies.

    ``operands`` has the handle that each invariant parameter is given.
    """
    used = frozenset().union(*(access.variables for access in accesses.values()))
    params = [param for param in operands if param in used]
    groups = [[param] for param in params]
    if may_alias([operands[param] for param in params], calls):
        groups = []
        for param in params:
            joined, apart = [param], []
            for group in groups:
                if any(may_alias([operands[param], operands[other]], calls) for other in group):
                    joined += group
                else:
                    apart.append(group)
            groups = [*apart, joined]
    names = {param: group[-1:] for group in groups for param in group}
    resolved = {}
    for node, access in accesses.items():
        access = _translated(access, names)
        implied = {Shared.PYTHON, Shared.UNKNOWN, *[Shared.FAILURE] * bool(access.writes)}
        resolved[node] = Access((access.reads | implied) - access.writes, access.writes)
    return resolved


class Order:
    """Given the accesses of a sequence of nodes, says which earlier ones each must follow."""

    def __init__(self) -> None:
        self._writer: dict[Resource, Node] = {}
        self._readers: dict[Resource, list[Node]] = {}

    def add(self, node: Node, access: Access) -> list[tuple[Node, Resource]]:
        earlier = []
        for resource in sorted(access.reads | access.writes, key=lambda resource: resource.name):
            if resource in self._writer:
                earlier.append((self._writer[resource], resource))
            if resource in access.writes:
                earlier += [(reader, resource) for reader in self._readers.pop(resource, ())]
                self._writer[resource] = node
            else:
                self._readers.setdefault(resource, []).append(node)
        return earlier


def nodes_within(node: Node) -> list[Node]:
    """The nodes of every function that ``node`` runs."""
    return [inner for function in callees_first(node.callees()) for inner in function.nodes]
