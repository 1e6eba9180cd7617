"""Rounding the edges of binned categories. Those of `pd.qcut` are people's own values."""

from typing import Any

CHOSEN, KEPT = 4, 3  # The significant digits of an edge that someone chose, and of a rounded one.


def _rounded(edge: float, digits: int) -> float:
    return type(edge)(float(f"{edge:.{digits}g}"))


def rounded_edges(levels: list[Any]) -> list[Any]:
    """Round pairs of edges to the fewest digits that keep them apart, unless all look chosen."""
    edges = {edge for pair in levels for edge in pair}
    if any(isinstance(edge, str) for edge in edges):
        return levels
    if all(_rounded(edge, CHOSEN) == edge for edge in edges):
        return levels
    digits = next(n for n in range(KEPT, 18) if len({_rounded(e, n) for e in edges}) == len(edges))
    return [[_rounded(edge, digits) for edge in pair] for pair in levels]
