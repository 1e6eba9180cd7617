"""The mean and the covariance of the clean item given a noisy one, by Tweedie's formulas."""

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.sampling.krylov import dot
from undiffuse.sampling.operators import Operator

# A network's V need not be positive, so this share of `standard_variance` is added to it. A
# hand-set default: more is steadier, and further from the exact posterior.
RIDGE = 0.01


def standard_variance(level: Level) -> Tensor:
    """Return r^2 / (1 + r^2), which is Tweedie's covariance V for standard normal data."""
    return level.sigma**2 / (level.alpha**2 + level.sigma**2)


def moments(
    denoiser: Denoiser, x: Tensor, level: Level, condition: Conditioning = None
) -> tuple[Tensor, Operator]:
    """Give the mean and the covariance of the clean item given x, by Tweedie's formulas.

        m = the clean estimate,    V = (sigma^2 / alpha) dm / dx.

    Boys et al. 2023, arXiv:2310.06721. V is never formed: a product with it is one backward pass.

    Args:
        denoiser: The model.
        x: The noisy batch, (B, ...).
        level: The level of x.
        condition: What the denoiser is told about each item.

    Returns:
        The mean m, (B, ...).
        The function that multiplies a batch (B, ...) by V.
    """
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        mean = denoiser(x, level, condition).clean
    scale = per_item(level.sigma * level.ratio, x)
    return mean.detach(), lambda v: scale * torch.autograd.grad(mean, x, v, retain_graph=True)[0]


def scatter(covariance: Operator, noise: Tensor, iterations: int = 6) -> Tensor:
    """Draw from N(0, V) by Lanczos's method, which needs only products with V.

        V^(1/2) noise ~ |noise| Q (Q^T V Q)^(1/2) e_1,

    where Q is an orthonormal basis of noise, V noise, V^2 noise and so on. Negative eigenvalues
    count as 0.

    Args:
        covariance: Multiplies a batch by V, as from `moments`.
        noise: Standard normal noise, (B, ...).
        iterations: How many products to take. The hand-set default trades accuracy for time.

    Returns:
        The draw, (B, ...).
    """
    basis, images = [noise.flatten(1) / noise.flatten(1).norm(dim=1, keepdim=True)], []
    factoring = "cpu" if noise.is_mps else noise.device  # MPS has no eigh, and qr only of late.
    for _ in range(min(iterations, noise[0].numel())):
        images.append(covariance(basis[-1].reshape(noise.shape)).flatten(1))
        columns = torch.stack([*basis, images[-1]], 2).to(factoring)
        basis.append(torch.linalg.qr(columns).Q[..., -1].to(noise.device))
    q = torch.stack(basis[:-1], 2)
    projected = (q.mT @ torch.stack(images, 2)).to(factoring)
    values, vectors = (part.to(q) for part in torch.linalg.eigh((projected + projected.mT) / 2))
    root = q @ vectors @ (values.clamp(min=0).sqrt() * vectors[:, 0])[..., None]
    return root.reshape(noise.shape) * per_item(dot(noise, noise).sqrt(), noise)
