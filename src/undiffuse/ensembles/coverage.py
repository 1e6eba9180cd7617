"""How often intervals held the truth, how sure that figure is, and the verdict that follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

TOLERATED = 0.05  # The distance from the stated level within which intervals count as calibrated.
WIDEST_MARGIN = 0.1  # A coverage that is less sure than this cannot show calibration.

VERDICTS = "overconfident", "underconfident", "untested", "undecided", "calibrated"  # Worst first.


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
        comparisons: How many coverages this is the worst of. The margin allows for that.
        learned: Whether the weights were trained on these cases. A network errs less on those, so
            that right intervals look too wide.
    """

    level: float
    share: float
    standard_error: float
    cases: int
    unseen: bool
    comparisons: int = 1
    learned: bool = False

    @classmethod
    def of(
        cls, hits: np.ndarray, level: float, unseen: bool = True, owners: np.ndarray | None = None
    ) -> "Coverage":
        """Summarise `hits`, (N, ...), as `covered` gives them. Some must not be NaN.

        Each row is a case. Rows that have the same number in `owners`, such as crops of one field,
        are one case.
        """
        hits = hits.reshape(len(hits), -1)
        counts, sums = (~np.isnan(hits)).sum(1), np.nansum(hits, 1)
        if owners is not None:
            counts, sums = np.bincount(owners, counts), np.bincount(owners, sums)
        cases, values = int(np.count_nonzero(counts)), int(counts.sum())
        share = float(sums.sum() / values)
        if cases < 2:  # For all that one case can tell, its values are all in or all out.
            return cls(level, share, math.sqrt(level * (1 - level)), cases, unseen)
        between = cases / (cases - 1) * np.square(sums - share * counts).sum() / values**2
        if_independent = level * (1 - level) / values
        return cls(level, share, math.sqrt(max(between, if_independent)), cases, unseen)

    @staticmethod
    def worst(coverages: Sequence["Coverage"]) -> "Coverage":
        """Return the one with the worst verdict, by Bonferroni's margins; of equals, the first."""
        several = (replace(each, comparisons=len(coverages)) for each in coverages)
        return min(several, key=lambda each: VERDICTS.index(each.verdict))

    @property
    def margin(self) -> float:
        """The half-width of a 95% confidence interval for `share`, by Student's t."""
        quantile = scipy.special.stdtrit(max(1, self.cases - 1), 1 - 0.025 / self.comparisons)
        return float(quantile) * self.standard_error

    @property
    def verdict(self) -> str:
        """The verdict: overconfident, underconfident, untested, undecided or calibrated.

        Intervals are wrong if they miss their level by more than chance and by more than 5 points.
        They are calibrated only if unseen cases put them within 5 points, give or take at most 10.
        Cases that the weights were trained on are too easy, so they cannot show underconfidence.
        """
        miss = abs(self.share - self.level)
        narrow = self.share < self.level
        if miss > max(TOLERATED, self.margin) and (narrow or not self.learned):
            return "overconfident" if narrow else "underconfident"
        if not self.unseen:
            return "untested"
        return "calibrated" if miss <= TOLERATED and self.margin <= WIDEST_MARGIN else "undecided"

    def sentence(self, cases: str) -> str:
        """State the verdict and how sure it is. `cases` is what they are called, in the plural."""
        low, high = max(0, self.share - self.margin), min(1, self.share + self.margin)
        cases = cases.removesuffix("s") if self.cases == 1 else cases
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
