"""The plan that trains a LoRA for a published text-to-image pipeline."""

import math
from dataclasses import replace
from typing import Any

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.kinds import Plan, Split
from undiffuse.parts import ModelParts
from undiffuse.pretrained.families.base import Family, Size
from undiffuse.pretrained.lora.adapter import layers_of
from undiffuse.pretrained.lora.recipe import Adapting
from undiffuse.pretrained.pipelines.buckets import buckets, read_in_buckets
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.pretrained.pipelines.generation import AT_ONCE, ELSEWHERE
from undiffuse.pretrained.pipelines.sizes import stated_size
from undiffuse.pretrained.pipelines.training_set import PipelineSet
from undiffuse.runtime.processes import team
from undiffuse.settings import Training

# The projections of attention, for the image's tokens and for the text's, as is usual.
ADAPTED = (
    "to_q",
    "to_k",
    "to_v",
    "to_out.0",
    "add_q_proj",
    "add_k_proj",
    "add_v_proj",
    "to_add_out",
)
RATE, LARGEST_BATCH = 3e-4, 8  # Hand-set.
# With nothing held out, the loss is only shown, and is not worth many calls of so large a network.
VALIDATION_BATCHES = 1


def _shift(family: Family, latents: Size) -> float:
    """Return the amount by which a flow's scheduler raises log(sigma / alpha), or else 0."""
    config = family.scheduler().config
    if config.get("use_dynamic_shifting"):
        return float(family.timestep_arguments(1, latents)["mu"])
    return math.log(config.get("shift", 1))


def plan(
    data: Any, settings: Training, allowance: Allowance, init: ModelParts[PipelineCodec]
) -> Plan:
    """Plan a LoRA for the pipeline of `init`, or more training of the LoRA that `init` is.

    By default no image is held out, as a LoRA often has a handful, and is to learn them closely.
    """
    config, device = init.config, allowance.device
    if not init.codec.family.encoders:
        raise InputError(f"A {init.codec.family.name} is told no text, and has no LoRAs.")
    init.codec.family.checkpoint.refuse_change("lora")
    precision = str(allowance.precision).removeprefix("torch.")
    # It gets networks of its own, so that `init` stays as it is.
    family = replace(replace(init.codec).family, device=device, precision=precision)
    family, _ = family.guided(1.0, None)
    size = stated_size(family, settings.size or init.codec.shape[:2])
    codec = init.codec.at(family, size)

    levels = "log-normal" if family.flow else "uniform"
    recipe = Adapting.of(config, levels, _shift(family, codec.latents[1:]), settings)
    network, part = config.network, family.denoiser_part
    if is_new := "rank" not in network:
        layers = layers_of(family.checkpoint.skeleton(part), ADAPTED)
        network = network | {"part": part, "rank": settings.lora, "layers": layers}

    items = read_in_buckets(data, buckets(family, size), settings, allowance.track)
    split = Split.of(items, replace(settings, holdout=settings.holdout or 0), None)
    images = PipelineSet(items, split, codec, settings.seed, allowance.track)
    at_once = min(LARGEST_BATCH, AT_ONCE.get(device.type, ELSEWHERE) // (size[0] * size[1]))
    return Plan(
        images,
        replace(config, codec=images.codec, network=network, calibrations=[], origin=split.origin),
        recipe,
        settings.batch_size or max(1, at_once) * team.size * settings.accumulate,
        finish=lambda model: model.codec.at(
            replace(init.codec.family, checkpoint=family.checkpoint), size
        ),
        from_init=not is_new,
        learning_rate=RATE,
        validation_batches=None if settings.holdout else VALIDATION_BATCHES,
    )
