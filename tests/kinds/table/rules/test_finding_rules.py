"""Which rules are found, and how stated ones are read. No network is trained."""

import numpy as np
import pandas as pd
import pytest

import undiffuse


def found(fitted, table, **settings):
    return fitted(table, **settings).codec.describe()["rules"]


ORDERS = {
    "total = net + shipping",
    "net = quantity * price",
    "the weekday of ordered determines weekday",
    "city determines country",
    "product determines code",
    "age determines band",
    "delivered is empty exactly when status = cancelled",
    "delivered > ordered",
}


def test_every_sort_of_rule_is_found_once_also_in_a_file(fitted, orders, tmp_path):
    orders(500).to_csv(
        tmp_path / "t.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    for source in orders(500), tmp_path / "t.csv":
        assert set(found(fitted, source)) == ORDERS
    assert found(fitted, orders(500), rules=False) == []


def test_gaps_at_random_hide_no_sum_function_or_order(fitted, orders, rng):
    table = orders(800)
    rules = set(found(fitted, table.mask(rng.random(table.shape) < 0.15)))
    sums = {"total = net + shipping", "net = quantity * price"}
    assert sums | {"city determines country", "delivered > ordered"} <= rules


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("y = a + b + c", lambda t: t.a + t.b + t.c),
        ("a = b + y", lambda t: t.a - t.b),
        ("y = 1.8 * a + 32", lambda t: (1.8 * t.a + 32).round(1)),
        ("y = a * b / 100", lambda t: (t.a * t.b / 100).round(2)),
        ("y = a / b", lambda t: (t.a / t.b).round(3)),
        ("y = 0.19 * a", lambda t: (0.19 * t.a).round(2)),
        ("y = a * b + c", lambda t: t.a * t.b + t.c),
        ("y = a * b * (1 - c / 100)", lambda t: (t.a * t.b * (1 - t.c / 100)).round(2)),
        ("y = a * (1 + c / 100)", lambda t: (t.a * (1 + t.c / 100)).round(2)),
        ("y = 100 * c + b", lambda t: 100 * t.c + t.b),
    ],
)
def test_arithmetic_is_found_to_its_rounding(fitted, rng, rule, formula):
    a = rng.uniform(0, 900, 300).round(2)
    table = pd.DataFrame({"a": a, "b": rng.integers(1, 60, 300), "c": rng.integers(0, 24, 300)})
    if rule.startswith("a ="):
        table["a"] = (table.a + table.b * 20).round(2)
        table["b"] *= 20
    equations = [r for r in found(fitted, table.assign(y=formula(table).round(3))) if " = " in r]
    assert [sorted(text.split()) for text in equations] == [sorted(rule.split())]


@pytest.mark.parametrize("rate", [0.2, 0.19, 0.0825])
def test_a_flat_tax_is_derived_from_the_net_and_the_sum_is_exact(fitted, rng, rate):
    net, fee = rng.lognormal(4, 1, (2, 600)).round(2)
    table = pd.DataFrame({"net": net, "tax": (net * rate).round(2)})
    for extra, parts in (0, "net + tax"), (fee, "net + tax + fee"):
        rows = table.assign(fee=extra, gross=(table.net + table.tax + extra).round(2))
        equations = {rule for rule in found(fitted, rows) if " = " in rule}
        assert equations - {"tax = net / 5"} - {f"tax = {rate} * net"} == {f"gross = {parts}"}
        assert len(equations) == 2


def test_skip_logic_by_a_threshold_or_with_further_gaps(fitted, rng):
    age, smokes = rng.integers(5, 80, 600), rng.choice(["yes", "no"], 600)
    job = pd.Series(rng.choice([*"abc"], 600)).mask(age < 18)
    count = pd.Series(rng.integers(1, 40, 600)).mask((smokes == "no") | (rng.random(600) < 0.05))
    table = pd.DataFrame({"age": age, "job": job, "smokes": smokes, "count": count})
    assert set(found(fitted, table)) == {
        "job is empty exactly when age <= 17",
        "count is empty when smokes = no",
    }
    stated = ["job is empty exactly when age < 18", "job is empty when age < 10"]
    assert found(fitted, table, rule=stated, rules=False) == stated


def test_the_parts_of_a_time_are_read_in_its_zone(fitted, rng):
    at = pd.to_datetime(rng.integers(16e8, 17e8, 400), unit="s", utc=True).tz_convert(
        "Europe/Berlin"
    )
    rules = found(fitted, pd.DataFrame({"at": at, "hour": at.hour, "day": at.day_name()}))
    assert rules == ["the weekday of at determines day", "the hour of at determines hour"]


def test_parts_that_were_rounded_apart_still_add_up(fitted, rng):
    a, b = rng.uniform(0, 500, (2, 300))
    table = pd.DataFrame({"a": a, "b": b, "sum": a + b}).round(2)
    assert ((table.a + table.b - table["sum"]).abs() > 0.005).any()
    assert "sum = a + b" in found(fitted, table)
    assert "sum = a + b" in found(fitted, table.astype("float32"))
    assert not any(" = " in r for r in found(fitted, table.assign(sum=(a + b + a % 1).round(2))))


