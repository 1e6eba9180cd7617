"""Samples of photographs, for prompts, and each with a representation that is drawn for it."""

import warnings
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws, Part
from undiffuse.errors import InputError
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.photo import captions, representations, sentences
from undiffuse.kinds.photo.features import PerceptualFeatures
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.generation import Start, Teaching
from undiffuse.runtime.devices import pick_precision
from undiffuse.settings import Sampling

CANDIDATES = 128  # Hand-set. An edit takes the representation that best suits its image.
# Hand-set: the guidance with a negative prompt. That prompt's prediction is a sharp image, and the
# usual guidance would subtract enough of it to distort the sample.
NEGATIVE_GUIDANCE = 1.5
PRIORS = {representations.NAME: representations.Prior, captions.NAME: captions.CaptionPrior}


class PhotoGeneration(GridGeneration):
    """Samples of photographs. A model with a perceptual loss draws a representation for each.

    For a model of captions, sample i gets prompt i, and prompts cycle if they are too few.
    """

    def __init__(
        self, model: ModelParts[ChannelCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        super().__init__(model, settings, always_labelled)
        self.default_batch_size *= 4  # The network's fine stages are narrow, so more images fit.
        self._prior: representations.Prior | captions.CaptionPrior | None = None
        for name in PRIORS.keys() & model.attachments.keys():
            tensors = model.attachments[name]
            moved = {key: tensor.to(model.device) for key, tensor in tensors.items()}
            self._prior = PRIORS[name](**moved)
            self.teaching = Teaching(
                can_use_data=self.teaching.can_use_data,
                draw_condition=self._prior.draw,
                student_attachments={name: tensors},
                load_features=self._load_features if tensors["centres"].numel() else None,
            )
        self.read_prompts()

    def read_prompts(self) -> None:
        """Check that the model takes the call's prompts, and count them."""
        settings = self.settings
        if captions.NAME not in self.model.attachments:
            settings.refuse(["prompt", "negative_prompt"], "needs a model trained on captions")
        if not self.model.config.sampler.has_score:
            settings.refuse(
                ["negative_prompt"], "is part of guidance, which a student has built in"
            )
        if settings.prompts and settings.noise is None:
            self.default_count = max(self.default_count or 0, len(settings.prompts))
        if settings.negative_prompt:
            settings.refuse(["guide"], "takes the place of `negative_prompt`: give one of them")
            self.negative = self._negative_condition
            if settings.guidance is None:
                self.settings = replace(settings, guidance=NEGATIVE_GUIDANCE)
            if not self.guidance:
                warnings.warn("`negative_prompt` does nothing without `guidance`.", stacklevel=2)

    def _embedded(self, prompts: list[str], name: str) -> Tensor:
        embeddings, cut = sentences.embed(prompts)
        if cut:
            raise InputError(
                f"{name} is too long: {cut[0][:40]!r}... has more than the "
                f"{sentences.MOST_TOKENS} tokens that this model reads. Shorten it."
            )
        return embeddings.to(self.model.device)

    @cached_property
    def _prompts(self) -> Tensor:
        return self._embedded(self.settings.prompts, "`prompt`")

    def _negative_condition(self) -> Condition:
        """Return the negative prompt's text, with its typical representation."""
        assert self._prior and self.settings.negative_prompt
        text = captions.as_text(
            self._embedded([self.settings.negative_prompt], "`negative_prompt`")
        )
        noise = torch.zeros(1, *self.layout.shape, device=self.model.device)
        return self._prior.draw(self.conditions(range(1)) | text, noise)

    def condition(self, rows: range, draws: Draws) -> Condition:
        """Add each sample's prompt. A label that was not stated is then left to the prompt."""
        condition = super().condition(rows, draws)
        if not self.settings.prompts:
            return condition
        if condition.label and self.conditions.label is None:
            condition |= Condition(label=Part.whole(condition.label.values, given=False))
        return condition | captions.as_text(self._prompts[[r % len(self._prompts) for r in rows]])

    def _load_features(self) -> PerceptualFeatures:
        precision = pick_precision(self.settings.precision or "auto", self.model.device)
        return PerceptualFeatures(self.model.codec, precision).to(self.model.device)

    @torch.no_grad()
    def _best_for_editing(self, rows: range, start: Start) -> Condition:
        """Draw several conditions, and pick the one with which each original is best denoised.

        Any other would pull the edit towards an unrelated photograph.
        """
        clean, noise, level = start.originals, start.noise, self.plan.levels[0]
        assert clean is not None and self._prior
        draws, conditions, errors = self.draws(rows, 11), [], []
        for _ in range(CANDIDATES):
            conditions.append(self._prior.draw(self.condition(rows, draws), draws.normal(noise)))
            estimate = self.model.denoiser(level.mix(clean, noise), level, conditions[-1]).clean
            errors.append((estimate - clean).square().flatten(1).mean(1))
        best = torch.stack(errors).argmin(0)
        return Condition.join(conditions)[best * len(rows) + torch.arange(len(rows)).to(best)]

    def start(self, rows: range) -> Start:
        """Add a representation to the start's condition.

        Unguided from stated noise, a diffusion model gets none, so that sampling inverts `encode`.
        """
        start, stated = super().start(rows), self.settings.noise is not None
        plain = stated and not (self.guidance or self.settings.prompts)
        if not self._prior or (plain and self.model.config.sampler.has_score):
            return start
        if self.originals and self.plan.solvers:
            return start._replace(condition=self._best_for_editing(rows, start))
        return start._replace(condition=self._prior.draw(start.condition, start.noise))
