"""The head for rows whose states are drawn first, and whose numbers then diffuse within bins."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Condition, Conditioning, Part
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head, clock
from undiffuse.core.level import Level, Prediction, per_item
from undiffuse.core.prior import Prior
from undiffuse.kinds.table.cascade.copula import Copula
from undiffuse.kinds.table.cascade.made import sum_embeddings
from undiffuse.kinds.table.layout import RowLayout

EMBEDDING = 32  # The size of the embedding of a row's states. Heuristic.
SHARPEST = 4.0  # The bound on the network's output H, which `Cascade` defines. Heuristic.


class Bins(NamedTuple):
    """The constants that describe the T states of a `Cascade`'s V variables.

    Attributes:
        variable: The variable of each of the n numbers: (n,).
        low: The quantile at which each state's bin starts: (T,).
        mass: The bin's width in quantiles, or 0 for a state that is a single value: (T,).
        score: Each state's normal score, or 0 if the states have no order: (T,).
        freedom: The scale of each state's own embedding: (T,).
        shown: A mask of the variables that the network sees: (V,).
    """

    variable: Tensor
    low: Tensor
    mass: Tensor
    score: Tensor
    freedom: Tensor
    shown: Tensor


def _frequencies(layout: RowLayout) -> Tensor:
    """Return the frequencies of a number's Fourier features: 4 from 2 to 32, or 2 if wide.

    They are heuristic.
    """
    return torch.logspace(1, 5, 4, base=2)[:: 1 if layout.numbers <= 32 else 2]


def feature_count(layout: RowLayout) -> int:
    """Return the number of inputs of a `Cascade`'s network. It has three outputs per number."""
    return (5 + 2 * len(_frequencies(layout))) * layout.numbers + len(layout.states) + EMBEDDING


def normal_cdf(x: Tensor) -> Tensor:
    """Return Phi(x), the standard normal distribution function."""
    return (1 + torch.erf(x / math.sqrt(2))) / 2


def normal_score(quantile: Tensor) -> Tensor:
    """Return Phi^-1(quantile), clipped to about 5 standard deviations."""
    return math.sqrt(2) * torch.erfinv((2 * quantile - 1).clamp(-1 + 5e-7, 1 - 5e-7))


