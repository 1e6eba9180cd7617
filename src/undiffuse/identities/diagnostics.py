"""The identities that need no oracle, as measures of a trained denoiser: 0 for an exact one.

They are taken on the levels (1, r), where the score is s = -noise / r.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from undiffuse.core import VE, Denoiser, Draws, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import select
from undiffuse.core.divergence import divergence, probes
from undiffuse.runtime.devices import without_tf32
from undiffuse.sampling import Multistep, grid, solve

ROUND_TRIP_CALLS = 20  # Each way. Set by hand, to about what sampling takes.
Score = Callable[[Tensor], Tensor]


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)


def _stein(score: Score, x: Tensor, signs: Tensor) -> Tensor:
    """Measure E |s|^2 + E div s = 0, relative to the first. Above 0, the score is too strong."""
    s, traces = divergence(score, x, signs)
    return torch.stack([_dot(s, s) + traces.mean(0), _dot(s, s)])


@torch.enable_grad()
def _fokker_planck(score: Score, change: Tensor, x: Tensor, signs: Tensor) -> Tensor:
    """Measure ds / d(r^2 / 2) = grad(div s + |s|^2), relative to its left side, `change`.

    The product of the residuals by two independent probes estimates the square without bias.
    """
    x = x.detach().requires_grad_()
    s, traces = divergence(score, x, signs)
    first, second = (
        change - torch.autograd.grad((trace + _dot(s, s)).sum(), x, retain_graph=True)[0]
        for trace in traces
    )
    return torch.stack([_dot(first, second), _dot(change, change)])


@torch.enable_grad()
def _asymmetry(estimate: Score, x: Tensor, v: Tensor) -> Tensor:
    """Measure |J v - J^T v|^2 against |J v + J^T v|^2, for the clean estimate's Jacobian."""
    x, u = x.detach().requires_grad_(), v.clone().requires_grad_()
    (pulled,) = torch.autograd.grad(estimate(x), x, u, create_graph=True)
    (pushed,) = torch.autograd.grad(pulled, u, v)
    odd, even = pushed - pulled.detach(), pushed + pulled.detach()
    return torch.stack([_dot(odd, odd), _dot(even, even)])


def _round_trip(denoiser: Denoiser, clean: Tensor, span: tuple[float, float]) -> Tensor:
    """Measure the squared error of the ODE up `span` and back, against the item's own square."""
    falling = grid("karras", ROUND_TRIP_CALLS + 1, span, VE())[:-1]
    solver = Multistep(2)  # The way up is stiff between modes, where a corrector is less stable.
    error = solve(denoiser, solve(denoiser, clean, falling[::-1], solver), falling, solver) - clean
    return torch.stack([_dot(error, error), _dot(clean, clean)])


def _measure(denoiser: Denoiser, clean: Tensor, r: float, lowest: float, draws: Draws) -> Tensor:
    """Return each diagnostic's numerator and denominator: (4, 2, B)."""

    def score(x: Tensor, r: float = r) -> Tensor:
        return denoiser(x, Level.of(1.0, r)).score(Level.of(1.0, r))

    x, signs = clean + r * draws.normal(clean), probes(clean, 2, draws)
    change = (score(x, 1.01 * r) - score(x, 0.99 * r)) / (0.02 * r**2)
    measures = (
        _stein(score, x, signs),
        _fokker_planck(score, change, x, signs),
        _asymmetry(lambda x: denoiser(x, Level.of(1.0, r)).clean, x, signs[0]),
        _round_trip(denoiser, clean, (lowest, r)),
    )
    return torch.stack(measures).detach()


class _Told(Denoiser):
    """A denoiser with its condition, for one batch."""

    def __init__(self, inner: Denoiser, condition: Conditioning) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.condition = inner, condition

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        return self.inner(x, level, self.condition)


@torch.no_grad()
@without_tf32()
def diagnose(
    denoiser: Denoiser,
    clean: Tensor,
    ratio: float,
    lowest: float,
    batch: int,
    seed: int = 0,
    condition: Conditioning = None,
) -> dict[str, float]:
    """Measure how far a denoiser is from four identities that an exact one satisfies.

    With the score s at the level (1, r), and the Jacobian J of the clean estimate, they are

        stein            E(|s|^2 + div s) = 0
        fokker_planck    ds / d(r^2 / 2) = grad(div s + |s|^2)
        asymmetry        J = J^T
        round_trip       the ODE from `lowest` up to r and back returns the item

    The first is Stein's identity (Stein 1981). The second is the score's Fokker-Planck equation, of
    Lai et al. 2023, arXiv:2210.04296.

    Args:
        denoiser: The model.
        clean: Items of its data, (N, ...).
        ratio: The level r = sigma / alpha to measure at.
        lowest: The sigma / alpha at which the round trip starts.
        batch: How many items go into one call.
        seed: Seeds the noise and the probes.
        condition: What the denoiser is given for each item, if anything.

    Returns:
        Each relative residual by its name, and `ratio` as "level".
    """
    parts = []
    with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no second backward pass.
        for start in range(0, len(clean), batch):
            items = clean[start : start + batch]
            draws = Draws([seed, 4], range(start, start + len(items)), block=1)
            told = _Told(denoiser, select(condition, slice(start, start + batch), len(clean)))
            parts.append(_measure(told, items, ratio, lowest, draws))
    sums = torch.cat(parts, 2).cpu().double().sum(2)
    stein, *squares = (sums[:, 0] / sums[:, 1]).tolist()
    names = "fokker_planck", "asymmetry", "round_trip"
    roots = {name: max(0, square) ** 0.5 for name, square in zip(names, squares, strict=True)}
    return {"level": ratio, "stein": stein} | roots
