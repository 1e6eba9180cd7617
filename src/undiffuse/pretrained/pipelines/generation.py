"""Samples of a published checkpoint: for prompts or classes, and at any size."""

import warnings
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from undiffuse.core import Condition, Denoiser, Draws, Level
from undiffuse.errors import InputError, closest
from undiffuse.files.items import Items
from undiffuse.files.photographs.full_size import read_whole
from undiffuse.kinds.latent.generation import LatentGeneration
from undiffuse.parts import ModelParts
from undiffuse.parts.generation.guidance import guided, unguided
from undiffuse.pretrained.families.base import Family, Size
from undiffuse.pretrained.lora.loading import find_loras
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.pretrained.pipelines.head import PipelineHead
from undiffuse.pretrained.pipelines.levels import CheckpointSampler, published_levels
from undiffuse.pretrained.pipelines.sizes import stated_size, working_size
from undiffuse.settings import Sampling

Model = ModelParts[PipelineCodec]
AT_ONCE = {"cpu": 2**18}  # The pixels in a batch, by device. Both figures are hand-set.
ELSEWHERE = 2**20


def class_number(family: Family, label: str | int | None) -> str | int | None:
    """Return a class's number, given that number or one of its names in any case."""
    if label is None or not (classes := family.classes):
        return label
    numbers: dict[str, list[int]] = {str(number): [number] for number in range(len(classes))}
    for number, names in enumerate(classes):
        for name in {name.lower() for name in names} - {str(number)}:
            numbers.setdefault(name, []).append(number)
    found = numbers.get(wanted := str(label).strip().lower(), [])
    if len(found) > 1:
        raise InputError(f"Several classes are named {label!r}: give `label` as one of {found}.")
    if not found:
        meant = None if wanted.isdigit() else closest(wanted, numbers)
        raise InputError(
            f"Unknown `label` {label!r}: give a class's name, or its number from 0 to "
            f"{len(classes) - 1}." + (f" Did you mean {meant!r}?" if meant else "")
        )
    return found[0]


def _size(model: Model, stated: Any, originals: Items | None) -> Size:
    family = model.codec.family
    if stated is not None:
        return stated_size(family, stated)
    if originals:
        first, *others = {working_size(family, *picture.shape[:2]) for picture in originals.arrays}
        if others:
            raise InputError(
                "The pictures of `from_` differ in shape: edit one at a time, or give a `size` to "
                "cut them to."
            )
        return first
    return model.codec.shape[0], model.codec.shape[1]


def _view(model: Model, family: Family, size: Size) -> Model:
    """Return the model at one call's size and precision. It shares all weights."""
    codec = model.codec.at(family, size)

    def levels(steps: int) -> list[Level]:
        return published_levels(
            family, model.schedule, family.timestep_arguments(steps, codec.latents[1:])
        )

    fields: dict[str, Any] = vars(model.config.sampler) | {"levels": levels}
    sampler = CheckpointSampler(**fields)
    config = replace(model.config, codec=codec, sampler=sampler)
    assert isinstance(model.denoiser, PipelineHead)
    head = PipelineHead(config, model.denoiser.prior, model.denoiser.adapter)
    return ModelParts(config, head, model.attachments)


def _for_call(model: Model, settings: Sampling) -> Family:
    """Return the model's family, with the device, the precision and the LoRAs of a call.

    A preview in training has no prompt, and is drawn by the networks that are loaded for that.
    """
    family = model.codec.family
    if family.encoded and not settings.stated("prompt", "negative_prompt", "lora", "precision"):
        return family
    if settings.loras and not family.encoders:
        raise InputError(f"diffusers has no LoRAs for a {family.name}: leave `lora` out.")
    if settings.loras:
        family.checkpoint.refuse_change("lora")
    if settings.precision not in (None, "auto"):
        family.checkpoint.refuse_change("precision")
    loras = find_loras(settings.loras)
    return replace(family.whole(), device=model.device, precision=settings.precision, loras=loras)


class PipelineGeneration(LatentGeneration):
    """Samples of a published pipeline. Sample i gets prompt i, and prompts cycle if too few.

    Attributes:
        family: The pipeline's networks, at this call's precision and distilled guidance.
    """

    model: Model

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        settings.refuse(["guide"], "is not for a pipeline, which has its own `guidance`")
        family = _for_call(model, settings)
        if not family.encoders and settings.stated("prompt", "negative_prompt"):
            raise InputError(f"A {family.name} is told no text: leave the prompts out.")
        usual = model.config.sampler.usual_guidance
        weight = usual if settings.guidance is None else settings.guidance
        self.family, weight = family.guided(weight, settings.negative_prompt)
        if settings.negative_prompt and weight == 1:
            warnings.warn("`negative_prompt` does nothing without `guidance`.", stacklevel=2)
        source: Any = settings.from_
        source = None if source is None else read_whole(source, False, "`from_`")
        size, label = _size(model, settings.size, source), class_number(family, settings.label)
        settings = replace(settings, size=None, label=label, from_=source)
        super().__init__(_view(model, self.family, size), settings)
        self.settings = replace(settings, size=size)
        if settings.noise is None:
            self.default_count = max(1, self.default_count or 0, len(settings.prompts))
        pixels = AT_ONCE.get(model.device.type, ELSEWHERE)
        self.default_batch_size = max(1, pixels // (size[0] * size[1]))
        self.guided, self.guidance = self._with_guidance(weight, size)
        self._text = lru_cache(2 * self.batch_size)(self.family.embedding)

    def read_prompts(self) -> None:
        """Leave the prompts to `prompts`, which reads them with the checkpoint's own tokeniser."""

    def _with_guidance(self, weight: float, size: Size) -> tuple[Denoiser, dict[str, Any]]:
        """Return the denoiser guided away from the negative prompt, and a description of that."""
        family, settings = self.family, replace(self.settings, guidance=weight)
        if weight != 1 and not (family.encoders or family.classes):
            raise InputError("This model is told nothing, so it has no `guidance`.")
        plain, negative = unguided(self.model, settings), self.settings.negative_prompt
        denoiser, description = guided(
            self.model, plain, settings, negative=lambda: family.negative(negative)
        )
        resized = {} if size == family.size else {"size": [*size]}
        loras = [f"{lora.path}:{lora.scale}" for lora in family.loras]
        changes = family.distilled_guidance | resized | ({"lora": loras} if loras else {})
        return denoiser, description | changes

    @cached_property
    def prompts(self) -> list[str]:
        """The call's prompts, whose lengths are checked before any network is loaded."""
        if not (prompts := self.settings.prompts):
            if self.family.encoded:
                return [*self.family.encoded][:1]
            raise InputError("This model is told a text: give `prompt`, or to calibrate `prompts`.")
        for prompt in dict.fromkeys(prompts):
            self.family.check_length(prompt, "A prompt" if prompts[1:] else "`prompt`")
        self.family.check_length(self.settings.negative_prompt or "", "`negative_prompt`")
        return prompts

    def condition(self, rows: range, draws: Draws) -> Condition:
        if not self.family.encoders:
            return self.conditions.drawn_labels(draws.uniform())
        return Condition.join([self._text(self.prompts[row % len(self.prompts)]) for row in rows])
