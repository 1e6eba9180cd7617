import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import undiffuse
from undiffuse.errors import InputError
from undiffuse.kinds.array.physical.choosing import choose_transforms
from undiffuse.kinds.array.transform import Transform
from undiffuse.settings import Training

UNTRAINED = {"iterations": 1, "learning_rate": 1e-12, "width": 8, "batch_size": 8}


def chosen(values, **settings):
    ends = values.min(keepdims=True), values.max(keepdims=True)
    return next(iter(choose_transforms(values[:, None], *ends, Training(**settings))), None)


def rain(rng, shape):
    z = rng.normal(size=shape)
    return np.where(z > 0.25, np.exp(2 * z - 0.5) - 1, 0)


@pytest.mark.parametrize("curve", ["none", "log", "asinh"])
@pytest.mark.parametrize("knots", [(), ((0.5, 0.7), (1.5, 1.0), (2.5, 3.0))])
def test_a_transform_has_its_inverse_and_its_slope_beyond_the_data_too(curve, knots):
    transform = Transform(curve, 1.0, 0.5, (1.0, 9.0), knots=knots)
    y = torch.linspace(-5.1, 20, 40, dtype=torch.float64, requires_grad=True)
    t = transform.forward(y)
    assert_close(transform.inverse(t), y)
    assert_close(torch.autograd.grad(t.sum(), y)[0], transform.slope(y))
    assert transform.inverse(t.detach() + 50).max() < 1000


def test_the_data_chooses(rng):
    normal = rng.normal(size=20_000)
    assert chosen(normal) is chosen(rng.random(20_000)) is chosen((normal > 0) * 1.0) is None
    assert chosen(rng.standard_t(2, 20_000)).curve == "asinh"
    positive = chosen(np.exp(normal))
    assert (positive.curve, positive.floor.value, positive.point_masses) == ("log", 0, [])
    wet = chosen(rain(rng, 20_000))
    assert (wet.curve, wet.floor.value, wet.ceiling) == ("log", 0, None)
    assert wet.floor.share == pytest.approx(stats.norm.cdf(0.25), abs=0.01)
    cover = chosen(normal.clip(-1, 0.5))
    assert (cover.curve, cover.floor.value, cover.ceiling.value) == ("none", -1, 0.5)
    assert -1 < cover.floor.reach < -0.9 and 0.4 < cover.ceiling.reach < 0.5


def test_the_user_overrides(rng):
    wet = rain(rng, 5000)
    assert chosen(wet, transform="none").curve == "none"
    assert chosen(wet, transform="none", floor="none") is None
    assert chosen(wet, transform="asinh").curve == "asinh"
    assert chosen(rng.random(5000), ceiling="1").ceiling.value == 1
    for settings, cause in [({"floor": 1}, "has the value 0"), ({"floor": "low"}, "a number")]:
        with pytest.raises(InputError, match=cause):
            chosen(wet, **settings)
    with pytest.raises(InputError, match="real numbers"):
        chosen(wet.astype(int), transform="log")


@pytest.mark.parametrize("method", ["ode", "elbo"])
def test_the_likelihood_has_the_jacobian_and_a_point_mass_its_probability(rng, method):
    """An untrained model is standard normal in what it learns."""
    model = undiffuse.train(rain(rng, (3000, 1)), **UNTRAINED)
    (transform,), (offset,), (scale,) = (
        model.codec.transforms,
        model.codec.offset,
        model.codec.scale,
    )
    y = np.array([0.3, 2.0, 30.0, *[0.0] * 200])
    x = (np.log1p(y / transform.width) - offset) / scale
    expected = stats.norm.logpdf(x) - np.log(scale * (transform.width + y))
    ((_, _, width),) = model.codec.point_masses()
    bound = stats.norm.logpdf(x[-1]) + stats.norm(0, width).entropy()
    found = model.likelihood(y[:, None], method=method, **{"elbo": {"steps": 256}}.get(method, {}))
    assert found.log_density[:3] == pytest.approx(
        expected[:3], abs=0.02 if method == "ode" else 1.2
    )
    assert found.log_density[3:].mean() == pytest.approx(bound, abs=0.2)
    assert model.likelihood([np.array([-1.0])], method=method).log_density == -np.inf


@pytest.mark.slow
def test_samples_have_the_share_of_zeros_and_nothing_below(rng, command):
    np.save("rain.npy", data := rain(rng, (4000, 2)))
    _, out, err = command("train rain.npy -o model --iterations 400 --width 32 --batch-size 256")
    assert "a floor of 0 that holds 60%" in out + err and "log(1 + y /" in out + err
    model = undiffuse.load("model")
    samples = model.sample(3000)
    assert samples.min() == 0 and (samples == 0).mean() == pytest.approx(0.6, abs=0.04)
    assert np.quantile(samples, 0.95) == pytest.approx(np.quantile(data, 0.95), rel=0.3)
    noisy = rng.normal(data[:300], 1)
    denoised = model.denoise(noisy, noise_std=1)
    assert denoised.min() >= 0 and np.square(denoised - data[:300]).mean() < 0.6


def test_denoising_keeps_both_tails(rng):
    model, far = (
        undiffuse.train(rng.standard_t(2, (3000, 2)), **UNTRAINED),
        np.array([[-200.0, 200]]),
    )
    assert model.codec.is_nonlinear and model.denoise(far, noise_std=0.1) == pytest.approx(
        far, abs=0.1
    )


def test_a_floor_is_found_again_after_rounding(rng):
    data = rng.normal(size=(3000, 1)).clip(-0.3, None)
    model, at_floor = undiffuse.train(data, **UNTRAINED), np.array([[-0.3]])
    exact, rounded = (model.likelihood(x).log_density for x in (at_floor, at_floor.astype("f4")))
    assert -np.inf < exact == rounded
