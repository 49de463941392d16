"""The tree of branches and loops that a TF1 graph turns into, and the wiring between them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from controlflow.v1.deadness import Decision
from tfx_passes.ir import Builder, Function, Node, Value, region_of


class Block:
    """A branch, the condition or body of a loop, or the original function."""

    def __init__(self, site: Site | None = None) -> None:
        self.site = site
        self.depth: int = site.parent.depth + 1 if site else 0
        self.function: Function | None = None  # Made when something is first put in it.


@dataclass(eq=False)
class Site:
    """A future If or Case, with a block for each way; or a While, with its condition and body."""

    parent: Block
    name: str
    decision: Decision | None = None  # None for a loop.
    blocks: list[Block] = field(init=False)
    node: Node | None = None
    captures: dict[Value, int] = field(default_factory=dict)
    exports: dict[Value, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.blocks = [Block(self) for _ in range(self.decision.ways if self.decision else 2)]


class Wiring:
    """Carries values and control edges from any block to any other."""

    def __init__(self, root: Block, function: Function) -> None:
        root.function = function
        self.blocks = {function: root}
        self.sites: list[Site] = []  # Those that have a node, parents first.
        self.constants: set[Value] = set()  # Copied to wherever they are used.
        self.aliases: dict[Value, Value] = {}
        self._copies: dict[tuple[Value, Block], Value] = {}
        self._slots: dict[Value, int] = {}

    def function(self, block: Block) -> Function:
        missing, outer = [], block
        while outer.function is None and outer.site:
            missing.append(outer.site)
            outer = outer.site.parent
        for site in reversed(missing):
            self._make_branch(site)
        assert block.function
        return block.function

    def builder(self, block: Block, scope: str) -> Builder:
        return Builder(self.function(block), scope)

    def _make_functions(self, site: Site, roles: Iterable[str]) -> list[Function]:
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in site.name[-60:])
        functions = [Function(f"{role}_{stem}") for role in roles]
        for block, function in zip(site.blocks, functions, strict=True):
            block.function = function
            self.blocks[function] = block
        self.sites.append(site)
        return functions

    def _make_branch(self, site: Site) -> None:
        assert site.decision
        selector, ways = site.decision
        selector = self.fetch(self.aliases.get(selector, selector), site.parent)
        builder = self.builder(site.parent, site.name)
        if selector.dtype.base_dtype == tf.bool:
            otherwise, then = self._make_functions(site, ("else", "then"))
            site.node = builder.branch(selector, then, otherwise, [])
        else:
            branches = self._make_functions(site, (f"branch{way}" for way in range(ways)))
            attrs = {"branches": tuple(branches), "_lower_using_switch_merge": True}
            site.node = builder.function.add_node(
                "StatelessCase", [selector], [], attrs, f"{site.name}/Case"
            )

    def make_loop(self, site: Site) -> Node:
        """A While without slots as yet."""
        builder = self.builder(site.parent, site.name)
        cond, body = self._make_functions(site, ("cond", "body"))
        site.node = builder.loop(cond, body, [])
        return site.node

    def fetch(self, value: Value, block: Block) -> Value:
        """``value`` as ``block`` sees it. It must have been computed whenever ``block`` runs."""
        function = self.function(block)
        if value in self.constants:
            return self._copy(value, block)
        home = self.blocks[value.node.function]
        inward: list[Block] = []
        while home is not block:
            if home.depth > block.depth:
                value, home = self._export(value, home)
            elif home.site is block.site:  # From a loop's condition to its body.
                value, home = self.function(block).params[self.slot(value)], block
            else:
                assert block.site
                inward.append(block)
                block = block.site.parent
        for inner in reversed(inward):
            value = self._capture(value, inner)
        assert value.node.function is function
        return value

    def slot(self, param: Value) -> int:
        if param not in self._slots:
            self._slots.update((p, slot) for slot, p in enumerate(param.node.function.params))
        return self._slots[param]

    def _copy(self, value: Value, block: Block) -> Value:
        if (value, block) not in self._copies:
            original = value.node
            copy = Builder(self.function(block), device=original.device).constant(
                original.attrs["value"]
            )
            copy.node.name = original.name
            self._copies[value, block] = copy
        return self._copies[value, block]

    def _capture(self, value: Value, block: Block) -> Value:
        site = block.site
        assert site and site.node
        if value not in site.captures:
            region = region_of(site.node)
            assert region
            site.captures[value] = region.capture(value)
        return self.function(block).params[site.captures[value]]

    def _export(self, value: Value, home: Block) -> tuple[Value, Block]:
        """Return ``value`` from its branch. What the other branches return is never used."""
        site = home.site
        assert site and site.decision
        if value not in site.exports:
            results = [
                value if block is home else stand_in(self.builder(block, site.name), value)
                for block in site.blocks
            ]
            site.exports[value] = self.add_results(site, results)
            site.exports[value].shape = value.shape
        return site.exports[value], site.parent

    def add_results(self, site: Site, results: list[Value]) -> Value:
        """Give a branch node a further output."""
        shape = results[0].shape
        for block, value in zip(site.blocks, results, strict=True):
            builder = self.builder(block, site.name)
            builder.function.exit.add_input(builder.identity(value) if value.is_ref else value)
            shape = shape.most_specific_compatible_shape(value.shape)
        assert site.node
        output = site.node.add_output(results[0].dtype.base_dtype, shape)
        if len({value.handle_data for value in results}) == 1:
            output.handle_data = results[0].handle_data
        return output

    def wait(self, node: Node, earlier: Iterable[Node]) -> None:
        """Run ``node`` after ``earlier``, wherever they are."""
        for before in earlier:
            user: Node | None = node
            home, block = self.blocks[before.function], self.blocks[node.function]
            while user and home is not block:
                if home.depth > block.depth or home.site is block.site:
                    assert home.site and home.site.node
                    before.function.exit.add_controls([before])
                    if home.site is block.site:  # A loop's condition precedes its body anyway.
                        user = None
                    before, home = home.site.node, home.site.parent
                else:
                    assert block.site
                    user, block = block.site.node, block.site.parent
            if user:
                user.add_controls([before])


def stand_in(builder: Builder, value: Value) -> Value:
    """A cheap value of the same type, for where the real one is not computed."""
    dtype = value.dtype.base_dtype
    if dtype == tf.variant:
        return builder.op("OptionalNone")
    if dtype == tf.resource:
        return builder.op("FakeParam", dtype=dtype, shape=tf.TensorShape([]))
    zero = builder.constant(
        b"" if dtype == tf.string else np.zeros((), dtype.as_numpy_dtype), dtype
    )
    if not value.shape.rank:
        return zero
    return builder.op("Fill", builder.constant([dim or 0 for dim in value.shape], tf.int32), zero)
