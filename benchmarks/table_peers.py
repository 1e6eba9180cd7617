"""SDMetrics and CTGAN, which need an environment of their own. `tables.py` runs this.

python table_peers.py score REAL.csv SYNTHETIC.csv
python table_peers.py ctgan REAL.csv SYNTHETIC.csv MINUTES
"""

import json
import sys
import time

import pandas as pd


def score(real: pd.DataFrame, synthetic: pd.DataFrame) -> dict:
    from sdmetrics.reports.single_table import QualityReport

    kinds = {c: "categorical" if real[c].dtype == object else "numerical" for c in real}
    report = QualityReport()
    # Every pair counts, however weakly its columns are related.
    report.real_correlation_threshold = report.real_association_threshold = 0
    report.generate(
        real, synthetic, {"columns": {c: {"sdtype": k} for c, k in kinds.items()}}, verbose=False
    )
    shape, trend = 100 * (1 - report.get_properties()["Score"])
    return {"shape_error": round(shape, 2), "trend_error": round(trend, 2)}


def ctgan(real: pd.DataFrame, minutes: float) -> tuple[pd.DataFrame, float]:
    """Stopped at the end of the first epoch that is past the time."""
    from ctgan import CTGAN
    from ctgan.synthesizers import ctgan as module

    deadline = time.monotonic() + 60 * minutes
    module.tqdm = lambda epochs, **_: (e for e in epochs if time.monotonic() < deadline)
    model = CTGAN(epochs=10**6)
    model.fit(real, [c for c in real if real[c].dtype == object])
    started = time.monotonic()
    return model.sample(len(real)), len(real) / (time.monotonic() - started)


if __name__ == "__main__":
    job, source, other, *rest = sys.argv[1:]
    if job == "score":
        print(json.dumps(score(pd.read_csv(source), pd.read_csv(other))))
    else:
        rows, speed = ctgan(pd.read_csv(source), float(rest[0]))
        rows.to_csv(other, index=False)
        print(json.dumps({"rows_a_second": round(speed)}))
