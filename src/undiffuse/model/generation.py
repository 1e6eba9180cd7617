"""From sampling settings to a denoiser, levels and solvers, and from those to samples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from undiffuse.core import CLEAN, Clipped, Denoiser, Draws, FlowMap, Level
from undiffuse.core.devices import pick_precision, send
from undiffuse.core.flowmap import ladder
from undiffuse.errors import InputError
from undiffuse.sampling import Autoguided, ClassifierFree, Limited, Solver, given, grid, trajectory
from undiffuse.sampling.calibrated import Calibration
from undiffuse.sampling.hop import Hop
from undiffuse.sampling.loop import State
from undiffuse.sampling.solvers import default, named, spend
from undiffuse.settings import Sampling
from undiffuse.storage.config import Student

if TYPE_CHECKING:
    from undiffuse.model.model import Model


def _refuse_teachers_options(asked: Sampling, student: Student) -> None:
    if asked.guidance != 1:
        raise InputError("A student's guidance is distilled in: give --guidance to distill.")
    options = "solver", "grid", "eta", "variance", "tolerance", *["gamma"][student.aimed :]
    for name in (name for name in options if getattr(asked, name) is not None):
        raise InputError(f"--{name} does not apply to a student of {student.method}: use --steps.")
    if asked.clip:
        raise InputError("--clip does not apply to a student, which has no steps of a solver.")


class Generation:
    """One way of sampling a model. `from_noise` says that the caller brings the starting noise,
    which is then to decide the sample alone: by default, no label or further noise is drawn."""

    def __init__(self, model: Model, asked: Sampling, from_noise: bool = False) -> None:
        self.model, self.asked, self.from_noise = model, asked, from_noise
        usual = "auto" if model.codec.tabular else "float32"  # As its shares were balanced in.
        self.conditions = model.conditions(asked)
        model.denoiser.precision = pick_precision(asked.precision or usual, model.device)
        if model.config.student:
            _refuse_teachers_options(asked, model.config.student)
        elif asked.gamma is not None:
            raise InputError("--gamma is for a student of ctm or meanflow: here, use --eta.")
        self.guided, self.guidance = self._guide()
        self.denoiser, self.solver_name = self.guided, "calibrated"
        if student := model.config.student:
            self.denoiser, self.solver_name = FlowMap(model.denoiser, student.aimed), "hop"
            self.levels, self.solvers = self._hops(student)
        elif calibration := self._calibration():
            top = model.schedule.at(model.config.sampler.span[1])
            self.levels, self.solvers = calibration.levels(top), calibration.solvers()
        else:
            self.levels, self.solvers = self._standard()
        self.batch_size = asked.batch_size or model.batch_size()

    def _guide(self) -> tuple[Denoiser, dict[str, Any]]:
        """The guided denoiser, and a description that tells its ODE from any other."""
        model, asked, plain = self.model, self.asked, self.model.denoiser
        if asked.guidance == 1:
            return plain, {}
        about: dict[str, Any] = {"weight": float(asked.guidance)}
        if asked.guide is not None:
            weak = model.companion(asked.guide)
            guided: Denoiser = Autoguided(plain, weak.denoiser, asked.guidance)
            about["guide"] = weak.digest()
        elif model.config.classes or self.conditions:
            guided = ClassifierFree(plain, asked.guidance)
        else:
            raise InputError(
                "--guidance needs labels, a --condition, or a weaker model as --guide."
            )
        if asked.guidance_interval:
            guided = Limited(guided, plain, asked.guidance_interval)
            about["interval"] = [float(end) for end in asked.guidance_interval]
        return guided, about

    def _hops(self, student: Student) -> tuple[list[Level], list[Solver]]:
        own = self.model.config.sampler
        steps = self.asked.steps or own.steps
        if student.steps and steps not in student.steps:
            raise InputError(
                f"This student was trained for --steps {' or '.join(map(str, student.steps))}, not "
                f"{steps}: distil again with that --steps, or with --method consistency or ctm, "
                "which take any."
            )
        levels = [ladder(1 - i / steps, own.span) for i in range(steps)]
        if student.ratios:
            levels = [*map(Level.unit, student.ratios[:steps])]
        gamma = student.gamma if self.asked.gamma is None else self.asked.gamma
        return [*levels, CLEAN], [Hop(gamma)] * steps

    def _calibration(self) -> Calibration | None:
        """The stored solver for these steps and this guidance, unless another way is asked for."""
        asked, model = self.asked, self.model
        options = (
            asked.grid,
            asked.eta,
            asked.variance,
            asked.tolerance,
            asked.clip or None,
            asked.given,
            asked.condition,
        )
        named_it = asked.solver == "calibrated"
        if named_it or (asked.solver is None and all(option is None for option in options)):
            for entry in model.config.calibrations:
                fits = (entry["steps"], entry["guidance"]) == (asked.steps, self.guidance)
                if fits and (entry["used"] or named_it):
                    return Calibration.from_tensors(model.attachments[entry["name"]], model.device)
        if named_it:
            raise InputError("No solver is calibrated for these --steps and this guidance.")
        return None

    def _standard(self) -> tuple[list[Level], list[Solver]]:
        asked, model, own = self.asked, self.model, self.model.config.sampler
        steps = asked.steps or own.steps
        usual = "deis" if self.from_noise else own.solver
        name = self.solver_name = asked.solver or default(steps, usual)
        variance = asked.variance or (own.variance if name == "ancestral" else None)
        solver = named(
            name, model.schedule, variance=variance, eta=asked.eta, tolerance=asked.tolerance
        )
        if own.clip if asked.clip is None else asked.clip:
            model.needs_arrays("--clip")
            self.denoiser = Clipped(self.guided, *model.codec.bounds())
        if asked.grid is None or isinstance(asked.grid, str):
            solvers, spacing = spend(solver, steps), asked.grid or own.grid
            spacing = spacing if solver.calls else "log-snr"
            return grid(spacing, len(solvers), own.span, model.schedule), solvers
        low, high = model.denoiser.span
        if asked.steps or not all(0.999 * low <= ratio <= 1.001 * high for ratio in asked.grid):
            raise InputError(
                f"A --grid of levels takes the place of --steps, and must lie within the model's "
                f"span, {low:.4g} to {high:.4g}."
            )
        return given(asked.grid, model.schedule), [solver] * len(asked.grid)

    def labels(self, quantiles: Tensor) -> Tensor | None:
        """The class that was asked for, or else classes as common as in the training data."""
        classes, label, device = self.model.config.classes, self.asked.label, self.model.device
        if label is not None or not classes or (self.from_noise and not self.guidance):
            return self.model.labels(label, len(quantiles))
        totals = torch.tensor(list(classes.values())).cumsum(0)
        return torch.bucketize(
            send(quantiles, device), send(totals[:-1] / totals[-1], device), right=True
        )

    def start(
        self, rows: range, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Draws]:
        """The noise, the labels and the further draws of the samples numbered `rows`."""
        layout, device = self.model.codec.layout, self.model.device
        draws = Draws(
            [self.asked.seed], rows, block=256 if layout.slices else max(1, 1024 // layout.size)
        )
        drawn = draws.normal(torch.empty(len(rows), *layout.shape, device=device))
        if self.asked.given:
            own: Tensor | None = self.model.known_cells(self.asked.given, draws)
        else:
            own = self.conditions(rows) if self.conditions else self.labels(draws.uniform())
        return drawn if noise is None else noise.to(drawn), own, draws

    @torch.no_grad()
    def states(self, rows: range, noise: Tensor | None = None) -> Iterator[State]:
        """Every state of the samples numbered `rows`, from the first to the clean one."""
        z, labels, draws = self.start(rows, noise)
        x = self.denoiser.prior.colour(z, self.levels[0])
        yield State(x, self.levels[0])
        yield from trajectory(self.denoiser, x, self.levels, self.solvers, labels, draws)
