"""What is measured for every kind of data."""

from collections.abc import Iterator

import numpy as np
import torch

from undiffuse.core import Draws, Level, Spectrum
from undiffuse.evaluation import page
from undiffuse.evaluation.distances import detection, discrepancy, precision_and_recall, whitened
from undiffuse.evaluation.features import features
from undiffuse.evaluation.page import Section
from undiffuse.evaluation.sets import Sets

LEVELS, FEW_ITEMS = 7, 256


def quality(sets: Sets) -> Section:
    reference, *others = (features(x) for x in sets.encoded)
    figures: dict[str, dict[str, float]] = {"detection_auc": {}, "precision": {}, "recall": {}}
    for name, own in zip(("samples", "real"), others, strict=True):
        pair = [reference, own]
        if sets.model.codec.layout.spatial:  # In units that favour neither set.
            pair = whitened(torch.cat(pair), *pair)[1:]
        measured = detection(*pair), *precision_and_recall(*pair)
        for figure, value in zip(figures.values(), measured, strict=True):
            figure[name] = value
    words = (
        f"{len(reference):,} samples are compared with {sets.basis}. A classifier's AUC is 0.5 if "
        "it cannot tell them from real items, and 1 if it always can. Precision is the share of "
        "samples that lie among real items, and recall the share of real items among samples."
    )
    return Section(
        "quality", "Can samples be told from real items?", figures, [words, page.beside(figures)]
    )


def curves(sets: Sets) -> Section:
    history = sets.model.config.training.get("history", [])
    names = [
        k
        for k, v in (history or [{}])[0].items()
        if v is not None and k not in ("iteration", "seconds")
    ]
    drawn = {name.replace("_", " "): [row[name] for row in history] for name in names}
    iterations = [row["iteration"] for row in history]
    part = page.lines("At fixed noise", iterations, drawn, xlabel="iteration") if drawn else None
    return Section(
        "training", "Training", {"history": history}, [part or "No record came with this model."]
    )


@torch.no_grad()
def levels(sets: Sets) -> Section:
    model, title = sets.model, "Error by noise level"
    if model.config.student:
        return Section("levels", title, {}, ["A few-step generator is no denoiser, and has none."])
    denoiser, (low, high) = model.density(title), model.config.sampler.span
    clean = model.codec.encode(sets.reference[: max(8, min(FEW_ITEMS, model.batch_size()))]).to(
        model.device
    )
    gaussian = Spectrum.fit(model.codec.encode(next(sets.training_items()))).to(model.device)
    noise, labels = (
        Draws([sets.asked.seed, 9], range(len(clean)), 8).normal(clean),
        model.labels(None, len(clean)),
    )
    figures: dict[str, list[float]] = {
        "ratio": np.geomspace(max(low, 0.03), high, LEVELS).tolist(),
        "model": [],
        "gaussian": [],
    }
    for level in map(Level.unit, figures["ratio"]):
        x = level.mix(clean, noise)
        guesses = {
            "model": denoiser(x, level, labels).clean,
            "gaussian": gaussian.denoise(x, level),
        }
        for name, guess in guesses.items():
            figures[name].append(float((guess - clean).square().mean().sqrt()))
    drawn = {name: figures[name] for name in ("model", "gaussian")}
    chart = page.lines(
        "RMS error, in deviations",
        figures["ratio"],
        drawn,
        xscale="log",
        yscale="log",
        xlabel="sigma / alpha",
    )
    words = (
        "A Gaussian fit is a linear filter. The model has learned more where it lies below that."
    )
    return Section("levels", title, figures, [words, chart])


def steps(sets: Sets) -> Section:
    model, usual = sets.model, sets.asked.steps or sets.model.config.sampler.steps
    count = min(len(sets.samples), FEW_ITEMS) if model.codec.layout.spatial else len(sets.samples)
    reference, samples, real = (features(x[:count]) for x in sets.encoded)
    counts = sorted({usual, *([2, 4, 8, 2 * usual])})
    if student := model.config.student:
        counts = student.steps or sorted({usual, 1, 2, 4})

    def distances() -> Iterator[float]:
        for each in counts:
            batches = model.arrays(count, **sets.asked.sampling() | {"steps": each})
            own = samples if each == usual else features(sets.encode(np.concatenate([*batches])))
            yield discrepancy(reference, own)

    figures = {
        "usual": usual,
        "steps": counts,
        "samples": [*distances()],
        "real": discrepancy(reference, real),
    }
    drawn = {"samples": figures["samples"], "real": [figures["real"]] * len(counts)}
    chart = page.lines(
        f"Kernel distance of {count:,} items", counts, drawn, xlabel="--steps", ylim=(0, None)
    )
    return Section("steps", "Quality against the number of steps", figures, [chart])
