"""What has a name is matched by it: paired files, labels, variables and units."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import undiffuse
from undiffuse import InputError
from undiffuse.files.sources import read

BRIEFLY = {"iterations": 1, "batch_size": 2, "width": 8}
VALUES = np.random.default_rng(0).normal(280, 5, (16, 8, 8)).astype("f4")


def pictures(folder, names):
    """The brightness of each picture is 20 times the number that its name stands for."""
    folder.mkdir()
    for name, number in names.items():
        Image.fromarray((20 * number + np.eye(8)).astype("u1")).save(folder / name)
    return folder


def field(units="K", name="heat", values=VALUES):
    coords = {"lat": np.arange(8.0), "lon": np.arange(8.0)}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name, {"units": units})


@pytest.fixture(scope="module")
def model():
    return undiffuse.train(field(), condition=field("hPa", "pressure"), **BRIEFLY)


@pytest.mark.parametrize("form", ["{}.png", "{}.tif", "before_{}_x4.png"])
def test_files_are_paired_by_name(tmp_path, form):
    data = read(pictures(tmp_path / "after", {f"{n}.png": n for n in (1, 2, 10)}))
    given = pictures(tmp_path / "before", {form.format(n): n for n in (1, 2, 10, 0)})
    np.testing.assert_array_equal(read(given, like=data).arrays, data.arrays)


def test_a_renamed_file_is_refused_and_results_keep_their_names(tmp_path, command):
    names = {f"{letter}.png": number for number, letter in enumerate("abc")}
    after, before = (pictures(tmp_path / folder, names) for folder in ("after", "before"))
    model = undiffuse.train(after, tmp_path / "model", condition=before, **BRIEFLY)
    assert not command(f"sample {tmp_path}/model --condition {before} --steps 1 -o out")[0]
    assert [path.rpartition("/")[2] for path in read("out").names] == list(names)
    (before / "a.png").rename(before / "z.png")
    for call in (
        lambda: undiffuse.train(after, condition=before, **BRIEFLY),
        lambda: model.denoise(after, condition=before, noise_std=3),
        lambda: model.fill(after, condition=before, mask=np.eye(8)),
        lambda: model.fill(after, mask=before),
        lambda: undiffuse.distill(model, after, condition=before, iterations=1),
        lambda: model.likelihood(after, condition=before),
        lambda: undiffuse.evaluate(model, after, condition=before),
    ):
        with pytest.raises(InputError, match=r"before has no file for .*a\.png\. .* by name"):
            call()


def test_samples_for_a_folder_of_stacks_are_named_after_it(model, tmp_path, command):
    model.save("model")
    (folder := tmp_path / "given").mkdir()
    for name, part in ("june.nc", slice(2)), ("may.nc", slice(2, 5)):
        field("hPa", "pressure")[part].to_netcdf(folder / name)
    assert not command(f"sample model --condition {folder} --steps 1 -o out")[0]
    assert [len(xr.load_dataset(f"out/{name}.nc").heat) for name in ("june", "may")] == [2, 3]


def test_labels_that_have_names_are_looked_up(tmp_path):
    folder = pictures(tmp_path / "x", {"a.png": 0, "b.png": 1})
    for labels in {"b": "dog", "a": "cat"}, pd.Series(["dog", "cat"], ["b.png", "a.png"]):
        assert read(folder, labels).labels.tolist() == ["cat", "dog"]
    with pytest.raises(InputError, match=r"`labels` has names, and none for b\.png"):
        read(folder, {"a": "cat", "c": "dog"})


CALLS = {
    "fill": lambda model, data: model.fill(data, mask=np.eye(8)),
    "denoise": lambda model, data: model.denoise(data, noise_std=1),
    "likelihood": lambda model, data: model.likelihood(data),
    "encode": lambda model, data: model.encode(data),
    "interpolate": lambda model, data: model.interpolate(data[0], data[1]),
    "edit": lambda model, data: model.sample(from_=data),
    "restore": lambda model, data: model.restore(data, lambda x: x, 1.0),
    "evaluate": lambda model, data: undiffuse.evaluate(model, data),
    "distill": lambda model, data: undiffuse.distill(model, data, condition=VALUES, iterations=1),
    "init": lambda model, data: undiffuse.train(data, init=model, condition=VALUES, iterations=1),
    "clean": lambda _, data: undiffuse.train(field(), clean=data, noise_std=1, **BRIEFLY),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_other_units_are_refused(model, call):
    with pytest.raises(InputError, match=r"units of heat in .* are degC, but .* are K:"):
        call(model, field("degC"))


def test_another_spelling_or_orientation_gives_the_same_result(model):
    def filled(data, condition):
        return model.fill(data[:2].where(data.lat != 2), condition=condition[:2], steps=2)

    pressure = field("hPa", "pressure")
    expected, turned = filled(field(), pressure), field("kelvin")[:, ::-1]
    xr.testing.assert_equal(filled(turned, pressure).sortby("lat"), expected)
    xr.testing.assert_equal(filled(field(), field("mbar")[:, ::-1]), expected)
    samples = (model.sample(condition=x[:1], steps=2) for x in (pressure, pressure[:, ::-1]))
    xr.testing.assert_equal(*samples)
    with pytest.raises(InputError, match=r"are Pa, but .* are hPa"):
        model.sample(condition=field("Pa"))


def test_variables_and_channels_are_matched_by_name(model):
    winds = xr.Dataset({"u": field("m/s"), "v": field("m/s", values=-VALUES)})
    learned = read(winds, key="u,v").metadata
    for key in None, "v,u":
        np.testing.assert_array_equal(read(winds, key=key, learned=learned).arrays[:, 0], VALUES)
    bands = winds.to_dataarray("band").transpose("time", ...)
    with pytest.raises(InputError, match=r"channels of the data are v, u, but .* are u, v"):
        read(bands[:, ::-1], learned=read(bands).metadata)
    other = field(name="dew")[:1].to_dataset()
    with pytest.raises(InputError, match=r"holds dew, but the training data heat.*`key='dew'`"):
        model.denoise(other, noise_std=1)
    assert list(model.denoise(other, noise_std=1, key="dew")) == ["dew"]


def test_conditions_in_other_units_are_refused_wherever_they_are_taken(model):
    posterior = undiffuse.train(VALUES[:, 0], condition=field("hPa"), **BRIEFLY)
    for call in (
        lambda other: undiffuse.distill(model, condition=other, iterations=1),
        lambda other: undiffuse.calibrate(model, 4, condition=other),
        lambda other: posterior.sample(condition=other),
        lambda other: undiffuse.evaluate(posterior, VALUES[:, 0], condition=other),
    ):
        with pytest.raises(InputError, match=r"are Pa, but .* are hPa"):
            call(field("Pa"))


def test_downscaling_turns_the_coarse_field():
    fine = field()
    coarse = fine.coarsen(lat=2, lon=2).mean()
    model = undiffuse.train(fine, condition=coarse[:, ::-1], crop=4, holdout=0, **BRIEFLY)
    one, other = (model.sample(condition=x[:1], steps=1) for x in (coarse, coarse[:, ::-1]))
    xr.testing.assert_equal(one, other)
    part = coarse[:1, :0:-1]
    one, other = (model.sample(condition=x, steps=1) for x in (part, part.sortby("lat")))
    xr.testing.assert_allclose(one.sortby("lat"), other)
    np.testing.assert_allclose(other.lat, np.arange(2, 8))
    with pytest.raises(InputError, match="are degC"):
        model.sample(condition=coarse.assign_attrs(units="degC"))
