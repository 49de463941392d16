"""Unique names."""

import re
from collections.abc import Iterable


class Namer:
    """Hands out each name once, numbering the repeats in constant time."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._last_suffix = dict.fromkeys(taken, 0)

    def claim(self, hint: str) -> str:
        name, last = hint, self._last_suffix
        while name in last:
            last[hint] += 1
            name = f"{hint}_{last[hint]}"
        last[name] = 0
        return name

    def claim_all(self, hints: list[str]) -> list[str]:
        """``claim`` for each hint, at once where none of them repeats."""
        fresh = dict.fromkeys(hints, 0)
        if len(fresh) < len(hints) or not fresh.keys().isdisjoint(self._last_suffix.keys()):
            return [self.claim(hint) for hint in hints]
        fresh.update(self._last_suffix)
        self._last_suffix = fresh
        return hints


def as_node_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", text)
    return name if name[:1].isalnum() else f"tensor{name}"
