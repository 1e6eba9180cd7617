import math
import re
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from scipy.integrate import solve_ivp
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import VE, VP, Cosine, Discrete, Draws, Level, Linear
from undiffuse.oracles import Gaussian
from undiffuse.sampling import DDIM, Adaptive, Ancestral, Heun, given, grid, solve
from undiffuse.sampling.encoding import encode, great_circle
from undiffuse.sampling.grids import SPACINGS
from undiffuse.sampling.solvers import SOLVERS, solver_by_name, solvers_for_calls

SPAN = (0.05, 30.0)
PAGE = (Path(__file__).parents[2] / "docs" / "solvers.md").read_text("utf-8")
STATED = [
    (name, int(order), bool(weak))
    for names, order, weak in re.findall(r"^\| (`.*?`) \| (\d)(, weak)? \|", PAGE, re.MULTILINE)
    for name in re.findall("`(.*?)`", names)
]
ORDERS = {name: order for name, order, weak in STATED if not weak and name != "adaptive"}
STOCHASTIC = {name: order for name, order, weak in STATED if weak}


def exact_flow(oracle, x, start, end):
    """d(x / alpha) / d(sigma / alpha) = noise, by SciPy."""

    def slope(ratio, y):
        return oracle(torch.tensor(y).view(x.shape), Level.of(1.0, ratio)).noise.flatten()

    span, y = (start.ratio.item(), end.ratio.item()), (x / start.alpha).flatten()
    y = solve_ivp(slope, span, y, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    return end.alpha * torch.tensor(y).view(x.shape)


def counted(oracle):
    calls = []
    oracle.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    return calls


def test_the_docs_state_an_order_for_every_solver():
    assert sorted(name for name, *_ in STATED) == sorted(SOLVERS)


@pytest.mark.parametrize(
    "schedule",
    [VP(), *(pytest.param(each, marks=pytest.mark.slow) for each in (VE(), Cosine(), Linear()))],
    ids=str,
)
def test_each_solver_has_its_stated_order(mixture, schedule):
    """The solve starts halfway down, where the error of the first steps is not forgotten."""
    coarse, fine = (grid("log-snr", n, (0.3, 2.0), schedule)[:-1] for n in (161, 321))
    x = fine[0].mix(mixture.sample(16), torch.randn(16, 2).double())
    exact, orders = exact_flow(mixture, x, fine[0], fine[-1]), {}
    for name in ORDERS:
        ends = (solve(mixture, x, each, solver_by_name(name, schedule)) for each in (coarse, fine))
        first, second = ((end - exact).norm() for end in ends)
        orders[name] = math.log2(first / second)
    assert orders == pytest.approx(ORDERS, abs=0.05)


@pytest.mark.slow
def test_the_adaptive_solver_has_its_stated_order(mixture):
    levels, calls = grid("log-snr", 2, SPAN, VP())[:-1], counted(mixture)
    x = levels[0].mix(mixture.sample(16), torch.randn(16, 2).double())
    exact, errors, costs = exact_flow(mixture, x, *levels), [], []
    for tolerance in 1e-9, 1e-11:
        calls.clear()
        errors.append((solve(mixture, x, levels, Adaptive(tolerance)) - exact).norm(dim=1).mean())
        costs.append(sum(calls))
    order = math.log(errors[0] / errors[1]) / math.log(costs[1] / costs[0])
    assert ("adaptive", round(order), False) in STATED


@pytest.mark.parametrize("schedule", [VP(), VE(), Linear()], ids=str)
def test_four_angular_calls_keep_deviations_near_one_and_known_values(schedule):
    deviations = torch.tensor([1e-6, 1, 0.05, 0.2, 0.5, 0.8, 1.3]).double()
    means = torch.tensor([2.0, 0, 0, 0.3, 0.3, 0.3, 0.3]).double()
    levels = grid("angle", 4, (0.01, 10.0), schedule)
    alpha, sigma, noise = levels[0].alpha, levels[0].sigma, torch.tensor([[1.0], [-2.0]])
    x = alpha * means + (alpha**2 * deviations**2 + sigma**2).sqrt() * noise
    end = solve(Gaussian(means, deviations.square().diag()), x, levels, solver_by_name("angular"))
    errors = (end - means - deviations * noise).abs() / noise.abs()
    assert errors[:, :2].max() < 1e-5 and errors.max() < 0.04


def test_adaptive_steps_meet_the_tolerance_for_each_item(mixture):
    levels, calls = grid("log-snr", 2, SPAN, VP())[:-1], counted(mixture)
    x = torch.randn(30, 2).double()
    loose, tight = (solve(mixture, x, levels, Adaptive(tolerance)) for tolerance in (1e-4, 1e-8))
    assert min(calls) < 30
    exact = exact_flow(mixture, x, *levels)
    assert (tight - exact).abs().max() < 1e-5 < (loose - exact).abs().max() < 2e-2
    assert_close(solve(mixture, x[7:8], levels, Adaptive(1e-4)), loose[7:8], atol=1e-9, rtol=0)
    with pytest.raises(InputError, match="tolerance"):
        solve(mixture, x * math.nan, levels, Adaptive())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in STOCHASTIC),
        ("ancestral", {"variance": "beta"}),
        ("ddim", {"eta": 0.6}),
    ],
    ids=str,
)
def test_stochastic_solvers_reproduce_weights_and_moments(mixture, name, options):
    count, solvers = 8000, solvers_for_calls(solver_by_name(name, VP(), **options), 300)
    levels = grid("log-snr", len(solvers), (0.02, 10.0), VP())
    x = levels[0].mix(mixture.sample(count), torch.randn(count, 2).double())
    samples = solve(mixture, x, levels, solvers, generator=Draws([0], range(count), count))
    assert (samples - solve(mixture, x, levels[::10][:-1] + levels[-1:], DDIM())).std() > 0.5
    nearest = torch.cdist(samples, mixture.means).argmin(1)
    for k, covariance in enumerate(mixture.bases * mixture.variances[:, None] @ mixture.bases.mT):
        assert_close((nearest == k).double().mean(), mixture.weights[k], atol=0.02, rtol=0)
        assert_close(samples[nearest == k].mean(0), mixture.means[k], atol=0.04, rtol=0)
        assert_close(samples[nearest == k].T.cov(), covariance, atol=0, rtol=0.15)


