"""NetCDF and Zarr come back as they were, in values and in all that describes them."""

import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

from undiffuse import InputError
from undiffuse.files.arrays.previews import GAP
from undiffuse.files.masks import as_mask
from undiffuse.files.sources import read

pytestmark = pytest.mark.filterwarnings("ignore:.*(onsolidated|ndarray size changed)")

SAVERS = {
    "four.nc": lambda data, path: data.to_netcdf(path),
    "three.nc": lambda data, path: data.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "two.zarr": lambda data, path: data.to_zarr(path, zarr_format=2),
    "three.zarr": lambda data, path: data.to_zarr(path, zarr_format=3),
}


def saved(data, folder, name="four.nc"):
    SAVERS[name](data, folder / name)
    return folder / name


def opened(path, **how):
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4", **how)


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_comes_back_as_it_was_stored(tmp_path, weather, copy_to, name):
    path = saved(weather, tmp_path, name)
    items, before = read(path, key="rain,heat"), opened(path)
    np.testing.assert_array_equal(items.arrays, np.stack([before.rain, before.heat], 1))
    xr.testing.assert_identical(items.wrap(items.arrays), before)
    after = opened(copy_to(items, tmp_path / f"copy{path.suffix}"))
    xr.testing.assert_identical(after, before)
    assert after.time.encoding["units"] == weather.time.units
    for variable in "rain", "heat":
        for key in "dtype", "scale_factor", "_FillValue":
            np.testing.assert_equal(*(d[variable].encoding.get(key) for d in (after, before)))


def test_python_callers_get_back_what_they_gave(tmp_path, weather, copy_to):
    dataset = opened(saved(weather, tmp_path), decode_coords="all")
    for source in dataset.heat, dataset.heat.rename(None), weather.heat.drop_attrs():
        items = read(source)
        back = items.wrap(items.arrays)
        xr.testing.assert_equal(back, source)
        assert back.name == source.name and back.attrs.get("units") == source.attrs.get("units")
    items = read(dataset, key="heat")
    xr.testing.assert_equal(items.wrap(items.arrays), dataset.drop_vars("rain"))
    after = opened(copy_to(items, tmp_path / "out.nc"), decode_coords="all")
    xr.testing.assert_identical(after, dataset.drop_vars("rain"))


def test_draws_are_members_after_time(tmp_path, weather, copy_to, loaded_or_lazy):
    items = read(saved(weather, tmp_path), key="heat")
    heat = opened(copy_to(items, tmp_path / "out.nc", draws=3)).heat
    assert heat.dims == ("time", "member", "lat", "lon")
    np.testing.assert_array_equal(heat.sel(member=2), weather.heat + 2)


def test_packing_neither_wraps_nor_swallows(tmp_path, weather, copy_to):
    items, out = read(saved(weather, tmp_path), key="rain"), tmp_path / "out.nc"
    with pytest.warns(UserWarning, match="beyond what its source's packing as int16"):
        copy_to(items, out, change=lambda batch: batch + 4000)
    np.testing.assert_allclose(opened(out).rain.min(), 3276.7)
    assert "scale_factor" not in items.wrap(items.arrays + 4000).encoding
    copy_to(items, out, change=lambda batch: 0 * batch - 3.01)  # That is the fill value.
    assert opened(out).rain.isnull().sum() == 1
    copy_to(items, out, name="uncertainty", change=lambda batch: (batch / 1e4).astype("f4"))
    np.testing.assert_allclose(opened(out).rain, weather.rain / 1e4, rtol=1e-6)


def test_a_store_is_replaced_whole_and_no_other_folder_is(tmp_path, weather, copy_to):
    out = saved(weather, tmp_path, "two.zarr")
    with pytest.raises(InputError, match="the variable 'rain'"):
        copy_to(read(out, key="heat"), out)
    for key in "rain", "heat":
        copy_to(read(out, key=key), one := tmp_path / "one.zarr")
    assert not (one / "rain").exists() and "rain" not in opened(one)
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr/mine.txt").touch()
    with pytest.raises(InputError, match="is not replaced"):
        copy_to(read(one), tmp_path / "notes.zarr")
    with pytest.raises(InputError, match="no Zarr store"):
        read(tmp_path / "notes.zarr")


def test_bare_zarr_arrays_are_read_by_key(tmp_path, rng):
    group = zarr.open_group(tmp_path / "store", mode="w")
    group["raw/0"] = group["raw/1"] = values = rng.normal(size=(6, 7, 2))
    with pytest.raises(InputError, match=r"`key`.*raw/0"):
        read(tmp_path / "store")
    items = read(tmp_path / "store", key="raw/1", axes="YXT")
    np.testing.assert_array_equal(items.arrays, values.transpose(2, 0, 1))


def test_variables_are_chosen_or_listed(tmp_path, weather):
    path = saved(weather, tmp_path)
    listed = r"rain \(time, lat, lon\), heat \(time, lat, lon\)\.$"
    for key in None, "snow":
        with pytest.raises(InputError, match=f"`key.*{listed}"):
            read(path, key=key)
    static = weather.assign(heat=weather.heat.isel(time=0, drop=True).T)
    assert "Reading rain" in read(static).notices[0]
    np.testing.assert_array_equal(read(static, key="heat,rain").arrays[4, 0], weather.heat[0])
    assert read(path, "lead", "rain").labels.tolist() == [0, 6, 12, 18, 24]
    weather.to_netcdf(tmp_path / "g.nc", group="a/b")
    with pytest.raises(InputError, match="a/b/rain"):
        read(tmp_path / "g.nc")
    assert read(tmp_path / "g.nc", key="a/b/rain,heat").arrays.shape == (5, 2, 6, 8)
    land = weather.heat.isel(time=0, drop=True).isnull().astype("i1").rename("land")
    land.T.drop_attrs().to_netcdf(tmp_path / "land.nc")
    np.testing.assert_array_equal(as_mask(tmp_path / "land.nc", read(static)), land.values[None])


@pytest.mark.parametrize("name", ["four.nc", "three.nc"])
def test_a_file_that_is_cut_short_is_named(tmp_path, weather, name):
    path = saved(weather, tmp_path, name)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(path, key="rain")


def test_a_folder_of_years_is_one_series(tmp_path, weather, copy_to, loaded_or_lazy):
    (tmp_path / "in").mkdir()
    parts = {"1.nc": weather.isel(time=slice(3)), "2.nc": weather.isel(time=slice(3, 5))}
    for name, part in parts.items():
        part.to_netcdf(tmp_path / "in" / name)
    items = read(tmp_path / "in", key="rain")
    assert items.ordered and items.name(4).startswith("item 1 of")
    xr.testing.assert_allclose(items.wrap(items.arrays), xr.decode_cf(weather).rain)
    copy_to(items, tmp_path / "out")
    for name in parts:
        before, after = (opened(tmp_path / side / name) for side in ("in", "out"))
        xr.testing.assert_identical(after, before.drop_vars("heat"))


def test_a_picture_shows_gaps_in_a_colour_of_their_own(tmp_path, weather, copy_to):
    with Image.open(copy_to(read(weather.heat), tmp_path / "a.png")) as picture:
        assert (np.asarray(picture) == GAP).all(-1).sum() == 5 * 4 * 4
