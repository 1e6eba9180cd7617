"""`Generation`: the samples of one model, for one call's settings."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Clipped, Condition, Denoiser, Draws
from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.config import KindsCodec
from undiffuse.parts.generation.calibrations import Calibrated, find_calibration
from undiffuse.parts.generation.conditions import Conditions
from undiffuse.parts.generation.guidance import guided, unguided, wrapped
from undiffuse.parts.generation.loop import Start, final_state, require_finite
from undiffuse.parts.generation.mixture import MIXTURE, Mixture, find_mixture, sampler_for
from undiffuse.parts.generation.steering import steered
from undiffuse.parts.generation.teaching import Teaching
from undiffuse.parts.generation.writer import Writer
from undiffuse.parts.samplers import Plan, Sampler
from undiffuse.runtime import processes, progress
from undiffuse.sampling.shortcuts import Shortcuts, WithShortcuts
from undiffuse.settings import Sampling


class Generation(Generic[KindsCodec]):
    """The samples of `model` that `settings` ask for. Sample i depends on the seed and on i alone.

    Every batch goes the same way: `start` gives its noise and its `condition`, the loop follows the
    plan from `make_plan`, `decode_batch` returns the result in the user's units, and the `writer`
    hands it over. A kind of data may override those five and `preview`. Its constructor keeps this
    signature, and may change the attributes below.

    Args:
        always_labelled: Draw labels even beside a stated condition. Otherwise the label is left to
            the model, which knows how the two go together.

    Attributes:
        settings: The call's settings, in which each file has been replaced by what it holds.
        layout: The shape of an encoded sample.
        default_count: How many samples there are without `n`, if the inputs say.
        default_batch_size: The batch size without `batch_size`.
        teaching: What distillation needs to know of the model.
        negative: A function that gives the condition which guidance steers away from, for one item.
            Without it, that is no condition.
    """

    def __init__(
        self, model: ModelParts[KindsCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        if settings.reward is not None:
            model.require_score("`reward`")
        model.config.sampler.check(settings)
        settings.refuse(["size"], "is for a published latent pipeline: this model has its own")
        self.model, self._always_labelled = model, always_labelled
        self.conditions = Conditions(model, settings.label, settings.condition)
        self.settings = replace(settings, condition=self.conditions.items)
        self.layout = model.codec.layout
        self.default_count = len(self.conditions.items) if self.conditions.items else None
        self.default_batch_size = model.batch_size()
        self.teaching = Teaching()
        self.negative: Callable[[], Condition] | None = None

    # What a kind of data may override.

    def make_plan(self, denoiser: Denoiser) -> Plan:
        """Choose the levels and solvers for the guided `denoiser`, which an override may wrap."""
        model, sampler, settings = self.model, self.sampler, self.settings
        if self._calibrated:
            calibration, top = self._calibrated.calibration, model.schedule.at(sampler.span[1])
            return Plan(denoiser, calibration.levels(top), calibration.solvers())
        if settings.wrap is not None:
            model.require_score("`wrap`")
            denoiser = wrapped(denoiser, settings.wrap)
        if sampler.clip if settings.clip is None else settings.clip:
            denoiser = Clipped(denoiser, *model.codec.bounds())
        return sampler.plan(denoiser, model.schedule, settings)

    def condition(self, rows: range, draws: Draws) -> Condition:
        """Return what the denoiser is given for the samples numbered `rows`.

        Labels are drawn as often as in training. With stated `noise` and no guidance none are, so
        that the noise alone decides the sample.
        """
        stated = self.conditions(self.condition_numbers(rows), self.layout.spatial)
        if self.conditions.items and not (self._always_labelled and self.model.config.classes):
            return stated
        quantiles = draws.uniform()
        if self.settings.noise is not None and not self.guidance:
            return stated
        return stated | self.conditions.drawn_labels(quantiles)

    def start(self, rows: range) -> Start:
        """Return the noise and the condition that the samples numbered `rows` start from."""
        draws = self.draws(rows)
        noise = draws.normal(torch.empty(len(rows), *self.layout.shape, device=self.model.device))
        return Start(noise, self.condition(rows, draws), draws)

    def decode_batch(self, rows: range) -> np.ndarray:
        """Draw the samples numbered `rows`, and return them in the user's units."""
        return self.model.codec.decode(require_finite(self.encoded(rows)))

    def writer(self) -> Writer:
        """Return the writer that hands all samples to the user."""
        example = self.model.codec.decode(torch.zeros(1, *self.layout.shape))
        return Writer(self.batches(), self.count, example.shape[1:], example.dtype.name)

    def preview(self, path: Path, batch_size: int) -> None:
        """Save a few samples of a model in training at `path` plus an ending. By default, none."""

    # What is the same for every kind.

    @cached_property
    def _guidance(self) -> tuple[Denoiser, dict[str, Any]]:
        plain, draws_own = unguided(self.model, self.settings), bool(self.teaching.draw_condition)
        return guided(self.model, plain, self.settings, draws_own, self.negative)

    @cached_property
    def guided(self) -> Denoiser:
        """The model's denoiser, at the precision and with the guidance that were asked for."""
        return self._guidance[0]

    @cached_property
    def guidance(self) -> dict[str, Any]:
        """A description of the guidance, which is empty if there is none."""
        return self._guidance[1]

    @cached_property
    def mixture(self) -> Mixture | None:
        """The mixture that samples start from, or None if they start from the denoiser's prior."""
        return find_mixture(self.model, self.settings)

    @property
    def sampler(self) -> Sampler:
        """The model's sampler, with the span and the steps that suit where samples start."""
        return sampler_for(self.model, self.mixture)

    @property
    def problem(self) -> dict[str, Any]:
        """A description of the guidance and the start, which a calibrated solver must match."""
        return self.guidance | ({"start": MIXTURE} if self.mixture else {})

    @cached_property
    def _calibrated(self) -> Calibrated | None:
        usual_size = self.layout == self.model.codec.layout
        return find_calibration(self.model, self.settings, self.problem, usual_size)

    def with_shortcuts(self, shortcuts: Shortcuts) -> Denoiser:
        """Return the guided denoiser, made to take `shortcuts`."""
        if shortcuts == Shortcuts():
            return self.guided
        return WithShortcuts(self.guided, unguided(self.model, self.settings), shortcuts)

    @cached_property
    def plan(self) -> Plan:
        """The denoiser, the levels and the solvers that every batch uses."""
        shortcuts = self._calibrated.shortcuts if self._calibrated else Shortcuts()
        plan = self.make_plan(self.with_shortcuts(shortcuts))
        return (
            plan._replace(denoiser=self.mixture.starting(plan.denoiser)) if self.mixture else plan
        )

    @property
    def count(self) -> int:
        """The number of samples, counting all `draws` for each condition."""
        if not (count := self.settings.n or self.default_count):
            raise InputError("`n`, the number of samples, must be given.")
        return count * (self.settings.draws or 1)

    @property
    def batch_size(self) -> int:
        """The number of samples that are drawn at once."""
        particles = self.settings.particles  # Each may also need a backward pass.
        usual = max(1, self.default_batch_size // (2 * particles if particles else 1))
        return self.settings.batch_size or usual

    def with_settings(self, **changes: Any) -> Self:
        """Return a generation of the same model, with some settings changed."""
        return type(self)(self.model, replace(self.settings, **changes), self._always_labelled)

    def draws(self, rows: range, *key: int) -> Draws:
        """Return the source of noise for the samples numbered `rows`. A `key` gives another one."""
        return Draws([self.settings.seed, *key], rows, max(1, 1024 // self.layout.size))

    def condition_numbers(self, rows: range) -> np.ndarray:
        """Return the number of each sample's condition. With `draws`, neighbours share one."""
        return np.asarray(rows) // (self.settings.draws or 1)

    def encoded(self, rows: range) -> Tensor:
        """Draw the samples numbered `rows`, and return them before they are decoded."""
        plan, settings = self.plan, self.settings
        if settings.reward is None:
            return final_state(plan, self.start(rows))

        def start(seed: int) -> Start:
            view = copy.copy(self)  # It shares the plan.
            view.settings = replace(settings, seed=seed)
            return view.start(rows)

        return steered(plan, start, self.model.codec, settings, self.default_batch_size // 2 + 1)

    def all_encoded(self) -> Tensor:
        """Draw all samples, and return them before they are decoded, on the CPU."""
        batches = (self.encoded(rows).cpu() for rows in spans(self.count, self.batch_size))
        return require_finite(torch.cat(list(batches)))

    def rounded(self, x: Tensor) -> Tensor:
        """Return encoded samples as a student's are measured: see `Teaching.rounds_samples`."""
        codec = self.model.codec
        return codec.encode(codec.decode(x)) if self.teaching.rounds_samples else x.cpu()

    def batches(self) -> Iterable[np.ndarray]:
        """Return all samples in the user's units, drawn a batch at a time as they are asked for.

        Every writer's samples pass through here. Processes that share the work take turns.
        """
        self.model.require_memory(min(self.count, self.batch_size))
        parts = spans(self.count, self.batch_size)
        return progress.track(
            processes.shared(self.decode_batch, parts), self.count, self.batch_size
        )

    def array(self) -> np.ndarray:
        """Draw all samples, and return them in the user's units as one array."""
        return np.concatenate(list(self.batches()))
