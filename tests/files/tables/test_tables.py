"""Compressed text and partitioned Parquet are read as pandas reads them."""

import gzip

import pandas as pd
import pytest

from undiffuse import InputError
from undiffuse.files import limits
from undiffuse.files.tables import delimited, formats
from undiffuse.files.tables.endings import is_table
from undiffuse.settings import Reading

TABLE = pd.DataFrame({"size": [1.5, 2, 3], "town": ["Köln", "Ulm", "Ulm"], "year": [1, 1, 2]})


@pytest.mark.parametrize("name", ["t.csv.gz", "t.CSV.bz2", "t.tsv.xz", "t.csv.zip"])
def test_compressed_text_is_read_and_written(tmp_path, name):
    path, delimiter = tmp_path / name, "\t" if "tsv" in name else ","
    TABLE.to_csv(path, sep=delimiter, index=False, encoding="utf-8-sig")
    sheet = formats.read_sheet(path, Reading())
    assert sheet.cells.to_dict("list") == TABLE.astype(str).to_dict("list")
    formats.write(path, [sheet.cells[:1], sheet.cells[1:]], sheet.dialect)
    pd.testing.assert_frame_equal(pd.read_csv(path, sep=delimiter), TABLE)


def test_text_that_is_cut_short_or_unpacks_without_end_is_refused(tmp_path, monkeypatch):
    packed, path = gzip.compress(b"a,b\n" + b"1,2\n" * 10**4), tmp_path / "t.csv.gz"
    path.write_bytes(packed[:-12])
    with pytest.raises(InputError, match=r"Cannot read .*t\.csv\.gz"):
        formats.read_sheet(path, Reading())
    path.write_bytes(packed)
    for module in limits, delimited:
        monkeypatch.setattr(module, "FREE_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        formats.read_sheet(path, Reading())


@pytest.mark.parametrize("name", ["sales", "sales.parquet"])
def test_a_partitioned_folder_is_one_table(tmp_path, name):
    TABLE.to_parquet(folder := tmp_path / name, partition_cols=["town", "year"])
    (folder / "_SUCCESS").touch()
    cells = formats.read_sheet(folder, Reading()).cells
    assert cells.to_dict("list") == TABLE.to_dict("list") and cells.year.dtype.kind == "i"
    with pytest.raises(InputError, match="is a folder"):
        formats.write(folder, [TABLE])


def test_a_folder_of_images_with_a_parquet_file_is_no_table(tmp_path):
    assert not is_table(tmp_path)
    TABLE.to_parquet(tmp_path / "metadata.parquet")
    (tmp_path / "cat.png").touch()
    assert not is_table(tmp_path)


def test_a_line_under_the_header_is_no_row(tmp_path):
    (tmp_path / "t.csv").write_text("town,sort\n----,----\nUlm,a\nUlm,b\n")
    with pytest.raises(InputError, match=r"Line 2 .* only dashes"):
        formats.read_sheet(tmp_path / "t.csv", Reading())
