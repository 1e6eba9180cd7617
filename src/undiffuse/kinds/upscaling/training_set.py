"""The training set of super-resolution: crops of photographs, each with a smaller copy."""

from dataclasses import asdict, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from undiffuse.core import Condition, Spectrum
from undiffuse.errors import InputError
from undiffuse.kinds.grids.training_set import GridSet, Picked
from undiffuse.kinds.photo.reading import require_pictures
from undiffuse.kinds.upscaling.codec import SHRINKING, UpscalingCodec, enlarge, shrink
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.augmentation import Augmentation, Mirror
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.recipes import Profile
from undiffuse.runtime.devices import send
from undiffuse.settings import Training

STEPS = 6  # Hand-set. Little is left open, and more calls or a second order add mostly grain.


class UpscalingSet(GridSet[UpscalingCodec]):
    """A training set of the detail that shrinking removes, given the enlarged copy.

    That copy is never dropped out, since the detail means nothing without it.
    """

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        super().__init__(data, settings, device, init)
        self.condition = ChannelCodec(
            **{field.name: getattr(self.codec, field.name) for field in fields(ChannelCodec)}
        )

    def fit(self, cropper: Cropper, settings: Training) -> tuple[UpscalingCodec, list[str]]:
        assert settings.upscale
        require_pictures(cropper.items, "`upscale`")
        plain = ChannelCodec.fit(cropper.items, self._examples, cropper.axis, True, self._held_out)
        x, factor = plain.encode(self._examples), settings.upscale
        detail = float((x - enlarge(shrink(x, factor), factor)).std())
        if not detail > 1e-6:
            raise InputError(f"{cropper.items.origin} has no detail that shrinking would lose.")
        plain = replace(plain, low=[0.0] * len(plain.low), high=[255.0] * len(plain.high))
        return UpscalingCodec(**asdict(plain), factor=factor, detail=detail), []

    def read_conditions(self, cropper: Cropper, settings: Training, init: Config | None) -> None:
        """Read nothing, as the conditions are made from the items."""

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        """Mirror the crops. Zooming in would blur them, and teach blur."""
        return None if wanted is False else Mirror()

    def _pairs(self, x: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the residuals and the enlarged copies. A quantile picks each filter."""
        factor = self.codec.factor
        small = torch.stack([shrink(x, factor, mode) for mode in SHRINKING])
        enlarged = enlarge(small[(quantiles * len(SHRINKING)).long(), torch.arange(len(x))], factor)
        return self.codec.to_residual(x, enlarged), enlarged

    def encoded_examples(self) -> Tensor:
        x = super().encoded_examples()
        return self._pairs(x, torch.arange(len(x)) / len(x))[0]

    @cached_property
    def profile(self) -> Profile:
        return Profile(Spectrum.fit(self.encoded_examples()), "ancestral", STEPS)

    def assemble(self, items: Tensor, picked: Picked) -> tuple[Tensor, Condition]:
        residual, enlarged = self._pairs(items, picked.uniform())
        return send(residual, self.device), Condition.of(grid=enlarged).to(self.device)
