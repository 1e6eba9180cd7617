"""Enlarging small pictures of any size."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from undiffuse.batches.progress import Track
from undiffuse.core import Denoiser
from undiffuse.errors import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.items import Items
from undiffuse.files.photographs import read_whole
from undiffuse.generation.generation import Generation, require_finite
from undiffuse.kinds.grids.frames import MOST_IN_A_FRAME
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.upscaling.codec import UpscalingCodec, enlarge
from undiffuse.parts import ModelParts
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


class Enlargement(Generation[UpscalingCodec]):
    """Sample i is an enlargement of picture i of `condition`. They cycle if they are fewer."""

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        super().__init__(model, replace(settings, condition=None))
        self.batch_size = 1
        self._small: Items | None = None
        if settings.condition is not None:
            self._small = read_whole(settings.condition, len(model.codec.shape) == 2, "`condition`")
            values = max(picture.size for picture in self._small.arrays) * model.codec.factor**2
            if values > MOST_IN_A_FRAME:
                raise InputError(
                    f"An enlargement would have {values:,} values, and the limit is "
                    f"{MOST_IN_A_FRAME:,}: `condition` is the small picture."
                )

    @property
    def small(self) -> Items:
        if self._small is None:
            raise InputError("This model enlarges pictures: give one, or a folder, as `condition`.")
        return self._small

    def varied(self, **changes: Any) -> Self:
        return type(self)(self.model, replace(self.settings, condition=self._small, **changes))

    @property
    def stated_count(self) -> int:
        return self.settings.n or len(self.small)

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

    def decoded(self, rows: range) -> np.ndarray:
        (row,) = rows
        small, factor = self.small[row % len(self.small)], self.model.codec.factor
        result, side = small.repeat(factor, 0).repeat(factor, 1), BLOCK // factor
        corners = itertools.product(*(range(0, length, side) for length in small.shape[:2]))
        for number, (top, left) in enumerate(corners):
            above, before = min(top, MARGIN), min(left, MARGIN)
            part = small[top - above : top + side + MARGIN, left - before : left + side + MARGIN]
            enlarged = self._part(part, row, number)[factor * above :, factor * before :]
            place = result[factor * top :, factor * left :]
            place[: factor * side, : factor * side] = enlarged[: factor * side, : factor * side]
        return result[None]

    def _require_one_size(self, mend: str) -> None:
        if not self.small.alike and self.count > 1:
            raise InputError(f"The pictures of `condition` differ in size: {mend}.")

    def array(self) -> np.ndarray:
        self._require_one_size("take them one at a time, from `stream`")
        return super().array()

    def describe(self) -> dict[str, Any]:
        height, width, *channels = self.small[0].shape
        factor = self.model.codec.factor
        return {"shape": [self.count, factor * height, factor * width, *channels], "dtype": "uint8"}

    def write(self, path: Path, track: Track) -> None:
        """In a folder, each result has its small picture's name."""
        if formats.output_format(path):
            self._require_one_size(f"{path} must be a folder")
        names, rows = self.small.stems(), range(self.count)
        stems = [names[row % len(names)] for row in rows]
        if self.count > len(names):
            stems = [f"{stems[row]}-{row // len(names)}" for row in rows]
        contents = self.model.codec.contents(track(self.batches(), self.count), self.count)
        shape = tuple(self.describe()["shape"][1:])
        formats.write(path, replace(contents, shape=shape, stems=stems))
