"""Samples of arrays: from stated noise, as edits of stated items, and larger than the crops."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from undiffuse.core import Condition, Denoiser, Draws
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.kinds.grids.editing import last_steps, read_originals
from undiffuse.kinds.grids.reading import array_like_items
from undiffuse.kinds.grids.writer import ArrayWriter, save_preview
from undiffuse.parts import ChannelCodec, Layout, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Generation, Start, Teaching, Writer
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.parts.samplers import Plan
from undiffuse.sampling.tiling import Tiled
from undiffuse.settings import Sampling

MOST_IN_A_SAMPLE = 2**24  # A frame is sampled whole, and each value lies in about eight tiles.
PREVIEWED_GRIDS, PREVIEWED_VECTORS = 64, 1000


class GridGeneration(Generation[ChannelCodec]):
    """Samples of arrays. A model of crops samples at the size of its conditions or originals.

    Args:
        size: The spatial size of a sample that has neither. By default it is the model's own.

    Attributes:
        originals: The items to edit. Sample i is an edit of item i, and they cycle if too few.
        void: True where no sample has a value, (C, *spatial), if there are such places.
    """

    def __init__(
        self,
        model: ModelParts[ChannelCodec],
        settings: Sampling,
        always_labelled: bool = False,
        size: tuple[int, ...] | None = None,
    ) -> None:
        settings = replace(settings, condition=matched_condition(model, settings.condition))
        super().__init__(model, settings, always_labelled)
        codec = model.codec
        self.originals: Items | None = None
        if settings.from_ is not None:
            model.require_score("Editing")
            self.originals = read_originals(model, settings.from_)
            self.default_count = max(self.default_count or 0, len(self.originals))
        self.layout = self._frame_layout(size or codec.layout.spatial)
        self.default_batch_size = max(1, model.batch_size() * codec.layout.size // self.layout.size)
        self.void = codec.void_in(self.layout.shape)
        self.teaching = Teaching(can_use_data=not (codec.noise_level or codec.incomplete))
        self._noise = None if settings.noise is None else self.read_noise(settings.noise)
        if self._noise is not None:
            self.default_count = held = len(self._noise)
            if (settings.n or 0) > held:
                raise InputError(
                    f"`n` asks for {settings.n} samples, but `noise` holds only {held}."
                )

    def _frame_layout(self, default: tuple[int, ...]) -> Layout:
        """Return the layout of samples, at the one size of their conditions and originals."""
        model, sizes = self.model, self.conditions.frame_sizes or []
        if self.originals and model.crop:
            cropper = Cropper(self.originals, model.codec.channel_axis, model.crop)
            sizes = [*sizes, *map(cropper.spatial, range(len(self.originals)))]
        first, *others = set(sizes or [default])
        if others:
            raise InputError(
                "The grids of `condition` or `from_` differ in size: sample for one size at a time."
            )
        layout = Layout(model.codec.layout.channels, first)
        if layout.size > MOST_IN_A_SAMPLE and model.crop:
            raise InputError(
                f"A sample of the size of `condition` has {layout.size:,} values, and the limit is "
                f"{MOST_IN_A_SAMPLE:,}."
            )
        return layout

    def codec_at(self, spatial: tuple[int, ...]) -> ChannelCodec:
        """Return the model's codec, with the shape of samples whose encoded size is `spatial`."""
        codec = self.model.codec
        if spatial == codec.layout.spatial:
            return codec
        empty = np.empty((0, codec.layout.channels, *spatial))
        return replace(codec, shape=channels_back(empty, codec.channel_axis).shape[1:])

    def read_noise(self, noise: Any) -> np.ndarray:
        """Check the user's noise, which is laid out as the samples, and put its channels first."""
        codec = self.codec_at(self.layout.spatial)
        return channels_first(array_like_items(codec, noise, "`noise`"), codec.channel_axis)

    def in_tiles(self, denoiser: Denoiser) -> Denoiser:
        """Return a denoiser of whole samples, which works in tiles if they exceed the crops."""
        if not self.model.crop or self.layout == self.model.codec.layout:
            return denoiser
        self.model.require_score("A frame larger than the crops")
        if self.settings.has_adaptive_solver:
            raise InputError("A frame larger than the crops needs another `solver` than adaptive.")
        return Tiled(denoiser, self.model.codec.layout.spatial, self.model.batch_size())

    def make_plan(self, denoiser: Denoiser) -> Plan:
        plan = super().make_plan(self.in_tiles(denoiser))
        return last_steps(plan, self.settings.strength) if self.originals else plan

    def condition(self, rows: range, draws: Draws) -> Condition:
        condition = super().condition(rows, draws)
        if self.void is None or not self.model.crop:  # Without crops, the head knows the void.
            return condition
        void = torch.tensor(self.void, device=self.model.device)
        return condition | Condition.of(gaps=void.expand(len(rows), *void.shape))

    def start(self, rows: range) -> Start:
        start = super().start(rows)
        if self._noise is not None:
            stated = torch.from_numpy(self._noise[rows].astype(np.float32))
            start = start._replace(noise=stated.to(start.noise))
        if self.originals:
            items = np.stack([self.originals.arrays[row % len(self.originals)] for row in rows])
            start = start._replace(originals=self.model.codec.encode(items).to(self.model.device))
        return start

    def writer(self) -> Writer:
        codec = self.codec_at(self.layout.spatial)
        return ArrayWriter(self, codec, self.conditions.items, self.originals)

    def preview(self, path: Path, batch_size: int) -> None:
        grids = max(1, min(batch_size // 2, PREVIEWED_GRIDS))
        save_preview(self, grids if self.layout.spatial else PREVIEWED_VECTORS, path)
