"""What new samples inherit, from a model's data and from a condition."""

import json

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr

from undiffuse import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.metadata.variables import Coordinate
from undiffuse.files.sources import read


def kept(items):
    """As a model's config keeps it."""
    return Metadata.from_stored(json.loads(json.dumps(items.metadata.stored(), allow_nan=False)))


def written(path, metadata, draws=None):
    count, shape = metadata.arrangement.count * (draws or 1), metadata.arrangement.item_shape
    batch = np.ones((count, *shape), "f4")
    contents = Contents(
        [batch], count, shape, "float32", None, [0], [1], metadata=metadata, draws=draws
    )
    formats.write(path, contents)
    return path


def test_samples_keep_the_grid_and_lose_the_times(tmp_path, weather):
    model = kept(read(xr.decode_cf(weather), key="rain"))
    assert "time" not in model.coords
    np.testing.assert_array_equal(model.coordinates()[0], weather.lat, strict=True)
    whole = xr.load_dataset(written(tmp_path / "a.nc", model.for_samples(3, (6, 8))))
    assert whole.rain.dims == ("sample", "lat", "lon") and whole.rain.attrs == weather.rain.attrs
    assert set(whole.variables) == {"rain", "lat", "lon", "height", "crs"}
    xr.testing.assert_identical(whole.lat, weather.lat)
    crops = xr.load_dataset(written(tmp_path / "b.nc", model.for_samples(3, (4, 4))))
    assert "lat" not in crops and crops.attrs["lat_spacing"] == "2 degrees_north"
    assert crops.rain.encoding["_FillValue"] == -30
    with pytest.raises(InputError, match="damaged"):
        Metadata.from_stored({"ending": ".nc"})


def test_downscaled_samples_have_the_conditions_times_and_places(tmp_path, weather):
    weather = xr.decode_cf(weather)
    model = kept(read(weather, key="heat"))
    coarse = weather.isel(time=[1, 3]).coarsen(lat=2, lon=2).mean().rename(lat="y", lon="x")
    positions = [(np.arange(size) - 0.5) / 2 for size in (6, 8)]
    for shift in 0, 100:
        condition = read(coarse.assign_coords(x=coarse.x + shift), key="rain").metadata
        metadata = model.for_condition(condition, 2, (6, 8), positions)
        result = xr.load_dataset(written(tmp_path / "a.nc", metadata, draws=3))
        assert result.heat.dims == ("time", "member", "lat", "lon") and result.heat.units == "K"
        np.testing.assert_allclose(result.lon, weather.lon + shift)
        np.testing.assert_allclose(result.lat, weather.lat)
        xr.testing.assert_equal(result.time_bnds, coarse.time_bnds)
        xr.testing.assert_equal(metadata.wrap(result.heat.values, 3).heat, result.heat)


def test_longitudes_are_interpolated_across_the_date_line():
    line = Coordinate(("x",), np.array([174.0, 178, -178]), {"units": "degrees_east"})
    np.testing.assert_allclose(line.at("x", np.array([-0.5, 1.25, 1.75])).values, [172, 179, -179])


def test_an_affine_follows_a_finer_grid(tmp_path):
    affine = np.array([[0, -2, 0, 10], [4, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1.0]])
    nibabel.Nifti1Image(np.ones((4, 3, 5), "f4"), affine).to_filename(tmp_path / "a.nii")
    items = read(tmp_path / "a.nii")
    positions = [(np.arange(size) - 0.5) / 2 for size in (6, 8)]
    metadata = kept(items).for_condition(items.metadata, 5, (6, 8), positions)
    image = nibabel.load(written(tmp_path / "b.nii", metadata))
    assert image.shape == (8, 6, 5) and image.header.get_zooms() == (2, 1, 3)
    np.testing.assert_allclose(image.affine @ [0.5, 2.5, 4, 1], affine @ [0, 1, 4, 1])
    samples = nibabel.load(written(tmp_path / "c.nii", kept(items).for_samples(7, (2, 2))))
    assert samples.shape == (2, 2, 1, 7) and np.array_equal(samples.affine, affine)


def test_resized_samples_have_larger_pixels_and_no_frame_interval(tmp_path):
    about = {"axes": "TYX", "PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3, "TimeIncrement": 2}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.ones((5, 8, 8), "f4"), metadata=about)
    metadata = kept(read(tmp_path / "a.ome.tif", size=4)).for_samples(2, (4, 4))
    with tifffile.TiffFile(written(tmp_path / "b.ome.tif", metadata)) as file:
        assert file.series[0].shape == (2, 4, 4) and 'PhysicalSizeX="0.6"' in file.ome_metadata
        assert "TimeIncrement" not in file.ome_metadata
