"""A missing value is never learned as a number."""

import h5py
import numpy as np
import pytest
import tifffile
import torch

import undiffuse
from undiffuse import InputError
from undiffuse.files.masks import as_mask
from undiffuse.files.sources import as_array, read, read_to_learn

WHOLE = np.random.default_rng(0).normal(150, 10, (24, 6, 8)).round()
HOLES = np.zeros(WHOLE.shape, bool)
HOLES[3, 2:4, 1] = HOLES[20, 0, 7] = True
BRIEFLY = {"iterations": 1, "batch_size": 4, "width": 8}


def holed(marker, dtype):
    return np.where(HOLES, marker, WHOLE).astype(dtype)


class Rows(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def hdf5(folder, values, fillvalue=None, **attributes):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("x", data=values, fillvalue=fillvalue).attrs.update(attributes)
    return folder / "x.h5"


def geotiff(path, values, marker):
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, marker, True)])
    return path


def geotiffs(folder):
    """Each file has its own marker, and one of them is a true value in the others."""
    for number, item in enumerate(holed(-1, "f4")):
        marker = {3: -9999, 20: WHOLE[0, 0, 0] + 0.5}.get(number, -3.4028234663852886e38)
        geotiff(
            folder / f"{number:02}.tif", np.where(item < 0, marker, item).astype("f4"), f"{marker}"
        )
    return folder


MASKED = np.ma.masked_equal(holed(-999, "i2"), -999)
SOURCES = {
    "masked": (lambda _: MASKED.astype("f4"), "f4", "a masked value"),
    "integers": (lambda _: MASKED, "i2", "a masked value"),
    "list": (lambda _: [x if x.mask.any() else x.data for x in MASKED], "i2", "a masked value"),
    "nested": (lambda _: [list(x) for x in MASKED], "i2", "a masked value"),
    "dataset": (lambda _: Rows([(x, 1) for x in MASKED]), "i2", "a masked value"),
    "_FillValue": (lambda f: hdf5(f, holed(1e20, "f4"), _FillValue=1e20), "f4", "_FillValue"),
    "widened": (
        lambda f: hdf5(f, holed(np.float32(-99.9), "f8"), _FillValue=np.float32([-99.9])),
        "f8",
        "-99.9, .*_FillValue",
    ),
    "missing_value": (
        lambda f: hdf5(f, holed(255, "u1"), missing_value=[254, 255]),
        "u1",
        "255, .*missing_value",
    ),
    "fillvalue": (lambda f: hdf5(f, holed(-1, "i4"), fillvalue=-1), "i4", "fillvalue"),
    "tiff": (lambda f: geotiff(f / "x.tif", holed(0, "u2"), "0"), "u2", "GDAL_NODATA"),
    "tiffs": (geotiffs, "f4", "GDAL_NODATA"),
}


@pytest.fixture(scope="module")
def model():
    return undiffuse.train(WHOLE.astype("f4"), **BRIEFLY)


@pytest.mark.parametrize("name", SOURCES)
def test_each_kind_of_gap_is_filled_as_nan_is(model, tmp_path, name):
    make, dtype, _ = SOURCES[name]
    filled = model.fill(make(tmp_path), steps=2)
    assert (type(filled), filled.dtype) == (np.ndarray, dtype)
    np.testing.assert_array_equal(filled[~HOLES], WHOLE[~HOLES])
    np.testing.assert_allclose(filled, model.fill(holed(np.nan, "f4"), steps=2), atol=0.501)


@pytest.mark.parametrize("name", SOURCES)
def test_training_sees_each_kind_of_gap_as_nan(tmp_path, name):
    items = read_to_learn(SOURCES[name][0](tmp_path), gaps=True).blanked()
    np.testing.assert_array_equal(items.arrays, holed(np.nan, "f4"))
    assert not items.gaps and not items.notices


@pytest.mark.parametrize("how", [{"noise_std": 1}, {"size": 4}])
@pytest.mark.parametrize("name", SOURCES)
def test_noisy_or_resized_training_refuses_each_kind_of_gap_by_its_cause(tmp_path, name, how):
    make, _, cause = SOURCES[name]
    with pytest.raises(InputError, match=rf"{cause}.* in (item 3 of|.*03\.tif)"):
        undiffuse.train(make(tmp_path), **how, **BRIEFLY)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, data, **more: model.likelihood(data, **more),
        lambda model, data, **more: model.denoise(data, noise_std=1, **more),
        lambda model, data, **more: undiffuse.evaluate(model, data, **more),
        lambda model, data, **more: undiffuse.distill(model, data, iterations=1, **more),
    ],
)
def test_other_calls_refuse_gaps(model, call):
    with pytest.raises(InputError, match="a masked value in item 3"):
        call(model, MASKED.astype("f4"))
    with pytest.raises(InputError, match=r"1e\+20, which `missing` marks as a gap, in item 3"):
        call(model, holed(1e20, "f4"), missing=1e20)


def test_a_model_without_gaps_does_not_go_on_with_them(model):
    with pytest.raises(InputError, match="trained without any"):
        undiffuse.train(MASKED.astype("f4"), init=model, iterations=1)


