"""Rules in samples, conditions, filled gaps and likelihoods."""

import itertools

import numpy as np
import pandas as pd
import pytest

import undiffuse


@pytest.fixture(scope="module")
def folder(tmp_path_factory, orders):
    home = tmp_path_factory.mktemp("orders")
    undiffuse.train(orders(1500), home, iterations=250, width=24, batch_size=192)
    return home


@pytest.fixture(scope="module")
def model(folder):
    return undiffuse.load(folder)


def test_samples_keep_every_rule_and_the_distance_between_dates(model, orders, faults):
    rows, real = model.sample(20_000), orders(1500)
    assert faults(rows) == []
    days = (rows.delivered - rows.ordered).dt.days.value_counts(normalize=True)
    assert sorted(days.index) == [*range(1, 10)] and days.max() < 0.14
    assert rows.total.between(real.total.min(), real.total.max()).all()
    assert (rows.shipping == 0).mean() == pytest.approx(0.5, abs=0.04)


def test_an_untrained_model_keeps_them_too(orders, faults):
    assert faults(undiffuse.train(orders(300), iterations=1, width=8).sample(2000)) == []


def test_a_row_does_not_depend_on_its_batch(model):
    pd.testing.assert_frame_equal(
        model.sample(200, batch_size=37)[:150], model.sample(150), atol=0.1
    )


@pytest.mark.parametrize(
    "given",
    [
        {"total": 50.0},
        {"net": 60.0, "quantity": 4},
        {"delivered": pd.Timestamp(2023, 3, 5)},
        {"country": "FR", "code": 103},
        {"band": "old", "weekday": "Monday"},
        {"status": "cancelled"},
    ],
    ids=str,
)
def test_given_cells_keep_the_rules(model, faults, given):
    rows = model.sample(100, given=given)
    assert faults(rows) == [] and (rows[list(given)] == list(given.values())).all().all()
    assert rows.age.nunique() > 10


def test_ranges_and_sets_give_the_conditional_distribution(model):
    pool = model.sample(30_000)
    for given, chosen in {
        ("age>=70",): pool.age >= 70,
        ("age>=70", "status=returned|cancelled"): (pool.age >= 70) & (pool.status != "done"),
        ("age>40", "age<50", "city!=Rome"): pool.age.between(41, 49) & (pool.city != "Rome"),
        ("price=10..20",): pool.price.between(10, 20),
    }.items():
        rows, expected = model.sample(1500, given=list(given)), pool[chosen]
        assert rows.age.between(expected.age.min(), expected.age.max()).all()
        assert set(rows.status) == set(expected.status) and set(rows.city) == set(expected.city)
        assert rows.price.max() <= (20 if "price" in given[0] else np.inf)
        assert rows.age.mean() == pytest.approx(expected.age.mean(), abs=1.5)
        shares = [(each.status == "returned").mean() for each in (rows, expected)]
        assert shares[0] == pytest.approx(shares[1], abs=0.09)


def test_python_spells_ranges_and_sets_in_its_own_way(model, faults):
    given = {"city": {"Bonn", "Rome"}, "age": pd.Interval(30, 32, "right"), "total": ">200"}
    rows = model.sample(200, given=given)
    assert (set(rows.city), set(rows.age), faults(rows)) == ({"Bonn", "Rome"}, {31, 32}, [])
    assert rows.total.min() > 200


def test_a_table_of_conditions_has_a_row_for_each_sample(command, folder, faults):
    with open("wanted.csv", "w") as file:
        file.write("age;city;price\n30;Rome;12,50\n>=80;;NA\n;Lyon|Kiel;<10\n")
    assert (
        "Wrote 60 samples" in command(f"sample {folder} --given wanted.csv --draws 20 -o s.csv")[2]
    )
    rows = pd.read_csv("s.csv", parse_dates=["ordered", "delivered"])
    first, second, third = rows[:20], rows[20:40], rows[40:]
    assert (first[["age", "city", "price"]] == [30, "Rome", 12.5]).all().all() and not faults(rows)
    assert second.age.min() >= 80 and second.city.nunique() > 2
    assert set(third.city) == {"Lyon", "Kiel"} and third.price.max() < 10
    cycled = undiffuse.load(folder).sample(5, given=pd.DataFrame({"age": [20, 40]}))
    assert cycled.age.tolist() == [20, 40, 20, 40, 20]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"city": "Rome", "country": "FR"}, "breaks the rule 'city determines country'"),
        (["age>=200"], "leaves no value of the training data, which has 18 to 89"),
        (["age>30", "age<31"], "leaves no value"),
        (["age=20", "age>30"], "fixes 'age' outside"),
        (["city>Rome"], "is a range, and the column has Bonn"),
        (["city=Rome|Oslo"], "city=Oslo is not in the training data"),
        (["age=18-30"], "cannot be read: write a value as in 12, a range as"),
        (["age=>65"], "did you mean age>=65"),
        (pd.DataFrame({"age": [20, 7]}), "age=7, on row 1 of the DataFrame, is not in"),
        (["band=young", "age>50"], "No row for `given` satisfied .* in 4,096 attempts"),
    ],
    ids=str,
)
def test_what_cannot_be_met_ends_with_a_message(model, given, words):
    with pytest.raises(undiffuse.InputError, match=words):
        model.sample(50, given=given)


