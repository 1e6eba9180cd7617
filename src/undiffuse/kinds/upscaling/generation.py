"""Super-resolution of images of any size."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from undiffuse.core import Denoiser
from undiffuse.errors import InputError
from undiffuse.files.arrays.transparency import nearest_known
from undiffuse.files.items import Items
from undiffuse.files.photographs.full_size import Album, Picture, read_album
from undiffuse.kinds.grids.frames import MOST_IN_A_FRAME
from undiffuse.kinds.grids.residuals import ResidualGeneration
from undiffuse.kinds.upscaling.codec import UpscalingCodec, enlarge
from undiffuse.kinds.upscaling.writer import EnlargementWriter
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Generation, Writer
from undiffuse.sampling.tiling import Tiled
from undiffuse.settings import Sampling

Model = ModelParts[UpscalingCodec]
BLOCK = 1024  # The side of the parts of a result that are sampled apart, which bounds the memory.
MARGIN = 8  # Small pixels around a part, which are sampled with it and dropped.


class DetailGeneration(ResidualGeneration):
    """Enlarged images, for a `condition` that has been interpolated to their size already."""

    model: Model

    def in_tiles(self, denoiser: Denoiser) -> Denoiser:
        """Use tiles that keep step with the small image's pixels, as the crops in training did."""
        side, factor = self.model.codec.shape[0], self.model.codec.factor
        stride = max(1, 3 * side // (4 * factor)) * factor
        return Tiled(denoiser, side, 2 * self.model.batch_size(), stride)


def _visible_colours(picture: Picture) -> np.ndarray:
    """Replace the colours of wholly transparent pixels, which would bleed into their neighbours."""
    if picture.alpha is None or not picture.alpha.any():
        return picture.colours
    return picture.colours[nearest_known(picture.alpha == 0)]


class UpscalingGeneration(Generation[UpscalingCodec]):
    """Sample i is an enlargement of image i of `condition`. The images cycle if they are fewer."""

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        super().__init__(model, replace(settings, condition=None, batch_size=1))
        source: Any = settings.condition
        if source is not None and not isinstance(source, Album):
            source = read_album(source, len(model.codec.shape) == 2, "`condition`")
            source.warn_of_changes()
        self._small: Album | None = source
        self.settings = replace(self.settings, condition=source)
        if self._small:
            self.default_count = len(self._small.pictures)
            values = max(each.colours.size for each in self._small.pictures) * model.codec.factor**2
            if values > MOST_IN_A_FRAME:
                raise InputError(
                    f"An enlargement would have {values:,} values, and the limit is "
                    f"{MOST_IN_A_FRAME:,}: `condition` is the small picture."
                )

    @property
    def small(self) -> Album:
        """The images to enlarge. Reading this raises an InputError if none were given."""
        if self._small is None:
            raise InputError("This model enlarges pictures: give one, or a folder, as `condition`.")
        return self._small

    def _part(self, small: np.ndarray, row: int, number: int) -> np.ndarray:
        """Enlarge part `number` of sample `row`. A part smaller than a crop is padded first."""
        codec, (height, width) = self.model.codec, small.shape[:2]
        least = codec.shape[0] // codec.factor
        padding = [(0, max(0, least - side)) for side in (height, width)] + [(0, 0)]
        padded = np.pad(small, padding[: small.ndim], "symmetric")[None]
        enlarged = codec.decode(enlarge(codec.encode(padded), codec.factor))
        seed = self.settings.seed ^ number << 32
        settings = replace(self.settings, condition=Items(enlarged, "`condition`"), seed=seed)
        (result,) = DetailGeneration(self.model, settings).decode_batch(range(row, row + 1))
        return result[: codec.factor * height, : codec.factor * width]

    def decode_batch(self, rows: range) -> np.ndarray:
        """Enlarge one image's colours, a block at a time, in the image's own colour space."""
        (row,) = rows
        picture = self.small.pictures[row % len(self.small.pictures)]
        small, factor = _visible_colours(picture), self.model.codec.factor
        result, side = small.repeat(factor, 0).repeat(factor, 1), BLOCK // factor
        corners = itertools.product(*(range(0, length, side) for length in small.shape[:2]))
        for number, (top, left) in enumerate(corners):
            above, before = min(top, MARGIN), min(left, MARGIN)
            part = small[top - above : top + side + MARGIN, left - before : left + side + MARGIN]
            enlarged = self._part(part, row, number)[factor * above :, factor * before :]
            place = result[factor * top :, factor * left :]
            place[: factor * side, : factor * side] = enlarged[: factor * side, : factor * side]
        return result[None]

    def writer(self) -> Writer:
        small = self.small
        return EnlargementWriter(self.batches(), self.count, small, self.model.codec)
