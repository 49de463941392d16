"""The ``simplify-branches`` pass."""

from collections.abc import Hashable
from dataclasses import dataclass

from controlflow.optimize.region_pass import Analyses, RegionPass
from tfx_passes.ir import Branch, Builder, Value
from tfx_passes.rewriting.context import Context


@dataclass(frozen=True)
class SimplifyBranches(RegionPass[Branch]):
    """Pass each value into and out of a branch only once.

        a, b = if p (x, x): return f(x), f(x) ...    ->    a = if p (x): return f(x) ...; b = a

    Small constants move inside, and an output that is the same constant on every side moves out.
    A branch with a constant predicate is left to `fold-constants`.
    """

    name = "simplify-branches"
    kind = Branch

    def rewrite(self, branch: Branch, analyses: Analyses, context: Context) -> None:
        context.changed("operands removed", _simplify_operands(branch))
        context.changed("outputs removed", _simplify_outputs(branch))


def _key(value: Value) -> Hashable:
    constant = value.constant()
    return constant if constant and constant.is_small else value.source()


def _simplify_operands(branch: Branch) -> int:
    first: dict[Hashable, int] = {}
    removed = []
    for slot, operand in enumerate(branch.operands):
        key = _key(operand)
        # A side may have declared more of one parameter's shape than of the other's.
        twin = first.setdefault((key, *(f.params[slot].shape for f in branch.functions)), slot)
        if isinstance(key, Value) and twin == slot:
            continue
        removed.append(slot)
        for function in branch.functions:
            is_constant = not isinstance(key, Value)
            same = Builder(function).constant(key) if is_constant else function.params[twin]
            function.params[slot].replace_uses(same)
    if removed:
        branch.remove_operands(removed)
    return len(removed)


def _simplify_outputs(branch: Branch) -> int:
    node = branch.node
    first: dict[Hashable, Value] = {}
    removed = []
    for output in node.outputs:
        keys = tuple(_key(function.results[output.index]) for function in branch.functions)
        if len(set(keys)) == 1:  # Only constants can be the same in two functions.
            same = Builder(node.function, node.name, controls=[node]).constant(keys[0])
        else:
            same = first.setdefault(keys, output)
        if same is not output:
            output.replace_uses(same)
            removed.append(output.index)
    if removed:
        branch.remove_outputs(removed)
    return len(removed)
