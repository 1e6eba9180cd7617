"""Objectives: modules that map a batch to a loss for each item."""

from undiffuse.objectives.denoising import Denoising
from undiffuse.objectives.levels import LogNormal, LogUniform, UniformTime

__all__ = ["Denoising", "LogNormal", "LogUniform", "UniformTime"]
