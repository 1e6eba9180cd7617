"""Validation during a run, always at the same noise so that measurements can be compared."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds import TrainingSet, kind_of
from undiffuse.parts import ModelParts
from undiffuse.report.distances import whitened_mmd
from undiffuse.report.features import features
from undiffuse.settings import Sampling
from undiffuse.training.validation import mean_loss

VALIDATION_BATCHES = 8
Metrics = dict[str, Any]


class Monitor(Protocol):
    """A monitor measures a model during its run.

    The weights with the least value of the metric `decisive` are kept. Later weights also win if
    they come within the share `slack` of it.
    """

    decisive: str
    slack: float

    def __call__(self, model: ModelParts) -> Metrics: ...


def fixed_loss(
    objective: nn.Module,
    data: TrainingSet,
    batch_size: int,
    held_out: bool,
    most: int | None = None,
) -> float:
    """Return the mean loss over the same few batches each time, or over at `most` so many."""
    batches = data.batches(batch_size, data.seed + 1, held_out)
    return mean_loss(objective, batches, range(VALIDATION_BATCHES)[:most])


class Losses:
    """This monitor measures the training loss and the validation loss."""

    decisive, slack = "validation_loss", 0.0

    def __init__(
        self,
        objective: Callable[[Head], nn.Module],
        data: TrainingSet,
        batch_size: int,
        precision: torch.dtype,
        most_batches: int | None = None,
    ) -> None:
        self._objective, self._data, self._most = objective, data, most_batches
        self._batch_size, self._precision = batch_size, precision

    def __call__(self, model: ModelParts) -> Metrics:
        objective, data = self._objective(model.denoiser.at_precision(self._precision)), self._data

        def loss(held_out: bool) -> float | None:
            if not len(data.rows(held_out)):
                return None
            return fixed_loss(objective, data, self._batch_size, held_out, self._most)

        return {"train_loss": loss(False), "validation_loss": loss(True)}


class SampleDistance:
    """This monitor measures the distance between samples and the items of `reference`.

    It is for few-step generators, whose losses say little. `describe` gives the items' vectors.
    """

    decisive, slack = "distance", 0.1

    def __init__(
        self,
        reference: Tensor,
        seed: int,
        conditions: Items | None = None,
        describe: Callable[[Tensor], Tensor] = features,
    ) -> None:
        self._reference, self._seed, self._conditions = describe(reference), seed, conditions
        self._describe = describe

    def at(self, model: ModelParts, steps: int, guidance: Mapping[str, Any]) -> float:
        """Return the distance of the samples that take `steps` network calls."""
        count = len(self._reference)
        settings = Sampling(
            n=count, steps=steps, seed=self._seed, condition=self._conditions, **guidance
        )
        generation = kind_of(model).generation(model, settings, always_labelled=True)
        try:
            samples = generation.rounded(generation.all_encoded())
        except InputError:  # They are not finite.
            return math.inf
        return whitened_mmd(self._reference, self._describe(samples))

    def __call__(self, model: ModelParts) -> Metrics:
        counts = model.config.sampler.headline_counts
        return {"distance": sum(self.at(model, steps, {}) for steps in counts) / len(counts)}
