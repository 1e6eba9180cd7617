"""OME, ImageJ and NIfTI files come back with their axes and their calibration."""

import nibabel
import numpy as np
import pytest
import tifffile

from undiffuse import InputError
from undiffuse.files.sources import read

VALUES = np.arange(3 * 5 * 2 * 6 * 8, dtype="u2").reshape(3, 5, 2, 6, 8)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1.0]])
OME = {"PhysicalSizeX": 0.3, "PhysicalSizeY": 0.4, "PhysicalSizeZ": 2.0, "TimeIncrement": 1.5}
OME |= {f"{name}Unit": "ms" if name == "TimeIncrement" else "µm" for name in OME}


def ome(path, values=VALUES, axes="TZCYX", **how):
    about = {"Channel": {"Name": ["DAPI", "488"]}, "Plane": {"DeltaT": list(range(30))}}
    metadata = {"axes": axes, "Name": "cells", **OME, **(about if axes == "TZCYX" else {})}
    tifffile.imwrite(path, values, ome=True, photometric="minisblack", metadata=metadata, **how)
    return path


def imagej(path, values=VALUES, axes="TZCYX"):
    metadata = {"axes": axes, "unit": "micron", "spacing": 2.0, "finterval": 1.5, "Info": "lens"}
    tifffile.imwrite(path, values, imagej=True, resolution=(1 / 0.3, 2.5), metadata=metadata)
    return path


def nifti(path, values=VALUES[:, :, 0].T, dtype=None):
    image = nibabel.Nifti1Image(values, AFFINE, dtype=dtype)
    image.set_qform(AFFINE, "scanner")
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4], image.header["descrip"] = 800, b"scan"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"note"))
    image.to_filename(path)
    return path


def described(path):
    with tifffile.TiffFile(path) as file:
        about = file.imagej_metadata or tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        return file.series[0].axes, about, file.pages[0].resolution


