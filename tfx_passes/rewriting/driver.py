"""Rules, and the one worklist that applies them."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Function, Module, Node, Value
from tfx_passes.ir.module import callees_first
from tfx_passes.ops import traits
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions
from tfx_passes.rewriting.patterns import Op

# What a rule makes may match a rule in turn. No sound chain is longer than this.
_MOST_GENERATIONS = 16


class DeclineError(Exception):
    """Raised by a rule that nearly applies, before it has edited anything. It says why."""


@dataclass(frozen=True)
class Rule:
    """Where ``pattern`` matches a node, ``rewrite(node, context, **named_values)`` is called.

    That returns the value or values to put in the place of the node's results. If it has edited
    the graph itself, it returns how many changes it made. None means that it does not apply.
    The changes are counted under ``counts``, in which ``{op}`` is the node's op type.

    ``if_protected`` says what becomes of a node that is pinned or has a custom gradient. With
    ``revisits``, the rules are also applied to the nodes that this one adds.
    """

    pattern: Op
    rewrite: Callable[..., Value | Sequence[Value] | int | None]
    counts: str | None = None
    if_protected: Literal["decline", "skip", "rewrite"] = "decline"
    revisits: bool = False


@dataclass(frozen=True)
class RulePass(Pass):
    """A pass made of rules. Each node gets the first one that changes it.

    Nodes are visited after their operands, and functions after their callees. Pure nodes whose
    last use a rule has removed are removed too.
    """

    shares_analyses = True
    users_first: ClassVar[bool] = False
    callers_first: ClassVar[bool] = False

    @abstractmethod
    def rules(self, context: Context) -> Iterable[Rule]:
        """The rules, asked for once before any is applied. This is the place to take analyses."""

    def run(self, module: Module, context: Context) -> None:
        apply_rules(self.rules(context), context, self.users_first, self.callers_first)


def apply_rules(
    rules: Iterable[Rule], context: Context, users_first: bool = False, callers_first: bool = False
) -> bool:
    """Walk over the module once, and say whether a rule changed it."""
    worklist = _Worklist(list(rules), context)
    functions = structured_functions(context.module, context)
    for function in functions[::-1] if callers_first else functions:
        worklist.visit(function, users_first)
    if worklist.edited:
        _remove_orphans(worklist.edited)
        context.invalidate()
    return bool(worklist.edited)


def has_op(module: Module, ops: Collection[str]) -> bool:
    """For a pass that would otherwise analyse a model in which it has nothing to do."""
    return any(node.op in ops for function in module.functions() for node in function.nodes)


class _Worklist:
    def __init__(self, rules: list[Rule], context: Context) -> None:
        self._rules, self._context = rules, context
        self._rules_for = functools.cache(self._find_rules)
        # The functions that rules have changed, each with the nodes that had users before.
        self.edited: dict[Function, list[Node]] = {}

    def _find_rules(self, op: str) -> list[Rule]:
        return [rule for rule in self._rules if rule.pattern.ops is None or op in rule.pattern.ops]

    def visit(self, function: Function, users_first: bool) -> None:
        if not any(map(self._rules_for, {node.op for node in function.nodes})):
            return
        nodes = function.sorted_nodes()
        used = [value.node for node in (*nodes, function.exit) for value in node.inputs]
        seen = set(nodes)
        pending = [(node, 0) for node in (nodes if users_first else reversed(nodes))]
        while pending:
            node, generation = pending.pop()
            home = node.function
            if node not in home.nodes or not (rule := self._apply_first(node)):
                continue
            self.edited.setdefault(function, used)
            added = _added_to(home, seen)
            if generation == _MOST_GENERATIONS:  # The rules go in a circle: give up on this origin.
                pending = [entry for entry in pending if entry[1] == 0]
            elif rule.revisits:
                inner = callees_first([callee for new in added for callee in new.callees()])
                added += [new for callee in inner for new in callee.sorted_nodes()]
                pending += [(new, generation + 1) for new in reversed(added)]
            seen.update(added)

    def _apply_first(self, node: Node) -> Rule | None:
        for rule in self._rules_for(node.op):
            if rule.if_protected == "skip" and node.is_protected:
                continue
            names = rule.pattern.match(node)
            if names is None:
                continue
            try:
                if self._apply(rule, node, names):
                    return rule
            except DeclineError as reason:
                self._context.declined(node, str(reason))
        return None

    def _apply(self, rule: Rule, node: Node, names: dict[str, Value]) -> int:
        if rule.if_protected == "decline" and (reason := why_protected(node)):
            raise DeclineError(reason)
        op, result = node.op, rule.rewrite(node, self._context, **names)
        if result is None or isinstance(result, int):
            count = int(result or 0)
        else:
            node.replace_with([result] if isinstance(result, Value) else result)
            count = 1
        if rule.counts:
            self._context.changed(rule.counts.format(op=op), count)
        return count


def why_protected(node: Node) -> str | None:
    if node.pinned:
        return "the model refers to this node by name"
    return "it has a gradient of its own" if node.overrides_gradient else None


def _added_to(function: Function, seen: set[Node]) -> list[Node]:
    """New nodes stand at the end."""
    return list(itertools.takewhile(lambda node: node not in seen, reversed(function.nodes)))[::-1]


def _remove_orphans(edited: dict[Function, list[Node]]) -> None:
    effects = Effects()
    pending = [node for nodes in edited.values() for node in nodes]
    while pending:
        node = pending.pop()
        if node.control_users or any(value.users for value in node.outputs):
            continue
        is_inner = node in node.function.nodes and node.op not in traits.FEEDS
        if is_inner and not node.pinned and not node.callees() and effects.of(node).is_pure:
            pending += [value.node for value in node.inputs]
            node.erase()
