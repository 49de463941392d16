"""The table of lowerings: ordinary functions on tensors, keyed by op.

A rule takes the operands, and by keyword the attributes that it names; or ``op``, or ``attrs`` for
all of them, or ``constants`` for the value of each operand that is a small constant. It gives
the op's values and gradients, and fails where the op does.
"""

import functools
import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tfx_passes import lowerings
from tfx_passes.ir import Node
from tfx_passes.rules import replace_by_rule

Rule = Callable[..., Any]
_F = TypeVar("_F", bound=Rule)


class CannotLowerError(Exception):
    """A rule needs to know more of its operands than the model tells."""


@dataclass(frozen=True)
class Lowering:
    rule: Rule
    applies: Callable[[Node], object]


def is_real(node: Node) -> bool:
    return not any(value.dtype.is_complex for value in (*node.inputs, *node.outputs))


_LOWERINGS: dict[str, list[Lowering]] = defaultdict(list)


def lowers(*op_types: str, applies: Callable[[Node], object] = is_real) -> Callable[[_F], _F]:
    """Enter a rule. Of an op's rules, the first that applies is used."""

    def enter(rule: _F) -> _F:
        for op in op_types:
            _LOWERINGS[op].append(Lowering(rule, applies))
        return rule

    return enter


@functools.cache
def all_lowerings() -> dict[str, list[Lowering]]:
    for module in pkgutil.iter_modules(lowerings.__path__):
        importlib.import_module(f"{lowerings.__name__}.{module.name}")
    return dict(_LOWERINGS)


def lowering_for(node: Node) -> Rule | None:
    return next(
        (each.rule for each in all_lowerings().get(node.op, ()) if each.applies(node)), None
    )


def lower(node: Node, rule: Rule) -> list[Node]:
    """Put ``rule`` in the place of ``node``; return the new nodes."""
    public = tuple(item for item in node.attrs.items() if item[0][0] != "_")
    constants = tuple(
        c if (c := value.constant()) and c.is_small else None for value in node.inputs
    )
    known = dict(public) | {"op": node.op, "attrs": public, "constants": constants}
    keywords = tuple((name, known[name]) for name in _parameters(rule) if name in known)
    return replace_by_rule(node, _with_keywords, rule, keywords)


@functools.cache
def _parameters(rule: Rule) -> list[str]:
    return list(inspect.signature(rule).parameters)


def _with_keywords(*arguments: Any) -> Any:
    *operands, rule, keywords = arguments
    return rule(*operands, **dict(keywords))
