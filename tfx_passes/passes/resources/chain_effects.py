"""The ``chain-effects`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effect, Effects, is_token, resource_root
from tfx_passes.analysis.variables import may_alias
from tfx_passes.ir import Builder, Call, Function, Loop, Module, Node, Value, loops_in, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops import traits
from tfx_passes.ops.state import TOKEN_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

# What a chain orders: the variable in a parameter slot, or all random draws.
_Chain = int | None
_DRAWS = None


@dataclass(frozen=True)
class ChainEffects(Pass):
    """Order a loop's iterations variable by variable, so that they can overlap.

        while (i):                     while (i, s, t):
            a += f(i)            ->        after s: a += f(i);  s = done(a)
            b += g(i)                      after t: b += g(i);  t = done(b)
            wait for a and b

    Each written variable gets a token that passes through the loop, and through the calls in its
    body. The order within an iteration stays. Run it last, and only for TensorFlow itself.
    """

    name = "chain-effects"

    def run(self, module: Module, context: Context) -> None:
        structured_functions(module, context)  # For its declines; copies are made on the way.
        calls = CallGraph(module)
        # Callers first: a loop that is chained gets its own copy of a shared body.
        pending, seen = module.roots(), set(module.roots())
        while pending:
            function = pending.pop()
            if not has_v1_control_flow(function):
                self._run_on(function, calls, context)
            callees = [callee for node in function.nodes for callee in node.callees()]
            pending += [callee for callee in dict.fromkeys(callees) if callee not in seen]
            seen.update(callees)

    @staticmethod
    def _run_on(function: Function, calls: CallGraph, context: Context) -> None:
        for loop in loops_in(function):
            effects = Effects()
            if not effects.of(loop.node).writes or any(map(is_token, loop.body.nodes)):
                continue
            if reason := _why_not(loop, effects, calls):
                context.declined(loop.node, reason)
            elif not calls.unshare(loop):
                context.declined(loop.node, "something else depends on the loop as it is")
            else:
                context.changed("chains made", _chain_loop(loop, calls))


def _why_not(loop: Loop, effects: Effects, calls: CallGraph) -> str | None:
    for function in callees_first(loop.functions):
        if has_v1_control_flow(function):
            return f"{function.name!r} has TF1 control flow"
        for node in function.nodes:
            if not region_of(node) and effects.of(node).opaque:
                return f"{node.op} node {node.name!r} has effects that no variable accounts for"
    total, cond = effects.of(loop.node), effects.of_function(loop.cond)
    if total.escapes or total.opaque or total.reads_hidden:
        return "it uses a handle that is made or chosen at run time, which may alias another"
    if cond.writes or cond.varies:
        return "its condition has effects; move them into the body"
    handles = [v for v in loop.operands if v.dtype == tf.resource]
    if may_alias([v for v in handles if resource_root(v) in total.reads], calls):
        return "two of its variables may alias"
    return None


def _chain_loop(loop: Loop, calls: CallGraph) -> int:
    node, body, effects = loop.node, loop.body, Effects()
    effect = effects.of_function(body)
    chains: list[_Chain] = [s for s, param in enumerate(body.params) if param in effect.writes]
    chains += [_DRAWS] if effect.varies else []
    members = {function: _members(function, chains, effects) for function in loop.functions}
    successors = list(dict.fromkeys(user for value in node.outputs for user in value.users))

    start = Builder(node.function, node.name).constant(0)
    slots = {chain: loop.add_carry(start, start.shape) for chain in chains}
    for chain, nodes in members[loop.cond].items():
        if nodes:
            gate = _token(loop.cond.params[slots[chain]], [])
            for member in nodes:
                member.add_controls([gate.node])
    for chain, token in _chain_function(body, members[body], slots, calls).items():
        body.exit.set_input(slots[chain], token)

    # The other outputs used to imply that the writes were over.
    for user in successors:
        user.add_controls([node])
    builder, outer = Builder(node.function, node.name, controls=[node]), node.function
    outer.exit.set_inputs(builder.identity(v) if v.node is node else v for v in outer.results)
    outer.exit.add_controls([node])
    return len(chains)


def _members(
    function: Function, chains: list[_Chain], effects: Effects
) -> dict[_Chain, list[Node]]:
    found = [(node, effects.of(node)) for node in function.nodes]
    return {
        chain: [node for node, effect in found if _belongs(effect, chain, function)]
        for chain in chains
    }


def _belongs(effect: Effect, chain: _Chain, function: Function) -> bool:
    return effect.varies if chain is None else function.params[chain] in effect.reads


def _token(value: Value, controls: list[Node]) -> Value:
    """Unlike an Identity, a Snapshot is not taken for the value that it copies."""
    token = Builder(value.node.function, "chain", controls=controls).op("Snapshot", value)
    token.node.attrs[TOKEN_MARK] = True
    return token


def _chain_function(
    function: Function,
    members: dict[_Chain, list[Node]],
    slots: dict[_Chain, int],
    calls: CallGraph,
) -> dict[_Chain, Value]:
    """Put each chain's members between its token parameter and the token that is returned."""
    _release_results(function)
    gates = {chain: _token(function.params[slot], []) for chain, slot in slots.items()}
    chains_of: dict[Node, list[_Chain]] = {}
    for chain, nodes in members.items():
        for node in nodes:
            chains_of.setdefault(node, []).append(chain)
    ends: dict[_Chain, list[Node]] = {chain: [] for chain in slots}
    for node, chains in chains_of.items():
        call = region_of(node)
        if isinstance(call, Call) and _is_inlined_when_run(call) and calls.unshare(call):
            done = _chain_call(call, {chain: gates[chain] for chain in chains}, calls)
        else:
            node.add_controls(gates[chain].node for chain in chains)
            done = dict.fromkeys(chains, node)
        for chain in chains:
            ends[chain].append(done[chain])
    return {chain: _token(gates[chain], ends[chain]) for chain in slots}


