"""Posteriors, against those that are known exactly."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.signal import lfilter
from scipy.stats import truncnorm

import undiffuse
from undiffuse.core import Level
from undiffuse.kinds.posterior.calibration import calibration_of
from undiffuse.kinds.posterior.codec import bounds_of
from undiffuse.kinds.posterior.form import find_form
from undiffuse.kinds.posterior.network import InferenceNetwork
from undiffuse.kinds.posterior.widening import Widened
from undiffuse.oracles import Gaussian

BRIEF = {"iterations": 500, "width": 32, "batch_size": 256}


@pytest.fixture(scope="module")
def square():
    """A uniform prior, Gaussian noise, and 40 simulations that failed."""
    rng = np.random.default_rng(0)
    theta = rng.random((4000, 2))
    x = rng.normal(theta, 0.2)
    x[::200, 0], x[1::200, 1] = np.nan, np.inf
    with pytest.warns(UserWarning, match="40 of 4,000 simulations failed"):
        return undiffuse.train(theta, condition=x, **BRIEF), theta, x


@pytest.mark.slow
def test_samples_keep_to_the_bounds_without_piling_up_on_them(square):
    observed = np.array([1.3, -0.2])
    samples = square[0].sample(2000, condition=observed)
    exact = truncnorm(-observed / 0.2, (1 - observed) / 0.2, observed, 0.2)
    assert samples.min() > 0 and samples.max() < 1
    assert len(np.unique(samples)) > 0.99 * samples.size
    np.testing.assert_allclose(samples.mean(0), exact.mean(), atol=0.04)
    np.testing.assert_allclose(samples.std(0), exact.std(), atol=0.03)


@pytest.mark.slow
def test_a_few_huge_counts_do_not_hide_the_small_ones(rng):
    theta = rng.normal(0, 4, 8000)
    model = undiffuse.train(theta, condition=rng.poisson(np.exp(theta)), **BRIEF)
    samples = model.sample(2000, condition=10)
    assert (samples.mean(), samples.std()) == pytest.approx((2.24, 0.33), abs=0.1)


@pytest.mark.slow
def test_a_sound_model_is_calibrated_and_fails_on_a_noisier_simulator(square, command, rng):
    model, theta, x = square
    model.save("model")
    new = rng.random((300, 2))
    arrays = {"theta": theta, "x": x, "new": new, "like": rng.normal(new, 0.2)}
    for name, array in (arrays | {"noisier": rng.normal(new, 0.3)}).items():
        np.save(name, array)

    def verdict(parameters, observed):
        line = f"evaluate model {parameters}.npy --condition {observed}.npy -n 300 --draws 30"
        return json.loads(command(f"{line} --steps 20 --json")[1])["verdict"]

    assert "so they are calibrated" in verdict("new", "like")
    assert "so they are overconfident" in verdict("new", "noisier")
    assert "tuned on those, so they are no test" in verdict("theta", "x")


@pytest.mark.parametrize(
    ("width", "correlation", "verdict"),
    [
        (1, 0, "calibrated"),
        (0.75, 0, "overconfident"),
        (1.3, 0, "underconfident"),
        (1, 0.9, "overconfident"),  # Each parameter alone is right.
    ],
)
def test_the_verdict_on_gaussians_of_the_wrong_shape(width, correlation, verdict, rng):
    covariance = width**2 * np.array([[1, correlation], [correlation, 1]])
    samples = rng.multivariate_normal([0, 0], covariance, (100, 500))
    figures = calibration_of(samples, rng.normal(size=(500, 2)))
    assert figures["verdict"] == verdict
    if not correlation:  # A disc that holds 90% of the samples.
        assert figures["coverage_90"] == pytest.approx(1 - 0.1 ** (width**2), abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("default:A value of")  # The command prints only what is not ignored.
def test_a_corner_plot_and_messages_about_the_observation(square, command):
    square[0].save("model")
    assert command("sample model --condition 0.5,0.5 -n 500 -o corner.png")[0] == 0
    ink = np.asarray(Image.open("corner.png").convert("L")) < 200
    half = len(ink) // 2
    assert ink[half:, :half].mean() > 0.02 and not ink[: half - 40, half + 40 :].any()
    assert "NaN" in command("sample model --condition 0.5,nan -o a.npy")[2]
    assert "far outside" in command("sample model --condition 50,0.5 -o b.npy")[2]


def test_bounds_are_found_where_a_prior_has_them(rng):
    box, gaussian = rng.uniform(2, 3, 2000), rng.normal(size=2000)
    assert bounds_of(box) == (box.min(), box.max())
    assert bounds_of(gaussian) == bounds_of(gaussian + 50) == (None, None)
    assert bounds_of(rng.gamma(6, size=2000)) == (0, None)
    assert bounds_of(rng.beta(6, 6, 2000)) == (0, 1)


def chains(rng, theta, length):
    return np.array([lfilter([1], [1, -phi], rng.normal(size=length)) for phi in theta[:, 0]])


FORMS = {
    "4 trials of 2 value(s), in no order": lambda rng, t: rng.normal(np.tile(t, 4)),
    "50 trials of 1 value(s), in no order": lambda rng, t: rng.normal(t[:, :1], 1, (len(t), 50)),
    "a vector of 2 value(s)": lambda rng, t: rng.normal(t),
    "a vector of 6 value(s)": lambda rng, t: chains(rng, t, 30)[:, -6:],
    "a series of 64, in 1 channel(s)": lambda rng, t: chains(rng, t, 64),
    "an image of 12 x 12, in 1 channel(s)": lambda rng, t: rng.normal(
        np.einsum("np,pij->nij", t, np.indices((12, 12)) / 6)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_observation_is_taken_for_what_it_is(form, rng):
    theta = rng.uniform(-0.8, 0.8, (1000, 2))
    assert str(find_form(theta, FORMS[form](rng, theta), None)) == form


def test_trials_count_in_any_order_and_shared_summaries_change_nothing(randomised):
    network = randomised(InferenceNetwork(2, 8, 1, [2, 5], unordered=True))
    x, time, trials = torch.randn(4, 2), torch.rand(4), torch.randn(2, 2, 5)[[0, 0, 1, 0]]

    def run(observed):
        return network(x, time, torch.cat([observed.flatten(1), torch.ones(4, 1)], 1))

    plain = run(trials)
    network.eval()
    torch.testing.assert_close(run(trials[..., [3, 0, 4, 1, 2]]), plain)
    assert not torch.allclose(run(trials.flip(1)), plain, atol=1e-3)


@pytest.mark.slow
def test_a_series_tells_its_persistence_nearly_as_well_as_theory_allows(rng):
    """The estimate of an AR(1) coefficient has the deviation sqrt((1 - phi^2) / length)."""
    theta = rng.uniform(-0.9, 0.9, (3200, 1))
    x = chains(rng, theta, 64)
    model = undiffuse.train(theta[200:], condition=x[200:], **BRIEF | {"iterations": 250})
    errors = model.sample(condition=x[:200], draws=8, steps=12).mean(1) - theta[:200]
    assert errors.std() < 1.4 * np.sqrt((1 - theta**2).mean() / 64)


def test_widening_a_gaussian_gives_the_wider_gaussians_denoiser(gaussian, covariance):
    wider = Gaussian(torch.tensor([0.5, -1.0], dtype=torch.float64), 1.3**2 * covariance)
    x, level = torch.randn(5, 2, dtype=torch.float64), Level.unit(0.7)
    torch.testing.assert_close(Widened(gaussian, 1.3)(x, level), wider(x, level))


@pytest.mark.slow
def test_denoising_does_not_mirror_a_value_beyond_a_bound(square):
    denoised = square[0].denoise(np.array([[1.3, 0.5]]), noise_std=0.01, condition=[0.9, 0.5])
    assert denoised[0, 0] > 1
