"""A new solver needs only what the packages export."""

import math

import pytest
import torch

from undiffuse.core import Level
from undiffuse.sampling import Solver, grid, sample, solve


class Ralston(Solver):
    """Ralston's method on d(x / alpha) = noise d(sigma / alpha)."""

    calls = 2

    def step(self, walk, x, level, target):
        first, middle = walk.predict(x, level), Level.unit((level.ratio + 2 * target.ratio) / 3)
        noise = (first.noise + 3 * walk.predict(middle.mix(*first), middle).noise) / 4
        return target.alpha * (x / level.alpha + (target.ratio - level.ratio) * noise)


class AdamsBashforth(Solver):
    """The same ODE, along the line through the last two noise estimates."""

    memory = 2

    def step(self, walk, x, level, target):
        noise, length = walk.predict(x, level).noise, target.ratio - level.ratio
        if len(walk.past) == 2:
            before = walk.past[0]
            slope = (noise - before.prediction.noise) / (level.ratio - before.level.ratio)
            noise = noise + slope * length / 2
        return target.alpha * (x / level.alpha + length * noise)


@pytest.mark.parametrize("solver", [Ralston(), AdamsBashforth()], ids=["two calls", "memory"])
def test_it_has_its_order_and_makes_the_calls_asked_for(solver, gaussian, covariance):
    variances, axes = torch.linalg.eigh(covariance)
    mean, x = gaussian.means[0], 2 * torch.randn(16, 2).double()
    exact = mean + (x - mean) @ axes * ((variances + 0.5**2) / (variances + 2**2)).sqrt() @ axes.T
    coarse, fine = (
        (solve(gaussian, x, grid("log-snr", count, (0.5, 2))[:-1], solver) - exact).norm()
        for count in (101, 201)
    )
    assert math.log2(coarse / fine) == pytest.approx(2, abs=0.1)

    calls = []
    gaussian.register_forward_hook(lambda *_: calls.append(1))
    samples = sample(gaussian, (20_000, 2), steps=60, solver=solver)
    assert len(calls) == 60
    torch.testing.assert_close((samples @ axes).var(0), variances, rtol=0.06, atol=0)
