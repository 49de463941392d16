"""Moving a group of nodes into a function of its own."""

from collections.abc import Sequence

from tfx_passes.analysis.effects import Effects
from tfx_passes.backends.placement.gradient_flow import GradientFlow, is_differentiable
from tfx_passes.backends.placement.grouping import is_copied
from tfx_passes.ir import Builder, Cloner, Function, Node


def outline(
    group: Sequence[Node], name: str, device: str, effects: Effects, flow: GradientFlow
) -> None:
    """Put one call in the place of ``group``, which no path may leave and enter again."""
    parent, members = group[0].function, set(group)
    callee = Function(f"{parent.name}_{name}")
    read = dict.fromkeys(v for node in group for v in node.inputs if v.node not in members)
    constants = [value.node for value in read if is_copied(value.node)]
    operands = [value for value in read if not is_copied(value.node)]
    results = [v for node in group for v in node.outputs if not members.issuperset(v.users)]

    cloner = Cloner(callee, {value: callee.add_param_like(value) for value in operands})
    awaited = [before for node in group for before in node.controls if before not in members]
    for node in group:
        for before in [before for before in node.controls if before not in members]:
            node.remove_control(before)
    for copy in cloner.clone([*constants, *group]):
        copy.device = device
    inside = Builder(callee, device=device)
    for value in results:
        result = cloner.value(value)
        if is_differentiable(value) and flow.never_reaches(value):
            result = inside.op("StopGradient", result)
        callee.exit.add_input(inside.identity(result))
    waiting = [user for node in group for user in node.control_users if user not in members]
    callee.exit.add_controls(
        cloner.node(node)
        for node in group
        if not members.issuperset(node.control_users) or effects.of(node).must_run
    )

    call = Builder(parent, device=device, controls=awaited).call(callee, operands)
    call.name = name
    for user in waiting:
        user.add_controls([call])
    for old, new in zip(results, call.outputs, strict=True):
        old.replace_uses(new, skip=members.intersection(old.users))
    for node in group:
        node.erase()
    for node in constants:
        if not node.output.users:
            node.erase()
