"""From data to a trained model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from undiffuse.core.devices import pick_device
from undiffuse.core.heads import Head
from undiffuse.core.processes import team
from undiffuse.data.sources import is_table
from undiffuse.errors import InputError
from undiffuse.model import Model
from undiffuse.settings import Training
from undiffuse.storage.config import Config, build_denoiser
from undiffuse.training.muon import optimisers
from undiffuse.training.validation import mean_loss
from undiffuse.workflows import balancing, methods, recipes, sizing, tuning
from undiffuse.workflows.feed import Feed
from undiffuse.workflows.gauge import FEWEST, Gauge
from undiffuse.workflows.run import Output, Run

VALIDATION_BATCHES = 8
COMPILED = ("denoising", "elbo")
TABLE_PASSES = 600  # More would only teach a small table's rows by heart.
OVERFITTED = 1.02  # The held-out loss ends this far above its best, while the training loss falls.


class TrainingRun(Run):
    """One training run. The arguments are those of `train`, and `how` are those of `Run`."""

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
        **how: Any,
    ) -> None:
        super().__init__(output, settings, pick_device(settings.device), **how)
        custom = None if isinstance(network, str) else network
        feeder, init = Feed, self.initial(custom)
        if init:
            self.settings = settings = tuning.inherited(settings, init)
        self.identify("settings", settings.summary())
        if is_table(data):
            from undiffuse.workflows.table_feed import TableFeed as feeder  # It imports pandas.
        elif settings.types:
            raise InputError("--types is for tables.")
        if init and (init.codec.tabular != is_table(data) or (network != "auto" and not custom)):
            raise InputError("--init brings its own --network, and needs data of its own kind.")
        preset = recipes.recipe(settings)
        if settings.compile and preset.loss not in COMPILED:
            raise InputError("This loss needs higher derivatives, which --compile does not have.")
        self.feed = feed = feeder(
            data, labels, settings, self.device, clean, init.config if init else None
        )
        self.notices += feed.notices
        self.inputs(feed.digest() | {"the --network": "custom" if custom else str(network)})
        self.recipe = recipes.suited(preset, settings, feed.codec, custom is not None)
        plan = self.planned("network", lambda: self._size(network, init))
        design, self.batch_size = plan["design"], plan["batch"]
        config, denoiser = self._build(design, custom, init)
        if config.student:
            rate = settings.learning_rate
            objective, steppers = methods.lesson(config, denoiser, None, rate, self.precision)
            count = max(FEWEST, min(len(feed.rows), 512 if feed.codec.layout.spatial else 2000))
            self.gauge = Gauge(feed.batches(feed.rows, count, settings.seed)(0)[0], settings.seed)
        else:
            objective = self._objective(denoiser).train()
            steppers = optimisers(objective, settings.learning_rate, self.precision)
        if feed.codec.tabular and not settings.iterations:
            self.budget.iterations = max(300, TABLE_PASSES * len(feed.rows) // self.batch_size)
        if feed.codec.tabular and self.budget.seconds:
            self.budget.seconds *= 1 - 1.3 * balancing.SHARE
        batches = feed.batches(feed.rows, self.batch_size, settings.seed)
        self.prepare(config, denoiser, objective, steppers, batches)
        self._compile()

    def _size(self, network: str | nn.Module, init: Model | None) -> dict[str, Any]:
        """The network's arguments, and the batch size."""
        feed, settings, hardware = self.feed, self.settings, (self.device, self.precision)
        layout = feed.codec.layout
        design: dict[str, Any] = {"kind": "custom"}
        batch = settings.batch_size or sizing.batch_size(layout, settings, self.device)
        if feed.codec.tabular:
            if network not in ("auto", "mlp"):
                raise InputError("A table has a network of its own: leave --network out.")
            design, batch = sizing.rows(layout, len(feed.rows), settings, *hardware)
        elif isinstance(network, str) and not init:
            design = sizing.network(network, layout, feed.values, settings, batch, *hardware)
        design = init.config.network if init else design
        if design["kind"] == "diffusers" and feed.classes:
            raise InputError("A diffusers model takes no labels: add --labels none.")
        own = design["kind"] not in ("custom", "diffusers")
        if own:
            given = feed.conditions.arguments(design["kind"]) if feed.conditions else {}
            design = design | {"classes": len(feed.classes)} | given
        if settings.periodic:
            if design["kind"] != "unet" or (init and not design.get("periodic")):
                raise InputError("--periodic needs a grid, and a built-in U-Net that is new.")
            design |= {"periodic": True, "positions": False}
        return {"design": design, "batch": batch}

    def _build(
        self, design: dict[str, Any], custom: nn.Module | None, init: Model | None
    ) -> tuple[Config, Head]:
        feed, settings = self.feed, self.settings
        if init:
            self.recipe = replace(self.recipe, head=init.config.head, schedule=init.config.schedule)
        recipe = self.recipe
        span = recipes.span(recipe, feed.spectrum, feed.codec, feed.clean_count(4) > 0)
        sampler = recipes.sampler(recipe, span, feed.spectrum, feed.codec)
        if design["kind"] == "diffusers" and init:
            sampler = init.config.sampler
        config = Config(
            design, recipe.head, recipe.schedule, span, feed.codec, sampler, feed.classes
        )
        config = replace(
            config, condition=feed.conditions.codec if feed.conditions else None, origin=feed.origin
        )
        if recipe.loss in methods.UNTAUGHT:
            config = methods.studying(config, recipe.loss, feed.spectrum)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(settings.seed)
            denoiser = build_denoiser(config, custom)
        if denoiser.prior.mean.ndim:  # A diffusers model keeps its standard normal.
            denoiser.prior.load_state_dict(feed.spectrum.state_dict())
        if init:
            tuning.adopt(denoiser, init, list(feed.classes))
        denoiser.precision = self.precision
        return config, denoiser.to(self.device).requires_grad_() if init else denoiser.to(
            self.device
        )

    def _compile(self) -> None:
        """Compiled code has no forward mode and no second backward pass, as other losses need.

        A small network's time goes on launching kernels, which a CUDA graph does at once.
        """
        settings, network, cuda = self.settings, self.denoiser.network, self.device.type == "cuda"
        plain = self.recipe.loss in COMPILED
        long = (settings.seconds or 0) >= 300 or (settings.iterations or 0) >= 20_000
        if plain and (cuda and long if settings.compile is None else settings.compile):
            small = sum(weight.numel() for weight in network.parameters()) < 2e7
            graphs = cuda and small and settings.accumulate * team.size == 1
            network.compile(mode="reduce-overhead" if graphs else None, dynamic=False)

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

    def polish(self) -> None:
        seen = self._step.iteration * self.batch_size
        balancing.balance(self.model, seen, self.settings.precision, self.settings.seed)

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
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Train a model on a path, a built-in name, an array, a tensor or a torch Dataset.

    With `output`, that folder gets checkpoints during the run, from which `resume` goes on.
    `network` is a preset's name or a module of your own, called as `network(x, time[, label])`.
    `clean` is a few clean items, for `data` that has a `noise_std`.
    `settings` are the fields of `undiffuse.settings.Training`, such as `minutes=2`.
    """
    given = {"labels": labels, "clean": clean, "network": network}
    return TrainingRun(
        data, output, Training(**settings), **given, force=force, resume=resume
    ).complete()
