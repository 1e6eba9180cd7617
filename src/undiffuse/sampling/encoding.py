"""The probability-flow ODE run forwards, from data to noise."""

import torch
from torch import Tensor

from undiffuse.core import VE, Denoiser
from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import Span
from undiffuse.sampling.correcting import DEIS
from undiffuse.sampling.grids import grid
from undiffuse.sampling.loop import solve


@torch.no_grad()
def encode(
    denoiser: Denoiser, clean: Tensor, span: Span, calls: int, condition: Conditioning = None
) -> Tensor:
    """Find the standard normal noise from which the probability-flow ODE leads to `clean`.

    It solves the ODE upwards with `DEIS`, and whitens the end by the denoiser's prior. Song et al.
    2021, arXiv:2011.13456, section 4.3.

    Args:
        denoiser: The model.
        clean: Items, taken to lie at the bottom of `span`, (B, ...).
        span: The lowest and highest sigma / alpha.
        calls: How many calls of the denoiser to make.
        condition: What the denoiser is told about each item.

    Returns:
        The noise, (B, ...).
    """
    rising = grid("karras", calls + 1, span, VE())[-2::-1]
    return denoiser.gaussian_prior.whiten(
        solve(denoiser, clean, rising, DEIS(), condition), rising[-1]
    )


def great_circle(first: Tensor, second: Tensor, count: int) -> Tensor:
    """Interpolate two noises on an arc, so that each point is as typical as they are.

        point(u) = (sin((1 - u) theta) first + sin(u theta) second) / sin(theta),

    where theta is the angle between them. This is spherical linear interpolation (Shoemake 1985),
    as used by Song, Meng and Ermon 2021, arXiv:2010.02502.

    Args:
        first: The noise of one item, with no batch axis.
        second: Another, of the same shape.
        count: How many points, evenly spaced in u from 0 to 1.

    Returns:
        The points, (count, ...).
    """
    cosine = torch.cosine_similarity(first.flatten(), second.flatten(), 0)
    turn = cosine.clamp(-0.9999, 1).acos() / torch.pi  # Opposite noises would divide by sin(pi).
    share = torch.linspace(0, 1, count).to(first).reshape(-1, *[1] * first.ndim)
    near, far = (part * torch.sinc(part * turn) / torch.sinc(turn) for part in (1 - share, share))
    return near * first + far * second
