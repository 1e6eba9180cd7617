import json

import numpy as np
import pytest
import xarray as xr

import undiffuse
from undiffuse.errors import InputError
from undiffuse.kinds.downscaling.alignment import Axis, enlarged

TINY = {"iterations": 2, "width": 8, "batch_size": 4, "crop": 8}


def field(rng, height=12, width=16, start=0.0, times=20):
    """A tilted plane, and white noise of deviation 0.1."""
    lat, lon = 40 - 0.5 * np.arange(height), start + 0.5 * np.arange(width)
    level, tilt = rng.normal(size=(2, times, 1, 1))
    values = 280 + 5 * level + 0.1 * tilt * (lat[:, None] - 37 + lon - start)
    values = rng.normal(values, 0.1).astype(np.float32)
    coords = {"time": xr.date_range("2020-01-01", periods=times), "lat": lat, "lon": lon}
    return xr.DataArray(values, coords, name="tas", attrs={"units": "K"})


def coarsened(fine):
    return fine.coarsen(lat=4, lon=4, boundary="trim").mean()


@pytest.mark.parametrize("order", [1, -1])
def test_enlarging_is_exact_for_a_quadratic_wherever_the_coordinates_say(order):
    at_coarse, at_fine = np.arange(10.0, 30, 2)[::order], np.arange(12.3, 25.9, 0.4)
    axis = Axis.of(len(at_coarse), len(at_fine), at_coarse, at_fine)
    smooth, step = enlarged(at_coarse[None] ** 2, [axis], (1,), (slice(None),))
    assert smooth == pytest.approx(at_fine**2, rel=1e-5)
    assert smooth + step == pytest.approx((2 * (at_fine / 2).round()) ** 2, rel=1e-5)
    assert enlarged(at_coarse[None] ** 2, [axis], (1,), (slice(5, 9),))[0] == pytest.approx(
        smooth[5:9]
    )


def test_from_files_to_an_ensemble_on_any_domain(rng, command):
    fine, other = field(rng, 13, 17), field(rng, 4, 28, start=100, times=2)
    for name, array in {"fine": fine, "coarse": coarsened(fine), "other": coarsened(other)}.items():
        array.to_netcdf(f"{name}.nc")
    line = "train fine.nc -o model --condition coarse.nc --crop 8 --iterations 2 --width 8"
    assert command(line)[0] == 0
    for name, truth in {"coarse": fine, "other": other}.items():
        assert (
            command(f"sample model --condition {name}.nc --draws 3 --steps 4 -o {name}-out.nc")[0]
            == 0
        )
        members = xr.load_dataset(f"{name}-out.nc").tas
        assert members.dims == ("time", "member", "lat", "lon") and members.units == "K"
        xr.testing.assert_allclose(members.mean("member"), truth, atol=1.5)
        assert 0.02 < members.std("member").mean() < 0.3
    status, out, _ = command(
        "evaluate model fine.nc --condition coarse.nc -n 8 --steps 4 --json -o a.html"
    )
    skill = json.loads(out)["skill"]
    assert status == 0 and 0.05 < skill["crps"] < skill["interpolation_error"] < 0.2
    assert len(skill["rank_histogram"]) == 10 and "interpolation" in skill["spectrum"]


def test_plain_arrays_and_land(rng):
    fine = field(rng).values
    fine[:, :4, :5] = np.nan
    coarse = fine[:, 1::2, 1::2]
    model = undiffuse.train(fine, condition=coarse, **TINY)
    members = model.sample(condition=coarse[:3], draws=2, steps=2)
    assert (np.isnan(members) == np.isnan(fine[:3, None])).all()
    assert np.nanmax(np.abs(members - fine[:3, None])) < 2
    wider = model.sample(condition=np.tile(coarse[0], (1, 2)), steps=2)
    assert wider.shape == (1, 12, 32) and np.isnan(wider[0, :4, 16:20]).all()
    again = undiffuse.train(fine, condition=coarse, init=model, iterations=1, batch_size=4)
    assert again.codec.weights == model.codec.weights


def test_what_does_not_fit_is_named(rng):
    fine = field(rng)
    coarse = coarsened(fine)
    moved = coarse.assign_coords(lon=coarse.lon + 50)
    for cause, condition in {"does not cover": moved, "has 5 items": coarse[:5]}.items():
        with pytest.raises(InputError, match=cause):
            undiffuse.train(fine, condition=condition, **TINY)
    model = undiffuse.train(fine, condition=coarse, **TINY)
    for cause, settings in {
        "give that": {},
        "`guidance`": {"condition": coarse, "guidance": 2},
    }.items():
        with pytest.raises(InputError, match=cause):
            model.sample(1, **settings)
    with pytest.raises(InputError, match="fields like those"):
        model.sample(condition=np.zeros((2, 3, 4, 5)))
    with pytest.raises(InputError, match="regrid"):
        model.sample(condition=coarse.assign_coords(lon=coarse.lon / 2))
    with pytest.warns(UserWarning, match="same units"):
        model.sample(1, condition=coarse - 273, steps=1)


def test_the_condition_has_variables_and_times_of_its_own(rng):
    fine = field(rng)
    coarse = coarsened(fine).to_dataset().assign(wind=lambda each: -each.tas)
    coarse["time"] = fine.time + (fine.time[-1] - fine.time[0]).values
    with pytest.raises(InputError, match="`condition_key"):
        undiffuse.train(fine, condition=coarse, **TINY)
    with pytest.warns(UserWarning, match="times of `condition`"):
        model = undiffuse.train(fine, condition=coarse, condition_key="tas,wind", **TINY)
    assert len(model.codec.coarse.low) == 2
    assert (model.sample(condition=coarse, steps=1).time.values == coarse.time.values).all()


@pytest.mark.slow
def test_the_network_beats_every_linear_map_from_wind_to_its_speed(rng):
    """A sine and its modulus are uncorrelated, so a linear map misses by the modulus' deviation."""
    wind = np.sin(2 * np.pi * (np.arange(16) / 16 + rng.random((300, 1))))
    speed, coarse = rng.normal(abs(wind), 0.02), wind.reshape(300, 1, 8, 2).mean(3)
    settings = {"crop": 16, "channel_axis": "none", "iterations": 200, "batch_size": 32, "width": 8}
    model = undiffuse.train(speed[:260], condition=coarse[:260], **settings)

    def error():
        members = model.sample(condition=coarse[260:], draws=16, steps=6)
        return np.sqrt(np.square(members.mean(1) - speed[260:]).mean())

    deviation = np.sqrt(1 / 2 - 4 / np.pi**2)
    assert error() < 0.5 * deviation
    model.denoiser.network.register_forward_hook(lambda network, inputs, output: 0 * output)
    assert error() == pytest.approx(deviation, rel=0.15)  # Only the linear first guess is left.
