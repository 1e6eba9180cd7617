"""Handing enlarged images to the user, with their opacity, colour profiles and file names."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from undiffuse.errors import InputError
from undiffuse.files.arrays import formats, images
from undiffuse.files.photographs.full_size import Album, Picture
from undiffuse.kinds.upscaling.codec import UpscalingCodec
from undiffuse.parts.generation import Writer


class EnlargementWriter(Writer):
    """Gives each enlargement the interpolated opacity and the name of its small image.

    A PNG of one result keeps its image's colour profile. Other outputs have no place for one, so
    they are converted to sRGB.

    Args:
        batches: The enlarged colours, one image in each batch.
        count: How many there are.
        small: The images that were enlarged. They cycle if they are fewer than `count`.
    """

    def __init__(
        self, batches: Iterable[np.ndarray], count: int, small: Album, codec: UpscalingCodec
    ) -> None:
        self._small, self._codec, first = small, codec, small.pictures[0]
        self._transparent = any(picture.alpha is not None for picture in small.pictures[:count])
        height, width, *channels = (first.with_alpha() if self._transparent else first).values.shape
        shape = (codec.factor * height, codec.factor * width, *channels)
        super().__init__(batches, count, shape, "uint8")

    def _source(self, row: int) -> Picture:
        return self._small.pictures[row % len(self._small.pictures)]

    def _results(self) -> Iterator[Picture]:
        """Yield each enlargement, with its small image's profile and opacity."""
        for row, (colours,) in enumerate(self.batches):
            small, size = self._source(row), (colours.shape[1], colours.shape[0])
            alpha = small.alpha
            if alpha is not None:
                alpha = np.asarray(Image.fromarray(alpha).resize(size, Image.Resampling.BICUBIC))
            yield Picture(colours, alpha, small.profile)

    def _require_one_size(self, remedy: str) -> None:
        if not self._small.items().alike and self.count > 1:
            raise InputError(f"The pictures of `condition` differ in size: {remedy}.")

    def _stems(self) -> list[str]:
        """Return each result's name: its small image's, with a number if the images cycle."""
        names = self._small.items().stems()
        if self.count <= len(names):
            return names[: self.count]
        return [f"{names[row % len(names)]}-{row // len(names)}" for row in range(self.count)]

    def stream(self) -> Iterator[np.ndarray]:
        """Yield the results in sRGB. If any is transparent, all have an alpha channel."""
        for result in map(Picture.in_srgb, self._results()):
            yield (result.with_alpha() if self._transparent else result).values[None]

    def join(self, parts: Iterator[np.ndarray]) -> Any:
        self._require_one_size("take them one at a time, from `stream`")
        return super().join(parts)

    def write(self, path: Path) -> None:
        """Write one file, or a folder with a PNG for each result."""
        if chosen := formats.output_format(path):
            self._require_one_size(f"{path} must be a folder")
        contents = self._codec.contents(self.stream(), self.count)
        contents = replace(contents, shape=self.item_shape, stems=self._stems())
        if self._transparent:
            contents = replace(contents, alpha=True, channel_axis=3)
        if not chosen or (chosen is images.PNG and self.count == 1):
            profiles = {row: self._source(row).profile for row in range(self.count)}
            batches = (result.values[None] for result in self._results())
            contents = replace(contents, profiles=profiles, batches=batches)
        formats.write(path, contents)
