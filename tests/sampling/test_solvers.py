import math

import pytest
import torch
from scipy.integrate import solve_ivp

from undiffuse.core import VP, Draws, Level
from undiffuse.sampling import grid, solve
from undiffuse.sampling.solvers import named

SPAN = (0.05, 10.0)


def exact_flow(oracle, x):
    """d(x / alpha) / d(sigma / alpha) = noise, by SciPy."""

    def slope(ratio, y):
        return oracle(torch.tensor(y).view(x.shape), Level.of(1.0, ratio)).noise.flatten()

    start = (x / VP().at(SPAN[1]).alpha).flatten()
    end = solve_ivp(slope, SPAN[::-1], start, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
    return VP().at(SPAN[0]).alpha * torch.tensor(end).view(x.shape)


@pytest.mark.parametrize(("name", "order"), [("ddim", 1), ("dpm++2m", 2)])
def test_order_of_convergence(mixture, name, order):
    x = torch.randn(16, 2).double()
    exact = exact_flow(mixture, x)
    coarse, fine = (
        (solve(mixture, x, grid("karras", n, SPAN, VP())[:-1], named(name)) - exact).norm()
        for n in (201, 401)
    )
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(
    "solver",
    [named("ancestral"), named("ancestral", variance="beta"), named("dpm++2m-sde")],
    ids=str,
)
def test_stochastic_solvers_reproduce_the_mixture(mixture, solver):
    levels, draws = grid("karras", 300, (0.01, 10.0), VP()), Draws([0], range(10_000), 10_000)
    real = mixture.sample(200_000)
    x = levels[0].mix(real[:10_000], torch.randn(10_000, 2).double())
    samples = solve(mixture, x, levels, solver, draws=draws)
    torch.testing.assert_close(samples.T.cov(), real.T.cov(), atol=0.06, rtol=0)
    entropy = mixture.log_density(real).mean().item()
    assert mixture.log_density(samples).mean().item() == pytest.approx(entropy, abs=0.06)
