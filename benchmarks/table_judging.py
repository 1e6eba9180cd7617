"""How `tables.py` judges synthetic rows, and the sequential trees that it compares them with."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import pairwise_distances_argmin_min, r2_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from table_sets import Table


def plain(rows: pd.DataFrame, real: pd.DataFrame) -> pd.DataFrame:
    """Turn text into the categories that `real` has, and dates into days."""
    columns = {}
    for name, known in real.items():
        if known.dtype == "str":
            levels = pd.Index(sorted(known.dropna().unique()))
            columns[name] = pd.Categorical.from_codes(levels.get_indexer(rows[name]), levels)
        elif known.dtype.kind == "M":
            columns[name] = (pd.to_datetime(rows[name]) - known.min()) / pd.Timedelta(days=1)
        else:
            columns[name] = rows[name].astype(float)
    return pd.DataFrame(columns)


def points(rows: pd.DataFrame, real: pd.DataFrame) -> np.ndarray:
    """Encode rows as one-hot categories, numbers over their range, and missing-value flags."""
    rows, real = (pd.get_dummies(plain(x, real), dtype=float) for x in (rows, real))
    scaled = (rows - real.median()) / (real.max() - real.min()).replace(0, 1)
    return np.hstack([scaled.fillna(0), rows.loc[:, real.isna().any()].isna()])


def utility(synthetic: pd.DataFrame, table: Table) -> float:
    """Return the test AUC, or R^2 for a number, of boosted trees trained on the synthetic rows."""
    target = table.target
    ours, held = (plain(x, table.train).dropna(subset=target) for x in (synthetic, table.test))
    known, truth = ours.pop(target), held.pop(target)
    ours = ours.dropna(axis=1, how="all")
    held = held[ours.columns]
    if table.train[target].nunique() > 10:
        trees = HistGradientBoostingRegressor(random_state=0).fit(ours, known)
        return r2_score(truth, trees.predict(held))
    known, truth = known.astype(str), truth.astype(str)
    trees = HistGradientBoostingClassifier(random_state=0).fit(ours, known)
    odds = zip(trees.classes_, trees.predict_proba(held).T, strict=True)
    return np.mean([roc_auc_score(truth == answer, chance) for answer, chance in odds])


def detection(synthetic: pd.DataFrame, table: Table) -> float:
    """Return the cross-validated AUC of boosted trees that tell synthetic rows from test rows."""
    count = min(len(table.test), len(synthetic))
    both = pd.concat([plain(x[:count], table.train) for x in (synthetic, table.test)])
    fake, trees = np.arange(2 * count) < count, HistGradientBoostingClassifier(random_state=0)
    return roc_auc_score(
        fake, cross_val_predict(trees, both, fake, cv=3, method="predict_proba")[:, 1]
    )


def nearer_train(synthetic: pd.DataFrame, table: Table) -> float:
    """Return the share of rows nearer to a training row than to a test row, of as many of each."""
    parts = synthetic[:8000], table.train[: len(table.test)], table.test
    ours, *others = (points(rows, table.train) for rows in parts)
    train, unseen = (pairwise_distances_argmin_min(ours, rows)[1] for rows in others)
    return np.mean(np.sign((unseen - train).round(6)) + 1) / 2


def judge(synthetic: pd.DataFrame, table: Table) -> dict[str, float]:
    return {f.__name__: float(f(synthetic, table)) for f in (utility, detection, nearer_train)}


def sequential_trees(real: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Draw each column from the leaves of a tree on the columns before it, as R's synthpop does.

    As in synthpop, a separate tree decides whether a number is missing.
    """
    rng, coded = np.random.default_rng(seed), plain(real, real)
    donors = {real.columns[0]: rng.integers(len(real), size=len(real))}

    def drawn(kind: type, answers: pd.Series, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        tree = kind(min_samples_leaf=20, random_state=0).fit(old, answers)
        leaves = answers.groupby(tree.apply(old)).groups
        return np.array([rng.choice(leaves[leaf]) for leaf in tree.apply(new)])

    def rows() -> pd.DataFrame:
        return pd.DataFrame({name: real[name].array[each] for name, each in donors.items()})

    for name in real.columns[1:]:
        old, new = (points(x, real[list(donors)]) for x in (real, rows()))
        values, gaps = coded[name], coded[name].isna()
        if values.dtype == "category":
            donors[name] = drawn(DecisionTreeClassifier, values.cat.codes, old, new)
            continue
        donors[name] = drawn(DecisionTreeRegressor, values[~gaps], old[~gaps], new)
        if gaps.any():
            flagged = drawn(DecisionTreeClassifier, gaps, old, new)
            donors[name] = np.where(gaps[flagged], flagged, donors[name])
    return rows()
