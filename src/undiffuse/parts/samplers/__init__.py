"""How a model turns noise into samples: by a solver, or as a student in a few jumps."""

from undiffuse.parts.samplers.base import Plan, Sampler
from undiffuse.parts.samplers.solving import Solving
from undiffuse.parts.samplers.student import Student

__all__ = ["Plan", "Sampler", "Solving", "Student"]
