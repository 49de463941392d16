"""Choosing the cheapest layout for a family of lists of tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from controlflow.tensor_lists.bounds import LengthBounds, grows
from controlflow.tensor_lists.families import Family
from controlflow.tensor_lists.layout import Consumer, Layout
from tfx_passes.analysis.bounds import Bounds, largest
from tfx_passes.analysis.quantities import Measurer, Quantity
from tfx_passes.analysis.shapes import Dim, Fact, Shapes, Store, Symbol
from tfx_passes.analysis.shapes.containers import hinted_dims
from tfx_passes.analysis.shapes.facts import UNKNOWN, Entries
from tfx_passes.ir import Branch, Node, Value, region_of
from tfx_passes.ops.lists import (
    ELEMENT_OPERAND,
    ELEMENT_RESULT,
    ELEMENT_SHAPE_OPERAND,
    LIST_CONCATS,
    LIST_SCATTERS,
    NEVER_WRITES_ELEMENTS,
    NEW_LISTS,
    is_list_op,
)


class CannotLowerError(Exception):
    """The arguments are the node to name, and what is the matter with the list made there."""


@dataclass
class Plan:
    """A layout, and the sizes to allocate. ``widths`` has one for each element axis."""

    family: Family
    layout: Layout
    widths: list[Quantity] = field(default_factory=list)
    capacity: Quantity | None = None
    is_read_only: bool = False


@dataclass
class Planner:
    consumer: Consumer
    shapes: Shapes
    measurer: Measurer
    bounds: LengthBounds
    capacity: int | None
    family_of: Mapping[Value, Family]

    def plan(self, family: Family) -> Plan:
        dtype, makers = family.element_dtype, family.with_op(*NEW_LISTS)
        lengths = {store.length for store in self._stores(family)}
        may_be_empty = not all(isinstance(length, int) and length > 0 for length in lengths)
        writer = self.consumer.writer(dtype, may_be_empty)
        if not makers:
            raise CannotLowerError(family.maker, "is never made")
        if {node.attrs.get("element_dtype", dtype) for node in family.nodes} != {dtype}:
            raise CannotLowerError(family.maker, "is merged with a list of another dtype")
        needs_declared = self._asks_for_declared(family)
        if (
            len(makers) == 1
            and not needs_declared
            and {n.op for n in family.nodes} <= NEVER_WRITES_ELEMENTS
        ):
            element = self.shapes[makers[0].inputs[0]].shape[1:]
            return Plan(family, Layout(dtype, element, writer), is_read_only=True)

        bounded = self.consumer.needs_bounds
        has_unset = any(store.has_unset for store in self._stores(family))
        axes = self._candidates(family, has_unset)
        # A list made from a tensor has its shape at hand; the others have to be told.
        blank = [node for node in makers if node.op != "TensorListFromTensor"]
        widths = [self._uniform_width(candidates, blank) for candidates in axes]
        ragged = tuple(axis for axis, width in enumerate(widths) if width is None)
        element = tf.TensorShape([width if isinstance(width, int) else None for width in widths])
        guards_extents = False
        for axis in ragged:
            widths[axis] = self._padded_width(family, axis, makers) if bounded else 0
            if widths[axis] is None:
                widths[axis], guards_extents = (
                    self._supplied(family, "has elements that vary in size"),
                    True,
                )

        shrinks = bool(
            family.with_op("TensorListPopBack", "TensorListResize", "TensorListConcatLists")
        )
        sized = bool(family.with_op("TensorListPopBack")) or (
            bounded and self._varies(family, makers)
        )
        capacity, guards_length = (
            self._length(family, makers) if bounded and sized else (None, False)
        )
        layout = Layout(
            dtype,
            element,
            writer,
            ragged,
            sized,
            keeps_declared=needs_declared or (bool(ragged) and self._declares(makers, ragged)),
            bounded=bounded,
            spare_rows=int(bounded and not sized),
            guards_length=guards_length,
            guards_extents=guards_extents,
            hides_sizes=bounded
            and any(isinstance(region_of(v.node), Branch) for v in family.values),
            shrinks=shrinks,
            has_unset=has_unset,
        )
        return Plan(family, layout, [width for width in widths if width is not None], capacity)

    # The element shape

    def _stores(self, family: Family) -> Iterator[Store]:
        for value in family.values:
            # Where the analysis lost track, assume the worst.
            yield self.shapes[value].store or Store((UNKNOWN,), has_unset=True)

    def _hint(self, node: Node) -> Entries | None:
        if node.op == "TensorListConcat":
            shape = node.attrs["element_shape"]
            return None if shape.rank is None else (None, *shape[1:])
        fact = self.shapes[node.inputs[ELEMENT_SHAPE_OPERAND[node.op]]]
        return hinted_dims(fact)

    def _asked(self, family: Family, has_unset: bool) -> list[Entries]:
        """The shapes in which elements that were never written may be read."""
        nodes = [node for node in family.nodes if node.op in NEW_LISTS or _reads_elements(node)]
        reads_nothing_unset = () if has_unset else ("TensorListGetItem", "TensorListPopBack")
        hints = (self._hint(node) for node in nodes if node.op not in reads_nothing_unset)
        return [hint for hint in hints if hint is not None]

    def _candidates(self, family: Family, has_unset: bool) -> list[set[Dim | None]]:
        """For each element axis, the sizes that it can have. None is for one that varies."""
        written = [item.dims for store in self._stores(family) for item in store.items]
        declared = [self._hint(node) for node in family.with_op(*NEW_LISTS)]
        asked = self._asked(family, has_unset)
        ranks = {len(dims) for dims in (*written, *asked) if dims is not None}
        if not ranks and not written and not any(map(_reads_elements, family.nodes)):
            return []  # Only its length matters.
        if len(ranks) != 1 or (None in written and None in declared):
            problem = "differ in rank" if len(ranks) > 1 else "have no one known rank"
            raise CannotLowerError(
                family.maker,
                f"has elements that {problem}; give it an element_shape, such as [None, None]",
            )
        axes: list[set[Dim | None]] = []
        for axis in range(ranks.pop()):
            promised = {dims[axis] if dims else None for dims in declared}
            if len(promised) == 1 and isinstance(next(iter(promised)), int):
                axes.append(promised)  # The list ops enforce it.
                continue
            sizes = {dims[axis] if dims else None for dims in written}
            axes.append(sizes | {dims[axis] for dims in asked if dims[axis] is not None})
        if has_unset and axes and any(map(self._has_leading_dims, family.with_op(LIST_CONCATS[1]))):
            axes[0].add(None)
        return axes

    def _has_leading_dims(self, node: Node) -> bool:
        return self.shapes[node.inputs[2]].dims != (0,)

    def _uniform_width(self, candidates: set[Dim | None], blank: list[Node]) -> Quantity | None:
        width = next(iter(candidates)) if len(candidates) == 1 else None
        if self.consumer.needs_bounds and isinstance(width, Symbol) and width.runtime:
            return None
        return width if all(self.measurer.can(width, node) for node in blank) else None

    def _padded_width(self, family: Family, axis: int, makers: list[Node]) -> Quantity | None:
        sizes = map(
            Bounds(self.shapes, self.capacity, self._sizes_read).of_dim, self._sizes(family, axis)
        )
        width = largest([*sizes, 1])
        return width if all(self.measurer.can(width, node) for node in makers) else None

    def _sizes(self, family: Family, axis: int) -> list[Dim | None]:
        """Every size that is written or asked for along an element axis, where that happens."""
        sizes: list[Dim | None] = []
        for node in family.nodes:
            if node.op in ELEMENT_OPERAND:
                operand, skipped = node.inputs[ELEMENT_OPERAND[node.op]], 0
            elif node.op in (*LIST_SCATTERS, "TensorListFromTensor", "TensorListSplit"):
                operand, skipped = (
                    node.inputs[node.op == LIST_SCATTERS[2]],
                    node.op != "TensorListSplit",
                )
            else:
                if node.op == LIST_CONCATS[1] and not axis and self._has_leading_dims(node):
                    sizes.append(None)
                continue
            dims = self.shapes[operand].dims
            sizes.append(dims[axis + skipped] if dims and axis + skipped < len(dims) else None)
        asked = self._asked(family, any(store.has_unset for store in self._stores(family)))
        return sizes + [dims[axis] for dims in asked if axis < len(dims) and dims[axis] is not None]

    def _sizes_read(self, dim: Symbol) -> list[Dim | None] | None:
        """The sizes that ``dim`` can be, if it is that of an element taken from a list."""
        node = dim.value.node
        if dim.is_entry or node.op not in ELEMENT_RESULT or node.inputs[0] not in self.family_of:
            return None
        return self._sizes(self.family_of[node.inputs[0]], dim.position)

    def _declares(self, makers: list[Node], ragged: tuple[int, ...]) -> bool:
        for node in makers:
            fact = self.shapes[node.inputs[ELEMENT_SHAPE_OPERAND[node.op]]]
            dims = hinted_dims(fact)
            if fact.dims != () and (dims is None or any(dims[axis] is not None for axis in ragged)):
                return True
        return False

    def _asks_for_declared(self, family: Family) -> bool:
        """Whether a TensorListElementShape has an answer that is not a constant."""
        nodes = family.with_op("TensorListElementShape")
        open_nodes = [node for node in nodes if constant_contents(self.shapes[node.output]) is None]
        for node in open_nodes:
            if self.shapes[node.output].dims is None and not all(
                is_list_op(u.op) for u in node.output.users
            ):
                raise CannotLowerError(node, "is asked for an element shape that may have no rank")
        return bool(open_nodes)

    # The length

    def _varies(self, family: Family, makers: list[Node]) -> bool:
        """Whether XLA would see the number of rows change, or depend on the data."""
        lengths = {store.length for store in self._stores(family)}
        return any(map(grows, family.nodes)) or any(
            length is None or (isinstance(length, Symbol) and length.runtime) for length in lengths
        )

    def _length(self, family: Family, makers: list[Node]) -> tuple[Quantity, bool]:
        def usable(bound: Quantity | None) -> bool:
            return all(self.measurer.can(bound, node) for node in makers)

        derived = self.bounds.of(family)
        if derived is not None and usable(derived):
            return largest([derived, 1]) or 1, False
        initial = [bound for node in makers if usable(bound := self.bounds.initial(node))]
        supplied = self._supplied(family, "grows without a bound")
        return largest([supplied, *initial]) or supplied, True

    def _supplied(self, family: Family, problem: str) -> int:
        if self.capacity is None:
            raise CannotLowerError(
                family.maker, f"{problem}, which XLA cannot compile; give a bound with --capacity=N"
            )
        return self.capacity


def _reads_elements(node: Node) -> bool:
    return (
        node.op in ELEMENT_SHAPE_OPERAND or node.op in LIST_CONCATS
    ) and node.op not in NEW_LISTS


def constant_contents(fact: Fact) -> int | list[int] | None:
    numbers = [entry for entry in fact.contents or () if isinstance(entry, int)]
    if fact.contents is None or len(numbers) < len(fact.contents):
        return None
    return numbers[0] if fact.dims == () else numbers
