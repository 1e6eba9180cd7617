"""How much likelier a row is under a model than with its columns independent.

The categories are scored first, and then the numbers given all categories.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws, Level, Part
from undiffuse.core.cascade import Cascade
from undiffuse.core.devices import without_tf32
from undiffuse.core.mixed import HOT, Mixed
from undiffuse.likelihood.elbo import stratified_mean


@torch.no_grad()
@without_tf32()
def of_categories(head: Mixed, row: Part, order: list[int]) -> Tensor:
    """Score the dependence among a row's categories, by the chain rule.

        gain = sum over columns k of log(p(c_k | the columns before k) / p(c_k))

    At the top of its span the head sees nothing but the cells that it is given, so one call gives
    the probability of one more.

    Args:
        head: The table's denoiser.
        row: The encoded rows, (B, D), and which of their cells are scored.
        order: The order in which to take the categories, as indices of the layout's slices.

    Returns:
        The gain in nats, (B,).
    """
    layout, level = head.layout, Level.unit(head.span[1] / 2)
    given, gain = torch.zeros_like(row.given), row.values.new_zeros(len(row.values))
    blank = (level.alpha * head.prior.mean).expand_as(row.values)
    for start, size in ((layout.starts[i], layout.slices[i]) for i in order):
        part = slice(start, start + size)
        earlier = Condition(cells=Part(row.values, given))
        guesses = head(blank, level, earlier), head.independent(blank, level)
        together, alone = ((pair.clean * row.values)[:, part].sum(1) / HOT for pair in guesses)
        gain += (together / alone).log().where(row.given[:, start], 0)
        given[:, part] = row.given[:, part]
    return gain


@torch.no_grad()
@without_tf32()
def of_numbers(
    head: Mixed | Cascade, cells: Part, encode: Callable[[], Tensor], strata: int, draws: Draws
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
        cells: The encoded rows, (B, D), and which of their cells are scored.
        encode: Encodes the rows again, (B, D), with their ties spread afresh.
        strata: How many ranges of log r to draw one level from. Each costs two calls.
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
