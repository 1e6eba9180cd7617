"""Training for likelihood: the ELBO's diffusion term, at importance-sampled levels."""

from torch import Tensor

from undiffuse.core import Denoiser, Draws
from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import require_denoiser
from undiffuse.likelihood import Continuum
from undiffuse.objectives.base import Objective


class Elbo(Objective):
    """The diffusion term of the negative ELBO in continuous time, in nats a dimension.

        loss = integral of E|predicted noise - noise|^2 / D over log(sigma / alpha)

    Kingma, Salimans, Poole and Ho 2021, arXiv:2107.00630, in whose terms log(sigma / alpha) is
    -log(SNR) / 2. Each item estimates the integral at one importance-sampled level. The prior and
    reconstruction terms hardly depend on the network, and are left out.

    Args:
        denoiser: The denoiser to train. Its span is the range of the integral, and its prior shapes
            the distribution of levels.
    """

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser
        self.terms = Continuum(require_denoiser(denoiser).finite_span, denoiser.gaussian_prior)

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        level, weight = self.terms.draw(draws.stratified().to(clean))
        noise = draws.normal(clean)
        predicted = self.denoiser(level.mix(clean, noise), level, condition).noise
        return weight * (predicted - noise).square().flatten(1).mean(1)
