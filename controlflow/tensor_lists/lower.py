"""The ``lower-tensor-lists`` pass."""

from collections import defaultdict
from dataclasses import dataclass

import tensorflow as tf

from controlflow.tensor_lists import preparation
from controlflow.tensor_lists.bounds import LengthBounds
from controlflow.tensor_lists.bundles import OptionalOpener, add_batch
from controlflow.tensor_lists.dense import DenseRewriter
from controlflow.tensor_lists.expand import Expansion
from controlflow.tensor_lists.families import Family, Kind, find_families
from controlflow.tensor_lists.layout import Consumer
from controlflow.tensor_lists.limits import assert_limit
from controlflow.tensor_lists.nested import split_containers, why_not_splittable
from controlflow.tensor_lists.planning import CannotLowerError, Plan, Planner
from controlflow.tensor_lists.scan_outputs import collect_as_scan_outputs
from controlflow.tensor_lists.streams import Stream, StreamFinder, detach
from controlflow.tensor_lists.tiling import collect_in_tiles
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.quantities import Measurer
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Loop, Module, Node
from tfx_passes.ops.lists import NATIVE_LIST_MARK, OPTIONAL_OPS, is_list_op
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class LowerTensorLists(Pass):
    """Replace tensor lists, and the optionals of `cond` gradients, by plain tensors.

        l = from_tensor(x); get_item(l, i)           ->    gather(x, i)
        l = reserve(n); set_item(l, i, y); stack(l)  ->    b = zeros([n, ...]); b[i] = y; b

    Each list takes the cheapest form that the target accepts. For `xla`, one that grows or has
    elements of varying size needs a bound: derived from trip counts if possible, or else
    `capacity`, which is an error to exceed at run time. TensorFlow itself is faster with its
    lists, so the target `tf` never runs this pass.
    """

    name = "lower-tensor-lists"

    def run(self, module: Module, context: Context) -> None:
        nodes = (node for function in module.editable_functions() for node in function.nodes)
        if not any(is_list_op(node.op) or node.op in OPTIONAL_OPS for node in nodes):
            return
        context.changed("functions specialised", preparation.unshare_variant_regions(module))
        context.changed("empty lists copied", preparation.separate_empty_lists(module))
        if context.needs.collects_by:
            context.changed("writes hoisted", preparation.hoist_writes_from_branches(module))
        # Each round removes one level of nesting.
        while True:
            context.report.declined.clear()
            if not _Round(module, context).run():
                return


class _Round:
    def __init__(self, module: Module, context: Context) -> None:
        self.module, self.context = module, context
        self.consumer = Consumer.of(context.needs, module.is_live)
        self.calls = CallGraph(module)
        self.measurer = Measurer(self.calls, replay=self.consumer.needs_bounds)
        self.expansion = Expansion()

    def run(self) -> bool:
        families = []
        for family in find_families(self.module, self.calls):
            if family.obstacle:
                self._decline(family, family.maker, family.obstacle[1])
            elif not self._is_native(family):
                families.append(family)
        if not families:
            return False
        if sum(map(_make_blanks_lists, families)):
            return True
        self.shapes = Shapes(self.module, stable_carries=self.consumer.needs_bounds)
        for family in list(families) if self.context.needs.can_fail else ():
            try:
                if assert_limit(family, self.shapes, self.calls):
                    return True
            except CannotLowerError as error:
                self._decline(family, *error.args)
                families.remove(family)
        # Outer bundles come apart first, so that a list is only ever held by other lists.
        bundles = [f for f in families if f.kind is not Kind.LIST and _is_only_in_lists(f)]
        if not self._open_bundles(bundles):
            lists = [f for f in families if f.kind is Kind.LIST and not f.inner]
            self._lower_lists([family for family in lists if _is_only_in_lists(family)])
        return bool(self.expansion.parts)

    def _is_native(self, family: Family) -> bool:
        return (
            self.consumer.collects_by == "scan_outputs" and NATIVE_LIST_MARK in family.maker.attrs
        )

    def _decline(self, family: Family, node: Node, problem: str) -> None:
        self.context.declined(node, f"this {family.kind and family.kind.value} {problem}")

    def _accepts(self, family: Family, has_structure: bool) -> bool:
        problem = why_not_splittable(family) if has_structure else None
        if problem:
            self._decline(family, *problem)
        return problem is None

    def _open_bundles(self, bundles: list[Family]) -> bool:
        opener = OptionalOpener(self.shapes, self.calls, self.measurer)
        for family in bundles:
            if family.kind is Kind.OPTIONAL and self._accepts(family, has_structure=True):
                opener.add(family, self.expansion)
            elif family.kind is Kind.BATCH and not add_batch(family, self.expansion):
                self._decline(family, family.maker, "does not always have the same length")
            if family in self.expansion.parts:
                split_containers(family, self.expansion)
                self.context.changed("optionals" if family.kind is Kind.OPTIONAL else "batches")
        self.expansion.apply()
        return bool(self.expansion.parts)

    def _lower_lists(self, families: list[Family]) -> None:
        bounds = LengthBounds(self.shapes, self.calls, self.context.capacity)
        family_of = {value: family for family in families for value in family.values}
        planner = Planner(
            self.consumer, self.shapes, self.measurer, bounds, self.context.capacity, family_of
        )
        rewriters: list[tuple[Plan, DenseRewriter]] = []
        for family in families:
            try:
                plan = planner.plan(family)
            except CannotLowerError as error:
                self._decline(family, *error.args)
                continue
            if self._accepts(family, has_structure=len(plan.layout.parts()) > 1):
                rewriters.append((plan, DenseRewriter(plan, self.shapes, self.measurer)))
                self.context.changed("gathers" if plan.is_read_only else plan.layout.form)
        streams = self._detach_streams([plan for plan, _ in rewriters], bounds)
        for plan, rewriter in rewriters:
            self.expansion.add(plan.family, list(plan.layout.parts().values()), rewriter)
            split_containers(plan.family, self.expansion)
        self.expansion.apply()
        for loop, collected in streams.items():
            if self.consumer.collects_by == "tiles" or not all(each.count for each in collected):
                collect_in_tiles(loop, collected, self.consumer)
                self.context.changed("loops tiled")
            else:
                collect_as_scan_outputs(loop, collected)
                self.context.changed("scan outputs", len(collected))

    def _detach_streams(self, plans: list[Plan], bounds: LengthBounds) -> dict[Loop, list[Stream]]:
        streams: dict[Loop, list[Stream]] = defaultdict(list)
        if self.consumer.collects_by and plans:
            effects = Effects(self.module)
            finder = StreamFinder(
                self.consumer, self.shapes, bounds.counting, self.measurer, effects
            )
            found = [(c, finder.measure(c)) for plan in plans for c in finder.candidates(plan)]
            for candidate, dims in found:
                streams[candidate.loop].append(detach(candidate, dims))
        return streams


def _make_blanks_lists(family: Family) -> int:
    """Opening an optional leaves OptionalNone where there is no list, before its type is known."""
    blanks = family.with_op("OptionalNone") if family.kind is Kind.LIST else []
    for node in blanks:
        unknown = Builder.replacing(node).constant(-1)
        attrs = {"element_dtype": family.element_dtype, "shape_type": tf.int32}
        node.become("EmptyTensorList", [unknown, unknown], attrs)
    return len(blanks)


def _is_only_in_lists(family: Family) -> bool:
    return all(outer.kind is Kind.LIST for outer in family.containers())
