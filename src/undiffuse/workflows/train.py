"""From data to a trained model."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from undiffuse.core.devices import pick_device
from undiffuse.core.heads import Head
from undiffuse.data.sources import is_table
from undiffuse.errors import InputError
from undiffuse.model import Model
from undiffuse.settings import Training
from undiffuse.storage.config import Config, build_denoiser
from undiffuse.training.muon import optimisers
from undiffuse.training.validation import mean_loss
from undiffuse.workflows import methods, recipes, sizing
from undiffuse.workflows.feed import Feed
from undiffuse.workflows.gauge import FEWEST, Gauge
from undiffuse.workflows.run import Output, Run

VALIDATION_BATCHES = 8
OVERFITTED = 1.02  # The held-out loss ends this far above its best, while the training loss falls.


class TrainingRun(Run):
    """One training run. The arguments are those of `train`."""

    settings: Training

    def __init__(
        self,
        data: Any,
        output: Output,
        settings: Training,
        *,
        labels: Any = None,
        clean: Any = None,
        network: str | nn.Module = "auto",
        force: bool = False,
        started: float | None = None,
    ) -> None:
        super().__init__(output, settings, pick_device(settings.device), force, started)
        preset = recipes.recipe(settings)
        feeder = Feed
        if is_table(data):
            from undiffuse.workflows.table_feed import TableFeed as feeder  # It imports pandas.
        elif settings.types:
            raise InputError("--types is for tables.")
        self.feed = feed = feeder(data, labels, settings, self.device, clean)
        self.notices += feed.notices
        self.recipe = recipes.suited(preset, settings, feed.codec, not isinstance(network, str))
        layout = feed.codec.layout
        self.batch_size = settings.batch_size or sizing.batch_size(layout, settings, self.device)
        config, denoiser = self._build(network)
        if config.student:
            rate = settings.learning_rate
            objective, steppers = methods.lesson(config, denoiser, None, rate, self.precision)
            count = max(FEWEST, min(len(feed.rows), 512 if layout.spatial else 2000))
            self.gauge = Gauge(feed.batches(feed.rows, count, settings.seed)(0)[0], settings.seed)
        else:
            objective = self._objective(denoiser).train()
            steppers = optimisers(objective, settings.learning_rate, self.precision)
        batches = feed.batches(feed.rows, self.batch_size, settings.seed)
        self.prepare(config, denoiser, objective, steppers, batches)

    def _build(self, network: str | nn.Module) -> tuple[Config, Head]:
        feed, settings, recipe = self.feed, self.settings, self.recipe
        span = recipes.span(recipe, feed.spectrum, feed.codec, feed.clean_count(4) > 0)
        design: dict[str, Any] = {"kind": "custom"}
        if feed.codec.tabular:
            if network not in ("auto", "mlp"):
                raise InputError("A table has a network of its own: leave --network out.")
            count, hardware = len(feed.rows), (self.device, self.precision)
            design, self.batch_size = sizing.rows(feed.codec.layout, count, settings, *hardware)
            # More passes over a small table would only teach its rows by heart.
            enough = max(300, recipes.X["epochs"] * count // self.batch_size)
            self.budget.iterations = settings.iterations or enough
        elif isinstance(network, str):
            budget = settings, self.batch_size, self.device, self.precision
            design = sizing.network(network, feed.codec.layout, feed.values, *budget)
            design |= {"classes": len(feed.classes)}
        sampler = recipes.sampler(recipe, span, feed.spectrum, feed.codec)
        config = Config(
            design, recipe.head, recipe.schedule, span, feed.codec, sampler, feed.classes
        )
        if recipe.loss in methods.UNTAUGHT:
            config = methods.studying(config, recipe.loss, feed.spectrum)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(settings.seed)
            denoiser = build_denoiser(config, None if isinstance(network, str) else network)
        denoiser.prior.load_state_dict(feed.spectrum.state_dict())
        denoiser.precision = self.precision
        return config, denoiser.to(self.device)

    def _objective(self, denoiser: Head) -> nn.Module:
        clean = self.feed.clean_count(self.batch_size)
        loss = recipes.objective(self.recipe, denoiser, self.feed.codec.noise_level, clean)
        return loss.to(self.device)

    def losses(self) -> dict[str, float | None]:
        """On trained and on held-out items."""
        objective, feed = self._objective(self.model.denoiser), self.feed

        def loss(rows: np.ndarray) -> float | None:
            batches = feed.batches(rows, self.batch_size, self.settings.seed + 1)
            return mean_loss(objective, batches, range(VALIDATION_BATCHES)) if len(rows) else None

        return {"train_loss": loss(feed.rows), "validation_loss": loss(feed.held_out)}

    def report(self, kept: dict[str, Any]) -> dict[str, Any]:
        last = self.history[-1]
        overfitted = (
            kept.get("validation_loss") is not None
            and last["validation_loss"] > OVERFITTED * kept["validation_loss"]
            and last["train_loss"] < kept["train_loss"]
        )
        return {
            "levels": self.recipe.levels,
            "weighting": self.recipe.weighting,
            "items": len(self.feed.rows),
            "held_out": len(self.feed.held_out),
            "skipped_files": self.feed.items.skipped,
            "overfitted": overfitted,
        }


def train(
    data: Any,
    output: Output = None,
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
    given = {"labels": labels, "clean": clean, "network": network, "force": force}
    return TrainingRun(data, output, Training(**settings), **given).complete()
