"""A part of `calibration.py`: each ODE solver's order of convergence, on a Gaussian mixture."""

import argparse
import itertools
import math

import torch
from scipy.integrate import solve_ivp

from undiffuse.core import VE, Level
from undiffuse.identities.bench import mixture
from undiffuse.sampling import grid, solve
from undiffuse.sampling.solvers import solver_by_name

SOLVERS = "ddim", "euler", "heun", "dpm++2m", "dpm++3m", "unipc", "deis", "angular"
SPANS = {"from pure noise": (0.05, 30.0), "from halfway": (0.3, 2.0)}
STEPS = 40, 80, 160, 320, 640


def _orders(span: tuple[float, float]) -> dict[str, list[float]]:
    """Give the base-2 log of the factor by which each doubling of the steps divides the error."""
    oracle, (low, high) = mixture(), span
    x = oracle.sample(64) + high * torch.randn(64, 2).double()

    def slope(ratio: float, y: object) -> torch.Tensor:
        return oracle(torch.tensor(y).view_as(x), Level.of(1.0, ratio)).noise.flatten()

    exact = solve_ivp(slope, (high, low), x.flatten(), "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    grids, found = [grid("log-snr", steps + 1, span, VE())[:-1] for steps in STEPS], {}
    for name in SOLVERS:
        ends = (solve(oracle, x, levels, solver_by_name(name, VE())) for levels in grids)
        errors = [math.dist(end.flatten().tolist(), exact) for end in ends]
        found[name] = [round(math.log2(a / b), 2) for a, b in itertools.pairwise(errors)]
    return found


def orders(given: argparse.Namespace) -> dict:
    """Measure the orders against SciPy's solution. It needs no data."""
    torch.manual_seed(0)
    return {"steps": STEPS} | {name: _orders(span) for name, span in SPANS.items()}
