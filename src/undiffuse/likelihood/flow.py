"""Exact log-densities, by the change of variables along a flow."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import outside_inference
from undiffuse.core.denoiser import Span, evaluating, on_rows
from undiffuse.core.divergence import FEW_DIMENSIONS, divergence
from undiffuse.core.divergence import probes as draw_probes
from undiffuse.core.draws import Randomness, as_draws
from undiffuse.core.flowmap import require_score
from undiffuse.core.ode import integrate
from undiffuse.core.precision import at_least_float32
from undiffuse.runtime.devices import without_tf32

LOOSE_TOLERANCE = 1e-3  # Hand-set, for random probes, whose own noise is far larger.
TOLERANCE = 1e-5  # The tolerance that Song et al. 2021, arXiv:2011.13456, give their solver.
# Time is linear in sigma / alpha below this, and logarithmic above. It is set by hand, and changes
# only how many steps the solver needs: the ODE is the same.
KNEE = 0.01


@without_tf32()
def transport(
    velocity: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Tensor,
    times: tuple[float, float],
    probes: Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> tuple[Tensor, Tensor]:
    """Carry a batch along a flow, and integrate the flow's divergence on the way.

        dx / dt = v(x, t),    d log p(x) / dt = -div v,    div v = E(probe^T (dv / dx) probe).

    Chen et al. 2018, arXiv:1806.07366, theorem 1, with the probes of Grathwohl et al. 2019,
    arXiv:1810.01367. Each item takes its own steps, and keeps its probes for the whole solve.

    Args:
        velocity: Called with the N items still under way (N, ...), their times (N,), and their rows
            in the batch (N,). Gives v, (N, ...).
        x: The start, (B, ...).
        times: The first time and the last.
        probes: Directions of unit covariance, (P, B, ...). Without them, the divergence is exact
            and P is 1.
        tolerance: The error allowed in one step.

    Returns:
        Where x ends, (B, ...).
        The integral of div v by each probe, (P, B).
    """
    size, exact = x[0].numel(), probes is None
    directions = draw_probes(x) if probes is None else probes

    def field(t: Tensor, state: Tensor, rows: Tensor) -> Tensor:
        y = state[:, :size].reshape(-1, *x.shape[1:])
        slope, traces = divergence(lambda y: velocity(y, t, rows), y, directions[:, rows])
        traces = traces.mean(0, keepdim=True) if exact else traces
        return torch.cat([slope.flatten(1), traces.T / size], 1)

    start = torch.cat([x.flatten(1), x.new_zeros(len(x), 1 if exact else len(directions))], 1)
    end = integrate(field, start, *times, tolerance, split=size)
    return end[:, :size].reshape(x.shape), size * end[:, size:].T


def flow_log_density(
    velocity: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    log_prior: Callable[[Tensor], Tensor],
    times: tuple[float, float] = (0.0, 1.0),
    probes: Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> Tensor:
    """Give the log-density of a continuous normalising flow.

        log p(x) = log prior(z) + integral of div v dt,    from the data x to its noise z.

    Chen et al. 2018, arXiv:1806.07366, theorem 1. The result is differentiable, so minimising its
    negative trains the flow.

    Args:
        velocity: Maps items (N, ...) and their times (N,) to v, (N, ...).
        x: The items, (B, ...).
        log_prior: Maps z (B, ...) to its log-density, (B,).
        times: The data's time and the prior's.
        probes: Directions of unit covariance, (P, B, ...), or None for the exact divergence.
        tolerance: The error allowed in one step.

    Returns:
        The log-density in nats, averaged over the probes, (B,).
    """
    z, change = transport(lambda x, t, rows: velocity(x, t), x, times, probes, tolerance)
    return log_prior(z) + change.mean(0)


def log_density_by_probe(
    denoiser: Denoiser,
    x: Tensor,
    span: Span | None = None,
    condition: Conditioning = None,
    probes: Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> Tensor:
    """Give the log-density that a denoiser's probability-flow ODE defines at the bottom of `span`.

        log p(x) = log prior(z) + integral of div v dt + D log alpha_bottom,
        v = (d theta / dt) (alpha noise - sigma clean),    tan theta = sigma / alpha = KNEE sinh(t),

    for items of D values. Song et al. 2021, arXiv:2011.13456, section 4.3. This time, and the
    levels of unit norm, are this library's choice. They keep the velocity small and smooth from end
    to end, so that the solver's steps are long.

    Args:
        denoiser: The model.
        x: The items, (B, ...).
        span: The lowest and highest sigma / alpha. By default, the denoiser's.
        condition: What the denoiser is told about each item.
        probes: Directions of unit covariance, (P, B, ...). Without them, the divergence is exact
            and P is 1.
        tolerance: The error allowed in one step.

    Returns:
        The log-density in nats by each probe, (P, B).
    """
    predict = on_rows(denoiser, condition, len(x))

    def level(t: Tensor) -> Level:
        return Level.unit(KNEE * t.sinh())

    def velocity(y: Tensor, t: Tensor, rows: Tensor) -> Tensor:
        here = level(t)
        pair = predict(y, here, rows)
        angle_rate = KNEE * t.cosh() * here.alpha**2
        return Level(-angle_rate * here.sigma, angle_rate * here.alpha).mix(*pair)

    ends = (
        torch.tensor(span or (denoiser.span[0], denoiser.finite_span[1]), dtype=torch.float64)
        / KNEE
    ).asinh()
    alpha = level(ends[0]).alpha
    z, change = transport(velocity, alpha * x, (float(ends[0]), float(ends[1])), probes, tolerance)
    return (
        denoiser.gaussian_prior.log_density(z, level(ends[1])) + change + x[0].numel() * alpha.log()
    )


@torch.inference_mode(False)  # The divergence needs autograd, also in Lightning's validation.
@torch.no_grad()
def log_density(
    denoiser: Denoiser,
    x: Tensor,
    condition: Conditioning = None,
    *,
    span: Span | None = None,
    probes: int | None = None,
    tolerance: float | None = None,
    generator: Randomness = None,
) -> Tensor:
    """Return each item's log-likelihood under a denoiser's probability-flow ODE.

    The denoiser runs in evaluation mode, and no gradients are kept. `log_density_by_probe` gives
    the formula, and is differentiable.

    Args:
        denoiser: The model.
        x: The items, (B, ...).
        condition: What the denoiser is told about each item.
        span: The lowest and highest sigma / alpha. By default, the denoiser's.
        probes: How many random probes estimate the divergence, without bias. With 0 it is exact, at
            a backward pass for each value of an item. By default 0 up to 16 values, and else 1.
        tolerance: The error allowed in one step. By default 1e-5, or 1e-3 with random probes.
        generator: The source of the probes. By default, PyTorch's global one.

    Returns:
        The log-density in nats, (B,).
    """
    x, condition = outside_inference((at_least_float32(x), condition))
    count = int(x[0].numel() > FEW_DIMENSIONS) if probes is None else probes
    signs = draw_probes(x, count, as_draws(generator, x)) if count else None
    tolerance = tolerance or (LOOSE_TOLERANCE if count else TOLERANCE)
    with evaluating(require_score(denoiser)):
        return log_density_by_probe(denoiser, x, span, condition, signs, tolerance).mean(0)