def test_a_category_that_looks_like_a_range_stands_for_itself(command):
    pd.DataFrame({"pay": ["<=50K", ">50K", "a|b"] * 9}).to_csv("t.csv", index=False)
    command("train t.csv -o m --iterations 1 --width 8")
    for wanted, expected in {
        ">50K": [">50K"],
        "a|b": ["a|b"],
        "<=50K|>50K": ["<=50K", ">50K"],
    }.items():
        assert sorted(set(undiffuse.load("m").sample(30, given=f"pay={wanted}").pay)) == expected


@pytest.mark.parametrize("draws", [None, 2])
def test_fill_solves_what_the_rules_settle(model, orders, faults, rng, draws):
    real = orders(150, seed=1).query("total < 400").reset_index(drop=True)
    hidden = pd.DataFrame(rng.random(real.shape) < 0.15, columns=real.columns)
    filled = model.fill(real.mask(hidden), draws=draws)
    assert faults(filled) == [] and filled.drop(columns="delivered").notna().all().all()
    first, sums = filled[:: draws or 1].reset_index(drop=True), ["net", "shipping", "total"]
    alone = hidden[sums].sum(axis=1) == 1
    np.testing.assert_allclose(first[sums][alone], real[sums][alone])
    assert ((first == real) | hidden | real.isna()).all().all()


def test_fill_says_what_it_cannot_keep(model, orders):
    rows = orders(3, seed=2).assign(status="done", delivered=pd.NaT)
    rows.loc[0, "total"] += 1
    rows.loc[1, ["city", "country"]] = None, "DE"
    rows.loc[2, ["quantity", "price", "net", "shipping", "total"]] = None, 30.0, 45.0, 0.0, 45.0
    with pytest.warns(UserWarning) as caught:
        filled = model.fill(rows)
    said = " ".join(str(each.message) for each in caught)
    assert "'total = net + shipping' is broken by row 0" in said and "1 row(s) keep their" in said
    assert filled.total[0] == rows.total[0] and filled.city[1] in ("Bonn", "Kiel")
    assert filled.delivered.notna().tolist() == [True, True, False]


def test_evaluate_counts_the_rows_that_break_a_rule(model, orders):
    rows = orders(60, seed=3)
    rows.loc[:6, "total"] += 1
    report = undiffuse.evaluate(model, rows, n=20, steps=2)
    assert report["rules"]["each"]["total = net + shipping"] == {"samples": 0, "real": 7}
    assert any("7 of the given rows break" in line for line in report["advice"])


def test_more_training_refuses_many_rows_that_break_a_rule(model, orders):
    rows = orders(1500).assign(total=lambda rows: rows.total + (rows.index % 20 == 4))
    with pytest.raises(undiffuse.InputError, match="broken by rows 4, 24, "):
        undiffuse.train(rows, init=model, iterations=1)


def test_more_training_keeps_the_rules_under_any_objective(model, orders, faults):
    further = undiffuse.train(orders(1500), init=model, iterations=2, batch_size=32)
    assert not further.denoiser.chain.own.equal(model.denoiser.chain.own)
    with pytest.warns(UserWarning, match="trains only how numbers are placed"):
        quick = undiffuse.train(orders(1500), init=model, objective="consistency", iterations=2)
    assert faults(further.sample(200)) == faults(quick.sample(200)) == []


def test_a_model_that_seldom_keeps_its_rules_says_so(rng):
    table = pd.DataFrame(
        np.sort(rng.random((200, 2)) * 0.02) + rng.random((200, 1)), columns=[*"ab"]
    )
    with pytest.warns(UserWarning, match="of the model's rows keep its rules"):
        undiffuse.train(table, iterations=1, width=8, rules=False, rule="a + 0 <= b <= a + 0.02")


def test_a_broken_rule_is_an_outlier(model, orders):
    rows = orders(60, seed=4).query("total < 400")
    scores = [model.likelihood(x).log_density for x in (rows, rows.assign(total=rows.total + 1))]
    assert np.isfinite(scores).all() and (scores[0] - scores[1] > 10).all()


