"""`Model.sample` with the user's own solver and guidance, against closed forms."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse import InputError
from undiffuse.core import Prediction
from undiffuse.oracles import Gaussian
from undiffuse.sampling import DDIM, Adaptive, Autoguided, Euler, Heun, Solver

from ..cases import CASES, SIGNALS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WRAPPED = ["array", "photo", "posterior", "noisy", "latent", "pipeline"]
NOISE = np.random.default_rng(1).normal(size=(4, 8))


@pytest.fixture(autouse=True)
def at_home(case_files, monkeypatch):
    monkeypatch.chdir(case_files)


class FirstOrder(Solver):
    """DDIM's step as a user would write it, with a count of the steps."""

    steps = 0

    def step(self, walk, x, level, target):
        self.steps += 1
        return target.mix(*walk.predict(x, level))


class Flat(torch.nn.Module):
    """A function of x, (B, 1, 8), from a denoiser of vectors."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, level, condition):
        return Prediction(*(each[:, None] for each in self.inner(x[:, 0], level)))


def sample(model, name, **settings):
    return model.sample(2, steps=3, **CASES[name].given | settings)


@pytest.mark.parametrize("name", CASES)
def test_ones_own_solver_gives_the_samples_of_the_same_rule_by_name(name, model_of):
    solver = FirstOrder()
    own, named = (sample(model_of(name), name, solver=each) for each in (solver, "ddim"))
    assert solver.steps >= 2
    if hasattr(own, "select_dtypes"):
        own, named = own.select_dtypes("number"), named.select_dtypes("number")
    assert np.allclose(own, named, atol=1 if np.asarray(own).dtype == np.uint8 else 1e-4)


@pytest.mark.parametrize(("solver", "name"), [(Heun(), "heun"), (Euler(), "euler")])
def test_a_library_solver_gets_the_models_schedule_and_count_of_calls(solver, name, model_of):
    model = model_of("array")
    assert np.array_equal(*(model.sample(2, steps=6, solver=each) for each in (solver, name)))


def test_a_wrapper_that_swaps_in_a_gaussian_gives_that_gaussians_samples(model_of):
    model, mean, std = model_of("array"), torch.linspace(-1, 1, 8), 0.3
    oracle = Flat(Gaussian(mean, std**2 * torch.eye(8)))
    samples = model.sample(4000, steps=60, wrap=lambda denoiser: oracle)
    encoded = model.codec.encode(samples)[:, 0]
    assert torch.allclose(encoded.mean(0), mean, atol=0.03)
    assert torch.allclose(encoded.std(0), torch.tensor(std), atol=0.02)


def test_guidance_by_a_gradient_gives_the_posterior_of_a_gaussian(model_of):
    """With clean ~ N(0, I) and y = clean + N(0, I), the posterior is N(y / 2, I / 2)."""
    model, prior, y = model_of("array"), Flat(Gaussian(torch.zeros(8), torch.eye(8))), 2.0

    def guided(x, level, condition):
        alpha, sigma = level.like(x)
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            clean = prior(x, level, condition).clean
            variance = 1 + sigma**2 / (alpha**2 + sigma**2)
            (pull,) = torch.autograd.grad(-((y - clean) ** 2 / (2 * variance)).sum(), x)
        return Prediction.from_clean(clean + sigma**2 / alpha * pull, x, level)

    encoded = model.codec.encode(model.sample(2000, steps=60, wrap=lambda denoiser: guided))
    assert float(encoded.mean()) == pytest.approx(y / 2, abs=0.03)
    assert float(encoded.var()) == pytest.approx(1 / 2, abs=0.03)


@pytest.mark.parametrize("name", CASES)
def test_a_wrapper_sees_every_call_or_is_refused(name, model_of):
    model, calls = model_of(name), []

    def counting(denoiser):
        return lambda x, *rest: calls.append(x.shape[1:]) or denoiser(x, *rest)

    if name in WRAPPED:
        assert np.array_equal(sample(model, name, wrap=counting), sample(model, name))
        assert calls == [model.codec.layout.shape] * 3
    else:
        with pytest.raises(
            InputError, match=r"`wrap` is for models of .*\. This one is of .*: its"
        ):
            sample(model, name, wrap=counting)


def test_a_wrapper_gets_the_denoiser_with_the_guidance_that_was_asked_for(model_of):
    model = model_of("array")
    weak = copy.deepcopy(model.denoiser)
    for weight in weak.parameters():
        weight += 0.1
    guided = {"guidance": 3, "guide": undiffuse.Model(model.config, weak), "noise": NOISE}
    expected = model.sample(**guided)
    assert np.array_equal(model.sample(**guided, wrap=lambda denoiser: denoiser), expected)
    own = model.sample(noise=NOISE, wrap=lambda d: Autoguided(d, weak, 3))
    assert np.allclose(own, expected) and not np.allclose(own, model.sample(noise=NOISE))


def test_a_wrapper_turns_a_calibrated_solver_off(model_of):
    model = model_of("array")
    fitted = undiffuse.calibrate(model, 2, minutes=1e-4)
    entries = [entry | {"used": True} for entry in fitted.config.calibrations]
    config = replace(fitted.config, calibrations=entries)
    fitted, plain = (
        undiffuse.Model(config, model.denoiser, fitted.attachments),
        model.sample(2, steps=2),
    )
    assert not np.array_equal(fitted.sample(2, steps=2), plain)
    assert np.array_equal(fitted.sample(2, steps=2, wrap=lambda denoiser: denoiser), plain)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": DDIM}, "an instance of sampling.Solver"),
        ({"solver": DDIM(), "eta": 1}, "`eta` is for a named"),
        ({"solver": Adaptive(), "from_": SIGNALS[:1]}, "another `solver` than adaptive"),
        ({"wrap": 3}, "must be a function"),
        ({"wrap": lambda denoiser: None}, "must return a Denoiser"),
        ({"wrap": lambda denoiser: lambda x, *rest: x}, "must return a Prediction, not a Tensor"),
        ({"wrap": lambda denoiser: denoiser, "solver": "calibrated"}, "ODE that was calibrated"),
    ],
)
def test_a_mistake_is_named(settings, message, model_of):
    with pytest.raises(InputError, match=message):
        model_of("array").sample(1, **settings)


def test_a_student_takes_neither(model_of):
    student = undiffuse.distill(model_of("array"), iterations=1, batch_size=8)
    with pytest.raises(InputError, match="`solver` does not apply to a student"):
        student.sample(1, solver=DDIM())
    with pytest.raises(InputError, match="`wrap` needs a score"):
        student.sample(1, wrap=lambda denoiser: denoiser)
