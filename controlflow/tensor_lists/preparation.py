"""Edits that keep the lists, but let each get a cheaper form. Each returns how many it made."""

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Branch, Builder, Cloner, Function, Loop, Module, Node, regions_in
from tfx_passes.ir.kernels import public_attrs
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.lists import BLANK_CONTAINERS, ELEMENT_OPERAND


def unshare_variant_regions(module: Module) -> int:
    """A function that takes or returns lists gets a different interface for each caller."""
    calls, copied = CallGraph(module), 0
    pending = module.editable_functions()
    while pending:
        for region in regions_in(pending.pop()):
            values = (*region.node.inputs, *region.node.outputs)
            has_variants = any(value.dtype is tf.variant for value in values)
            if has_variants and not calls.is_private(region) and calls.unshare(region):
                copied += 1
                pending += region.functions
    return copied


def separate_empty_lists(module: Module) -> int:
    """Lists that merely start from the same empty one, as after `cse`, need not share a form."""
    copied = 0
    for function in module.editable_functions():
        for node in [
            node for node in function.nodes if node.op in BLANK_CONTAINERS and not node.pinned
        ]:
            uses = [
                (user, position)
                for user in node.output.users
                for position, value in enumerate(user.inputs)
                if value is node.output
            ]
            for user, position in uses[1:]:
                (copy,) = Cloner(function, {}).clone([node])
                user.set_input(position, copy.output)
                copied += 1
    return copied


def hoist_writes_from_branches(module: Module) -> int:
    """``if c: l[i] = a else: l[i] = b`` becomes one write, which a loop can collect."""
    calls, hoisted = CallGraph(module), 0
    for function in module.editable_functions():
        is_in_loop = any(isinstance(region, Loop) for region in calls.enclosing(function))
        for branch in regions_in(function) if is_in_loop else ():
            if isinstance(branch, Branch) and calls.is_private(branch):
                hoisted += sum(_hoist(branch, slot) for slot in range(len(branch.node.outputs)))
    return hoisted


def _final_write(function: Function, slot: int) -> tuple[Node, tuple[object, ...]] | None:
    """The write that gives a result, if its list and index are parameters; and a key for those."""
    write = function.results[slot].source().node
    if write.op not in ELEMENT_OPERAND or write.pinned or has_v1_control_flow(function):
        return None
    *leading, item = write.inputs
    if item.dtype is tf.variant or not all(value.source() in function.params for value in leading):
        return None
    slots = tuple(function.params.index(value.source()) for value in leading)
    return write, (write.op, write.attrs.get("resize_if_index_out_of_bounds"), item.dtype, slots)


def _hoist(branch: Branch, slot: int) -> bool:
    found = [side for function in branch.functions if (side := _final_write(function, slot))]
    if len(found) < len(branch.functions) or len({key for _, key in found}) > 1:
        return False
    writes = [write for write, _ in found]
    if len({write.inputs[-1].shape for write in writes}) > 1:
        return False  # A branch between shapes would cost more than it saves.
    first, output = writes[0], branch.node.outputs[slot]
    params = first.function.params
    leading = [branch.operands[params.index(value.source())] for value in first.inputs[:-1]]
    list_slot = params.index(first.inputs[0].source())
    attrs = dict(public_attrs(first.attrs))
    users = set(output.users)
    output.dtype, output.shape = first.inputs[-1].spec
    written = Builder(branch.node.function, first.name).op(first.op, *leading, output, **attrs)
    output.replace_uses(written, skip=output.users.keys() - users)
    for write in writes:
        function, value = write.function, write.function.results[slot]
        function.exit.set_input(slot, Builder.replacing(write).identity(write.inputs[-1]))
        while not value.users and (value.node is write or value.node.op == "Identity"):
            node, value = value.node, value.node.inputs[0]
            function.exit.add_controls(node.controls)
            node.retire()
    if not any(function.params[list_slot].users for function in branch.functions):
        branch.remove_operands([list_slot])
    return True
