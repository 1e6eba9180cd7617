"""Building a `Noise` from the user's settings, with whatever they leave open estimated."""

from dataclasses import replace

import numpy as np

from undiffuse.errors import InputError
from undiffuse.kinds.grids.noise.background import foreground
from undiffuse.kinds.grids.noise.ceiling import capped, ceilings
from undiffuse.kinds.grids.noise.fitting import Lags, VarianceCurve, fit_noise
from undiffuse.kinds.grids.noise.model import Noise
from undiffuse.kinds.grids.noise.patches import FEWEST, patch_count, varying, white_variance
from undiffuse.settings import PerChannel

# A correlated noise whose ceiling is below this fraction of it counts as texture. Hand-set.
LOWEST_CEILING = 0.55


def _per_channel(asked: PerChannel, channels: int, flag: str) -> np.ndarray:
    """Parse a setting of one number, or one for each channel, to (channels,)."""
    try:
        values = np.array(asked.split(",") if isinstance(asked, str) else asked, float).flatten()
    except (ValueError, TypeError):
        values = np.array([])
    if len(values) not in (1, channels) or not ((values >= 0) & (values <= 1e30)).all():
        raise InputError(
            f"{flag} must be auto, a number of 0 or more, up to 1e30, or one for each of the "
            f"{channels} channel(s), not {asked}."
        )
    return np.broadcast_to(values, channels)


def _for_all_channels(values: np.ndarray, used: np.ndarray) -> list[float]:
    """Extend the `values` of the `used` channels to all channels, giving the others their mean."""
    extended = np.full(len(used), values.mean())
    extended[used] = values
    return extended.tolist()


def is_stated(value: PerChannel) -> bool:
    """Return whether a noise setting holds the user's own numbers, and is not None or "auto"."""
    return value is not None and not (isinstance(value, str) and value == "auto")


def _fit_line(
    curve: VarianceCurve, channel: np.ndarray, gain: float | None = None
) -> tuple[float, float]:
    """Fit variance = gain y + floor, and return the gain, unless it is given, and the floor.

    The floor is raised if need be, so that `Noise.stabilise` keeps all but a few of the darkest.
    A least value that stands more than two photons below the rest is padding, and does not count.
    """
    gain, floor, _ = curve.line(gain)
    channel = channel[~np.isnan(channel)]
    others = channel[channel > (least := channel.min())]
    if others.size and np.quantile(others, 0.002) > least + 2 * gain and gain * least + floor < 0:
        channel = others
    darkest = float(np.quantile(channel, 0.002))
    return gain, max(floor, -gain * darkest - 3 / 8 * gain**2)


def _fit_stated_gain(curve: VarianceCurve, channel: np.ndarray, gain: float) -> tuple[float, float]:
    """Fit as `_fit_line` does, when the user says that there is a gain. A `gain` of 0 is fitted."""
    rise = (gain or curve.line()[0]) * np.ptp(curve.brightness)
    if not rise > 0.1 * curve.variance.mean():
        raise InputError("The noise does not grow with brightness: leave `noise_gain` out.")
    return _fit_line(curve, channel, gain or None)


def has_gain(curve: VarianceCurve, channel: np.ndarray) -> bool:
    """Return whether the noise grows with brightness, and is not just clipped at the dark end.

    Many values at the least one are counts of no photons only if the variance vanishes there.
    """
    gain, floor, _ = curve.line()
    channel = channel[~np.isnan(channel)]
    least = float(channel.min())
    piled_up = (channel == least).mean() > 0.005
    left = (gain * least + floor) / (gain * curve.brightness[-1] + floor + 1e-300)
    return curve.grows and not (piled_up and left > 0.2)


