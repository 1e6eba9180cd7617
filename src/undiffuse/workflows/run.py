"""What training and distilling share: the loop, its checks, and the best weights."""

from __future__ import annotations

import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from undiffuse.core.devices import pick_precision
from undiffuse.core.heads import Head
from undiffuse.model import Model
from undiffuse.model.loading import assemble
from undiffuse.settings import Running
from undiffuse.storage.config import Config
from undiffuse.storage.folder import check_destination
from undiffuse.training.average import PowerAverage
from undiffuse.training.loop import Batch, Budget, Step, fit
from undiffuse.training.validation import Best
from undiffuse.workflows.gauge import Gauge
from undiffuse.workflows.journal import Journal

CHECKS = 12  # Measurements in a run. Every third brings a preview.
Output = str | os.PathLike[str] | None


class Run(ABC):
    """Iterate over it to train, then take the model from `finish`.

    `started` is when the time budget began to count. A subclass ends its set-up with `prepare`.
    """

    batch_size: int
    gauge: Gauge | None = None

    def __init__(
        self,
        output: Output,
        settings: Running,
        device: torch.device,
        force: bool,
        started: float | None,
    ) -> None:
        self.settings, self.output = settings, None if output is None else Path(output)
        self.budget = Budget(settings.iterations, settings.seconds, started or time.monotonic())
        if self.output:
            check_destination(self.output, force)
        self.device, self.precision = device, pick_precision(settings.precision, device)
        self.notices: list[str] = []
        self.history: list[dict[str, Any]] = []
        self._best, self._step = Best(), Step(0, 0.0, 0.0, 0)

    def prepare(
        self,
        config: Config,
        denoiser: Head,
        objective: nn.Module,
        optimisers: list[torch.optim.Optimizer],
        batches: Callable[[int], Batch],
    ) -> None:
        """`denoiser` is the part of `objective` that is to be the model."""
        self.denoiser, self.objective = denoiser, objective
        self._optimisers, self._batches = optimisers, batches
        self.average = PowerAverage(denoiser)
        self.model = assemble(config, self.average.module)
        self._journal = Journal(self.output) if self.output else None

    def losses(self) -> dict[str, float | None]:
        """Of `self.model`, where a loss says anything about it."""
        return {}

    @abstractmethod
    def report(self, kept: dict[str, Any]) -> dict[str, Any]:
        """What else the model folder is to say about the run, given the metrics that were kept."""

    def __iter__(self) -> Iterator[Step]:
        due, parts = 1, (self.objective, self._batches, self._optimisers, self.average)
        with torch.random.fork_rng([]):  # For networks that draw numbers of their own: dropout.
            torch.default_generator.manual_seed(self.settings.seed)
            for step in fit(*parts, self.budget):
                self._step = step
                if due / CHECKS <= step.progress < 1:
                    self._check_in_passing(preview=due % 3 == 0)
                    due = max(due, int(self.budget.progress(step.iteration) * CHECKS)) + 1
                yield step

    def _check_in_passing(self, preview: bool) -> None:
        """Check, and set aside the time that `finish` will need to do the same."""
        before = self.budget.elapsed
        self._record(self._measure(), preview)
        if self.budget.seconds and len(self.history) == 1:
            self.budget.seconds -= 3 * (self.budget.elapsed - before)

    def _measure(self) -> dict[str, Any]:
        """At the same fixed noise each time."""
        self.model.denoiser.precision = self.precision
        return {"distance": self.gauge(self.model)} if self.gauge else self.losses()

    def _record(self, measured: dict[str, Any], preview: bool) -> None:
        iteration = self._step.iteration
        metrics = {"iteration": iteration, "seconds": round(self.budget.elapsed, 2)} | measured
        if (score := measured.get("distance", measured.get("validation_loss"))) is not None:
            self._best.offer(self.model.denoiser, score, iteration, 0.1 if self.gauge else 0.0)
        self.history.append(metrics)
        if self._journal:
            self._journal.log(metrics)
        if self._journal and preview:
            count = self.batch_size // 2 if self.model.codec.layout.spatial else 1000
            self._journal.preview(self.model, iteration, max(1, min(count, 1000)))

    def _settle(self) -> None:
        """Record the better of the averaged and the raw weights."""

        def score(measured: dict[str, Any]) -> float:
            return next(value for value in reversed(measured.values()) if value is not None)

        averaged, mean = self._measure(), Best.copy(self.model.denoiser)
        self.model.denoiser.load_state_dict(self.denoiser.state_dict())
        if not score(raw := self._measure()) < score(averaged):
            self.model.denoiser.load_state_dict(mean)
        self._record(min(averaged, raw, key=score), preview=True)

    def finish(self) -> Model:
        """Keep the best weights, and save the model if the run has a folder."""
        self._settle()
        kept = self.history[-1]
        if self._best.weights:
            self.model.denoiser.load_state_dict(self._best.weights)
            kept = next(row for row in self.history if row["iteration"] == self._best.iteration)
        plain = {"schedule": None, "guide": None}
        settings = {k: plain.get(k, v) for k, v in vars(self.settings).items()}
        report = {
            "settings": settings,
            "batch_size": self.batch_size,
            "iterations": self._step.iteration,
            "skipped_batches": self._step.skipped,
            "kept_iteration": kept["iteration"],
            **{name: value for name, value in kept.items() if name not in ("iteration", "seconds")},
            **self.report(kept),
            "seconds": round(self.budget.elapsed, 2),
        }
        model = assemble(replace(self.model.config, training=report), self.model.denoiser)
        if self.output:
            model.save(self.output, force=True)
        return model

    def complete(self) -> Model:
        """Do it all, with notices as warnings."""
        for notice in self.notices:
            warnings.warn(notice, stacklevel=3)
        for _ in self:
            pass
        model = self.finish()
        for notice in notices(model.config.training):
            warnings.warn(notice, stacklevel=3)
        return model


def notices(report: dict[str, Any]) -> Iterator[str]:
    """What the user should hear about a finished run."""
    if report.get("skipped_files"):
        yield f"Skipped {report['skipped_files']} file(s) that are hidden or are not images."
    if report["skipped_batches"]:
        yield f"Skipped {report['skipped_batches']} batch(es) whose loss was not finite."
    if report.get("overfitted"):
        yield (
            f"Overfitting: the held-out loss rose after iteration {report['kept_iteration']} of "
            f"{report['iterations']}, so those weights were kept. More data would help."
        )
    for row in (row for row in report.get("comparison", ()) if not row["student"] < row["teacher"]):
        yield (
            f"At --steps {row['steps']} the student is no better than its teacher's own solver "
            f"(distance {row['student']:.3f} against {row['teacher']:.3f}): distil for longer, or "
            "sample the teacher."
        )
