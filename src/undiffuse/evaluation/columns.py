"""A table's columns: each alone, in pairs, and as a predictor's training data."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats.contingency import association, crosstab
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from undiffuse.errors import InputError, choose
from undiffuse.evaluation import page
from undiffuse.evaluation.page import Section
from undiffuse.evaluation.sets import Sets
from undiffuse.tables.codec import learned
from undiffuse.tables.columns import NAMED, Column

BINS, PAIRED, WORST = 8, 40, 10


def _learned(sets: Sets) -> list[Column]:
    return learned(sets.model.codec.columns)  # type: ignore[attr-defined]


def _binned(column: Column, own: dict[str, np.ndarray]) -> tuple[list[str], dict[str, np.ndarray]]:
    """The bins' names, and each set's bins: quantiles or the commonest categories, then gaps."""
    known = own["reference"][~np.isnan(own["reference"])]
    if column.kind in NAMED or not len(known):
        values, counts = np.unique(known[known >= 0], return_counts=True)
        common = values[np.argsort(-counts, kind="stable")[: BINS + 4]]
        names = [*column.texts(common), "(others)"]
        bins = {
            k: np.append(x[:, None] == common, np.ones((len(x), 1), bool), 1).argmax(1)
            for k, x in own.items()
        }
    else:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, BINS + 1)[1:-1], method="lower"))
        texts = column.texts(edges)
        names = [*(f"up to {text}" for text in texts), f"above {texts.iloc[-1]}"]
        bins = {k: edges.searchsorted(x) for k, x in own.items()}
    return [*names, "(missing)"], {
        k: np.where(np.isnan(own[k]), len(names), x) for k, x in bins.items()
    }


def _cramer(first: np.ndarray, second: np.ndarray) -> float:
    counts = crosstab(first, second).count
    return float(association(counts)) if min(counts.shape) > 1 else 0.0


def columns(sets: Sets) -> Section:
    own = {"samples": sets.samples, "real": sets.real, "reference": sets.reference}
    parts, figures, binned = [], {}, {}
    for place, column in enumerate(_learned(sets)):
        names, binned[str(column.name)] = _binned(column, {k: x[:, place] for k, x in own.items()})
        shares = {
            k: np.bincount(x, minlength=len(names)) / len(x)
            for k, x in binned[str(column.name)].items()
        }
        figures[str(column.name)] = {
            "distance": {
                k: float(np.abs(shares[k] - shares["reference"]).sum() / 2)
                for k in ("samples", "real")
            },
            "missing": {k: float(shares[k][-1]) for k in own},
        }
        used = (i for i in range(len(names)) if any(each[i] for each in shares.values()))
        rows = (
            [names[i][:30], page.bars({k: shares[k][i] for k in ("samples", "real")})] for i in used
        )
        parts.append(page.table([], rows, column.name))
    summary = (
        [name, *each["distance"].values(), each["missing"]["samples"], each["missing"]["real"]]
        for name, each in figures.items()
    )
    header = ["Column", "Distance, samples", "Distance, real", "Missing, samples", "Missing, real"]
    pairs: list[dict[str, Any]] = [
        {"columns": [a, b]} | {k: _cramer(binned[a][k], binned[b][k]) for k in own}
        for a, b in combinations([*binned][:PAIRED], 2)
    ]
    pairs.sort(key=lambda pair: -abs(pair["samples"] - pair["reference"]))
    worst = ([" and ".join(pair["columns"]), *(pair[k] for k in own)] for pair in pairs[:WORST])
    words = (
        "Samples are orange, and real rows blue. A distance is the share of rows that would have "
        "to change bins. Associations are Cramér's V over those bins, from 0 for none to 1."
    )
    tables = (
        page.table(header, summary),
        page.table(
            ["", "Samples", "Real", "Reference"], worst, "The associations that differ most"
        ),
    )
    return Section(
        "columns", "Columns", {"each": figures, "associations": pairs}, [words, *parts, "", *tables]
    )


def target(sets: Sets) -> int:
    places = {str(column.name): place for place, column in enumerate(_learned(sets))}
    return choose(places, str(sets.asked.target), "--target")


def utility(sets: Sets) -> Section:
    place = target(sets)
    named = _learned(sets)[place].kind in NAMED

    def known(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(np.unique((rows := rows[~np.isnan(rows[:, place])])[:, place])) < 2:
            raise InputError(f"--target {sets.asked.target} has too few values to be predicted.")
        return np.where(np.arange(rows.shape[1]) == place, 0, np.nan_to_num(rows, nan=-1e18)), rows[
            :, place
        ]

    def score(rows: np.ndarray) -> float:
        kind: Any = HistGradientBoostingClassifier if named else HistGradientBoostingRegressor
        trees = kind(max_iter=50, early_stopping=False, random_state=0).fit(*known(rows))
        return float(trees.score(*known(sets.reference)))

    figures = {
        "accuracy" if named else "r2": {"samples": score(sets.samples), "real": score(sets.real)}
    }
    words = f"Boosted trees learn {sets.asked.target} from each set, and are tested on real rows."
    return Section("utility", "Utility", figures, [words, page.beside(figures)])


def pairs(sets: Sets, samples: np.ndarray, nearest: np.ndarray) -> list[str]:
    both, own = np.stack([samples, nearest], 1).reshape(-1, samples.shape[1]), _learned(sets)
    texts = [
        column.texts(np.where((x < 0) & (column.kind in NAMED), np.nan, x))
        for column, x in zip(own, both.T, strict=True)
    ]
    rows = zip(["sample", "nearest"] * len(samples), *texts, strict=True)
    return [page.table(["", *(column.name for column in own)], rows)]
