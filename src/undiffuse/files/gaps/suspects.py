"""Spotting numbers that may stand for a missing value, such as -999 or 1e20."""

import re

import numpy as np

FAR, SUSPECT_FAR = 10.0, 0.5  # Distances from the other values, over those values' range.
USUAL_MARKER = re.compile(r"-?9{3,}(\.9*0?)?|-99(\.9*0?)?|-3276[78]\.0|.*e\+[2-9]\d+")
FEWEST_DISTINCT, FEWEST_WITH_MARKER = 6, 3


def _stand_apart(inwards: list[float], count: int) -> bool:
    """Return whether the first `count` values, one or two, lie far from the rest."""
    outer, rest = inwards[:count], inwards[count:]
    usual = [bool(USUAL_MARKER.fullmatch(repr(value))) for value in outer]
    gap = abs(rest[0] - outer[-1])
    if count > 1 and not (all(usual) or (any(usual) and abs(outer[1] - outer[0]) < gap)):
        return False
    if len(inwards) < FEWEST_DISTINCT:
        return any(usual) and len(rest) > count and gap > FAR * abs(rest[-1] - rest[0])
    # The range leaves out the far end, which may be a marker too.
    return gap > (SUSPECT_FAR if all(usual) else FAR) * abs(rest[-2] - rest[0])


def lone_values(distinct: np.ndarray) -> list[float]:
    """Return the least or greatest values that lie alone, far outside the rest.

    A value that looks like a usual fill value needs a smaller distance or fewer other values, and
    may have a second beside it, as -999 has -998.

    Args:
        distinct: The finite values in rising order, each once. The three at each end are enough.
    """
    if len(distinct) < FEWEST_WITH_MARKER:
        return []
    ends = np.delete(distinct, slice(3, -3)).astype(float).tolist()
    lone: list[float] = []
    for inwards in ends, ends[::-1]:
        lone += next((inwards[:count] for count in (2, 1) if _stand_apart(inwards, count)), [])
    return lone


def lone_value_notice(
    value: float, where: str, otherwise: str = "it is learned as a number"
) -> str:
    """Return the notice that suggests `missing` for a suspect value.

    `where` names the array or the column, and `otherwise` says what becomes of the value.
    """
    shown = f"{value:.7g}" if abs(value) >= 1e16 else f"{value:.15g}"
    return (
        f"The value {shown} stands far outside all others in {where}. If it marks a gap, give "
        f"`missing={shown}`; otherwise {otherwise}."
    )
