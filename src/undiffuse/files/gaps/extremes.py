"""Tracking each channel's extreme values while data is read, to spot undeclared fill values."""

import numpy as np

from undiffuse.files.gaps.suspects import SUSPECT_FAR, lone_value_notice, lone_values
from undiffuse.files.geometry import channel_axis, channels_first

KEPT = 3  # How many distinct values are kept at each end of a channel.
AT_ONCE = 2**17  # Values that stay in the cache while they are compared.
# The most channels that are judged, and values that are reported.
MOST_JUDGED, MOST_NAMED = 1000, 3


def _update_least(least: np.ndarray, values: np.ndarray) -> None:
    """Update each channel's least distinct values, (C, KEPT), with further `values`, (C, n)."""
    new = values < least[:, -1:]
    for place in range(KEPT - 1):
        new &= values != least[:, place, None]
    changed = np.flatnonzero(new.any(1))
    rest = np.concatenate([least[changed], values[changed]], 1)
    for place in range(KEPT):
        least[changed, place] = lowest = np.fmin.reduce(rest, 1)
        rest[rest == lowest[:, None]] = np.inf


def _isolation(ends: np.ndarray) -> np.ndarray:
    """Measure how far each channel's outermost values lie from the rest, over the rest's range.

    The sorted `ends`, (C, 2 KEPT), repeat values if a channel has fewer distinct ones than that.
    """
    with np.errstate(all="ignore"):
        gaps, span = np.diff(ends), ends[:, -2] - ends[:, 1]
        outer, inner = gaps[:, [0, -1]].max(1), gaps[:, [1, -2]].max(1)
        return np.fmax(outer / span, inner / (span - inner))


class Extremes:
    """The few least and greatest values of each channel."""

    def __init__(self) -> None:
        # The key is the channel count and dtype, in which a folder's files may differ. Each entry
        # holds the least values, and the least of the negated ones: (2, C, KEPT).
        self._ends: dict[tuple[int, np.dtype], np.ndarray] = {}

    def add(self, batch: np.ndarray, axis: int | str) -> None:
        """Update the extremes with a batch of items. `axis` is the setting `channel_axis`."""
        grids = channels_first(batch, channel_axis(batch.shape[1:], axis)).swapaxes(0, 1)
        kind = len(grids), np.result_type(batch.dtype, np.float32)
        if kind not in self._ends:
            self._ends[kind] = np.full((2, len(grids), KEPT), np.inf, kind[1])
        values, step = grids.reshape(len(grids), -1), max(64, AT_ONCE // len(grids))
        for start in range(0, values.shape[1], step):
            part = values[:, start : start + step].astype(kind[1], order="C")
            _update_least(self._ends[kind][0], part)
            _update_least(self._ends[kind][1], np.negative(part, out=part))

    def notices(self, where: str) -> list[str]:
        """Return a notice for each value that lies far outside the rest of its channel."""
        lone: list[float] = []
        for least, negated in self._ends.values():
            ends = np.sort(np.concatenate([least, -negated], 1))
            ends = ends[np.isfinite(ends).all(1)]
            apart = _isolation(ends.astype(np.float64))
            farthest = np.argsort(-apart)[:MOST_JUDGED]
            for channel in ends[farthest[apart[farthest] > SUSPECT_FAR]]:
                # Read a float32 as it prints.
                distinct = np.unique(channel).astype(str).astype(float)
                lone += lone_values(distinct)
        return [lone_value_notice(value, where) for value in dict.fromkeys(lone)][:MOST_NAMED]
