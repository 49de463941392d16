"""The walk over a module: ops in order, into regions, and round loops to a fixed point."""

import functools
from collections.abc import Sequence
from functools import reduce

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.shapes.containers import container_results
from tfx_passes.analysis.shapes.contents import result_contents, spelled_dims
from tfx_passes.analysis.shapes.facts import (
    INDEX_TYPES,
    MAX_CONTENTS,
    UNKNOWN,
    Dim,
    Entries,
    Fact,
    Symbol,
    SymbolTable,
    join,
    of_shape,
    outside,
)
from tfx_passes.analysis.shapes.probing import result_dims
from tfx_passes.ir import Function, Loop, Module, Node, Region, Tensor, Value, region_of
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops import traits
from tfx_passes.ops.operands import NOT_COMPUTED_EARLY, SIZED_BY_OPERANDS


class Shapes:
    """A ``Fact`` for every value, starting from the shapes that the model declares.

    A function with one caller is analysed with that caller's facts; a shared one with none.

    With ``stable_carries``, a loop carry is taken to keep its symbolic dimensions unless the
    body visibly changes them. XLA compiles no loop for which that is false.
    """

    def __init__(self, module: Module, stable_carries: bool = False) -> None:
        self._facts: dict[Value, Fact] = {}
        self._symbols = SymbolTable()
        self._calls = CallGraph(module)
        self._stable_carries = stable_carries
        self._last_operands: dict[Node, list[Fact]] = {}
        self._orders: dict[Function, list[Node]] = {}
        for function in module.editable_functions():
            if not self._calls.parent(function):
                for param in function.params:
                    self._bind(param, Fact(runtime=False), 0, given=True)
                self._walk(function, 0)

    def __getitem__(self, value: Value) -> Fact:
        """The fact of ``value``; for one made since the analysis, what it declares."""
        return self._facts[value] if value in self._facts else of_shape(value.shape)

    def _bind(self, value: Value, fact: Fact, depth: int, given: bool = False) -> None:
        self._facts[value] = self._symbols.complete(value, fact, depth, given)

    def _enter(self, function: Function, operands: Sequence[Fact], depth: int) -> list[Fact]:
        """Analyse a region's function, and return its results as they are seen outside."""
        for param, fact in zip(function.params, operands, strict=True):
            self._bind(param, fact, depth + 1)
        self._walk(function, depth + 1)
        return [outside(self._facts[value], depth) for value in function.results]

    def _walk(self, function: Function, depth: int) -> None:
        if function not in self._orders:
            self._orders[function] = function.sorted_nodes()
        has_cycles = has_v1_control_flow(function)
        for node in self._orders[function]:
            operands = [self[value] for value in node.inputs]
            if self._last_operands.get(node) == operands:
                continue  # A further round of a loop has told nothing new of this node.
            self._last_operands[node] = operands
            if region := region_of(node):
                results = self._region_results(region, operands[region.selectors :], depth)
            elif has_cycles:
                results = [UNKNOWN] * len(node.outputs)
            else:
                results = self._op_results(node, operands)
            given = node.op in traits.FEEDS or _is_sized_while_compiling(node, operands)
            if (region or node.pinned) and not (given or has_cycles):
                given = self._hides_plain_sizes(node, operands)
            for value, fact in zip(node.outputs, results, strict=True):
                self._bind(value, fact, depth, given)

    def _hides_plain_sizes(self, node: Node, operands: list[Fact]) -> bool:
        """Whether we cannot name the sizes of its results, although none depends on the data.

        That is so for a node that may be fed, and for a call of a function that others share.
        """
        region, definition = region_of(node), op_def(node.op)
        if region and not isinstance(region, Loop) and not self._calls.is_private(region):
            sizes = [self[value].dims for f in region.producers for value in f.results]
        elif node.pinned and definition and not definition.takes_functions and node.outputs:
            sizes = self._dims(node, operands)
        else:
            return False
        if any(symbol.runtime for fact in operands for symbol in fact.symbols()):
            return False
        entries = [entry for dims in sizes for entry in dims or ()]
        is_plain = None not in entries and not any(
            isinstance(e, Symbol) and e.runtime for e in entries
        )
        return is_plain and (region is None or len(region.producers) == 1)

    def _op_results(self, node: Node, operands: list[Fact]) -> list[Fact]:
        op = node.op
        if op in traits.FEEDS:
            return [of_shape(node.attrs["shape"])._replace(runtime=False)]
        if node.pinned and op != "VarHandleOp":
            return [UNKNOWN] * len(node.outputs)
        if op == "Const":
            return [_constant_fact(node.attrs["value"])]
        if op in traits.IDENTITIES and not any(value.is_ref for value in node.inputs):
            return operands
        if (results := container_results(node, operands)) is not None:
            return results
        definition = op_def(op)
        if definition is None or definition.takes_functions or not node.outputs:
            return [UNKNOWN] * len(node.outputs)
        is_late = definition.is_stateful or op in NOT_COMPUTED_EARLY
        runtime = is_late or any(fact.runtime for fact in operands)
        return [
            Fact(dims, self._contents(node, index, operands), None, runtime)
            for index, dims in enumerate(self._dims(node, operands))
        ]

    def _contents(self, node: Node, index: int, operands: list[Fact]) -> Entries | None:
        if node.outputs[index].dtype not in INDEX_TYPES:
            return None
        return result_contents(node, index, operands, self._symbols)

    def _dims(self, node: Node, operands: list[Fact]) -> list[Entries | None]:
        if all(value.shape.is_fully_defined() for value in node.outputs):
            return [None] * len(node.outputs)
        spelled = spelled_dims(node, operands)
        if spelled is not None and None not in spelled:
            return [spelled]
        inferred = result_dims(node, operands, self._symbols)
        if spelled is None:
            return inferred
        probed = inferred[0] or spelled
        return [tuple(b if a is None else a for a, b in zip(spelled, probed, strict=True))]

    def _region_results(self, region: Region, operands: list[Fact], depth: int) -> list[Fact]:
        if not self._calls.is_private(region):
            if isinstance(region, Loop):
                return [UNKNOWN] * len(operands)
            results = [[of_shape(self[v].shape) for v in f.results] for f in region.producers]
        elif isinstance(region, Loop):
            return self._loop_results(region, operands, depth)
        else:
            results = [self._enter(function, operands, depth) for function in region.functions]
        return [reduce(join, alternatives) for alternatives in zip(*results, strict=True)]

    def _loop_results(self, loop: Loop, operands: list[Fact], depth: int) -> list[Fact]:
        changing = [slot for slot in range(len(operands)) if not loop.is_invariant(slot)]
        carries = list(operands)
        for slot in changing:
            carries[slot] = Fact(operands[slot].dims, store=operands[slot].store)
        # Each round can only forget something, so this ends.
        while True:
            results = self._enter(loop.body, carries, depth)
            before = list(carries)
            for slot in changing:
                carries[slot] = join(carries[slot], self._next(carries[slot], results[slot]))
            if carries == before:
                self._enter(loop.cond, carries, depth)
                return carries

    def _next(self, carry: Fact, result: Fact) -> Fact:
        before, after = carry.dims, result.dims
        if not self._stable_carries or before is None or after is None or len(before) != len(after):
            return result
        dims = tuple(a if _is_stable(a, b) else b for a, b in zip(before, after, strict=True))
        return result._replace(dims=dims)