def test_what_goes_with_the_data_has_no_gaps_either(model, tmp_path):
    numbers = np.ma.masked_equal(np.arange(24) % 5, 4)
    for name, given in {
        "labels": {"labels": numbers},
        "condition": {"condition": numbers},
        "clean": {"clean": MASKED, "noise_std": 1},
    }.items():
        with pytest.raises(InputError, match=f"a masked value in .*`{name}`"):
            undiffuse.train(WHOLE, **given, **BRIEFLY)
    with pytest.raises(InputError, match="a masked value in `labels`"):
        read(Rows(list(zip(WHOLE, numbers, strict=True))))
    with pytest.raises(InputError, match="_FillValue marks as a gap, in `labels`"):
        read(WHOLE, hdf5(tmp_path, numbers.data, _FillValue=4))
    with pytest.raises(InputError, match="a masked value"):
        model.interpolate(MASKED[0], MASKED[3])
    conditioned = undiffuse.train(WHOLE, condition=numbers.data, **BRIEFLY)
    with pytest.raises(InputError, match="a masked value in item 4 of `condition`"):
        conditioned.sample(condition=numbers)


def test_a_marker_that_never_occurs_changes_nothing(tmp_path):
    values = holed(0, "u1")
    for attributes in {}, {"_FillValue": -999, "missing_value": 1e20, "fillvalue": 1}:
        items = read_to_learn(hdf5(tmp_path, values, **attributes), missing=0.5)
        np.testing.assert_array_equal(items.arrays, values, strict=True)
        assert not items.find_gaps(range(24)).any()
    np.testing.assert_array_equal(as_array(np.ma.masked_equal(values, 1)), values, strict=True)


def test_a_mask_whose_fill_value_is_zero_is_read_as_it_stands(tmp_path):
    np.testing.assert_array_equal(as_mask(geotiff(tmp_path / "m.tif", HOLES * 1, "0")), HOLES)
    np.testing.assert_array_equal(as_mask(MASKED == -999), HOLES)


def test_the_commands_take_the_marker(model, command):
    model.save("model")
    np.save("x.npy", holed(-999, "i2"))
    assert "give it as --missing" in command("fill model x.npy -o o.npy")[2]
    assert "Filled 3 values" in command("fill model x.npy -o o.npy --missing -999 --steps 2")[2]
    for line in "denoise model x.npy --noise-std 1", "interpolate model x.npy":
        status, _, errors = command(f"{line} -o p.npy --missing -999.0")
        assert status == 2 and "which --missing marks as a gap, in item 3" in errors


@pytest.mark.parametrize("size", [None, 4])
@pytest.mark.parametrize(
    ("marker", "dtype", "shown"),
    [
        (-999, "i2", "-999"),
        (-999.9, "f4", "-999.9"),
        (65535, "u2", "65535"),
        (1e20, "f4", "1e+20"),
        (np.finfo("f4").min, "f4", "-3.402823e+38"),
        (9.969209968386869e36, "f8", "9.96921e+36"),
    ],
)
def test_a_lone_value_is_named_so_that_missing_finds_it(marker, dtype, shown, size):
    (notice,) = read_to_learn(holed(marker, dtype), size=size).notices
    assert f"`missing={shown}`" in notice
    found = read(holed(marker, dtype), missing=shown).find_gaps(range(24))
    np.testing.assert_array_equal(found, HOLES)


def test_a_value_is_lone_within_its_own_channel(rng):
    vectors = rng.normal(size=(200_000, 2)) * [1, 1e4]
    assert read_to_learn(vectors).notices == read_to_learn(np.exp(vectors[:, 0])).notices == ()
    vectors[-1, 0] = -999
    with pytest.warns(UserWarning, match="The value -999 stands far outside all others"):
        undiffuse.train(vectors, **BRIEFLY)
    with pytest.warns(UserWarning, match="-999 .* in `condition`"):
        undiffuse.train(vectors[:50, 1], condition=vectors[-50:, 0], **BRIEFLY)


def test_text_that_is_no_number_is_said_to_mark_nothing():
    assert "marks nothing" in read_to_learn(WHOLE, missing="NA").notices[0]


def test_hdf5_keys_are_paths_and_links(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["scan/frames"], file["scan/kinds"] = WHOLE, np.arange(24)
        file["latest"], file["broken"] = h5py.SoftLink("/scan/frames"), h5py.SoftLink("/none")
        file["run"] = h5py.SoftLink("/scan")
        file["outside"] = h5py.ExternalLink(hdf5(tmp_path, WHOLE), "x")
    for key in None, "scan/frames", "/scan/frames", "latest", "/run/frames":
        items = read(path, "/run/kinds", key)
        np.testing.assert_array_equal(items.arrays, WHOLE)
        assert items.labels.tolist() == list(range(24))
    for key in "broken", "scan", "outside":
        with pytest.raises(InputError, match=r"with `key`.*scan/frames"):
            read(path, key=key)


def test_hdf5_marks_zero_only_by_an_attribute(tmp_path):
    assert not read(hdf5(tmp_path, holed(0, "u1"), fillvalue=0)).find_gaps(range(24)).any()
    declared = read(hdf5(tmp_path, holed(0, "u1"), fillvalue=0, _FillValue=0))
    np.testing.assert_array_equal(declared.find_gaps(range(24)), HOLES)


@pytest.mark.parametrize(
    ("values", "markers"),
    [
        (WHOLE % 4 + 1, [-999]),
        (WHOLE % 3, [-999]),
        (WHOLE % 2, [1e20]),
        (WHOLE / 10, [-999, -998]),
        (WHOLE / 10, [-9999, -999]),
        (WHOLE % 3, [999, 998]),
        (np.where(WHOLE > 160, 255, WHOLE % 2), []),
    ],
)
def test_usual_markers_are_named_among_few_values_and_in_pairs(values, markers):
    values = values.astype("f4")
    values[: len(markers), 0, 0] = markers
    notices = read_to_learn(values).notices
    assert [float(notice.split()[2]) for notice in notices] == markers
