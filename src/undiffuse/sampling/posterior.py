"""Denoisers of the items that could have given a measurement."""

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import outside_inference
from undiffuse.core.denoiser import require_denoiser
from undiffuse.sampling.measurement import ITERATIONS, Measurement
from undiffuse.sampling.multistep import Multistep
from undiffuse.sampling.operators import Operator


class Posterior(Denoiser):
    """The denoiser of the items that could have given a measurement, for any solver to sample.

    Given x, the clean item is taken to be Gaussian, with Tweedie's mean m and covariance V. Given
    also y = A clean + std z, its mean is

        m + V A^T (A V A^T + std^2 I)^-1 (y - A m).

    That is exact for Gaussian data and a linear A, but for a small ridge that is added to V. Boys
    et al. 2023, arXiv:2310.06721. Any other A is linearised: see `Measurement`, with which
    `Steered` also corrects the error of these approximations.

    Args:
        inner: The denoiser of the data.
        operator: The differentiable function A, of a batch (B, ...).
        observed: The measurement y, in the shape of the operator's output.
        std: The standard deviation of its noise, which broadcasts against y.
        iterations: Steps of the linear solve, each one backward pass.

    Attributes:
        measurement: The `Measurement` that these arguments describe.
    """

    def __init__(
        self,
        inner: Denoiser,
        operator: Operator,
        observed: Tensor,
        std: Tensor | float = 0.0,
        iterations: int = ITERATIONS,
    ) -> None:
        super().__init__(require_denoiser(inner).span, inner.prior)
        self.inner, self.tied_to_batch = inner, True
        self.measurement = Measurement(operator, observed, std, iterations=iterations)

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair given x (B, ...) and the measurement."""
        if torch.is_inference_mode_enabled():  # As in Lightning's validation. V needs autograd.
            with torch.inference_mode(False), torch.no_grad():
                x, alpha, sigma = outside_inference((x, level.alpha, level.sigma))
                return self.forward(x, Level(alpha, sigma), outside_inference(condition))
        guess = self.measurement.look_ahead(self.inner, x, level, condition, weigh=False)
        return Prediction.from_clean(guess.guided, x, level)


def posterior_solver(steps: int) -> Multistep:
    """Choose the solver for a `Posterior`: `Multistep` of order 2, with eta = max(1, steps / 20).

    The Gaussian is worst at high levels, where it misjudges the weights of modes. Fresh noise lets
    a sample change its mode lower down, but amplifies the network's error, and takes steps to
    remove. The 20 is a hand-set balance between those.

    Args:
        steps: How many steps the solve will take.
    """
    return Multistep(2, eta=max(1.0, steps / 20))


class ReplacementInpainting(Denoiser):
    """Inpainting by replacement: the clean estimate is the data wherever that is known.

        clean = y where known, and else inner's clean

    Under DDIM, a known value then stays alpha y + sigma noise, for the noise that it started with.
    The rest learns of it only through the next call. Song et al. 2021, arXiv:2011.13456, appendix
    I.2. It is coarser than `Posterior`, and needs no backward pass.

    Args:
        inner: The denoiser of whole items.
        y: The items: (B, ...).
        known: Booleans that broadcast against them.
    """

    def __init__(self, inner: Denoiser, y: Tensor, known: Tensor) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.y, self.known = inner, y, known
        self.tied_to_batch = True

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for x: (B, ...). It needs sigma > 0."""
        clean = self.y.where(self.known, self.inner(x, level, condition).clean)
        return Prediction.from_clean(clean, x, level)
