"""The kind of noisy arrays."""

import math
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.kinds.grids.denoising import Denoise, FoundNoise
from undiffuse.kinds.grids.kind import GridKind
from undiffuse.kinds.grids.noise import describe, is_stated
from undiffuse.kinds.grids.noise.description import describe_coloured
from undiffuse.kinds.noisy.codec import NoisyCodec
from undiffuse.kinds.noisy.denoising import FrameDenoise, NoisyDenoise
from undiffuse.kinds.noisy.generation import NoisyGeneration
from undiffuse.kinds.noisy.recipe import RECIPE
from undiffuse.kinds.noisy.training_set import NoisySet
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.layout import Layout
from undiffuse.recipes import Recipe
from undiffuse.sampling.operators import Operator
from undiffuse.settings import Denoising, PerChannel, Restoring, Training
from undiffuse.training import Budget

Model = ModelParts[NoisyCodec]
CROPPED_BATCH = 2**13  # Places in a batch of crops on a CPU, where many small updates learn most.
# Hand-set: the most passes over crops' values, for Gaussian noise and for few photons.
PASSES, PHOTON_PASSES, FEWEST_UPDATES = 200, 30, 1000


class NoisyKind(GridKind):
    name, subject, codec = "noisy", "noisy data", NoisyCodec
    accepts = GridKind.accepts | {"noise_std", "noise_gain", "clean"}
    hints = MappingProxyType(
        {
            "size": "resizing would change the noise, so use `crop`",
            "score": "it has no likelihood, since noise hides the finest levels",
            "export": "its codec is not linear",
        }
    )
    advice = ("The model makes clean items, and noisy DATA is bound to differ from those.",)
    generation = NoisyGeneration

    def claims(self, data: Any, settings: Training) -> bool:
        return bool(settings.stated("noise_std", "noise_gain"))

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> NoisySet:
        return NoisySet(data, settings, device, init)

    def recipe(self, settings: Training) -> Recipe:
        if settings.objective not in (None, "edm"):
            raise InputError("Noisy data has a loss of its own: leave `objective` out.")
        if settings.head == "bounded":
            raise InputError("Noise blurs the ends of the data's range: choose another `head`.")
        return RECIPE

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return super().backbone(
            "unet-frames" if name == "auto" and layout.spatial else name, layout
        )

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        usual = super().batch_size(data, allowance)
        if not data.cropper.crop or allowance.device.type != "cpu":
            return usual
        size = max(8, CROPPED_BATCH // math.prod(data.codec.layout.spatial))
        return min(usual, 2 * size if allowance.seconds > 600 else size)

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        """With no item held out, nothing else stops a network from learning the noise by heart."""
        if budget.iterations or not data.cropper.crop or len(data.split.held_out):
            return budget
        passes = PHOTON_PASSES if data.codec.pedestal else PASSES
        enough = passes * data.values // (batch_size * data.codec.layout.size)
        return replace(budget, iterations=max(FEWEST_UPDATES, enough))

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        job = NoisyDenoise if model.config.network.get("attention", True) else FrameDenoise
        return job(model, data, settings, partial(self.find_noise, model, settings.noise_std))

    def find_noise(self, model: Model, stated: PerChannel, grids: np.ndarray) -> FoundNoise:
        learned, scale = model.codec.noise, np.array(model.codec.scale)
        if learned.gain:
            if is_stated(stated):
                raise InputError(
                    "This model has its camera's noise built in: leave `noise_std` out."
                )
            return FoundNoise(learned, np.array([model.codec.deviation]), scale)
        noise = learned
        if stated is not None:
            lags = learned.correlation
            noise = describe_coloured(grids, stated, lags) if lags else describe(grids, stated)
        return FoundNoise(noise, np.sqrt(noise.floor), np.sqrt(learned.floor) * scale)

    def restore(
        self, model: Model, observed: Any, operator: Operator, std: float, settings: Restoring
    ) -> np.ndarray:
        if model.codec.noise.gain:
            raise InputError(
                "A model of a camera's noise is not linear in the data: it only fills."
            )
        return super().restore(model, observed, operator, std, settings)

    def caveat(self, model: Model) -> str | None:
        if model.config.span[0] < model.codec.noise_level:
            return None
        return (
            "This model learned from noisy items alone. Structure above their noise is sampled; "
            "finer detail cannot be, so each sample is the mean over it, and is smoother than "
            "clean data. A few `clean` items in training would teach that detail."
        )