def _is_sized_while_compiling(node: Node, operands: list[Fact]) -> bool:
    """XLA evaluates the operands that size these ops, if they come from the model's inputs."""
    return node.op in SIZED_BY_OPERANDS and not any(
        fact.dims is None
        or any(isinstance(dim, Symbol) and dim.runtime for dim in fact.dims)
        or (position > 0 and fact.runtime)
        for position, fact in enumerate(operands)
    )


def _constant_fact(tensor: Tensor) -> Fact:
    return _small_constant_fact(tensor) if tensor.is_small else Fact(tensor.shape, runtime=False)


@functools.lru_cache(maxsize=4096)
def _small_constant_fact(tensor: Tensor) -> Fact:
    is_short = tensor.dtype.is_integer and len(tensor.shape) <= 1 and tensor.size <= MAX_CONTENTS
    contents = tuple(tensor.numpy().ravel().tolist()) if is_short else None
    # Shape functions read integers; leaving weights out lets equal layers share an answer.
    is_read = tensor.dtype.is_integer or tensor.shape == ()
    return Fact(tensor.shape, contents, tensor if is_read else None, runtime=False)


def _is_stable(before: Dim | None, after: Dim | None) -> bool:
    if not (isinstance(before, Symbol) and isinstance(after, Symbol)) or after.runtime:
        return False
    pending, seen = [(after, False)], set()
    while pending:
        symbol, altered = step = pending.pop()
        if symbol is before:
            if altered:
                return False
        elif step not in seen:
            seen.add(step)
            sources = (source for fact in symbol.recipe or () for source in fact.symbols())
            pending += [(source, altered or not symbol.preserving) for source in sources]
    return True
