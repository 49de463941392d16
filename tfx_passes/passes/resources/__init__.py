"""Passes on variables."""

from tfx_passes.passes.resources.freeze import Freeze

PASSES = (Freeze,)
