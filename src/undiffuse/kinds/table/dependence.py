"""Measure how much likelier a row's numbers are under a model than if they were independent."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws, Level, Part, Prediction
from undiffuse.core.denoiser import Span
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.likelihood.elbo import stratified_mean
from undiffuse.runtime.devices import without_tf32


class RowDenoiser(Protocol):
    """A table's denoiser, which can also denoise as if the columns were independent."""

    span: Span
    layout: RowLayout

    def __call__(self, x: Tensor, level: Level, condition: Condition) -> Prediction: ...

    def independent(self, x: Tensor, level: Level) -> Prediction: ...


@torch.no_grad()
@without_tf32()
def number_dependence(
    head: RowDenoiser, cells: Part, encode: Callable[[], Tensor], strata: int, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Score the dependence of a row's numbers on one another and on its categories.

    For any density, -log p(clean) is a constant plus the integral of its own denoiser's squared
    noise error over log r (Kong, Brekelmans and Ver Steeg 2023, arXiv:2302.03792). So, for two
    densities,

        gain = integral of E(|independent noise error|^2 - |the model's noise error|^2) d log r.

    The difference vanishes at both ends, and varies little under shared noise. With a network for
    the denoiser, the result is a lower bound.

    Args:
        head: The table's denoiser.
        cells: The encoded rows, (B, D), and a mask of the cells to score.
        encode: A function that encodes the rows again, (B, D), with new dequantisation noise.
        strata: The number of ranges of log r, from each of which one level is drawn. Each costs two
            calls of the network.
        draws: The source of levels and noise.

    Returns:
        The gain in nats, (B,).
        Its standard error, (B,).
    """
    (low, high), n, gains = head.span, head.layout.numbers, []
    row, counted = cells.values, cells.given[:, :n]
    is_category = torch.arange(row.shape[1], device=row.device) >= n
    given = Condition(cells=Part(row, cells.given & is_category))
    for stratum in range(strata if n else 0):
        clean, gain = encode(), torch.zeros_like(row)
        quantile = (stratum + draws.uniform().to(row)) / strata
        level = Level.unit(low * (high / low) ** quantile)
        for noise in (z := draws.normal(row), -z):  # An antithetic pair, hence the half below.
            x = level.mix(clean, noise)
            gain += (head.independent(x, level).noise - noise).square()
            gain -= (head(x, level, given).noise - noise).square()
        gains.append(math.log(high / low) * (gain[:, :n] * counted).sum(1) / 2)
    mean, variance = stratified_mean(gains or [row.new_zeros(len(row))] * 2)
    return mean, variance.sqrt()
