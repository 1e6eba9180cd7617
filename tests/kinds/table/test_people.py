"""Tables with several rows for each person give nobody away, in samples, folder or report."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse.kinds.table.privacy.people import People

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("blank_charts"),
]
QUICK = {"iterations": 2, "width": 8}
CITIES = {"Paris": "FR", "Lyon": "FR", "Bonn": "DE", "Kiel": "DE", "Rome": "IT", "Bari": "IT"}
LETTERS = str.maketrans("0123456789", "aeiouklmnr")
KEYS = {
    "serial": lambda rng, count: np.arange(count) + 1,
    "number": lambda rng, count: rng.choice(9_000_000, count, replace=False) + 1_000_000,
    "code": lambda rng, count: [f"PX-{n:06}" for n in rng.choice(10**6, count, replace=False)],
    "hash": lambda rng, count: [rng.bytes(6).hex() for _ in range(count)],
}


def visits(rng, count=150, key="number", most=12):
    """People with traits that only they have, and from 1 to `most` rows each, in no order."""
    people = pd.DataFrame({"city": rng.choice([*CITIES], count), "who": KEYS[key](rng, count)})
    people["country"] = people.city.map(CITIES)
    people["born"] = pd.Timestamp(1930, 1, 1) + pd.to_timedelta(rng.choice(25_000, count), "D")
    people["sex"] = rng.choice(["f", "m"], count)
    people["job"] = rng.choice(["nurse", "clerk", "cook"], count).astype(object)
    people.loc[:5, "job"] = ["falconer", "oboist", "oboist", "oboist", "oboist", "verger"]
    people["salary"] = rng.lognormal(10.5, 0.5, count).round(2)
    people.loc[0, "salary"] = 7_654_321.09
    rows = people.loc[people.index.repeat(np.append(most, rng.integers(1, most + 1, count - 1)))]
    rows = rows.assign(pulse=rng.normal(70, 9, len(rows)).round(1))
    return rows.sample(frac=1, random_state=0, ignore_index=True)


def keys_found(fitted, table, **settings):
    return fitted(table, pool=None, **settings).codec.person.keys


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_found_by_its_values(fitted, rng, key):
    result = fitted(visits(rng, key=key), pool=None)
    assert result.codec.person.keys == [["who"]] and result.kinds[1] == "identifier"
    assert {"born", "salary", "sex"} <= {*result.codec.person.traits}
    assert "150 by 'who'" in result.notices[0]


def test_without_a_key_the_constant_columns_show_the_people(fitted, rng):
    assert fitted(visits(rng).drop(columns="who"), pool=None).codec.rows in (149, 150)
    # No column tells these apart alone.
    sizes = {"year": 60, "height": 40, "region": 12, "job": 30, "sex": 2}
    people = pd.DataFrame({name: rng.integers(size, size=300) for name, size in sizes.items()})
    rows = people.loc[people.index.repeat(6)].assign(x=rng.normal(size=1800)).reset_index(drop=True)
    assert 270 <= fitted(rows, pool=None).codec.rows <= 300


def test_colliding_birth_dates_are_told_apart_by_a_postcode(fitted, rng):
    born = pd.Timestamp(1990, 1, 1) + pd.to_timedelta(rng.integers(900, size=2000), "D")
    people = pd.DataFrame({"born": born, "zip": rng.integers(10_000, 10_200, 2000)})
    rows = people.assign(sex=rng.choice(["f", "m"], 2000)).loc[np.arange(2000).repeat(5)]
    assert keys_found(fitted, rows.reset_index(drop=True)) == [["born", "zip"]]


def test_things_that_repeat_are_no_people(fitted, rng, orders):
    town, hours = (
        rng.integers(80, size=2000),
        pd.date_range("2020", periods=500, freq="h").repeat(4),
    )
    names = np.array(["".join(rng.choice([*"aeiklmnor"], 6)).title() for _ in range(80)])
    celsius = rng.normal(12, 8, 2000).round(1)
    table = pd.DataFrame({"a": names[town], "b": names[town % 7], "time": hours})
    table = table.assign(day=hours.day, hour=hours.hour, c=celsius, f=(1.8 * celsius + 32).round(2))
    assert keys_found(fitted, table) == keys_found(fitted, orders(1500)) == []
    places = table.rename(columns={"a": "city"}).assign(lat=rng.normal(50, 5, 80).round(3)[town])
    assert keys_found(fitted, places) == []


@pytest.mark.parametrize(
    ("count", "columns", "found"),
    [
        (200, ["born", "sex"], "born"),
        (200, ["salary", "sex", "city"], "salary"),
        (200, ["who"], "who"),
        (12, ["who", "sex"], "who"),
        (7, ["who", "born"], "who"),
        (200, ["handle", "sex", "job"], "handle"),
        (14, ["handle", "sex", "salary"], "handle"),
    ],
)
def test_people_are_found_by_few_columns_and_beside_a_heavy_one(fitted, rng, count, columns, found):
    table = visits(rng, count, most=20)
    table["handle"] = table.who.map(lambda number: str(number).translate(LETTERS))
    heavy = table[table.who == table.who[0]].sample(len(table) // 2, replace=True, random_state=0)
    table = pd.concat([table, heavy], ignore_index=True)[columns]
    assert keys_found(fitted, table.assign(x=rng.normal(size=len(table)))) == [[found]]


def test_one_person_of_many_rows_is_found_among_people_of_one(fitted, rng):
    table = visits(rng, 1000, most=1)[["born", "salary", "sex"]]
    table = pd.concat([table, table.loc[[0] * 30]], ignore_index=True)
    rows = fitted(table, pool=None).drawn()
    assert (rows.born == table.born[0]).mean() < 0.005 > (rows.salary == table.salary[0]).mean()


def test_a_lone_amount_or_time_zone_is_not_stored(fitted, rng):
    times = ["2020-01-01T10:00:00+05:45", *["2020-01-02T10:00:00+01:00"] * 99]
    table = pd.DataFrame({"at": times, "fine": [731.25, *[0] * 99], "x": rng.normal(size=100)})
    stored = json.dumps(fitted(table, pool=None).codec.to_json())
    assert "731.25" not in stored and "05:45" not in stored


@pytest.mark.slow
def test_chance_matches_on_a_key_that_is_learned_are_no_leak(rng):
    table = visits(rng, 2000, most=4)[["born", "sex", "pulse"]]
    result = undiffuse.evaluate(undiffuse.train(table, **QUICK), table, steps=2)
    assert result["matches"]["person"] == ["born"] and result["leaks"] == []


def test_a_household_holds_its_people_and_a_stated_column_wins(fitted, rng):
    table = visits(rng, 240, "serial")
    table["home"] = ((table.who - 1) // 3).map("H{:03}".format)
    table["rent"] = table.home.map(pd.Series(rng.normal(900, 99, 80).round(2), table.home.unique()))
    result = fitted(table, pool=None, holdout=0.2)
    assert result.codec.person.keys[0] == ["home"]
    assert not {*table.home[result.split.trained]} & {*table.home[result.split.held_out]}
    assert keys_found(fitted, table, person="who") == [["who"]]
    assert keys_found(fitted, table, person="none") == []


def test_rows_are_counted_and_split_in_people():
    people = People(np.array([[0, 0, 0, 1, 1, 2, 3, 3]]))
    assert people.count_sharing(np.array([0, 0, 1, 0, 0, -1, 1, 2]), 3).tolist() == [2, 2, 1]
    trained, held_out = people.split(0.5, 0)
    assert sorted([*trained, *held_out]) == [*range(8)]
    assert people[trained].count == people[held_out].count == 2


@pytest.mark.parametrize("rho", [0, 0.5, 1])
def test_the_rows_of_one_person_count_by_kishs_design_effect(rng, rho):
    ids = np.arange(500).repeat(6)
    values = rho**0.5 * rng.normal(size=(500, 8))[ids] + (1 - rho) ** 0.5 * rng.normal(
        size=(3000, 8)
    )
    ranks = 6 / np.pi * np.arcsin(rho / 2)
    expected = 3000 / (1 + 5 * ranks)
    assert People(ids[None]).independent_rows(values) == pytest.approx(expected, rel=0.07)


def numbers_in(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(each)
    elif isinstance(value, int | float):
        yield value


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 8))]
)
def test_no_key_or_rare_value_is_in_the_samples_or_in_any_byte_of_the_folder(tmp_path, seed):
    rng, key = np.random.default_rng(seed), [*KEYS][1 + seed % 3]
    table = visits(rng, rng.integers(60, 300), key, rng.integers(6, 30))
    table["bonus"] = table.salary.where(table.salary > table.salary.median()).div(7).round(2)
    table["band"] = np.where(table.salary > 40_000, "high", "low")
    given = table.drop(columns="who") if seed % 4 == 3 else table
    given.to_csv(tmp_path / "t.csv", index=False)
    settings = {"objective": "meanflow"} if seed == 6 else {}
    model = undiffuse.train(tmp_path / "t.csv", tmp_path / "m", **QUICK, **settings)

    born = table.born.dt.strftime("%Y-%m-%d")
    words = {*table.who.astype(str), "falconer", "oboist", "verger", "7654321"}
    files = [path for path in (tmp_path / "m").rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files).decode("latin-1")
    rows = model.sample(500)
    assert not words & {*re.findall(r"(?<![\w.])[\w-]+", stored + rows.to_csv())}

    config = (tmp_path / "m" / "config.json").read_text()
    seconds = (table.born - pd.Timestamp(0)).dt.total_seconds()
    assert not {*seconds, *table.salary, *table.bonus} & {*numbers_in(json.loads(config))}
    assert not any(text in config for text in born)
    # Chance alone gives one birth date in 25,000 / people, and hardly any salary.
    assert rows.born.isin(table.born).mean() < 0.04 and rows.salary.isin(table.salary).mean() < 0.01
    assert rows.salary.max() < 1e6 and (rows.city.map(CITIES) == rows.country).all()


def test_a_rule_holds_beside_pooled_categories(rng):
    towns = [*CITIES] * 60 + ["Nice", "Ulm", "Pisa"] * 4
    countries = CITIES | {"Nice": "FR", "Ulm": "DE", "Pisa": "IT"}
    table = pd.DataFrame({"city": towns, "country": [*map(countries.get, towns)]})
    model = undiffuse.train(table, holdout=0, **QUICK)
    rows = model.sample(4000)
    assert model.info()["rules"] == ["city determines country"]
    assert (rows.city == "(other)").mean() == pytest.approx(12 / 372, abs=0.01)
    known = rows[rows.city != "(other)"]
    assert (known.city.map(CITIES) == known.country).all()


def test_one_persons_weekday_and_a_few_peoples_column_are_not_kept(fitted, rng):
    table = visits(rng, most=20)
    table["seen"] = pd.bdate_range("2020", "2023")[rng.integers(780, size=len(table))]
    richest = table.salary > 1e6
    table.loc[richest, "seen"] = pd.date_range("2021", periods=20, freq="W-SAT")
    table["fine"] = np.where(richest, 4321.5, np.nan)
    rows = fitted(table, pool=None).drawn()
    assert rows.seen.dt.day_of_week.max() == 4 and {*rows.fine.dropna()} == {"(other)"}


def test_rare_months_are_smoothed_to_other_months(fitted, rng):
    months = pd.date_range("1940-01-31", periods=700, freq="ME")
    table = pd.DataFrame({"born": months[rng.integers(700, size=150)]})
    rows = fitted(table, pool=None).drawn().born
    assert rows.isin(months).all() and rows.isin(table.born).mean() < 0.3


@pytest.mark.slow
def test_the_report_opens_with_a_leak_and_shows_no_real_row_unasked(tmp_path, rng):
    table = visits(rng)
    secrets = [*table.who.astype(str), *table.born.astype(str), "falconer", "oboist"]

    def report(name, show_real=False, **settings):
        model = undiffuse.train(table, **QUICK, **settings)
        result = undiffuse.evaluate(model, table, tmp_path / name, steps=2, show_real=show_real)
        text = re.sub(r'base64,[^"]*', "", (tmp_path / name).read_text())
        return result, re.search("<h1>(.*)</h1>", text)[1], any(each in text for each in secrets)

    result, headline, shown = report("leaky.html", person="none", pool=1)
    assert headline.startswith("May I share this? No.") and "match a real person" in headline
    assert result["matches"]["worst"][0]["samples"] > 0.9 and not shown
    assert "cannot tell" not in result["verdict"]
    result, headline, shown = report("safe.html")
    assert headline.startswith("May I share this? Yes") and not shown
    assert result["membership"]["held_out"] == 15 and result["leaks"] == []
    assert report("private.html", show_real=True)[2]


def test_a_folder_of_format_2_that_looks_up_a_key_opens_with_a_warning(rng):
    codec = undiffuse.train(visits(rng), person="none", pool=1, **QUICK).codec
    fields = {name: v for name, v in codec.to_json().items() if name not in ("fewest", "person")}
    with pytest.warns(UserWarning, match="may list people. Train it again"):
        type(codec).from_json(fields)


@pytest.mark.filterwarnings("error")
def test_one_that_looks_up_a_country_opens_without():
    model = undiffuse.load(Path(__file__).parents[2] / "storage/format-2/rules")
    assert "city determines land" in model.info()["rules"]


@pytest.mark.slow
def test_a_private_model_favours_its_own_rows_less(rng):
    """A survey of weakly related answers, which a small table's model could learn by heart."""
    answers = rng.normal(size=(2200, 3)) @ rng.normal(size=(3, 12)) + rng.normal(size=(2200, 12))
    known, unknown = np.vsplit(np.digitize(answers, [-2, -1, 0, 1, 2]), [200])
    known, unknown, gaps = pd.DataFrame(known), pd.DataFrame(unknown), []
    for pool in (None, 1):
        model = undiffuse.train(known, iterations=150, width=16, holdout=0, pool=pool)
        own, others = (model.likelihood(rows).log_density.mean() for rows in (known, unknown))
        assert others > -12 * np.log(6) + 2  # It has learned what the answers share.
        gaps.append(own - others)
    assert gaps[0] < 0.7 * gaps[1]


