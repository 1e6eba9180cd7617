"""Objectives: modules that map a batch to a loss for each item.

Each is called as `objective(clean, condition)`, with items of shape (B, ...), and returns (B,): see
`Objective`. In the formulas, D counts the numbers in an item.
"""

from undiffuse.objectives.base import Objective
from undiffuse.objectives.denoising import Denoising
from undiffuse.objectives.levels import LogNormal, LogUniform, UniformTime
from undiffuse.objectives.likelihood import Elbo
from undiffuse.objectives.noisy import Noisy
from undiffuse.objectives.stein import Hyvarinen, hyvarinen, sure

__all__ = [
    "Denoising",
    "Elbo",
    "Hyvarinen",
    "LogNormal",
    "LogUniform",
    "Noisy",
    "Objective",
    "UniformTime",
    "hyvarinen",
    "sure",
]
