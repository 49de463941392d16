"""Upper bounds on the length of a list, for XLA."""

from controlflow.tensor_lists.families import Family
from tfx_passes.analysis.bounds import Bounds, largest
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Quantity, combine
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Loop, Node, Value
from tfx_passes.ops.lists import LIST_SCATTERS, NEW_LISTS


def grows(node: Node) -> bool:
    """Whether the node can make a list longer than it was, or than its operands' shapes say."""
    return node.op in (
        *LIST_SCATTERS,
        "TensorListPushBack",
        "TensorListResize",
        "TensorListConcatLists",
    ) or (bool(node.attrs.get("resize_if_index_out_of_bounds")))


class LengthBounds:
    """A list is at most as long as any position written, plus one for each append that can run."""

    def __init__(self, shapes: Shapes, calls: CallGraph, capacity: int | None) -> None:
        self._shapes = shapes
        self._sizes = Bounds(shapes, capacity)
        self._calls = calls
        self.counting = Counting(shapes, calls)

    def initial(self, node: Node) -> Quantity | None:
        """The most elements that a new list has before anything is scattered into it."""
        if node.op in ("EmptyTensorList", "TensorListScatter"):
            return 0
        if node.op in ("TensorListReserve", "TensorListScatterV2"):
            return self.counting.most(node.inputs[-1])
        dims = self._shapes[node.inputs[2 if node.op == "TensorListSplit" else 0]].dims
        return self._sizes.of_dim(dims[0]) if dims else None

    def of(self, family: Family) -> Quantity | None:
        makers = family.with_op(*NEW_LISTS)
        limits = [self._enforced_limit(node) for node in makers]
        if None not in limits and not family.with_op(
            "TensorListResize", "TensorListSetItem", "TensorListConcatLists"
        ):
            return largest(limits)
        members = set(family.values)
        reached = [self.initial(node) for node in makers]
        appended: Quantity = 0
        copies = 1
        for node in filter(grows, family.nodes):
            absolute, increment = self._growth(node, members)
            reached.append(absolute)
            if increment or node.op == "TensorListConcatLists":
                runs = self._runs(node, members)
                if runs is None or (not increment and runs != 1):
                    return None
                appended = combine("AddV2", combine("Mul", runs, increment), appended)
                copies *= 1 if increment else 2
        base = largest(reached)
        return None if base is None else combine("Mul", combine("AddV2", base, appended), copies)

    def _enforced_limit(self, node: Node) -> Quantity | None:
        """Pushing past ``max_num_elements`` fails, but a run-time one may be the -1 of "none"."""
        limit = self._shapes[node.inputs[1]].scalar if node.op == "EmptyTensorList" else None
        return limit if isinstance(limit, int) and 0 <= limit <= 2**24 else None

    def _growth(self, node: Node, members: set[Value]) -> tuple[Quantity | None, int]:
        """A length that the node can give the list, and what it can add to the present one."""
        if node.op in ("TensorListPushBack", "TensorListConcatLists"):
            return 0, int(node.op == "TensorListPushBack")
        if node.op in LIST_SCATTERS:
            return self._scatter_reach(node.inputs[2 if node.op == LIST_SCATTERS[2] else 1]), 0
        extra = int(node.op == "TensorListSetItem")
        base, offset = self.counting.origin(node.inputs[1])
        if base.node.op == "TensorListLength" and base.node.inputs[0] in members:
            return 0, max(offset + extra, 0)
        most = self.counting.most(node.inputs[1])
        return None if most is None else combine("AddV2", most, extra), 0

    def _scatter_reach(self, indices: Value) -> Quantity | None:
        if (constant := indices.constant()) is not None:
            return int(constant.numpy().max(initial=-1)) + 1
        node = indices.source().node
        if node.op == "Range" and isinstance(step := self.counting.exact(node.inputs[2]), int):
            return self.counting.most(node.inputs[1]) if step > 0 else None
        return None

    def _runs(self, node: Node, members: set[Value]) -> Quantity | None:
        """How often the node can run on one list: a loop counts if the list is carried round it."""
        runs: Quantity = 1
        for region in self._calls.enclosing(node.function):
            if isinstance(region, Loop) and any(
                param in members and not region.is_invariant(slot)
                for slot, param in enumerate(region.body.params)
            ):
                trips = self.counting.most_trips(region)
                if trips is None:
                    return None
                runs = combine("Mul", trips, runs)
        return runs
