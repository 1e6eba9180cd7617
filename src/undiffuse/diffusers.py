"""Our solvers in a diffusers pipeline: `pipe.scheduler = Scheduler(model)`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.core import Clipped, Denoiser, Discrete, Level, Predicting
from undiffuse.errors import InputError, optional
from undiffuse.jobs import sample
from undiffuse.jobs.loading import open_model
from undiffuse.parts import ModelParts
from undiffuse.parts.samplers import Plan
from undiffuse.pretrained.pipelines.generation import PipelineGeneration
from undiffuse.pretrained.pipelines.levels import published_levels
from undiffuse.sampling.calibrated import Calibration, Jump
from undiffuse.sampling.loop import Walk
from undiffuse.settings import ModelSource, Sampling

__all__ = ["Scheduler"]


def _weight(entry: dict[str, Any]) -> float:
    """Return the guidance scale that a solver was calibrated at."""
    return float(entry["guidance"].get("distilled", entry["guidance"].get("weight", 1)))


class _KnownOutput(nn.Module):
    """Stands in for the network, whose output the pipeline has worked out already."""

    output: Tensor

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.output


class _GeneratorDraws:
    """Stands in for `Draws`, with the pipeline's generator."""

    generator: Any = None

    def step_noise(self, like: Tensor) -> Tensor:
        draw = optional("diffusers.utils.torch_utils", "hub").randn_tensor
        return draw(like.shape, generator=self.generator, device=like.device, dtype=like.dtype)


