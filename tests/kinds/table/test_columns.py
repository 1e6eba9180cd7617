"""A column is read as a person reads it, and written back as it was spelt."""

import re

import numpy as np
import pandas as pd
import pytest

from undiffuse import InputError
from undiffuse.files.tables import formats

RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(100, 2_000_000, 60) / 100
SIGNED = AMOUNTS * np.resize([1, -1], 60)
SECONDS = RNG.integers(0, 100_000, 60)
TIMES = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(RNG.integers(0, 8 * 10**7, 60), "s")
EPOCH = (TIMES - pd.Timestamp(0)).total_seconds().to_numpy()


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        "R$ {:.2f}".format,
        "{:.2f} USD".format,
        "{:.2f} kg".format,
        "{:.2f}°C".format,
        "{:.2f} km/h".format,
        "{:.2f} m2".format,
        "{:.2f} L/100km".format,
        "Rs.{:,.2f}".format,
        "RM{:.2f}".format,
        "{:,.2f}".format,
        lambda x: f"CHF {x:,.2f}".replace(",", "'"),
        lambda x: european(f"{x:,.2f} €"),
        lambda x: f"$ {x:,.2f}" if x > 0 else f"$ ({-x:,.2f})",
        lambda x: f"{x:.2f} zł" if x > 0 else f"{-x:.2f} zł-",
    ],
)
def test_a_number_keeps_its_unit_its_marks_and_its_sign(from_csv, spell):
    cells = [*map(spell, SIGNED)]
    table = from_csv(cells)
    np.testing.assert_array_equal(table.values[:, 0], SIGNED)
    assert table.kinds[0] == "number" and table.again("text").x.tolist() == cells


def test_indian_groups_and_an_accountants_zero(from_csv):
    table = from_csv(["₹14,16,920", "₹1,20,00,005", "₹ -", "₹9,999", "₹ -   "])
    assert table.values[:, 0].tolist() == [1416920, 12000005, 0, 9999, 0]
    assert table.codec.columns[0].texts(np.array([123456789.0]))[0] == "₹12,34,56,789"


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", [f"C{i:05}" for i in SECONDS], "identifier"),
        ("x", [f"SKU-{i}" for i in SECONDS], "identifier"),
        ("x", [f"INV {i + 100_000}" for i in SECONDS], "text"),
        ("x", [f"Lot {i % 30}" for i in range(90)], "category"),
        ("x", [f"v{i % 4}.{i % 9}" for i in range(90)], "category"),
        ("x", ["36 months", "60 months"] * 20, "category"),
        ("x", ["09:00-17:00", "10:00-18:00"] * 20, "category"),
        ("x", ["3.8", "3.9", "3.10", "3.11"] * 20, "category"),
        ("x", [f"JPY {i}" for i in SECONDS], "integer"),
        ("x", [f"{i} days" for i in range(60)], "integer"),
        ("x", RNG.integers(10_000, 99_999, 500), "integer"),
        ("x", np.tile(RNG.integers(20, 199, 60) * 500, 4), "integer"),
        ("NO", np.resize(RNG.permutation(300)[:120], 500), "integer"),
        ("index", RNG.integers(0, 120, 500), "integer"),
        ("day_of_year", range(1, 366), "integer"),
        ("x", [f"10.0.{i % 30}.{7 + i % 30}" for i in range(500)], "identifier"),
        ("page", range(1, 366), "identifier"),
        ("No.", RNG.permutation(900)[:100], "identifier"),
        ("order_no", np.resize(RNG.permutation(300)[:120], 500), "identifier"),
        ("date_key", TIMES.strftime("%Y%m%d"), "date"),
    ],
    ids=range(20),
)
def test_values_decide_the_kind(from_csv, name, cells, kind):
    assert from_csv(cells, name).kinds[0] == kind


@pytest.mark.parametrize("stray", ["(-5)", "--5", "-5-", "+-5", "5 lb", "5k"])
def test_a_doubled_sign_or_another_unit_is_no_number(from_csv, stray):
    with pytest.raises(InputError, match=r"in column 'x', on line 62 .* not a finite number"):
        from_csv([*map(str, AMOUNTS), stray])


