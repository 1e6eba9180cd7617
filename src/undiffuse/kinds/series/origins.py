"""Choosing the origins of blocks, and where each series' held-out end starts."""

import numpy as np

from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.panel import Panel
from undiffuse.parts import Config


def cuts(panel: Panel, holdout: float | None, horizon: int) -> np.ndarray:
    """Return each series' first held-out place. The default holds out a tenth, or one horizon."""
    lengths = panel.ends - panel.starts
    if holdout is not None:
        return panel.ends - np.ceil(holdout * lengths).astype(int)
    return panel.ends - np.where(lengths >= 4 * horizon, np.maximum(lengths // 10, horizon), 0)


def last_seen(config: Config[SeriesCodec]) -> float:
    """Return the last time that a model was trained or tuned on.

    Release 0.2.0 did not record it, so there it is told from the share that was held out.
    """
    codec, share = config.codec, config.origin["holdout"] or 0.1
    first, last = codec.period
    held_out = max((last - first) * share / (1 - share), codec.horizon * codec.calendar.seconds)
    return config.origin.get("last_time", last + held_out)


def origins_between(
    panel: Panel, first: np.ndarray, stop: np.ndarray, horizon: int, context: int
) -> np.ndarray:
    """Return the origins of blocks from each series' `first` to its `stop` with enough values."""
    places = np.arange(len(panel.values) - horizon + 1)
    series = panel.series_of(places)
    places = places[(places >= first[series]) & (places + horizon <= stop[series])]
    earliest = np.maximum(places - context, panel.starts[panel.series_of(places)])
    enough = panel.filled(earliest, places) >= max(2, context // 4)
    return places[enough & (panel.filled(places, places + horizon) >= 0.4 * horizon)]


def stretch_ends(panel: Panel, stop: np.ndarray, length: int) -> np.ndarray:
    """Cut each series, back from its `stop`, into stretches of `length`; return their ends."""
    pairs = zip(panel.starts, stop, strict=True)
    ends = np.concatenate([np.arange(last, first, -length)[::-1] for first, last in pairs])
    first = np.maximum(ends - length, panel.starts[panel.series_of(ends - 1)])
    return ends[panel.filled(first, ends) >= 2]


def subsample(places: np.ndarray, most: int) -> np.ndarray:
    """Pick up to `most` places in order, at random so that no season aliases with them."""
    chosen = np.random.default_rng(0).choice(len(places), min(most, len(places)), replace=False)
    return places[np.sort(chosen)]
