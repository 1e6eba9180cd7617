"""SDMetrics and mostlyai-engine, which each need an environment. `tables.py` runs this.

python table_peers.py score REAL.csv SYNTHETIC.csv ...
python table_peers.py argn REAL.csv SYNTHETIC.csv MINUTES ROWS
"""

import json
import sys
import tempfile
import time

import pandas as pd


def read(path: str) -> pd.DataFrame:
    rows = pd.read_csv(path)
    words = rows.select_dtypes(exclude="number")
    dated = [c for c in words if words[c].astype(str).str.match(r"\d{4}-\d\d-\d\d").all()]
    return rows.assign(**{name: pd.to_datetime(rows[name]) for name in dated})


def score(real: pd.DataFrame, synthetic: pd.DataFrame) -> dict:
    """Return SDMetrics' errors, and the trend error again with both tables in the same bins.

    SDMetrics bins each table over its own range, so other extremes alone look like other trends.
    """
    pinned = synthetic.copy()
    for name in real.select_dtypes(["number", "datetime"]):
        if pinned[name].nunique() > 1:
            low, high = real[name].min(), real[name].max()
            ends = [pinned[name].idxmin(), pinned[name].idxmax()]
            pinned[name] = pinned[name].astype(real[name].dtype, errors="ignore").clip(low, high)
            pinned.loc[ends, name] = [low, high]
    return errors(real, synthetic) | {"same_bins": errors(real, pinned)["trend_error"]}


def errors(real: pd.DataFrame, synthetic: pd.DataFrame) -> dict:
    """Score the columns and their pairs. A missing category counts as one more category."""
    from sdmetrics.reports.single_table import QualityReport

    sorts = {"O": "categorical", "M": "datetime"}
    kinds = {name: sorts.get(real[name].dtype.kind, "numerical") for name in real}
    gaps = {name: "?" for name, kind in kinds.items() if kind == "categorical"}
    report = QualityReport()
    # Every pair counts, however weakly its columns are related.
    report.real_correlation_threshold = report.real_association_threshold = 0
    about = {"columns": {name: {"sdtype": kind} for name, kind in kinds.items()}}
    report.generate(real.fillna(gaps), synthetic.fillna(gaps), about, verbose=False)
    shape, trend = 100 * (1 - report.get_properties()["Score"])
    return {"shape_error": shape, "trend_error": trend}


def argn(real: pd.DataFrame, minutes: float, count: int) -> tuple[pd.DataFrame, dict]:
    """Fit and sample TabularARGN, without its protection of rare values, which costs fidelity."""
    from mostlyai.engine import TabularARGN

    with tempfile.TemporaryDirectory() as folder:
        model = TabularARGN(
            max_training_time=minutes,
            max_epochs=10_000,
            value_protection=False,
            workspace_dir=folder,
            random_state=0,
            verbose=0,
        )
        started = time.monotonic()
        model.fit(real)
        fitted = time.monotonic()
        rows = model.sample(n_samples=count)
    return rows, {"seconds": fitted - started, "speed": count / (time.monotonic() - fitted)}


if __name__ == "__main__":
    job, source, *rest = sys.argv[1:]
    if job == "score":
        print(json.dumps([score(read(source), read(path)) for path in rest]))
    else:
        rows, figures = argn(read(source), float(rest[1]), int(rest[2]))
        rows.to_csv(rest[0], index=False)
        print(json.dumps(figures))
