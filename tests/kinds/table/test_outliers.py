"""Tables with errors in them: what is left out of training, and what scores low."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import undiffuse

WRONG = {
    "creatinine": range(6),
    "kappa": range(6, 12),
    "age": range(12, 18),
    "cause": range(18, 23),
}


def patients(count, seed=0):
    rng = np.random.default_rng(seed)
    kidney, age = rng.normal(size=count), rng.integers(50, 95, count)
    dead = rng.random(count) < (age - 40) / 100
    noise = rng.normal(size=(3, count))
    return pd.DataFrame(
        {
            "record": [f"P{k:05}" for k in rng.permutation(count)],
            "age": age,
            "sex": rng.choice(["female", "male"], count),
            "kappa": np.exp(0.5 * kidney + 0.15 * noise[0]).round(2),
            "lambda": np.exp(0.5 * kidney + 0.15 * noise[1]).round(2),
            "creatinine": np.exp(0.1 * kidney + 0.25 * noise[2]).round(1),
            "dead": dead.astype(int),
            "cause": pd.Series(rng.choice(["heart", "cancer", "lungs"], count)).where(dead),
        }
    )


@pytest.fixture(scope="module")
def dirty():
    rows = patients(1500)
    rows.loc[WRONG["creatinine"], "creatinine"] *= 88
    rows.loc[WRONG["kappa"], "kappa"] *= 10
    rows.loc[WRONG["age"], "age"] = 999
    rows.loc[WRONG["cause"], ["dead", "cause"]] = 0, "heart"
    rows.loc[23, "sex"] = "femael"
    return rows.round(2)


@pytest.fixture(scope="module")
def folder(dirty, tmp_path_factory):
    home = tmp_path_factory.mktemp("dirty")
    with pytest.warns(UserWarning) as heard:
        undiffuse.train(dirty, home, iterations=200, width=16)
    said = " ".join(str(each.message) for each in heard)
    assert "dead = 0' is broken by rows 18, 19, 20, 21, 22 of" in said
    return home


@pytest.fixture(scope="module")
def model(folder):
    return undiffuse.load(folder)


def left_out(fitted, table, **settings):
    return sorted({*range(len(table))} - {*fitted(table, **settings).split.trained})


def test_the_errors_among_the_training_rows_score_lowest_and_their_column_is_named(model, dirty):
    scores = model.likelihood(dirty)
    assert (scores.rank[:23] <= 25).all() and scores.rank[23] <= 35
    assert scores.rank[scores.log_density.argmin()] == 1
    named = scores.surprising_column
    assert all({*named[WRONG[name]]} == {name} for name in ("creatinine", "kappa", "age"))
    assert {*named[WRONG["cause"]]} <= {"cause", "dead"} and named[23] == "sex"
    np.testing.assert_allclose(sum(scores.terms.values()), scores.bits_per_dim)


def test_errors_are_neither_replayed_nor_stored(model, folder):
    rows = model.sample(20_000)
    assert rows.age.max() == 94 and rows.creatinine.max() < 3 and rows.kappa.max() < 7
    assert rows.cause.isna().equals(rows.dead == 0)
    assert (
        999
        not in json.loads((folder / "config.json").read_text())["codec"]["marginals"][0]["values"]
    )


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("creatinine", [1.1, 3, 4.3, 10, 88, 1e6, 1e30, 1e300]),
        ("creatinine", [1.1, 0.2, -1, -5, -1e6]),
        ("age", [70, 96, 110, 200, 999, 1e4]),
        ("age", [70, 48, 30, 0, -999]),
        ("dead", [0, 2, 9, 999]),
    ],
)
def test_a_score_falls_with_distance_on_both_sides(model, dirty, column, values):
    row = dirty.query("dead == 0 and 0.9 < kappa < 1.1")[-1:]
    rows = pd.concat(row.assign(**{column: value}) for value in values)
    scores = model.likelihood(rows).log_density
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()


@pytest.mark.slow
def test_a_number_past_a_short_list_scores_below_its_end_however_badly_that_fits(rng):
    stage = rng.integers(1, 9, 1500)
    marks = {f"mark{k}": (stage + rng.integers(3, size=1500)).astype(str) for k in range(8)}
    table = pd.DataFrame({"stage": stage} | {k: np.char.add("m", v) for k, v in marks.items()})
    model = undiffuse.train(table, iterations=300, width=32, rules=False)
    rows = pd.concat(table[stage == 1][:1].assign(stage=value) for value in (1, 8, 9, 10))
    assert (np.diff(model.likelihood(rows).log_density) < 0).all()


def test_the_file_of_scores_has_the_key_the_rank_and_the_column(command, folder, model, dirty):
    rows = dirty[:60].assign(record=[f"{k:04}" for k in range(59)] + ["=1+1"])
    rows.to_csv("t.csv", index=False)
    status, _, errors = command(f"likelihood {folder} t.csv -o scores.csv")
    assert status == 0 and "write .xlsx" in errors
    command(f"likelihood {folder} t.csv -o scores.xlsx")
    expected = model.likelihood("t.csv").to_frame()
    for table in pd.read_csv("scores.csv"), pd.read_excel("scores.xlsx"):
        assert table.record.tolist() == rows.record.tolist()
        assert table["rank"].tolist() == table.log_density.rank().tolist()
        pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_an_index_is_a_key_whatever_its_name(model, dirty):
    rows = dirty[:30].set_index("record").rename_axis("rank").assign(tags=[None, ["a"]] * 15)
    table = model.likelihood(rows, batch_size=7).to_frame()
    assert table.input_rank.tolist() == rows.index.tolist()
    assert sorted(table["rank"]) == [*range(1, 31)]


def test_fill_gives_the_living_no_cause_of_death(model, dirty):
    rows = dirty[23:200].assign(cause=None)
    assert model.fill(rows).cause.notna().equals(rows.dead == 1)


@pytest.mark.slow
def test_fill_needs_no_rule_to_leave_a_cell_empty_and_fills_what_is_mostly_missing(rng):
    rows = patients(1500).drop(columns="record")
    rows["kappa"] = rows.kappa.mask(rng.random(1500) < 0.93)
    model, rows = undiffuse.train(rows, iterations=250, width=16, rules=False), rows[:150]
    for draws in (None, 1):
        with pytest.warns(UserWarning, match="of column 'cause' stay empty"):
            filled = model.fill(rows.assign(cause=None), draws=draws)
        assert filled.cause.notna().equals(rows.dead == 1) and filled.kappa.notna().all()
    assert model.fill(rows, mask=rows.isna().to_numpy()).cause.notna().all()


def test_a_report_names_the_rows_that_break_a_rule(command, folder, dirty):
    dirty.to_csv("t.csv", index=False)
    report = json.loads(command(f"evaluate {folder} t.csv -o r.html --json")[1])
    assert [*report["rules"]["items"].values()] == [[*WRONG["cause"]]]
    page = Path("r.html").read_text("utf-8")
    assert "lines 20, 21, 22, 23, 24 of t.csv" in page and dirty.record[18] not in page


@pytest.mark.slow
@pytest.mark.parametrize("answers", [(0, 1), (1, 2), ("no", "yes")])
def test_a_target_of_two_values_is_judged_by_its_auc(rng, tmp_path, answers):
    sick = rng.random(3000) < 0.25
    table = pd.DataFrame(
        {"dose": rng.normal(9 + 2.0 * sick).round(1), "sick": np.take(answers, sick)}
    )
    model = undiffuse.train(table, iterations=100, width=16, holdout=0.3)
    utility = undiffuse.evaluate(model, table, tmp_path / "r.html", target="sick")["utility"]
    assert "r2" not in utility
    assert [*utility["auc"].values()] == pytest.approx([norm.cdf(2**0.5)] * 2, abs=0.04)
    assert f"up to {answers[0]}<" not in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize("count", [300, 5000])
@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_and_true_spikes_are_kept(fitted, count, seed):
    rng = np.random.default_rng(seed)
    size, gain = rng.lognormal(3, 2, count), rng.lognormal(8.7, 0.9, count).clip(max=30_000)
    gain = np.where(rng.random(count) < 0.07, 99_999, gain) * (rng.random(count) < 0.1)
    table = pd.DataFrame(
        {
            "size": size.round(2),
            "cost": (size * rng.lognormal(0, 0.3, count)).round(2),
            "wealth": (100 * (1 + rng.pareto(1.1, count))).round(),
            "change": rng.standard_t(2.5, count).round(3),
            "gain": gain.round(),
            "claim": (rng.lognormal(7, 1, count) * (rng.random(count) < 0.01)).round(),
        }
    )
    dropped = left_out(fitted, table)
    assert len(dropped) <= 3 and 99_999 not in table.gain[dropped].tolist()


def test_far_values_that_a_category_accounts_for_are_kept(fitted, rng):
    table = pd.DataFrame({"kind": rng.choice(["car", "van"], 900), "t": rng.normal(2, 0.2, 900)})
    table.loc[:7, "t"] += 30
    assert left_out(fitted, table) == [*range(8)]
    assert left_out(fitted, table, keep_outliers=True) == []
    table.loc[:7, "kind"] = "lorry"
    assert left_out(fitted, table) == []


@pytest.mark.parametrize("label", [(0, 1), ("genuine", "fraud")])
@pytest.mark.parametrize("factor", [10, 1000])
def test_a_rare_class_is_kept_and_errors_beside_it_are_not(fitted, rng, label, factor):
    usual, fraud = rng.lognormal(3, 0.5, 4000), np.arange(4000) < 40
    amount = usual * rng.lognormal(0, 0.15, 4000)
    amount[:16] *= factor  # Most frauds look like any other payment.
    amount[100:104] *= factor
    table = pd.DataFrame({"usual": usual, "amount": amount, "label": np.take(label, fraud)})
    assert left_out(fitted, table.round(3)) == [100, 101, 102, 103]


def test_a_rare_class_off_a_trend_is_not_scored_as_errors(rng, tmp_path):
    weight, lorry = rng.normal(1500, 200, 3000), np.arange(3000) < 14
    fuel = weight / 200 * rng.lognormal(0, 0.05, 3000) * (1 + lorry)
    fuel[50] *= 2
    table = pd.DataFrame({"weight": weight, "fuel": fuel, "axles": 2 + lorry}).round(1)
    with pytest.warns(UserWarning, match="1 row.s. look like errors"):
        undiffuse.train(table, tmp_path / "m", iterations=1, width=8, holdout=0)
    costs = undiffuse.load(tmp_path / "m").likelihood(table[:60], steps=2).terms["outliers"]
    assert costs[50] > 5 * costs[:14].max()


def test_a_rule_that_would_erase_a_rare_class_is_not_claimed(fitted, rng):
    table = pd.DataFrame(rng.uniform(1, 100, (3000, 2)).round(2), columns=["net", "tax"])
    table["total"] = table.sum(axis=1).round(2)
    table.loc[:11, "total"] = (table.total * rng.uniform(0.93, 0.97, 3000)).round(2)
    table["buyer"] = rng.choice(["shop", "private"], 3000)
    assert left_out(fitted, table) == [*range(12)]
    table.loc[:11, "buyer"] = "staff"
    assert left_out(fitted, table) == []


def test_markers_in_two_columns_do_not_vouch_for_each_other(fitted, rng):
    table = pd.DataFrame({"age": rng.integers(20, 80, 900), "grade": rng.integers(1, 8, 900)})
    table[:6] = 999
    assert left_out(fitted, table) == [*range(6)]


def test_the_first_of_a_short_list_is_no_amount_in_another_unit(fitted, rng):
    month = np.append([1] * 10, rng.choice(range(5, 12), 2000, p=np.r_[1, 1, 2, 4, 6, 4, 2] / 20))
    assert left_out(fitted, pd.DataFrame({"month": month, "wind": rng.normal(size=2010)})) == []


@pytest.mark.parametrize(
    ("common", "rare"),
    [("Iceland", "Ireland"), ("symptomatic", "asymptomatic"), ("Dominican", "Dominica")],
)
def test_a_repeated_category_that_is_another_word_is_kept(fitted, rng, common, rare):
    table = pd.DataFrame({"name": [rare] * 8 + [common] * 992, "size": rng.normal(size=1000)})
    assert left_out(fitted, table) == []
    table.loc[:7, "name"] = common[:3] + common[4:]
    assert left_out(fitted, table) == [*range(8)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "column", "change"),
    [
        ("total = net + shipping", "total", lambda rows: rows.total + 3),
        ("net = quantity * price", "quantity", lambda rows: rows.quantity % 8 + 1),
        (
            "city determines country",
            "country",
            lambda rows: np.where(rows.country == "FR", "DE", "FR"),
        ),
        ("age determines band", "band", lambda rows: np.where(rows.band == "old", "young", "old")),
        ("delivered > ordered", "delivered", lambda rows: rows.ordered - pd.Timedelta("4D")),
        ("delivered is empty exactly when status = cancelled", "status", lambda rows: "cancelled"),
    ],
)
def test_a_rule_that_a_few_rows_break_is_found_with_those_rows(
    fitted, orders, rule, column, change
):
    table = orders(800)
    clean = fitted(table).codec.describe()["rules"]
    for count in (4, 60):
        rows, dirty = table.query("status == 'done'")[:count], table.copy()
        dirty.loc[rows.index, column] = change(rows)
        found = fitted(dirty)
        if count == 60:
            assert rule not in found.codec.describe()["rules"]
            continue
        assert {*found.codec.describe()["rules"]} == {*clean}
        assert (
            f"{rule!r} is broken by rows {', '.join(map(str, rows.index))} of" in found.notices[-1]
        )


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("y = a + b + c", lambda t: t.a + t.b + t.c),
        ("y = 1.8 * a + 32", lambda t: 1.8 * t.a + 32),
        ("y = 10000 * a / b^2", lambda t: 1e4 * t.a / t.b**2),
        ("y = a * b + c", lambda t: t.a * t.b + t.c),
    ],
)
def test_a_few_wrong_results_hide_no_formula(fitted, rng, rule, formula):
    table = pd.DataFrame(rng.uniform([50, 150, 0], [120, 200, 60], (600, 3)), columns=[*"abc"])
    table = table.round(1).assign(y=lambda rows: formula(rows).round(2))
    table.loc[:5, "y"] = table.y[6:12].to_numpy()
    assert rule in fitted(table).codec.describe()["rules"]
    assert left_out(fitted, table) == [*range(6)]


def test_a_rare_term_and_a_soft_boundary_are_no_errors(fitted, rng):
    table = pd.DataFrame(rng.uniform(0, 100, (2000, 2)).round(2), columns=["net", "tax"])
    table["fee"] = (rng.uniform(5, 50, 2000) * (rng.random(2000) < 0.008)).round(2)
    table["total"] = table.sum(axis=1).round(2)
    table["low"] = rng.normal(500, 10, 2000).round(1)
    table["high"] = (table.low + rng.normal(13, 5, 2000)).round(1)
    assert 3 < (table.high < table.low).sum() < 20
    assert "high >= low" not in fitted(table).codec.describe()["rules"]
    assert left_out(fitted, table) == []


def test_more_training_leaves_out_the_same_errors(model, dirty):
    with warnings.catch_warnings(action="ignore"):
        further = undiffuse.train(dirty[:1400], init=model, iterations=1, holdout=0)
    assert 1400 - 26 <= further.info()["training"]["items"] <= 1400 - 23


def test_a_mistyped_category_is_an_error_even_if_it_repeats_and_a_rare_one_is_not(rng):
    towns = ["Bremen", "Dresden", "Leipzig", "Essen"]
    table = pd.DataFrame({"town": rng.choice(towns, 2000), "size": rng.normal(size=2000).round(1)})
    table.loc[:23, "town"] = (
        ["Dresdne"] * 8 + ["Kassel"] * 8 + ["Fulda", "Gotha", "Jena", "Hof"] * 2
    )
    with pytest.warns(UserWarning) as heard:
        model = undiffuse.train(table, iterations=1, width=8, holdout=0)
    assert "mistyped category on rows 0, 1, 2, 3, 4, 5, 6, 7 of" in " ".join(
        str(w.message) for w in heard
    )
    assert {*model.sample(5000).town} == {*towns, "Kassel", "(other)"}
    rows = pd.DataFrame({"town": ["Essen", "Kassel", "Weimar", "Leipzg", "Dresdne"], "size": 0.0})
    common, rare, new, *mistyped = model.likelihood(rows).log_density
    assert common > rare > new > max(mistyped) + 10


def test_a_hierarchy_survives_a_few_wrong_pairs(fitted, rng):
    pairs = [(f"town{k}", f"state{k % 5}") for k in range(20)] + [("town0", "state3")]
    table = pd.DataFrame([pairs[k] for k in rng.integers(21, size=2000)], columns=["town", "state"])
    wrong = table.query("town != 'town0'").drop_duplicates("town").index[:4]
    table.loc[wrong, "state"] = [f"state{(int(town[4:]) + 1) % 5}" for town in table.town[wrong]]
    assert left_out(fitted, table) == [*wrong]


def test_an_error_sets_neither_a_step_nor_a_pooled_category(fitted, rng):
    grams, sex = rng.integers(120, 250, 400) * 25.0, rng.choice(["female", "male"], 400)
    table = pd.DataFrame({"grams": grams, "sex": sex})
    table.loc[:15, "grams"] /= 1000
    table.loc[16:17, "sex"] = "feamle", "Female"
    found = fitted(table, pool=None)
    assert sorted(found.split.trained) == [*range(18, 400)]
    rows = found.drawn()
    assert not (rows.grams % 25).any() and {*rows.sex} == {"female", "male"}


def test_a_large_minority_off_a_trend_costs_nothing(rng):
    x = rng.normal(size=2000)
    table = pd.DataFrame({"x": x, "y": x + rng.normal(0, 0.05, 2000) + (rng.random(2000) < 0.1)})
    model = undiffuse.train(table, iterations=1, width=8, holdout=0)
    assert model.info()["training"]["items"] == 2000
    assert model.likelihood(table, steps=2).terms["outliers"].mean() < 0.05


def test_a_short_list_of_numbers_keeps_its_tail(fitted, rng):
    levels = np.append(rng.normal(1, 0.2, 3000), np.linspace(2, 6, 15)).round(1)
    drawn = fitted(pd.DataFrame({"level": levels}), pool=None).drawn(count=100_000).level
    assert (drawn > 3).mean() == pytest.approx((levels > 3).mean(), rel=0.3)
