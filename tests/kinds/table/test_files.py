"""Each way of saving a table gives the clean file's values, or a message that names a flag."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from undiffuse import InputError
from undiffuse.files.tables import formats
from undiffuse.kinds.table.reading import fit_table
from undiffuse.settings import Training

WHOLE = {"pool": 1, "holdout": 0, "person": "none"}
CLEAN = "town,price,day\nKöln,1234.5,2024-01-31\nŁódź,2.25,2024-02-01\nKöln,,2024-12-05\n"
VALUES = [[0, 1234.5, 1706659200], [1, 2.25, 1706745600], [0, np.nan, 1733356800]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def days(*as_read):
    text = CLEAN
    for old, new in zip(("2024-01-31", "2024-02-01", "2024-12-05"), as_read, strict=True):
        text = text.replace(old, new)
    return text


@pytest.fixture
def read(tmp_path):
    def run(content, name="t.csv", types=None, **reading):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        items, columns, *_ = fit_table(tmp_path / name, Training(types=types, **WHOLE, **reading))
        return items.arrays, columns

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("1234", "1.234"),
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "Prices in 2024\n\n" + CLEAN,
        "Prices,,\nExported today,,\n" + CLEAN,
        CLEAN.replace("1234.5", '"$1,234.50"').replace("2.25", "$2.25"),
        CLEAN.replace(",,", ",N/A,"),
        CLEAN.replace("Köln,,", "Ko\u0308ln,,"),
        days("31/01/2024", "01/02/2024", "05/12/2024"),
        days("1/31/24", "2/1/24", "12/5/24"),
        days("31.01.2024", "01.02.2024", "05.12.2024"),
        days("31 Jan 2024", "2024-02-01", '"December 5, 2024"'),
        days("2024-01-31T01:00+01:00", "2024-02-01T01:00+01:00", "2024-12-05T01:00+01:00"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    values, columns = read(content)
    np.testing.assert_array_equal(values, VALUES)
    assert [(c.name, c.kind) for c in columns] == [
        ("town", "category"),
        ("price", "number"),
        ("day", "date"),
    ]
    assert columns[0].categories == ["Köln", "Łódź"]


@pytest.mark.parametrize(
    ("content", "words", "reading", "first"),
    [
        (CLEAN.encode("cp1250"), "`encoding", {"encoding": "cp1250"}, 0),
        (CLEAN.encode("utf-16"), "`encoding", {"encoding": "utf-16"}, 0),
        ("a;b\n1.234;x\n2.500;y\n", "line 2 .*`decimal", {"decimal": ","}, 1234),
        ("a,b\n01/02/1970,x\n03/04/1970,y\n", "`dates", {"dates": "mdy"}, 86400),
        ("1.5,2\n3,4\n5,6\n", "`header", {"header": 1}, 3),
        (
            "a\n" + "".join(f"{i % 30}\n" for i in range(99)) + "oops\n",
            "'oops'.*line 101.*`missing",
            {"missing": "oops"},
            0,
        ),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, content, words, reading, first):
    with pytest.raises(InputError, match=words):
        read(content)
    assert read(content, **reading)[0][0, 0] == first


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        (CLEAN + "Bonn,1\n", "Line 5 .* has 2 cells"),
        (CLEAN + 'Bonn,1,"2024\n', "Line 5 .* never closes"),
        (CLEAN + "Total,1236.75,\n", "looks like a total"),
        (",".join(f"c{i}" for i in range(501)) + "\n" + "1," * 500 + "1\n", "limit is 500"),
        ("a\n" + "".join(f"k{i}x\n" for i in range(10_001)) * 2, "limit is 10,000"),
    ],
    ids=range(8),
)
def test_a_broken_or_oversized_file_is_refused(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_category_that_is_spelt_like_a_gap_survives(read):
    values, columns = read("land,size\nNA,1\nNone,\n,3\nDE,4\n")
    assert columns[0].categories == ["DE", "NA", "None"] and np.isnan(values[:, 0]).sum() == 1
    values, columns = read("sex,size\nNA,1\nf,NA\nm,3\n")
    assert (columns[0].categories, columns[0].marker) == (["f", "m"], "NA")


def test_a_workbook_and_a_parquet_file_read_as_the_csv(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Köln", 1234.5, (1, 31)], ["Łódź", "2.25", (2, 1)], ["Köln", None, (12, 5)]]
    for row in [
        ["Prices"],
        [],
        ["town", "price", "day"],
        *([*r[:2], datetime.date(2024, *r[2])] for r in rows),
    ]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text(CLEAN, "utf-8")
    pd.read_csv(tmp_path / "t.csv", parse_dates=["day"]).to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        np.testing.assert_array_equal(
            fit_table(tmp_path / name, Training(**WHOLE))[0].arrays, VALUES
        )
    book.active["B4"] = "=1+1"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"B4 .* no saved value"):
        fit_table(tmp_path / "t.xlsx", Training(**WHOLE))


def test_text_stays_text_in_a_workbook(tmp_path):
    texts = ["=1+1", "#N/A", "007", "@x"]
    formats.write(tmp_path / "t.xlsx", [pd.DataFrame({"=name": texts})])
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [(t, "s") for t in ["=name", *texts]]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        (
            "note",
            [f"it came {i} days late and was damp" for i in range(9)] + ["none given"] * 400,
            "text",
        ),
        ("contact", [f"p{i % 20}@example.org" for i in range(200)], "identifier"),
        ("customer_id", [*range(7, 700, 7)] * 10, "identifier"),
        ("userid", [i * 7919 for i in range(40)], "identifier"),
        ("phone", [5550100000 + i * 71 for i in range(30)] * 3, "identifier"),
        ("store_id", [*range(5)] * 10, "integer"),
        ("year", [*range(1960, 2020)], "integer"),
        ("answer", ["I neither agree nor disagree with this", "I agree"] * 20, "category"),
        ("at", [f"2020-02-{i:02} 08:00:00 UTC" for i in range(1, 25)], "date"),
        ("at", [f"2020-02-{i:02} 08:00:00+00" for i in range(1, 25)], "date"),
        ("month", [f"{i:02}/2014" for i in range(1, 13)], "date"),
    ],
    ids=range(11),
)
def test_kinds_of_column(read, name, cells, kind):
    _, columns = read(
        f"{name},other\n" + "".join(f"{cell},{i % 2}\n" for i, cell in enumerate(cells))
    )
    assert columns[0].kind == kind


@pytest.mark.parametrize("stray", ["unknown", "€5"])
def test_a_repeated_word_or_a_second_currency_among_numbers_is_named(read, stray):
    with pytest.raises(InputError, match=f"'{stray}' in column 'pay'"):
        read("pay\n" + "".join(f"${i * 37}\n" for i in range(40)) + f"{stray}\n" * 20)
