"""Synthetic rows and imputation on UCI Adult (Becker and Kohavi), beside peers.

    python -m venv peers && peers/bin/pip install sdmetrics ctgan
    python benchmarks/tables.py synthesis TRAIN.csv TEST.csv --peer-python peers/bin/python
    python benchmarks/tables.py imputation TRAIN.csv TEST.csv

The last column is the target. Models and samples are kept in --out, and reused.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import undiffuse


def categorical(rows: pd.DataFrame, real: pd.DataFrame) -> pd.DataFrame:
    words = real.select_dtypes("str")
    return rows.astype({c: pd.CategoricalDtype(sorted(words[c].unique())) for c in words})


def one_hot(rows: pd.DataFrame, real: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(categorical(rows, real), dtype=float)


def judge(synthetic: pd.DataFrame, real: pd.DataFrame, test: pd.DataFrame) -> dict:
    """`nearer_train` is the share of rows that lie nearer a training row than a held-out one."""
    ours, held = categorical(synthetic, real), categorical(test, real)
    trees = HistGradientBoostingClassifier(random_state=0)
    odds = trees.fit(ours.iloc[:, :-1], ours.iloc[:, -1]).predict_proba(held.iloc[:, :-1])[:, 1]
    count = min(len(test), len(synthetic))
    both, fake = pd.concat([ours[:count], held[:count]]), np.arange(2 * count) < count
    told = cross_val_predict(trees, both, fake, cv=3, method="predict_proba")[:, 1]
    scale = one_hot(real, real).agg(np.ptp).clip(lower=1)
    points = [one_hot(x, real) / scale for x in (synthetic[:4000], real[: len(test)], test)]
    train, unseen = (pairwise_distances_argmin_min(points[0], x)[1] for x in points[1:])
    return {
        "utility": round(roc_auc_score(held.iloc[:, -1].cat.codes, odds), 4),
        "detection": round(roc_auc_score(fake, told), 3),
        "nearer_train": round(float(np.mean(np.sign(unseen - train) + 1) / 2), 3),
    }


def sequential_trees(real: pd.DataFrame) -> pd.DataFrame:
    """Each column is drawn from the leaf of a tree on those before it, as R's synthpop does."""
    rng = np.random.default_rng(0)
    rows = real.iloc[rng.integers(len(real), size=len(real)), :1].reset_index(drop=True)
    for name in real.columns[1:]:
        seen, new = (one_hot(x[rows.columns], real[rows.columns]) for x in (real, rows))
        kind = DecisionTreeClassifier if real[name].dtype == "str" else DecisionTreeRegressor
        tree = kind(min_samples_leaf=20, random_state=0).fit(seen, real[name])
        leaves = real.groupby(tree.apply(seen)).indices
        rows[name] = real[name].to_numpy()[[rng.choice(leaves[leaf]) for leaf in tree.apply(new)]]
    return rows


def synthesis(
    given: argparse.Namespace, folder: Path, real: pd.DataFrame, test: pd.DataFrame
) -> None:
    def peer(*arguments: object) -> dict:
        line = [given.peer_python, Path(__file__).with_name("table_peers.py"), *map(str, arguments)]
        return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)

    paths = {name: given.out / f"adult-{name}.csv" for name in ("undiffuse", "trees", "ctgan")}
    line = [
        sys.executable,
        "-m",
        "undiffuse",
        "sample",
        folder,
        "--force",
        "-o",
        paths["undiffuse"],
    ]
    for count in (200_000, len(real)):
        started = time.perf_counter()
        subprocess.run([*line, "-n", str(count)], check=True, capture_output=True)
        print(f"sample -n {count}: {count / (time.perf_counter() - started):.0f} rows a second")
    sequential_trees(real).to_csv(paths["trees"], index=False)
    if not paths["ctgan"].exists():
        print("ctgan", peer("ctgan", given.train, paths["ctgan"], given.minutes))
    for name, path in paths.items():
        row = peer("score", given.train, path) | judge(pd.read_csv(path), real, test)
        print(name, json.dumps(row), flush=True)
    print("held-out rows", peer("score", given.train, given.test))
    print("training rows", judge(real, real, test))


def iterative(real: pd.DataFrame, holed: pd.DataFrame) -> pd.DataFrame:
    """Each category is its place by frequency, and a guess is rounded to one."""
    words = {c: real[c].value_counts().index for c in real.select_dtypes("str")}

    def coded(rows: pd.DataFrame) -> pd.DataFrame:
        places = {
            c: pd.Series(own.get_indexer(rows[c])).replace(-1, np.nan) for c, own in words.items()
        }
        return rows.assign(**places).astype(float)

    trees = ExtraTreesRegressor(30, min_samples_leaf=3, n_jobs=-1, random_state=0)
    imputer = IterativeImputer(trees, max_iter=3, random_state=0)
    both = imputer.fit_transform(pd.concat([coded(real), coded(holed)]))
    result = pd.DataFrame(both[len(real) :], columns=real.columns)
    return result.assign(**{c: own[result[c].round().astype(int)] for c, own in words.items()})


def imputation(folder: Path, real: pd.DataFrame, test: pd.DataFrame) -> None:
    test, numbers = test[:4000], real.select_dtypes("number").columns
    hidden = (test != "?") & (np.random.default_rng(0).random(test.shape) < 0.2)
    for name, fill in {
        "undiffuse": undiffuse.load(folder).fill,
        "iterative": lambda x: iterative(real, x),
    }.items():
        started = time.perf_counter()
        filled = fill(test.mask(hidden))
        errors = ((filled[numbers] - test[numbers]) / real[numbers].std()).where(hidden[numbers])
        right = (filled == test).where(hidden).drop(columns=numbers).astype(float)
        print(
            f"{name}: categories right {right.mean().mean():.3f}, RMS error "
            f"{(errors**2).mean().pow(0.5).mean():.3f} and absolute error "
            f"{errors.abs().mean().mean():.3f} deviations, {time.perf_counter() - started:.0f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["synthesis", "imputation"])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    given = parser.parse_args()
    if not (folder := given.out / f"adult-{given.minutes:g}").exists():
        undiffuse.train(given.train, folder, minutes=given.minutes)
    real, test = pd.read_csv(given.train), pd.read_csv(given.test)
    if given.job == "synthesis":
        synthesis(given, folder, real, test)
    else:
        imputation(folder, real, test)


if __name__ == "__main__":
    main()
