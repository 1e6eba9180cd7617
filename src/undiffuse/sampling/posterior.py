"""Sampling given a linear measurement, by Tweedie's first two moments."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import outside_inference
from undiffuse.core.denoiser import require_denoiser
from undiffuse.core.level import per_item
from undiffuse.core.precision import without_autocast
from undiffuse.errors import InputError
from undiffuse.sampling.multistep import Multistep
from undiffuse.sampling.operators import Operator

# A network's V need not be positive, so this share of r^2 / (1 + r^2), which is V for standard
# normal data, is added to it. A hand-set default: more is steadier, and further from the exact
# posterior.
RIDGE = 0.01
NONLINEARITY = 0.02  # The relative error that an operator may show, as from rounding to bfloat16.


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).reshape(len(first), -1).sum(1)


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


def _krylov(
    apply: Callable[[Tensor], tuple[Tensor, Tensor]], residual: Tensor, iterations: int
) -> Tensor:
    """Solve M u = residual for each item by conjugate residuals, which need no positive M.

    `apply(u)` gives M u and L u, for any linear L. The result is L u at the solution. The small
    constants only keep the divisions finite once an item has converged.
    """
    floor = 1e-12 * _dot(residual, residual) + 1e-30
    basis: list[tuple[Tensor, Tensor]] = []
    parts = []
    for _ in range(iterations):
        direction = residual * per_item((_dot(residual, residual) + floor).rsqrt(), residual)
        image, output = apply(direction)
        size = _dot(image, image)
        for earlier_image, earlier_output in basis:  # Gram-Schmidt, on the images under M.
            overlap = _dot(image, earlier_image)
            image = image - per_item(overlap, image) * earlier_image
            output = output - per_item(overlap, output) * earlier_output
        scale = (_dot(image, image) + 1e-9 * size + 1e-30).rsqrt()
        image, output = image * per_item(scale, image), output * per_item(scale, output)
        basis.append((image, output))
        step = _dot(residual, image)
        residual = residual - per_item(step, residual) * image
        parts.append(per_item(step, output) * output)
    return torch.stack(parts).sum(0)


def _require_linear(operator: Operator, like: Tensor) -> None:
    """Raise an InputError unless A(u - 2 v) = A u - 2 A v, for two fixed random batches."""
    probes = torch.randn(2, *like.shape, generator=torch.Generator().manual_seed(0)).to(like)
    first, second, mixed = map(operator, (*probes, probes[0] - 2 * probes[1]))
    if not (mixed - first + 2 * second).norm() <= NONLINEARITY * mixed.norm():
        raise InputError(
            "The operator must be linear, and this one is not: A(u - 2 v) differs from "
            "A(u) - 2 A(v). If it adds a constant, subtract that from the measurement instead."
        )


class Posterior(Denoiser):
    """The denoiser of the items that could have given a measurement, for any solver to sample.

    Given x, the clean item is taken to be Gaussian, with the mean m and covariance V of `moments`.
    Given also y = A clean + std z, its mean is

        m + V A^T (A V A^T + std^2 I)^-1 (y - A m).

    That is exact for Gaussian data, but for the `RIDGE` that is added to V. Boys et al. 2023,
    arXiv:2310.06721. The iterative solve follows Rozet et al. 2024, arXiv:2405.13712, section 4.2,
    with conjugate residuals for their conjugate gradients.

    Args:
        inner: The denoiser of the data.
        operator: The linear function A, of a batch (B, ...). Any other function is refused.
        observed: The measurement y, in the shape of the operator's output.
        std: The standard deviation of its noise, which broadcasts against y.
        iterations: Steps of the linear solve, each one backward pass. Rozet et al. use one to
            three.
    """

    def __init__(
        self,
        inner: Denoiser,
        operator: Operator,
        observed: Tensor,
        std: Tensor | float = 0.0,
        iterations: int = 3,
    ) -> None:
        super().__init__(require_denoiser(inner).span, inner.prior)
        self.inner, self.operator, self.observed = inner, operator, observed
        self.std, self.iterations = std, iterations
        self.tied_to_batch, self._is_checked = True, False

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair given x (B, ...) and the measurement."""
        if torch.is_inference_mode_enabled():  # As in Lightning's validation. V needs autograd.
            with torch.inference_mode(False), torch.no_grad():
                x, alpha, sigma = outside_inference((x, level.alpha, level.sigma))
                return self.forward(x, Level(alpha, sigma), outside_inference(condition))
        mean, covariance = moments(self.inner, x, level, condition)
        with without_autocast(x):
            return Prediction.from_clean(mean + self._change(mean, covariance, level), x, level)

    def _change(self, mean: Tensor, covariance: Operator, level: Level) -> Tensor:
        """Return what the measurement adds to the clean estimate `mean`."""
        if not self._is_checked:
            _require_linear(self.operator, mean)
            self._is_checked = True
        measured, adjoint, *_ = torch.func.vjp(self.operator, mean)
        sides = zip(self.observed.shape[::-1], measured.shape[::-1], strict=False)
        if self.observed.ndim > measured.ndim or any(y not in (1, side) for y, side in sides):
            raise InputError(
                f"The measurement has shape {tuple(self.observed.shape)}, and the operator gives "
                f"{tuple(measured.shape)} for this batch."
            )
        ridge = RIDGE * per_item(level.ratio**2 / (1 + level.ratio**2), mean)

        def apply(u: Tensor) -> tuple[Tensor, Tensor]:
            (pulled_back,) = adjoint(u)
            change = covariance(pulled_back) + ridge * pulled_back
            return self.operator(change) + self.std**2 * u, change

        return _krylov(apply, self.observed.to(measured.device) - measured, self.iterations)


def posterior_solver(steps: int) -> Multistep:
    """Choose the solver for a `Posterior`: `Multistep` of order 2, with eta = max(1, steps / 20).

    The Gaussian is worst at high levels, where it misjudges the weights of modes. Fresh noise lets
    a sample change its mode lower down, but amplifies the network's error, and takes steps to
    remove. The 20 is a hand-set balance between those.

    Args:
        steps: How many steps the solve will take.
    """
    return Multistep(2, eta=max(1.0, steps / 20))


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
    return root.reshape(noise.shape) * per_item(_dot(noise, noise).sqrt(), noise)


class ReplacementInpainting(Denoiser):
    """Inpainting by replacement: the clean estimate is the data wherever that is known.

        clean = y where known, and else inner's clean

    Under DDIM, a known value then stays alpha y + sigma noise, for the noise that it started with.
    The rest learns of it only through the next call. Song et al. 2021, arXiv:2011.13456, appendix
    I.2. It is coarser than `Posterior`, and needs no backward pass.

    Args:
        inner: The denoiser of whole items.
        y: The items: (B, ...).
        known: Booleans that broadcast against them.
    """

    def __init__(self, inner: Denoiser, y: Tensor, known: Tensor) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.y, self.known = inner, y, known
        self.tied_to_batch = True

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for x: (B, ...). It needs sigma > 0."""
        clean = self.y.where(self.known, self.inner(x, level, condition).clean)
        return Prediction.from_clean(clean, x, level)
