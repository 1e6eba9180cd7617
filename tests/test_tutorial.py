"""The tutorial's code runs at its full budget, and its results are as good as the page says."""

import runpy
from pathlib import Path

import pytest
import torch

from undiffuse.core import VP, Level
from undiffuse.sampling import DEIS, grid, solve

SCRIPT = Path(__file__).parents[1] / "tools" / "pictures" / "tutorial.py"
NEAR = 0.1  # About the standard deviation of a moon's thickness.


def shares(samples, data):
    """Return the share of the samples that lie near the data, and of the data near a sample."""
    near = torch.cdist(samples, data) < NEAR
    return near.any(1).float().mean(), near.any(0).float().mean()


def median_distance(first, second):
    return (first - second).norm(dim=1).median()


@pytest.mark.slow
def test_the_tutorials_results_are_what_it_says():
    """One test holds every claim, so that parallel workers do not each train the models."""
    page = runpy.run_path(str(SCRIPT))["run_page"]()
    data, labels = page.data[:5000], page.labels[:5000]

    # The chain matches its closed form, and ends as standard normal noise.
    level = page.ddpm.level(0.1)
    added = (page.chain[100] - level.alpha * page.chain[0]) / level.sigma
    for noise in added, page.chain[-1]:
        torch.testing.assert_close(noise.T.cov(), torch.eye(2), atol=0.12, rtol=0)

    # The network is near the exact denoiser, and every way of sampling covers the moons.
    assert median_distance(page.denoised, page.exact(page.noisy, page.level).clean) < 0.04
    for samples in page.sde[-1], page.ode[-1], page.converged, page.flowed[-1]:
        assert min(shares(samples, data)) > 0.93
    assert median_distance(page.flowed[-1], page.ode[-1]) < 0.07

    # Twice the calls halve the error at order 1, and quarter it at order 2.
    gains = {solver: errors[40] / errors[80] for solver, errors in page.errors.items()}
    assert 1.6 < gains.pop("ddim") < 2.4
    assert min(gains.values()) > 2.8

    # A label picks its moon, and more guidance leaves less variety.
    lower = {
        weight: labels[torch.cdist(samples, data).argmin(1)].float().mean()
        for weight, samples in page.guided.items()
    }
    assert 0.4 < lower[0] < 0.6
    assert lower[1] < 0.02
    spread = {weight: samples.var(0).sum() for weight, samples in page.guided.items()}
    assert spread[1] > spread[2] > spread[4]

    # The density is normalised, and is close to the data's in total variation.
    counts = torch.histogramdd(page.data, [76, 76], range=[-2.28, 2.28] * 2, density=True).hist
    assert page.mass == pytest.approx(1, abs=0.03)
    assert (page.density - counts.flatten()).abs().sum() * 0.06**2 / 2 < 0.25

    # One call of the teacher misses the moons, and one call of either student covers them.
    assert max(shares(page.before, data)) < 0.5
    for samples in page.jumped[1], page.jumped[2], page.after:
        assert min(shares(samples, data)) > 0.88

    # The consistency student lands where its teacher's ODE does.
    span = page.student.span
    ends = solve(page.denoiser, page.noise, grid("karras", 40, span, VP()), DEIS())
    assert median_distance(page.student(page.noise, Level.unit(span[1])).clean, ends) < 0.05
