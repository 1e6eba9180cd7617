"""p(clean | x) at the lowest level: the ELBO's reconstruction term."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr

from undiffuse.core import Denoiser, Level
from undiffuse.core.condition import Conditioning
from undiffuse.heads.bounded import Bounded
from undiffuse.runtime.devices import widened


class Bins(NamedTuple):
    """The bins of integer data. Each field broadcasts against an item.

    Attributes:
        width: The width of a bin.
        first: The centre of the lowest bin, which reaches down to minus infinity.
        last: The centre of the highest bin, which reaches up to infinity.
    """

    width: Tensor
    first: Tensor
    last: Tensor


def log_gaussian(clean: Tensor, mean: Tensor, std: Tensor, bins: Bins | None) -> Tensor:
    """Give a Gaussian's log-density at each value, or the log of its mass on the value's bin.

        mass = cdf((clean + width / 2 - mean) / std) - cdf((clean - width / 2 - mean) / std)

    Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 13.

    Args:
        clean: The values, (B, ...).
        mean: The Gaussian's mean, (B, ...).
        std: Its standard deviation, which broadcasts against them.
        bins: The bins of integer data, or None for a density.

    Returns:
        The logarithm for each value, (B, ...).
    """
    z = (clean - mean) / std
    if bins is None:
        return -(z**2 + math.log(2 * math.pi)) / 2 - std.log()
    width, first, last = (field.to(clean) for field in bins)
    below = (z - width / (2 * std)).masked_fill(clean < first + width / 2, -math.inf)
    above = (z + width / (2 * std)).masked_fill(clean > last - width / 2, math.inf)
    # Mirror into the left tail, where the logarithm keeps its precision.
    near, far = log_ndtr(above.where(z < 0, -below)), log_ndtr(below.where(z < 0, -above))
    return near + torch.log(-torch.expm1(far - near))


def log_reconstruction(
    denoiser: Denoiser,
    clean: Tensor,
    x: Tensor,
    level: Level,
    condition: Conditioning,
    variance: float,
    bins: Bins | None,
) -> Tensor:
    """Give log p(clean | x), by a Gaussian around the denoiser's estimate.

    Ho, Jain and Abbeel 2020, arXiv:2006.11239, section 3.3. For a `Bounded` head on integer data,
    this library mixes that Gaussian with the head's point masses at the two ends of the range.

    Args:
        denoiser: The model.
        clean: The items, (B, ...).
        x: The items noised to `level`, (B, ...).
        level: The lowest level of the bound.
        condition: What the denoiser is told about each item.
        variance: The Gaussian's variance.
        bins: The bins of integer data, or None for a density.

    Returns:
        The logarithm for each item, (B,), in float64.
    """
    exact = widened(clean)
    std = exact.new_tensor(variance).sqrt()
    if not isinstance(denoiser, Bounded) or bins is None:
        mean = denoiser(x, level, condition).clean
        return log_gaussian(exact, widened(mean), std, bins).flatten(1).sum(1)
    (log_shares, noises), width = denoiser.cases(x, level, condition), bins.width.to(clean)
    mean = x / level.alpha - level.ratio * noises[2]
    # Rounding to a bin adds a uniform variance, width^2 / 12. The floor is set by hand: any
    # positive variance gives a valid bound.
    std = (std**2 - width.to(std.device) ** 2 / 12).clamp(min=variance / 4).sqrt()
    at_ends = widened((clean - denoiser.ends).abs() < width / 2).log()
    between = log_gaussian(exact, widened(mean), std, bins)
    cases = widened(log_shares) + torch.cat([at_ends, between[None]])
    return cases.logsumexp(0).flatten(1).sum(1)
