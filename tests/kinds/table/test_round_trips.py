"""What goes in comes back: through the codec, through `fill`, and through each format."""

import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import undiffuse
from undiffuse.files.tables import formats
from undiffuse.settings import Reading

QUICK = {"iterations": 2, "width": 16}
LONG = 1234567890123472627
seeded = settings(
    derandomize=True,
    phases=[Phase.generate],
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)


def days(k):
    return pd.Series(pd.Timestamp(2021, 1, 1) + pd.to_timedelta(k, "D"))


def words(k):
    return pd.Series(np.array(["a", " b", "Köln", "NA", "007"], object)[k % 5])


def objects(k, make):
    return pd.Series([make(int(each)) for each in k], dtype=object)


# Columns made from whole numbers. Those of the second lot can have gaps.
WHOLE = {
    "int8": lambda k: pd.Series(k % 200 - 100, dtype="int8"),
    "uint64": lambda k: pd.Series(k, dtype="uint64"),
    "bool": lambda k: pd.Series(k % 2 == 0),
    "long": lambda k: pd.Series(LONG + k % 3),
    "digits": lambda k: days(k).dt.strftime("%Y%m%d").astype("int64"),
}
GAPPED = {
    "float32": lambda k: pd.Series(k / 10, dtype="float32"),
    "Float64": lambda k: pd.Series(k / 8 - 9, dtype="Float64"),
    "Int16": lambda k: pd.Series(k, dtype="Int16"),
    "Long": lambda k: pd.Series(LONG + k % 3, dtype="Int64"),
    "boolean": lambda k: pd.Series(k % 2 == 0, dtype="boolean"),
    "arrow": lambda k: pd.Series(k, dtype="int64[pyarrow]"),
    "text": lambda k: words(k).astype(str),
    "object": lambda k: words(k).astype(object),
    "string": lambda k: words(k).astype("string"),
    "unit": lambda k: pd.Series([f"{each / 10:.1f} €" for each in k]),
    "unused": lambda k: words(k).astype(pd.CategoricalDtype(["z", *words(np.arange(5))], True)),
    "levels": lambda k: pd.Series(pd.Categorical(k % 3, [5, 2, 1, 0])),
    "dated": lambda k: days(k % 4).astype("category"),
    "cut": lambda k: pd.Series(pd.cut(k, [-np.inf, 2.5, 500, 2000, np.inf])),
    "interval": lambda k: pd.Series(pd.IntervalIndex.from_arrays(k % 4 / 2, k % 4 + 1.0)),
    "seconds": lambda k: days(k).astype("datetime64[s]"),
    "berlin": lambda k: days(k).dt.tz_localize("Europe/Berlin"),
    "hours": lambda k: (
        (days(k * 0 + 300) + pd.to_timedelta(k, "h"))
        .dt.tz_localize("UTC")
        .dt.tz_convert("America/New_York")
    ),
    "months": lambda k: days(k).dt.to_period("M"),
    "weeks": lambda k: days(k).dt.to_period("W"),
    "timedelta": lambda k: pd.Series(pd.to_timedelta(k * 250 - 999, "ms")),
    "date": lambda k: days(k).dt.date,
    "time": lambda k: objects(k, lambda n: datetime.time(n // 60, n % 60)),
    "decimal": lambda k: objects(k, lambda n: Decimal(n) / 100),
}


@st.composite
def frames(draw, names=(*WHOLE, *GAPPED)):
    count, rng = draw(st.integers(6, 19)), np.random.default_rng(draw(st.integers(0, 999)))
    table = pd.DataFrame({"first": np.arange(count) % 2})
    for name in draw(st.lists(st.sampled_from(names), min_size=3, max_size=6, unique=True)):
        table[name] = (WHOLE | GAPPED)[name](rng.integers(0, 1000, count))
        if name in GAPPED and draw(st.booleans()):
            table.loc[1, name] = None
    return table


def assert_same(result, table):
    """All nulls count as one."""
    pd.testing.assert_series_equal(result.dtypes, table.dtypes)
    for name in table:
        known = table[name].notna().to_numpy()
        pd.testing.assert_series_equal(result[name][known], table[name][known], check_exact=True)
        assert result[name][~known].isna().all()


@pytest.mark.slow
@seeded
@given(frames(), st.integers(0, 2))
def test_a_dataframe_comes_back_through_the_codec(fitted, table, levels):
    table = table.set_index([*table.columns[1 : 1 + levels]]) if levels else table
    result = fitted(table).again()
    assert result.index.names == table.index.names
    assert_same(result.reset_index(), table.reset_index())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_dtype_is_sampled_filled_and_written(rng, tmp_path):
    table = pd.DataFrame(
        {k: make(rng.integers(0, 999, 19)) for k, make in (WHOLE | GAPPED).items()}
    )
    undiffuse.train(table, tmp_path / "m", holdout=0, pool=1, person="none", **QUICK)
    model, holed = undiffuse.load(tmp_path / "m"), table.copy()
    holed.loc[0, list(GAPPED)] = None
    filled = model.fill(holed, steps=1)
    pd.testing.assert_series_equal(model.sample(9).dtypes, table.dtypes)
    assert_same(filled[1:], table[1:])
    assert filled.notna().all().all()
    for ending in formats.FORMATS:
        formats.write(tmp_path / f"t{ending}", [table])
        assert len(model.likelihood(tmp_path / f"t{ending}", steps=2)) == 19


@seeded
@given(frames(sorted({*WHOLE, *GAPPED} - {"cut", "dated", "levels", "object", "seconds"})))
def test_a_parquet_file_reads_back_as_written(tmp_path, table):
    formats.write(tmp_path / "t.parquet", [table.set_index("first")])
    sheet = formats.read_sheet(tmp_path / "t.parquet", Reading())
    assert sheet.levels == 1
    assert_same(sheet.cells, table)


TEXTS = st.text("ab ,;\t\"'=\n\ré_x0", max_size=6).map("x{}y".format)
CELLS = (
    TEXTS.filter(lambda text: "\r" not in text)
    | st.integers(-(10**15) + 1, 10**15 - 1)
    | st.floats(-1e9, 1e9).map(lambda x: round(x, 4))
    | st.booleans()
    | st.datetimes(datetime.datetime(1901, 1, 1)).map(lambda t: t.replace(microsecond=0))
    | st.integers(0, 10**6).map(lambda seconds: datetime.timedelta(seconds=seconds))
)


@pytest.mark.parametrize(("ending", "cells"), [(".csv", TEXTS), (".tsv", TEXTS), (".xlsx", CELLS)])
@seeded
@given(data=st.data())
def test_a_file_of_cells_reads_back_as_written(tmp_path, ending, cells, data):
    rows = data.draw(st.lists(st.lists(cells, min_size=3, max_size=3), min_size=2, max_size=5))
    table = pd.DataFrame(rows, columns=["a", "b", "c"], dtype=object)
    formats.write(tmp_path / f"t{ending}", [table[:1], table[1:]])
    assert formats.read_sheet(tmp_path / f"t{ending}", Reading()).cells.to_numpy().tolist() == rows


def test_a_workbook_names_what_it_cannot_hold(tmp_path):
    table = pd.DataFrame({"long": ["x" * 40_000], "far": [np.inf], "odd": ["a\uffffb"]})
    with pytest.warns(UserWarning) as heard:
        formats.write(tmp_path / "t.xlsx", [table])
    for each, words in zip(
        heard, ["'long'.*cut", "'far'.*infinity", "'odd'.*control"], strict=True
    ):
        assert pd.Series([str(each.message)]).str.contains(words)[0]
    row = [cell.value for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active[2]]
    assert row == ["x" * 32_767, "inf", "a\ufffdb"]


def test_an_index_and_long_identifiers_survive_every_format(command, rng):
    table = pd.DataFrame({"species": ["a", "b"] * 20, "id": LONG + 7 * np.arange(40)})
    table = table.assign(size=rng.normal(size=40).round(2)).set_index("species")
    table.to_parquet("t.parquet")
    assert command("train t.parquet -o m --iterations 2 --width 16")[0] == 0
    for ending in ("parquet", "csv"):
        command(f"sample m -n 30 -o s.{ending}")
    rows = pd.read_parquet("s.parquet")
    assert set(rows.index) == {"a", "b"} and rows.index.name == "species"
    assert rows.id.tolist() == pd.read_csv("s.csv").id.tolist()
    assert rows.id.tolist() == [*range(start := (LONG + 373) // 100 * 100, start + 30)]
    assert list(pd.read_csv("s.csv")) == ["species", "id", "size"]

    holed = {"species": ["a", "b"], "id": [LONG, None], "size": [None, 0.5]}
    parquet.write_table(pa.table(holed), "gaps.parquet")
    assert command("fill m gaps.parquet -o full.xlsx")[0] == 0
    assert openpyxl.load_workbook("full.xlsx").active["B2"].value == str(LONG)
    filled = undiffuse.load("m").fill(table[:2], mask=np.array([[0, 1], [0, 0]]))
    assert filled.index.equals(table.index[:2])
    assert (filled == table[:2]).to_numpy().tolist() == [[True, False], [True, True]]


def test_what_is_dropped_or_changed_is_named(fitted):
    times = pd.Series(pd.to_datetime([1, 2, 10**9], unit="ns"))
    table = pd.DataFrame({"t": times, "word": ["a", "b", "?"]}).set_axis(["x", "y", "z"])
    assert pd.Series(fitted(table).notices).str.contains("index|nanoseconds|a gap").sum() == 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_zones_markers_and_far_dates_hold_in_fill_and_given(rng):
    starts = days(rng.integers(0, 900, 80)).dt.strftime("%Y-%m-%d")
    table = pd.DataFrame({"at": starts + np.resize(["T09:00+01:00", "T09:00-05:00"], 80)})
    table["end"] = starts.mask(np.arange(80) % 4 == 0, "9999-12-31")
    table["x"] = np.where(np.arange(80) < 9, -999, rng.integers(0, 50, 80))
    model = undiffuse.train(table, missing=-999, **QUICK)
    filled = model.fill(table[:20].assign(at=[table["at"][0], *[None] * 19], end=None))
    assert filled["at"].str.fullmatch(r"202.-..-..T09:00(\+01|-05):00").all()
    assert filled.end.str.match("202|9999-12-31").all() and filled.x.between(0, 50).all()
    stated = {"at": table["at"][1], "end": "9999-12-31"}
    assert (model.sample(9, given=stated)[["at", "end"]] == [*stated.values()]).all().all()
    with pytest.raises(undiffuse.InputError, match=r"^`given` x=many cannot be read[^`]*$"):
        model.sample(1, given={"x": "many"})
