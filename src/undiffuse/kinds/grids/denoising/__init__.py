"""Denoising arrays: Tweedie's posterior mean, samples around it, and an estimate of its error."""

from undiffuse.kinds.grids.denoising.covering import InTiles, InViews
from undiffuse.kinds.grids.denoising.job import Denoise
from undiffuse.kinds.grids.denoising.level import FoundNoise

__all__ = ["Denoise", "FoundNoise", "InTiles", "InViews"]