SAVERS = {
    "a.ome.tif": ome,
    "packed.ome.tif": lambda path: ome(path, compression="zlib"),
    "imagej.tif": imagej,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("crop", [5, 6])
def test_a_tiff_comes_back(tmp_path, copy_to, name, crop, loaded_or_lazy):
    items = read(SAVERS[name](tmp_path / name), crop=crop)
    expected = VALUES.swapaxes(1, 2) if crop == 5 else VALUES.reshape(15, 2, 6, 8)
    np.testing.assert_array_equal(items.arrays, expected, strict=True)
    np.testing.assert_array_equal(items.wrap(expected), VALUES)
    out = copy_to(items, tmp_path / f"out-{name}")
    np.testing.assert_array_equal(tifffile.imread(out), VALUES, strict=True)
    assert described(out) == described(tmp_path / name)


@pytest.mark.parametrize("save", [ome, imagej])
@pytest.mark.parametrize("axes", ["YX", "TYX", "ZYX", "TZYX"])
def test_draws_get_an_axis_or_share_one(tmp_path, copy_to, save, axes):
    values = VALUES[:, :, 0][(0,) * (4 - len(axes))] if axes != "TYX" else VALUES[0, :, 0]
    items = read(save(tmp_path / "a.tif", values, axes))
    after = tifffile.imread(copy_to(items, tmp_path / "b.tif", draws=2))
    assert after.sum() == 2 * values.sum() + values.size
    if axes != "TZYX" or save is ome:
        at = after.shape.index(2)
        np.testing.assert_array_equal(after.take(1, at), values + 1)


def test_colour_and_several_series_stay_so(tmp_path, copy_to, rng):
    values = rng.integers(256, size=(2, 4, 6, 8, 3), dtype="u1")
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for series in values:
            file.write(series, metadata={"axes": "TYXS"})
        file.write(values[0, 0, :2])
    items = read(tmp_path / "a.ome.tif")
    assert items.arrays.shape == (8, 6, 8, 3) and "left out" in items.notices[0]
    with tifffile.TiffFile(copy_to(items, tmp_path / "b.ome.tif")) as file:
        assert [series.axes for series in file.series] == ["TYXS"] * 2
        np.testing.assert_array_equal(file.series[1].asarray(), values[1])
    assert read(tmp_path / "a.ome.tif", key="2").arrays.shape == (1, 2, 8, 3)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("scaled", [False, True])
def test_a_nifti_comes_back(tmp_path, copy_to, name, scaled, loaded_or_lazy):
    values = VALUES[:, :, 0].T
    before = nibabel.load(nifti(tmp_path / name, values / 7 if scaled else values, "i2"))
    items = read(tmp_path / name)
    np.testing.assert_allclose(items.arrays, before.get_fdata().T, atol=1e-4)
    assert items.wrap(np.asarray(items.arrays)).shape == before.shape
    after = nibabel.load(copy_to(items, tmp_path / f"out-{name}"))
    np.testing.assert_array_equal(after.get_fdata(), before.get_fdata())
    assert after.header == before.header and after.header.extensions == before.header.extensions
    drawn = nibabel.load(copy_to(items, tmp_path / f"draws-{name}", draws=2))
    np.testing.assert_allclose(drawn.get_fdata()[..., 1], before.get_fdata() + 1, atol=1e-4)


@pytest.mark.parametrize(("name", "save"), [*SAVERS.items(), ("a.nii", nifti), ("a.nii.gz", nifti)])
def test_a_file_that_is_cut_short_is_named(tmp_path, name, save):
    path = save(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(path)


def plain(path, values, axes):
    tifffile.imwrite(path, values, photometric="minisblack")


@pytest.mark.parametrize(
    ("ending", "save"),
    [(".tif", plain), (".tif", imagej), (".nii.gz", lambda path, v, axes: nifti(path, v.T))],
)
def test_a_folder_of_stacks_is_a_data_set(tmp_path, copy_to, ending, save):
    stacks = {"a/one": VALUES[0, :, 0], "b/two": VALUES[:2, :, 1].reshape(10, 6, 8)}
    for name, values in stacks.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        save(tmp_path / "in" / f"{name}{ending}", values, "ZYX")
    slices, volumes = (read(tmp_path / "in", crop=crop) for crop in (6, 5))
    assert slices.labels.tolist() == ["a"] * 5 + ["b"] * 10
    assert list(volumes.shapes()) == [(0, (5, 6, 8)), (1, (10, 6, 8))]
    for items in slices, volumes:
        copy_to(items, tmp_path / "out")
        for name, values in stacks.items():
            path = tmp_path / "out" / f"{name}{ending}"
            after = tifffile.imread(path) if ending == ".tif" else nibabel.load(path).get_fdata().T
            np.testing.assert_array_equal(after, values)


def test_single_plain_tiffs_stay_single_tiffs(tmp_path, copy_to):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", image := VALUES[0, 0, 0])
    copy_to(read(tmp_path / "in"), tmp_path / "out")
    copy_to(read(tmp_path / "in/a.tif"), tmp_path / "b.tif")
    for name in "out/a.tif", "b.tif":
        np.testing.assert_array_equal(tifffile.imread(tmp_path / name), image, strict=True)


@pytest.mark.parametrize("ending", [".ome.tif", ".tif", ".nii.gz", ".nc", ".zarr"])
def test_any_format_takes_any_source(tmp_path, copy_to, ending):
    items = read(ome(tmp_path / "a.ome.tif"))
    if ending == ".tif":
        items = read(copy_to(items, tmp_path / "between.nc"))
    back = read(copy_to(items, tmp_path / f"b{ending}"))
    np.testing.assert_array_equal(back.arrays, items.arrays, strict=True)
    grid = [back.metadata.arrangement[name] for name in back.metadata.arrangement.grid]
    np.testing.assert_allclose([axis.spacing for axis in grid], [2, 0.4, 0.3], rtol=1e-6)
    assert {axis.unit for axis in grid} == {"µm"}
    assert ending == ".nii.gz" or back.metadata.channel_names() == ["DAPI", "488"]
    for values in VALUES[0] / 2, VALUES[0, :, 0]:
        if ending != ".tif":
            back = read(copy_to(read(values), tmp_path / f"plain{ending}"))
            np.testing.assert_array_equal(back.arrays, values)
