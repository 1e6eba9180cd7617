"""Quarters, weeks and dates with a month's name are dates in a table, and codes are not."""

import numpy as np
import pandas as pd
import pytest

from undiffuse.kinds.table.reading import fit_table
from undiffuse.settings import Training

DAYS = pd.date_range("2012-01-02", periods=200, freq="7D")


@pytest.mark.parametrize(
    "cells",
    [DAYS.strftime("%d %b, %y"), DAYS.strftime("%G-W%V"), DAYS.to_period("Q").strftime("%Y Q%q")],
    ids=lambda cells: cells[0],
)
def test_a_spelling_comes_back_as_it_was(from_csv, cells):
    table = from_csv(cells)
    assert table.kinds[0] == "date" and set(table.drawn("text").x) <= set(cells)


def test_codes_that_look_like_periods_are_no_dates(from_csv):
    assert from_csv([f"{1000 + 61 * n}M{1 + n % 9}" for n in range(99)]).kinds[0] != "date"


@pytest.mark.parametrize("digits", [0, 3, 6])
def test_counts_since_1970_are_dates_if_types_says_so(digits):
    seconds = 1_700_000_000 + 3600 * np.arange(40)
    rows = fit_table(pd.DataFrame({"t": seconds * 10**digits}), Training(types={"t": "date"})).rows
    assert rows.arrays[:, 0].tolist() == seconds.tolist()


@pytest.mark.parametrize("hours", [0, 18])
def test_a_spreadsheets_day_numbers_are_dates_only_if_types_says_so(from_csv, hours):
    serials = 45292 + 7 * np.arange(40) + (hours / 24 if hours else 0)  # 45292 is 2024-01-01.
    expected = pd.date_range(f"2024-01-01 {hours}:00", periods=40, freq="7D")
    table = pd.DataFrame({"t": serials})
    rows = fit_table(table, Training(types={"t": "date"})).rows
    assert pd.to_datetime(rows.arrays[:, 0], unit="s").tolist() == expected.tolist()
    assert from_csv(serials).kinds[0] != "date"
