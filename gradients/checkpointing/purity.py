"""Making a loop give the same results whenever it is run again from one of its states."""

import tensorflow as tf

from gradients.checkpointing.segments import copy_loop, varying_slots
from gradients.recomputation.seeds import Seeder
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_handle, resource_root
from tfx_passes.analysis.variables import may_alias
from tfx_passes.ir import Builder, Function, Loop, Module, Node, loops_in, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.passes.resources.lift import LiftResources
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.report import PassReport

_RANDOM_NOTE = "random draws in a checkpointed loop are other numbers from the same distribution"


def pure_copy(loop: Loop, module: Module, notes: list[str]) -> Function | str:
    """A function with the loop's operands and outputs, or why there is none.

    Its one loop has variables as carries, and draws from a seed that it carries.
    """
    if any(function.sealed for function in callees_first(loop.functions)):
        return "a saved custom gradient depends on a function in it"
    handles = list(filter(is_handle, loop.operands))
    roots = list(map(resource_root, handles))
    if Effects().of(loop.node).writes and (
        len(set(roots)) < len(roots) or may_alias(roots, CallGraph(module))
    ):
        return "it writes a variable that may be the same as another that it uses"
    function = Function(loop.node.name)
    params = [function.add_param_like(value) for value in loop.operands]
    counting = [value.constant() for value in loop.operands[: loop.reserved_slots]]
    known = {slot: Builder(function).constant(c) for slot, c in enumerate(counting) if c}
    copy = copy_loop(loop, function, [known.get(slot, p) for slot, p in enumerate(params)])
    varying = varying_slots(loop)
    function.exit.set_inputs(copy.node.outputs[slot] for slot in varying)  # No handle may leave.
    alone = Module(function, is_live=True)
    if handles:
        report = PassReport(LiftResources.name)
        LiftResources().run(alone, Context(alone, report))
        if report.declined:
            return report.declined[0].reason
        notes += report.notes
    if _seed_draws(alone):
        notes.append(_RANDOM_NOTE)
    results = dict(zip(varying, function.results, strict=True))
    function.exit.set_inputs(results.get(slot, param) for slot, param in enumerate(params))
    (copy,) = loops_in(function)
    return _why_not_repeatable(copy) or function


def _seed_draws(alone: Module) -> bool:
    nodes = (node for function in alone.functions() for node in function.nodes)
    seeds = [(n.attrs["seed"], n.attrs["seed2"]) for n in nodes if "seed2" in n.attrs]
    if not Seeder(alone).add_seed():
        return False
    param, builder = alone.graph.params.pop(), Builder(alone.graph, "seed")
    limits = (builder.constant(limit, tf.int64) for limit in (0, 2**62))
    first, second = seeds[0]
    param.replace_uses(
        builder.op("RandomUniformInt", builder.constant([2]), *limits, seed=first, seed2=second)
    )
    return True


def _why_not_repeatable(loop: Loop) -> str | None:
    effects = Effects()
    if not effects.of_function(loop.cond).is_pure:
        return "its condition has effects, and would be evaluated more often"
    for node in (node for function in callees_first([loop.body]) for node in function.nodes):
        is_pure = region_of(node) or effects.of(node).is_pure
        if not is_pure and not _only_reports(node, effects):
            return f"{node.op} node {node.name!r} in it cannot be run again; move it out"
    if any(map(is_handle, loop.operands)):
        return "it carries a resource that is no plain variable"
    return None


def _only_reports(node: Node, effects: Effects) -> bool:
    """Prints and assertions: the results do not depend on them."""
    effect = effects.of(node)
    is_check = node.op in ("CheckNumerics", "CheckNumericsV2", "Print")
    return effect.opaque and not effect.escapes and (is_check or not node.outputs)


def silence(loop: Loop) -> None:
    """Take out of a copy what must not happen a second time."""
    effects = Effects()
    for function in callees_first([loop.body]):
        for node in [n for n in function.nodes if not region_of(n) and _only_reports(n, effects)]:
            if node.outputs:
                node.become("Identity", node.inputs[:1], {"T": node.output.dtype})
            else:
                node.retire()
