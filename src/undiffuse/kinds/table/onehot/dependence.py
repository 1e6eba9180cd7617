"""Measure how much likelier a row's categories are under a model than if independent."""

import torch
from torch import Tensor

from undiffuse.core import Condition, Level, Part
from undiffuse.kinds.table.onehot.head import HOT, OneHotHead
from undiffuse.runtime.devices import without_tf32


@torch.no_grad()
@without_tf32()
def category_dependence(head: OneHotHead, row: Part, order: list[int]) -> Tensor:
    """Score the dependence among a row's categories, by the chain rule.

        gain = sum over columns k of log(p(c_k | the columns before k) / p(c_k))

    At the top of its span the head sees nothing but the cells that it is given, so one call gives
    the probability of one more.

    Args:
        head: The table's denoiser.
        row: The encoded rows, (B, D), and a mask of the cells to score.
        order: The order in which to take the categories, as indices of the layout's slices.

    Returns:
        The gain in nats, (B,).
    """
    layout, level = head.layout, Level.unit(head.span[1] / 2)
    given, gain = torch.zeros_like(row.given), row.values.new_zeros(len(row.values))
    blank = (level.alpha * head.gaussian_prior.mean).expand_as(row.values)
    for start, size in ((layout.starts[i], layout.slices[i]) for i in order):
        part = slice(start, start + size)
        earlier = Condition(cells=Part(row.values, given))
        guesses = head(blank, level, earlier), head.independent(blank, level)
        together, alone = ((pair.clean * row.values)[:, part].sum(1) / HOT for pair in guesses)
        gain += (together / alone).log().where(row.given[:, start], 0)
        given[:, part] = row.given[:, part]
    return gain
