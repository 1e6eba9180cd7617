"""Likelihoods: accuracy on mixtures, and the ODE's speed beside the flow_matching package's.

    python benchmarks/likelihood.py mixture --dimensions 5
    pip install --no-deps flow_matching torchdiffeq tqdm
    python benchmarks/likelihood.py speed MODEL DATA

`speed` gives both the same network, items, probes and range of levels. Each one's error is the mean
distance, in bits/dim, from a tight solve. The seconds at an error are read from a power law
fitted to ten tolerances.
"""

import argparse
import json
import math
import time
from collections.abc import Callable

import numpy as np
import torch

import undiffuse
from undiffuse.core import Linear
from undiffuse.files.sources import read
from undiffuse.likelihood import log_density_by_probe
from undiffuse.oracles import Mixture

ITEMS, TOLERANCES, ERRORS = 32, np.geomspace(1e-2, 1e-5, 10), (3e-3, 1e-3, 3e-4)


def mixture(dimensions: int, seed: int) -> dict:
    """Train for a minute on a Gaussian mixture, and return the errors of the log-density.

    The mixture has four correlated components, and units that differ by orders of magnitude.
    """
    torch.manual_seed(seed)
    units = 10 ** torch.linspace(-2, 3, dimensions).double()
    means, roots = 2 * torch.randn(4, dimensions), 0.4 * torch.randn(4, dimensions, dimensions)
    covariances = (roots @ roots.mT + 0.1 * torch.eye(dimensions)).double()
    oracle = Mixture(1 + torch.rand(4).double(), (means + 5).double(), covariances)
    model, test = undiffuse.train(oracle.sample(100_000) * units, minutes=1), oracle.sample(2000)
    exact = (oracle.log_density(test) - units.log().sum()).numpy()
    errors = model.likelihood(test * units).log_density - exact
    return {"mean_error": errors.mean(), "mean_absolute_error": np.abs(errors).mean()}


@torch.no_grad()
def speed(source: str, path: str) -> dict:
    """Return the seconds that each ODE solver needs to reach each of `ERRORS`."""
    from flow_matching.solver import ODESolver

    model, schedule = undiffuse.load(source), Linear()
    items = read(path).take(range(ITEMS))
    denoiser, jitter = (
        model.denoiser,
        np.random.default_rng(0).uniform(-0.5, 0.5, items.shape),
    )
    x = model.codec.encode(items + jitter)
    low, high = (schedule.at(end) for end in denoiser.span)
    torch.manual_seed(0)
    signs = (torch.randn_like(x) < 0) * 2.0 - 1.0  # As the peer draws them.

    def velocity(x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        """Return the velocity in the peer's time, which runs from noise at 0 to data at 1."""
        own = torch.lerp(high.sigma, low.sigma, t.double().clamp(0, 1))
        slope = denoiser(x, schedule.level(own)).velocity(schedule.rate(own))
        return (low.sigma - high.sigma) * slope

    def theirs(tolerance: float) -> torch.Tensor:
        torch.manual_seed(0)
        _, scores = ODESolver(velocity).compute_likelihood(
            low.alpha * x,
            lambda z: denoiser.prior.log_density(z, high),
            step_size=None,
            method="dopri5",
            atol=tolerance,
            rtol=tolerance,
        )
        return scores + x[0].numel() * low.alpha.log()

    def ours(tolerance: float) -> torch.Tensor:
        return log_density_by_probe(denoiser, x, probes=signs[None], tolerance=tolerance)[0]

    def measure(run: Callable[[float], torch.Tensor], tolerance: float) -> tuple[float, float]:
        started = time.perf_counter()
        error = float((run(tolerance) - exact).abs().mean()) / (x[0].numel() * math.log(2))
        return error, time.perf_counter() - started

    exact, rows = ours(1e-6), {}
    for run in (ours, theirs):
        errors, seconds = np.log([measure(run, tolerance) for tolerance in TOLERANCES]).T
        line = np.polyfit(errors, seconds, 1)
        rows[run.__name__] = {e: math.exp(np.polyval(line, math.log(e))) for e in ERRORS}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["mixture", "speed"])
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--dimensions", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    result = speed(*given.paths) if given.what == "speed" else mixture(given.dimensions, given.seed)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
