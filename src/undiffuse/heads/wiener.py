"""A head for items with more values than its network has features."""

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head, clock
from undiffuse.core.level import Level, Prediction
from undiffuse.core.prior import Prior
from undiffuse.core.spectrum import Spectrum


class Wiener(Head):
    """A head that adds the network's correction to a Gaussian's exact estimate.

    Under `Preconditioned`, the noise must pass through the network to be taken away, which a
    network narrower than its input cannot do. Here Wiener's filter takes it away. For each
    coefficient c of U^T (x - alpha mean), whose variance under the Gaussian is v,

        R        = alpha^2 v + sigma^2,    filtered = alpha v c / R
        F        = U^T network(U filtered, clock(level)) / sqrt(1 + v)
        clean    = mean + U (filtered + sigma sqrt(v / R) F).

    These are EDM's c_skip and c_out (Karras et al. 2022, arXiv:2206.00364, eq. 7), with a
    sigma_data for each coefficient. A strong one gathers the outputs of many values, which
    sqrt(1 + v) takes back. This is the library's own construction.

    Args:
        network: A module called as `network(x, time)`, from (B, ...) and (B,) to (B, ...).
        span: The range of sigma / alpha that it knows.
        prior: The stand-in for the data at the top of `span`.
        gaussian: The Gaussian of the filter, for data of about unit variance.
    """

    def __init__(self, network: nn.Module, span: Span, prior: Prior, gaussian: Spectrum) -> None:
        super().__init__(network, span, prior)
        self.gaussian = gaussian

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Predict the pair for x: (B, ...). `aim` holds a flow map's `gap`, for the network."""
        gaussian, (alpha, sigma) = self.gaussian, level.like(x)
        sd = gaussian.variance.sqrt()
        root = torch.sqrt((alpha * sd) ** 2 + sigma**2)
        unit = gaussian.rotate(x - alpha * gaussian.mean) / root
        cos, sin = alpha * sd / root, sigma / root
        output = self.run(gaussian.unrotate(sd * cos * unit), clock(level), condition, **aim)
        output = gaussian.rotate(output) * (1 + gaussian.variance).rsqrt()
        clean = gaussian.mean + gaussian.unrotate(sd * (cos * unit + sin * output))
        return Prediction(clean, gaussian.unrotate(sin * unit - cos * output))
