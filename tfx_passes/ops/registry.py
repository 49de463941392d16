"""A table of rules by op type, filled by a decorator."""

from collections.abc import Callable
from typing import TypeVar

_R = TypeVar("_R")


class RulesByOp(dict[str, _R]):
    def enter(self, *ops: str) -> Callable[[_R], _R]:
        return lambda rule: self.update(dict.fromkeys(ops, rule)) or rule
