"""Rules with functions in them: logarithms, powers, rounding down, and the calendar."""

import numpy as np
import pandas as pd
import pytest

import undiffuse


def equations(fitted, table, **settings):
    return [rule for rule in fitted(table, **settings).codec.describe()["rules"] if " = " in rule]


def age(born, seen):
    early = seen.dt.strftime("%m%d") < born.dt.strftime("%m%d")
    return seen.dt.year - born.dt.year - early


def visits(count, seed=0):
    rng = np.random.default_rng(seed)
    born = pd.Timestamp(1935, 1, 1) + pd.to_timedelta(rng.integers(0, 25000, count), "D")
    came = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(rng.integers(0, 10**6, count), "min")
    left = came + pd.to_timedelta(rng.integers(600, 10**6, count), "s")
    height, weight = rng.normal(170, 9, count).round(), rng.lognormal(4.3, 0.2, count).round(1)
    return pd.DataFrame({"born": born, "came": came, "left": left, "cm": height, "kg": weight})


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("log(a)", lambda t: np.log(t.a)),
        ("log(a)", lambda t: np.log(t.a).astype("float32")),
        ("log10(a)", lambda t: np.log10(t.a).round(3)),
        ("log(1 + c)", lambda t: np.log1p(t.c).round(6)),
        ("log(c)", lambda t: np.log(t.c.where(t.c > 0, 1)).round(4)),
        ("exp(a)", lambda t: np.exp(t.a).round(4)),
        ("3.1415927 * a^2", lambda t: np.pi * t.a**2),
        ("b^2", lambda t: t.b**2),
        ("b^2 / 100", lambda t: t.b**2 / 100),
        ("sqrt(a)", lambda t: np.sqrt(t.a).round(3)),
        ("60 * a / b", lambda t: (60 * t.a / t.b).round(1)),
        ("703 * a / b^2", lambda t: (703 * t.a / t.b**2).round(1)),
        ("floor(a / 10)", lambda t: t.a // 10),
        ("ceil(a * b / 100)", lambda t: np.ceil((t.a * t.b / 100).round(6))),
    ],
)
def test_a_curve_is_found_to_its_rounding(fitted, rng, rule, formula):
    a = (rng.uniform(-5, 0, 300) if "exp" in rule else rng.uniform(20, 900, 300)).round(2)
    table = pd.DataFrame({"a": a, "b": rng.integers(9, 60, 300), "c": rng.integers(0, 40, 300)})
    (found,) = equations(fitted, table.assign(y=formula(table)))
    assert found in (f"y = {rule}", "y = 0.01 * b^2", "y = floor(0.1 * a)")


@pytest.mark.parametrize(
    "formula", [lambda t: t.cm / 2.54, lambda t: t.kg * 2.20462, lambda t: (t.cm * t.kg) ** 0.5 / 6]
)
def test_a_rounded_relative_hides_no_power_law(fitted, formula):
    table = derived(visits(400))[["cm", "kg", "bmi"]]
    found = equations(fitted, table.assign(other=formula(table).round(1)))
    assert len(found) == 2 and "bmi = 10000 * kg / cm^2" in found


@pytest.mark.parametrize("values", [15, 70])
def test_a_loose_formula_keeps_frequent_values_and_clashes_with_no_list(fitted, rng, values):
    """The logarithms went through float32, so the formula gives other last digits."""
    size = 1 + rng.integers(values, size=400)
    made = fitted(pd.DataFrame({"n": size, "y": np.log(size).astype("f4").astype(float).round(8)}))
    rules, free = made.codec.ruleset, np.zeros((400, 2), bool)
    assert "y = log(n)" in made.codec.describe()["rules"]
    mended = rules.enforce(made.values * [1, 0], free, np.ones(2))
    assert not rules.rejected(mended, free).any()
    assert (mended == made.values)[np.bincount(size)[size] >= 10].all()


