"""The description of noise: its variance at each brightness, and its spatial correlation."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Noise:
    """Noise of variance gain * y + floor at the clean value y. The lists run over channels.

    Without a gain it is Gaussian. With one it is Poisson-Gaussian, and the generalised Anscombe
    transform makes its variance constant (Mäkitalo and Foi, doi:10.1109/TIP.2012.2202675).

    `correlation` holds for each spatial axis the correlations at lags 1, 2 and so on. Any two
    values' correlation is the product over the axes. Without it they are independent.

    `removed` is the fraction of the variance that denoising takes out. It is under 1 if some of an
    estimate may be texture.
    """

    floor: list[float]
    gain: list[float] | None = None
    correlation: list[list[float]] | None = None
    removed: float = 1.0

    def __str__(self) -> str:
        text = "deviation " + ", ".join(f"{abs(floor) ** 0.5:.4g}" for floor in self.floor)
        if self.gain:
            pairs = zip(self.gain, self.floor, strict=True)
            text = "variance " + ", ".join(f"{gain:.4g} y {floor:+.4g}" for gain, floor in pairs)
        if self.correlation:
            text += f" and correlation {self.neighbours()}"
        if self.removed < 1:
            text += f" at most. It is hard to tell from texture, so {self.removed:.0%} is removed"
        return text

    def neighbours(self) -> str:
        """Describe the correlation of adjacent values along each axis, in words."""
        firsts = [f"{lags[0] if lags else 0:.2g}" for lags in self.correlation or []]
        names = ["between planes", "down columns", "along rows"][-len(firsts) :]
        return ", ".join(map(" ".join, zip(firsts, names, strict=False)))

    def _columns(self, grids: np.ndarray | Tensor) -> np.ndarray:
        """Stack the floor and the gain, each shaped to broadcast: (2, C, 1, ...)."""
        gain = self.gain or [0.0] * len(self.floor)
        spatial = [1] * (grids.ndim - 2)
        return np.reshape([self.floor, gain], (2, -1, *spatial))

    def with_pedestal(self, photons: float) -> "Noise":
        """Return the noise that results if `photons` are added and their mean is subtracted."""
        if not (photons and self.gain):
            return self
        pairs = zip(self.floor, self.gain, strict=True)
        return replace(self, floor=[floor + photons * gain**2 for floor, gain in pairs])

    def variance(self, grids: np.ndarray) -> np.ndarray:
        """Return the variance at each value y: gain y + floor, and at least 0.

        For a noisy y, this is an unbiased estimate of the variance at the clean value.
        """
        floor, gain = self._columns(grids)
        return np.maximum(gain * grids + floor, 0)

    def std(self, grids: np.ndarray) -> np.ndarray:
        """Return the standard deviation at each value y: sqrt(gain y + floor + gain^2 / 8).

        The last term makes this 1 / slope of `stabilise` for clean values, and keeps it above 0.
        """
        return np.sqrt(self.variance(grids) + self._columns(grids)[1] ** 2 / 8)

    def stabilise(self, grids: np.ndarray, noisy: bool) -> np.ndarray:
        """Transform values y to z, whose noise has standard deviation 1.

            z = y / sqrt(floor)                                without a gain
            z = 2 / gain * sqrt(gain y + floor + c gain^2)     with one

        c is 3/8 for noisy values. For clean ones it is 1/8, which maps each to about the mean z
        of its noisy versions.
        """
        floor, gain = self._columns(grids)
        if not self.gain:
            return grids / np.sqrt(floor)
        offset = gain**2 * (3 if noisy else 1) / 8
        return 2 / gain * np.sqrt(np.maximum(gain * grids + floor + offset, 0))

    def unstabilise(self, grids: Tensor) -> Tensor:
        """Invert `stabilise` for clean values. With a gain, y = gain (z^2/4 - 1/8) - floor/gain."""
        floor, gain = grids.new_tensor(self._columns(grids))
        if not self.gain:
            return grids * floor.sqrt()
        return gain * (grids.clamp(min=0) ** 2 / 4 - 1 / 8) - floor / gain
