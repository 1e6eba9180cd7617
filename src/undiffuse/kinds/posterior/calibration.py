"""Simulation-based calibration: testing the width of posteriors on unseen simulations.

If the posteriors are right, a simulation's true parameters are like one more sample for its
observation. So the truth's rank among the samples is uniform: by each parameter (Talts et al. 2018,
arXiv:1804.06788), and by density, which is the expected coverage of Hermans et al. 2022,
arXiv:2110.06581. The density here is from the distance to a point's nearest neighbours.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from undiffuse.ensembles import Coverage, covered, rank_histogram, ranked, widest_level
from undiffuse.kinds.posterior.writer import corner_plot
from undiffuse.parts.generation import Conditions
from undiffuse.report import page
from undiffuse.report.comparison import Comparison
from undiffuse.report.page import Element, Figure, Section
from undiffuse.report.sets import Sets
from undiffuse.report.verdict import Conclusion

DRAWS, MOST_SIMULATIONS = 100, 500  # The default samples for each simulation, and simulations.
SHOWN = 1000  # The samples in the report's corner plot.
LEVEL, LEVELS, BINS, MOST_CHARTED = 0.9, np.arange(1, 20) / 20, 10, 6
ADVICE = {
    "overconfident": "Posteriors are too narrow or misplaced: add simulations, keep some held out, "
    "and check that these came from the same prior and simulator.",
    "underconfident": "Posteriors are too wide, which is the safe side: train longer.",
    "untested": "To test the posteriors' width, evaluate on new simulations.",
    "undecided": "To test the posteriors' width, evaluate on more simulations.",
}


def _neighbour_distances(points: np.ndarray) -> np.ndarray:
    """Return each point's mean distance to its nearest neighbours, among points (K, P)."""
    x = torch.from_numpy(points / points.std(0).clip(1e-300))
    distances = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
    return distances.topk(2 + len(x) // 10, largest=False).values.mean(1).numpy()


class Regions:
    """The credible regions of N posteriors, from their samples, (K, N, P), and truths, (N, P)."""

    def __init__(self, samples: np.ndarray, truth: np.ndarray) -> None:
        self._samples, self._truth = samples, truth
        points = np.concatenate([truth[None], samples]).swapaxes(0, 1)
        self._distances = np.stack([*map(_neighbour_distances, points)], 1)

    def hits(self, level: float) -> np.ndarray:
        """Return whether the joint region, and each parameter's interval, hold the truth.

        Returns:
            Chances, as `covered` gives them: (N, 1 + P).
        """
        joint = ranked(self._distances[1:], self._distances[0], 0, level)
        return np.column_stack([joint, covered(self._samples, self._truth, level)])


def calibration_of(
    samples: np.ndarray, truth: np.ndarray, unseen: bool = True, learned: bool = False
) -> dict[str, Any]:
    """Return the figures for samples, (K, N, P), of the posteriors of N true parameters, (N, P).

    The verdict is the worst of those on the joint 90% region and on each parameter's 90% interval.
    `unseen` and `learned` are as for a `Coverage`.
    """
    regions = Regions(samples, truth)
    level = widest_level(len(samples), LEVEL)
    found = (Coverage.of(hits, level, unseen) for hits in regions.hits(level).T)
    joint, *each = (replace(coverage, learned=learned) for coverage in found)
    worst, parameters = Coverage.worst([joint, *each]), range(truth.shape[1])
    return {
        "verdict": worst.verdict,
        "statement": worst.sentence("simulations"),
        "simulations": len(truth),
        "levels": LEVELS.tolist(),
        "expected_coverage": [float(regions.hits(level)[:, 0].mean()) for level in LEVELS],
        "coverage_90": joint.share,
        "coverage_margin": joint.margin,
        "parameter_coverage_90": [coverage.share for coverage in each],
        "rank_histograms": [rank_histogram(samples[..., p], truth[:, p], BINS) for p in parameters],
        "contraction": (samples.std(0).mean(0) / truth.std(0).clip(1e-300)).tolist(),
    }


def calibration(sets: Sets) -> Section:
    """Test the posteriors on new simulations, or else on those that training held out."""
    settings, count = sets.settings, sets.settings.draws or DRAWS
    rows = sets.untrained[: settings.n or MOST_SIMULATIONS]
    observed = Conditions(sets.model, None, settings.condition).cut(rows, None)
    assert observed is not None
    truth = sets.cropper.at(rows, None).reshape(len(rows), -1).astype(float)
    samples = sets.sample(len(rows), None, observed, count).reshape(len(rows), count, -1)
    samples = samples.swapaxes(0, 1).astype(float)
    truth = np.where(np.isnan(truth), samples[0], truth)  # A missing value tests nothing.
    figures = calibration_of(samples, truth, not sets.is_training_data, sets.all_learned)
    coverage = {"samples": figures["expected_coverage"], "reference": LEVELS}
    ranks = {f"parameter {p}": h for p, h in enumerate(figures["rank_histograms"][:MOST_CHARTED])}
    each = zip(figures["parameter_coverage_90"], figures["contraction"], strict=True)
    example = sets.sample(SHOWN, None, observed[:1]).reshape(SHOWN, -1)
    elements: list[Element] = [
        f"{len(rows):,} simulations get {count} samples each. "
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
        Figure(lambda: corner_plot([example], truth[0]), "One posterior, and its truth", "chart"),
    ]
    fault = ADVICE.get(figures["verdict"])
    return Section("calibration", "Are the posteriors calibrated?", figures, elements, fault)


class CalibrationReport(Comparison):
    """A report whose verdict opens with the calibration of the posteriors."""

    def conclude(self, figures: dict[str, Any], faults: list[str]) -> Conclusion:
        usual, statement = super().conclude(figures, faults), figures["calibration"]["statement"]
        return usual._replace(verdict=f"The posteriors' {statement} {usual.verdict}")
