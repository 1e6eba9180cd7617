"""Samples of arrays: from stated noise or items, of whole frames, as pictures and as films."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Draws
from undiffuse.errors import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.gif import write_film
from undiffuse.files.arrays.previews import picture, refuse_huge_picture
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.pairing import ENDING, files_of
from undiffuse.kinds.grids.editing import last_steps, read_originals
from undiffuse.kinds.grids.outputs import contents_of, stems_of
from undiffuse.kinds.grids.reading import array_like_items, learned_metadata
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation.generation import Generation, Start
from undiffuse.parts.generation.matching import matched
from undiffuse.parts.layout import Layout
from undiffuse.parts.samplers import Plan
from undiffuse.runtime.progress import Track
from undiffuse.sampling.tiling import Tiled
from undiffuse.settings import Sampling

MOST_FILM_FRAMES = 50
MOST_IN_A_SAMPLE = 2**24  # A frame is sampled whole, and each value lies in about eight tiles.


class GridGeneration(Generation[ChannelCodec]):
    """A model of crops samples frames of the size of its condition's grids."""

    most_previewed = 64

    def __init__(
        self, model: ModelParts[ChannelCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        settings = replace(settings, condition=matched(model, settings.condition))
        super().__init__(model, settings, always_labelled)

    @property
    def void(self) -> np.ndarray | None:
        """Where the samples have no values, if anywhere: (C, *spatial)."""
        return self.model.codec.void_in(self.layout.shape)

    def condition(self, rows: range, draws: Draws) -> Condition:
        condition = super().condition(rows, draws)
        if self.void is None or not self.model.crop:  # Otherwise the head knows it.
            return condition
        void = torch.tensor(self.void, device=self.model.device)
        return condition | Condition.of(gaps=void.expand(len(rows), *void.shape))

    @property
    def usual_size(self) -> tuple[int, ...]:
        """Of a sample, unless its condition or its original says otherwise."""
        return self.model.codec.layout.spatial

    @cached_property
    def layout(self) -> Layout:
        usual = self.model.codec.layout
        sizes = self.conditions.frame_sizes or []
        if self._originals and self.model.crop:
            cropper = Cropper(self._originals, self.model.codec.channel_axis, self.model.crop)
            sizes = [*sizes, *map(cropper.spatial, range(len(self._originals)))]
        first, *others = set(sizes or [self.usual_size])
        if others:
            raise InputError(
                "The grids of `condition` or `from_` differ in size: sample for one size at a time."
            )
        layout = Layout(usual.channels, first)
        if layout.size > MOST_IN_A_SAMPLE:
            raise InputError(
                f"A sample of the size of `condition` has {layout.size:,} values, and the limit is "
                f"{MOST_IN_A_SAMPLE:,}."
            )
        return layout

    @property
    def shaped_codec(self) -> ChannelCodec:
        """The model's, with the shape of these samples."""
        codec = self.model.codec
        shape = channels_back(np.empty((0, *self.layout.shape)), codec.channel_axis).shape[1:]
        return replace(codec, shape=shape)

    def whole(self, denoiser: Denoiser) -> Denoiser:
        if not self.model.crop or self.layout == self.model.codec.layout:
            return denoiser
        self.model.require_score("A frame larger than the crops")
        if self.settings.solver == "adaptive":
            raise InputError("A frame larger than the crops needs another `solver` than adaptive.")
        return Tiled(denoiser, self.model.codec.layout.spatial, self.model.batch_size())

    @property
    def usual_batch_size(self) -> int:
        return max(1, self.model.batch_size() * self.model.codec.layout.size // self.layout.size)

    def read_noise(self, noise: Any) -> np.ndarray:
        """Noise that is laid out as the samples, with its channels first."""
        array = array_like_items(self.shaped_codec, noise, "`noise`")
        return channels_first(array, self.model.codec.channel_axis)

    @cached_property
    def _noise(self) -> np.ndarray | None:
        if self.settings.noise is None:
            return None
        noise = self.read_noise(self.settings.noise)
        if (self.settings.n or 0) > len(noise):
            raise InputError(
                f"`n` asks for {self.settings.n} samples, but `noise` holds only {len(noise)}."
            )
        return noise

    @cached_property
    def _originals(self) -> Items | None:
        """The items to edit. Sample i is an edit of item i, and they cycle if they are fewer."""
        if self.settings.from_ is None:
            return None
        self.model.require_score("Editing")
        return read_originals(self.model, self.settings.from_)

    def _plan(self) -> Plan:
        plan = super()._plan()
        return last_steps(plan, self.settings.strength) if self._originals else plan

    def edited(self, rows: range) -> Tensor:
        """The encoded items of which the samples numbered `rows` are edits."""
        assert self._originals
        items = [self._originals.arrays[row % len(self._originals)] for row in rows]
        return self.model.codec.encode(np.stack(items)).to(self.model.device)

    def first(self, rows: range, noise: Tensor, condition: Condition) -> Tensor:
        if not self._originals:
            return super().first(rows, noise, condition)
        return self.plan.levels[0].mix(self.edited(rows), noise)

    @property
    def stated_count(self) -> int | None:
        if self._noise is not None:
            return self.settings.n or len(self._noise)
        edited = len(self._originals) if self._originals and not self.settings.n else 0
        return max(super().stated_count or 0, edited) * (self.settings.draws or 1) or None

    def start(self, rows: range) -> Start:
        start = super().start(rows)
        if self._noise is None:
            return start
        stated = torch.from_numpy(self._noise[rows].astype(np.float32))
        return start._replace(noise=stated.to(start.noise))

    def film(self) -> np.ndarray:
        """The samples from noise to data: (frames, N, ...)."""
        shown = set(np.linspace(0, len(self.plan.levels) - 1, MOST_FILM_FRAMES).round())
        films = []
        for rows in spans(self.count, self.batch_size):
            states = (state for step, state in enumerate(self.states(rows)) if step in shown)
            films.append([self.model.codec.decode(x / level.norm) for x, level in states])
        return np.concatenate(films, 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of all samples together."""
        draws = self.settings.draws
        counts = (self.count // draws, draws) if draws else (self.count,)
        return *counts, *self.shaped_codec.shape

    @property
    def inputs(self) -> Items | None:
        """The conditions, as the user gave them."""
        return self.conditions.items

    def described(self, learned: Metadata, given: Metadata | None, count: int) -> Metadata:
        """Describe the samples for a source of `count` conditions, whose times they take."""
        return learned.for_condition(given, count, self.shaped_codec.shape)

    def metadata(self) -> Metadata | None:
        """The training data's, with the times of any conditions that the samples go with."""
        learned, given, count = learned_metadata(self.model.config), self.inputs, self.shape[0]
        return learned and self.described(learned, given.metadata if given else None, count)

    def _named(self, contents: Contents) -> Contents:
        """Name the samples after the files of their conditions or originals, if there are any."""
        sources = filter(None, (self.inputs, self._originals))
        given = next((items for items in sources if items.lone or files_of(items)), None)
        if given is None or len(given) != self.shape[0]:
            return contents
        learned = learned_metadata(self.model.config)
        if not (given.files and learned):
            return replace(contents, stems=stems_of(given, self.settings.draws or 1))
        files = []
        for name, own in given.files:
            name = os.path.relpath(name, given.origin)
            name = name if own.ending == learned.ending else ENDING.sub(learned.ending, name)
            files.append((name, self.described(learned, own, own.arrangement.count)))
        return replace(contents, files=tuple(files))

    def samples(self) -> Any:
        samples, metadata = super().samples().reshape(self.shape), self.metadata()
        return metadata.wrap(samples, self.settings.draws) if metadata else samples

    def describe(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "dtype": self.model.codec.dtype}

    def write(self, path: Path, track: Track) -> None:
        contents = contents_of(self.model, self.shaped_codec, self.count)
        if path.suffix.lower() == ".gif":
            refuse_huge_picture(MOST_FILM_FRAMES * contents.values)
            write_film(path, self.film(), contents)
        else:
            batches, draws = track(self.batches(), self.count), self.settings.draws
            contents = replace(contents, metadata=self.metadata(), draws=draws, draw_axis=True)
            formats.write(path, replace(self._named(contents), batches=batches))

    def assist(self, path: Path) -> None:
        if path.suffix.lower() != ".gif":  # The first process makes a film alone.
            super().assist(path)

    def preview(self, path: Path, batch_size: int) -> None:
        count = max(1, min(batch_size // 2, self.most_previewed)) if self.layout.spatial else 1000
        samples = self.varied(n=count).array()
        picture(samples, contents_of(self.model, self.model.codec, count)).save(
            path.with_suffix(".png")
        )