def test_the_likelihood_adds_up_to_one_and_is_that_of_the_samples(rng):
    """With a derived column, a range that it must keep, and an order that is kept by redrawing."""
    a, b, c = rng.integers(0, 5, (3, 900))
    table = pd.DataFrame({"a": a, "b": b, "sum": a + b, "c": c}).query("a + b <= 6 and c <= a + b")
    model = undiffuse.train(table, iterations=2, width=8, rule="c <= a + b")
    assert "sum = a + b" in model.info()["rules"] and model.codec.accepted < 0.9
    every = pd.DataFrame(itertools.product(*map(range, (5, 5, 7, 5))), columns=table.columns)
    chances = np.exp(model.likelihood(every).log_density)
    assert chances.sum() == pytest.approx(1, abs=0.02)
    shares = model.sample(20_000).value_counts(normalize=True)
    expected = shares.reindex(pd.MultiIndex.from_frame(every), fill_value=0)
    np.testing.assert_allclose(chances, expected, atol=0.003)


def test_a_distance_keeps_the_likelihood_normalised(rng):
    start = rng.integers(0, 60, 3000)
    table = pd.DataFrame({"start": start, "end": start + rng.integers(0, 4, 3000)})
    model = undiffuse.train(table, iterations=2, width=8, holdout=0)
    every = pd.DataFrame(itertools.product(range(60), range(63)), columns=table.columns)
    chances = np.exp(model.likelihood(every).log_density)
    inside = (every.end - every.start).between(0, 3)
    assert chances[inside].sum() == pytest.approx(1, abs=0.01) and chances[~inside].sum() < 0.05
    assert np.median(chances[inside]) == pytest.approx(1 / 240, rel=0.1)


@pytest.mark.slow
def test_a_ratio_keeps_its_rows_that_divide_by_zero(rng):
    shown = np.where(rng.random(600) < 0.2, 0, rng.integers(50, 900, 600))
    table = pd.DataFrame({"shown": shown, "clicks": rng.binomial(shown, 0.3)})
    table["rate"] = (table.clicks / table.shown).fillna(0).round(4)
    model = undiffuse.train(table, iterations=100, width=16)
    rows = model.sample(2000)
    assert "rate = clicks / shown" in model.info()["rules"] and not rows.rate[rows.shown == 0].any()
    assert (rows.shown == 0).mean() > 0.12


def test_a_value_between_two_bands_gets_the_nearer_one(rng):
    income = np.append(rng.integers(0, 4000, 200), rng.integers(5000, 9000, 200))
    table = pd.DataFrame({"income": income, "band": np.where(income < 4500, "low", "high")})
    model = undiffuse.train(table, iterations=1, width=8, types={"income": "integer"})
    assert not model.sample(3000).income.between(4000, 4999).any()
    assert set(model.sample(20, given={"income": 4900}).band) == {"high"}


@pytest.mark.parametrize("rule", [None, "lag is empty exactly when t < 13"])
def test_a_threshold_within_a_bin_keeps_its_share_of_rows(rng, rule):
    table = pd.DataFrame({"t": 10 + np.arange(600) / 2, "w": rng.normal(size=600).round(2)})
    table["lag"] = pd.Series(rng.normal(size=600).round(2)).shift(6)
    model = undiffuse.train(table, iterations=1, width=8, holdout=0, rule=rule)
    rows = model.sample(6000)
    assert rows.lag.isna().equals(rows.t < 13) and 30 <= rows.lag.isna().sum() <= 70
    assert model.codec.accepted == 1 and model.sample(3, given="t=12").lag.isna().all()


def test_filling_leaves_a_gap_that_a_computed_column_demands(rng):
    table = pd.DataFrame(rng.uniform(1, 90, (400, 4)).round(2), columns=["a", "b", "w", "tax"])
    table["total"] = (table.a + table.b).round(2)
    table["tax"] = table.tax.mask(table.total < 60)
    filled = undiffuse.train(table, iterations=1, width=8).fill(table[:40].assign(w=np.nan))
    assert filled.w.notna().all() and filled.tax.equals(table.tax[:40])


def test_thousands_of_towns_keep_their_state(rng):
    town = rng.integers(0, 1500, 9000)
    table = pd.DataFrame({"state": [f"s{k % 12}" for k in town], "town": [f"t{k}" for k in town]})
    with pytest.warns(UserWarning):
        model = undiffuse.train(table, iterations=1, width=8, person="none", pool=1)
    rows = pd.concat([model.sample(3000), model.sample(50, given={"state": "s3"})])
    assert (rows.town.str[1:].astype(int) % 12 == rows.state.str[1:].astype(int)).all()
    assert rows.town.nunique() > 1100 and model.codec.accepted == 1
