"""The ``state-to-io`` pass."""

import functools
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.liveness import Liveness
from tfx_passes.analysis.variables import Uses, variable_uses
from tfx_passes.ir import Builder, Module, Value, Variable, ancestors
from tfx_passes.ir.names import Namer
from tfx_passes.passes.cleanup.keep_signatures import (
    DONE,
    reduce_to_signatures,
    running_nodes,
)
from tfx_passes.passes.resources import obstacles
from tfx_passes.passes.resources.forwarding import Cell, Forwarder, History, shape_of_variable
from tfx_passes.passes.resources.prepare import Preparer
from tfx_passes.passes.resources.schedule import can_be_ordered, schedule, signature_lanes
from tfx_passes.passes.resources.state_names import NEXT, state_names
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class StateToIo(Pass):
    """Turn each variable that a signature writes into an input NAME and an output next_NAME.

        f(x): total += x; return total    ->    f(x, total): t = total + x; return t, next_total=t

    The first values go to `assets.extra/initial_state.npz`. Every signature takes and returns all
    of the state; with `only-used`, it takes just what it needs and returns just what it writes.
    State that no output or effect can observe is dropped. The model is reduced as by
    `keep-signatures`.
    """

    name = "state-to-io"

    only_used: bool = False

    def run(self, module: Module, context: Context) -> None:
        if not module.variables:
            return
        if reason := obstacles.why_variables_stay(module):
            context.declined(module.graph.exit, reason)
            return
        plan = plan_state(module, variable_uses(module, running_nodes(module)))
        obstacles.report(plan, context)
        if None not in plan.values():
            return
        reduce_to_signatures(module, context)
        histories = _forward(module, [variable for variable in plan if not plan[variable]])
        observed = _drop_unobserved(module, histories)
        context.changed("variables dropped", len(histories) - len(observed))
        context.changed("variables made state", len(observed))
        names = state_names(module, observed)
        _extend_signatures(module, {names[v]: histories[v] for v in observed}, self.only_used)
        module.initial_state |= {name: variable.value for variable, name in names.items()}
        if names:
            context.note(
                "pass each state input NAME the output next_NAME of the call before, starting "
                f"from assets.extra/initial_state.npz: {', '.join(list(names.values())[:8])}"
                + (f" and {len(names) - 8} more" if len(names) > 8 else "")
            )


def plan_state(module: Module, uses: dict[Variable, Uses]) -> dict[Variable, str | None]:
    """For each written variable, why it cannot become an input and an output, or None."""
    written = [variable for variable in uses if uses[variable].writes]
    if module.is_live:
        return dict.fromkeys(written, "is shared with Python; save the function as a SavedModel")
    effects, top_level = Effects(), _TopLevel(module)
    unfollowable = obstacles.unfollowable(module, {v: uses[v] for v in written}, reducing=True)
    plan = {
        variable: unfollowable[variable]
        or _why_not_a_tensor(variable)
        or top_level.why_not(variable, uses[variable])
        or obstacles.why_not_forwardable(uses[variable], effects)
        for variable in written
    }
    obstacles.spread_declines(uses, plan)
    return plan


def _why_not_a_tensor(variable: Variable) -> str | None:
    tensor, dtype = variable.value, variable.value.dtype
    if variable.handle.is_ref:
        return obstacles.IS_REFERENCE
    if dtype == tf.string:
        if any(item.endswith(b"\0") for item in tensor.numpy().flat):
            return "holds a string that ends in a zero byte, which an .npz file would lose"
    elif not tensor.is_plain or dtype.is_quantized or np.dtype(dtype.as_numpy_dtype).isbuiltin != 1:
        return f"holds {dtype.name}, which an .npz file cannot; keep the state in another type"
    return None


