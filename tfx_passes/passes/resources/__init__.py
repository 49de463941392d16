"""Passes on variables."""

from tfx_passes.passes.resources.chain_effects import ChainEffects
from tfx_passes.passes.resources.decompose import DecomposeResourceOps
from tfx_passes.passes.resources.freeze import Freeze
from tfx_passes.passes.resources.lift import LiftResources
from tfx_passes.passes.resources.state_to_io import StateToIo

PASSES = (ChainEffects, DecomposeResourceOps, Freeze, LiftResources, StateToIo)
