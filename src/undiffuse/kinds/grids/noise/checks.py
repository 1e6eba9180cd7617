"""Checking a description of the noise against the data."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest

import numpy as np

from undiffuse.errors import InputError
from undiffuse.kinds.grids.noise.background import foreground
from undiffuse.kinds.grids.noise.description import has_gain
from undiffuse.kinds.grids.noise.fitting import NoiseFit, fit_noise
from undiffuse.kinds.grids.noise.model import Noise
from undiffuse.kinds.grids.noise.patches import FEWEST, patch_count, varying, white_spectrum

# All are hand-set.
NOTICEABLE = 0.1  # A difference of correlations that is worth a warning.
CLIPPED = 0.005  # A fraction of clipped values that is worth a warning.
ESTIMATED = 0.03  # The relative error of an estimated variance, at best.
ADVICE = 'Training with `noise_std="auto"` alone models that.'


class NoiseCheck:
    """A comparison of a description of the noise with the noise that the data shows.

    Args:
        grids: The noisy data.
        noise: The description to check.
        distinct: How many values a channel has, if the grids are crops that overlap.
    """

    def __init__(self, grids: np.ndarray, noise: Noise, distinct: int | None = None) -> None:
        grids = foreground(grids)
        self._grids, self._noise, self._distinct = grids, noise, distinct
        self._used = np.flatnonzero(varying(grids))
        self._channels = [grids[:, index] for index in self._used]

    @cached_property
    def _measured(self) -> NoiseFit | None:
        """The noise that the data shows, or None if there are too few patches to tell."""
        enough = patch_count(self._grids) >= FEWEST
        return fit_noise(self._channels, self._distinct) if enough else None

    def _ratios(self, found: NoiseFit) -> np.ndarray:
        """Return each channel's measured noise variance over the described one."""
        ratios = []
        for index, curve in zip(self._used, found.curves, strict=True):
            described = self._noise.variance(curve.brightness[:, None])[:, index]
            ratios.append(curve.ratio_to(described.clip(1e-6 * described.max() + 1e-150)))
        return np.array(ratios)

    def _missed_correlations(self, found: NoiseFit) -> list[float]:
        """Return how far the correlation of neighbours is from that described, on each axis."""
        both = found.correlation, self._noise.correlation
        firsts = ([sum(along[:1]) for along in lags or []] for lags in both)
        return [abs(shown - described) for shown, described in zip_longest(*firsts, fillvalue=0.0)]

    def _missed_gain(self, found: NoiseFit) -> bool:
        """Return whether the noise grows with brightness, though it is described as even."""
        return not self._noise.gain and any(map(has_gain, found.curves, self._channels))

    @cached_property
    def _clipped(self) -> float:
        """The fraction of values at either end of their range, less the two that must be."""
        values = self._grids[:, self._used]
        values = values[~np.isnan(values)]
        at_ends = values == values.max()
        if not self._noise.gain:  # With one, the least value may be a true count of no photons.
            at_ends |= values == values.min()
        return float(at_ends.mean() - 2 / values.size)

    def _bounds(self) -> np.ndarray:
        """Return each channel's least and most plausible variance, over the described: (2, C)."""
        noise, found = self._noise, self._measured
        if found and (noise.gain or noise.correlation or found.correlation):
            ratios = self._ratios(found)
            return np.stack([ratios, ratios / max(0.1, 1 - found.texture)])
        stabilised = noise.stabilise(self._grids, noisy=True).swapaxes(0, 1)[self._used]
        if not found:
            variances = np.nanvar(stabilised.reshape(len(stabilised), -1), 1)
            return np.stack([0 * variances, variances])
        spectra = map(white_spectrum, stabilised)
        bands = [[np.median(band) for band in np.array_split(each, 2)] for each in spectra]
        return np.sort(bands).T

    def variance_error(self, given: bool) -> float:
        """Estimate the relative error of the described variance.

        A variance that the user has `given` is believed, unless the data show less.
        """
        if not (found := self._measured):
            return 0.0
        if self._missed_gain(found) or self._noise.removed < 1:
            return 1.0
        ratios = self._ratios(found)
        # Texture explains an excess, up to a point.
        forgiven = min(0.15, ESTIMATED + 2 * found.texture) if given else 0.0
        excess = np.maximum(1 - ratios, ratios - 1 - forgiven).max()
        own = max(0.0, excess - ESTIMATED) if given else np.hypot(excess, ESTIMATED + found.texture)
        # A skewed or a coloured noise is described less exactly.
        shape = 0.03 * (bool(self._noise.gain) + bool(self._noise.correlation)) * (not given)
        return float(own + shape + 2 * sum(self._missed_correlations(found)) + self._clipped)

    def notices(self, given: Sequence[str] = ()) -> Iterator[str]:
        """Yield warnings if the data's noise is clipped, or differs from its description.

        `given` names the settings by which the user stated the noise. Noise that is stronger than
        the data allow raises an InputError if it was stated, and is a warning if it was estimated.
        """
        if not self._channels or self._grids[:, 0].size < 100:  # Too few values to judge.
            return
        least, most = self._bounds()
        # Where texture hides the noise, the estimate has allowed for what the fit would say.
        textured = self._noise.removed < 1
        if not textured and (found := self._measured):
            if self._missed_gain(found):
                yield f"The noise grows with brightness, but is taken to be even. {ADVICE}"
                return
            if max(self._missed_correlations(found), default=0) > NOTICEABLE:
                shown = Noise([], correlation=found.correlation).neighbours() or "none"
                yield (
                    "The noise looks correlated between neighbouring values otherwise than it is "
                    f"taken to be: the data show {shown}. {ADVICE}"
                )
        if least.min() > 2 and not textured:
            yield (
                f"Even the flattest patches vary {least.min() ** 0.5:.2g} times more than the "
                f"{'stated' if given else 'estimated'} noise. Unless that is texture, give a "
                f"larger `noise_std`{', or auto' if given else ''}."
            )
        if self._clipped > CLIPPED:
            yield (
                f"The noise looks clipped: {self._clipped:.1%} of the values lie at the ends of "
                "their range. There SURE is too optimistic, and estimates are pulled inwards."
            )
        # The bound should reach 1. Allow for its error, and for the variance that clipping removes.
        if most.min() < (0.25 if self._clipped > CLIPPED else 0.6) * self._noise.removed:
            yield self._too_strong(self._used[most.argmin()], most.min(), given)

    def _too_strong(self, channel: int, bound: float, given: Sequence[str]) -> str:
        """Return a notice that an estimate is too strong, or raise an InputError if stated."""
        stated = float(np.nanmedian(self._noise.std(self._grids)[:, channel]))
        shown = (
            f"channel {channel} shows noise of at most {stated * bound**0.5:.4g}, in the "
            "data's own units."
        )
        if not given:
            return f"The estimated noise, {stated:.4g}, may be too strong: {shown}"
        cause = f"`noise_std={stated:.4g}`"
        if "noise_gain" in given or self._noise.gain:
            cause = f"The noise of {stated:.4g} from " + " and ".join(f"`{n}`" for n in given)
        raise InputError(f"{cause} is more than the data can have: {shown}")