class Scheduler:
    """A diffusers scheduler that takes the steps of `model.sample`.

    The pipeline keeps its networks, its guidance and its loop. Without `solver` or `grid`, a count
    of steps that was calibrated gets its calibrated solver, and any other the model's default.

    Args:
        model: The pipeline's checkpoint, or what `calibrate` made of it: a model, its folder or a
            Hub id. From a latent one's folder or id, no weights are loaded.
        solver: "calibrated", or the name of any solver that makes one call a step.
        grid: The levels, as for `sample`.
        eta: How much fresh noise the solver adds. The pipeline's own `eta` is not used.
        guidance: Chooses between solvers that were calibrated for the same count of steps. By
            default the last is taken. A scheduler is not told the pipeline's own weight.

    Attributes:
        timesteps: What the network is told at each call, once `set_timesteps` has been called.
        init_noise_sigma: The standard deviation of the first state.
    """

    order = 1

    def __init__(
        self,
        model: ModelSource,
        solver: str | None = None,
        *,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        guidance: float | None = None,
    ) -> None:
        self._model = model = open_model(model, "cpu")
        steps = model.config.network.get("steps")
        if not (steps and model.config.sampler.has_score):
            raise InputError("A Scheduler needs a diffusers checkpoint, or a calibration of one.")
        weights = sorted({*map(_weight, model.config.calibrations)})
        if guidance not in (None, *weights):
            raise InputError(f"Solvers are calibrated at `guidance` {weights}, not at {guidance}.")
        self._settings, self._guidance = Sampling(solver=solver, grid=grid, eta=eta), guidance
        self._family = getattr(model.codec, "family", None)
        published = self._family.scheduler().config if self._family else {}
        frozen = optional("diffusers.configuration_utils", "hub").FrozenDict
        self.config = frozen({**published, "num_train_timesteps": steps})
        self._first = int(isinstance(model.schedule, Discrete))  # DDPM's timesteps count from 0.
        self._network, self._draws = _KnownOutput(), _GeneratorDraws()
        entries = model.config.calibrations if solver == "calibrated" else []
        counts = [entry["steps"] for entry in entries if guidance in (None, _weight(entry))]
        self.set_timesteps(counts[-1] if counts else model.config.sampler.steps)

    def _calibration(self, steps: int) -> dict[str, Any] | None:
        """Return the record of the calibrated solver to use for `steps` calls, if there is one."""
        named = self._settings.solver == "calibrated"
        if not named and self._settings.stated("solver", "grid", "eta"):
            return None
        for entry in reversed(self._model.config.calibrations):
            wanted = entry["steps"] == steps and self._guidance in (None, _weight(entry))
            if wanted and (named or entry["used"]):
                return entry
        if named:
            raise InputError(f"No solver is calibrated for {steps} steps and this guidance.")
        return None

    def _standard(self, steps: int, timing: dict[str, Any]) -> Plan:
        """Plan a standard solver. In `timing`, a flow's pipeline shifts levels for image size."""
        model, listed = self._model, not isinstance(self._settings.grid, str | None)
        settings = replace(self._settings, steps=None if listed else steps)
        uncalibrated = ModelParts(replace(model.config, calibrations=[]), model.denoiser)
        generation = sample.generation(uncalibrated, settings)
        if timing and isinstance(generation, PipelineGeneration) and generation.family.flow:
            levels = published_levels(generation.family, model.schedule, timing)
            sampler = replace(generation.model.config.sampler, levels=lambda steps: levels)  # type: ignore[call-arg]
            return sampler.plan(model.denoiser, model.schedule, settings)
        if timing:
            raise InputError("This scheduler takes no sigmas from the pipeline: give it a `grid`.")
        return generation.plan

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        sigmas: Sequence[float] | None = None,
        mu: float | None = None,
    ) -> None:
        """Prepare a run of so many network calls. A flow's pipeline may give `sigmas` and `mu`."""
        model = self._model
        steps = self.num_inference_steps = num_inference_steps or len(sigmas)  # type: ignore[arg-type]
        denoiser: Denoiser = Predicting(
            self._network, model.config.head, model.schedule, model.config.span
        )
        self._size: Any = None
        if entry := self._calibration(steps):
            place = torch.device(device or "cpu")
            calibration = Calibration.from_tensors(model.attachments[entry["name"]], place)
            levels = calibration.levels(model.schedule.at(model.config.sampler.span[1]))
            solvers, self._size = calibration.solvers(), tuple(calibration.bands.index.shape)
            if calibration.starts_from_plain_noise(
                model.schedule
            ):  # Otherwise a call is lost on the jump.
                levels, solvers = levels[1:], solvers[1:]
        else:
            timing = {"num_inference_steps": steps, "sigmas": sigmas, "mu": mu}
            given = sigmas is not None or mu is not None
            planned, levels, solvers = self._standard(steps, timing if given else {})
            if isinstance(planned, Clipped):
                denoiser = Clipped(denoiser, planned.low, planned.high)
        if any(solver.calls != 1 for solver in solvers):
            raise InputError("A pipeline calls its network once a step: choose another `solver`.")
        self._plan, self._next = Plan(denoiser, levels, solvers), 0
        self._past: deque[Any] = deque(maxlen=max(solver.memory for solver in solvers))
        times = torch.stack([model.schedule.time(level.ratio) for level in levels[:-1]])
        self.timesteps = (times * self.config.num_train_timesteps - self._first).float().to(device)
        top, std = self._native(levels[0]), model.config.network.get("prior_std", 1)
        self.init_noise_sigma = 1.0 if entry else float(Level(std * top.alpha, top.sigma).norm)

    def _native(self, level: Level) -> Level:
        """Return the level of the same sigma / alpha on the checkpoint's own schedule."""
        return self._model.schedule.at(level.ratio) if level.sigma > 0 else level

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Do nothing, since `step` reads its place in the run off the timestep."""

    def scale_model_input(self, sample: Tensor, timestep: Any = None) -> Tensor:
        """Return `sample` unchanged, since states are kept at the network's own scale."""
        return sample

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Return alpha original + sigma noise, at one timestep or at one for each item."""
        times = (timesteps.cpu().double().flatten() + self._first) / self.config.num_train_timesteps
        return self._model.schedule.level(times).mix(original_samples, noise).to(noise.dtype)

    def scale_noise(self, sample: Tensor, timestep: Tensor, noise: Tensor) -> Tensor:
        """Call `add_noise`, under the name that flow-matching pipelines use."""
        return self.add_noise(sample, noise, timestep)

    def _unpacked(self, held: Tensor) -> Tensor:
        """Return the pipeline's latents as a grid, which a calibrated solver's filters need."""
        if self._size is None:
            return held.float()
        if self._family and held[0].numel() == torch.Size(self._size).numel():
            held = self._family.unpacked(held, self._size[1:])
        if held.shape[1:] != self._size:
            raise InputError(
                f"The solver was calibrated for latents of shape {self._size}: calibrate with this "
                "`size`, or name another `solver`."
            )
        return held.float()

    def step(
        self,
        model_output: Tensor,
        timestep: Tensor | float,
        sample: Tensor,
        generator: Any = None,
        return_dict: bool = True,
        **unused: Any,
    ) -> Any:
        """Carry `sample` from `timestep` to the next, given the network's output for it."""
        denoiser, levels, solvers = self._plan
        misses = (self.timesteps.cpu() - float(timestep)).abs()
        nearest = (misses == misses.min()).nonzero().flatten().tolist()  # Two levels may be equal.
        number = self._next if self._next in nearest else nearest[0]
        if number != self._next or not number:
            self._past.clear()
        solver, (level, target) = solvers[number], levels[number : number + 2]
        if self._size and number and not (self._past or isinstance(solvers[number - 1], Jump)):
            raise InputError("A calibrated solver starts from noise: to edit, name a `solver`.")
        self._network.output, self._draws.generator = self._unpacked(model_output), generator
        x = self._unpacked(sample) * float(level.norm / self._native(level).norm)
        step = solver.step if target.sigma > 0 else solver.land
        x = step(Walk(denoiser, None, self._draws, self._past), x, level, target)  # type: ignore[arg-type]
        x = x * float(self._native(target).norm / target.norm)
        x = (self._family.packed(x) if self._size and self._family else x).to(sample.dtype)
        self._next = number + 1
        output = optional("diffusers.schedulers.scheduling_utils", "hub").SchedulerOutput
        return output(prev_sample=x) if return_dict else (x,)
