"""Progressive distillation (Salimans and Ho 2022, arXiv:2202.00512)."""

from dataclasses import replace

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.distillation import Progressive
from undiffuse.parts.samplers import Student
from undiffuse.recipes.distilling import Method
from undiffuse.recipes.starting import StartingPrior


class ProgressiveDistillation(Method):
    """This method halves the count of the student's steps again and again."""

    def check(self, steps: int | None) -> None:
        """Accept any step count, as the halving can stop at any."""

    def student(
        self, span: Span, spectrum: Spectrum, steps: int | None, start: StartingPrior | None = None
    ) -> Student:
        steps = steps or 1
        return replace(super().student(span, spectrum, steps, start), steps=steps, counts=[steps])


METHOD = ProgressiveDistillation("progressive", Progressive, gamma=0.0, momentum=0.9)
