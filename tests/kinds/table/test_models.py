import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import undiffuse

QUICK = {"iterations": 3, "width": 16}


def text(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def customers(count, seed):
    rng = np.random.default_rng(seed)
    gold, words = (
        rng.random(count) < 0.3,
        np.array(["a", "the", "late", "box", "was", "fine", "not", "very"]),
    )
    age = rng.normal(35 + 20 * gold, 5).round().astype(int)
    return pd.DataFrame(
        {
            "customer_id": [f"C{i:05}" for i in range(count)],
            "plan": np.where(gold, "gold", "basic"),
            "age": age.astype(str),
            "price": [f"{value:.2f}" for value in rng.normal(2 * age, 3)],
            "refund": np.where(rng.random(count) < 0.7, 0, rng.integers(1, 900, count)).astype(str),
            "zip": rng.choice(["00123", "04500", "99999"], count, p=[0.5, 0.3, 0.2]),
            "joined": (
                pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(0, 900, count), "D")
            ).strftime("%d/%m/%Y"),
            "score": np.where(
                rng.random(count) < 0.1 + 0.7 * gold, "?", rng.integers(0, 99, count).astype(str)
            ),
            "active": rng.choice(["yes", "no"], count),
            "land": "NA",
            "note": [" ".join(rng.choice(words, 9)) for _ in range(count)],
        }
    )


def train_on_customers(home, **settings):
    customers(4000, 0).to_csv(home / "data.csv", index=False)
    with pytest.warns(UserWarning, match="free text|fresh identifiers"):
        undiffuse.train(home / "data.csv", home / "model", **settings)
    return home / "model"


@pytest.fixture(scope="module")
def barely_trained(tmp_path_factory):
    return train_on_customers(tmp_path_factory.mktemp("table"), **QUICK)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    settings = {"iterations": 300, "batch_size": 256, "width": 24}
    return train_on_customers(tmp_path_factory.mktemp("table"), **settings)


def test_kinds_are_inferred_and_nothing_personal_is_stored(command, barely_trained):
    kinds = json.loads(command(f"info {barely_trained} --json")[1])["columns"]
    expected = (
        "identifier category integer number integer category date integer yes/no constant text"
    )
    assert list(kinds.values()) == expected.split()
    assert (
        "C00" not in (config := (barely_trained / "config.json").read_text())
        and "box" not in config
    )


@pytest.mark.slow
def test_samples_keep_forms_spikes_dependence_and_the_pattern_of_gaps(command, folder):
    assert command(f"sample {folder} -n 4000 -o s.csv")[0] == 0
    rows, real = text("s.csv"), customers(4000, 0)
    assert list(rows) == list(real)[:-1] and set(rows.land) == {"NA"}
    assert rows.customer_id.is_unique and not set(rows.customer_id) & set(real.customer_id)
    for name, pattern in {"customer_id": r"C\d{5}", "age": r"\d+", "price": r"\d+\.\d\d"}.items():
        assert rows[name].str.fullmatch(pattern).all()
    assert pd.to_datetime(rows.joined, format="%d/%m/%Y").dt.year.between(2020, 2022).all()
    assert [(rows.zip == "00123").mean(), (rows.refund == "0").mean()] == pytest.approx(
        [0.5, 0.7], abs=0.04
    )
    assert [*(rows.score == "?").groupby(rows.plan).mean()] == pytest.approx([0.1, 0.8], abs=0.06)
    assert (rows.price.astype(float) - 2 * rows.age.astype(int)).std() < 4.5


@pytest.mark.slow
def test_given_cells_are_kept_and_steer_the_rest(command, folder):
    command(f"sample {folder} -n 500 -o s.parquet --given plan=gold --given zip=00123")
    rows = pd.read_parquet("s.parquet")
    assert set(rows.plan + rows.zip) == {"gold00123"} and rows.age.mean() == pytest.approx(
        55, abs=2
    )
    assert undiffuse.load(folder).sample(300, given={"age": 30}).price.mean() == pytest.approx(
        60, abs=3
    )
    assert "which has basic, gold" in command(f"sample {folder} -o t.csv --given plan=tin")[2]


