"""Round the edges of binned categories, because `pd.qcut` takes them from people's own values."""

from typing import Any

# The significant digits of an edge that looks chosen by hand, and of one that is rounded here.
CHOSEN_DIGITS, KEPT_DIGITS = 4, 3


def _rounded(edge: float, digits: int) -> float:
    return type(edge)(float(f"{edge:.{digits}g}"))


def rounded_edges(levels: list[Any]) -> list[Any]:
    """Round bin edges to the fewest digits that keep them apart, unless all are round already."""
    edges = {edge for pair in levels for edge in pair}
    if any(isinstance(edge, str) for edge in edges):
        return levels
    if all(_rounded(edge, CHOSEN_DIGITS) == edge for edge in edges):
        return levels
    digits = next(
        n for n in range(KEPT_DIGITS, 18) if len({_rounded(e, n) for e in edges}) == len(edges)
    )
    return [[_rounded(edge, digits) for edge in pair] for pair in levels]
