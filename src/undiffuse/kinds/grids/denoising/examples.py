"""Choosing the part of the user's data from which the noise and the error are estimated."""

import math

import numpy as np

from undiffuse.core import Condition
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.noise import background
from undiffuse.parts.batches.completing import interpolated
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Conditions
from undiffuse.sampling.tiling import Window

MOST_EXAMINED = 2**20  # The most values that are chosen.
WINDOW = 2**15  # About how many values a window of a large frame holds.


def _choose(
    frames: Frames, sizes: np.ndarray, rng: np.random.Generator
) -> tuple[Cropper, np.ndarray]:
    """Return a cropper of whole items or of windows, and the numbers of the items to cut."""
    items, layout = frames.items, frames.model.codec.layout
    if not frames.tiled or (items.alike and sizes.sum() <= MOST_EXAMINED):
        cropper = Cropper(items, frames.axis)
        return cropper, rng.permutation(len(items))[: max(1, MOST_EXAMINED // cropper.size)]
    shortest = np.min([frames.cropper.spatial(row) for row, _ in items.shapes()], 0)
    widest = round((WINDOW / layout.channels) ** (1 / len(layout.spatial)))
    wanted = np.clip(widest, frames.sides, np.multiply(4, frames.sides))
    cropper = Cropper(items, frames.axis, tuple(np.minimum(shortest, wanted).tolist()))
    count = max(1, min(MOST_EXAMINED, 4 * sizes.sum()) // cropper.size)
    return cropper, rng.choice(len(items), count, p=sizes / sizes.sum())


class Examples:
    """A random sample of the data: whole items if they are small, or windows a few tiles wide.

    Attributes:
        grids: The examples, (N, C, *spatial), with any missing values interpolated.
        has_gaps: Whether the examples had missing values.
        noisy: A mask of the values of `grids` that lie outside any constant background.
        total_values: The number of values in all of the data.
    """

    def __init__(self, frames: Frames, conditions: Conditions, seed: int) -> None:
        items, rng = frames.items, np.random.default_rng(seed)
        if items.alike:
            sizes = np.broadcast_to(math.prod(items.shape_of(0)), len(items))
        else:
            sizes = np.array([math.prod(items.shape_of(row)) for row in range(len(items))])
        cropper, self._rows = _choose(frames, sizes, rng)
        self._corners, self._conditions = cropper.corners(self._rows, rng), conditions
        grids = channels_first(cropper.at(self._rows, self._corners), frames.axis)
        self.grids, self.has_gaps = interpolated(grids, 1), bool(np.isnan(grids).any())
        self.noisy, self.total_values = ~background(self.grids), int(sizes.sum())

    def condition(self, numbers: range) -> Condition:
        """Return the condition of the examples `numbers`, cut to their windows."""
        spatial, parts = self.grids.shape[2:], []
        if self._corners is None:
            return self._conditions(self._rows[numbers], spatial)
        for number in numbers:
            corner = self._corners[number]
            window: Window = (..., *map(slice, corner, corner + spatial))
            parts.append(self._conditions(self._rows[[number]], spatial, window))
        return Condition.join(parts)
