"""Enlarging small pictures of any size."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from undiffuse.core import Denoiser
from undiffuse.errors import InputError
from undiffuse.files.arrays import formats, images
from undiffuse.files.arrays.transparency import nearest_known
from undiffuse.files.items import Items
from undiffuse.files.photographs.full_size import Album, Picture, read_album
from undiffuse.kinds.grids.frames import MOST_IN_A_FRAME
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.upscaling.codec import UpscalingCodec, enlarge
from undiffuse.parts import ModelParts
from undiffuse.parts.generation.generation import Generation, require_finite
from undiffuse.runtime.progress import Track
from undiffuse.sampling.tiling import Tiled
from undiffuse.settings import Sampling

Model = ModelParts[UpscalingCodec]
BLOCK = 1024  # The side of the parts of a result that are sampled apart, which bounds the memory.
MARGIN = 8  # Small pixels around a part, which are sampled with it and dropped.


class Detailing(GridGeneration):
    """Samples whose `condition` has been interpolated to their size already."""

    model: Model

    def whole(self, denoiser: Denoiser) -> Denoiser:
        """Tiles keep step with the small pixels, as the crops in training did."""
        side, factor = self.model.codec.shape[0], self.model.codec.factor
        stride = max(1, 3 * side // (4 * factor)) * factor
        return Tiled(denoiser, side, 2 * self.model.batch_size(), stride)

    def decoded(self, rows: range) -> np.ndarray:
        enlarged = self.conditions(rows, self.layout.spatial).grid
        assert enlarged
        residual = self.model.codec.detail * require_finite(self.encoded(rows))
        return self.model.codec.decode(enlarged.values + residual)


def _visible_colours(picture: Picture) -> np.ndarray:
    """Replace the colours of wholly transparent pixels, which would bleed into their neighbours."""
    if picture.alpha is None or not picture.alpha.any():
        return picture.colours
    return picture.colours[nearest_known(picture.alpha == 0)]


class Enlargement(Generation[UpscalingCodec]):
    """Sample i is an enlargement of picture i of `condition`. They cycle if they are fewer.

    The model enlarges the colours, and any opacity is interpolated. A PNG of one result holds its
    picture's colour profile. Other outputs have no place for one, so they are converted to sRGB.
    """

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        super().__init__(model, replace(settings, condition=None))
        self.batch_size = 1
        source: Any = settings.condition
        if source is not None and not isinstance(source, Album):
            source = read_album(source, len(model.codec.shape) == 2, "`condition`")
            source.warn_of_changes()
        self._small: Album | None = source
        if self._small:
            values = max(each.colours.size for each in self._small.pictures) * model.codec.factor**2
            if values > MOST_IN_A_FRAME:
                raise InputError(
                    f"An enlargement would have {values:,} values, and the limit is "
                    f"{MOST_IN_A_FRAME:,}: `condition` is the small picture."
                )

    @property
    def small(self) -> Album:
        if self._small is None:
            raise InputError("This model enlarges pictures: give one, or a folder, as `condition`.")
        return self._small

    def varied(self, **changes: Any) -> Self:
        changes = {"condition": self._small} | changes
        return type(self)(self.model, replace(self.settings, **changes))

    @property
    def stated_count(self) -> int:
        return self.settings.n or len(self.small.pictures)

    def _part(self, small: np.ndarray, row: int, number: int) -> np.ndarray:
        """The enlargement of one part. One that is smaller than a crop is padded for it."""
        codec, (height, width) = self.model.codec, small.shape[:2]
        least = codec.shape[0] // codec.factor
        padding = [(0, max(0, least - side)) for side in (height, width)] + [(0, 0)]
        padded = np.pad(small, padding[: small.ndim], "symmetric")[None]
        enlarged = codec.decode(enlarge(codec.encode(padded), codec.factor))
        seed = self.settings.seed ^ number << 32
        settings = replace(self.settings, condition=Items(enlarged, "`condition`"), seed=seed)
        (result,) = Detailing(self.model, settings).decoded(range(row, row + 1))
        return result[: codec.factor * height, : codec.factor * width]

    def _picture(self, row: int) -> Picture:
        return self.small.pictures[row % len(self.small.pictures)]

    def decoded(self, rows: range) -> np.ndarray:
        """The enlarged colours, in the small picture's own colour space."""
        (row,) = rows
        small, factor = _visible_colours(self._picture(row)), self.model.codec.factor
        result, side = small.repeat(factor, 0).repeat(factor, 1), BLOCK // factor
        corners = itertools.product(*(range(0, length, side) for length in small.shape[:2]))
        for number, (top, left) in enumerate(corners):
            above, before = min(top, MARGIN), min(left, MARGIN)
            part = small[top - above : top + side + MARGIN, left - before : left + side + MARGIN]
            enlarged = self._part(part, row, number)[factor * above :, factor * before :]
            place = result[factor * top :, factor * left :]
            place[: factor * side, : factor * side] = enlarged[: factor * side, : factor * side]
        return result[None]

    def _results(self) -> Iterator[Picture]:
        """Each enlargement, with its picture's profile and opacity."""
        for row, (colours,) in enumerate(super().batches()):
            small, size = self._picture(row), (colours.shape[1], colours.shape[0])
            alpha = small.alpha
            if alpha is not None:
                alpha = np.asarray(Image.fromarray(alpha).resize(size, Image.Resampling.BICUBIC))
            yield Picture(colours, alpha, small.profile)

    @property
    def _transparent(self) -> bool:
        return any(picture.alpha is not None for picture in self.small.pictures[: self.count])

    def batches(self) -> Iterator[np.ndarray]:
        """The results in sRGB. If any is transparent, all have an alpha channel."""
        transparent = self._transparent
        for result in map(Picture.in_srgb, self._results()):
            yield (result.with_alpha() if transparent else result).values[None]

    def _require_one_size(self, mend: str) -> None:
        if not self.small.items().alike and self.count > 1:
            raise InputError(f"The pictures of `condition` differ in size: {mend}.")

    def array(self) -> np.ndarray:
        self._require_one_size("take them one at a time, from `stream`")
        return super().array()

    def describe(self) -> dict[str, Any]:
        first, factor = self._picture(0), self.model.codec.factor
        height, width, *channels = (first.with_alpha() if self._transparent else first).values.shape
        return {"shape": [self.count, factor * height, factor * width, *channels], "dtype": "uint8"}

    def _stems(self) -> list[str]:
        """Each result has its small picture's name, with a number if the pictures cycle."""
        names = self.small.items().stems()
        if self.count <= len(names):
            return names[: self.count]
        return [f"{names[row % len(names)]}-{row // len(names)}" for row in range(self.count)]

    def write(self, path: Path, track: Track) -> None:
        """Write one file, or a folder with a PNG for each result."""
        if chosen := formats.output_format(path):
            self._require_one_size(f"{path} must be a folder")
        shape, batches = tuple(self.describe()["shape"][1:]), self.batches()
        contents = replace(self.model.codec.contents([], self.count), stems=self._stems())
        if self._transparent:
            contents = replace(contents, alpha=True, channel_axis=3)
        if not chosen or (chosen is images.PNG and self.count == 1):
            profiles = {row: self._picture(row).profile for row in range(self.count)}
            contents = replace(contents, profiles=profiles)
            batches = (result.values[None] for result in self._results())
        formats.write(path, replace(contents, shape=shape, batches=track(batches, self.count)))
