"""From data to a trained model."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from undiffuse.core.devices import pick_device, pick_precision
from undiffuse.model import Model
from undiffuse.settings import Training
from undiffuse.storage.config import Config, build_denoiser
from undiffuse.storage.folder import check_destination
from undiffuse.training.average import PowerAverage
from undiffuse.training.loop import Budget, Step, fit
from undiffuse.training.muon import optimisers
from undiffuse.training.validation import Best, mean_loss
from undiffuse.workflows import recipes, sizing
from undiffuse.workflows.feed import Feed
from undiffuse.workflows.journal import Journal

CHECKS = 12  # Validations in a run. Every third brings a preview.
VALIDATION_BATCHES = 8
OVERFITTED = 1.02  # The held-out loss ends this far above its best, while the training loss falls.


class Run:
    """One training run. Iterate over it to train, then take the model from `finish`.

    The arguments are those of `train`. `started` is when the time budget began to count.
    """

    def __init__(
        self,
        data: Any,
        output: str | os.PathLike[str] | None,
        settings: Training,
        *,
        labels: Any = None,
        clean: Any = None,
        network: str | nn.Module = "auto",
        force: bool = False,
        started: float | None = None,
    ) -> None:
        self.settings, self.output = settings, None if output is None else Path(output)
        self.budget = Budget(settings.iterations, settings.seconds, started or time.monotonic())
        if self.output:
            check_destination(self.output, force)
        self.recipe = recipes.recipe(settings)
        device = pick_device(settings.device)
        self.precision = pick_precision(settings.precision, device)
        self.feed = Feed(data, labels, settings, device, clean)
        layout = self.feed.codec.layout
        self.batch_size = settings.batch_size or sizing.batch_size(layout, settings, device)
        self.objective = self._build(network, device)
        self.average = PowerAverage(self.objective)
        self.model = Model(self.config, self.average.module.denoiser)  # type: ignore[arg-type]
        self.history: list[dict[str, Any]] = []
        self._best, self._step = Best(), Step(0, 0.0, 0.0, 0)
        self._journal = Journal(self.output) if self.output else None

    def _build(self, network: str | nn.Module, device: torch.device) -> nn.Module:
        feed, settings, built_in = self.feed, self.settings, isinstance(network, str)
        recipe = recipes.suited(self.recipe, settings, feed.codec, custom=not built_in)
        clean = feed.clean_count(self.batch_size)
        span = recipes.span(recipe, feed.spectrum, feed.codec, clean > 0)
        design, custom = {"kind": "custom"}, None
        if isinstance(network, str):
            budget = settings, self.batch_size, device, self.precision
            design = sizing.network(network, feed.codec.layout, feed.values, *budget)
            design |= {"classes": len(feed.classes)}  # type: ignore[dict-item]
        else:
            custom = network
        sampler = recipes.sampler(recipe, span, feed.spectrum, feed.codec)
        self.config = Config(
            design, recipe.head, recipe.schedule, span, feed.codec, sampler, feed.classes
        )
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(settings.seed)
            denoiser = build_denoiser(self.config, custom)
        denoiser.prior.load_state_dict(feed.spectrum.state_dict())
        denoiser.precision = self.precision
        return recipes.objective(recipe, denoiser, feed.codec.noise_level, clean).to(device).train()

    def __iter__(self) -> Iterator[Step]:
        batches = self.feed.batches(self.feed.rows, self.batch_size, self.settings.seed)
        steppers = optimisers(self.objective, self.settings.learning_rate, self.precision)
        due = 1
        with torch.random.fork_rng([]):  # For networks that draw numbers of their own: dropout.
            torch.default_generator.manual_seed(self.settings.seed)
            for step in fit(self.objective, batches, steppers, self.average, self.budget):
                self._step = step
                if due / CHECKS <= self._step.progress < 1:
                    self._check_in_passing(preview=due % 3 == 0)
                    due = max(due, int(self.budget.progress(self._step.iteration) * CHECKS)) + 1
                yield self._step

    def _check_in_passing(self, preview: bool) -> None:
        """Check, and set aside the time that `finish` will need to do the same."""
        before = self.budget.elapsed
        self._check(self.average.module, preview)
        if self.budget.seconds and len(self.history) == 1:
            self.budget.seconds -= 3 * (self.budget.elapsed - before)

    def _loss(self, objective: nn.Module, rows: Any) -> float:
        batches = self.feed.batches(rows, self.batch_size, self.settings.seed + 1)
        return mean_loss(objective, batches, range(VALIDATION_BATCHES))

    def _check(self, objective: nn.Module, preview: bool) -> None:
        """Measure the loss on trained and on held-out items, at the same fixed noise."""
        self.model.denoiser.precision, step = self.precision, self._step
        metrics: dict[str, Any] = {
            "iteration": step.iteration,
            "seconds": round(self.budget.elapsed, 2),
            "train_loss": self._loss(objective, self.feed.rows),
            "validation_loss": None,
        }
        if len(self.feed.held_out):
            metrics["validation_loss"] = self._loss(objective, self.feed.held_out)
            self._best.offer(objective, metrics["validation_loss"], step.iteration)
        self.history.append(metrics)
        if self._journal:
            self._journal.log(metrics)
        if self._journal and preview:
            count = self.batch_size // 2 if self.feed.codec.layout.spatial else 1000
            self._journal.preview(self.model, step.iteration, max(1, count))

    def finish(self) -> Model:
        """Keep the best weights, and save the model if the run has a folder."""
        averaged, step = self.average.module, self._step
        rows = self.feed.held_out if len(self.feed.held_out) else self.feed.rows
        self.model.denoiser.precision = self.precision
        if self._loss(self.objective.eval(), rows) < self._loss(averaged, rows):
            averaged.load_state_dict(self.objective.state_dict())
        self._check(averaged, preview=True)
        kept = last = self.history[-1]
        if self._best.weights:
            averaged.load_state_dict(self._best.weights)
            kept = next(row for row in self.history if row["iteration"] == self._best.iteration)
        overfitted = (
            kept is not last
            and last["validation_loss"] > OVERFITTED * kept["validation_loss"]
            and last["train_loss"] < kept["train_loss"]
        )
        report = {
            "settings": asdict(self.settings) | {"schedule": None},
            "levels": self.recipe.levels,
            "weighting": self.recipe.weighting,
            "items": len(self.feed.rows),
            "held_out": len(self.feed.held_out),
            "skipped_files": self.feed.items.skipped,
            "batch_size": self.batch_size,
            "iterations": step.iteration,
            "skipped_batches": step.skipped,
            "seconds": round(self.budget.elapsed, 2),
            "kept_iteration": kept["iteration"],
            "train_loss": kept["train_loss"],
            "validation_loss": kept["validation_loss"],
            "overfitted": overfitted,
        }
        model = Model(replace(self.config, training=report), self.model.denoiser)
        if self.output:
            model.save(self.output, force=True)
        return model


def notices(report: dict[str, Any]) -> Iterator[str]:
    """What the user should hear about a finished run."""
    if report["skipped_files"]:
        yield f"Skipped {report['skipped_files']} file(s) that are hidden or are not images."
    if report["skipped_batches"]:
        yield f"Skipped {report['skipped_batches']} batch(es) whose loss was not finite."
    if report["overfitted"]:
        yield (
            f"Overfitting: the held-out loss rose after iteration {report['kept_iteration']} of "
            f"{report['iterations']}, so those weights were kept. More data would help."
        )


def train(
    data: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    labels: Any = None,
    clean: Any = None,
    network: str | nn.Module = "auto",
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a model on a path, a built-in name, an array, a tensor or a torch Dataset.

    With `output`, that folder gets previews and metrics during the run, and the model at its end.
    `network` is "unet", "mlp" or a module of your own, called as `network(x, time[, label])`.
    `clean` is a few clean items, for `data` that has a `noise_std`.
    `settings` are the fields of `undiffuse.settings.Training`, such as `minutes=2`.
    """
    run = Run(
        data, output, Training(**settings), labels=labels, clean=clean, network=network, force=force
    )
    for notice in run.feed.notices:
        warnings.warn(notice, stacklevel=2)
    for _ in run:
        pass
    model = run.finish()
    for notice in notices(model.config.training):
        warnings.warn(notice, stacklevel=2)
    return model