@pytest.mark.parametrize("name", STOCHASTIC)
def test_each_stochastic_solver_has_its_stated_weak_order(name):
    """On a Gaussian a solver is linear in its noises, so unit vectors give its exact variance."""

    class Units(Draws):
        count = 0

        def normal(self, like):
            self.count += 1
            return torch.eye(len(like)).double()[:, self.count, None]

    def error(steps):
        oracle = Gaussian(torch.zeros(1).double(), torch.full((1, 1), 0.3).double())
        levels, x = grid("log-snr", steps, SPAN, VE())[:-1], torch.eye(steps).double()[:, :1]
        end = solve(
            oracle,
            x * (0.3 + SPAN[1] ** 2) ** 0.5,
            levels,
            solver_by_name(name, VE()),
            None,
            Units([0], range(steps), steps),
        )
        return end.square().sum() - (0.3 + SPAN[0] ** 2)

    assert math.log2(error(301) / error(601)) == pytest.approx(STOCHASTIC[name], abs=0.05)


def test_ddim_with_eta_one_is_ancestral(mixture):
    levels, x = grid("karras", 8, SPAN, Cosine()), torch.randn(5, 2).double()
    ends = (
        solve(mixture, x, levels, s, None, Draws([0], range(5), 5)) for s in (DDIM(1), Ancestral())
    )
    assert_close(*ends)


def test_churn_stays_inside_the_denoisers_span(mixture):
    mixture.span, ratios = SPAN, []
    mixture.register_forward_hook(lambda _, inputs, __: ratios.append(inputs[1].ratio.item()))
    levels = given([30, 25, 5, 1], VP())
    solve(mixture, torch.randn(2, 2).double(), levels, Heun(1), None, Draws([0], range(2), 2))
    assert ratios == pytest.approx([30, 25, 30, 5, 5 * 2**0.5, 1, 1])


@pytest.mark.parametrize("steps", [1, 2, 3, 20, pytest.param(101, marks=pytest.mark.slow)])
@pytest.mark.parametrize("spacing", SPACINGS)
def test_steps_count_calls_on_every_grid(gaussian, spacing, steps):
    schedule, calls = Discrete.linear(), counted(gaussian)
    for name in SOLVERS.keys() - {"adaptive"}:
        solvers = solvers_for_calls(solver_by_name(name, schedule), steps)
        levels = grid(spacing, len(solvers), schedule.span, schedule)
        assert all(a.ratio > b.ratio for a, b in pairwise(levels))
        calls.clear()
        end = solve(
            gaussian, torch.randn(2, 2).double(), levels, solvers, None, Draws([0], range(2), 2)
        )
        assert len(calls) == steps and end.isfinite().all(), name


def test_grids_are_even_in_what_they_name():
    def ratios(spacing):
        return torch.stack([level.ratio for level in grid(spacing, 5, SPAN, Cosine())[:-1]])

    for spacing, even in {
        "time": torch.atan,
        "log-snr": torch.log,
        "karras": lambda r: r ** (1 / 7),
    }.items():
        ends = even(torch.tensor(SPAN).double())
        assert_close(even(ratios(spacing)), torch.linspace(ends[1], ends[0], 5).double())
    with pytest.raises(InputError, match="falling"):
        given([1, 2], VP())


def test_encoding_is_the_ode_run_forwards(mixture):
    clean, top = mixture.sample(20), VE().at(SPAN[1])
    exact = exact_flow(mixture, clean, VE().at(SPAN[0]), top) / top.norm
    assert_close(encode(mixture, clean, SPAN, 300), exact, atol=2e-3, rtol=0)


def test_the_great_circle_turns_evenly():
    path, angles = great_circle(*torch.eye(2), 4), torch.linspace(0, math.pi / 2, 4)
    assert_close(path, torch.stack([angles.cos(), angles.sin()], 1))
