"""How good an ensemble for each condition is, by the measures of weather forecasting.

For members x_1 ... x_K and the truth y, each averaged over all values:

    CRPS   = mean |x_i - y| - mean over i != j of |x_i - x_j| / 2
    spread = sqrt((1 + 1 / K) variance of the members),    error = RMS of (their mean - y)

The first is the fair score of Ferro 2014, doi:10.1002/qj.2270; for a single guess it is the
absolute error. If y is as one more member, spread equals error (Fortin et al. 2014,
doi:10.1175/JHM-D-14-0008.1), and its rank among them is uniform.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from undiffuse.batches.completing import interpolated
from undiffuse.files.geometry import channels_first
from undiffuse.generation import Conditions
from undiffuse.generation.conditions import SMOOTH
from undiffuse.kinds.grids.fields import CHANNELS, spectrum
from undiffuse.report import page
from undiffuse.report.page import Element, Section
from undiffuse.report.sets import Sets

MEMBERS, MOST_ITEMS, MOST_VECTORS = 8, 48, 500
TOLERATED = 1.25  # The factor between spread and error.
Baseline = Callable[[Sets, np.ndarray], np.ndarray | None]  # From conditions to (N, C, ...).


def scores(members: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Of members, (K, values), against the truth, (values,). Ties are ranked at random."""
    count = len(members)
    weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    spread = float(np.sqrt((1 + 1 / count) * members.var(0, ddof=1).mean()))
    error = float(np.sqrt(np.square(members.mean(0) - truth).mean()))
    below, tied = (members < truth).sum(0), (members == truth).sum(0)
    ranks = below + np.random.default_rng(0).integers(tied + 1)
    return {
        "crps": float(np.abs(members - truth).mean() - (weights @ np.sort(members, 0)).mean()),
        "spread": spread,
        "error": error,
        "spread_over_error": spread / error if error else float("nan"),
        "rank_histogram": (np.bincount(ranks, minlength=count + 1) / len(truth)).tolist(),
    }


def resampled(sets: Sets, conditions: np.ndarray) -> np.ndarray | None:
    """The conditions at the items' size, if they are grids of the items' channels and units."""
    codec, given = sets.model.codec, sets.model.config.condition
    assert given
    if not given.layout.spatial or given.layout.channels != codec.layout.channels:
        return None
    if not all(np.less_equal(codec.low, given.offset) & np.less_equal(given.offset, codec.high)):
        return None
    grids = torch.from_numpy(channels_first(conditions, given.channel_axis).astype(np.float64))
    mode = SMOOTH[grids.ndim - 2].replace("bilinear", "bicubic")
    return interpolate(grids, codec.layout.spatial, mode=mode).numpy()


def _channel(
    name: str, members: np.ndarray, truth: np.ndarray, plain: np.ndarray | None
) -> tuple[dict[str, Any], list[Element]]:
    """`members` is (K, N, ...), and the others are (N, ...)."""
    known = np.isfinite(truth) & np.isfinite(members).all(0)
    if not known.any():
        return {}, []
    figures, fields = (
        scores(members[:, known], truth[known]),
        {"real": truth, "samples": members[0]},
    )
    if plain is not None:
        figures["interpolation_error"] = float(np.abs(plain - truth)[known].mean())
        fields["interpolation"] = plain
    ranks = figures["rank_histogram"]
    shares = {"samples": ranks, "real": [1 / len(ranks)] * len(ranks)}
    caption = f"{name}: rank of the truth"
    charts: list[Element] = [page.lines(caption, range(len(ranks)), shares, ylim=(0, None))]
    if max(truth.shape[1:], default=0) > 3:
        whole = {k: interpolated(np.where(known, x, np.nan), None) for k, x in fields.items()}
        frequencies = spectrum(whole["real"])[0]
        power = {k: spectrum(x, tapered=True)[1].tolist() for k, x in whole.items()}
        figures["spectrum"] = {"frequency": frequencies.tolist()} | power
        axes = {"xscale": "log", "yscale": "log", "xlabel": "cycles a cell"}
        if np.ptp(truth[known]):
            charts.append(page.lines(f"{name}: power spectrum", frequencies, power, **axes))
    return figures, charts


def _fault(ratio: float) -> str | None:
    if not (ratio < 1 / TOLERATED or ratio > TOLERATED):
        return None
    sort, mend = (
        ("narrow", "Add data, or use more --steps") if ratio < 1 else ("wide", "Train longer")
    )
    return f"Ensembles are too {sort}: their spread is {ratio:.2f} of their error. {mend}."


def skill(sets: Sets, baseline: Baseline = resampled) -> Section:
    """The first channel's figures stand at the top, and those of each under "channels"."""
    codec, cutter, settings = sets.model.codec, sets.cutter, sets.settings
    rng, count = np.random.default_rng(settings.seed), settings.draws or MEMBERS
    most = min(len(sets.samples), MOST_ITEMS if codec.layout.spatial else MOST_VECTORS)
    unseen = len(sets.held_out) > 0
    rows = cutter.up_to(rng.permutation(sets.held_out if unseen else sets.trained), most)
    corners = cutter.corners(rows, rng)
    conditions = Conditions(sets.model, None, settings.condition).cut(rows, corners)
    assert conditions is not None
    truth, drawn = (
        channels_first(items, codec.channel_axis).astype(float)
        for items in (cutter.at(rows, corners), sets.sample(count * len(rows), None, conditions))
    )
    members, plain = drawn.reshape(count, *truth.shape), baseline(sets, conditions)
    channels, charts = [], []
    for c in range(min(truth.shape[1], CHANNELS)):
        its_plain = None if plain is None else plain[:, c]
        figures, drawings = _channel(f"Channel {c}", members[:, :, c], truth[:, c], its_plain)
        channels.append(figures)
        charts += drawings
    names = {"crps": "CRPS", "interpolation_error": "Interpolation's absolute error"}
    names |= {"spread": "Spread", "error": "Error", "spread_over_error": "Spread over error"}
    shown = [name for name in names if name in channels[0]]
    table = [[c, *(figures.get(name, "") for name in shown)] for c, figures in enumerate(channels)]
    words = (
        f"{len(rows)} {'held-out' if unseen else 'training'} {'crops' if cutter.crop else 'items'} "
        f"get {count} samples each. CRPS is in the data's units, and for a single guess it is the "
        "absolute error. Calibrated samples spread as far as their mean is from the truth, whose "
        "rank among them is then flat: a U means too narrow, and a slope a bias."
    )
    elements = [words, page.Table(["Channel", *map(names.get, shown)], table), *charts]
    fault = _fault(channels[0].get("spread_over_error", 1.0))
    title = "How good is an ensemble for each condition?"
    return Section("skill", title, channels[0] | {"channels": channels}, elements, fault)