@pytest.mark.slow
@pytest.mark.parametrize("count", [8, 15, 30, 60, 300])
def test_chance_is_no_rule(fitted, count):
    claimed = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        columns = {f"n{k}": rng.integers(0, 4 + 3 * k, count) for k in range(4)}
        columns |= {f"x{k}": rng.normal(k, 1, count).round(1) for k in range(3)}
        columns |= {f"c{k}": rng.choice([*"abcdefghijkl"][:k], count) for k in (2, 3, 6, 12)}
        table = pd.DataFrame(columns)
        table["g"] = table.x0.sample(frac=1, random_state=seed).mask(rng.random(count) < 0.15).array
        claimed += found(fitted, table)
    assert claimed == []


def test_one_row_refutes_a_rule_if_outliers_are_kept_even_if_it_is_held_out(fitted, orders):
    table = orders(500)
    row = fitted(table, holdout=0.1).split.held_out[0]
    table.loc[row, "total"] += 0.05
    assert "total = net + shipping" not in found(fitted, table, holdout=0.1, keep_outliers=True)


def test_a_hierarchy_with_a_shared_name_and_gaps_that_go_together(fitted, rng):
    pairs = [(f"town{k}", f"state{k % 5}") for k in range(20)] + [("town0", "state3")]
    table = pd.DataFrame([pairs[k] for k in rng.integers(21, size=600)], columns=["town", "state"])
    place = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "y"])
    rules = found(fitted, table.join(place[rng.random(600) < 0.8]))
    assert rules == [
        "town and state occur only in their 21 known combinations",
        "y is empty exactly when x is empty",
    ]


def test_a_coarse_result_is_not_fitted_with_free_factors(fitted, rng):
    """A month is nearly a linear function of the time and the day, and rounds to it."""
    local = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(rng.integers(0, 8760, 2000), "h")
    table = pd.DataFrame({"month": local.month, "day": local.day, "at": local + pd.Timedelta("5h")})
    assert not any(" = " in rule for rule in found(fitted, table))


def test_flags_and_a_copied_column_give_one_rule_each(fitted, rng):
    table = pd.DataFrame(rng.integers(2, size=(500, 8)), columns=[*"abcdefgh"])
    size = np.log(rng.integers(1, 9, 500)).round(6)
    rules = found(fitted, table.assign(both=table.g * table.h, size=size, copy=size))
    assert sorted(sorted(rule.split()) for rule in rules) == [
        ["*", "=", "both", "g", "h"],
        ["=", "copy", "size"],
    ]


def test_a_time_that_its_parts_spell_out(fitted, rng):
    local = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(rng.integers(0, 24 * 28, 3000), "h")
    table = pd.DataFrame(
        {"day": local.day, "hour": local.hour, "at": local + pd.Timedelta("90min")}
    )
    table["at"] += pd.to_timedelta(3 * (table.day > 14), "h")
    assert "day, hour determine at" in found(fitted, table)


@pytest.mark.parametrize(
    "rule",
    [
        "delivered >= ordered",
        "ordered + 1 <= delivered <= ordered + 9",
        'ordered >= "2022-01-01"',
        "total == quantity*price + shipping",
        "(total - shipping) / quantity \u2265 price - 0.01",
        "`unit price-net` != -1",
        "unit price-net = price",
        "city -> country",
        "city != country",
        "delivered is empty when status = cancelled",
        "ordered\u22652022-01-01",
    ],
)
def test_a_stated_rule_is_kept_as_written(fitted, orders, rule):
    table = orders(40).assign(**{"unit price-net": lambda rows: rows.price})
    assert found(fitted, table, rule=rule, rules=False) == [rule]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("ordered >= delivered", r"broken by rows \d+, \d+, \d+, \d+, \d+ of the DataFrame, and"),
        ("total = net", "is broken by rows"),
        ("country determines city", "is broken by rows"),
        ("delivered > ordered + 1", "is broken by row"),
        ("totl >= net", "did you mean 'total'"),
        ("city > 3", "holds no numbers"),
        ("total", "compares nothing"),
        ("total >= ", "lacks a column or a number"),
        ("(total >= net", "closing bracket"),
        ("total >= net net", "where an operator should be"),
        ("ordered >= 2024-01-01", "is broken by rows"),
        ("net / 0 > 1", "cannot be computed in any row"),
        ("delivered is empty exactly when age < 30", "is broken by rows"),
        ("1 < 2", "compares no column"),
        ('ordered > "soon"', "cannot be read"),
        ("__import__('os').getcwd() > 0", "the functions are"),
        ("(" * 300 + "net", "the limit is"),
        ("(" * 199, "nests too deeply"),
        ("-" * 190 + "net > 0", "nests too deeply"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(fitted, orders, rule, words):
    with pytest.raises(undiffuse.InputError, match=words):
        fitted(orders(60), rule=rule)


@pytest.mark.slow
def test_the_command_prints_stores_and_refuses_rules(command, orders):
    orders(200).to_csv("t.csv", index=False)
    quick = "--iterations 1 --width 8"
    status, _, errors = command(f"train t.csv -o m {quick} --rule net>=price --rule age>0")
    assert status == 0 and "  net>=price\n" in errors and "city determines country" in errors
    assert "total = net + shipping" in command("info m")[1]
    assert "keeps these rules" not in command(f"train t.csv -o n {quick} --no-rules")[2]
    status, _, errors = command(f"train t.csv -o o {quick} --rule age>18")
    lines = np.flatnonzero(orders(200).age == 18) + 2
    assert status == 2 and f"{', '.join(map(str, lines[:5]))} of t.csv" in errors
