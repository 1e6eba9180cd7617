import numpy as np
import pytest
import xarray as xr
from PIL import Image

import undiffuse
from undiffuse.errors import InputError

TINY = {"iterations": 2, "width": 8, "batch_size": 4}
COVARIANCE = 0.8 ** np.abs(np.subtract.outer(range(6), range(6)))


@pytest.fixture
def sea(rng):
    values = rng.normal(290, 2, (20, 6, 8)).astype(np.float32)
    values[rng.random(values.shape) < 0.2] = np.nan
    values[:, :2, :3] = np.nan
    coords = {"time": np.arange(20), "lat": np.arange(6.0), "lon": np.arange(8.0)}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


@pytest.mark.slow
def test_it_learns_though_no_item_is_complete(rng):
    data = rng.multivariate_normal(np.zeros(6), COVARIANCE, 6000)
    data[np.arange(6000), rng.integers(6, size=6000)] = np.nan
    data[rng.random(data.shape) < 0.15] = np.nan
    model = undiffuse.train(data, iterations=300, width=32, batch_size=128)
    assert np.cov(model.sample(1500).T) == pytest.approx(COVARIANCE, abs=0.2)
    # In a Markov chain, a value depends on its two neighbours alone.
    asked, mean, std = np.array([[0, 1, np.nan, 1, 0, 0]]), 1.6 / 1.64, (0.36 / 1.64) ** 0.5
    assert model.fill(asked)[0, 2] == pytest.approx(mean, abs=0.15)
    draws = model.fill(np.tile(asked, (500, 1)), draws=1, steps=20)[:, 0, 2]
    assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.15)
    found = model.fill(np.tile(asked, (40, 1)), uncertainty=True, steps=20)
    assert found.values[:, 2] == pytest.approx(np.full(40, mean), abs=0.15)
    assert found.uncertainty.mean(0) == pytest.approx([0, 0, std, 0, 0, 0], abs=0.1)


@pytest.mark.parametrize("crop", [None, 4])
def test_land_stays_missing_and_clouds_are_filled(sea, crop):
    model, land = undiffuse.train(sea, crop=crop, **TINY), sea.isnull().all("time")
    for filled in model.fill(sea), model.fill(sea, draws=2, steps=2).isel(member=1):
        assert (filled.isnull() == land).all() and filled.units == "K"
        assert filled.where(sea.notnull()).drop_vars("member", errors="ignore").equals(sea)
    assert (model.denoise(sea, noise_std=1).isnull() == sea.isnull()).all()
    samples = model.sample(3, steps=2)
    assert samples.notnull().all() if crop else (samples.isnull() == land).all()
    with pytest.raises(InputError, match="nothing to fill"):
        model.fill(filled)


def test_the_uncertainty_is_the_deviation_of_the_draws_in_a_file_like_the_input(sea, command):
    sea.to_netcdf("sea.nc")
    undiffuse.train(sea, "model", **TINY)
    line = "fill model sea.nc --steps 2 --uncertainty"
    assert command(f"{line} spread.nc -o members.nc --draws 20")[0] == 0
    spread, members = xr.load_dataarray("spread.nc"), xr.load_dataarray("members.nc")
    xr.testing.assert_allclose(spread, members.std("member", ddof=1), atol=1e-3)
    assert (spread.where(sea.notnull()).fillna(0) == 0).all() and spread.units == "K"
    assert (spread.isnull() == sea.isnull().all("time")).all()
    assert "a name of its own" in command(f"{line} same.nc -o same.nc")[2]


def test_the_uncertainty_of_marked_land_is_not_known(sea):
    marked = np.nan_to_num(sea.values, nan=-999).astype(np.int16)
    model = undiffuse.train(marked, missing=-999, **TINY)
    found = model.fill(marked, missing=-999, uncertainty=True, steps=2)
    assert (found.values[:, :2, :3] == -999).all()
    assert np.array_equal(np.isnan(found.uncertainty), found.values == -999)


