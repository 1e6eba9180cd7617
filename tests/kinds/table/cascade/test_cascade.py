"""The parts of a cascade, each against an exact answer."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import kstest

import undiffuse
from undiffuse.kinds.table.cascade.balancing import balance
from undiffuse.kinds.table.cascade.copula import Copula
from undiffuse.kinds.table.cascade.loss import ElasticNet
from undiffuse.kinds.table.drawing.randomness import AttemptDraws, sobol_points
from undiffuse.kinds.table.generation import RowGeneration
from undiffuse.settings import Sampling

UNTRAINED = {"iterations": 1, "width": 8, "learning_rate": 1e-12, "holdout": 0}


def test_a_copula_is_the_conditional_gaussian(rng):
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    scores = torch.from_numpy(rng.multivariate_normal(np.zeros(3), covariance, 100_000))
    slopes = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    at, blur = torch.tensor([[9.0, 1.0, -2.0]]), torch.tensor([[5.0, 0.5]])
    targets = torch.tensor([0, 1])
    mean, variance = (each[0, 0] for each in Copula.fit(scores, targets)(at, blur, targets))
    assert mean.item() == pytest.approx(slopes @ [1, -2], abs=0.02)
    exact = 1 - slopes @ covariance[1:, 0] + (0.5 * slopes[0]) ** 2
    assert variance.item() == pytest.approx(exact, abs=0.01)


def test_an_untrained_model_has_each_columns_distribution(rng):
    amount = np.where(rng.random(5000) < 0.3, 0, rng.lognormal(5, 1, 5000).round(2))
    table = pd.DataFrame({"amount": np.where(rng.random(5000) < 0.1, np.nan, amount)})
    rows = undiffuse.train(table, **UNTRAINED).sample(4096).amount
    assert rows.isna().mean() == pytest.approx(table.amount.isna().mean(), abs=0.001)
    assert kstest(rows.dropna(), table.amount.dropna()).statistic < 0.01


@pytest.mark.slow
def test_a_model_and_its_student_keep_numbers_closer_than_their_bins(rng):
    first = rng.normal(size=400)
    table = pd.DataFrame({"a": first, "b": first + 0.02 * rng.normal(size=400)})
    model = undiffuse.train(table, iterations=150, width=16, rules=False, pool=1)
    student = undiffuse.distill(model, iterations=40, batch_size=128)
    for rows in model.sample(2000), student.sample(2000, steps=2):
        assert np.median(np.abs(rows.a - rows.b)) < 0.04  # Anywhere in their bins gives 0.09.


@pytest.mark.slow
def test_a_small_table_keeps_an_effect_that_depends_on_a_group(rng):
    """Neither the dose nor the group says anything of the response alone."""
    group, dose = rng.choice([-1, 1], 400), rng.normal(size=400)
    table = pd.DataFrame({"group": group, "dose": dose})
    table["response"] = group * dose + 0.5 * rng.normal(size=400)
    rows = undiffuse.train(table, iterations=400, width=16).sample(2000)
    assert rows.response.corr(rows.group * rows.dose) > 0.7  # It is 0.89 in the data.


def test_balancing_takes_back_a_bias_in_the_shares():
    table = pd.DataFrame({"kind": ["a", "b", "b", "b"] * 9, "side": ["l"] * 20 + ["r"] * 16})
    model = undiffuse.train(table, **UNTRAINED)
    model.denoiser.chain.bias[0] += 0.5
    assert (model.sample(4096).kind == "a").mean() == pytest.approx(
        1 / (1 + 3 / np.e**0.5), abs=0.002
    )
    balance(model, 10**6, lambda seed, n: RowGeneration(model, Sampling(n=n, seed=seed)).accepted())
    assert (model.sample(4096).kind == "a").mean() == pytest.approx(0.25, abs=0.01)


def test_even_points_fill_the_cube_and_no_stride_of_rows_is_lopsided():
    points = sobol_points(3, range(4096), 5)
    assert (np.histogram2d(*points[:, :2].T, 8, [(0, 1)] * 2)[0] == 64).all()
    assert np.abs(np.array([points[::k].mean(0) for k in (2, 4, 32)]) - 0.5).max() < 0.08
    np.testing.assert_array_equal(sobol_points(3, range(1001, 1100), 5), points[1001:1100])
    across = sobol_points(3, range(2**17 - 40, 2**17 + 40), 2)
    np.testing.assert_array_equal(across[40:], sobol_points(3, range(2**17, 2**17 + 40), 2))


def test_attempts_are_uniform_and_unrelated():
    rows = np.arange(20_000)
    first, second = (AttemptDraws([1], rows, attempt).uniforms(2) for attempt in (0, 1))
    assert kstest(first.ravel(), "uniform").pvalue > 0.01
    related = np.corrcoef([*first.T, *second.T, np.roll(first[:, 0], 1)]) - np.eye(5)
    assert np.abs(related).max() < 0.03
    np.testing.assert_array_equal(AttemptDraws([1], rows[7:9], 1).uniforms(2), second[7:9])


def test_the_elastic_net_has_the_gradient_of_its_formula():
    weights = torch.randn(4, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(5 * (0.3 * weights.abs() + weights**2).sum(), weights)
    (found,) = torch.autograd.grad(5 * ElasticNet.apply(0.3, 2.0, weights), weights)
    torch.testing.assert_close(found, expected)