@pytest.mark.slow
def test_fill_keeps_every_known_cell_and_guesses_well(command, folder, rng):
    real = customers(300, 1).assign(
        price=lambda rows: " " + rows.price.str.replace(".", ",") + "00"
    )
    hidden = (rng.random(real.shape) < 0.2) & real.columns.isin(["plan", "price"])
    real.mask(hidden, "").to_csv("gaps.csv", sep=";", index=False)
    assert "Filled" in command(f"fill {folder} gaps.csv -o full.csv")[2]
    rows = text("full.csv", sep=";")
    assert ((rows == real) | hidden | (real == "?")).all().all() and not rows.isin(
        ["", "?"]
    ).any().any()
    assert (rows.plan == real.plan)[hidden[:, 1]].mean() > 0.9
    assert (rows.price.str.replace(",", ".").astype(float) - 2 * real.age.astype(int))[
        hidden[:, 3]
    ].abs().mean() < 2
    for ending in ("xlsx", "parquet"):
        assert command(f"fill {folder} gaps.csv -o full.{ending} --draws 2")[0] == 0
    twice = pd.read_parquet("full.parquet")
    assert twice.price[::2].ne(twice.price[1::2].to_numpy()).mean() == pytest.approx(
        hidden[:, 3].mean(), abs=0.01
    )


@pytest.mark.slow
def test_corrupted_rows_rank_below_real_ones(folder):
    model, real = undiffuse.load(folder), customers(200, 2)
    swapped = real.assign(price=real.price[::-1].to_numpy())
    scores = [model.likelihood(x).log_density for x in (real, swapped, real.assign(zip="12345"))]
    assert (scores[0][:, None] > scores[1]).mean() > 0.8 and (scores[0] > scores[2]).all()
    np.testing.assert_allclose(
        model.likelihood(real[:9], batch_size=2).log_density, scores[0][:9], atol=0.01
    )


