"""Turning the loop that AutoGraph makes of ``for x in iterator`` into an ordinary one.

    while more:                        x = next(); while x: step(x); x = next()
        x = next(); more = bool(x)  ->
        if more: step(x)

The step is then in the body itself, where it can be split into stages.
"""

from dataclasses import dataclass

from controlflow.pipelining.accesses import nodes_within
from controlflow.pipelining.marking import STAGE_ATTRS, is_marked
from tfx_passes.analysis.effects import Effects, is_handle
from tfx_passes.ir import Branch, Builder, Cloner, Function, Loop, Node, Value, ancestors, region_of
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.passes.tpu.marks import METADATA


@dataclass(frozen=True)
class Rotated:
    """``function`` replaces the original loop. Its ``loop`` starts with the same slots."""

    function: Function
    loop: Loop


def rotate(loop: Loop) -> Rotated | None:
    """None unless the loop ends as soon as a branch in its body is not taken."""
    branch = _deciding_branch(loop)
    if branch is None:
        return None
    body = loop.body
    earlier = ancestors(branch.node.predecessors())
    head = [node for node in body.sorted_nodes() if node in earlier]
    handed = [v for n in head for v in n.outputs if not earlier.issuperset(v.users)]
    within = [inner for node in head for inner in nodes_within(node)]
    if (
        branch.selector not in handed
        or any(map(is_handle, handed))
        or any(map(is_marked, within))
        or any(node.op == METADATA for node in (*head, *within))
    ):
        return None

    def fetch(function: Function, state: list[Value]) -> Node:
        return Builder(function).call(_part(body, head, [], handed), state)

    def go_on(function: Function, operands: list[Value], taken: Function) -> Node:
        rest = [node for node in body.sorted_nodes() if node not in earlier]
        part = _part(body, rest, handed, body.results, (branch.node, taken))
        return Builder(function).call(part, operands)

    cond, new_body, whole = (Function(body.name) for _ in range(3))
    for value in (*body.params, *handed):
        cond.add_param_like(value)
        new_body.add_param_like(value)
    cond.exit.add_input(cond.params[len(body.params) + handed.index(branch.selector)])
    step = go_on(new_body, new_body.params, branch.functions[0])
    new_body.exit.set_inputs([*step.outputs, *fetch(new_body, step.outputs).outputs])

    given = [whole.add_param_like(param) for param in body.params]
    first = fetch(whole, given)
    inner = Builder(whole, controls=[first]).loop(cond, new_body, [*given, *first.outputs])
    inner.attrs.update(
        {
            key: loop.node.attrs[key]
            for key in inner.attrs.keys() & loop.node.attrs.keys() - {"cond", "body"}
        }
    )
    last = go_on(whole, inner.outputs, branch.functions[1])
    last.add_controls([inner])
    whole.exit.set_inputs(
        given[slot] if loop.is_invariant(slot) else value for slot, value in enumerate(last.outputs)
    )
    whole.exit.add_controls([last])
    for call in (first, last):
        inline_function(call, call.attrs["f"], list(call.inputs), Effects())
    for node in whole.nodes:
        for key in STAGE_ATTRS:
            node.attrs.pop(key, None)
    return Rotated(whole, Loop(inner))


def _deciding_branch(loop: Loop) -> Branch | None:
    """The If whose predicate is the loop's next condition, when the first one is true."""
    cond = loop.cond
    flag = cond.results[0].source()
    if flag not in cond.params or any(node.op != "Identity" for node in cond.nodes):
        return None
    slot = cond.params.index(flag)
    first, following = loop.operands[slot].constant(), loop.body.results[slot].source()
    branch = region_of(following.node)
    if not (first and first.numpy().tolist() is True and isinstance(branch, Branch)):
        return None
    repeated = branch.forwarded_operand(following.index)
    is_selector = repeated is not None and repeated.source() is branch.selector.source()
    return branch if is_selector and not branch.is_case else None


def _part(
    body: Function,
    nodes: list[Node],
    given: list[Value],
    results: list[Value],
    choice: tuple[Node, Function] | None = None,
) -> Function:
    """Some nodes of ``body`` as a function. In ``choice``, a branch takes the given side."""
    part = Function(body.name)
    cloner = Cloner(part, {value: part.add_param_like(value) for value in (*body.params, *given)})
    for copy in cloner.clone(nodes):
        for before in [before for before in copy.controls if before.function is not part]:
            copy.remove_control(before)
    if choice:
        node = cloner.nodes[choice[0]]
        marks = {key: node.attrs[key] for key in STAGE_ATTRS if key in node.attrs}
        node.become("PartitionedCall", node.inputs[1:], {"f": choice[1], **marks})
    part.exit.set_inputs(map(cloner.value, results))
    part.exit.add_controls(
        cloner.nodes[node] for node in body.exit.controls if node in cloner.nodes
    )
    return part
