"""Sampling a diffusion model, by any solver of its ODE or SDE."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from undiffuse.core import Denoiser, Schedule
from undiffuse.errors import InputError
from undiffuse.parts.samplers.base import Plan, Sampler
from undiffuse.sampling import Euler, Solver, given, grid
from undiffuse.sampling.solvers import SOLVERS, default_solver, solver_by_name, solvers_for_calls
from undiffuse.settings import Sampling

SHORT_STEPS = 16  # For any other solver, on a model whose own takes long steps.


def spacing_or_ratios(wanted: str | Sequence[float]) -> str | Sequence[float]:
    """Parse text such as 15,5,1 as a list of levels. Any other text names a spacing."""
    try:
        return [*map(float, wanted.split(","))] if isinstance(wanted, str) else wanted
    except ValueError:
        return wanted


@dataclass(frozen=True, kw_only=True)
class Solving(Sampler):
    """The sampler of a diffusion model. Its fields are the defaults of those settings."""

    solver: str
    grid: str = "auto"
    guidance: float = 1.0

    title: ClassVar[str] = "diffusion model"
    has_score: ClassVar[bool] = True
    preview_steps: ClassVar[int] = 10

    @property
    def usual_guidance(self) -> float:
        return self.guidance

    def check(self, settings: Sampling) -> None:
        settings.refuse(["gamma"], "is for a student of ctm or meanflow: here, use `eta`")

    @property
    def _long_steps(self) -> bool:
        return self.solver in SOLVERS and SOLVERS[self.solver].long_steps

    def _usual_solver(self, steps: int, settings: Sampling) -> str:
        """Name the default solver. It is deterministic if the caller's noise decides the sample.

        Pictures whose default is `ancestral` keep it for few steps, which only makes them smoother.
        """
        if self._long_steps:
            return self.solver
        if settings.noise is not None:
            return default_solver(steps, "deis")
        if self.solver != "ancestral":
            return default_solver(steps, self.solver)
        return "dpm++2m-sde" if settings.stated("eta") else self.solver

    def _solver(self, steps: int, schedule: Schedule, settings: Sampling) -> Solver:
        """Return the user's own solver, the one that they name, or else the model's default."""
        if not isinstance(own := settings.solver, str | None):
            if not isinstance(own, Solver):
                raise InputError(
                    f"`solver` must be a name or an instance of sampling.Solver, not {own!r}."
                )
            settings.refuse(["variance", "eta", "tolerance"], "is for a named `solver` only")
            # Euler's steps are right only on the schedule that the levels lie on.
            return replace(own, schedule=schedule) if isinstance(own, Euler) else own
        name = own or self._usual_solver(steps, settings)
        variance = settings.variance or (self.variance if name == "ancestral" else None)
        options = {"variance": variance, "eta": settings.eta, "tolerance": settings.tolerance}
        return solver_by_name(name, schedule, **options)

    def plan(self, denoiser: Denoiser, schedule: Schedule, settings: Sampling) -> Plan:
        replaced = self._long_steps and settings.solver not in (None, self.solver)
        steps = settings.steps or (SHORT_STEPS if replaced else self.steps)
        solver = self._solver(steps, schedule, settings)
        wanted = spacing_or_ratios(self.grid if settings.grid is None else settings.grid)
        if isinstance(wanted, str):
            solvers = solvers_for_calls(solver, steps)
            spacing = solver.spacing if wanted == "auto" else wanted
            spacing = spacing if solver.calls else "log-snr"
            span = self.span if settings.grid is None else self.whole_span(denoiser)
            return Plan(denoiser, grid(spacing, len(solvers), span, schedule), solvers)
        low, high = denoiser.span
        if settings.steps or not all(0.999 * low <= ratio <= 1.001 * high for ratio in wanted):
            raise InputError(
                "A `grid` of levels takes the place of `steps`, and must lie within the model's "
                f"span, {low:.4g} to {high:.4g}."
            )
        return Plan(denoiser, given(wanted, schedule), [solver] * len(wanted))

    def counts_to_compare(self, usual: int) -> list[int]:
        return sorted({2, 4, 8, usual, 2 * usual})

    def describe(self) -> dict[str, Any]:
        names = "solver", "steps", "grid", "span", "clip", "variance", "guidance"
        return {"sampler": {name: getattr(self, name) for name in names}, "student": None}
