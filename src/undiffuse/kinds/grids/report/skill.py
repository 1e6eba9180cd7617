"""The report's scores of an ensemble, channel by channel: CRPS, spread, error and coverage."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

from undiffuse.ensembles import (
    Coverage,
    covered,
    crps,
    rank_histogram,
    spread_and_error,
    widest_level,
)
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.grids.report.fields import CHANNELS, spectrum
from undiffuse.parts.batches.completing import interpolated
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.conditions import SMOOTH
from undiffuse.report import page
from undiffuse.report.page import Element, Section
from undiffuse.report.sets import Sets

MEMBERS = 9  # The default number of samples in an ensemble.
MOST_ITEMS, MOST_VECTORS = 48, 500  # The most grids, and the most vectors, that are tested.
Baseline = Callable[[Sets, np.ndarray], np.ndarray | None]  # From conditions to (N, C, ...).
COLUMNS = {
    "crps": "CRPS",
    "interpolation_error": "Interpolation's absolute error",
    "spread": "Spread",
    "error": "Error",
    "spread_over_error": "Spread over error",
    "coverage": "Coverage",
}
ADVICE = {
    "overconfident": "Ensembles are too narrow: train again, with data like this among the rest.",
    "underconfident": "Ensembles are too wide, which is the safe side: train longer.",
}


class Trial(NamedTuple):
    """Ensembles for N items or crops, in the data's units, with their channels first.

    Attributes:
        members: The K samples for each item: (K, N, C, ...).
        truth: The true values, (N, C, ...), with NaN where nothing is tested.
        plain: A simple interpolation to compare with, shaped as `truth`, if there is one.
        rows: The number of the item that each is cut from: (N,).
        unseen: Whether neither the weights nor any tuning saw the tested values.
        learned: Whether the weights were trained on the tested values.
    """

    members: np.ndarray
    truth: np.ndarray
    plain: np.ndarray | None
    rows: np.ndarray
    unseen: bool
    learned: bool


def resampled(sets: Sets, conditions: np.ndarray) -> np.ndarray | None:
    """Resize the conditions to the items, if they are grids of the same channels and units."""
    codec, given = sets.model.codec, sets.model.config.condition
    assert given
    if not given.layout.spatial or given.layout.channels != codec.layout.channels:
        return None
    if not all(np.less_equal(codec.low, given.offset) & np.less_equal(given.offset, codec.high)):
        return None
    grids = torch.from_numpy(channels_first(conditions, given.channel_axis).astype(np.float64))
    mode = SMOOTH[grids.ndim - 2].replace("bilinear", "bicubic")
    return interpolate(grids, codec.layout.spatial, mode=mode).numpy()


def _score_channel(trial: Trial, channel: int) -> tuple[dict[str, Any], Coverage]:
    """Return the scores of one channel's ensembles, and their coverage."""
    members, truth = trial.members[:, :, channel], trial.truth[:, channel]
    level = widest_level(len(members))
    coverage = Coverage.of(covered(members, truth, level), level, trial.unseen, trial.rows)
    coverage = replace(coverage, learned=trial.learned)
    spread, error = spread_and_error(members, truth)
    figures = {
        "crps": float(np.nanmean(crps(members, truth))),
        "spread": spread,
        "error": error,
        "spread_over_error": spread / error if error else float("nan"),
        "level": level,
        "coverage": coverage.share,
        "coverage_margin": coverage.margin,
        "rank_histogram": rank_histogram(members, truth, len(members) + 1),
    }
    if trial.plain is not None:
        figures["interpolation_error"] = float(np.nanmean(abs(trial.plain[:, channel] - truth)))
    return figures, coverage


