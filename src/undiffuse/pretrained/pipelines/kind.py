"""The kind of published latent pipelines: their abilities and their refusals."""

from types import MappingProxyType
from typing import Any

import numpy as np
from torch import nn

from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Prior, Spectrum
from undiffuse.errors import InputError
from undiffuse.kinds import Kind
from undiffuse.kinds.latent import KIND as LATENT
from undiffuse.kinds.plan import Plan
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Writer
from undiffuse.pretrained.configs import HEADS
from undiffuse.pretrained.lora.adapter import Adapter
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.pretrained.pipelines.filling import PipelineFill
from undiffuse.pretrained.pipelines.generation import PipelineGeneration
from undiffuse.pretrained.pipelines.head import PipelineHead
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.settings import Filling, Reading, Training

FROZEN = "its weights are only run here: to sample, fill, calibrate a solver and train a `lora`"
ADAPTED = "it is too large to train whole, so add a rank such as `lora=16`"


def _head(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> PipelineHead:
    adapter = network if isinstance(network, Adapter) else None
    return PipelineHead(config, Spectrum(std=config.network["prior_std"]), adapter)


class PipelineKind(Kind):
    """The kind of published latent pipelines, such as Stable Diffusion, and of their LoRAs."""

    name, subject, codec = "pipeline", "a published latent pipeline", PipelineCodec
    accepts = frozenset(
        {"prompt", "negative_prompt", "prompts", "noise", "from_"}
        | {"guidance", "precision", "uncertainty", "wrap", "reward"}
        | {"lora", "captions", "size", "weighting"}
    )
    abilities = frozenset({"guidance", "calibrate", "fill", "frames"})
    hints = MappingProxyType(
        {**LATENT.hints}
        | dict.fromkeys(["distill", "evaluate", "verify"], FROZEN)
        | {"train": ADAPTED}
    )
    generation, ending = PipelineGeneration, ".png"
    heads = MappingProxyType(dict.fromkeys([*HEADS.values(), "velocity"], HeadBuilder(_head)))

    def claims(self, data: Any, settings: Training) -> bool:
        return False

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        raise InputError(f"This model is a published pipeline: {ADAPTED}.")

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        raise InputError(f"This model is a published pipeline: {FROZEN}.")

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> PipelineFill:
        return PipelineFill(model, data, settings)

    def frames(self, writer: Writer) -> np.ndarray:
        return LATENT.frames(writer)
