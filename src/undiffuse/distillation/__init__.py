"""Objectives that train a `FlowMap`: from a teacher, or from the data alone.

`Variational` matches distributions, and `Matching` helps it. The rest are one loss, with different
stand-ins for the ODE's exact flow:

    d(Phi(x_t, t, s) - the flow of x_t from the level t to the level s).

Phi is the student's jump, and Phi- is the same with no gradient. A place is a position on
`core.flowmap.ladder`, from 0 at the bottom of the span to 1 at its top.
"""

from undiffuse.distillation.clusters import Clusters
from undiffuse.distillation.components import Components
from undiffuse.distillation.consistency import Consistency, Trajectory
from undiffuse.distillation.continuous import Continuous, MeanFlow
from undiffuse.distillation.moments import Matching, Moments
from undiffuse.distillation.regression import Knowledge, Progressive
from undiffuse.distillation.variational import Variational

__all__ = [
    "Clusters",
    "Components",
    "Consistency",
    "Continuous",
    "Knowledge",
    "Matching",
    "MeanFlow",
    "Moments",
    "Progressive",
    "Trajectory",
    "Variational",
]