class _TopLevel:
    """When the nodes of the top-level graph run."""

    def __init__(self, module: Module) -> None:
        self._lanes, self._loading = signature_lanes(module), ancestors(module.setup)
        inputs = (v for signature in module.signatures.values() for v in signature.inputs.values())
        self._before_inputs = ancestors(value.node for value in inputs)
        self._effect_of = functools.cache(Effects().of)

    def why_not(self, variable: Variable, uses: Uses) -> str | None:
        nodes = [*uses.reads, *uses.writes, *(region.node for region in uses.regions)]
        for node in nodes:
            if node in self._loading:
                return f"is used by {node.name!r} while the model loads, when there are no inputs"
        served = (node for node in nodes if node in self._lanes)
        writers = [node for node in served if variable.handle in self._effect_of(node).writes]
        for node in writers:
            if node in self._before_inputs:
                return f"is written by {node.name!r} only if no input replaces what follows it"
        if not can_be_ordered(writers, self._lanes):
            return "has unordered writes that signatures share; add control dependencies"
        return None


def _forward(module: Module, variables: list[Variable]) -> dict[Variable, History]:
    """Replace the variables by placeholders and pure ops."""
    graph, uses = module.graph, variable_uses(module, module.graph.nodes)
    cells = {v: Cell(v.handle, v.value.dtype, shape_of_variable(v, uses[v])) for v in variables}
    roots = {variable.handle for variable in variables}
    Preparer(module).prepare(graph, roots, functools.partial(signature_lanes, module))

    uses, effects, lanes = variable_uses(module, graph.nodes), Effects(), signature_lanes(module)
    order = schedule(graph, effects, lanes)
    builder = Builder(graph)
    initial = {c: builder.op("Placeholder", dtype=c.dtype, shape=c.shape) for c in cells.values()}
    forwarder = Forwarder({cells[v]: uses[v] for v in variables}, effects)
    histories = forwarder.forward(order, initial, lanes)
    for root in roots:
        root.node.erase()
    for node in (value.node for value in initial.values()):
        for user in list(node.control_users):  # Waiting for an input is no use of it.
            user.remove_control(node)
    module.variables = [variable for variable in module.variables if variable not in cells]
    return {variable: histories[cell] for variable, cell in cells.items()}


def _drop_unobserved(module: Module, histories: dict[Variable, History]) -> list[Variable]:
    """Return the others: those whose value before a call can reach an output or an effect."""
    masks = [1 << lane for lane in range(len(module.signatures))]
    # What the next call can see, this one has to compute.
    finals = {h.initial.node: [h.latest(mask) for mask in masks] for h in histories.values()}
    live = Liveness(module, implies=finals)
    observed = []
    for variable, history in histories.items():
        # An optimizer op can take a slot and leave it as it is.
        if history.initial in live and len(history.entries) > 1:
            observed.append(variable)
        else:  # Dead users need an operand too, until they are pruned.
            tensor = variable.value
            history.initial.node.become("Const", [], {"value": tensor, "dtype": tensor.dtype})
    return observed


def _extend_signatures(module: Module, state: dict[str, History], only_used: bool) -> None:
    graph = module.graph
    fetched = [name.partition(":")[0] for name in graph.result_names]
    namer = Namer([*fetched, *(node.name for node in graph.nodes if node.pinned)])
    for name, history in state.items():
        history.initial.node.name, history.initial.node.pinned = namer.claim(name), True
    for lane, signature in enumerate(module.signatures.values()):
        finals: dict[str, Value] = {
            name: history.latest(1 << lane)
            for name, history in state.items()
            if not only_used or history.latest(1 << lane) is not history.initial
        }
        controls = []
        if signature.call and finals:  # It has outputs of its own now.
            controls = [graph.results[signature.outputs.pop(DONE)].node]
            signature.call = None
        for name, value in finals.items():
            output = Builder(graph, controls=controls).identity(value)
            output.node.name, output.shape = namer.claim(NEXT + name), state[name].initial.shape
            signature.outputs[NEXT + name] = len(graph.results)
            graph.result_names.append(output.name)
            graph.exit.add_input(output)
        needed = ancestors(value.node for value in module.outputs_of(signature).values())
        for name, history in state.items():
            if not only_used or history.initial.node in needed:
                signature.inputs[name] = history.initial
