"""The head for items with missing values, and the marginal denoiser of the values present."""

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Condition, Conditioning
from undiffuse.core.denoiser import Denoiser, Span
from undiffuse.core.heads import Head, clock
from undiffuse.core.level import Level, Prediction, per_item
from undiffuse.core.prior import Prior
from undiffuse.core.spectrum import Spectrum
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess

COPIES = 3  # The network takes and gives this many times the data's channels.


class IncompleteHead(Head):
    """EDM's preconditioning, where each value is known, noisy or hidden.

    The condition's `cells` are known, its `gaps` are hidden, and of the rest x holds a noisy copy.
    Wherever a value is known or hidden, x is not looked at. `LowRankGuess` makes a guess g from the
    known values, whose RMS error is sd. With R = alpha^2 sd^2 + sigma^2,

        F, H   = network((x - alpha g) / sqrt(R) where noisy, g, known - hidden)
        clean  = g + (alpha sd^2 / R) (x - alpha g) + (sigma sd / sqrt(R)) F    where noisy
        clean  = g + sd H                                                      where hidden

    So one network is the denoiser of any subset of the values, given any other, and at hidden
    values it gives the mean. Known cells are as in Tashiro et al. 2021, arXiv:2107.03502, and
    hidden ones as in Daras et al. 2023, arXiv:2305.19256.

    Args:
        network: A module called as `network(x, time)`, with three times the data's channels.
        span: The range of sigma / alpha that it knows.
        prior: The Gaussian that stands in for the data at the top of `span`.
        gaussian: The first guess, fitted to the data.
        void: Booleans in an item's shape, true where no item has a value. There, clean = g.
    """

    void: Tensor

    def __init__(
        self, network: nn.Module, span: Span, prior: Prior, gaussian: LowRankGuess, void: Tensor
    ) -> None:
        super().__init__(network, span, prior)
        self.gaussian = gaussian
        self.register_buffer("void", void, persistent=False)

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Predict the clean items and the noise for x, (B, ...). Sigma must be above 0."""
        given, (alpha, sigma) = Condition.read(condition), level.like(x)
        first_guess = self.gaussian
        hidden = (self.void | given.gaps.values if given.gaps else self.void).expand_as(x)
        known, sd = torch.zeros_like(hidden), first_guess.sd
        fit = guess = first_guess.mean.expand_as(x)
        if given.cells:
            known = given.cells.given & ~hidden
            fit, guess = first_guess(given.cells.values, known)
            sd = per_item(first_guess.left.where(known.flatten(1).any(1), sd), x)
        root = torch.sqrt((alpha * sd) ** 2 + sigma**2)
        unit = ((x - alpha * guess) / root).where(~(known | hidden), (guess - fit) / sd)
        anomaly, state = (guess - first_guess.mean) / first_guess.sd, known.to(x) - hidden.to(x)
        inputs = torch.cat([unit, anomaly, state], 1)
        output, unseen, _ = self.run(inputs, clock(level), condition, **aim).chunk(COPIES, 1)
        change = unseen.where(hidden, (alpha * sd * unit + sigma * output) / root)
        clean = guess + sd * change.where(~(known | self.void), 0)
        return Prediction.from_clean(clean, x, level)


class Marginal(Denoiser):
    """The denoiser of the values that are `present`, as a vector. The others are hidden.

    Its likelihood is the marginal likelihood of the values that are present.

    Args:
        inner: The denoiser of whole items.
        present: Booleans in an item's shape.
    """

    def __init__(self, inner: IncompleteHead, present: Tensor) -> None:
        prior = Spectrum()
        prior.mean, prior.variance = (
            inner.gaussian_prior.mean[present],
            inner.gaussian_prior.variance.mean(),
        )
        super().__init__(inner.span, prior)
        self.inner, self.present = inner, present

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the clean values and the noise for x, (B, values that are present)."""
        whole = x.new_zeros(len(x), *self.present.shape)
        whole[:, self.present] = x
        given = Condition.read(condition) | Condition.of(gaps=~self.present.expand_as(whole))
        return Prediction(*(part[:, self.present] for part in self.inner(whole, level, given)))
