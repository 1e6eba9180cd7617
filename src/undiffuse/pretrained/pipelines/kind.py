"""The kind of published latent checkpoints."""

from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import nn

from undiffuse.core import Spectrum
from undiffuse.errors import InputError
from undiffuse.kinds import Kind, TrainingSet
from undiffuse.kinds.latent import KIND as LATENT
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Generation
from undiffuse.pretrained.configs import HEADS
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.pretrained.pipelines.filling import PipelineFill
from undiffuse.pretrained.pipelines.generation import PipelineGeneration
from undiffuse.pretrained.pipelines.head import PipelineHead
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.settings import Filling, Reading, Training

FROZEN = "A pipeline's weights are only run here: it can sample, fill and be calibrated"


def _head(config: Config, network: nn.Module, prior: Spectrum, adapt: Adapt) -> PipelineHead:
    return PipelineHead(config, Spectrum(std=config.network["prior_std"]))


class PipelineKind(Kind):
    name, subject, codec = "pipeline", "a published latent pipeline", PipelineCodec
    accepts = frozenset(
        {"prompt", "negative_prompt", "prompts", "noise", "from_"}
        | {"guidance", "precision", "uncertainty"}
    )
    generation, ending, hints = PipelineGeneration, ".png", LATENT.hints
    heads = MappingProxyType(dict.fromkeys([*HEADS.values(), "velocity"], HeadBuilder(_head)))

    def claims(self, data: Any, settings: Training) -> bool:
        return False

    def check_trainable(self) -> None:
        raise InputError(f"{FROZEN}, but not be trained or distilled.")

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> TrainingSet:
        raise InputError(f"{FROZEN}.")

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        raise InputError(f"{FROZEN}, but not be compared with data.")

    def load(self, model: ModelParts) -> None:
        model.codec.family.on(model.device).pipeline  # noqa: B018

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> PipelineFill:
        return PipelineFill(model, data, settings)

    def film(self, generation: Generation) -> np.ndarray:
        return LATENT.film(generation)
