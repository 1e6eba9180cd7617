"""Fitted solvers, on an exact denoiser."""

import pytest
import torch

from undiffuse.core import VE, Condition
from undiffuse.sampling import DEIS, grid
from undiffuse.sampling.calibration import regression
from undiffuse.sampling.calibration.reference import Reference
from undiffuse.sampling.calibration.refinement import distances
from undiffuse.sampling.calibration.regression import find_bands, regress
from undiffuse.sampling.calibration.search import search

SPAN = 0.002, 40.0
RATIOS = torch.tensor([5.0, 1.5, 0.4], dtype=torch.float64)


@pytest.fixture
def reference(mixture):
    levels = grid("karras", 48, SPAN, VE())
    x = levels[0].sigma * torch.randn(600, 2, dtype=torch.float64)
    return Reference.solve(mixture, x, levels, DEIS(), Condition())


def test_the_denoiser_is_told_other_levels_than_the_states_have(mixture, reference):
    told, seen = RATIOS * torch.tensor([0.8, 1, 0.7]), []
    mixture.register_forward_hook(lambda _, given, __: seen.append(given[:2]))
    fit = regress(mixture, reference, find_bands(reference), RATIOS, 600, told=told)
    assert [float(level.ratio) for _, level in seen] == pytest.approx(told.tolist())
    assert (seen[0][0] - reference.at(RATIOS[0])).square().mean().sqrt() < 0.02
    error = distances(mixture, fit.calibration, reference).mean().sqrt()
    assert float(error) == pytest.approx(fit.error, rel=1e-4)


def test_searching_the_told_levels_lowers_the_error(mixture, reference):
    bands = find_bands(reference)

    def least(free):
        def fit(ratios, told):
            return regress(mixture, reference, bands, ratios, 600, told=told if free else None)

        return [*search(fit, 2, SPAN, 1.5, 1.3)][-1].error

    assert least(free=True) < 0.95 * least(free=False)


def test_past_states_lie_in_the_span_of_the_terms(mixture, reference):
    """So weights on them could add nothing."""
    bands, states, cleans = find_bands(reference), [], []
    mixture.register_forward_hook(lambda _, given, pair: states.append(given[0]))
    mixture.register_forward_hook(lambda _, given, pair: cleans.append(pair.clean))
    regress(mixture, reference, bands, RATIOS, 600)
    terms = bands.terms([states[0], *cleans]).permute(2, 1, 0)
    past = bands.terms(states)[1:].permute(2, 1, 0)
    assert (terms @ torch.linalg.lstsq(terms, past).solution - past).abs().max() < 1e-5


def test_a_few_trajectories_that_end_elsewhere_pull_the_fit_less(mixture, reference, monkeypatch):
    bands, states = find_bands(reference), reference.states.clone()
    states[-1, :30] *= -3
    spoiled = Reference(reference.ratios, states, reference.condition)

    def usual_error():
        fit = regress(mixture, spoiled, bands, RATIOS, 600)
        return distances(mixture, fit.calibration, reference).median().sqrt()

    robust = usual_error()
    monkeypatch.setattr(regression, "DISTRUST", 0)
    assert robust < 0.7 * usual_error()
