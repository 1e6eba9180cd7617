"""Where a fine grid lies in a coarse one, and interpolation from one to the other."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from undiffuse.errors import InputError

Coordinates = np.ndarray | None
MOST_OUTSIDE = 2.0  # Coarse cells by which the fine grid may pass the outermost centres.


def _usable(values: Coordinates) -> bool:
    """Return whether the coordinates are numbers that strictly rise or strictly fall."""
    if values is None or values.dtype.kind not in "iuf" or len(values) < 2:
        return False
    steps = np.diff(values.astype(float))
    return bool((steps > 0).all() or (steps < 0).all())


@dataclass(frozen=True)
class Axis:
    """One axis of both grids. Fine cell i has its centre at first + step i, in coarse cells.

    Attributes:
        coarse: The length of the coarse grid in training.
        fine: The length of the fine grid in training.
        ends: The coarse grid's first and last coordinate, if it had any.
    """

    first: float
    step: float
    coarse: int
    fine: int
    ends: tuple[float, float] | None = None

    @staticmethod
    def of(coarse: int, fine: int, at_coarse: Coordinates, at_fine: Coordinates) -> "Axis":
        """Align two axes by their coordinates, or without those take them to span one extent."""
        if at_coarse is None or at_fine is None or not (_usable(at_coarse) and _usable(at_fine)):
            return Axis((coarse / fine - 1) / 2, coarse / fine, coarse, fine)
        order = np.argsort(at_coarse)
        places = np.interp(at_fine, at_coarse[order], order, np.nan, np.nan)
        inside = np.flatnonzero(~np.isnan(places))
        step, first = np.polyfit(inside, places[inside], 1) if len(inside) > 1 else (0, -np.inf)
        reached = first + step * np.array([0, fine - 1])
        if reached.min() < -MOST_OUTSIDE or reached.max() > coarse - 1 + MOST_OUTSIDE:
            raise InputError(
                f"`condition` does not cover the data: along one axis its coordinates run from "
                f"{at_coarse[0]:g} to {at_coarse[-1]:g}, and the data's from {at_fine[0]:g} to "
                f"{at_fine[-1]:g}."
            )
        ends = float(at_coarse[0]), float(at_coarse[-1])
        return Axis(float(first), float(step), coarse, fine, ends)

    def is_same(self, length: int, coordinates: Coordinates) -> bool:
        """Return whether a coarse axis is the one of training, as far as can be told."""
        if length != self.coarse or self.ends is None or coordinates is None:
            return length == self.coarse
        cell = abs(self.ends[1] - self.ends[0]) / (length - 1)
        return _usable(coordinates) and np.allclose(coordinates[[0, -1]], self.ends, 0, cell / 100)

    def require_spacing(self, coordinates: Coordinates) -> None:
        """Refuse a coarse axis whose cells are not about as large as those of training."""
        if self.ends is None or coordinates is None or not _usable(coordinates):
            return
        own = abs(self.ends[1] - self.ends[0]) / (self.coarse - 1)
        given = float(np.median(np.abs(np.diff(coordinates.astype(float)))))
        if not 0.8 < given / own < 1.25:
            raise InputError(
                f"`condition` has cells of {given:.4g} along one axis, and those of training had "
                f"{own:.4g}: regrid it."
            )

    def length(self, coarse: int) -> int:
        """Return the length of the fine axis that goes with a coarse one of length `coarse`."""
        return self.fine if coarse == self.coarse else max(1, round(coarse / abs(self.step)))

    def positions(self, length: int) -> np.ndarray:
        """Return the fractional index of each fine cell in a coarse axis of that length."""
        count = self.length(length)
        if length == self.coarse:
            return self.first + self.step * np.arange(count)
        return (length - 1) / 2 + self.step * (np.arange(count) - (count - 1) / 2)

    @lru_cache(maxsize=16)  # noqa: B019
    def taps(self, length: int, least: int) -> tuple[np.ndarray, np.ndarray]:
        """Return four coarse cells for each fine one, (n, 4), and their weights, (2, n, 4).

        The first weights are the cubic of Keys 1981, doi:10.1109/TASSP.1981.1163711, and the second
        pick the nearest cell. The last fine cell repeats until there are `least`.
        """
        places = self.positions(length)
        places = np.pad(places, (0, max(0, least - len(places))), "edge")
        cells = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
        d = np.abs(places[:, None] - cells)
        cubic = np.where(d < 1, (1.5 * d - 2.5) * d**2 + 1, (1 - d) * (d - 2) ** 2 / 2)
        weights = np.stack([cubic, np.arange(4) == d.round(6).argmin(1)[:, None]])
        return cells.clip(0, length - 1), weights.astype(np.float32)


def enlarged(
    grid: np.ndarray, axes: list[Axis], least: tuple[int, ...], window: tuple[slice, ...]
) -> np.ndarray:
    """Interpolate a coarse grid, (C, *spatial), to a `window` of the fine one: (2 C, *window).

    The first C channels are interpolated smoothly. The rest are what each coarse cell differs from
    that, which tells a network where the cells' edges are.
    """
    taps = [axis.taps(n, side) for axis, n, side in zip(axes, grid.shape[1:], least, strict=True)]
    taps = [
        (cells[part], weights[:, part]) for (cells, weights), part in zip(taps, window, strict=True)
    ]
    both = grid[None, :, *(slice(cells.min(), cells.max() + 1) for cells, _ in taps)]
    for number, (cells, weights) in enumerate(taps, 2):
        gathered = np.moveaxis(both, number, -1)[..., cells - cells.min()]
        weights = weights.reshape(2, *[1] * len(axes), -1, 4)
        both = np.moveaxis((gathered * weights).sum(-1), -1, number)
    return np.concatenate([both[0], both[1] - both[0]])
