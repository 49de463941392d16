"""Composite variable ops as read, compute, assign: the pass, and one file of formulas a family."""

from tfx_passes.passes.resources.decompose.decompose_resource_ops import DecomposeResourceOps
from tfx_passes.passes.resources.decompose.rewrite import decompose, why_not_decomposable

__all__ = ["DecomposeResourceOps", "decompose", "why_not_decomposable"]
