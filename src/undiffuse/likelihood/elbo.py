"""The evidence lower bound of a diffusion model."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from undiffuse.core import Denoiser
from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import evaluating
from undiffuse.core.draws import Randomness, as_draws
from undiffuse.core.flowmap import require_score
from undiffuse.core.precision import at_least_float32
from undiffuse.errors import InputError
from undiffuse.likelihood.decoder import Bins, log_reconstruction
from undiffuse.likelihood.terms import Continuum, Steps
from undiffuse.runtime.devices import widened, without_tf32


class Bound(NamedTuple):
    """The three costs of the ELBO, in nats.

    Attributes:
        prior: The KL from the item at the top level to the prior, (B,).
        diffusion: The sum of the reverse steps' KLs, (B,).
        reconstruction: The cost of the item, given x at the bottom level, (B,).
        std_error: The standard error of their sum, (B,).
    """

    prior: Tensor
    diffusion: Tensor
    reconstruction: Tensor
    std_error: Tensor

    @property
    def log_density(self) -> Tensor:
        """The lower bound on the log-density, or with bins on the log-probability of the bin."""
        return -(self.prior + self.diffusion + self.reconstruction)


def stratified_mean(values: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Average one draw from each of n strata, and estimate the variance of that mean.

        variance = mean of (value_(i+1) - value_i)^2 / (2 n)

    This is the successive-difference estimator. It errs upwards where the strata's means differ.

    Args:
        values: The draws of two or more strata, in order, each (B,).

    Returns:
        The mean, (B,), in float64, and so on the CPU if the device lacks that type.
        Its variance, (B,).
    """
    stack = widened(torch.stack(values))
    return stack.mean(0), stack.diff(dim=0).square().mean(0) / (2 * len(values))


@torch.no_grad()
@without_tf32()
def elbo(
    denoiser: Denoiser,
    clean: Tensor,
    condition: Conditioning = None,
    *,
    terms: Steps | Continuum | None = None,
    strata: int = 64,
    generator: Randomness = None,
    bins: Bins | None = None,
) -> Bound:
    """Estimate the evidence lower bound of each item, without bias.

        -log p(clean) <= KL(q(x_top | clean) || prior)      prior
                         + the KL of each reverse step      diffusion
                         - E log p(clean | x_bottom)        reconstruction

    Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 5. The denoiser runs in evaluation mode.

    Args:
        denoiser: The model.
        clean: The items, (B, ...).
        condition: What the denoiser is told about each item.
        terms: The levels that the diffusion term sums over. By default, the `Continuum` of the
            denoiser's span.
        strata: How many equally likely ranges to draw one level from. Each costs one call.
        generator: The source of levels and noise. By default, PyTorch's global one.
        bins: The bins of integer data, or None for a density.

    Returns:
        The three costs and the standard error of their sum, each (B,). They are float64, and so on
        the CPU if the device lacks that type.
    """
    if strata < 2:
        raise InputError(f"The ELBO's standard error needs at least 2 strata, not {strata}.")
    require_score(denoiser)
    terms = terms or Continuum(denoiser.finite_span, denoiser.gaussian_prior)
    clean, draws = at_least_float32(clean), as_draws(generator, clean)
    exact, errors, decodings = widened(clean), [], []
    with evaluating(denoiser):
        for stratum in range(strata):
            quantile = (stratum + widened(draws.uniform()).to(exact)) / strata
            (level, weight), noise = terms.draw(quantile), draws.normal(clean)
            predicted = denoiser(level.mix(clean, noise), level, condition).noise
            errors.append(weight * widened((predicted - noise).square().flatten(1).sum(1)))
        # Two draws are the fewest that give a variance. One for 16 strata is hand-set.
        for _ in range(max(2, math.ceil(strata / 16))):
            x, variance = terms.bottom.mix(clean, draws.normal(clean)), terms.decoder_variance
            decodings.append(
                -log_reconstruction(denoiser, clean, x, terms.bottom, condition, variance, bins)
            )
    diffusion, diffusion_variance = stratified_mean(errors)
    reconstruction, reconstruction_variance = stratified_mean(decodings)
    return Bound(
        denoiser.gaussian_prior.divergence_from(exact, terms.top),
        diffusion + clean[0].numel() * terms.constant,
        reconstruction,
        (diffusion_variance + reconstruction_variance).sqrt(),
    )
