"""A head for data that piles up at the ends of its range: black backgrounds, saturated pixels."""

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head, clock
from undiffuse.core.level import Level, Prediction, per_item, require
from undiffuse.core.prior import Prior

OUTPUTS = 3  # The network's channels for each of the data's: F, F_low and F_high.

# Both are hand-set. An untrained network gives each end prior odds of exp(-3), about 1 to 20, and
# the gain lets outputs of unit scale move those odds far.
ODDS_OFFSET = 3
ODDS_GAIN = 3


class Bounded(Head):
    """A head that takes each value to be the lowest, the highest, or something between.

    A smooth network learns a point mass slowly, and at low noise point masses decide the
    likelihood. So the two ends are cases of their own. For data of unit variance,

        evidence_end = log N(x; alpha end, sigma^2) - log N(x; 0, alpha^2 + sigma^2)
        p            = softmax(evidence_low + 3 F_low - 3, evidence_high + 3 F_high - 3, 0)
        clean        = p_low low + p_high high + p_between (EDM's estimate from F).

    The evidence is known, so the network's F_low and F_high give only the prior odds of each end.
    This is the library's own construction, on top of `Preconditioned`.

    Args:
        network: Maps (B, 3 C, ...) to the same, for items of C channels.
        span: The range of sigma / alpha that it knows.
        prior: The stand-in for the data at the top of `span`.
        low: The lowest value. It broadcasts against an item, and has as many axes.
        high: The highest value, in the shape of `low`.
    """

    ends: Tensor

    def __init__(
        self, network: nn.Module, span: Span, prior: Prior, low: Tensor, high: Tensor
    ) -> None:
        super().__init__(network, span, prior)
        self.register_buffer("ends", torch.stack([low, high])[:, None], persistent=False)

    def cases(
        self, x: Tensor, level: Level, condition: Conditioning, **aim: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the probability of each case (low, high, between), and the noise that it implies.

        Args:
            x: The noisy batch: (B, ...).
            level: Its level, with alpha > 0 and sigma > 0.
            condition: What is given.
            **aim: A flow map's `gap`, for the network.

        Returns:
            The log-probabilities and the noises, both (3, B, ...).
        """
        require((level.sigma > 0) & (level.alpha > 0), "A bounded head has no end points.")
        alpha, sigma = level.like(x)
        norm = per_item(level.norm, x)
        unit = x / norm
        end_noises = (x - alpha * self.ends) / sigma
        # The two clamps keep the exponentials clear of denormal numbers, which are slow.
        evidence = ((unit**2 - end_noises**2) / 2 + torch.log(norm / sigma)).clamp(min=-40)
        # For each end the network sees how likely it is, and x's offset from it while that is
        # within a few sigma. The width of that window is hand-set.
        offsets = end_noises * torch.exp(-(end_noises**2).clamp(max=80) / 4)
        end_features = evidence.sigmoid() + offsets * alpha / norm
        features = torch.cat([unit, *end_features], 1)
        output, *log_odds = self.run(features, clock(level), condition, **aim).chunk(OUTPUTS, 1)
        end_logits = evidence + ODDS_GAIN * torch.stack(log_odds) - ODDS_OFFSET
        logits = torch.cat([end_logits, torch.zeros_like(x)[None]])
        between_noise = (sigma * unit - alpha * output) / norm
        return logits.log_softmax(0), torch.cat([end_noises, between_noise[None]])

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Predict the pair for x, (B, ...), as its mean over the three cases."""
        log_shares, noises = self.cases(x, level, condition, **aim)
        alpha, sigma = level.like(x)
        noise = (log_shares.exp() * noises).sum(0)
        return Prediction((x - sigma * noise) / alpha, noise)
