"""Calibrating the fills of a model that was trained on items with missing values.

Holes in held-out items show how the network's errors and samples vary at each scale. But such a
model mostly fills the items that it was trained on, which are easier. So the size of the errors
comes from holes in training items, with the first guess fitted again without those holes. The
network itself cannot be tested there, because it has memorised them.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import median

import torch
from torch import Tensor

from undiffuse.ensembles import fit_inflation, widest_level
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.dispersion import Dispersion, misfit
from undiffuse.kinds.array.gaps.calibration.trial import (
    DOUBT,
    FEWEST_CASES,
    LIMITS,
    Cases,
    Ensemble,
    coverage_hits,
    differs_beyond_chance,
    fit_variogram,
    items_seen,
    most_cases,
    noise_in_holes,
    rms,
    sample_in_holes,
    unit_dispersion,
)
from undiffuse.kinds.array.gaps.filling import first_guess_of, mean_in_gaps, sample_in_gaps
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess
from undiffuse.kinds.array.gaps.holes import Holes
from undiffuse.parts import ModelParts

# All hand-set.
MEMBERS = 9  # Samples for each item.
SEEN_PER_CASE = 1000  # Training items that pay for one case, so a trial costs about 5% of a run.
FEWEST_TRIED = 2**11  # The fewest values in all items of a trial.
MOST_FOLDS, MOST_REFITTED = 12, 2**23  # The most refits of the first guess, and values in them all.
TRUSTED = 1.5  # Samples are kept whole if their error is at most this many times their spread.


def _guess_errors(unit: Dispersion, first_guess: LowRankGuess, holes: Holes) -> Tensor:
    """Return the first guess's errors in the holes, each over its item's amplitude."""
    errors = first_guess(*holes.given)[1] - holes.truth
    return (errors / unit.amplitude(first_guess, *holes.given))[holes.cut]


def _cross_fitted_error(unit: Dispersion, first_guess: LowRankGuess, folds: list[Holes]) -> float:
    """Return the first guess's RMS error in each fold's holes, when fitted without them.

    The median over the folds is taken, as now and then a hole joins a gap to hide a whole region.
    If the model's own first guess has a larger error in the same holes, that error is returned.
    """
    refitted, errors = deepcopy(first_guess), []
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for holes in folds:
            refitted.learn(holes.truth.where(holes.known, torch.nan), holes.known)
            errors.append(_guess_errors(unit, refitted, holes))
    unchanged = [_guess_errors(unit, first_guess, holes) for holes in folds]
    return max(median(map(rms, errors)), median(map(rms, unchanged)))


def _fit_dispersion(
    model: ModelParts[ArrayCodec],
    examples: Tensor,
    cases: Cases,
    held_out: bool,
    seed: int,
) -> Dispersion | None:
    """Fit the dispersion to holes in `cases`, or return None if the spread is already right."""
    gaps, first_guess = examples.isnan(), deepcopy(first_guess_of(model.denoiser)).cpu()
    count = max(1, min(MOST_FOLDS, MOST_REFITTED // examples.numel()))
    folds = [Holes.like(gaps, examples, [seed, 10, fold], 0.5) for fold in range(count)]
    folds = [fold for fold in folds if fold.cut.any()]
    holes = Holes.like(gaps, cases[0].cpu(), [seed, 9])
    if not (holes.cut.any() and folds):
        return None
    y, known = (each.to(model.device) for each in holes.given)
    mean = mean_in_gaps(model.denoiser, y, known, cases[1]).cpu()
    size = model.batch_size(backward=False)
    samples = sample_in_holes(model, sample_in_gaps, holes, cases[1], MEMBERS, size, seed)
    ensemble = Ensemble(holes, mean, samples)
    whole_fields = examples.ndim > 2 and not model.crop
    usual_misfit = rms(misfit(first_guess, examples, ~gaps)) if whole_fields else 0.0
    unit = unit_dispersion(holes, usual_misfit)
    amplitude = unit.amplitude(first_guess, *holes.given)
    errors = ensemble.errors / amplitude
    # The network beats its first guess by correcting the misfit, and training items have less.
    gain = 1 - rms(errors[holes.cut]) / rms(_guess_errors(unit, first_guess, holes))
    carried_over = held_out / max(1.0, rms(amplitude) ** 2)
    gain *= carried_over
    error = (1 - gain) * _cross_fitted_error(unit, first_guess, folds)
    spread = rms(ensemble.offsets[:, holes.cut])
    if not differs_beyond_chance(error / spread, holes):
        return None
    kept = min(1.0, error / spread, TRUSTED * spread / error)
    cost = ensemble.drift_cost(kept) ** carried_over
    errors = cost * errors * error / rms(errors[holes.cut])
    error = rms(errors[holes.cut])
    found = fit_variogram(replace(unit, kept=kept), errors, kept * ensemble.offsets, holes)
    given = rms(torch.cat([noise_in_holes(found, f, 1, n)[0, f.cut] for n, f in enumerate(folds)]))
    found = found.scaled(max(0.0, error**2 - (kept * spread) ** 2) ** 0.5 / given)
    # Finally, allow for non-Gaussian tails by fitting coverage at the held-out errors' own size.
    noise = amplitude * noise_in_holes(found, holes, MEMBERS)
    width = rms((kept * ensemble.offsets + noise)[:, holes.cut])
    narrowing = rms((cost * ensemble.errors)[holes.cut]) / width
    hits_at = partial(coverage_hits, model.codec, ensemble, kept, noise, narrowing)
    return found.scaled(fit_inflation(hits_at, widest_level(MEMBERS), LIMITS, doubt=DOUBT))


def calibrate_incomplete(
    model: ModelParts[ArrayCodec],
    examples: Tensor,
    cases: Callable[[int], Cases],
    held_out: bool,
    seed: int,
) -> Dispersion | None:
    """Return the dispersion that a newly trained model of incomplete items needs, if any.

    A model keeps the dispersion that it has if its run was too short to pay for a trial.

    Args:
        examples: The encoded training items that the first guess was fitted to, with NaN at gaps.
        cases: A function that loads a given number of items to test on.
        held_out: Whether training left those items out. Otherwise they can show neither that the
            network beats its first guess, nor what the drift of its samples costs.
        seed: The seed of the holes and of the samples.
    """
    if not (count := items_seen(model) // SEEN_PER_CASE):
        return model.codec.dispersion
    count = max(count, FEWEST_CASES, FEWEST_TRIED // model.codec.layout.size)
    return _fit_dispersion(model, examples, cases(min(count, most_cases(model))), held_out, seed)
