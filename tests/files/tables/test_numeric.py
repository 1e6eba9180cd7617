"""A CSV of vectors gives every row, however it was saved, and its columns by their names."""

import numpy as np
import pandas as pd
import pytest

from undiffuse import InputError
from undiffuse.files.sources import read
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.numeric import by_name, column_names
from undiffuse.settings import Reading

VALUES = np.array([[1.5, -2, 30], [4.25, 5, np.nan], [7, 8.5, 9]])
FRAME = pd.DataFrame(VALUES, columns=["p", "q", "r"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
BARE = CLEAN.partition("\n")[2]


def text(content):
    return lambda path: path.write_bytes(content.encode())


@pytest.mark.parametrize(
    ("save", "named"),
    [
        (lambda path: np.savetxt(path, VALUES, delimiter=","), False),
        (lambda path: np.savetxt(path, VALUES), False),
        (lambda path: np.savetxt(path, VALUES, delimiter=",", header="p,q,r"), True),
        (lambda path: np.savetxt(path, VALUES, header="p q r"), True),
        (FRAME.to_csv, True),
        (pd.DataFrame(VALUES).to_csv, False),
        (lambda path: pd.DataFrame(VALUES).to_csv(path, index=False), False),
        (text(CLEAN.replace(",", ";").replace(".", ",")), True),
        (text(BARE.replace(",", ";").replace(".", ",")), False),
        (text("\ufeff" + BARE.replace(",", "\t").replace("\n", "\r\n")), False),
        (text("Run 7,,\n\n" + CLEAN.replace("\n", "\n,,\n\n")), True),
        (text("Run 7\n" + BARE), False),
        (text(CLEAN.replace(",\n", ",NA\n").replace("\n", ",\n")), True),
    ],
)
def test_every_row_is_read(tmp_path, save, named):
    save(path := tmp_path / "v.csv")
    np.testing.assert_array_equal(read(path).arrays, VALUES)
    assert column_names(path) == ["p", "q", "r"] * named


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,2\n", [[1.5, 2]]),
        ("3\n1\n", [[3], [1]]),
        ('p\n1\n""\n\n2\n', [[1], [np.nan], [2]]),
        ("x1,x0\n1,2\n", [[2, 1]]),
    ],
)
def test_short_and_narrow_files(tmp_path, content, expected):
    (tmp_path / "v.csv").write_text(content)
    np.testing.assert_array_equal(read(tmp_path / "v.csv").arrays, expected)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("0,1\n5,3\n", "Line 1 .* header or the first item"),
        ("400,410,420\n0.5,0.25,0.1\n", "Line 1 .* header or the first item"),
        ("p;q\n1.234;5\n", "'1.234' on line 2 .* two ways"),
        ("p\n1,5\n2,25\n", "Line 1 .* fewer columns"),
        ("p\noops\n2\n", "'oops' on line 2"),
        ("1.5,oops\n2,3\n", "'oops' on line 1"),
        ("p,q\n-,-\n1,2\n", "Line 2 .* only dashes"),
        ("p,q\n1,2\n3\n", "Line 3 .* has 1 cells"),
        ("p,q\n", "no row"),
    ],
)
def test_what_is_in_doubt_is_refused(tmp_path, content, words):
    (tmp_path / "v.csv").write_text(content)
    with pytest.raises(InputError, match=words):
        read(tmp_path / "v.csv")


@pytest.mark.parametrize("name", ["v.csv", "v.csv.gz", "v.parquet", "v.xlsx", None])
def test_columns_are_found_by_name(tmp_path, name):
    source = frame = FRAME[["r", "p", "q"]].rename(columns={"q": "Q"}).assign(other=1)
    if name:
        method = {"v.parquet": frame.to_parquet, "v.xlsx": frame.to_excel}.get(name, frame.to_csv)
        method(source := tmp_path / name, index=False)
    np.testing.assert_array_equal(by_name(source, ["p", "q", "r"], "it"), VALUES)
    with pytest.raises(InputError, match=r"lacks the column 's'.* 'r', 'p', 'Q'"):
        by_name(source, ["p", "s"], "it")


def test_a_row_of_a_data_frame_is_matched_by_name_and_an_array_by_position():
    assert by_name(FRAME.iloc[0][::-1], ["p", "q", "r"], "it").to_numpy().tolist() == [
        [1.5, -2, 30]
    ]
    assert by_name(VALUES, ["r", "q", "p"], "it") is VALUES


@pytest.mark.parametrize(
    "how", [{}, {"delimiter": ","}, {"delimiter": ";", "fmt": "%.2f"}, {"delimiter": "\t"}]
)
@pytest.mark.parametrize("columns", [1, 3])
def test_a_table_of_numbers_without_a_header_keeps_its_first_row(tmp_path, how, columns):
    np.savetxt(tmp_path / "v.csv", VALUES[:, :columns], **how)
    sheet = read_sheet(tmp_path / "v.csv", Reading())
    np.testing.assert_array_equal(sheet.cells.astype(float), VALUES[:, :columns])
    assert list(sheet.cells) == ["x0", "x1", "x2"][:columns] and list(sheet.lines) == [1, 2, 3]
    assert "no header" in sheet.notices[0]


@pytest.mark.parametrize("reader", [read, lambda path: read_sheet(path, Reading())])
def test_wavelengths_above_spectra_are_not_taken_for_a_spectrum(tmp_path, rng, reader):
    rows = np.vstack([np.linspace(400.5, 700.5, 9), rng.normal(size=(5, 9))])
    np.savetxt(tmp_path / "v.csv", rows, delimiter=",")
    with pytest.raises(InputError, match="may be a header or the first item"):
        reader(tmp_path / "v.csv")


def test_a_number_with_an_exponent_is_not_taken_for_a_name(tmp_path):
    (tmp_path / "v.csv").write_text("1.5e+00,red\n2.5e+00,blue\n3.5e+00,blue\n")
    with pytest.raises(InputError, match="may not be a header"):
        read_sheet(tmp_path / "v.csv", Reading())