def test_a_logarithm_is_solved_from_far_away(fitted, rng):
    x = rng.lognormal(9, 3, 300).round(2) + 1
    rules = fitted(pd.DataFrame({"x": x, "y": np.log(x)})).codec.ruleset
    values, fixed = np.array([[400, np.log(2)], [3, np.log(900)]]), np.array([[False, True]] * 2)
    assert rules.enforce(values, fixed, np.ones(2))[:, 0] == pytest.approx([2, 900])


def test_a_flag_is_no_rounded_ratio(fitted, rng):
    term, grade = rng.integers(1, 3, 300), rng.uniform(2.1, 3.9, 300).round(2)
    hours = np.where(term == 2, rng.integers(9, 19, 300), np.nan)
    first = (term == 1) & (rng.random(300) < 0.3)
    table = pd.DataFrame({"term": term, "grade": grade, "hours": hours, "first": 1 * first})
    kind = rng.integers(3, size=300)
    table = table.assign(spring=term - 1, kind=kind, a=1 * (kind == 0), c=1 * (kind == 2))
    assert not [rule for rule in equations(fitted, table) if "/" in rule]


def test_a_coarsely_rounded_sum_is_found(fitted, rng):
    table = pd.DataFrame(rng.normal(4.2, 0.45, (800, 2)).round(2), columns=["a", "b"])
    assert equations(fitted, table.assign(t=(table.a + table.b).round())) == ["t = a + b"]


def test_a_remainder_starts_with_its_constant(fitted, rng):
    awake = rng.uniform(4, 20, 60).round(1)
    found = equations(fitted, pd.DataFrame({"awake": awake, "asleep": (24 - awake).round(1)}))
    assert found in (["asleep = 24 - awake"], ["awake = 24 - asleep"])


