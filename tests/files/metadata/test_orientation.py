"""Grids follow their coordinates and affines, and results go back as their sources lay."""

import nibabel as nib
import numpy as np
import pytest
import xarray as xr

from undiffuse import InputError
from undiffuse.files.masks import as_mask
from undiffuse.files.sources import read, read_to_learn

VOLUME = np.arange(4 * 6 * 6, dtype="f4").reshape(4, 6, 6)
AFFINE = np.array([[-2.0, 0, 0, 9], [0, 2, 0, -4], [0, 0, 2, 1], [0, 0, 0, 1]])
TURNS = {
    "mirrored": [[0, -1], [1, 1], [2, 1]],
    "upside down": [[0, 1], [1, -1], [2, -1]],
    "sagittal": [[2, -1], [0, 1], [1, -1]],
}
turns = pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)


def nifti(path, values, turn=None, affine=AFFINE):
    image = nib.Nifti1Image(values, affine)
    path.parent.mkdir(exist_ok=True)
    nib.save(image.as_reoriented(np.array(turn)) if turn else image, path)
    return path


def field(values, **coords):
    places = {"time": np.arange(4), "lat": np.linspace(0, 10, 6), "lon": np.arange(6.0)}
    return xr.DataArray(values, places | coords, ("time", "lat", "lon"), "v")


@turns
def test_a_mask_and_a_condition_follow_the_affines(tmp_path, turn):
    hole = (VOLUME % 5 == 0).astype("u1")
    scan = read(nifti(tmp_path / "scan.nii", VOLUME))
    np.testing.assert_array_equal(as_mask(nifti(tmp_path / "m.nii", hole, turn), scan), hole.T)
    condition = read(nifti(tmp_path / "c.nii", VOLUME, turn), like=scan, rank=2)
    np.testing.assert_array_equal(condition.arrays, scan.arrays)


@pytest.mark.parametrize("change", [np.diag([2, 2, 2, 1]), np.eye(4) + 3 * np.eye(4, k=3)])
def test_a_volume_that_lies_elsewhere_is_refused(tmp_path, change):
    scan = read(nifti(tmp_path / "scan.nii", VOLUME))
    other = nifti(tmp_path / "other.nii", VOLUME, affine=AFFINE @ change)
    for call in lambda: as_mask(other, scan), lambda: read(other, like=scan):
        with pytest.raises(InputError, match=r"By its affine, .* spans .* resample it"):
            call()


@turns
def test_a_folder_is_read_in_one_orientation_and_written_in_each(
    tmp_path, copy_to, loaded_or_lazy, turn
):
    files = nifti(tmp_path / "in/a.nii", VOLUME), nifti(tmp_path / "in/b.nii", VOLUME, turn)
    items = read(tmp_path / "in")
    np.testing.assert_array_equal(items.arrays, [VOLUME.T] * 2)
    window = slice(0, 2), slice(1, 5), slice(3, 4)
    np.testing.assert_array_equal(items.window(1, window), VOLUME.T[window])
    copy_to(items, tmp_path / "out")
    for file in files:
        before, after = nib.load(file), nib.load(tmp_path / "out" / file.name)
        np.testing.assert_array_equal(after.dataobj, before.dataobj)
        np.testing.assert_array_equal(after.affine, before.affine)
    hole = (VOLUME % 5 == 0).astype("u1")
    nifti(tmp_path / "masks/a_mask.nii.gz", hole, turn), nifti(tmp_path / "masks/b_mask.nii", hole)
    for mask in tmp_path / "masks", tmp_path / "masks/b_mask.nii":
        np.testing.assert_array_equal(as_mask(mask, items), [hole.T] * 2)
    with pytest.raises(InputError, match="`mask` has no coordinates or affine"):
        as_mask(hole.T, items)


def test_voxels_of_two_sizes_are_not_learned_together(tmp_path):
    (
        nifti(tmp_path / "a.nii", VOLUME),
        nifti(tmp_path / "b.nii", VOLUME, None, np.diag([2, 2, 5, 1])),
    )
    with pytest.raises(InputError, match=r"b.nii has cells of 5 x 2 x 2, but .* of 2 x 2 x 2"):
        read_to_learn(tmp_path)
    assert len(read_to_learn(tmp_path, crop=(4, 4))) == 12  # The slices are alike.
    assert len(read(tmp_path)) == 2


def test_a_mask_and_a_condition_follow_the_coordinates():
    data = field(VOLUME)
    items, falling = read(data), data[::-1, ::-1].transpose("lon", "time", "lat")
    for other in falling, falling.rename(lat="latitude", lon="longitude"):
        np.testing.assert_array_equal(read(other, like=items, rank=2).arrays, VOLUME)
        np.testing.assert_array_equal(as_mask(other % 5, items), VOLUME % 5 > 0)
        np.testing.assert_array_equal(as_mask(other.sel(time=0) % 5, items), VOLUME[:1] % 5 > 0)
    with pytest.raises(InputError, match=r"lon of `mask` runs from 3 to 8, and the data's from 0"):
        as_mask(field(VOLUME, lon=np.arange(3.0, 9)), items)
    with pytest.raises(InputError, match="the data's time in another order"):
        read(data[[0, 2, 1, 3]], like=items)
    with pytest.raises(InputError, match="`labels` has the data's time in another order"):
        read(data, data.time[::-1])


def test_data_lies_as_a_model_learned_it_and_comes_back_as_it_came(
    tmp_path, copy_to, loaded_or_lazy
):
    falling = field(VOLUME)[:, ::-1]
    falling.to_netcdf(tmp_path / "x.nc")
    items = read(tmp_path / "x.nc", learned=read(field(VOLUME)).metadata)
    np.testing.assert_array_equal(items.arrays, VOLUME)
    xr.testing.assert_identical(items.wrap(VOLUME), falling)
    xr.testing.assert_identical(xr.load_dataarray(copy_to(items, tmp_path / "y.nc")), falling)
    plain = falling.values[0] % 5  # An array without coordinates lies as the file does.
    np.testing.assert_array_equal(as_mask(plain, items), VOLUME[:1] % 5 > 0)
    with pytest.raises(InputError, match="has no coordinates or affine"):
        read(falling.values, like=items)


def test_a_mask_whose_fill_value_is_zero_keeps_its_zeros(tmp_path):
    hole = field((VOLUME % 5 == 0).astype("i1"))
    hole.to_netcdf(tmp_path / "mask.nc", encoding={"v": {"_FillValue": 0}})
    np.testing.assert_array_equal(as_mask(tmp_path / "mask.nc", read(field(VOLUME))), hole)
