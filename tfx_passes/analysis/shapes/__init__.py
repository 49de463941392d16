"""Shapes, with a symbol for each dimension that is only known at run time."""

from tfx_passes.analysis.shapes.facts import Dim, Fact, Store, Symbol
from tfx_passes.analysis.shapes.inference import Shapes

__all__ = ["Dim", "Fact", "Shapes", "Store", "Symbol"]