def test_a_curve_with_noise_or_many_odd_rows_is_no_rule(fitted, rng):
    a = rng.uniform(20, 900, 300).round(2)
    noisy = {"near": np.log(a) + rng.normal(0, 0.002, 300), "odd": a**2 + 99 * (a > 800)}
    assert equations(fitted, pd.DataFrame({"a": a} | noisy).round(4)) == []


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("years(born, came)", lambda t: age(t.born, t.came)),
        ("floor((came - born) / 365)", lambda t: (t.came - t.born).dt.days // 365),
        ("year(came) - year(born)", lambda t: t.came.dt.year - t.born.dt.year),
        ("days(came, left)", lambda t: (t.left.dt.floor("D") - t.came.dt.floor("D")).dt.days),
        (
            "(came - born) / 365.25",
            lambda t: ((t.came - t.born) / pd.Timedelta("365.25D")).round(1),
        ),
        ("days(left, came)", lambda t: (t.came.dt.floor("D") - t.left.dt.floor("D")).dt.days),
        ("floor(left - came)", lambda t: (t.left - t.came).dt.days),
        ("ceil((left - came) * 24)", lambda t: -((t.came - t.left) // pd.Timedelta("1h"))),
    ],
)
def test_a_count_of_time_is_found_as_it_was_made(fitted, rule, formula):
    table = visits(300)
    assert equations(fitted, table.assign(y=formula(table))) == [f"y = {rule}"]


def test_nights_are_counted_by_the_local_calendar(fitted):
    table = visits(300)[["came", "left"]]
    table = table.apply(lambda at: at.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    nights = (table.left.dt.normalize() - table.came.dt.normalize()).dt.days
    assert equations(fitted, table.assign(y=nights)) == ["y = days(came, left)"]
    assert equations(fitted, table.assign(y=nights), rule="y = days(came + 1, left) + 1")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_given_nights_move_the_stay_and_not_the_arrival(fitted):
    table = derived(visits(300))[["came", "left", "nights"]]
    made = fitted(table)
    rules, (low, high) = made.codec.ruleset, made.codec.extremes
    values = rules.widened(made.values)
    values[:, 2] = 5
    mended = rules.enforce(values, np.tile(np.arange(4) == 2, (300, 1)), high - low)
    assert (mended[:, 0] == values[:, 0]).all()
    assert (mended[:, 1] // 86400 - mended[:, 0] // 86400 == 5).all()


def test_a_name_that_looks_like_a_formula_misleads_no_search(fitted):
    table = visits(200).rename(columns={"born": '"x1', "came": "{0} (", "kg": 7})
    table = table.assign(log=np.log(table[7]), years=age(table['"x1'], table["{0} ("]))
    assert len(equations(fitted, table)) == 2


@pytest.mark.parametrize(
    "rule",
    [
        "years(born, came) >= 16",
        "12 * years(born, came) <= months(born, came) <= 12 * years(born, came) + 11",
        "year(came) + month(came) / 100 >= 2021.01",
        "years(born, 2020-01-01) >= 16",
        "-cm^2 < 0",
        "2 ** -1 * kg = kg / 2",
        "min(cm, kg) + MAX(cm, kg) = cm + kg",
        "abs(kg - 500) = 500 - kg",
    ],
)
def test_a_stated_rule_may_call_functions(fitted, rule):
    assert fitted(visits(80), rule=rule, rules=False).codec.describe()["rules"] == [rule]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("open(kg) > 0", "calls 'open', and the functions are abs, "),
        ("min(kg) > 0", "1 value.* needs 2"),
        ("years(born, kg) > 0", "needs dates"),
        ("log(-kg) > 0", "cannot be computed in any row"),
        ("kg^9e99 > 0", "cannot be computed in any row"),
        ("years(born, came) >= 40", "is broken by rows"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(fitted, rule, words):
    with pytest.raises(undiffuse.InputError, match=words):
        fitted(visits(60), rule=rule)


def test_a_rule_that_can_mean_nothing_is_refused(fitted):
    table = visits(80).assign(stay=lambda t: t.left - t.came, ward=["a", "b"] * 40)
    with pytest.raises(undiffuse.InputError, match="needs dates in year"):
        fitted(table, rule="year(stay) >= 0")
    with pytest.raises(undiffuse.InputError, match="'zz', which no training row has in 'ward'"):
        fitted(table, rule="kg is empty when ward = zz")


def derived(rows):
    nights = (rows.left.dt.floor("D") - rows.came.dt.floor("D")).dt.days
    index = (1e4 * rows.kg / rows.cm**2).round(1)
    return rows.assign(age=age(rows.born, rows.came), nights=nights, bmi=index)


def test_a_count_of_nights_is_in_no_order_with_a_weight(fitted):
    rules = fitted(derived(visits(1500))).codec.describe()["rules"]
    assert [rule for rule in rules if ">" in rule] == ["left >= came"]


@pytest.mark.slow
def test_samples_conditions_and_filled_cells_keep_such_rules(rng):
    model = undiffuse.train(derived(visits(400)), iterations=10, width=8)
    rows = model.sample(300, given={"age": 40, "nights": 3})
    pd.testing.assert_frame_equal(rows, derived(rows), check_dtype=False, atol=0.051, rtol=0)
    # A date that is solved for keeps the time of day, and the birthday, that were drawn.
    assert rows.born.dt.month.nunique() == 12
    assert ((rows.left - rows.came).dt.seconds // 3600).nunique() == 24
    whole = derived(visits(60, 1))
    filled = model.fill(whole.assign(born=pd.NaT, left=pd.NaT, kg=np.nan))
    pd.testing.assert_frame_equal(filled, derived(filled), check_dtype=False, atol=0.051, rtol=0)
    assert (filled.kg - whole.kg).abs().max() < 0.3
    # Both the age and the nights speak of this date, and only the nights settle its day.
    filled = model.fill(whole.assign(came=pd.NaT), draws=1)
    assert (filled.came.dt.date == whole.came.dt.date).all()
