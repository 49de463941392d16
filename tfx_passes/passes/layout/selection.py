"""Choosing the nodes of a function that are to work with the channels last."""

from tfx_passes.ir import Function, Node, Value
from tfx_passes.passes.layout.orders import is_to_first, is_to_last, order_of, to_first
from tfx_passes.passes.layout.recipes import Recipe, Recipes, is_channels_first
from tfx_passes.passes.layout.transposes import moves_nothing


def select(function: Function, recipes: Recipes) -> dict[Node, Recipe]:
    """The channels-first ops, and those through which their transposes move; producers first."""
    return _Selection(function, recipes).choose()


class _Selection:
    def __init__(self, function: Function, recipes: Recipes) -> None:
        self._shapes, self._order = recipes.shapes, function.sorted_nodes()
        self._recipes = {node: recipe for node in self._order if (recipe := recipes.of(node))}
        self._chosen: set[Node] = set()
        # The values that are at hand with their channels last.
        self._available = {node.output for node in self._order if is_to_first(node)}

    def choose(self) -> dict[Node, Recipe]:
        useful, trailing = self._useful(), []
        for node in self._recipes:
            costly = self._costly(node)
            ready = [value for value in costly or self._images(node) if self._is_ready(node, value)]
            if is_channels_first(node) or (ready and node in useful):
                self._choose(node)
            elif len(ready) >= len(costly) and any(value.node in self._chosen for value in ready):
                self._choose(node)
                trailing.append(node)
        self._drop_fans(trailing)
        # Move the first transposes up, to where they may meet.
        for node in reversed(self._recipes):
            if (
                node in useful
                and len(set(self._costly(node))) == 1
                and self._feeds_only_chosen(node)
            ):
                self._chosen.add(node)
        return {node: recipe for node, recipe in self._recipes.items() if node in self._chosen}

    def _choose(self, node: Node) -> None:
        self._chosen.add(node)
        self._available.update(
            value
            for value, order in self._transposed_results(node)
            if len(order) > 2 and order == to_first(len(order))
        )

    def _transposed_results(self, node: Node) -> list[tuple[Value, tuple[int, ...]]]:
        pairs = zip(node.outputs, self._recipes[node].results, strict=False)
        return [
            (v, order) for v, order in pairs if node.op != "Shape" and list(order) != sorted(order)
        ]

    def _images(self, node: Node) -> list[Value]:
        return [node.inputs[index] for index in self._recipes[node].images]

    def _costly(self, node: Node) -> list[Value]:
        """The operands that it takes a transpose to bring to the other layout."""
        rank = self._recipes[node].rank
        return [
            value
            for value in self._images(node)
            if value.constant() is None and not moves_nothing(self._shapes[value].shape, rank)
        ]

    def _is_ready(self, node: Node, value: Value) -> bool:
        return (
            value in self._available and self._shapes[value].shape.rank == self._recipes[node].rank
        )

    def _feeds_only_chosen(self, node: Node) -> bool:
        users = [(user, value) for value in node.outputs for user in value.users]
        return all(user in self._chosen and value in self._images(user) for user, value in users)

    def _useful(self) -> set[Node]:
        """The nodes that lead to one which wants its channels last."""
        useful: set[Node] = set()
        wanted = {node.inputs[0] for node in self._order if is_to_last(node)}
        for node in reversed(self._recipes):
            results = (value for value, _ in self._transposed_results(node))
            if is_channels_first(node) or not wanted.isdisjoint(results):
                useful.add(node)
                wanted.update(self._images(node))
        return useful

    def _drop_fans(self, trailing: list[Node]) -> None:
        """Nothing asks for these, so each connected group stays only if it adds no transpose.

        It keeps an activation next to its convolution, and a reduction may swallow the transpose.
        """
        left = set(trailing)
        while left:
            group, values = {left.pop()}, set[Value]()
            pending = list(group)
            while pending:
                node = pending.pop()
                own = [*self._costly(node), *(v for v, _ in self._transposed_results(node))]
                for value in set(own) - values:
                    values.add(value)
                    found = left.intersection([value.node, *value.users])
                    left -= found
                    group |= found
                    pending += found
            before = sum(value.node not in group for value in values)
            if sum(map(self._is_needed_as_it_was, values)) > before:
                self._chosen -= group

    def _is_needed_as_it_was(self, value: Value) -> bool:
        return any(user not in self._chosen and not order_of(user) for user in value.users)
