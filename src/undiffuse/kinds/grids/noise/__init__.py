"""Describing, estimating and checking the noise in the user's data.

Throughout this package, `grids` has shape (N, C, *spatial) and `channel` (N, *spatial).
"""

from undiffuse.kinds.grids.noise.background import background
from undiffuse.kinds.grids.noise.checks import NoiseCheck
from undiffuse.kinds.grids.noise.description import describe, discover, is_stated
from undiffuse.kinds.grids.noise.model import Noise

__all__ = ["Noise", "NoiseCheck", "background", "describe", "discover", "is_stated"]
