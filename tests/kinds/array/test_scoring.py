import csv
import json
import math

import numpy as np
import pytest
from scipy.stats import norm

import undiffuse
from undiffuse import InputError


@pytest.fixture(scope="module")
def counts():
    """Four independent integers: 0 half of the time, and otherwise binomial."""
    rng = np.random.default_rng(0)
    return (rng.binomial(60, 0.5, (6000, 4)) * rng.integers(2, size=(6000, 4))).astype(np.uint8)


@pytest.fixture(scope="module")
def barely_trained(counts):
    return undiffuse.train(counts, objective="elbo", iterations=30, width=16, holdout=0)


def test_scores_are_in_the_datas_own_units(command, blobs, rng):
    x = rng.normal([200, -3], [10, 0.5], (60, 2))
    exact = norm([200, -3], [10, 0.5]).logpdf(x).sum(1)
    np.save("x.npy", x)
    status, output, _ = command(f"likelihood {blobs} x.npy --label right -o scores.csv --json")
    with open("scores.csv") as file:
        rows = list(csv.DictReader(file))
    assert (status, list(rows[0])) == (0, ["item", "log_density", "bits_per_dim", "std_error"])
    scores = np.array([float(row["log_density"]) for row in rows])
    assert np.abs(scores - exact).mean() < 0.15
    assert json.loads(output)["bits_per_dim"] == pytest.approx(-scores.mean() / math.log(4))
    bound = undiffuse.load(blobs).likelihood(x, method="elbo", label="right")
    assert exact.mean() - 0.4 < bound.log_density.mean() < exact.mean() + 0.1
    np.testing.assert_allclose(sum(bound.terms.values()), bound.bits_per_dim)


@pytest.mark.slow
def test_training_for_likelihood_nears_the_entropy(counts):
    model = undiffuse.train(counts, objective="elbo", iterations=500, width=64, holdout=0)
    data = counts[:300]
    entropy = 1 + math.log2(2 * math.pi * math.e * 15) / 4
    assert entropy - 0.1 < model.likelihood(data).bits_per_dim.mean() < entropy + 0.2
    assert entropy - 0.1 < model.likelihood(data, method="ode").bits_per_dim.mean() < entropy + 0.45
    assert (model.sample(1000) == 0).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("how", [{"steps": 8}, {"probes": 3}], ids=str)
def test_scores_do_not_depend_on_the_batch(barely_trained, counts, how):
    whole, parts = (
        barely_trained.likelihood(counts[:5], batch_size=size, **how) for size in (5, 2)
    )
    np.testing.assert_allclose(whole.log_density, parts.log_density, atol=0.02)
    assert (whole.std_error > 0).all()


@pytest.mark.parametrize(
    ("data", "how", "message"),
    [
        (np.zeros((2, 5)), {}, r"shape \(4,\), but item 0"),
        (np.array([[0, 0, 0, 0], [0, np.nan, 0, 0]]), {}, "NaN or infinity in item 1"),
        (np.full((2, 4), 0.5), {}, "whole numbers"),
        (np.zeros((2, 4)), {"method": "ode", "steps": 5}, "`steps` does not apply"),
        (np.zeros((2, 4)), {"variance": "beta"}, "DDPM's betas"),
        (np.zeros((2, 4)), {"method": "exact"}, "choose from ode, elbo"),
    ],
)
def test_mistakes_are_named(barely_trained, data, how, message):
    with pytest.raises(InputError, match=message):
        barely_trained.likelihood(data, **how)