def test_codes_that_look_like_numbers_stay_codes(from_csv, fitted):
    codes = ["1.1", "1.10", "1.2", "1.20"]
    assert sorted(set(from_csv(codes * 9).drawn("text").x)) == codes
    postcodes = np.random.default_rng(1).integers(10_000, 99_999, 300)
    repeated = np.random.default_rng(2).choice(postcodes, 600)
    assert set(from_csv(repeated).drawn("text").x) <= set(map(str, repeated))
    assert set(fitted(pd.DataFrame({"zip": postcodes})).drawn().zip) <= set(postcodes)


@pytest.mark.parametrize(
    ("pattern", "types"),
    [
        ("%Y%m%d", None),
        ("%Y%m%d", {"t": "date"}),
        ("%Y%m%d%H%M%S", None),
        ("%Y%m%d%H%M", None),
        ("%d%m%Y", None),
        ("%y%m%d", {"t": "date"}),
        ("%H%M%S", {"t": "date"}),
    ],
)
def test_dates_in_digits_come_back_as_valid_ones(fitted, pattern, types):
    table = pd.DataFrame({"t": TIMES.strftime(pattern).astype("int64")})
    model = fitted(table, types=types)
    assert model.kinds == ["date"] and model.drawn().t.dtype == "int64"
    digits = model.drawn().t.astype(str).str.zfill(len(TIMES[0].strftime(pattern)))
    assert pd.to_datetime(digits, format=pattern).dt.year.isin([1900, 2021, 2022, 2023]).all()
    assert digits.nunique() > 500


@pytest.mark.parametrize(
    ("pattern", "offset"),
    [
        ("%Y%m%d%H%M%S", 0),
        ("%Y%m%dT%H%M%SZ", 0),
        ("%Y-%m-%d %H:%M:%S EST", -5),
        ("%a, %d %b %Y %H:%M:%S +0000", 0),
        ("%a, %d %b %Y %H:%M:%S GMT", 0),
        ("%a %b %d %H:%M:%S +0200 %Y", 2),
        ("%d/%b/%Y:%H:%M:%S -0700", -7),
        ("%m.%d.%Y %I:%M:%S %p", 0),
    ],
)
def test_a_time_is_read_and_spelt_as_it_was(from_csv, pattern, offset):
    table = from_csv(TIMES.strftime(pattern))
    np.testing.assert_array_equal(table.values[:, 0], EPOCH - 3600 * offset)
    assert table.codec.columns[0].texts(table.values[:, 0]).tolist() == [*TIMES.strftime(pattern)]


def test_two_digit_years_run_from_1950_to_2049(from_csv):
    days = from_csv(["01/01/50", "02/01/50", "31/12/49"]).again().x
    assert days.dt.year.tolist() == [1950, 1950, 2049]


@pytest.mark.parametrize("dates", [None, "dmy"])
@pytest.mark.parametrize("mark", "/.")
def test_two_orders_of_day_and_month_are_both_named(from_csv, dates, mark):
    cells = [text.replace("/", mark) for text in ["01/02/2021", "25/04/2021", "04/25/2021"] * 9]
    with pytest.raises(InputError, match=r"25.04.2021.* line 3 .*04.25.2021.* line 4 "):
        from_csv(cells, dates=dates)


@pytest.mark.parametrize(
    "spell",
    [
        lambda s: f"{s // 60}:{s % 60:02}",
        lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}",
        lambda s: str(pd.Timedelta(seconds=s)),
        lambda s: re.sub(r"\b0\w+ ?", "", f"{s // 3600}h {s // 60 % 60}min {s % 60}s").strip(),
        lambda s: re.sub(r"(?<!\d)0[HMS]", "", f"PT{s // 3600}H{s // 60 % 60}M{s % 60}S"),
    ],
)
def test_durations(from_csv, spell):
    table = from_csv(cells := [*map(spell, SECONDS)])
    np.testing.assert_array_equal(table.values[:, 0], SECONDS)
    assert table.kinds[0] == "duration" and table.again("text").x.tolist() == cells


def test_a_workbooks_durations_stay_durations(fitted, tmp_path):
    table = pd.DataFrame({"lap": pd.to_timedelta(SECONDS, "s"), "other": SECONDS % 2})
    formats.write(tmp_path / "t.xlsx", [table])
    assert fitted(tmp_path / "t.xlsx").again().lap.tolist() == table.lap.tolist()


