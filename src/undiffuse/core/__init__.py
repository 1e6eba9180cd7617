"""Levels, schedules, predictions and denoisers, on plain tensors of any shape.

Throughout, a noisy batch is

    x = alpha clean + sigma noise,    noise ~ N(0, I).

In shapes, B counts the items of a batch, `...` is the shape of an item, and D counts its numbers.
"""

from undiffuse.core.chain import forward_step, posterior
from undiffuse.core.condition import Condition, Part
from undiffuse.core.denoiser import Clipped, Denoiser
from undiffuse.core.draws import Draws
from undiffuse.core.flowmap import FlowMap
from undiffuse.core.heads import Preconditioned, Predicting
from undiffuse.core.level import CLEAN, Level, Prediction
from undiffuse.core.prior import Prior
from undiffuse.core.schedules import VE, VP, Cosine, Discrete, Linear, Schedule
from undiffuse.core.spectrum import Spectrum

__all__ = [
    "CLEAN",
    "VE",
    "VP",
    "Clipped",
    "Condition",
    "Cosine",
    "Denoiser",
    "Discrete",
    "Draws",
    "FlowMap",
    "Level",
    "Linear",
    "Part",
    "Preconditioned",
    "Predicting",
    "Prediction",
    "Prior",
    "Schedule",
    "Spectrum",
    "forward_step",
    "posterior",
]
