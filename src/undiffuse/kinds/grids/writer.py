"""Handing samples of arrays to the user: with their metadata, in any array format, or as a film."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.gif import write_film
from undiffuse.files.arrays.previews import picture, refuse_huge_picture
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.pairing import ENDING, files_of
from undiffuse.kinds.grids.outputs import contents_of, stems_of
from undiffuse.kinds.grids.reading import learned_metadata
from undiffuse.parts import ChannelCodec
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation, Writer
from undiffuse.parts.generation.loop import states

MOST_FILM_FRAMES = 50


def film(generation: Generation) -> np.ndarray:
    """Return the samples at up to 50 levels from noise to data: (frames, N, ...)."""
    generation.settings.refuse(["reward"], "swaps particles on the way, so they make no film")
    plan, decode = generation.plan, generation.model.codec.decode
    shown = set(np.linspace(0, len(plan.levels) - 1, MOST_FILM_FRAMES).round())
    films = []
    for rows in spans(generation.count, generation.batch_size):
        steps = enumerate(states(plan, generation.start(rows)))
        films.append([decode(x / level.norm) for step, (x, level) in steps if step in shown])
    return np.concatenate(films, 1)


def save_preview(generation: Generation[ChannelCodec], count: int, path: Path) -> None:
    """Draw `count` samples, and save them side by side at `path` plus .png."""
    model, samples = generation.model, generation.with_settings(n=count).array()
    picture(samples, contents_of(model, model.codec, count)).save(path.with_suffix(".png"))


class ArrayWriter(Writer):
    """Gives samples the training data's metadata, and the times and file names of their inputs.

    Args:
        generation: The generation that draws the samples.
        codec: The model's codec, with the shape of these samples.
        conditions: The conditions, as the user gave them.
        originals: The items of which the samples are edits.
        positions: For samples on a finer grid than their conditions, the fractional index of each
            cell in that grid, along each axis. The samples' coordinates are then interpolated.
    """

    frames: Callable[[], np.ndarray] | None

    def __init__(
        self,
        generation: Generation[ChannelCodec],
        codec: ChannelCodec,
        conditions: Items | None,
        originals: Items | None = None,
        positions: Sequence[np.ndarray] | None = None,
    ) -> None:
        count, draws = generation.count, generation.settings.draws
        super().__init__(generation.batches(), count, codec.shape, codec.dtype, draws)
        self.frames = partial(film, generation)
        self._contents = contents_of(generation.model, codec, count)
        self._learned = learned_metadata(generation.model.config)
        self._conditions, self._originals, self._positions = conditions, originals, positions

    def _metadata(self) -> Metadata | None:
        """Return the training data's metadata, with the times of the samples' conditions."""
        given = self._conditions.metadata if self._conditions else None
        return self._learned and self._metadata_for(given, self.shape[0])

    def _metadata_for(self, given: Metadata | None, count: int) -> Metadata:
        """Describe the samples for `count` conditions whose own metadata is `given`."""
        assert self._learned
        return self._learned.for_condition(given, count, self.item_shape, self._positions)

    def _with_names(self, contents: Contents) -> Contents:
        """Name the samples after the files of their conditions or originals, if there are any."""
        sources = filter(None, (self._conditions, self._originals))
        given = next((items for items in sources if items.lone or files_of(items)), None)
        if given is None or len(given) != self.shape[0]:
            return contents
        if not (given.files and self._learned):
            return replace(contents, stems=stems_of(given, self.draws or 1))
        files, ending = [], self._learned.ending
        for name, own in given.files:
            name = os.path.relpath(name, given.origin)
            name = name if own.ending == ending else ENDING.sub(ending, name)
            files.append((name, self._metadata_for(own, own.arrangement.count)))
        return replace(contents, files=tuple(files))

    def join(self, parts: Iterator[np.ndarray]) -> Any:
        samples, metadata = super().join(parts), self._metadata()
        return metadata.wrap(samples, self.draws) if metadata else samples

    def write(self, path: Path) -> None:
        contents = self._contents
        if path.suffix.lower() != ".gif":
            contents = replace(
                contents, metadata=self._metadata(), draws=self.draws, draw_axis=True
            )
            formats.write(path, replace(self._with_names(contents), batches=self.batches))
        elif self.frames:
            refuse_huge_picture(MOST_FILM_FRAMES * contents.values)
            write_film(path, self.frames(), contents)
        else:
            raise InputError(f"This model makes no film of its samples: {path} must not be a .gif.")