class Cascade(Head):
    """A head for a table's rows: standard normal numbers y, and then the indices of states.

        p(row) = p(states) p(y | states),    quantile = low + mass Phi(y)

    A state is a category, a gap, a frequent value, or a bin of values. `chain` draws those, and
    they come as the `cells` of the condition. The diffusion then places each number within its bin.
    TabCascade divides a row likewise.

    Alone, a number has the posterior N(mean, spread^2), which in its column's normal score is about
    N(score, blur^2). A Gaussian copula says what the other columns expect of that score. The
    estimate is the mean of the two Gaussians' product, amended by the network's F, G and H:

        clean = mean + spread (F + (2 G + surprise) e^H r / (1 + r^2))
        r = e^H blur / sqrt(variance)
        surprise = (expected - (1 - variance) score) / sqrt(variance)

    So a number that others tie down more tightly than its bin does needs no large weights. The
    form is this library's own. A head that is given no states leaves each number as it is alone.

    Args:
        network: Maps `(B, feature_count(layout))` to (B, 3 n).
        span: The range of sigma / alpha that the network is trained on.
        prior: A standard normal.
        layout: The row's numbers and states.
        bins: The meaning of each state.
        chain: The model of the states, which the head only carries.
    """

    variable: Tensor
    low: Tensor
    mass: Tensor
    score: Tensor
    freedom: Tensor
    shown: Tensor
    sizes: Tensor
    starts: Tensor
    width: Tensor
    frequencies: Tensor

    def __init__(
        self,
        network: nn.Module,
        span: Span,
        prior: Prior,
        layout: RowLayout,
        bins: Bins,
        chain: nn.Module,
    ) -> None:
        super().__init__(network, span, prior)
        self.layout, self.chain, sizes = layout, chain, torch.tensor(layout.states)
        upper, lower = (normal_score(bins.low + bins.mass * share) for share in (0.84, 0.16))
        constants = bins._asdict() | {
            "sizes": sizes,
            "starts": sizes.cumsum(0) - sizes,
            "width": (upper - lower) / 2,
            "frequencies": _frequencies(layout),
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)
        self.gaussian = Copula(len(sizes), layout.numbers)
        self.embedding = nn.Parameter(torch.empty(len(bins.low), EMBEDDING))
        nn.init.normal_(self.embedding, std=len(sizes) ** -0.5)

    def requires_grad_(self, requires_grad: bool = True) -> "Cascade":
        """Set `requires_grad`, but freeze the chain.

        Only its own loss trains it, so a student keeps its teacher's chain.
        """
        super().requires_grad_(requires_grad).chain.requires_grad_(False)
        return self

    def states_of(self, rows: Tensor) -> Tensor:
        """Return the state indices, (B, V), that clean rows, (B, D), end in."""
        places = (rows[:, self.layout.numbers :] / math.sqrt(12) + 0.5) * self.sizes
        return places.clamp(min=0).long().minimum(self.sizes - 1)

    def channels_of(self, states: Tensor) -> Tensor:
        """Encode state indices with about unit variance. This is the inverse of `states_of`."""
        return ((states + 0.5) / self.sizes - 0.5) * math.sqrt(12)

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Scale the noise to the level, since a number is standard normal within any bin."""
        return noise * per_item(level.norm, noise)

    def independent(self, x: Tensor, level: Level) -> Prediction:
        """Return the exact prediction for x, (B, D), if each number is uniform in its bin."""
        return self(x, level)

    def open(self, condition: Conditioning) -> Tensor:
        """Mark the numbers that the network must place, (B, n): those in a bin and not given."""
        cells, n = Condition.read(condition).cells, self.layout.numbers
        assert cells is not None
        rows = (self.states_of(cells.values) + self.starts)[:, self.variable]
        seen = (cells.given[:, n:] & self.shown)[:, self.variable]
        return (self.mass[rows] > 0) & seen & ~cells.given[:, :n]

    def _waves(self, score: Tensor, blur: Tensor) -> Tensor:
        """Return the mean of Fourier features: a wave fades as exp(-(w blur)^2 / 2)."""
        phase = score[..., None] * self.frequencies
        # The clamp avoids denormals.
        fading = (blur[..., None] * self.frequencies).square().clamp(max=40)
        strength = (-fading / 2).exp()
        return torch.cat([strength * phase.sin(), strength * (1 - phase.cos())], 1).flatten(1)

    def _change(
        self, mean: Tensor, spread: Tensor, cells: Part, level: Level, **aim: Tensor
    ) -> Tensor:
        """Return what the other cells add to the numbers' means: (B, n)."""
        n = self.layout.numbers
        rows, seen = self.states_of(cells.values) + self.starts, cells.given[:, n:] & self.shown
        own, known, visible = rows[:, self.variable], cells.given[:, :n], seen[:, self.variable]
        mass = self.mass[own] * visible
        binned = mass > 0
        mean, spread = mean * binned, spread * (binned & ~known).to(mean)

        place = normal_cdf(mean * (1 + spread**2).rsqrt())  # This is E[Phi(y)].
        score = normal_score(self.low[own] + mass * place) * binned
        blur, scores = self.width[own] * spread, self.score[rows] * seen
        scores = scores.index_copy(1, self.variable, score.where(binned, scores[:, self.variable]))
        expected, variance = self.gaussian(scores, blur, self.variable)
        # The bin already accounts for the score's own N(0, 1).
        surprise = (expected - (1 - variance).clamp(min=0) * score) * variance.rsqrt()
        tie = blur * variance.rsqrt()
        hint = (surprise * tie / (1 + tie**2)).clamp(-3, 3)

        embedded = sum_embeddings(self.embedding, rows, self.freedom[rows] * seen)
        features = hint, score, mean, blur, known & binned, self._waves(score, blur)
        output = self.run(torch.cat([*features, scores, embedded], 1), clock(level), None, **aim)
        direct, pull, sharpness = output.chunk(3, 1)
        gain = (SHARPEST * torch.tanh(sharpness / SHARPEST)).exp()
        ratio = tie * gain
        return spread * (
            direct + (2 * pull + surprise.clamp(-4, 4)) * gain * ratio / (1 + ratio**2)
        )

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Return the prediction for noisy rows x, (B, D). It needs sigma > 0."""
        n, cells = self.layout.numbers, Condition.read(condition).cells
        (alpha, sigma), norm = level.like(x), per_item(level.norm, x)
        clean = x * (alpha / norm**2)
        if cells is not None:
            clean = cells.values.where(cells.given, clean)
            change = self._change(clean[:, :n], sigma / norm, cells, level, **aim)
            clean = torch.cat([clean[:, :n] + change, clean[:, n:]], 1)
        return Prediction.from_clean(clean, x, level)