def test_a_picture_of_the_uncertainty_does_not_depend_on_the_batches(sea, command):
    """The first item has nothing to fill, and so says nothing of the scale."""
    undiffuse.train(sea.values, "model", **TINY)
    np.save("sea.npy", np.concatenate([sea.fillna(290)[:1], sea[1:4]]))
    line = "fill model sea.npy --steps 2 -o filled.npy --force"
    for size in 1, 4:
        assert command(f"{line} --batch-size {size} --uncertainty {size}.png")[0] == 0
    one, four = (np.array(Image.open(f"{size}.png"), float) for size in (1, 4))
    assert len(np.unique(four)) > 10 and one == pytest.approx(four, abs=1)


def test_a_marker_a_mask_and_nan_give_one_model(sea):
    marked = np.nan_to_num(sea.values, nan=-999)
    forms = [(sea.values, None), (marked, -999), (np.ma.masked_equal(marked, -999), None)]
    assert len({undiffuse.train(x, missing=m, **TINY).digest() for x, m in forms}) == 1


def test_gaps_count_in_no_likelihood(sea, tmp_path):
    undiffuse.train(sea, tmp_path / "model", **TINY)
    model = undiffuse.load(tmp_path / "model")
    scores = model.likelihood(sea[:3], method="elbo", steps=4)
    counts = sea[:3].count(["lat", "lon"]).values
    assert scores.bits_per_dim * counts * np.log(2) == pytest.approx(-scores.log_density)
    built_on = sea[:3].where(sea.notnull().any("time"), 500)
    assert (
        model.likelihood(built_on, method="elbo", steps=4).log_density == scores.log_density
    ).all()


@pytest.mark.slow
def test_a_model_of_gaps_is_judged_distilled_and_trained_on(sea, tmp_path):
    model = undiffuse.train(sea, condition=sea[:, ::2, ::2].fillna(290), **TINY)
    given, land = {"condition": sea[:, ::2, ::2]}, sea.isnull().all("time")
    report = undiffuse.evaluate(model, sea, steps=2, draws=2, **given)
    assert 0.5 < report["skill"]["crps"] < 3
    student = undiffuse.distill(model, sea, method="kd", iterations=1, batch_size=4, **given)
    again = undiffuse.train(sea, init=model, iterations=1, batch_size=4, **given)
    for each in student, again:
        assert (each.sample(2, steps=1, **given).isnull() == land).all()


def test_what_cannot_take_gaps_says_so(sea):
    plain = undiffuse.train(sea.fillna(290), **TINY)
    cases = {"`head`": {"head": "v"}, "`objective`": {"objective": "meanflow"}}
    for cause, settings in cases.items():
        with pytest.raises(InputError, match=cause):
            undiffuse.train(sea, **settings, **TINY)
    with pytest.raises(InputError, match="trained without any"):
        undiffuse.train(sea, init=plain, iterations=1)
    with pytest.raises(InputError, match=r"Channel 1 .* missing in every item"):
        undiffuse.train(np.arange(40.0).reshape(20, 2) * [1, np.nan], **TINY)


@pytest.mark.slow
def test_land_is_found_by_its_coordinates(sea):
    land, turned = sea.isnull().all("time"), sea[:2, ::-1]
    model, whole = undiffuse.train(sea, crop=4, **TINY), undiffuse.train(sea, **TINY)
    for part in turned, sea[:1, 1:, 2:], sea.assign_coords(lon=sea.lon + 100):
        expected = (
            land.drop_vars("lon") if part.lon[0] > 50 else land.sel(lat=part.lat, lon=part.lon)
        )
        assert (model.fill(part).isnull().values == expected.values).all()
    assert (model.denoise(turned, noise_std=1).isnull() == turned.isnull()).all()
    complete, top = sea[:1].fillna(290), (sea.lat > 4).broadcast_like(land)
    changed = model.fill(complete, top[::-1]) != complete
    assert (changed == top).all()
    for call in whole.fill, whole.likelihood:
        with pytest.raises(InputError, match="other coordinates"):
            call(sea.assign_coords(lon=sea.lon + 100))
    xr.testing.assert_equal(whole.fill(turned)[:, ::-1], whole.fill(sea[:2]))
    assert (whole.interpolate(sea[0], sea[1], 2, steps=2).isnull() == land).all()
    through_time = undiffuse.train(sea, crop="8x4x4", **TINY)
    assert (through_time.fill(sea[:9]).isnull() == land).all()
