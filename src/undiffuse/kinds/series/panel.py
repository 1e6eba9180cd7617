"""All series of a table on one timeline, from which windows are gathered on demand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from undiffuse.kinds.series.outliers import Outliers
from undiffuse.kinds.series.timeline import Timeline


class Windows(NamedTuple):
    """A batch of windows of T slots, with NaN for missing values.

    Attributes:
        values: The target columns, in the user's units: (B, C, T).
        drivers: The calendar's features, and then the known columns: (B, F, T).
    """

    values: np.ndarray
    drivers: np.ndarray


@dataclass(frozen=True)
class Panel:
    """All series, one after another. A place is a row of `values`.

    Attributes:
        values: The columns to forecast: (places, C).
        known: The known columns, encoded as the model's inputs: (places, K).
        bounds: Each series' first place, and then the end of the last.
        slots: Each series' first slot on the `timeline`.
        offsets: How far each series' times lie from its slots, such as a weekly series that comes
            on another weekday.
        outliers: Masks of the values that windows hide: errors always, and peaks before the origin.
    """

    values: np.ndarray
    known: np.ndarray
    bounds: np.ndarray
    slots: np.ndarray
    timeline: Timeline
    offsets: np.ndarray
    outliers: Outliers | None = None

    @property
    def starts(self) -> np.ndarray:
        """Each series' first place."""
        return self.bounds[:-1]

    def series_of(self, places: np.ndarray) -> np.ndarray:
        """Return the index of the series that each place belongs to."""
        return np.searchsorted(self.bounds, places, "right") - 1

    def slots_of(self, places: np.ndarray) -> np.ndarray:
        """Return each place's slot on the timeline."""
        series = self.series_of(places)
        return self.slots[series] + places - self.bounds[series]

    def times_of(self, places: np.ndarray) -> np.ndarray:
        """Return each place's time."""
        return self.timeline.times[self.slots_of(places)] + self.offsets[self.series_of(places)]

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.append(0, (~np.isnan(self.values)).any(1).cumsum())

    def filled(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Count the places from each `start` to its `stop` that have a value."""
        return self._counts[stop] - self._counts[start]

    @cached_property
    def ends(self) -> np.ndarray:
        """The place after each series' last value."""
        return np.searchsorted(self._counts, self._counts[self.bounds[1:]]).clip(self.starts)

    def with_values(self, values: np.ndarray) -> "Panel":
        """Return a copy of the panel with other target values."""
        return replace(self, values=values)

    def windows(self, origins: np.ndarray, steps: range, ends: np.ndarray | None = None) -> Windows:
        """Gather the places `origin + step`, hiding each series' values from its `ends` on."""
        series = self.series_of(origins)
        places = origins[:, None] + np.asarray(steps)
        inside = (places >= self.bounds[series, None]) & (places < self.bounds[series + 1, None])
        shown = inside if ends is None else inside & (places < ends[series, None])
        values, known = (
            np.where(where[..., None], array.take(places, 0, mode="clip"), np.nan)
            for array, where in ((self.values, shown), (self.known, inside))
        )
        if self.outliers is not None:
            errors, peaks = (mask.take(places, 0, mode="clip") for mask in self.outliers)
            values[errors | (peaks & (np.asarray(steps) < 0)[:, None])] = np.nan
        slots = self.slots_of(origins)[:, None] + np.asarray(steps)
        drivers = np.concatenate([self.timeline.features.take(slots, 0, mode="clip"), known], 2)
        return Windows(values.transpose(0, 2, 1), drivers.transpose(0, 2, 1))
