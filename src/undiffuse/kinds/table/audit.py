"""The report's sections on whether a table's samples keep its rules, and give its rows away."""

from typing import Any

import numpy as np
import torch

from undiffuse.kinds.results import Scores
from undiffuse.kinds.table.scoring import score_values
from undiffuse.report import page
from undiffuse.report.page import Section
from undiffuse.report.sets import Sets
from undiffuse.settings import Scoring

FEWEST, MOST_TESTED, MOST_SAMPLES = 10, 1000, 20_000
CHECKED = 5000  # Samples, against the rules.
LEAKING = 0.55  # An AUC that lies two standard errors above this is a fault.


def rules(sets: Sets) -> Section:
    """How many of the samples, and of the given rows, break each rule."""
    data = sets.cutter.items.arrays
    samples = sets.sample(sets.settings.n or CHECKED) if sets.model.codec.rules else sets.samples
    counts: dict[str, dict[str, int]] = {}
    for rule in sets.model.codec.rules:
        own = counts.setdefault(rule.text, {"samples": 0, "real": 0})
        own["samples"] += int(rule.broken(samples).sum())
        own["real"] += int(rule.broken(data).sum())
    broken = {name: sum(own[name] for own in counts.values()) for name in ("samples", "real")}
    header = ["Rule", f"Broken in {len(samples):,} samples", f"In {len(data):,} real rows"]
    table = page.Table(header, [[text, *own.values()] for text, own in counts.items()])
    fault = None
    if worst := max(counts, key=lambda text: counts[text]["real"]) if broken["real"] else None:
        fault = (
            f"{counts[worst]['real']:,} of the given rows break the rule {worst!r}, which samples "
            "keep. If they are right, train with them, or with --no-rules."
        )
    elements = [table] if counts else ["The model has no rules."]
    return Section("rules", "Rules", {"broken": broken, "each": counts}, elements, fault)


def _auc(members: np.ndarray, others: np.ndarray) -> float:
    """The chance that a member has the higher score. A tie counts half."""
    return float((np.sign(members[:, None] - others).mean() + 1) / 2)


def membership(sets: Sets) -> Section:
    """Membership inference: by the nearest sample (Chen et al. 2020, arXiv:1909.03935), and by the
    likelihood (Yeom et al. 2018, arXiv:1709.01604).
    """
    title, count = "Can its training rows be told?", min(len(sets.held_out), MOST_TESTED)
    if not sets.is_training_data or min(count, len(sets.trained)) < FEWEST:
        words = f"This test needs the training data, with at least {FEWEST} rows held out."
        return Section("membership", title, {}, [words])
    rng, values = np.random.default_rng(sets.settings.seed), sets.cutter.items.arrays
    members = rng.permutation(sets.trained)[:MOST_TESTED]
    rows = values[np.append(members, sets.held_out[:count])]
    drawn = sets.sample(min(sets.settings.n or len(sets.trained), MOST_SAMPLES))
    queries, parts = sets.encode(rows).double(), np.array_split(drawn, len(drawn) // 2000 + 1)
    nearest = [torch.cdist(queries, sets.encode(part).double()).amin(1) for part in parts]
    scores = {"by_samples": -torch.stack(nearest).amin(0).numpy().round(5)}
    if sets.model.config.sampler.has_score:
        batches = score_values(sets.model, rows, Scoring(steps=8, seed=sets.settings.seed)).batches
        scores["by_likelihood"] = Scores.join(list(batches)).log_density
    aucs = {name: _auc(*np.split(score, [len(members)])) for name, score in scores.items()}
    error = ((len(rows) + 1) / (12 * len(members) * count)) ** 0.5  # Mann and Whitney's.
    figures: dict[str, Any] = {"auc": aucs, "std_error": error, "held_out": count}
    words = (
        f"An attacker is shown {len(members):,} training rows and {count:,} held-out ones, and "
        f"guesses which are which: by their distance to the nearest of {len(drawn):,} samples, or "
        "with the model's folder by their likelihood. An AUC of 0.5 is chance, here give or take "
        f"{error:.3f}. These are averages over rows under two simple attacks, and no guarantee."
    )
    table = page.Table(["Attack", "AUC"], [[k.replace("_", " "), v] for k, v in aucs.items()])
    fault = None
    if (worst := max(aucs.values())) > LEAKING + 2 * error:
        what = "samples" if aucs["by_samples"] > LEAKING + 2 * error else "folder"
        fault = (
            f"The model's {what} can tell its training rows from others, with an AUC of "
            f"{worst:.2f}. Before sharing, add data, pool rare categories, or train for less time."
        )
    return Section("membership", title, figures, [words, table], fault)
