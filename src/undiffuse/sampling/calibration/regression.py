"""Coefficients for given levels, by least squares, one step after another."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Schedule, Spectrum
from undiffuse.sampling.calibrated import Bands, Calibration
from undiffuse.sampling.calibration.reference import Reference

# Both are set by hand. Narrower bands follow the spectrum more closely, and overfit sooner.
FEWEST_VALUES = (
    256  # The fewest values, over all trajectories, that a band's weights are fitted to.
)
GROWTH = 1.5  # The factor between the ranks at which one band and the next end.
# Hand-set. At 0.5 the fit nears the least sum of norms, which lowered the median error and raised
# the mean square.
DISTRUST = 0.25


def find_bands(reference: Reference) -> Bands:
    """Group the coefficients of the model's own samples into bands, by their variance.

    A grid's channels, such as luminance and colours, are banded apart if there are at most four.

    Args:
        reference: Trajectories, whose ends are the samples.

    Returns:
        The samples' basis, their mean, and the band of each coefficient.
    """
    ends = reference.states[-1].float().cpu()
    spectrum = Spectrum.fit(ends)
    power, strength = spectrum.rotate(ends - ends.mean(0)).square().mean(0), torch.ones(())
    for axis in range(power.ndim):  # The product of the marginals is far less noisy than `power`.
        marginal = power.movedim(axis, 0).reshape(power.shape[axis], -1).mean(1)
        strength = strength[..., None] * marginal
    groups = len(power) if power.ndim > 1 and len(power) <= 4 else 1
    rank = strength.reshape(groups, -1).argsort(descending=True).argsort()
    smallest = math.ceil(FEWEST_VALUES / len(ends))
    edges = [smallest]
    while edges[-1] + smallest <= rank.shape[1]:
        edges.append(max(edges[-1] + smallest, int(edges[-1] * GROWTH)))
    band = torch.bucketize(rank, torch.tensor(edges[:-1], dtype=torch.long), right=True)
    index = (band + len(edges) * torch.arange(groups)[:, None]).unique(return_inverse=True)[1]
    # The estimate from pure noise is the mean, with far less scatter than the samples' own.
    top, second = (Level.unit(ratio) for ratio in reference.ratios[:2])
    change = (reference.states[1] / second.sigma - reference.states[0] / top.sigma).mean(0)
    spectrum.mean.copy_(change / (1 / second.ratio - 1 / top.ratio))
    device = reference.states.device
    return Bands(spectrum.to(device), index.reshape(power.shape).to(device))


class Fit(NamedTuple):
    """A solver that least squares has fitted.

    Attributes:
        calibration: Its levels and weights.
        error: The RMS distance of its ends from the reference's.
        units: A basis (bands, J, J) for each step of J terms. Its columns are uncorrelated changes
            of the step's weights, and each moves the state by as much as the step misses by.
        ratios: The sigma / alpha of the states that the steps were aimed at.
    """

    calibration: Calibration
    error: float
    units: list[Tensor]
    ratios: Tensor


def _regress(bands: Bands, terms: Tensor, target: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
    """Fit one step's weights (J, bands) and units. Each trajectory counts by its `trust`, (N,)."""
    columns = torch.cat([terms, bands.spectrum.rotate(target)[None]]).flatten(2)
    columns = (columns * trust.sqrt()[:, None]).cpu().double()
    index, products = bands.index.flatten().cpu(), torch.einsum("jnd,knd->djk", columns, columns)
    sums = products.new_zeros(int(index.max()) + 1, *products.shape[1:])
    sums = sums.index_add(0, index, products)
    gram, cross, total = sums[:, :-1, :-1], sums[:, :-1, -1:], sums[:, -1, -1]
    # Successive estimates are nearly collinear. The hand-set ridge is about float32's precision.
    gram = gram + torch.diag_embed(1e-7 * gram.diagonal(dim1=1, dim2=2) + 1e-9)
    weights = torch.linalg.solve(gram, cross)
    missed = (total - (weights * cross).sum((1, 2))).clamp(min=0).sqrt()
    units = missed[:, None, None] * torch.linalg.inv(torch.linalg.cholesky(gram)).mT
    return weights[..., 0].T.to(terms), units.to(terms)


def _robustly(bands: Bands, terms: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Run `_regress` with less trust in the trajectories that a plain fit misses by most."""
    plain, _ = _regress(bands, terms, target, target.new_ones(len(target)))
    squares = (bands.combine(terms, plain) - target).square().flatten(1).mean(1)
    trust = (squares / (squares.median() + 1e-20)).clamp(min=1) ** -DISTRUST
    return _regress(bands, terms, target, trust)


@torch.no_grad()
def regress(
    denoiser: Denoiser,
    reference: Reference,
    bands: Bands,
    ratios: Tensor,
    batch: int,
    plain: Schedule | None = None,
    told: Tensor | None = None,
) -> Fit:
    """Fit the weights of the solver that calls at `ratios`, one step after another.

        weights = argmin |sum over j of weight_j term_j - the reference's next state|^2

    That is solved in each band. The terms are those of the fitted solver's own run so far, so later
    steps learn to undo what earlier ones got wrong. One round of reweighting keeps the few
    trajectories that pass between two images from ruling the fit.

    Args:
        denoiser: The model.
        reference: Its finely solved trajectories.
        bands: The basis and its bands, from `find_bands`.
        ratios: The falling values of sigma / alpha of the states to reach, (K,).
        batch: How many trajectories go into one call of the denoiser.
        plain: A schedule on which the opening `Jump` is not fitted. The first state is then the
            unchanged noise, as in a diffusers pipeline.
        told: The values that the denoiser is told at those states, if they are others, (K,).

    Returns:
        The solver, its error, and the units in which to refine it.
    """
    items, units = [reference.states[0]], []
    weights: list[Tensor] = []
    told = ratios if told is None else told
    for ratio, said in zip([*ratios, None], [*told, None], strict=True):
        terms = bands.terms(items)
        goal = reference.states[-1] if ratio is None else reference.at(ratio)
        step_weights, step_units = _robustly(bands, terms, goal)
        if plain and not weights:
            step_weights, step_units = torch.zeros_like(step_weights), torch.zeros_like(step_units)
            step_weights[1] = float(1 / plain.at(told[0]).norm)
        weights.append(step_weights)
        units.append(step_units)
        x = bands.combine(terms, step_weights)
        if said is not None:
            parts = (slice(start, start + batch) for start in range(0, len(x), batch))
            cleans = [
                denoiser(x[rows], Level.unit(said), reference.condition[rows]).clean
                for rows in parts
            ]
            items = [*(items if len(weights) > 1 else [x]), torch.cat(cleans)]
    error = float((x - reference.states[-1]).square().mean().sqrt())
    return Fit(Calibration(bands, told, weights), error, units, ratios)
