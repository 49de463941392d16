"""Who calls each function, and so who may change it."""

from collections import defaultdict
from collections.abc import Iterator

from tfx_passes.ir import Function, Module, Node, Region, clone_function, region_of, regions_in
from tfx_passes.ir.module import calling_nodes


class CallGraph:
    """The call sites of a module's functions."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.sites: dict[Function, list[Node]] = defaultdict(list)
        for function in module.functions():
            self._add_sites_in(function)

    def _add_sites_in(self, function: Function) -> None:
        for node in calling_nodes(function):
            for callee in node.callees():
                self.sites[callee].append(node)

    def owner(self, function: Function) -> Region | None:
        """The one region that uses ``function``, if nothing else can see the function."""
        sites = self.sites[function]
        if len(sites) != 1 or function.sealed or function in self.module.exported:
            return None
        if self.module.is_wiring(sites[0].function):
            return None
        return region_of(sites[0])

    def is_private(self, region: Region) -> bool:
        """Whether the region's functions can be edited together with it."""
        return not region.node.pinned and all(self.owner(f) for f in region.functions)

    def parent(self, function: Function) -> Region | None:
        """The private region whose function this is."""
        owner = self.owner(function)
        return owner if owner and self.is_private(owner) else None

    def enclosing(self, function: Function) -> Iterator[Region]:
        """The private regions around ``function``, innermost first."""
        while region := self.parent(function):
            yield region
            function = region.node.function

    def unshare(self, region: Region) -> bool:
        """Give ``region`` its own copy of each shared function; False if one cannot be copied."""
        if region.node.pinned or any(function.sealed for function in region.functions):
            return False

        def private(function: Function) -> Function:
            if self.owner(function):
                return function
            copy = clone_function(function)
            self.sites[function].remove(region.node)
            self.sites[copy].append(region.node)
            self._add_sites_in(copy)
            return copy

        region.node.map_callees(private)
        return True

    def unshare_all(self) -> None:
        """Make every region private that can be."""
        module = self.module
        pending = [
            function
            for function in module.editable_functions()
            if function.sealed
            or function in module.exported
            or function is module.graph
            or not all(map(region_of, self.sites[function]))
        ]
        seen = set(pending)
        while pending:
            for region in regions_in(pending.pop()):
                self.unshare(region)
                fresh = [function for function in region.functions if function not in seen]
                seen.update(fresh)
                pending += fresh