def ensemble_section(trial: Trial, name: str, title: str, description: str) -> Section:
    """Score the ensembles of a trial, as a section of the report.

    The first channel's figures stand at the top level, and all channels' under "channels". The
    `description` tells the reader how the trial was made.
    """
    tested = np.isfinite(trial.truth + trial.members[0]).swapaxes(0, 1)[:CHANNELS]
    found = {c: _score_channel(trial, c) for c, known in enumerate(tested) if known.any()}
    if not found:
        return Section(name, title, {}, ["No value could be tested."])
    channels = [found[c][0] if c in found else {} for c in range(len(tested))]
    first, worst = channels[min(found)], Coverage.worst([each for _, each in found.values()])
    shown = [key for key in COLUMNS if key in first]
    table = [[c, *(channels[c][key] for key in shown)] for c in found]
    statement = worst.sentence("items")
    elements: list[Element] = [
        f"{description} {statement} CRPS is in the data's units, and for a single guess it is the "
        "absolute error. Right ensembles spread as far as their mean is from the truth, whose "
        "rank among the members is then flat: a U means too narrow, and a slope a bias.",
        page.Table(["Channel", *map(COLUMNS.get, shown)], table),
    ]
    for c in found:
        ranks = channels[c]["rank_histogram"]
        shares = {"samples": ranks, "real": [1 / len(ranks)] * len(ranks)}
        caption = f"Channel {c}: rank of the truth"
        elements.append(page.lines(caption, range(len(ranks)), shares, ylim=(0, None)))
    figures = first | {"channels": channels, "verdict": worst.verdict, "statement": statement}
    advice = ADVICE.get(worst.verdict)
    return Section(name, title, figures, elements, advice and f"{statement} {advice}")


def _with_spectra(section: Section, trial: Trial) -> Section:
    """Add each channel's power spectrum: of the truth, of one member and of the interpolation."""
    sets = {"real": trial.truth, "samples": trial.members[0], "interpolation": trial.plain}
    elements = list(section.elements)
    for c, figures in enumerate(section.figures.get("channels", ())):
        if not figures or max(trial.truth.shape[2:], default=0) <= 3:
            continue
        known = np.isfinite(trial.truth[:, c] + trial.members[0, :, c])
        whole = {
            name: interpolated(np.where(known, x[:, c], np.nan), None)
            for name, x in sets.items()
            if x is not None
        }
        frequencies = spectrum(whole["real"])[0]
        power = {name: spectrum(x, tapered=True)[1].tolist() for name, x in whole.items()}
        figures["spectrum"] = {"frequency": frequencies.tolist()} | power
        section.figures.setdefault("spectrum", figures["spectrum"])
        if np.ptp(trial.truth[:, c][known]):
            axes = {"xscale": "log", "yscale": "log", "xlabel": "cycles a cell"}
            caption = f"Channel {c}: power spectrum"
            elements.append(page.lines(caption, frequencies, power, **axes))
    return replace(section, elements=elements)


def skill(sets: Sets, baseline: Baseline = resampled) -> Section:
    """Sample an ensemble for the condition of each of some items, and score it against them."""
    codec, cropper, settings = sets.model.codec, sets.cropper, sets.settings
    rng, count = np.random.default_rng(settings.seed), settings.draws or MEMBERS
    most = min(len(sets.samples), MOST_ITEMS if codec.layout.spatial else MOST_VECTORS)
    rows = cropper.up_to(rng.permutation(sets.untrained), most)
    corners = cropper.corners(rows, rng)
    conditions = Conditions(sets.model, None, settings.condition).cut(rows, corners)
    assert conditions is not None
    truth, drawn = (
        channels_first(items, codec.channel_axis).astype(float)
        for items in (cropper.at(rows, corners), sets.sample(count * len(rows), None, conditions))
    )
    members, plain = drawn.reshape(count, *truth.shape), baseline(sets, conditions)
    trial = Trial(members, truth, plain, rows, not sets.is_training_data, sets.all_learned)
    description = f"{len(rows)} {'crops' if cropper.crop else 'items'} get {count} samples each."
    title = "How good is an ensemble for each condition?"
    return _with_spectra(ensemble_section(trial, "skill", title, description), trial)
