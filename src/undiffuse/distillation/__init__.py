"""Objectives that train a `FlowMap`: from a teacher, or from the data alone.

All but VSD are one loss, d(Phi(x, level, target), the ODE's exact flow), with different stand-ins
for the exact flow.
"""

from undiffuse.distillation.consistency import Consistency, Trajectory
from undiffuse.distillation.continuous import Continuous, MeanFlow
from undiffuse.distillation.regression import Knowledge, Progressive
from undiffuse.distillation.variational import Variational

__all__ = [
    "Consistency",
    "Continuous",
    "Knowledge",
    "MeanFlow",
    "Progressive",
    "Trajectory",
    "Variational",
]
