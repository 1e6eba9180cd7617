"""Which axes count items, which are the grid, and what is said when that is not clear."""

import numpy as np
import pytest
import xarray as xr

from undiffuse import InputError
from undiffuse.files.masks import as_mask
from undiffuse.files.sources import read, read_to_learn

SIZES = {"time": 3, "member": 2, "level": 5, "band": 4, "y": 6, "x": 7, "a": 3, "b": 6, "foo": 2}


def field(dims):
    shape = [SIZES[dim] for dim in dims.split()]
    return xr.DataArray(np.arange(np.prod(shape), dtype="f4").reshape(shape), dims=dims.split())


@pytest.mark.parametrize(
    ("dims", "how", "counting", "item", "channels"),
    [
        ("y x", {}, "", "y x", "none"),
        ("x y time", {}, "time", "y x", "none"),
        ("member time y x", {}, "time member", "y x", "none"),
        ("time y x band", {}, "time", "y x band", 3),
        ("time y x", {"crop": (2, 4, 4)}, "", "time y x", "none"),
        ("level y x", {}, "level", "y x", "none"),
        ("level y x", {"crop": 5}, "", "level y x", "none"),
        ("time level band y x", {}, "time", "band level y x", 1),
        ("time level band y x", {"crop": 6}, "time level", "band y x", 1),
        ("time level y x", {"rank": 2, "crop": 4}, "time level", "y x", "none"),
        ("time level y x", {"axes": "TCYX"}, "time", "level y x", 1),
        ("time level y x", {"axis": 1}, "time", "level y x", 1),
        ("time a b", {}, "time", "a b", "none"),
        ("time a", {}, "time", "a", "auto"),
        ("a b foo", {}, "a", "b foo", "auto"),
        ("a b foo", {"axes": "foo,a,b"}, "foo", "a b", "none"),
        ("time foo y x", {"axes": "y,x"}, "time foo", "y x", "none"),
    ],
)
def test_axes_become_items_and_come_back(dims, how, counting, item, channels, loaded_or_lazy):
    source = field(dims)
    items = read(source, **how)
    expected = source.transpose(*counting.split(), *item.split()).values
    expected = expected.reshape(-1, *(SIZES[dim] for dim in item.split()))
    np.testing.assert_array_equal(items.arrays, expected, strict=True)
    assert (items.channel_axis, items.ordered) == (channels, counting.startswith("time"))
    xr.testing.assert_identical(items.wrap(expected), source)
    drawn = items.wrap(np.stack([expected, -expected], 1), 2)
    name = "draw" if "member" in dims else "member"
    xr.testing.assert_identical(drawn.isel({name: 1}, drop=True), -source)


def test_cf_attributes_decide_before_names():
    source = field("a b foo").assign_coords(
        a=("a", [1, 2, 3], {"units": "degrees_east"}),
        b=("b", np.arange(6), {"axis": "Y"}),
        foo=np.array(["2020-01", "2020-02"], "M8[ns]"),
    )
    items = read(source)
    assert items.ordered and items.arrays.shape == (2, 6, 3)
    xr.testing.assert_identical(items.wrap(items.arrays), source)


def test_only_a_real_choice_brings_a_notice():
    assert not read(field("time band y x")).notices + read(field("a y x"), axes="ZYX").notices
    assert "items along level (5); a grid of y (6), x (7)" in read(field("level y x")).notices[0]
    assert "a grid of b (6), a (3)" in read(field("time b a")).notices[0]


def test_a_model_reads_as_it_was_trained():
    data = xr.Dataset({"u": field("time foo y x"), "v": -field("time foo y x")})
    first = read(data, key="v", axes="TCYX")
    again = read(data.transpose("x", "foo", "y", "time"), rank=2, learned=first.metadata)
    np.testing.assert_array_equal(again.arrays, data.v)
    assert read(field("time level y x"), axis=1, rank=2).shape_of(0) == (5, 6, 7)


def test_letters_name_the_axes_of_plain_arrays(tmp_path, copy_to, rng):
    values = rng.integers(9, size=(6, 7, 2, 3))
    np.save(tmp_path / "x.npy", values)
    items = read(tmp_path / "x.npy", axes="YXCT")
    np.testing.assert_array_equal(items.arrays, values.transpose(3, 2, 0, 1))
    np.testing.assert_array_equal(np.load(copy_to(items, tmp_path / "y.npy")), values)
    assert read(values, axes="lat,lon,band,time").arrays.shape == (3, 2, 6, 7)
    assert read(values).metadata is None
    folder = read(tmp_path, axes="YXCT")  # It holds x.npy and y.npy.
    np.testing.assert_array_equal(folder.arrays[3:], items.arrays)


@pytest.mark.parametrize(
    ("dims", "how", "message"),
    [
        ("time foo y x", {}, r"time \(3\), foo \(2\), y \(6\), x \(7\).*take foo.*`axes="),
        ("time y x", {"axes": "TZYX"}, "names 4 axes, but the data has 3"),
        ("time y x", {"axes": "YYX"}, "Y twice"),
        ("time y x", {"axes": "time,lta,x"}, r"does not fit.*time \(3\), y \(6\), x \(7\)"),
        ("y x", {"crop": (2, 2, 2)}, "A grid of 3 axes"),
        ("time band y x", {"axes": "TCYX", "axis": -1}, "contradicts"),
    ],
)
def test_unclear_axes_are_listed(dims, how, message):
    with pytest.raises(InputError, match=message):
        read(field(dims), **how)


def test_a_mask_is_laid_out_as_the_items():
    source = field("x level y time")
    items, mask = read(source, rank=2), source % 3 == 0
    np.testing.assert_array_equal(as_mask(mask.values, items), items.arrays % 3 == 0)
    flat = mask.isel(time=0, level=0)
    np.testing.assert_array_equal(as_mask(flat, items), flat.values.T[None])


def test_gaps_become_nan_only_where_they_occur(loaded_or_lazy):
    counts = field("time y x").astype("i2")
    assert read_to_learn(counts, missing=-1, gaps=True).blanked().dtype == np.int16
    counts[1, 2, 3] = -9999
    with pytest.raises(InputError, match="item 1"):
        read_to_learn(counts, missing=-9999)
    items = read_to_learn(counts, missing=-9999, gaps=True).blanked()
    assert not items.gaps and "9999" not in "".join(items.notices)
    np.testing.assert_array_equal(items.arrays, counts.where(counts >= 0).astype("f4"), strict=True)
    assert np.isnan(items.window(1, (slice(2, 3), slice(3, 4)))).all()
