"""Columns that may be taken for numbers and are not, and the reverse."""

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse import InputError

RNG = np.random.default_rng(0)
WHOLE = RNG.integers(1, 60, 300)
CENTS = RNG.integers(100, 9000, 300) / 100
PANEL = np.repeat(RNG.integers(20_000, 99_000, 150), 3)
ORDINALS = ["1st", "2nd", "3rd", *(f"{i}th" for i in range(4, 21))]


@pytest.mark.parametrize(
    "cells",
    [
        ORDINALS * 15,
        [f"{17 * i} MB" if i < 53 else f"{i % 4 + 1} GB" for i in WHOLE],
        [f"{i} years" if i > 3 else f"{3 * i} months" for i in WHOLE],
        [f"{17 * i}ms" if i < 53 else f"{i / 50:.1f}s" for i in WHOLE],
        [f"{17 * i} g" if i < 53 else f"1,{i % 10} kg" for i in WHOLE],
        [f"{i}{'A' if row % 10 else 'B'}" for row, i in enumerate(WHOLE)],
        [f"{1.37 * i:.2f}°{'N' if row % 10 else 'S'}" for row, i in enumerate(WHOLE)],
    ],
    ids=lambda cells: cells[0],
)
def test_numbers_with_two_suffixes_are_strings(from_csv, cells):
    table = from_csv(cells)
    assert table.kinds[0] == "category" and table.again("text").x.tolist() == cells


@pytest.mark.parametrize("stray", ["heavy", "1.2.3 kg", "75"])
def test_a_stray_without_another_unit_is_refused(from_csv, stray):
    with pytest.raises(InputError, match="not a finite number"):
        from_csv([*(f"{x} kg" for x in CENTS), stray])


def test_a_declared_gap_is_no_second_unit(from_csv):
    with pytest.raises(InputError, match=r"'heavy'.* not a finite number"):
        from_csv([*(f"{x} kg" for x in CENTS), "-999 lb", "heavy"], missing="-999")


@pytest.mark.parametrize("spread", [1, 10])
def test_one_trailing_zero_makes_no_codes_of_measurements(from_csv, spread):
    cells = [f"{x:.1f}" for x in np.random.default_rng(0).normal(50, spread, 300)]
    assert from_csv([*cells, "21.5", "21.50"]).kinds[0] == "number"


@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10", "1.2", "1.20"],
        [f"3.{minor}" for minor in range(14)],
        [f"{major}.{minor}" for major in range(1, 5) for minor in range(25)],
    ],
    ids=len,
)
def test_versions_stay_codes(from_csv, codes):
    assert from_csv(codes * 5).again("text").x.tolist() == codes * 5


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"E1{i % 4}.{10 + i}" for i in WHOLE], "category"),
        ([f"Room {7 * i}" for i in WHOLE], "category"),
        ([f"Bus {7 * i}" for i in WHOLE], "category"),
        ([f"{i} Main St" for i in range(1, 900, 3)], "text"),
        ([f"{7 * i} sq ft" for i in WHOLE], "integer"),
        ([f"SEK {7 * i}" for i in WHOLE], "integer"),
        ([f"Rs.{7 * i}" for i in WHOLE], "integer"),
        ([f"kr {i}.95" for i in WHOLE], "number"),
        ([f"R{i}.95" for i in WHOLE], "number"),
        ([f"Birr {x:.2f}" for x in CENTS], "number"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_word_beside_a_number_is_a_unit_or_part_of_a_name(from_csv, cells, kind):
    assert from_csv(cells).kinds[0] == kind


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "integer") for name in ["income", "SalePrice", "net wages", "COST_USD"]),
        *((name, "category") for name in ["x", "sewage", "Costa", "cost_centre", "price_code"]),
    ],
)
def test_the_name_settles_five_digits_that_repeat(fitted, name, kind):
    assert fitted(pd.DataFrame({name: PANEL})).kinds == [kind]


def test_codes_under_a_neutral_name_bring_a_notice(rng):
    table = pd.DataFrame({"x": np.repeat(rng.integers(20000, 99000, 150), 3)})
    with pytest.warns(UserWarning, match="read as codes.*'x': 'integer'"):
        undiffuse.train(table, iterations=1, width=8, pool=1)