def test_local_midnights_stay_midnights(fitted):
    days = pd.date_range("2021-01-01", periods=900, tz="Europe/Berlin")
    model = fitted(pd.DataFrame({"t": days}))
    drawn = model.drawn().t
    assert drawn.dtype == days.dtype and (drawn.dt.hour == 0).all() and drawn.nunique() > 700
    assert set(model.drawn("text").t.str[10:]) == {" 00:00:00+01:00", " 00:00:00+02:00"}


@pytest.mark.parametrize("zones", [["+01:00", "-05:00", "+09:00"], [" EST", " EDT"], ["+05:30"]])
def test_text_keeps_its_time_of_day_and_its_zones(from_csv, zones):
    cells = [f"{day:%Y-%m-%d} 09:00{zones[i % len(zones)]}" for i, day in enumerate(TIMES)]
    table = from_csv(cells)
    assert table.again("text").x.tolist() == cells and table.kinds == ["date", "category"]
    assert set(table.drawn("text").x.str[11:]) == {f"09:00{zone}" for zone in zones}


@pytest.mark.parametrize(
    "never", [["9999-12-31"], ["9999-12-31", "2999-12-31", "0001-01-01"], ["1970-01-01"]]
)
def test_a_far_date_is_a_spike_with_nothing_in_the_gap(from_csv, never):
    drawn = from_csv([*TIMES.strftime("%Y-%m-%d"), *never * 8]).drawn("text", 20_000).x
    assert drawn[~drawn.isin(never)].between("2021", "2024").all()
    assert (drawn == never[0]).mean() == pytest.approx(8 / (60 + 8 * len(never)), abs=0.01)


@pytest.mark.parametrize(
    "footer",
    [
        ",{},{}\n",
        "Total,{},{}\nAverage,1,2\n",
        "All shops,{},{}\nSource: our own books,,\n",
        "Mean,30.5,3050\n",
        "Subtotal,1,2\n" + "a,1,2\n" * 9,
    ],
)
def test_a_summary_row_is_refused(fitted, tmp_path, footer):
    body = "shop,count,sales\n" + "".join(f"s{i % 3},{i},{100 * i}\n" for i in range(1, 61))
    (tmp_path / "t.csv").write_text(body + footer.format(1830, 183_000))
    with pytest.raises(InputError, match=r"line 62 .* looks like a total"):
        fitted(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text(body + "Average,3,300\nMax,60,9\n")
    assert len(fitted(tmp_path / "t.csv").values) == 62


def test_a_first_row_that_outweighs_the_rest_by_chance_is_data(from_csv):
    assert len(from_csv([37, 9, 6, 4, 3, 2, 2, 2, *[1] * 9]).values) == 17


@pytest.mark.parametrize("missing", [-999, -999.0, "-999"])
def test_a_marker_is_noticed_and_matched_as_a_number(from_csv, fitted, missing):
    numbers = (15 + AMOUNTS / 10_000).round(2)
    cells = [*map(str, numbers), "-999", "-999.0", "-999.00"]
    assert "`missing=-999`" in from_csv(cells).notices[0]
    frame = pd.DataFrame({"x": np.append(numbers, [-999] * 3).astype("float32")})
    for table in (from_csv(cells, missing=missing), fitted(frame, missing=missing)):
        np.testing.assert_array_equal(table.values[:, 0], np.append(numbers, [np.nan] * 3))
        assert not table.notices


def test_the_marker_that_a_notice_shows_matches(fitted):
    frame = pd.DataFrame({"x": np.append(AMOUNTS, 9.969209968386869e36)})
    assert "`missing=9.96921e+36`" in fitted(frame).notices[0]
    assert np.isnan(fitted(frame, missing="9.96921e+36").values[-1, 0])


def test_integer_names_in_types_and_a_table_named_txt(fitted, tmp_path):
    table = pd.DataFrame(SECONDS.reshape(20, 3) % 7)
    assert fitted(table, types={1: "category"}).kinds == ["integer", "category", "integer"]
    table.add_prefix("c").to_csv(tmp_path / "t.txt", index=False)
    np.testing.assert_array_equal(fitted(tmp_path / "t.txt").values, table)
