"""The head for rows of numbers and one-hot categories, all under the same Gaussian noise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Condition, Conditioning
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head, clock
from undiffuse.core.level import Level, Prediction, per_item, require
from undiffuse.core.prior import Prior
from undiffuse.distillation.clusters import Clusters
from undiffuse.kinds.table.layout import RowLayout

# The height of a one-hot slice, beside numbers of unit variance. It is heuristic. The higher it is,
# the higher the noise level at which sampling decides the categories.
HOT = 2.0

# These are added to the shares that the network's features divide by, so that a rare category's
# features stay near unit scale. Both are heuristic.
SURPRISE_FLOOR = 0.05
EVIDENCE_FLOOR = 3e-3


def _frequencies(layout: RowLayout) -> Tensor:
    """Return the frequencies of a number's Fourier features: 8 from 1 to 40, or 3 if wide.

    They are heuristic. Higher ones resolve sharper edges, and each adds two inputs per number.
    """
    return torch.logspace(0, 1.6, 8)[:: 1 if layout.numbers <= 32 else 3]


def feature_count(layout: RowLayout) -> int:
    """Return the number of input features of the network behind a `OneHotHead`."""
    return 2 * layout.size + len(layout.slices) + 2 * layout.numbers * len(_frequencies(layout))


class OneHotHead(Head):
    """A head for a table's rows: standard normal numbers, and then one-hot slices times HOT.

    Numbers get EDM's estimate, as in `Preconditioned`. For a slice, with the network's output F,

        p(k | x) = softmax(log share_k + alpha HOT x_k / sigma^2 + F_k),    clean = HOT p.

    The first two terms are exact for independent columns, so the network learns only what columns
    say of one another. It sees each column's posterior under independence: for a category those
    probabilities and their logarithms, and for a number the mean of its Fourier features, which
    resolve sharp edges. The known `cells` of a condition are seen, and given back, clean.

    A category's estimate as a mean under a softmax, trained by cross-entropy, is as in Dieleman et
    al. 2022, arXiv:2211.15089. The exact terms and the features are this library's own.

    Args:
        network: Maps `(B, feature_count(layout))` to (B, D).
        span: The range of sigma / alpha that the network is trained on.
        prior: The Gaussian that stands in for the data at the top of `span`.
        layout: The row's numbers and slices.
        shares: For each slice, the share of each of its categories in the data.

    Attributes:
        owner: The slice of each of the K categories: (K,).
        members: The same as a one-hot matrix, for S slices: (K, S).
        tilt: A bias on the logits when the condition has no cells: (K,). It is 0 except in models
            of format 1. Later models keep this correction in the network's last bias.
    """

    shares: Tensor
    owner: Tensor
    members: Tensor
    frequencies: Tensor
    tilt: Tensor

    def __init__(
        self, network: nn.Module, span: Span, prior: Prior, layout: RowLayout, shares: Sequence
    ) -> None:
        super().__init__(network, span, prior)
        self.layout = layout
        count = len(layout.slices)
        owner = torch.arange(count).repeat_interleave(torch.tensor(layout.slices, dtype=torch.long))
        positive = [share + 1e-12 for column in shares for share in column]  # For the logarithm.
        constants = {
            "shares": torch.tensor(positive).float(),
            "owner": owner,
            "members": (owner[:, None] == torch.arange(count)).float(),
            "frequencies": _frequencies(layout),
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)
        self.register_buffer("tilt", torch.zeros(len(owner)))

    def _softmax(self, logits: Tensor) -> Tensor:
        """Take the softmax within each slice. The floor avoids denormal numbers."""
        tops = logits.new_zeros(len(logits), self.members.shape[1]).scatter_reduce(
            1, self.owner.expand_as(logits), logits.detach(), "amax", include_self=False
        )
        odds = (logits - tops @ self.members.T).clamp(min=-30).exp()
        return odds / (odds @ self.members @ self.members.T)

    def _posterior(
        self, x: Tensor, level: Level, condition: Conditioning, alone: bool, **aim: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the numbers' estimate and the categories' probabilities.

        If `alone` is true, the columns are taken as independent and the network is not called.
        """
        require(level.sigma > 0, "A head with categories has no prediction at sigma = 0.")
        n = self.layout.numbers
        alpha, sigma = level.like(x)
        norm = per_item(level.norm, x)

        # Each column by itself: N(mean, spread^2) for a number, and `marginal` for a category.
        logits = self.shares.log() + (alpha * HOT / sigma**2) * x[:, n:]
        unit = x[:, :n] / norm
        spread = sigma / norm * torch.ones_like(x[:, :n])
        mean = alpha / norm * unit
        marginal = self._softmax(logits)
        known = torch.zeros_like(x)
        cells = Condition.read(condition).cells
        if cells is not None:
            given, clean = cells.given, cells.values
            unit = clean[:, :n].where(given[:, :n], unit)
            mean = clean[:, :n].where(given[:, :n], mean)
            spread = spread * ~given[:, :n]
            known = given.to(x)
            marginal = (clean[:, n:] / HOT).where(given[:, n:], marginal)
        if alone:
            return mean, marginal

        # E[sin(w clean)] = exp(-(w spread)^2 / 2) sin(w mean), and likewise for the cosine.
        phase = mean[..., None] * self.frequencies
        blur = spread[..., None] * self.frequencies
        strength = (-blur.square().clamp(max=40) / 2).exp()  # The clamp avoids denormal numbers.
        waves = (strength * phase.sin()).flatten(1), (strength * phase.cos()).flatten(1)
        surprise = (marginal - self.shares) * (self.shares + SURPRISE_FLOOR).rsqrt()
        # A log-likelihood ratio, which adds up across columns.
        evidence = ((marginal + EVIDENCE_FLOOR) / (self.shares + EVIDENCE_FLOOR)).log() / 2
        known_slices = (known[:, n:] @ self.members).sign()
        features = torch.cat([unit, *waves, surprise, evidence, known[:, :n], known_slices], 1)

        output = self.run(features, clock(level), condition, **aim)
        probabilities = self._softmax(logits + output[:, n:] + self.tilt * (cells is None))
        if cells is not None:
            probabilities = marginal.where(known[:, n:] > 0, probabilities)
        return mean + spread * output[:, :n], probabilities

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Return the prediction for noisy rows x, (B, D). It needs sigma > 0."""
        numbers, probabilities = self._posterior(x, level, condition, False, **aim)
        return Prediction.from_clean(torch.cat([numbers, HOT * probabilities], 1), x, level)

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Draw the start. A clustered prior picks a cluster for the known cells by naive Bayes.

        Within a cluster, a category's probability is its centre's value over HOT, and a number is
        normal around its centre, with the variance that the centres leave unexplained.
        """
        cells, prior = Condition.read(condition).cells, self.prior
        if cells is None or not isinstance(prior, Clusters):
            return super().start(noise, level, condition)
        n, given = self.layout.numbers, cells.given.to(noise)
        values, means = cells.values * given, prior.centres[:, :n]
        variance = (1 - prior.shares @ means**2).clamp(min=0.05)
        of_numbers = (values[:, :n] / variance) @ means.T - given[:, :n] @ (
            means**2 / variance
        ).T / 2
        of_categories = values[:, n:] / HOT @ (prior.centres[:, n:] / HOT).clamp(min=1e-3).log().T
        return prior.colour(noise, level, of_numbers + of_categories)

    def independent(self, x: Tensor, level: Level) -> Prediction:
        """Return the exact prediction for x, (B, D), for independent columns, with no network."""
        numbers, probabilities = self._posterior(x, level, None, True)
        return Prediction.from_clean(torch.cat([numbers, HOT * probabilities], 1), x, level)

    def loss(self, clean: Tensor, x: Tensor, level: Level, condition: Conditioning) -> Tensor:
        """Return the loss of the unknown cells: EDM's weighted squared error, and cross-entropy.

            loss = (|numbers' error|^2 (alpha^2 + sigma^2) / sigma^2 - 2 sum log p(true k | x)) / n

        Here n counts the numbers and the slices. The 2 puts both terms on one scale: a squared
        error is twice a Gaussian's negative log-density.

        Args:
            clean: The clean rows: (B, D).
            x: The same rows, noised: (B, D).
            level: The level of `x`.
            condition: What is given, such as known cells.

        Returns:
            The loss of each row: (B,).
        """
        numbers, probabilities = self._posterior(x, level, condition, False)
        n = self.layout.numbers
        squares = ((numbers - clean[:, :n]) * per_item(level.norm / level.sigma, x)).square()
        chosen = (probabilities * clean[:, n:] / HOT) @ self.members
        return (squares.sum(1) - 2 * chosen.log().sum(1)) / (n + len(self.layout.slices))
