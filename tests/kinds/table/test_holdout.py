"""Held-out rows teach nothing."""

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse.jobs.train import training
from undiffuse.parts.batches.rows import split
from undiffuse.settings import Training

QUICK = {"iterations": 3, "width": 16}
HELD = split(200, None, 0)[1]


@pytest.fixture
def table(rng):
    days = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(rng.integers(0, 900, 200), "D")
    return pd.DataFrame(
        {
            "x": rng.normal(size=200).round(1),
            "g": rng.choice(["a", "b"], 200),
            "day": days.strftime("%Y-%m-%d"),
            "price": [f"${cents / 100:.2f}" for cents in rng.integers(100, 9999, 200)],
        }
    )


def with_secrets(table):
    table = table.copy()
    table.iloc[HELD[0]] = [1000.125, "secret", "1999-01-01 10:30", "$1,234.567"]
    table.iloc[HELD[1]] = [np.nan, None, "NA", "?"]
    return table


@pytest.mark.parametrize("in_file", [False, True])
def test_the_codec_is_the_same_whatever_is_held_out(fitted, table, tmp_path, in_file):
    codecs = []
    for rows in (table, with_secrets(table)):
        rows.to_csv(tmp_path / "t.csv", index=False)
        codecs.append(fitted(tmp_path / "t.csv" if in_file else rows, holdout=None).codec)
    assert codecs[0] == codecs[1] and codecs[0].rows == 180


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_knows_its_data_and_goes_on_with_it(table, tmp_path):
    table, folder = with_secrets(table), tmp_path / "m"
    with pytest.warns(UserWarning, match="'g' has a category .* held-out .*`holdout=0`") as heard:
        model = undiffuse.train(table, folder, keep_outliers=True, **QUICK)
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"secret" not in stored and not any("secret" in str(each.message) for each in heard)
    assert np.isfinite(model.config.training["validation_loss"])
    for each in (
        model,
        undiffuse.train(table, init=folder, iterations=2, seed=1),
        undiffuse.train(table, init=folder, iterations=2, holdout=0),
    ):
        rows = each.sample(300)
        assert set(rows.g) == {"a", "b"} and rows.x.max() < 5
    assert undiffuse.evaluate(model, table, n=16)["is_training_data"]
    with pytest.raises(undiffuse.InputError, match="category that the earlier model lacks"):
        undiffuse.train(table.assign(g="c"), init=folder, iterations=2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_resumes_with_held_out_cells_that_have_no_code(table, tmp_path):
    table = with_secrets(table).set_axis(range(4), axis=1)
    settings = QUICK | {"types": {1: "category"}, "missing": -999}
    stages = iter(training(table, tmp_path, Training(**settings, checkpoint_seconds=1e-9)))
    next(stages), next(stages), stages.close()
    with pytest.warns(UserWarning, match="Resuming after"):
        model = undiffuse.train(table, tmp_path, resume=True, **settings)
    assert set(model.sample(99)[1]) == {"a", "b"}


@pytest.mark.parametrize("highest", [5000, 2**63 - 2])
def test_a_fresh_identifier_is_not_that_of_a_held_out_row(fitted, table, highest):
    ids = np.arange(200) * 7 + 1
    ids[HELD[:2]] = 1400, highest
    fresh = fitted(table.assign(id=ids), holdout=None).drawn(count=6000).id
    assert fresh.dtype == "int64" and fresh.is_unique and fresh.min() > 0
    assert not set(fresh) & set(ids)
