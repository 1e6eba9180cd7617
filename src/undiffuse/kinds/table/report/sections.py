"""Report on a table's columns: each alone, in pairs, and as training data for a predictor."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from undiffuse.errors import InputError, choose
from undiffuse.files.columns.column import NAMED
from undiffuse.kinds.table.codec import learned_columns
from undiffuse.kinds.table.marginals.fitting import is_list
from undiffuse.kinds.table.privacy.people import FEWEST
from undiffuse.kinds.table.privacy.tally import Tally
from undiffuse.kinds.table.report.sets import RowSets
from undiffuse.report import page
from undiffuse.report.page import Element, Section
from undiffuse.report.sets import COMPARED, Sets

BINS, COMMONEST, PAIRED, WORST = 8, 12, 40, 10
BySet = dict[str, np.ndarray]


def _binned(tally: Tally, values: BySet) -> tuple[list[str], BySet]:
    """Name a column's bins, and put each set of values into them.

    The bins are the commonest categories, each of a few numbers, or ranges between quantiles. The
    last bin holds missing values. No name is a value that only a few people in `tally` have.
    """
    column = tally.column
    if column.kind in NAMED or len(tally) < 2 or (is_list(tally, 0) and len(tally) <= COMMONEST):
        shown = tally.shared & ((tally.values >= 0) | (column.kind not in NAMED))
        common = tally.values[shown][np.argsort(-tally.rows[shown], kind="stable")[:COMMONEST]]
        common = common if column.kind in NAMED else np.sort(common)
        names = [*column.texts(common), "(others)"]

        def bins(x: np.ndarray) -> np.ndarray:
            return np.append(x[:, None] == common, np.ones((len(x), 1), bool), 1).argmax(1)
    else:
        wanted = np.linspace(0, tally.rows.sum(), BINS + 1)[1:-1]
        edges = np.unique([*map(tally.safe_value_near, tally.rows.cumsum().searchsorted(wanted))])
        edges = edges[~np.isnan(edges)]
        texts = column.texts(edges).tolist()
        names = [*(f"up to {text}" for text in texts), f"above {texts[-1]}" if texts else "all"]

        def bins(x: np.ndarray) -> np.ndarray:
            return edges.searchsorted(x)

    binned = {name: np.where(np.isnan(x), len(names), bins(x)) for name, x in values.items()}
    return [*names, "(missing)"], binned


def _cramer(first: np.ndarray, second: np.ndarray) -> float:
    from scipy.stats.contingency import association, crosstab

    counts = crosstab(first, second).count
    return float(association(counts)) if min(counts.shape) > 1 else 0.0


def _associations(binned: dict[str, BySet]) -> list[dict[str, Any]]:
    """Return Cramér's V for each pair of columns in each set, the samples' worst pairs first."""
    found: list[dict[str, Any]] = [
        {"columns": [a, b]}
        | {name: _cramer(binned[a][name], binned[b][name]) for name in binned[a]}
        for a, b in combinations([*binned][:PAIRED], 2)
    ]
    return sorted(found, key=lambda pair: -abs(pair["samples"] - pair["reference"]))


def columns(sets: RowSets) -> Section:
    """Compare each column's distribution, and each pair's association, with the real ones."""
    charts, figures, binned = [], {}, {}
    people = replace(sets.people, fewest=1 if sets.settings.show_real else FEWEST)
    for place, column in enumerate(learned_columns(sets.model.codec.columns)):
        tally = Tally(sets.values[:, place], people, column)
        bin_names, bins = _binned(tally, {name: x[:, place] for name, x in sets.all.items()})
        shares = {k: np.bincount(x, minlength=len(bin_names)) / len(x) for k, x in bins.items()}
        binned[str(column.name)] = bins
        figures[str(column.name)] = {
            "distance": {
                k: float(np.abs(shares[k] - shares["reference"]).sum() / 2) for k in COMPARED
            },
            "missing": {k: float(shares[k][-1]) for k in shares},
        }
        used = np.flatnonzero(sum(shares.values()))
        rows = [[bin_names[i][:30], page.Bars({k: shares[k][i] for k in COMPARED})] for i in used]
        charts.append(page.Table([], rows, str(column.name)))
    summary = page.Table(
        ["Column", "Distance, samples", "Distance, real", "Missing, samples", "Missing, real"],
        [
            [name, *(about[figure][k] for figure in about for k in COMPARED)]
            for name, about in figures.items()
        ],
    )
    associations = _associations(binned)
    worst = page.Table(
        ["", "Samples", "Real", "Reference"],
        [[" and ".join(p["columns"]), *(p[k] for k in sets.all)] for p in associations[:WORST]],
        "The associations that differ most",
    )
    words = (
        "Samples are orange, and real rows blue. A distance is the share of rows that would have "
        "to change bins. Associations are Cramér's V over those bins, from 0 for none to 1."
    )
    result = {"each": figures, "associations": associations}
    return Section("columns", "Columns", result, [words, *charts, "", summary, worst])


def utility(sets: RowSets) -> Section:
    """Train boosted trees on samples and on real rows, and test both on other real rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.metrics import roc_auc_score

    table, target = learned_columns(sets.model.codec.columns), str(sets.settings.target)
    place = choose({str(column.name): i for i, column in enumerate(table)}, target, "`target`")
    real = sets.values[:, place]
    binary = len(np.unique(real[~np.isnan(real)])) == 2
    classifying = binary or table[place].kind in NAMED

    def features_and_answers(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = rows[~np.isnan(rows[:, place])]
        if len(np.unique(rows[:, place])) < 2:
            raise InputError(f"`target={target!r}` has too few values to be predicted.")
        features = np.nan_to_num(rows, nan=-1e18)
        features[:, place] = 0
        return features, rows[:, place] == np.nanmax(real) if binary else rows[:, place]

    def score(rows: np.ndarray) -> dict[str, float]:
        learner = HistGradientBoostingClassifier if classifying else HistGradientBoostingRegressor
        trees = learner(max_iter=50, early_stopping=False, random_state=0)
        trees.fit(*features_and_answers(rows))
        features, answers = features_and_answers(sets.reference)
        found = {"auc": roc_auc_score(answers, trees.decision_function(features))} if binary else {}
        return found | {"accuracy" if classifying else "r2": trees.score(features, answers)}

    scores = {name: score(sets.all[name]) for name in COMPARED}
    figures = {key: {k: float(scores[k][key]) for k in COMPARED} for key in scores["samples"]}
    words = f"Boosted trees learn {target} from each set, and are tested on real rows."
    return Section("utility", "Utility", figures, [words, page.beside(figures)])


def pairs(sets: Sets, samples: np.ndarray, nearest: np.ndarray) -> list[Element]:
    """Show each sample above its nearest training row."""
    both = np.stack([samples, nearest], 1).reshape(-1, samples.shape[1])
    table = learned_columns(sets.model.codec.columns)
    texts = [
        column.texts(np.where((values < 0) & (column.kind in NAMED), np.nan, values))
        for column, values in zip(table, both.T, strict=True)
    ]
    rows = list(zip(["sample", "nearest"] * len(samples), *texts, strict=True))
    return [page.Table(["", *(column.name for column in table)], rows)]
