"""No output takes the place of more than it holds, even with `force`; a full disk is named."""

import errno
import shutil
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tifffile
import xarray as xr
from openpyxl.comments import Comment

import undiffuse
from undiffuse import InputError
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.disk.output import refuse_existing, staged
from undiffuse.kinds.grids.filling import Fill

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {"iterations": 1, "width": 8, "batch_size": 4}
ROWS = [["size", "town"], *([n % 7 + 0.5, "ab"[n % 2]] for n in range(40)), [None, "a"]]


def content(path):
    return {file: file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file()}


def weather(*names):
    values = np.random.default_rng(0).normal(size=(6, 8, 8)).astype("f4")
    values[0, 0, 0] = np.nan
    coords = {"time": pd.date_range("2020-01-01", periods=6), "lat": range(8), "lon": range(8)}
    return xr.Dataset({name: (tuple(coords), values) for name in names}, coords, {"title": "Mine"})


def save(dataset, path, **how):
    (dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf)(path, **how)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    undiffuse.train(weather("rain").fillna(0), folder / "field", **QUICK)
    undiffuse.train(pd.DataFrame(ROWS[1:], columns=ROWS[0]), folder / "table", iterations=1)
    return folder


@pytest.fixture
def fill(command, models, tmp_path):
    """Fills a file in place. Gives the error, having checked that the file is then untouched."""

    def run(model, name, flags=""):
        before = content(tmp_path / name)
        line = f"fill {models / model} {name} -o {name} --steps 1 --force {flags}"
        status, _, errors = command(line)
        assert status == 0 or (status == 2 and content(tmp_path / name) == before)
        assert not list(tmp_path.rglob(".partial-*"))
        return errors if status else None

    return run


def workbook(rows=ROWS):
    book = openpyxl.Workbook()
    book.active.title = "orders"
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda book: book.create_sheet("notes").append(["mine"]), "the sheet 'notes'"),
        (lambda book: setattr(book.active["A2"], "comment", Comment("mine", "me")), "comments"),
        (lambda book: setattr(book.active["B2"], "hyperlink", "notes.txt"), "links"),
        (lambda book: book.active.cell(2, 1, "=1+1"), "formulas"),
    ],
)
def test_a_workbook_with_more_than_its_table_is_not_replaced(fill, change, named):
    change(book := workbook())
    book.save("book.xlsx")
    assert named in fill("table", "book.xlsx", "--key orders")


def test_a_lone_sheet_is_filled_in_place_under_its_name(fill):
    (book := workbook()).create_sheet("empty")
    book.save("book.xlsx")
    assert fill("table", "book.xlsx") is None
    filled = pd.read_excel("book.xlsx", sheet_name="orders")
    assert filled[:-1].to_numpy().tolist() == ROWS[1:-1] and filled.notna().all(axis=None)


def test_a_title_or_an_index_is_not_dropped_in_place(fill, tmp_path):
    table = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    table[::2].to_parquet("t.parquet")
    assert "an index" in fill("table", "t.parquet")
    (tmp_path / "t.csv").write_text(f"Orders of May\n\n{table.to_csv(index=False)}")
    assert "the title 'Orders of May'" in fill("table", "t.csv")


@pytest.mark.parametrize("name", ["w.nc", "w.zarr"])
def test_other_variables_and_groups_are_not_lost(
    fill, command, models, tmp_path, name, monkeypatch
):
    save(weather("rain", "wind"), tmp_path / name)
    assert "'wind'." in command(f"sample {models}/field -n 1 --steps 1 -o {name} --force")[2]
    monkeypatch.setattr(Fill, "write", None)  # In place, it is refused before any work.
    assert "would: the variable 'wind'." in fill("field", name)
    save(weather("rain"), tmp_path / name, mode="w")
    save(weather("snow"), tmp_path / name, mode="a", group="forecast")
    with pytest.raises(InputError, match="the variable 'forecast/snow'"):
        refuse_existing(tmp_path / name, force=True)


@pytest.mark.parametrize("name", ["w.nc", "w.zarr"])
def test_a_lone_variable_is_filled_in_place_and_a_result_is_replaced(
    fill, command, models, tmp_path, name
):
    given = weather("rain").assign_coords(height=2.0, depth=[1, 2])
    save(given, tmp_path / name)
    assert "the variable 'depth'" in fill("field", name)
    save(given := given.drop_vars("depth"), tmp_path / name, mode="w")
    assert fill("field", name) is None
    with xr.open_dataset(name) as filled:
        assert filled.rain.notnull().all()
        xr.testing.assert_identical(filled.where(given.notnull()), given)
    save(given, tmp_path / f"in-{name}")
    for draws in 2, 1:
        line = f"fill {models}/field in-{name} -o {name} --steps 1 --draws {draws} --force"
        assert command(line)[0] == 0
    with xr.open_dataset(name) as filled:
        assert filled.rain.shape == (6, 8, 8)


@pytest.mark.parametrize("stray", ["NOTES.txt", "rain/NOTES.txt"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_stray_file_in_a_store_is_named_before_any_work(tmp_path, stray, version):
    save(weather("rain"), store := tmp_path / "w.zarr", zarr_format=version)
    refuse_existing(store, force=True)
    (store / stray).write_text("mine")
    with pytest.raises(InputError, match=r"would: the file .*NOTES\.txt\. Write"):
        refuse_existing(store, force=True)


def test_no_file_of_a_folder_is_replaced_if_one_would_lose_a_variable(tmp_path):
    save(weather("rain"), tmp_path / "a.nc")
    save(weather("rain", "wind"), tmp_path / "b.nc")
    before = content(tmp_path)
    with pytest.raises(InputError, match=r"b\.nc .* 'wind'"), staged(tmp_path) as scratch:
        scratch.mkdir()
        for name in "a.nc", "b.nc":
            save(weather("rain") + 1, scratch / name)
    assert content(tmp_path) == before


def test_the_other_images_of_a_tiff_are_not_lost(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "t.tif") as file:
        for side in 8, 6:
            file.write(np.ones((side, side), "u1"))
    with pytest.raises(InputError, match="page 2"), staged(path) as scratch:
        tifffile.imwrite(scratch, np.ones((8, 8), "u1"))


def test_a_file_takes_no_folder_s_place(tmp_path):
    (folder := tmp_path / "page.html").mkdir()
    (folder / "mine.txt").touch()
    with pytest.raises(InputError, match=r"mine\.txt"), staged(folder) as scratch:
        scratch.touch()


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    full = OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(InputError, match=r"disk of .*o\.npy is full"), staged(tmp_path / "o.npy"):
        raise full
    with pytest.raises(InputError, match=r"is full.*TMPDIR"), naming_damage("a.npz"):
        raise full
    with pytest.raises(RuntimeError), staged(tmp_path / "o.nc"):
        raise RuntimeError("NetCDF: HDF error")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(InputError, match=r"disk of .*o\.nc is full"), staged(tmp_path / "o.nc"):
        raise RuntimeError("NetCDF: HDF error")
    assert not list(tmp_path.iterdir())