@pytest.mark.slow
def test_the_likelihood_of_categories_is_their_log_probability(rng):
    pairs, shares = (
        [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")],
        np.array([0.45, 0.05, 0.1, 0.4]),
    )
    table = pd.DataFrame(pairs, columns=["first", "second"])
    rows = table.take(rng.choice(4, 8000, p=shares))
    model = undiffuse.train(rows, iterations=200, width=16, batch_size=512, holdout=0)
    np.testing.assert_allclose(model.likelihood(table).log_density, np.log(shares), atol=0.2)


def test_a_dataframe_comes_back_with_its_dtypes(rng, tmp_path):
    table = pd.DataFrame(
        {
            0: rng.normal(size=60).astype("float32"),
            "count": pd.array([*rng.integers(0, 9, 59), None], "Int16"),
            "size": pd.Categorical(rng.choice(["s", "m", "l"], 60), ["s", "m", "l"], ordered=True),
            "flag": rng.random(60) < 0.5,
            "code": rng.choice(["007", "12"], 60),
            "when": pd.to_datetime(rng.integers(0, 10**8, 60), unit="s", utc=True).tz_convert(
                "Asia/Tokyo"
            ),
        }
    )
    undiffuse.train(table, tmp_path, **QUICK)
    model = undiffuse.load(tmp_path)
    holed = table.mask(np.eye(60, 6, dtype=bool) & (table.columns != "flag")).set_axis(range(5, 65))
    for result in (model.sample(20), model.fill(holed)):
        pd.testing.assert_series_equal(result.dtypes, table.dtypes)
    assert result.notna().all().all() and result.iloc[6:59].equals(holed.iloc[6:59])
    assert set(model.sample(50).code) == {"007", "12"}


@pytest.mark.slow
def test_wide_tables_and_thousands_of_categories_train(rng):
    answers = pd.DataFrame(rng.choice(["yes", "no"], (100, 200), p=[0.8, 0.2]))
    assert (undiffuse.train(answers, **QUICK).sample(50) == "yes").mean().mean() == pytest.approx(
        0.8, abs=0.04
    )
    many = pd.DataFrame({"shop": [f"s{i % 5000}" for i in range(20_000)]})
    model = undiffuse.train(many, pool=1, **QUICK)
    assert sum(model.codec.layout.states) == 142 and model.sample(1000).shop.nunique() > 850


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:At `steps")
def test_a_table_calibrates_and_distils(folder, monkeypatch):
    monkeypatch.setattr("undiffuse.jobs.calibrate.TRIALS", 1)
    monkeypatch.setattr("undiffuse.jobs.calibrate.UPDATES", 2)
    model = undiffuse.load(folder)
    student = undiffuse.distill(model, iterations=3, batch_size=128)
    fast, gold = student.sample(1000, steps=2), student.sample(500, given={"plan": "gold"}, steps=2)
    assert (student.sample(500, given={"age": 30}).plan == "basic").mean() > 0.93
    assert (gold.age.mean(), gold.price.mean()) == pytest.approx((55, 110), rel=0.08)
    fitted = undiffuse.calibrate(model, 4, batch_size=2048).sample(
        1000, steps=4, solver="calibrated"
    )
    for rows in (fast, fitted):
        assert [*rows.groupby("plan").age.mean()] == pytest.approx([35, 55], abs=3.5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sample {} -o x.npy", "end x.npy in .csv"),
        ("sample {} -o x.csv --given plan", "COLUMN=VALUE"),
        ("denoise {} t.csv -o x.csv --noise-std 1", "This one is of a table"),
        ("interpolate {} t.csv -o x.csv", "This one is of a table"),
        ("likelihood {} t.csv", "lacks the column 'plan'"),
        ("train t.csv -o m --crop 4", "--crop is for models of images"),
        ("train t.csv -o m --types c=text", "Unknown column in --types"),
        ("train t.csv -o m --types b=integer --pool 1", "'x' in column 'b', on line 2"),
        ("train t.csv -o m", "has 3 rows to train on, and a model keeps only what 5 people share"),
        ("train t.csv -o m --person c", "Unknown --person 'c'"),
    ],
)
def test_mistakes_name_their_cause(command, barely_trained, line, words):
    pd.DataFrame({"a": [1, 2, 3], "b": ["x", "y", "x"]}).to_csv("t.csv", index=False)
    status, _, errors = command(line.format(barely_trained))
    assert status == 2 and words in errors


def test_fill_changes_no_known_cell_of_any_type(rng, tmp_path):
    days = pd.Series(pd.date_range("2001-01-01", periods=60, freq="MS"))
    table = pd.DataFrame({"count": rng.integers(0, 99, 60), "month": days, "day": days.dt.date})
    table["price"] = [Decimal(int(cents)) / 100 for cents in rng.integers(1, 900, 60)]
    model = undiffuse.train(table, **QUICK)
    assert model.sample(50).month.dt.is_month_start.all()
    holed = table[:3].assign(count=[33.7, None, 1e20], month=np.nan).mask(np.eye(3, 4, 2, bool))
    holed.to_csv(tmp_path / "t.csv", index=False)
    for filled in (model.fill(tmp_path / "t.csv"), model.fill(holed)):
        assert [*filled["count"][::2]] == [33.7, 1e20] and filled.month.dt.is_month_start.all()
    assert [{*map(type, filled[name])} for name in ("day", "price")] == [{datetime.date}, {Decimal}]


@pytest.mark.slow
def test_the_likelihood_of_numbers_is_their_log_density(rng):
    exact = multivariate_normal([5, -1], [[4, 1.8], [1.8, 1]])
    model = undiffuse.train(
        pd.DataFrame(exact.rvs(8000, rng)), iterations=250, width=16, batch_size=256
    )
    rows = exact.rvs(1000, rng)
    assert (
        model.likelihood(pd.DataFrame(rows)).log_density - exact.logpdf(rows)
    ).mean() == pytest.approx(0, abs=0.15)
