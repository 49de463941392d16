"""What the passes on loops and branches share: the walk, and the analyses that they ask."""

import functools
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

from tfx_passes.analysis.aliases import Aliases
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.costs import Costs
from tfx_passes.analysis.speculation import differentiated_values
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Branch, Function, Loop, Module, Node, Region, region_of, regions_in
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.regions import REGION_OPS, has_v1_control_flow
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.passes.cleanup.infer_shapes import record_shapes
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass, apply_rules
from tfx_passes.rewriting.passes import structured_functions
from tfx_passes.rewriting.patterns import Op

# On the loops that unrolling leaves behind.
UNROLLED = "_unrolled"
# Any other private attribute is a message to some later compiler about this very node.
_BOOKKEEPING = frozenset({
    "_acd_function_control_output", "_class", "_collective_manager_ids",
    "_has_manual_control_dependencies", "_lower_using_switch_merge", "_num_original_outputs",
    "_read_only_resource_inputs", "_xla_propagate_compile_time_consts", "_XlaHasReferenceVars",
    GRADIENT_MARK, UNROLLED,
})  # fmt: skip

R = TypeVar("R", bound=Region)


class Analyses:
    """The analyses of one round. What they say of the functions in ``edited`` is out of date."""

    def __init__(self, context: Context) -> None:
        if _separate(context.calls):
            context.invalidate()
        self.module = module = context.module
        self.calls = calls = context.calls
        self.shapes, self.effects = context.shapes, context.effects
        self.aliases = Aliases(module)
        self.counting = Counting(self.shapes, calls)
        self.costs = Costs(self.shapes)
        self.differentiated = functools.cache(differentiated_values)
        self.edited: set[Function] = set()
        self.notes: dict[Hashable, Any] = {}  # What a pass has worked out for a whole function.
        if not (
            module.is_live or module.has_objects
        ):  # Such graphs are often saved without shapes.
            for function in module.editable_functions():
                if not has_v1_control_flow(function):
                    record_shapes(function, self.shapes)

    @functools.cached_property
    def compiled(self) -> set[Function]:
        """The functions that XLA runs, not TensorFlow's executor."""
        marked = [f for f in self.module.functions() if f.attrs.get("_XlaMustCompile")]
        return set(callees_first(marked))


@dataclass(frozen=True)
class RegionPass(RulePass, Generic[R]):
    """Rewrites loops or branches from the inside out until none changes, pruning as it goes."""

    kind: ClassVar[type[Region]] = Loop

    @abstractmethod
    def rewrite(self, region: R, analyses: Analyses, context: Context) -> None:
        """Edit ``region``, which is private, and count the change. Dead nodes may be left."""

    def looks_at(self, region: R) -> bool:
        """A quick test, without analyses, of whether the pass has any business with ``region``."""
        return True

    def _concerns(self, region: Any) -> bool:
        return isinstance(region, self.kind) and self.looks_at(cast(R, region))

    def run(self, module: Module, context: Context) -> None:
        regions = (region for f in module.editable_functions() for region in regions_in(f))
        if not any(map(self._concerns, regions)):
            if context.target is None:  # Whoever named the pass may have meant TF1 control flow.
                structured_functions(module, context)
            return
        while apply_rules(self.rules(context), context):
            context.report.declined.clear()  # A later round may do what this one declined.
            Prune().run_as_step(context)

    def rules(self, context: Context) -> Iterator[Rule]:
        analyses = context.cached(Analyses, context)

        def visit(node: Node, context: Context) -> bool:
            region, before = region_of(node), dict(context.report.changes)
            if not analyses.edited.isdisjoint(node.callees()):
                analyses.edited.add(node.function)
            elif region and self._concerns(region):
                if reason := why_fixed(region, analyses):
                    raise DeclineError(reason)
                self.rewrite(region, analyses, context)  # type: ignore[arg-type]
            has_changed = context.report.changes != before
            if has_changed:
                analyses.edited.add(node.function)
            return has_changed

        yield Rule(Op(REGION_OPS), visit, if_protected="rewrite")


def is_plain(node: Node) -> bool:
    """Whether nothing but its results depends on ``node`` being just where and what it is."""
    return not (node.is_protected or _marks(node))


def why_fixed(region: Region, analyses: Analyses) -> str | None:
    node = region.node
    if not analyses.calls.is_private(region) or node.overrides_gradient:
        return "the model or a saved gradient depends on it as it is"
    if any(inner.pinned for function in region.functions for inner in function.nodes):
        return "the model refers to a node inside it by name"
    if any(map(has_v1_control_flow, region.functions)):
        return "it has TF1 control flow inside; run 'functionalize-control-flow' first"
    if any(value.is_ref for value in node.inputs):
        return "it reads a TF1 variable; run 'convert-reference-variables' first"
    if marks := _marks(node):
        return f"it is marked {min(marks)}"
    return None


def is_left_to_executor(region: Region, analyses: Analyses) -> bool:
    """Whether the cost model speaks of ``region``: it is not for XLA, nor already unrolled."""
    attrs = region.node.attrs
    return (
        bool(attrs.get("_lower_using_switch_merge"))
        and UNROLLED not in attrs
        and region.node.function not in analyses.compiled
    )


def nodes_within(region: Region) -> Iterator[Node]:
    for function in callees_first(region.functions):
        yield from function.nodes


def _marks(node: Node) -> set[str]:
    return {name for name in node.attrs if name[0] == "_"} - _BOOKKEEPING


def _separate(calls: CallGraph) -> bool:
    """Give each loop and branch functions of its own, as export would; say whether any lacked."""
    pending = calls.module.editable_functions()
    seen, count = set(pending), len(pending)
    while pending:
        for region in regions_in(pending.pop()):
            if isinstance(region, Loop | Branch) and calls.unshare(region):
                pending += [function for function in region.functions if function not in seen]
                seen.update(region.functions)
    return len(seen) > count
