"""Distributions whose denoiser and density are known exactly, at every level."""

from undiffuse.oracles.finite import Finite
from undiffuse.oracles.mixture import Gaussian, Mixture

__all__ = ["Finite", "Gaussian", "Mixture"]
