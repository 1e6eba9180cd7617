"""The sections of a report that every kind of data has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from undiffuse.core import Draws, Level, Spectrum
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Conditions
from undiffuse.report import page
from undiffuse.report.copying import ShowPairs, copying, pairs_of_values
from undiffuse.report.distances import (
    coverage,
    detection_auc,
    precision_and_recall,
    whitened,
    whitened_mmd,
)
from undiffuse.report.features import features
from undiffuse.report.page import Section
from undiffuse.report.sets import COMPARED, Sets

Measure = Callable[[Any], Section]  # Builds a section from the `Sets` that its kind makes.
LEVELS = 7  # The noise levels at which the denoising error is measured.
FEW_ITEMS = 256  # The most items in the sections that are slow to measure.


def usual_sections(sets: Sets, show: ShowPairs = pairs_of_values) -> list[Measure]:
    """List the usual sections. `show` displays samples beside their nearest training items."""
    sections: list[Measure] = [quality, partial(copying, show=show), steps, curves, levels]
    if sets.reference_conditions is not None:
        sections.insert(1, following)
    return sections


def quality(sets: Sets) -> Section:
    """Build the section on a classifier's two-sample AUC, precision, recall and coverage."""
    reference = features(sets.encode(sets.reference))
    names = "detection_auc", "precision", "recall", "coverage"
    figures: dict[str, dict[str, float]] = {name: {} for name in names}
    for name in COMPARED:
        pair = [reference, features(sets.encode(sets.all[name]))]
        if sets.model.codec.layout.spatial:  # In units that favour neither set.
            pair = whitened(torch.cat(pair), *pair)[1:]
        measured = detection_auc(*pair), *precision_and_recall(*pair), coverage(*pair)
        for figure, value in zip(figures.values(), measured, strict=True):
            figure[name] = value
    words = (
        f"{len(reference):,} samples are compared with {sets.basis}. A classifier's AUC is 0.5 if "
        "it cannot tell them from real items, and 1 if it always can. Precision is the share of "
        "samples that lie among real items, and recall the share of real items among samples. "
        "Coverage is the share of real items with a sample as near as their fifth neighbour."
    )
    title = "Can samples be told from real items?"
    return Section("quality", title, figures, [words, page.beside(figures)])


def following(sets: Sets) -> Section:
    """Build the section on whether samples follow their condition.

    For an exact model, a sample is as far from the true item as from a second sample.
    """
    assert sets.reference_conditions is not None
    count = (
        min(len(sets.reference), FEW_ITEMS)
        if sets.model.codec.layout.spatial
        else len(sets.reference)
    )
    truth = sets.encode(sets.reference[:count])
    first, second = sets.encode(
        sets.sample(2 * count, None, sets.reference_conditions[:count])
    ).chunk(2)
    offsets = {
        "from_its_item": first - truth,
        "from_a_second_sample": first - second,
        "from_another_item": first - truth.roll(1, 0),
    }
    figures = {name: float(offset.square().mean().sqrt()) for name, offset in offsets.items()}
    words = (
        "Each real item gets two samples for its condition. A sample of an exact model is as far "
        "from that item as from the second sample; further means that it is too sure of itself. "
        "The more the condition says, the further it is from other items."
    )
    rows = [[name.replace("_", " "), value] for name, value in figures.items()]
    table = page.Table(["A sample's RMS distance", "In deviations"], rows)
    return Section("condition", "Do samples follow their condition?", figures, [words, table])


def curves(sets: Sets) -> Section:
    """Build the section of training curves for the model of `sets`."""
    return training_curves(sets.model)


def training_curves(model: ModelParts) -> Section:
    """Build the section that plots the losses in a model's training history."""
    history = model.config.training.get("history", [])
    measured = history[0] if history else {}
    names = [k for k, v in measured.items() if v is not None and k not in ("iteration", "seconds")]
    drawn = {name.replace("_", " "): [row[name] for row in history] for name in names}
    iterations = [row["iteration"] for row in history]
    chart = page.lines("At fixed noise", iterations, drawn, xlabel="iteration") if drawn else None
    elements = [chart or "No record came with this model."]
    return Section("training", "Training", {"history": history}, elements)


@torch.no_grad()
def levels(sets: Sets) -> Section:
    """Build the section on denoising error by noise level, beside a Gaussian's."""
    model, title = sets.model, "Error by noise level"
    sampler, encode = model.config.sampler, model.codec.encode
    if not sampler.has_score:
        return Section("levels", title, {}, [f"A {sampler.title} is no denoiser, and has none."])
    clean = encode(sets.reference[: max(8, min(FEW_ITEMS, model.batch_size()))]).to(model.device)
    gaussian = Spectrum.fit(encode(next(sets.training_items())[0])).to(model.device)
    rows = range(len(clean))
    noise = Draws([sets.settings.seed, 9], rows, 8).normal(clean)
    condition = Conditions(model, None, sets.reference_conditions)(rows)
    condition |= model.codec.settled(clean)
    ratios = np.geomspace(max(sampler.span[0], 0.03), sampler.span[1], LEVELS).tolist()
    errors: dict[str, list[float]] = {"model": [], "gaussian": []}
    for level in map(Level.unit, ratios):
        x = level.mix(clean, noise)
        guesses = model.denoiser(x, level, condition).clean, gaussian.denoise(x, level)
        for curve, guess in zip(errors.values(), guesses, strict=True):
            curve.append(float((guess - clean).square().mean().sqrt()))
    axes = {"xscale": "log", "yscale": "log", "xlabel": "sigma / alpha"}
    chart = page.lines("RMS error, in deviations", ratios, errors, **axes)
    words = (
        "A Gaussian fit is a linear filter. The model has learned more where it lies below that."
    )
    return Section("levels", title, {"ratio": ratios} | errors, [words, chart])


def steps(sets: Sets) -> Section:
    """Build the section on sample quality against the number of sampling steps."""
    sampler, count = sets.model.config.sampler, len(sets.samples)
    if sets.model.codec.layout.spatial:
        count = min(count, FEW_ITEMS)
    reference = features(sets.encode(sets.reference[:count]))

    def distance(items: np.ndarray) -> float:
        return whitened_mmd(reference, features(sets.encode(items[:count])))

    usual = sets.settings.steps or sampler.steps
    counts = sampler.counts_to_compare(usual)
    distances = [distance(sets.samples if k == usual else sets.sample(count, k)) for k in counts]
    figures = {"usual": usual, "steps": counts, "samples": distances, "real": distance(sets.real)}
    drawn = {"samples": distances, "real": [figures["real"]] * len(counts)}
    caption = f"Kernel distance of {count:,} items"
    chart = page.lines(caption, counts, drawn, xlabel="steps", ylim=(0, None))
    return Section("steps", "Quality against the number of steps", figures, [chart])
