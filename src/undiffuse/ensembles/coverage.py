"""How often intervals held the truth, how sure that figure is, and the verdict that follows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

TOLERATED = 0.05  # The distance from the stated level within which intervals count as calibrated.
WIDEST_MARGIN = 0.1  # A coverage that is less sure than this cannot show calibration.


@dataclass(frozen=True)
class Coverage:
    """The coverage of intervals, over cases that are independent of each other.

    A case is a field, a forecast's origin or a simulation. Its values err together, so the standard
    error comes from the differences between cases, and not from the count of values.

    Attributes:
        level: The share of truths that the intervals claim to hold.
        share: The share that they held.
        standard_error: The standard error of `share`.
        cases: How many cases had a known value.
        unseen: Whether neither the weights nor any tuning saw these cases.
    """

    level: float
    share: float
    standard_error: float
    cases: int
    unseen: bool

    @classmethod
    def of(cls, hits: np.ndarray, level: float, unseen: bool = True) -> "Coverage":
        """Summarise `hits`, (cases, ...), as `covered` gives them. Some must not be NaN."""
        hits = hits.reshape(len(hits), -1)
        counts, sums = (~np.isnan(hits)).sum(1), np.nansum(hits, 1)
        cases, values = int(np.count_nonzero(counts)), int(counts.sum())
        share = float(sums.sum() / values)
        if cases < 2:  # For all that one case can tell, its values are all in or all out.
            return cls(level, share, math.sqrt(level * (1 - level)), cases, unseen)
        between = cases / (cases - 1) * np.square(sums - share * counts).sum() / values**2
        if_independent = level * (1 - level) / values
        return cls(level, share, math.sqrt(max(between, if_independent)), cases, unseen)

    @property
    def margin(self) -> float:
        """Half the width of a 95% confidence interval for `share`, by Student's t."""
        return float(stdtrit(max(1, self.cases - 1), 0.975)) * self.standard_error

    @property
    def verdict(self) -> str:
        """One of overconfident, underconfident, untested, undecided and calibrated.

        Intervals are wrong if they miss their level by more than chance and by more than 5 points.
        They are calibrated only if unseen cases put them within 5 points, give or take at most 10.
        """
        miss = abs(self.share - self.level)
        if miss > max(TOLERATED, self.margin):
            return "overconfident" if self.share < self.level else "underconfident"
        if not self.unseen:
            return "untested"
        return "calibrated" if miss <= TOLERATED and self.margin <= WIDEST_MARGIN else "undecided"

    def sentence(self, cases: str) -> str:
        """State the verdict and how sure it is. `cases` is what they are called, in the plural."""
        low, high = max(0, self.share - self.margin), min(1, self.share + self.margin)
        conclusion = {
            "untested": "but the model was trained or tuned on those, so they are no test",
            "undecided": "which is too unsure to tell whether they are right",
        }.get(self.verdict, f"so they are {self.verdict}")
        return (
            f"{self.level:.0%} intervals cover {self.share:.0%} (between {low:.0%} and {high:.0%}, "
            f"by {self.cases:,} {cases}), {conclusion}."
        )

    def figures(self) -> dict[str, Any]:
        """Return the record for a report's JSON."""
        return vars(self) | {"margin": self.margin, "verdict": self.verdict}
