"""SDEs, flows, and the densities that they carry.

Song et al. 2021, arXiv:2011.13456, eq. 5, 6 and 13. Chen et al. 2018, arXiv:1806.07366, theorem 1.
"""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import VP, Cosine
from undiffuse.core.divergence import divergence, probes
from undiffuse.core.level import per_item
from undiffuse.identities.bench import double, draws, gradient, mismatch, mixture
from undiffuse.identities.checks import Errors, check
from undiffuse.likelihood import flow_log_density, transport
from undiffuse.oracles import Mixture
from undiffuse.sampling import reverse_drift, simulate
from undiffuse.sampling.dynamics import Diffusion, Field

COUNT, STEPS = 20_000, 100


def _residual(log_p: Field, drift: Field, g2: Tensor | float, x: Tensor, t: Tensor) -> Tensor:
    """Return dp/dt + div(drift p - g^2 grad p / 2), with a time for each item."""

    def flux(x: Tensor) -> Tensor:
        spreading = per_item(g2 * torch.ones_like(t), x) * gradient(lambda x: log_p(x, t), x) / 2
        return log_p(x, t).exp()[:, None] * (drift(x, t) - spreading)

    return gradient(lambda t: log_p(x, t).exp(), t) + divergence(flux, x, probes(x))[1].mean(0)


def _points() -> tuple[Tensor, Tensor]:
    return mixture().sample(30), torch.linspace(0.05, 0.9, 30, dtype=torch.float64)


@check(8, 1e-9)
def fokker_planck() -> Errors:
    """The marginals solve dp/dt = -div(f p) + g^2 laplacian(p) / 2.

    With `reverse_drift` for f, they solve it with -eta g^2 for g^2. Control: without the half.
    """
    schedule, (x, t) = VP(), _points()

    def log_p(x: Tensor, t: Tensor) -> Tensor:
        return mixture().log_density(x, schedule.level(t))

    def f(x: Tensor, t: Tensor) -> Tensor:
        return per_item(schedule.f(t), x) * x

    def g(t: Tensor) -> Tensor:
        return schedule.g2(t).sqrt()[:, None]

    def score(x: Tensor, t: Tensor) -> Tensor:
        return mixture()(x, schedule.level(t)).score(schedule.level(t))

    g2 = schedule.g2(t)
    residuals = [_residual(log_p, f, g2, x, t)]
    for eta in (0.0, 1.0):
        residuals.append(_residual(log_p, reverse_drift(f, g, score, eta), -eta * g2, x, t))
    return torch.stack(residuals), _residual(log_p, f, 2 * g2, x, t)


def _shared_marginals(
    f: Field,
    g: Diffusion,
    score: Field,
    sample: Callable[[float], Tensor],
    start: float,
    stop: float,
) -> Errors:
    """Take four ways between two times, each from exact samples and against exact samples."""

    def error(drift: Field, diffusion: Diffusion, source: float, goal: float) -> Tensor:
        times = torch.linspace(source, goal, STEPS + 1, dtype=torch.float64)
        (end,) = deque(simulate(drift, diffusion, sample(source), times, draws(COUNT)), maxlen=1)
        return mismatch(end, sample(goal))

    flow = reverse_drift(f, g, score, eta=0)
    errors = [
        error(f, g, start, stop),
        error(flow, lambda t: 0.0, start, stop),
        error(flow, lambda t: 0.0, stop, start),
        error(reverse_drift(f, g, score), g, stop, start),
    ]
    return torch.stack(errors), error(flow, g, stop, start)


@check(8, 0.035)
def shared_marginals() -> Errors:
    """The forward SDE, the ODE in both directions and the reverse SDE share their marginals.

    Control: the reverse SDE with the ODE's drift.
    """
    data, schedule = mixture(), VP()
    return _shared_marginals(
        lambda x, t: schedule.f(t) * x,
        lambda t: schedule.g2(t).sqrt(),
        lambda x, t: data(x, schedule.level(t)).score(schedule.level(t)),
        lambda t: schedule.level(t).mix(data.sample(COUNT), torch.randn(COUNT, 2).double()),
        *(0.05, 0.4),
    )


@check(8, 0.035)
def nonlinear_drift() -> Errors:
    """The SDEs and the ODE share marginals for a nonlinear drift: 2 t tanh(x) dt + sqrt(2 t) dw.

    This is Beneš's SDE at time s = t^2. From 0.3 it has two Gaussians, N(0.3 ± s, s), with weights
    exp(±0.3). Control: the reverse SDE with the ODE's drift.
    """

    def marginal(t: Tensor | float) -> Mixture:
        signs, s = double([1, -1]), float(t) ** 2
        return Mixture((0.3 * signs).exp(), (0.3 + s * signs)[:, None], double([[[s]], [[s]]]))

    return _shared_marginals(
        lambda x, t: 2 * t * x.tanh(),
        lambda t: (2 * t).sqrt(),
        lambda x, t: gradient(marginal(t).log_density, x).detach(),
        lambda t: marginal(t).sample(COUNT),
        *(0.6, 1.3),
    )


def _log_p(x: Tensor, t: Tensor) -> Tensor:
    return mixture().log_density(x, Cosine().level(t))


def _velocity(x: Tensor, t: Tensor) -> Tensor:
    return mixture()(x, Cosine().level(t)).velocity(Cosine().rate(t))


@check(9, 1e-4)
def change_of_variables() -> Errors:
    """The integral of the divergence is the log-determinant of the flow map.

    Control: the stretch along the first axis alone.
    """
    x, nudge = mixture().sample(6), 1e-4 * torch.eye(2, dtype=torch.float64)[:, None]

    def carry(x: Tensor, along: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return transport(lambda x, t, rows: _velocity(x, t), x, (0.0, 0.7), along, 1e-10)

    ends = carry(torch.cat([*(x + nudge), *(x - nudge)]))[0].view(2, 2, 6, 2)
    volume = ((ends[0] - ends[1]) / 2e-4).transpose(0, 1).logdet()
    return carry(x)[1][0] - volume, carry(x, probes(x)[:1])[1][0] - volume


@check(10, 1e-5)
def mass_conservation() -> Errors:
    """A flow carries the density exactly when dp/dt + div(p v) = 0.

    Circling along the density's contours changes the flow and keeps both. Control: a flow a fifth
    too fast, which must break both.
    """
    x, t = _points()

    def circling(x: Tensor, t: Tensor) -> Tensor:
        score = gradient(lambda x: _log_p(x, t), x)
        return _velocity(x, t) + score @ double([[0, 0.3], [-0.3, 0]])

    def errors(velocity: Field) -> Tensor:
        carried = flow_log_density(velocity, x, lambda z: _log_p(z, double(1.0)), tolerance=1e-9)
        gaps = _residual(_log_p, velocity, 0.0, x, t), carried - mixture().log_density(x)
        return torch.stack(gaps).abs().amax(1)

    right = torch.cat([errors(_velocity), errors(circling)])
    return right, errors(lambda x, t: 1.2 * _velocity(x, t)).min()
