"""The graph IR that passes read and edit. ``docs/architecture.md`` gives the tour."""

from tfx_passes.ir.builder import Builder
from tfx_passes.ir.clone import Cloner, clone_function
from tfx_passes.ir.core import Function, Node, Value, ancestors
from tfx_passes.ir.module import Module, Signature, StoredTable, Variable
from tfx_passes.ir.printer import format_function, format_module, format_type
from tfx_passes.ir.regions import Branch, Call, Loop, Region, loops_in, region_of, regions_in
from tfx_passes.ir.tensor import Tensor
from tfx_passes.ir.verify import verify

__all__ = [
    "Branch",
    "Builder",
    "Call",
    "Cloner",
    "Function",
    "Loop",
    "Module",
    "Node",
    "Region",
    "Signature",
    "StoredTable",
    "Tensor",
    "Value",
    "Variable",
    "ancestors",
    "clone_function",
    "format_function",
    "format_module",
    "format_type",
    "loops_in",
    "region_of",
    "regions_in",
    "verify",
]
