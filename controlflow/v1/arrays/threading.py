"""Passing the list behind each array from one op to the next, into and out of regions."""

from collections import defaultdict
from functools import reduce

import tensorflow as tf

from controlflow.v1.arrays.handles import Array, Handles
from controlflow.v1.arrays.ops import ListOps, accesses, blank_handle, handle_shape
from controlflow.v1.demand import requests_of, spread
from controlflow.v1.frames import UnconvertibleError
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Function, Loop, Module, Node, Region, Value, region_of

# A function to rewrite, its lists on entry, and the result slots in which it gives them back.
_Task = tuple[Function, dict[Array, Value], dict[Array, int]]


class Threading:
    """Any order that the edges allow is one in which TF1 could have run the ops."""

    def __init__(self, module: Module, handles: Handles) -> None:
        self.module, self.handles = module, handles
        # The arrays that each op or region touches, and whether it changes them.
        self.touched: dict[Node, dict[Array, bool]] = defaultdict(dict)
        users: dict[Array, list[Node]] = defaultdict(list)
        for node in handles.nodes:
            self.touched[node] = accesses(node, handles.arrays)
            for array in self.touched[node]:
                users[array].append(node)
        for array, nodes in users.items():
            self._mark_regions(array, nodes)
        self.orders = {
            function: [node for node in function.sorted_nodes() if node in self.touched]
            for function in dict.fromkeys(node.function for node in self.touched)
        }
        if not module.is_live and module.graph in self.orders:
            self._check_requests()

    def _mark_regions(self, array: Array, nodes: list[Node]) -> None:
        """The list lives in the innermost function that holds every op on it."""
        handles = self.handles
        chains = [handles.enclosing(f) for f in dict.fromkeys(node.function for node in nodes)]
        shared = reduce(_common_prefix, chains)
        home = shared[0] if array.family.is_pooled else shared[-1]
        for node in nodes:
            writes, function = self.touched[node][array], node.function
            while function is not home:
                region = handles.calls.parent(function)
                assert region
                if writes and isinstance(region, Loop) and function is region.cond:
                    raise UnconvertibleError(node, "it changes an array in a loop's condition")
                marks = self.touched[region.node]
                marks[array] = writes or marks.get(array, False)
                function = region.node.function

    def _check_requests(self) -> None:
        """A write that runs for only some fetches must not come to run for the others."""
        graph = self.module.graph
        demand = spread(requests_of(self.module), graph.sorted_nodes(), Node.predecessors)
        last_write: dict[Array, Node] = {}
        for node in self.orders[graph]:
            for array, writes in self.touched[node].items():
                if array in last_write and demand[node] & ~demand[last_write[array]]:
                    raise UnconvertibleError(
                        last_write[array],
                        "it changes an array for only some of the signatures and named nodes "
                        "that use it; export each signature on its own",
                    )
                if writes:
                    last_write[array] = node

    def rewrite(self) -> None:
        ops = ListOps(self.handles.arrays, Shapes(self.module))
        self._retype_handles()
        pending: list[_Task] = [
            (function, {}, {})
            for function in self.orders
            if not (region := self.handles.calls.parent(function))
            or region.node not in self.touched
        ]
        while pending:
            function, lists, slots = pending.pop()
            for node in self.orders.get(function, ()):
                if region := region_of(node):
                    pending += self._enter(region, lists, ops)
                else:
                    ops.convert(node, lists)
            results = list(function.results)
            for array, slot in slots.items():
                results[slot] = lists[array]
            function.exit.set_inputs(results)

    def _retype_handles(self) -> None:
        arrays = self.handles.arrays
        for user, position, handle in self.handles.stand_ins:
            fake = user.inputs[position]
            user.set_input(position, blank_handle(Builder(user.function), arrays[handle]))
            if fake.node.op == "FakeParam" and not fake.users:
                fake.node.retire()
        for handle, array in arrays.items():
            handle.shape, handle.dtype, handle.handle_data = handle_shape(array), tf.int32, ()
            node = handle.node
            if node.op == "Identity":
                node.attrs["T"] = tf.int32
            elif node.op == "IdentityN":
                node.attrs["T"] = tuple(value.dtype for value in node.outputs)
            elif region_of(node):
                node.attrs.pop("_read_only_resource_inputs", None)

    def _enter(self, region: Region, lists: dict[Array, Value], ops: ListOps) -> list[_Task]:
        node = region.node
        tasks: dict[Function, _Task] = {f: (f, {}, {}) for f in region.functions}
        for array, writes in self.touched[node].items():
            outer = ops.state(Builder(node.function, node.name), lists, array)
            slot = region.capture(outer)
            for function, inner, slots in tasks.values():
                inner[array] = function.params[slot]
                if writes and isinstance(region, Loop):
                    slots.update({array: slot} if function is region.body else {})
                elif writes:
                    slots[array] = len(function.results)
                    function.exit.add_input(inner[array])
            if writes:
                if not isinstance(region, Loop):
                    node.add_output(*outer.spec).handle_data = outer.handle_data
                lists[array] = node.outputs[-1]
        return list(tasks.values())


def _common_prefix(a: list[Function], b: list[Function]) -> list[Function]:
    return [x for x, y in zip(a, b, strict=False) if x is y]
