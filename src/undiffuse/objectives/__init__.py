"""Objectives: modules that map a batch to a loss for each item."""

from undiffuse.objectives.denoising import Denoising
from undiffuse.objectives.levels import LogNormal, LogUniform, UniformTime
from undiffuse.objectives.likelihood import Elbo

__all__ = ["Denoising", "Elbo", "LogNormal", "LogUniform", "UniformTime"]