def _describe_uncapped(grids: np.ndarray, std: PerChannel, gain: PerChannel, dark: float) -> Noise:
    """Do the work of `describe`, for grids whose background is NaN, and with no ceiling."""
    channel_count = grids.shape[1]
    estimate_std, estimate_gain = not is_stated(std), gain is not None and not is_stated(gain)
    estimating = estimate_std or estimate_gain
    used = varying(grids)
    if estimating and patch_count(grids) < FEWEST:
        wanted = [name for name, asked in (("std", estimate_std), ("gain", estimate_gain)) if asked]
        names = " and ".join(f"`noise_{name}`" for name in wanted)
        besides = ", without their constant areas," * bool(np.isnan(grids).any())
        raise InputError(
            f"These items{besides} are too small to estimate noise from: give {names}."
        )
    if not patch_count(grids):
        used[:] = True
    channels = [grids[:, index] for index in np.flatnonzero(used)]

    gains = np.zeros(len(channels))
    if gain is not None and not estimate_gain:
        gains = _per_channel(gain, channel_count, "`noise_gain`")[used]
    if gain is not None and estimating:
        curves = fit_noise(channels).curves
        gains, floors = np.array(list(map(_fit_stated_gain, curves, channels, gains))).T
    elif estimate_std:
        floors = np.array([white_variance(channel) for channel in channels])
    if not estimate_std:
        floors = _per_channel(std, channel_count, "`noise_std`")[used] ** 2 - gains * dark

    if gain is None:
        if estimate_std and not (floors > 0).all():
            raise InputError("No noise was found in a channel: if it has some, give `noise_std`.")
        if not (floors > 0).all():
            raise InputError(f"`noise_std={std}` comes to 0, and must be above it in each channel.")
        return Noise(_for_all_channels(floors, used))
    if not (gains > 0).all():
        raise InputError("`noise_gain` must be above 0: for even noise, leave it out.")
    return Noise(_for_all_channels(floors, used), _for_all_channels(gains, used))


def describe(
    grids: np.ndarray, std: PerChannel, gain: PerChannel = None, dark: float = 0.0
) -> Noise:
    """Describe the noise in `grids`, from a `std` and a `gain` that are each stated or "auto".

    A `std` of None is estimated too, and a `gain` of None means Gaussian noise. A stated `std` is
    that at the value `dark`: floor = std^2 - gain * dark.
    """
    noise = _describe_uncapped(grids := foreground(grids), std, gain, dark)
    return noise if is_stated(std) or is_stated(gain) else capped(grids, noise)


def describe_correlated(grids: np.ndarray, std: PerChannel, correlation: Lags) -> Noise:
    """Describe Gaussian noise whose `correlation` is known. `std` is stated or "auto"."""
    grids = foreground(grids)
    noise = replace(_describe_uncapped(grids, std, None, 0.0), correlation=correlation)
    if is_stated(std):
        return noise
    used = varying(grids)
    found = fit_noise([grids[:, index] for index in np.flatnonzero(used)], known=correlation)
    floors = np.array([curve.line(0.0)[1] for curve in found.curves])
    return capped(grids, replace(noise, floor=_for_all_channels(floors, used)))


def _fit_gain_or_correlation(grids: np.ndarray, distinct: int | None) -> Noise | None:
    """Fit a noise with a gain or a correlation, if the grids show either."""
    used = varying(grids)
    channels = [grids[:, index] for index in np.flatnonzero(used)]
    found = fit_noise(channels, distinct)
    pairs = list(zip(found.curves, channels, strict=True))
    if any(has_gain(*pair) for pair in pairs):
        # A channel whose own noise is even gets a gain too small to matter.
        ranges = [float(np.nanmax(channel)) - float(np.nanmin(channel)) for channel in channels]
        least = 0.01 * np.array([own.line(0.0)[1] for own in found.curves]) / ranges
        fits = [
            _fit_line(*pair, None if pair[0].line()[0] > gain else gain)
            for pair, gain in zip(pairs, least, strict=True)
        ]
        gains, floors = np.array(fits).T
        if (gains > 0).all():
            floor, gain = _for_all_channels(floors, used), _for_all_channels(gains, used)
            return Noise(floor, gain, found.correlation)
    floors = np.array([curve.line(0.0)[1] for curve in found.curves])
    if found.correlation and (floors > 0).all():
        return Noise(_for_all_channels(floors, used), None, found.correlation)
    return None


def discover(grids: np.ndarray, distinct: int | None = None) -> Noise:
    """Estimate the noise in `grids`, with a gain and a correlation if they show any.

    Each channel has `distinct` values, if the grids are crops that overlap.
    """
    grids = foreground(grids)
    noise = _fit_gain_or_correlation(grids, distinct) if patch_count(grids) >= FEWEST else None
    if noise and noise.correlation and ceilings(grids, noise, distinct).mean() < LOWEST_CEILING:
        noise = None
    return capped(grids, noise or _describe_uncapped(grids, "auto", None, 0.0), distinct)
