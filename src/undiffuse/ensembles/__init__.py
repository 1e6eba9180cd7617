"""Scoring ensembles against the truth, and calibrating their width.

Forecasts, downscaled fields, posteriors and fills are all ensembles: K members, on the first axis
of a NumPy array, of which the truth should be like one more. NaN marks a value that is not known.
"""

from undiffuse.ensembles.coverage import Coverage
from undiffuse.ensembles.inflation import fit_inflation, inflated
from undiffuse.ensembles.scores import (
    covered,
    crps,
    rank_histogram,
    ranked,
    spread_and_error,
    widest_level,
)

__all__ = [
    "Coverage",
    "covered",
    "crps",
    "fit_inflation",
    "inflated",
    "rank_histogram",
    "ranked",
    "spread_and_error",
    "widest_level",
]
