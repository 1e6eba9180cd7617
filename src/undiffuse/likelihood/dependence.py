"""How much likelier a row is under a model than with its columns independent.

Categories go by the chain rule: at the top level the head sees nothing but the cells that it is
given, so one call gives the probability of one more.

Numbers are then scored given all categories. For any density, -log p(clean) is a constant plus the
integral of |noise error|^2 over log(sigma / alpha), with its own denoiser (Kong et al., 2023). So
the log of a ratio of two is the integral of a difference, which vanishes at both ends and varies
little under shared noise. With a network for the denoiser, it is a lower bound.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Draws, Level
from undiffuse.core.mixed import HOT, Mixed
from undiffuse.likelihood.elbo import stratified_mean


@torch.no_grad()
def of_categories(head: Mixed, row: Tensor, order: list[int]) -> Tensor:
    """In nats: (B,). `row` has NaN where it says nothing, and `order` lists its slices."""
    layout, level = head.layout, Level.unit(head.span[1] / 2)
    given, gain = torch.full_like(row, torch.nan), row.new_zeros(len(row))
    blank = (level.alpha * head.prior.mean).expand_as(row)
    for start, size in ((layout.starts[i], layout.slices[i]) for i in order):
        part = slice(start, start + size)
        guesses = head(blank, level, given), head.independent(blank, level)
        together, alone = ((each.clean * row)[:, part].sum(1) / HOT for each in guesses)
        gain += (together / alone).log().nan_to_num(0)
        given[:, part] = row[:, part]
    return gain


@torch.no_grad()
def of_numbers(
    head: Mixed, row: Tensor, encode: Callable[[], Tensor], strata: int, draws: Draws
) -> tuple[Tensor, Tensor]:
    """In nats, and its standard error: each (B,). `encode` spreads the rows' ties afresh."""
    (low, high), n, gains = head.span, head.layout.numbers, []
    given, counted = row.clone(), ~row[:, :n].isnan()
    given[:, :n] = torch.nan
    for stratum in range(strata if n else 0):
        clean, gain = encode(), torch.zeros_like(row)
        level = Level.unit(low * (high / low) ** ((stratum + draws.uniform().to(row)) / strata))
        for noise in (z := draws.normal(row), -z):
            x = level.mix(clean, noise)
            gain += (head.independent(x, level).noise - noise).square()
            gain -= (head(x, level, given).noise - noise).square()
        gains.append(math.log(high / low) * (gain[:, :n] * counted).sum(1) / 2)
    mean, variance = stratified_mean(gains or [row.new_zeros(len(row))] * 2)
    return mean, variance.sqrt()
