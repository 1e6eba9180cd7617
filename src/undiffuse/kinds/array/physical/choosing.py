"""Choosing each channel's `Transform` from its values, where the settings leave that open."""

import math
from dataclasses import replace

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.gaps.declared import as_number
from undiffuse.kinds.array.transform import Limit, Transform
from undiffuse.settings import Training

SETTINGS = ("transform", "floor", "ceiling")
MOST_CHANNELS = 64  # Data with more channels gets transforms only if the settings ask for them.
MOST_USED = 2**16  # The most values of a channel that are examined.
# All are hand-set. A point mass holds at least LEAST_SHARE of the values, and STANDS_OUT
# times as many as the next value. Tails are heavy past KURTOSIS (3 for a Gaussian), if a curve
# gains GAIN nats a value. A channel with under FEWEST_DISTINCT distinct values gets neither.
FEWEST_DISTINCT, LEAST_SHARE, STANDS_OUT = 12, 0.01, 3
KURTOSIS, GAIN = 8.0, 0.15
# A point mass attracts samples within REACH standard deviations of the transformed values, but no
# more than the fraction MOST_ATTRACTED of the data.
REACH, MOST_ATTRACTED = 0.08, 0.03


def _find_limit(values: np.ndarray, end: float, name: str, settings: Training) -> Limit | None:
    """Return the floor or the ceiling, if any, of a channel whose extreme value is `end`."""
    stated, sign = getattr(settings, name), 1 if name == "floor" else -1
    if stated == "none":
        return None
    count = int(np.count_nonzero(values == end))
    if stated is None:
        inner = sign * values[values != end]
        at_next_value = int(np.count_nonzero(inner == inner.min(initial=np.inf)))
        is_point_mass = count >= max(LEAST_SHARE * len(values), STANDS_OUT * max(at_next_value, 2))
        varied = len(np.unique(values)) >= FEWEST_DISTINCT
        return Limit(end, count / len(values), end) if is_point_mass and varied else None
    if (number := as_number(stated)) is None or not math.isfinite(number):
        raise InputError(f"`{name}` must be a number or none, not {stated!r}.")
    if math.isclose(number, end, rel_tol=1e-6):
        return Limit(end, count / len(values) if count > 1 else 0.0, end)
    if sign * number > sign * end:
        raise InputError(f"`{name}={number}` does not hold: the data has the value {end:g}.")
    return Limit(float(number), 0.0, float(number))


def _box_cox_likelihood(transform: Transform, values: torch.Tensor) -> float:
    """Return the mean Gaussian log-likelihood of the transformed values, up to a constant.

    This is the criterion of Box and Cox 1964, doi:10.1111/j.2517-6161.1964.tb00553.x.
    """
    return float(transform.slope(values).log().mean() - transform.forward(values).std().log())


def _with_best_curve(plain: Transform, inner: np.ndarray, settings: Training) -> Transform:
    """Return `plain` with the curve that best suits `inner`, the values that lie at no limit."""
    wanted, low = settings.transform, plain.bent[0]
    if wanted == "none" or len(np.unique(inner)) < (2 if wanted else FEWEST_DISTINCT):
        return plain
    positive = Limit(0.0, 0.0, 0.0) if low >= 0 and settings.floor is None else None
    floor = plain.floor or positive
    options = []
    if wanted != "asinh" and (floor or wanted):
        origin = floor.value if floor else low
        # A narrower curve would only move a point mass away from the rest.
        least = np.quantile(inner - origin, 0.1 if floor and floor.share else 0.001)
        widths = np.geomspace(max(least, 1e-6 * inner.std()), inner.std() + least, 12).tolist()
        options += [
            replace(plain, curve="log", origin=origin, width=w, floor=floor) for w in widths
        ]
    if (wanted != "log" and not plain.point_masses) or wanted == "asinh":
        middle = float(np.median(inner))
        widths = (np.median(np.abs(inner - middle)) or inner.std()) * np.geomspace(0.5, 8, 5)
        options += [replace(plain, curve="asinh", origin=middle, width=w) for w in widths.tolist()]
    values = torch.from_numpy(inner)
    best = max(options, key=lambda option: _box_cox_likelihood(option, values), default=plain)
    heavy = np.mean(((inner - inner.mean()) / inner.std()) ** 4) > KURTOSIS
    gains = _box_cox_likelihood(best, values) > _box_cox_likelihood(plain, values) + GAIN
    return best if wanted or (heavy and gains) else plain


def _with_reach(
    transform: Transform, name: str, values: np.ndarray, inner: np.ndarray
) -> Transform:
    """Return the transform with the `reach` of its floor or its ceiling set.

    Samples of a point mass are slightly off it. The reach takes those in, and few other values.
    """
    limit, sign = getattr(transform, name), 1 if name == "floor" else -1
    if not (limit and limit.share and len(inner)):
        return transform
    end, others, every = (
        sign * transform.forward(torch.from_numpy(np.array(y)))
        for y in (limit.value, inner, values)
    )
    few = others.quantile(min(0.5, MOST_ATTRACTED * len(values) / len(inner)))
    reach = torch.maximum((end + others.min()) / 2, torch.minimum(end + REACH * every.std(), few))
    return replace(
        transform, **{name: replace(limit, reach=float(transform.inverse(sign * reach)))}
    )


def _choose_transform(values: np.ndarray, low: float, high: float, settings: Training) -> Transform:
    """Choose the transform of one channel, whose values range from `low` to `high`."""
    values = values[~np.isnan(values)].astype(np.float64)
    if low == high or not len(values):
        return Transform()
    if len(values) > MOST_USED:
        values = values[np.random.default_rng(0).integers(len(values), size=MOST_USED)]
    floor, ceiling = (
        _find_limit(values, low, "floor", settings),
        _find_limit(values, high, "ceiling", settings),
    )
    plain = Transform(bent=(low, high), floor=floor, ceiling=ceiling)
    inner = values[~np.isin(values, [mass.value for mass in plain.point_masses])]
    transform = _with_best_curve(plain, inner, settings)
    for name in "floor", "ceiling":
        transform = _with_reach(transform, name, values, inner)
    return transform


def choose_transforms(
    grids: np.ndarray, low: np.ndarray, high: np.ndarray, settings: Training
) -> list[Transform]:
    """Return a transform for each channel of `grids`, (N, C, ...), or [] if none needs one."""
    if grids.dtype.kind != "f":
        if asked := [n for n in settings.stated(*SETTINGS) if getattr(settings, n) != "none"]:
            raise InputError(f"`{asked[0]}` is for real numbers: for whole ones there is `clip`.")
        return []
    if len(low) > MOST_CHANNELS and not settings.stated(*SETTINGS):
        return []
    channels = zip(grids.swapaxes(0, 1), low.tolist(), high.tolist(), strict=True)
    transforms = [_choose_transform(*channel, settings) for channel in channels]
    return transforms if any(map(str, transforms)) else []
