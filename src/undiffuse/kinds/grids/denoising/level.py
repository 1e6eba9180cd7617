"""Converting the noise in the user's data to one of the model's noise levels."""

from typing import NamedTuple

import numpy as np

from undiffuse.core.denoiser import Span
from undiffuse.errors import InputError
from undiffuse.kinds.grids.noise import Noise


class FoundNoise(NamedTuple):
    """The noise in the items to denoise, and its size in the model's encoded units.

    Attributes:
        noise: The description of the noise, in the data's units.
        deviations: The standard deviation of the noise in each channel.
        units: The size of one encoded unit in each channel, on the scale of `deviations`.
        memorised: The fraction of this noise's variance that the model may have learned in
            training. SURE falls short of the true error by that much.
        inflation: The noise variance that the network was trained at, over that of the items.
    """

    noise: Noise
    deviations: np.ndarray
    units: np.ndarray
    memorised: float = 0.0
    inflation: float = 1.0

    def nearest_level(self, span: Span, stated: bool) -> tuple[float, list[str]]:
        """Return the sigma / alpha within `span` that is nearest to the noise, and any notices.

        If the noise lies outside `span` or differs between the channels, that is an InputError
        when the user `stated` it, and a notice when it was estimated.
        """
        (low, high), ratios = span, self.deviations / self.units
        ratio, doubts = min(high, max(low, float(ratios.mean()))), []
        if ratios.max() > 1.15 * ratios.min():
            scales = ", ".join(f"{unit:.3g}" for unit in self.units)
            doubts.append(
                f"This model needs noise in the same proportion to each channel's scale "
                f"({scales}): train one with this `noise_std`."
            )
        if not 0.9 * low <= ratios.mean() <= high:
            deviation = f"{self.deviations[0]:.4g}"
            subject = f"`noise_std={deviation}`" if stated else f"The estimated noise, {deviation},"
            doubts.append(
                f"{subject} is outside what this model knows: "
                f"{low * self.units[0]:.4g} to {high * self.units[0]:.4g}."
            )
        if doubts and stated:
            raise InputError(doubts[0])
        used = ratio * self.units[0]
        return ratio, [f"{doubt} It denoises as for noise of {used:.4g}." for doubt in doubts]
