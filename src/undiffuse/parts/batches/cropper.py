"""Gathering items into one array, whole or as random crops."""

import math

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.geometry import ChannelAxis
from undiffuse.files.items import Items

Corners = list[np.ndarray] | None  # Where each crop starts. Whole items have none.
Crop = int | tuple[int, ...] | None  # A side for all axes, or a size for each.


def format_crop(crop: Crop) -> str:
    """Format a crop's size as the user gives it: 32, or 8x64x64."""
    return "x".join(map(str, np.ravel(crop or ())))


def channels_and_size(shape: tuple[int, ...], axis: ChannelAxis) -> tuple[int, tuple[int, ...]]:
    """Return the number of channels and the spatial size of an item of `shape`."""
    return (1, shape) if axis is None else (shape[axis - 1], shape[: axis - 1] + shape[axis:])


class Cropper:
    """Gathers `items`, whose channels lie on `axis`, whole or as crops.

    Attributes:
        sides: A crop's size along each axis of the grid. Without crops there are none.
        size: The number of values in one crop, or in one whole item.
    """

    def __init__(self, items: Items, axis: ChannelAxis = None, crop: Crop = None) -> None:
        self.items, self.axis, self.crop = items, axis, crop
        first = items.shape_of(0)
        channels, spatial = channels_and_size(first, axis)
        if crop and not spatial:
            raise InputError(
                '`crop` is for images and grids: for signals, add `channel_axis="none"`.'
            )
        self.sides = (crop,) * len(spatial) if isinstance(crop, int) else crop or ()
        if crop and len(self.sides) != len(spatial):
            raise InputError(
                f"`crop={format_crop(crop)}` has {len(self.sides)} sizes, but the grid of "
                f"{items.name(0)} has {len(spatial)} axes: {spatial}."
            )
        self.size = channels * math.prod(self.sides or spatial)
        for row, shape in items.shapes():
            same_channels = (
                len(shape) == len(first) and channels_and_size(shape, axis)[0] == channels
            )
            if not same_channels or (not crop and shape != first):
                mend = "use `size` to resize them or `crop` to train on crops"
                raise InputError(
                    f"{items.name(row)} has shape {shape} but {items.name(0)} has "
                    f"{first}: {mend if same_channels else 'the channels differ'}."
                )
            if crop and np.less(self.spatial(row), self.sides).any():
                raise InputError(
                    f"`crop={format_crop(crop)}` does not fit in {items.name(row)}, of shape "
                    f"{shape}."
                )

    def spatial(self, row: int) -> tuple[int, ...]:
        """Return the spatial size of item `row` before it is cropped."""
        return channels_and_size(self.items.shape_of(row), self.axis)[1]

    def corners(self, rows: np.ndarray, rng: np.random.Generator) -> Corners:
        """Draw a random corner for the crop of each of `rows`.

        A crop that overhangs an edge is moved inside, so edges count about as much as the rest.
        """
        if not self.crop:
            return None
        distinct, places = np.unique(rows, return_inverse=True)
        sizes = np.array([self.spatial(row) for row in distinct], int).reshape(-1, len(self.sides))
        last = sizes[places] - self.sides
        overhang = np.minimum(self.sides, last) // 2
        return list((rng.integers(last + 2 * overhang + 1) - overhang).clip(0, last))

    def _window(self, corner: np.ndarray) -> tuple[slice, ...]:
        index = [slice(at, at + n) for at, n in zip(corner.tolist(), self.sides, strict=True)]
        if self.axis:
            index.insert(self.axis - 1, slice(None))
        return tuple(index)

    def at(self, rows: np.ndarray, corners: Corners) -> np.ndarray:
        """Crop the items `rows` at `corners`. Two croppers with the same corners stay aligned."""
        arrays = self.items.arrays
        if not self.crop or corners is None:
            listed = isinstance(arrays, list)
            return np.stack([self.items[row] for row in rows]) if listed else arrays[rows]
        places = zip(rows, corners, strict=True)
        return np.stack([self.items.window(row, self._window(at)) for row, at in places])

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.at(rows, self.corners(rows, rng))

    def up_to(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return the first `count` of `rows`. With crops the rows repeat, as each has many."""
        return np.resize(rows, count) if self.crop else rows[:count]
