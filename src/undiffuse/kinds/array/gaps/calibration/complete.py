"""Calibrating the fills of a model that was trained on complete items.

The gaps that such a model will be given are unknown, so random blobs are cut in held-out items.
"""

from collections.abc import Callable
from functools import partial

from undiffuse.ensembles import fit_inflation, widest_level
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.dispersion import Dispersion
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
from undiffuse.kinds.array.gaps.holes import Holes
from undiffuse.kinds.grids.posterior import sample_given
from undiffuse.parts import ModelParts

# Both hand-set.
MEMBERS = 4  # Samples for each item.
SEEN_PER_CASE = 4000  # Training items that pay for one case, so a trial costs about 5% of a run.


def dispersion_of_posterior(
    model: ModelParts[ArrayCodec], cases: Cases, seed: int
) -> Dispersion | None:
    """Fit the dispersion of a model of complete items to held-out `cases`, if it needs one."""
    items = cases[0].cpu()
    holes, count = Holes.like(items.isnan(), items, [seed, 9]), MEMBERS
    size = model.batch_size(backward=True)
    samples = sample_in_holes(model, sample_given, holes, cases[1], count, size, seed)
    ensemble = Ensemble(holes, samples.mean(0), samples)
    errors = ensemble.errors * (count / (count + 1)) ** 0.5
    if not differs_beyond_chance(max(1, rms(errors) / rms(ensemble.offsets)), holes):
        return None
    found = fit_variogram(unit_dispersion(holes), errors, ensemble.offsets, holes)
    hits_at = partial(
        coverage_hits, model.codec, ensemble, 1.0, noise_in_holes(found, holes, count), 1.0
    )
    return found.scaled(fit_inflation(hits_at, widest_level(count), LIMITS, doubt=DOUBT))


def calibrate_complete(
    model: ModelParts[ArrayCodec], cases: Callable[[int], Cases], held_out: bool, seed: int
) -> Dispersion | None:
    """Return the dispersion that a newly trained model of complete items needs, if any.

    Only fields are calibrated, not vectors or 8-bit images. A model keeps the dispersion that it
    has if no item was held out, or if its run was too short to pay for a trial.

    Args:
        cases: A function that loads a given number of held-out items.
        held_out: Whether training held any items out.
        seed: The seed of the holes and of the samples.
    """
    codec, count = model.codec, items_seen(model) // SEEN_PER_CASE
    fields = codec.layout.spatial and codec.dtype != "uint8"
    if not (fields and held_out and model.config.sampler.has_score and count >= FEWEST_CASES):
        return codec.dispersion
    count = min(count, most_cases(model), 4 * FEWEST_CASES)
    return dispersion_of_posterior(model, cases(count), seed)
