"""Whether posteriors are as wide as they should be, by simulations that they did not learn from.

If they are right, a simulation's true parameters are like one more sample for its observation. So
the truth's rank among the samples is uniform: by each parameter (Talts et al. 2018,
arXiv:1804.06788), and by density, which is the expected coverage of Hermans et al. 2022,
arXiv:2110.06581. The density here is from the distance to a point's nearest neighbours.
"""

from typing import Any

import numpy as np
import torch

from undiffuse.generation import Conditions
from undiffuse.kinds.posterior.generation import corner_plot
from undiffuse.report import page
from undiffuse.report.comparison import Comparison
from undiffuse.report.page import Element, Figure, Section
from undiffuse.report.sets import Sets
from undiffuse.report.verdict import Conclusion

DRAWS, MOST_SIMULATIONS, SHOWN = 100, 500, 1000
LEVELS, BINS, MOST_CHARTED = np.arange(1, 20) / 20, 10, 6
TOLERATED = 0.04  # In the mean credibility: about an eighth too narrow or too wide.
ADVICE = {
    "overconfident": "Posteriors are too narrow or misplaced: add simulations, keep some held out, "
    "and check that these came from the same prior and simulator.",
    "underconfident": "Posteriors are too wide, which is the safe side: train longer.",
}


def _ranks(others: np.ndarray, own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of `own` among `others`, (K, ...), from 0 to 1. Ties are broken at random."""
    ties = rng.random(own.shape) * ((others == own).sum(0) + 1)
    return ((others < own).sum(0) + ties) / (len(others) + 1)


def _sparseness(points: np.ndarray) -> np.ndarray:
    """Each point's mean distance to its nearest others, in one simulation's (K, P)."""
    x = torch.from_numpy(points / points.std(0).clip(1e-300))
    distances = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
    return distances.topk(2 + len(x) // 10, largest=False).values.mean(1).numpy()


def calibration_of(samples: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """The figures for samples, (K, N, P), of the posteriors of N true parameters, (N, P).

    A truth's credibility is that of the smallest region which holds it. Its mean is 1 / 2 for right
    posteriors. The verdict follows the mean, joint or of one parameter, that is furthest from that,
    if it is beyond chance and beyond what is tolerated.
    """
    rng = np.random.default_rng(0)
    sparse = np.stack([*map(_sparseness, np.concatenate([truth[None], samples]).swapaxes(0, 1))], 1)
    ranks, joint = _ranks(samples, truth, rng), _ranks(sparse[1:], sparse[0], rng)
    credibility = np.column_stack([joint, abs(2 * ranks - 1)])
    excess = credibility.mean(0) - 0.5
    chance = (2.8 + np.log(len(excess)) / 4) / (12 * len(truth)) ** 0.5  # About one time in 100.
    worst = excess.max() if excess.max() > max(TOLERATED, chance) else excess.min()
    verdict = "overconfident" if worst > 0 else "underconfident"
    covered = (credibility[..., None] < LEVELS).mean(0)
    histograms = [np.histogram(each, BINS, (0, 1))[0] / len(truth) for each in ranks.T]
    return {
        "verdict": verdict if abs(worst) > max(TOLERATED, chance) else "calibrated",
        "simulations": len(truth),
        "levels": LEVELS.tolist(),
        "expected_coverage": covered[0].tolist(),
        "coverage_90": covered[0, -2].item(),
        "parameter_coverage_90": covered[1:, -2].tolist(),
        "mean_credibility": (excess + 0.5).tolist(),
        "rank_histograms": np.array(histograms).tolist(),
        "contraction": (samples.std(0).mean(0) / truth.std(0).clip(1e-300)).tolist(),
    }


def calibration(sets: Sets) -> Section:
    settings, count = sets.settings, sets.settings.draws or DRAWS
    unseen = len(sets.held_out) > 0
    rows = sets.held_out if unseen else sets.trained
    rows = rows if sets.is_training_data else np.append(sets.held_out, sets.trained)
    rows = rows[: settings.n or MOST_SIMULATIONS]
    observed = Conditions(sets.model, None, settings.condition).cut(rows, None)
    assert observed is not None
    truth = sets.cutter.at(rows, None).reshape(len(rows), -1).astype(float)
    samples = sets.sample(len(rows), None, observed, count).reshape(len(rows), count, -1)
    samples = samples.swapaxes(0, 1).astype(float)
    truth = np.where(np.isnan(truth), samples[0], truth)  # A gap tests nothing.
    figures = calibration_of(samples, truth)
    coverage = {"samples": figures["expected_coverage"], "reference": LEVELS}
    ranks = {f"parameter {p}": h for p, h in enumerate(figures["rank_histograms"][:MOST_CHARTED])}
    each = zip(figures["parameter_coverage_90"], figures["contraction"], strict=True)
    example = sets.sample(SHOWN, None, observed[:1]).reshape(SHOWN, -1)
    elements: list[Element] = [
        f"{len(rows):,} {'unseen' if unseen else 'training'} simulations get {count} samples each. "
        "A credible region should hold the true parameters as often as it claims: below the "
        "diagonal is overconfident. The truth's ranks should be flat: a U is too narrow, a hump "
        "too wide, and a slope biased. The prior would pass these too, so see also how much "
        "narrower the posteriors are.",
        page.lines("Expected coverage", LEVELS, coverage, xlabel="credibility"),
        page.lines("Rank of the truth", (np.arange(BINS) + 0.5) / BINS, ranks, ylim=(0, None)),
        page.Table(
            ["Parameter", "90% intervals cover", "Deviation, over the prior's"],
            [[place, *row] for place, row in enumerate(each)],
        ),
        Figure(corner_plot([example], truth[0]), "One posterior, and its truth", "chart"),
    ]
    fault = ADVICE.get(figures["verdict"])
    if not (unseen or fault):
        fault = "No simulation was held out, so this may flatter it: evaluate on new ones."
    return Section("calibration", "Are the posteriors calibrated?", figures, elements, fault)


class CalibrationReport(Comparison):
    def conclude(self, figures: dict[str, Any], faults: list[str]) -> Conclusion:
        usual, found = super().conclude(figures, faults), figures["calibration"]
        few = f", though {found['simulations']} simulations are few" * (found["simulations"] < 100)
        verdict = (
            f"The posteriors are {found['verdict']}{few}: their 90% regions hold the truth in "
            f"{found['coverage_90']:.0%} of simulations."
        )
        return usual._replace(verdict=f"{verdict} {usual.verdict}")