def test_a_formula_is_not_also_looked_up_where_few_people_have_its_values(rng):
    size = np.append(rng.integers(1, 13, 900), [13] * 7 + [14] * 7)
    table = pd.DataFrame({"size": size, "log": [float(f"{x:.7g}") for x in np.log(size)]})
    model = undiffuse.train(table, holdout=0, **QUICK)
    assert model.info()["rules"] == ["log = log(size)"] and model.codec.accepted > 0.99


def test_bins_at_peoples_own_values_are_rounded_and_still_read(tmp_path, rng):
    pay = np.append(rng.lognormal(10, 0.4, 199).round(2), 472615.17)
    ages = pd.cut(rng.integers(1, 90, 200), [0, 17.5, 65, 1995])
    table = pd.DataFrame({"band": pd.qcut(pay, 4), "ages": ages, "x": rng.normal(size=200)})
    undiffuse.train(table, tmp_path, holdout=0, **QUICK)
    model = undiffuse.load(tmp_path)
    rows = model.sample(400)
    assert "472615" not in (tmp_path / "config.json").read_text()
    assert rows.band.cat.categories[-1].right == 473000 and rows.ages.dtype == table.ages.dtype
    assert rows.band.value_counts(normalize=True).tolist() == pytest.approx([0.25] * 4, abs=0.03)
    filled = model.fill(table.assign(band=table.band.mask(table.index < 5)))
    assert filled.band.dtype == table.band.dtype and filled.band.notna().all()
    assert filled.band[5:].equals(table.band[5:])
