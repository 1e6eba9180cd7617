"""Every container that follows the CF conventions is read as the netCDF4 library reads NetCDF."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import undiffuse
from undiffuse.files.sources import as_array, read

pytestmark = pytest.mark.filterwarnings("ignore:.*(onsolidated|ndarray size changed)")

DIMS = "time", "lat", "lon"
COUNTS = np.random.default_rng(0).integers(1, 101, (4, 5, 6))
PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280), "units": "K"}
# The stored type, a number that stands at some places, and the attributes.
CASES = {
    "range": ("u1", 254, {"valid_range": np.uint8([0, 100])}),
    "least": ("f4", -5, {"valid_min": np.float32(1)}),
    "packed range": ("i2", 101, PACKED | {"valid_max": np.int16(100)}),
    "falling scale": ("i2", 101, {"scale_factor": -0.5, "valid_range": np.int16([1, 100])}),
    "packed fill": ("i2", -99, PACKED | {"_FillValue": np.int16(-99)}),
    "missing": ("f8", -99, {"missing_value": -99.0, "units": "m"}),
}
OF_NETCDF = {
    "default float": ("f4", netCDF4.default_fillvals["f4"], {}),
    "default packed": ("i2", -32767, PACKED),
    "default integer": ("i4", netCDF4.default_fillvals["i4"], {}),
    "unsigned": ("i1", -3, {"_Unsigned": "true", "valid_max": np.int8(-56)}),
}


def stored(case):
    dtype, flag, attributes = (CASES | OF_NETCDF)[case]
    return np.where(COUNTS % 7 == 0, flag, COUNTS).astype(dtype), attributes


def netcdf(path, values, attributes, group=None):
    with netCDF4.Dataset(path, "w") as file:
        place, attributes = file.createGroup(group) if group else file, dict(attributes)
        for name, size in zip(DIMS, values.shape, strict=True):
            place.createDimension(name, size)
        fill = attributes.pop("_FillValue", None)
        variable = place.createVariable("v", values.dtype, DIMS, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = values
    return path, group and f"{group}/v"


def zarr_group(path, values, attributes, group, version):
    dataset = xr.Dataset({"v": (DIMS, values, attributes)})
    dataset.to_zarr(path / "x.zarr", group=group, zarr_format=version)
    return path / "x.zarr", group and f"{group}/v"


def bare_zarr(path, values, attributes):
    plain = {name: np.asarray(value).tolist() for name, value in attributes.items()}
    zarr.create_array(path / "x.zarr", data=values, attributes=plain)
    return path / "x.zarr", None


def hdf5(path, values, attributes):
    with h5py.File(path / "x.h5", "w") as file:
        file.create_dataset("scan/v", data=values).attrs.update(attributes)
    return path / "x.h5", None


def opened(path, *what, **how):
    return xr.load_dataset(netcdf(path / "x.nc", *what)[0], **how).v, None


NETCDF = {
    "root": lambda path, *what: netcdf(path / "x.nc", *what),
    "group": lambda path, *what: netcdf(path / "x.nc", *what, "a"),
}
CONTAINERS = NETCDF | {
    "zarr": lambda path, *what: zarr_group(path, *what, None, 2),
    "zarr group": lambda path, *what: zarr_group(path, *what, "a/b", 3),
    "bare zarr": bare_zarr,
    "hdf5": hdf5,
    "xarray": opened,
    "undecoded": lambda path, *what: opened(path, *what, mask_and_scale=False),
}


def by_netcdf4(path, name="v"):
    with netCDF4.Dataset(path) as file:
        return file[name][:].astype(float).filled(np.nan)


@pytest.mark.parametrize(
    ("container", "case"),
    [(c, case) for c in CONTAINERS for case in CASES] + [(c, k) for c in NETCDF for k in OF_NETCDF],
)
def test_values_and_gaps_are_those_of_netcdf4(tmp_path, copy_to, container, case):
    values, attributes = stored(case)
    truth = by_netcdf4(netcdf(tmp_path / "truth.nc", values, attributes)[0])
    np.testing.assert_array_equal(np.isnan(truth), COUNTS % 7 == 0)
    source, key = CONTAINERS[container](tmp_path, values, attributes)
    items = read(source, key=key)
    np.testing.assert_allclose(items.blanked().arrays, truth, rtol=1e-6)
    (variable,) = items.metadata.variables
    assert variable.attributes.get("units") == attributes.get("units")
    result = copy_to(items, tmp_path / "result.nc")
    np.testing.assert_allclose(by_netcdf4(result, variable.name or "data"), truth, rtol=1e-6)
    with netCDF4.Dataset(result) as file:
        assert file[variable.name or "data"].dtype.itemsize == values.itemsize


def test_large_files_are_screened_window_by_window(tmp_path, loaded_or_lazy):
    for source, _ in hdf5(tmp_path, *stored("packed range")), opened(tmp_path, *stored("range")):
        window = read(source).window(2, (slice(1, 3), slice(2, 6)))
        np.testing.assert_array_equal(np.isnan(window), COUNTS[2, 1:3, 2:] % 7 == 0)


def test_plain_integers_keep_their_type_and_bytes_their_white(tmp_path):
    assert read(netcdf(tmp_path / "x.nc", COUNTS.astype("i2"), {})[0]).dtype == "i2"
    white, _ = netcdf(tmp_path / "white.nc", np.full((2, 4, 4), 255, "u1"), {})
    assert not read(white).find_gaps(range(2)).any()


def test_a_range_in_physical_units_and_a_stale_one(tmp_path):
    attributes = PACKED | {"valid_range": np.float32([270, 280.505])}
    field, _ = opened(tmp_path, COUNTS.astype("i2"), attributes)
    np.testing.assert_array_equal(np.isnan(read(field).arrays), COUNTS > 50)
    celsius = (field - 273.15).assign_attrs(field.attrs)
    np.testing.assert_array_equal(read(celsius).arrays, celsius)


def test_other_arrays_of_a_file_are_decoded_too(tmp_path):
    for container in hdf5, bare_zarr:
        source, _ = container(tmp_path, COUNTS.astype("i2"), PACKED)
        np.testing.assert_allclose(as_array(source), 280 + COUNTS / 100, rtol=1e-6)
    with h5py.File(tmp_path / "x.h5", "a") as file:
        file["labels"] = [3, 1, 4, 1]
    assert read(tmp_path / "x.h5").labels.tolist() == [3, 1, 4, 1]


def test_unwritten_chunks_of_zarr_are_gaps_unless_they_are_zero(tmp_path):
    for fill in -9, 0:
        path = tmp_path / f"{fill}.zarr"
        zarr.create_array(path, shape=(2, 3), chunks=(1, 3), dtype="f4", fill_value=fill)[0] = 1
        assert read(path).find_gaps(range(2)).sum(1).tolist() == [0, 3 * bool(fill)]


def test_results_stay_within_the_valid_range(tmp_path, copy_to):
    path, _ = netcdf(tmp_path / "x.nc", *stored("range"))
    model = undiffuse.train(path, iterations=1, width=8, batch_size=2)
    for result in model.fill(path), model.sample(4, steps=2):
        assert result.min() >= 0 and result.max() <= 100
    raised = copy_to(read(path), tmp_path / "raised.nc", change=lambda batch: batch + 50)
    expected = np.where(COUNTS % 7, np.minimum(COUNTS + 50, 100), np.nan)
    np.testing.assert_array_equal(by_netcdf4(raised), expected)
