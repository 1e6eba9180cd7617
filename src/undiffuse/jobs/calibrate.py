"""The job behind `calibrate`: fitting a solver of few calls to one model."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.errors import InputError
from undiffuse.files.disk import cache
from undiffuse.files.items import Items
from undiffuse.jobs import sample
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import batch_rows, spans
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.sampling import DEIS, grid, solve
from undiffuse.sampling.calibrated import Calibration
from undiffuse.sampling.calibration.choice import Attempt, Trial, choose_arithmetic, choose_interval
from undiffuse.sampling.calibration.reference import Reference
from undiffuse.sampling.calibration.refinement import Refinement, distances
from undiffuse.sampling.calibration.regression import Fit, find_bands, regress
from undiffuse.sampling.calibration.search import search
from undiffuse.sampling.grids import SPACINGS
from undiffuse.sampling.shortcuts import Shortcuts
from undiffuse.settings import Calibrating, Sampling
from undiffuse.settings.shared import texts
from undiffuse.training import Budget, fit

REFERENCE_CALLS = 48
RIVALS = ("deis", "unipc", "dpm++2m", "ddim", "angular")
RATE = 0.15  # Adam's learning rate, in the units of `Refinement`'s parameters.
TRIALS, UPDATES = 30, 400  # With these limits, a small model finishes long before its time is up.
# Hand-set. The levels are few, so that many values choose them. In refining, many small batches
# gained more than a few large ones.
SEARCHED_VALUES, BATCHED_VALUES = 2**16, 2**12
CLOSING_FITS = 3.5  # The last measurements take about as long as so many fits to all trajectories.


def _timed(function: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """Return a function's result, and the seconds that it took."""
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def _suffix(description: Any) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:8]


def _shuffled_prompts(settings: Calibrating) -> list[str] | None:
    """Read the prompts and shuffle them, so that the first few are typical."""
    if (source := settings.prompts) is None:
        return None
    if isinstance(source, str | os.PathLike):
        try:
            lines = Path(source).read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(f"`prompts` must be a file of UTF-8 text: {error}") from error
        if not (source := [line.strip() for line in lines if line.strip()]):
            raise InputError(f"{settings.prompts} holds no prompt: write one on each line.")
    prompts = texts(source, "prompts")
    return [prompts[row] for row in np.random.default_rng(settings.seed).permutation(len(prompts))]


