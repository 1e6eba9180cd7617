"""Continuous-time consistency (Lu and Song 2025, arXiv:2410.11081)."""

from undiffuse.distillation import Continuous
from undiffuse.recipes.distilling import Method
from undiffuse.recipes.teacherless import Teacherless

METHOD = Method("continuous", Continuous, knee=0.7)
RECIPE = Teacherless.of(METHOD)
