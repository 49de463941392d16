"""Rewrite TensorFlow graphs and SavedModels with small, readable passes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tfx_passes.errors import (
    CheckError,
    Error,
    InvalidGraphError,
    ModelError,
    RefusedError,
    UsageError,
)
from tfx_passes.rewriting.report import Report

if TYPE_CHECKING:
    from tfx_passes.api import rewrite, transform_graph_def, transform_saved_model
    from tfx_passes.converting import convert
    from tfx_passes.rewriting.context import Context
    from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
    from tfx_passes.rewriting.passes import FunctionPass, Pass
    from tfx_passes.rewriting.patterns import Op

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "Context",
    "DeclineError",
    "Error",
    "FunctionPass",
    "InvalidGraphError",
    "ModelError",
    "Op",
    "Pass",
    "RefusedError",
    "Report",
    "Rule",
    "RulePass",
    "UsageError",
    "convert",
    "rewrite",
    "transform_graph_def",
    "transform_saved_model",
]

# These import TensorFlow, which `tfx-passes --help` must not wait for.
_LAZY = {
    **dict.fromkeys(("rewrite", "transform_graph_def", "transform_saved_model"), "api"),
    **dict.fromkeys(("FunctionPass", "Pass"), "rewriting.passes"),
    **dict.fromkeys(("DeclineError", "Rule", "RulePass"), "rewriting.driver"),
    "convert": "converting",
    "Context": "rewriting.context",
    "Op": "rewriting.patterns",
}


def __getattr__(name: str) -> Any:
    if name in ("hooks", "ir", "rules", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