class Calibrator:
    """One calibration. Iterate over it for (share done, stage), then call `finish`."""

    def __init__(
        self, model: ModelParts, settings: Calibrating, started: float | None = None
    ) -> None:
        kind_of(model, settings).require("calibrate")
        # A pipeline's weights are too large for float32, and keep their own precision.
        precision = None if isinstance(model.codec, PipelineCodec) else "float32"
        model.require_score("Calibration")
        self.model, self.settings = model, settings
        self._clock = Budget(seconds=60 * settings.minutes, started=started or time.monotonic())
        condition = matched_condition(model, settings.condition)
        conditions = Conditions(model, None, condition).shuffled(settings.seed)
        sampling = Sampling(**settings.among(Sampling), clip=False, precision=precision)
        prompts, seed = _shuffled_prompts(settings), sample.unusual_seed(settings.seed)
        sampling = replace(sampling, condition=conditions, prompt=prompts, seed=seed)
        self._generation = sample.generation(model, sampling)
        self._denoiser, self._batch_size = self._generation.guided, self._generation.batch_size
        self._conditioned, self._shortcuts = conditions is not None, Shortcuts()
        self._jumps = settings.jump or model.config.fitted_prior
        self._span = self._generation.sampler.span
        # A solver serves any conditions, and trajectories only those that they were solved for.
        solver_key = reference_key = guidance = self._generation.problem
        if conditions is not None:
            solver_key = guidance | {"condition": True}
            reference_key = guidance | {"condition": Items(conditions, "").digest()["the data"]}
        if prompts:
            reference_key = guidance | {"prompts": prompts, "negative": settings.negative_prompt}
        self._solver_name = f"solver-{settings.steps}-{_suffix(solver_key)}"
        self._reference_name = f"reference-{_suffix(reference_key)}"

    def _until(self, share: float) -> float:
        """Return the seconds until that share of the time budget is gone."""
        return share * 60 * self.settings.minutes - self._clock.elapsed

    def _parts(self, reference: Reference) -> Iterator[Reference]:
        return (
            reference[rows.start : rows.stop] for rows in spans(len(reference), self._batch_size)
        )

    @torch.no_grad()
    def _cache_key(self) -> list[Any]:
        """Return the trajectories' cache key, in which one output of the denoiser identifies it."""
        noise, condition, *_ = self._generation.start(range(1))
        answer = self._denoiser(noise, Level.unit(1.0), condition).clean
        mark = hashlib.sha256(answer.float().cpu().numpy().tobytes()).hexdigest()
        return [self._reference_name, REFERENCE_CALLS, self._span, mark]

    def _solve_references(self) -> Iterator[float]:
        """Load the reference trajectories, or solve them for up to a third of the time budget."""
        model, key = self.model, self._cache_key()
        stored = model.attachments.get(self._reference_name)
        if not stored and (content := cache.recall(key)):
            stored = load(content)
        parts = [Reference.from_tensors(stored, model.device)] if stored else []
        done, prior = sum(map(len, parts)), self._generation.plan.denoiser.prior
        levels = grid("karras", REFERENCE_CALLS, self._span, model.schedule)
        wanted = min(4096, max(16, 2**18 // self._generation.layout.size))
        wanted = done if done >= max(16, wanted // 3) else wanted
        while done < 8 or (done < wanted and self._until(1 / 3) > 0):
            rows = range(done, min(max(8, wanted), done + max(4, min(self._batch_size, done // 4))))
            noise, condition, *_ = self._generation.start(rows)
            x, done = prior.start(noise, levels[0], condition), rows.stop
            parts.append(Reference.solve(self._denoiser, x, levels, DEIS(), condition))
            yield min(1, done / wanted)
        self._reference = Reference.join(parts)
        cache.keep(
            key, save({k: v.cpu().contiguous() for k, v in self._reference.tensors().items()})
        )

    def _refine(self, start: Fit, fitted: Reference, seconds: float) -> Iterator[float]:
        objective, rows = Refinement(start, self._denoiser), np.arange(len(fitted))
        most = BATCHED_VALUES // self._generation.layout.size
        size = max(2, min(self._batch_size // 8, len(fitted) // 8, most))

        def batches(number: int) -> tuple[Reference]:
            return (fitted[torch.from_numpy(batch_rows(rows, size, self.settings.seed, number))],)

        adam = torch.optim.Adam([p for p in objective.parameters() if p.requires_grad], RATE)
        for step in fit(objective, batches, [adam], None, Budget(UPDATES, seconds)):
            yield step.progress
        with torch.no_grad():
            refined = objective.calibration()
        if self._error(refined, fitted) < start.error:
            self._calibration = refined

    def _regress(self, denoiser: Denoiser, part: Reference, ratios: Tensor, told: Tensor) -> Fit:
        # A checkpoint's solver is to serve in its pipeline too, which calls on the plain noise.
        plain = None if self._jumps else self.model.schedule
        return regress(denoiser, part, self._bands, ratios, self._batch_size, plain, told)

    def _search(self, part: Reference) -> Iterator[Fit]:
        """Search for the levels. The plain noise is nearer to the truth higher up."""
        return search(
            lambda ratios, told: self._regress(self._denoiser, part, ratios, told),
            self.settings.steps,
            self._span,
            self._bands.spectrum.largest * (1 if self._jumps else 2),
            float(part.states[-1].std()),
        )

    def _attempts(self, levels: Fit, part: Reference) -> Attempt:
        """Return the function that fits and times a solver on those levels, with any shortcuts."""

        def attempt(shortcuts: Shortcuts) -> Trial:
            denoiser = self._generation.with_shortcuts(shortcuts)
            batch = part[: self._batch_size]
            with torch.no_grad():  # The first call prepares weights for the kernels.
                denoiser(batch.states[0], Level.unit(batch.ratios[0]), batch.condition).clean.cpu()
            started = time.perf_counter()
            fit = self._regress(denoiser, part, levels.ratios, levels.calibration.ratios)
            return Trial(shortcuts, fit, time.perf_counter() - started)

        return attempt

    def _take(self, trials: Iterator[Trial], share: float) -> Iterator[None]:
        """Take the best shortcuts of those trials that begin within `share` of the time left."""
        end = self._until(1) * (1 - share)
        while (
            self.settings.shortcuts
            and self._until(1) > max(0, end)
            and (best := next(trials, None))
        ):
            self._shortcuts = best.shortcuts
            self._denoiser = self._generation.with_shortcuts(best.shortcuts)
            yield

    def __iter__(self) -> Iterator[tuple[float, str]]:
        def overall(stage: int, share: float) -> float:
            return max((stage + share) / 3, self._clock.progress(0))

        for share in self._solve_references():
            yield overall(0, share), "solving reference trajectories"
        held = max(2, len(self._reference) // 5)
        self._held_out, fitted = self._reference[:held], self._reference[held:]
        self._bands = find_bands(fitted)
        searched = fitted[: max(16, SEARCHED_VALUES // self._generation.layout.size)]
        trials = self._search(searched)
        best = next(trials)
        for _ in self._take(choose_arithmetic(self._attempts(best, searched)), 1 / 6):
            yield overall(1, 0), "choosing the arithmetic"
        trials = self._search(searched) if self._shortcuts != Shortcuts() else chain([best], trials)
        allowed, before = self._until(1) / 4, self._clock.elapsed
        for count, best in enumerate(islice(trials, TRIALS), 1):
            yield overall(1, count / TRIALS), f"searching levels, error {best.error:.4f}"
            if self._clock.elapsed - before > allowed:
                break
        if "weight" in self._generation.guidance:
            intervals = choose_interval(self._attempts(best, searched), self._shortcuts)
            for _ in self._take(intervals, 1 / 5):
                yield overall(2, 0), "choosing the guidance interval"
        before = self._clock.elapsed
        best = self._regress(self._denoiser, fitted, best.ratios, best.calibration.ratios)
        self._calibration = best.calibration
        closing = CLOSING_FITS * (self._clock.elapsed - before)
        if self._until(1) > 1.5 * closing:
            for share in self._refine(best, fitted, self._until(1) - closing):
                yield overall(2, share), "refining"

    @torch.no_grad()
    def _error(self, calibration: Calibration, reference: Reference) -> float:
        squares = [distances(self._denoiser, calibration, part) for part in self._parts(reference)]
        return float(torch.cat(squares).mean().sqrt())

    @torch.no_grad()
    def _rival_error(self, solver: str, spacing: str | None) -> float:
        _, levels, solvers = self._generation.with_settings(solver=solver, grid=spacing).plan
        exact, squares = self._generation.guided, []
        for part in self._parts(self._held_out):
            noise = exact.gaussian_prior.whiten(part.states[0], Level.unit(part.ratios[0]))
            x = exact.gaussian_prior.colour(noise, levels[0])
            end = solve(exact, x, levels, solvers, part.condition)
            squares.append((end - part.states[-1]).square())
        return float(torch.cat(squares).mean().sqrt())

    def finish(self) -> ModelParts:
        """Measure on the held-out noises, and attach the solver. It is used only if it wins."""
        model = self.model
        # The first run may prepare weights for the kernels.
        runs = [_timed(self._error, self._calibration, self._held_out) for _ in range(2)]
        error, seconds = min(runs)
        # A checkpoint's own levels may start far below the top, and then solve another problem.
        named = getattr(model.config.sampler, "grid", None) in SPACINGS
        grids: list[str | None] = [None] if named else ["karras", "auto"]
        rivals = [
            (*_timed(self._rival_error, solver, g), solver) for solver in RIVALS for g in grids
        ]
        standard_error, _, standard = min(rivals)
        speed_up = min(spent for _, spent, _ in rivals) / seconds if str(self._shortcuts) else 1.0
        entry = {
            "name": self._solver_name,
            "steps": int(self.settings.steps),
            "guidance": self._generation.problem,
            "conditioned": self._conditioned,
            "error": error,
            "standard_solver": standard,
            "standard_error": standard_error,
            "used": error < standard_error,
            "fitted_noises": len(self._reference) - len(self._held_out),
            "held_out_noises": len(self._held_out),
            "seconds": round(self._clock.elapsed, 1),
            "shortcuts": asdict(self._shortcuts),
            "speed_up": round(speed_up, 2),
        }
        others = [other for other in model.config.calibrations if other["name"] != entry["name"]]
        attachments = model.attachments | {
            self._solver_name: self._calibration.tensors(),
            self._reference_name: self._reference.tensors(),
        }
        config = replace(model.config, calibrations=[*others, entry])
        return ModelParts(config, model.denoiser, attachments)
