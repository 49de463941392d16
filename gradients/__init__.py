"""Gradients that TensorFlow lacks or gets wrong, and tools to check and recompute gradients.

Importing this package changes nothing; ``install`` does.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradients.checking import CheckReport, GradientError, assert_correct, check
    from gradients.installation import install, uninstall
    from gradients.nans.callback import FindNan
    from gradients.nans.finding import Finding, find_nan
    from gradients.recomputation import recompute
    from gradients.replacements import (
        pinv,
        symmetric_function,
        weighted_cross_entropy_with_logits,
    )

__all__ = [
    "CheckReport",
    "FindNan",
    "Finding",
    "GradientError",
    "assert_correct",
    "check",
    "find_nan",
    "install",
    "pinv",
    "recompute",
    "symmetric_function",
    "uninstall",
    "weighted_cross_entropy_with_logits",
]

# The catalog imports this package for its passes, which need none of these.
_LAZY = {
    **dict.fromkeys(("CheckReport", "GradientError", "assert_correct", "check"), "checking"),
    **dict.fromkeys(("install", "uninstall"), "installation"),
    **dict.fromkeys(("Finding", "find_nan"), "nans.finding"),
    "FindNan": "nans.callback",
    "recompute": "recomputation",
    **dict.fromkeys(
        ("pinv", "symmetric_function", "weighted_cross_entropy_with_logits"), "replacements"
    ),
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