def _is_inlined_when_run(call: Call) -> bool:
    attrs = call.callee.attrs | call.node.attrs
    return not (attrs.get("_XlaMustCompile") or attrs.get("_noinline"))


def _release_results(function: Function) -> None:
    """Stop the results from waiting for effects that they do not need."""
    for node in list(function.exit.controls):
        if node.op not in traits.CHECKS:
            function.exit.remove_control(node)
    for node in (value.node for value in function.results):
        for before in list(node.controls) if _is_result(node) else ():
            if before.op not in traits.CHECKS:
                node.remove_control(before)


def _chain_call(call: Call, gates: dict[_Chain, Value], calls: CallGraph) -> dict[_Chain, Node]:
    """Pass the tokens through ``call``; return the node with which each chain leaves it."""
    node, callee = call.node, call.callee
    outer = node.function.params
    inner: dict[_Chain, list[_Chain]] = {_DRAWS: [_DRAWS]}
    for slot, operand in enumerate(call.operands):
        if operand.dtype == tf.resource and (root := resource_root(operand)) in outer:
            inner.setdefault(outer.index(root), []).append(slot)
    found = _members(callee, [c for chain in gates for c in inner[chain]], Effects())
    members = {chain: [member for c in inner[chain] for member in found[c]] for chain in gates}
    successors = [*node.control_users, *(user for value in node.outputs for user in value.users)]
    slots = {chain: call.capture(gate) for chain, gate in gates.items()}
    done = {}
    for chain, token in _chain_function(callee, members, slots, calls).items():
        callee.exit.add_input(token)
        done[chain] = _token(node.add_output(*token.spec), []).node
    for user in successors:  # Whatever came after the call still comes after all of its effects.
        if user is not node.function.exit and not _is_result(user):
            user.add_controls(done.values())
    return done


def _is_result(node: Node) -> bool:
    is_last = node.op == "Identity" and not node.control_users
    return is_last and list(node.output.users) == [node.function.exit]
