"""From a model to the same model with a calibrated solver."""

from __future__ import annotations

import hashlib
import json
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from undiffuse.calibration.reference import Reference
from undiffuse.calibration.refinement import Refinement, distances
from undiffuse.calibration.regression import Fit, find_bands, regress
from undiffuse.calibration.search import search
from undiffuse.core import Level
from undiffuse.data.batches import batch_rows
from undiffuse.errors import InputError
from undiffuse.model import Model
from undiffuse.model.generation import Generation
from undiffuse.model.loading import assemble
from undiffuse.sampling import DEIS, grid, solve
from undiffuse.sampling.calibrated import MOST_CALLS, Calibration
from undiffuse.settings import Calibrating, Sampling
from undiffuse.training import Budget, fit

REFERENCE_CALLS = 48
RIVALS = ("deis", "unipc", "dpm++2m", "ddim")
RATE = 0.15  # In the units of `Refinement`.
TRIALS, UPDATES = 30, 400  # At most: a small model is done long before its time is.


class Calibrator:
    """One calibration. Iterate over it for (share done, stage), then call `finish`."""

    def __init__(self, model: Model, settings: Calibrating, started: float | None = None) -> None:
        if settings.steps > MOST_CALLS:
            raise InputError(f"--steps can be calibrated up to {MOST_CALLS}, not {settings.steps}.")
        model.density("Calibration")
        self.model, self.settings = model, settings
        self.clock = Budget(seconds=60 * settings.minutes, started=started or time.monotonic())
        shared = {name: value for name, value in vars(settings).items() if hasattr(Sampling, name)}
        # A seed apart from any that `sample` is likely to get, so that its noises are fresh.
        self.sampling = replace(
            Sampling(**shared), seed=settings.seed ^ 2**62, clip=False, precision="float32"
        )
        self.generation = Generation(model, self.sampling)
        self.denoiser, self.batch = self.generation.guided, self.generation.batch_size
        guidance = json.dumps(self.generation.guidance).encode()
        self.suffix = hashlib.sha256(guidance).hexdigest()[:8]

    def _until(self, share: float) -> float:
        """The seconds until that share of the time is gone."""
        return share * 60 * self.settings.minutes - self.clock.elapsed

    def _solve_references(self) -> Iterator[float]:
        """The stored trajectories, and as many more as are useful, in a third of the time."""
        model, parts, done = self.model, [], 0
        if stored := model.attachments.get(f"reference-{self.suffix}"):
            placed = {k: v if k == "ratios" else v.to(model.device) for k, v in stored.items()}
            parts, done = [Reference(**placed)], stored["states"].shape[1]
        levels = grid("karras", REFERENCE_CALLS, model.config.sampler.span, model.schedule)
        wanted = min(4096, max(16, 2**18 // model.codec.layout.size))
        wanted = done if 2 * done >= wanted else wanted
        while done < 8 or (done < wanted and self._until(1 / 3) > 0):
            rows = range(done, min(wanted, done + max(4, min(self.batch, done // 4))))
            z, labels, _ = self.generation.start(rows)
            x, done = self.denoiser.prior.colour(z, levels[0]), rows.stop
            parts.append(Reference.solve(self.denoiser, x, levels, DEIS(), labels))
            yield min(1, done / wanted)
        self.reference = Reference.join(parts)

    def _refine(self, start: Fit, fitted: Reference) -> Iterator[float]:
        objective, rows = Refinement(start, self.denoiser), torch.arange(len(fitted)).numpy()
        size = max(2, min(self.batch // 8, len(fitted) // 8))

        def batches(number: int) -> Any:
            return (fitted[torch.from_numpy(batch_rows(rows, size, self.settings.seed, number))],)

        adam = torch.optim.Adam([p for p in objective.parameters() if p.requires_grad], RATE)
        budget = Budget(UPDATES, self._until(1) - self._closing)
        for step in fit(objective, batches, [adam], None, budget):
            yield step.progress
        with torch.no_grad():
            refined = objective.calibration()
        self.calibration = (
            refined if self._error(refined, fitted) < start.error else start.calibration
        )

    def __iter__(self) -> Iterator[tuple[float, str]]:
        def overall(stage: int, share: float) -> float:
            return max((stage + share) / 3, self.clock.progress(0))

        for share in self._solve_references():
            yield overall(0, share), "solving reference trajectories"
        held = max(2, len(self.reference) // 5)
        self.held_out, fitted = self.reference[:held], self.reference[held:]
        bands, before = find_bands(fitted), self.clock.elapsed
        trials = search(
            lambda ratios: regress(self.denoiser, fitted, bands, ratios, self.batch),
            self.settings.steps,
            self.model.config.sampler.span,
            bands.spectrum.largest,
            float(fitted.states[-1].std()),
        )
        allowed = self._until(1) / 4
        for count, best in enumerate(islice(trials, TRIALS), 1):
            yield overall(1, count / TRIALS), f"searching levels, error {best.error:.4f}"
            if (spent := self.clock.elapsed - before) > allowed:
                break
        self._closing = 3 * spent / count  # What the last measurements will take.
        self.calibration = best.calibration
        if self._until(1) > 2 * self._closing:
            for share in self._refine(best, fitted):
                yield overall(2, share), "refining"

    @torch.no_grad()
    def _error(self, calibration: Calibration, reference: Reference) -> float:
        parts = (reference[i : i + self.batch] for i in range(0, len(reference), self.batch))
        return float(
            torch.cat([distances(self.denoiser, calibration, p) for p in parts]).mean().sqrt()
        )

    @torch.no_grad()
    def _rival_error(self, name: str) -> float:
        rival, held = Generation(self.model, replace(self.sampling, solver=name)), self.held_out
        prior, squares = self.denoiser.prior, []
        for part in (held[i : i + self.batch] for i in range(0, len(held), self.batch)):
            x = prior.colour(
                prior.whiten(part.states[0], Level.unit(part.ratios[0])), rival.levels[0]
            )
            end = solve(self.denoiser, x, rival.levels, rival.solvers, part.labels)
            squares.append((end - part.states[-1]).square())
        return float(torch.cat(squares).mean().sqrt())

    def finish(self) -> Model:
        """Measure on the held-out noises, and attach the solver. It is used only if it wins."""
        steps, error = self.settings.steps, self._error(self.calibration, self.held_out)
        standard_error, standard = min((self._rival_error(name), name) for name in RIVALS)
        name = f"solver-{steps}-{self.suffix}"
        entry = {
            "name": name,
            "steps": steps,
            "guidance": self.generation.guidance,
            "error": error,
            "standard_solver": standard,
            "standard_error": standard_error,
            "used": error < standard_error,
            "fitted_noises": len(self.reference) - len(self.held_out),
            "held_out_noises": len(self.held_out),
            "seconds": round(self.clock.elapsed, 1),
        }
        config, stored = (
            self.model.config,
            {k: v for k, v in vars(self.reference).items() if v is not None},
        )
        entries = [*(other for other in config.calibrations if other["name"] != name), entry]
        new = {name: self.calibration.tensors(), f"reference-{self.suffix}": stored}
        return assemble(
            replace(config, calibrations=entries), self.model.denoiser, self.model.attachments | new
        )


def calibrate(model: Model, steps: int, **settings: Any) -> Model:
    """The same model, with a solver of `steps` calls fitted to it, which `sample` then finds.

    `settings` are the fields of `undiffuse.settings.Calibrating`. The result's
    `config.calibrations` gives the solver's error beside the best standard one's.
    """
    calibrator = Calibrator(model, Calibrating(steps=steps, **settings))
    deque(calibrator, maxlen=0)
    return calibrator.finish()
