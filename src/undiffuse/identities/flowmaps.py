"""Flow maps, and the objectives that train them.

Each check calls the class that it is about. An objective is given chosen places and noises in
place of random ones, so that its expectations are quadratures and its gradients are exact. Checks
14 and 15 are results of Song et al. 2023, arXiv:2303.01469.
"""

import math

import torch
from torch import Tensor, nn

from undiffuse.core import (
    CLEAN,
    Cosine,
    Denoiser,
    FlowMap,
    Level,
    Linear,
    Preconditioned,
    Prediction,
)
from undiffuse.core.condition import Conditioning
from undiffuse.core.flowmap import ladder
from undiffuse.distillation import Consistency, Continuous, Variational
from undiffuse.distillation.consistency import TAUGHT_STEP
from undiffuse.distillation.continuous import ANCHORED
from undiffuse.identities.bench import double, draws, mixture, plane
from undiffuse.identities.checks import Errors, check
from undiffuse.identities.exact import Chosen, ExactHead, gaussian, gaussian_flow
from undiffuse.oracles import Gaussian
from undiffuse.sampling import Heun, solve

SCHEDULE = Cosine()
_SPAN = (0.0, 20.0)


class _Bend(nn.Module):
    """A small smooth network, with one weight, or one for each item."""

    def __init__(self, weight: object) -> None:
        super().__init__()
        self.weight = nn.Parameter(double(weight))

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return torch.sin(self.weight * x + x.flip(1) / 2 + time[:, None])


@check(12, 1e-3)
def semigroup() -> Errors:
    """A flow map's jump from t to u and on to s is the flow from t to s.

    The map is a Gaussian's exact one. Two jumps, one jump, and the clean estimate carried on from u
    are held against the closed form, and that against the solved ODE. The levels are not of unit
    norm. Control: the Gaussian's denoiser as the map, whose jumps are DDIM's steps.
    """
    x, line = torch.randn(50, 2).double(), Linear()
    t, u, s = (line.level(time) for time in (0.9, 0.5, 0.2))
    levels = [*map(line.level, torch.linspace(0.9, 0.2, 100, dtype=torch.float64))]
    exact, solved = gaussian_flow(x, t, s), solve(gaussian(), x, levels, Heun())

    def errors(flow_map: FlowMap) -> Tensor:
        halfway = flow_map.jump(x, t, u)
        two_jumps, one_jump = flow_map.jump(halfway, u, s), flow_map.jump(x, t, s)
        to_data = flow_map(halfway, u).clean - gaussian_flow(x, t, CLEAN)
        return torch.stack([two_jumps - exact, one_jump - exact, to_data, solved - exact])

    return errors(FlowMap(ExactHead(), aimed=True)), errors(FlowMap(gaussian()))


@check(12, 1e-6)
def pulled_back_loss() -> Errors:
    """The flow-map loss over x_t is the same loss over the noise that flows to x_t.

    The first is a quadrature over the density of x_t, with the closed-form flow as the target. In
    the second, an exact flow map carries the noise to both levels. Control: noise left where it is.
    """
    grid, student = plane(9.0, 91), FlowMap(Preconditioned(_Bend(0.7)))
    top, level, target = (SCHEDULE.level(time) for time in (1.0, 0.6, 0.3))

    def loss(x: Tensor, end: Tensor, grid_level: Level) -> Tensor:
        weights = gaussian().log_density(grid, grid_level).softmax(0)
        return weights @ (student.jump(x, level, target) - end).square().sum(1)

    direct = loss(grid, gaussian_flow(grid, level, target), level)
    exact_map = FlowMap(ExactHead(), aimed=True)
    x, end = exact_map.jump(grid, top, level), exact_map.jump(grid, top, target)
    return loss(x, end, top) / direct - 1, loss(grid, end, top) / direct - 1


class _Affine(nn.Module):
    """A network that makes its head the generator G(z) = scale z + shift, at pure noise."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(double([1.5, 0.4]))

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.weights[0] * x + self.weights[1]


@check(13, 0.01)
def vsd_gradient() -> Errors:
    """The difference of two scores, through the generator, is the gradient of their KL.

    Wang et al. 2023, arXiv:2305.16213. Control: a fake score that has not kept up with the
    generator.
    """
    network, level, count = _Affine(), Level.unit(0.8), 400_000

    def normal(mean: Tensor | float, std: Tensor | float) -> Gaussian:
        return Gaussian(double([float(mean)]), double([[float(std) ** 2]]))

    def error(fake: Gaussian) -> Tensor:
        student, teacher = FlowMap(Preconditioned(network), ratios=[1e9]), normal(-0.5, 0.7)
        objective = Variational(student, teacher, [fake], lambda u: 0.8 + 0 * u, normalised=False)
        with torch.enable_grad():
            loss = objective(torch.zeros(count, 1).double(), None, draws(count)).mean()
            ours, theirs = (
                torch.distributions.Normal(
                    level.alpha * mean, (level.alpha * std).hypot(level.sigma)
                )
                for std, mean in (network.weights, double([0.7, -0.5]))
            )
            kl = torch.distributions.kl_divergence(ours, theirs)
            return torch.autograd.grad(loss - kl, network.weights)[0]

    return error(normal(0.4, 1.5)), error(normal(0.2, 1.2))


def _noised(count: int, level: Level) -> Tensor:
    return level.mix(mixture().sample(count), torch.randn(count, 2).double())


def _pairs_behind(x: Tensor, level: Level) -> tuple[Tensor, Tensor, Tensor]:
    """Return N pairs that mix to each x: clean and noise (B N, 2), and posterior weights (B, N)."""
    grid = plane(6.0, 61)
    noise = grid.repeat(len(x), 1)
    clean = (x.repeat_interleave(len(grid), 0) - level.sigma * noise) / level.alpha
    log_joint = mixture().log_density(clean) - noise.square().sum(1) / 2
    return clean, noise, log_joint.view(len(x), -1).softmax(1)


def _unweighted(loss: Tensor, level: Level, step: float) -> Tensor:
    """Recover |Phi - Phi-|^2 from the loss of `Consistency` in the plane, for a step below 1/3."""
    return 2 * (3 * step * level.sigma) ** 2 * loss


class _Shifted(Denoiser):
    """The map Phi(x) = x + shift, where each value has a shift of its own, at 0."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros_like(like))

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        return Prediction(x + self.shift, torch.zeros_like(x))


@check(14, 1e-3)
def shared_noise_step() -> Errors:
    """Given x_t, the mean of x_s with the same clean item and noise is DDIM's step.

    For the student Phi(x) = x, the gradient of `Consistency` is 2 (x_t - x_s), which gives x_s
    away. On the ladder's last step the target is clean data, with a teacher or without.
    Control: the mean of x_s with fresh noise.
    """

    def mean_target(x: Tensor, place: float, step: float, teacher: Denoiser | None) -> Tensor:
        level = ladder(place, _SPAN)
        clean, noise, weights = _pairs_behind(x, level)
        head = _Shifted(clean)
        with torch.enable_grad():
            objective = Consistency(FlowMap(head, span=_SPAN), teacher)
            loss = objective(clean, None, Chosen(place, noise), progress=0.6)
            (slope,) = torch.autograd.grad(_unweighted(loss, level, step).sum(), head.shift)
        return x - (weights[..., None] * slope.view(len(x), -1, 2)).sum(1) / 2

    shrunk = 2**-3.5  # The step without a teacher, at that progress.
    cases = (0.4, shrunk, None), (0.05, shrunk, None), (0.05, TAUGHT_STEP, mixture())
    shared, fresh = [], []
    for place, step, teacher in cases:
        level, nearer = ladder(place, _SPAN), ladder(max(0.0, place - step), _SPAN)
        x = _noised(4, level)
        pair, mean = mixture()(x, level), mean_target(x, place, step, teacher)
        shared.append(mean - nearer.mix(*pair))
        fresh.append(mean - nearer.alpha * pair.clean)
    return torch.cat(shared), torch.cat(fresh)


class _Stepped(Consistency):
    """A consistency loss that takes its `progress` as the length of its step."""

    needs_progress = True

    def step(self, progress: float) -> float:
        return progress


class _Lagging(_Bend):
    """A network that is another function where no gradient passes, as a target's EMA would be."""

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return super().forward(x if torch.is_grad_enabled() else x / 3, time)


@check(14, 0.1)
def training_is_distillation() -> Errors:
    """The losses of consistency training and distillation differ as the step squared.

    Student and target differ here, or else both losses would themselves be of that order. And the
    exact map's distance from its distilled target falls as the step cubed, which is Heun's local
    error. The errors are the slopes' distances from 2 and 3. Control: a wrong teacher, which gives
    1 for both.
    """
    place, level = 0.4, ladder(0.4, _SPAN)
    x = _noised(8, level)
    (clean, noise, weights), mean_pair = _pairs_behind(x, level), mixture()(x, level)
    lagging = FlowMap(Preconditioned(_Lagging(1.2)), span=_SPAN)
    exact_map = FlowMap(ExactHead(), aimed=True, span=_SPAN)

    def loss(student: FlowMap, teacher: Denoiser | None, pair: Prediction, step: float) -> Tensor:
        objective = _Stepped(student, teacher)
        with torch.enable_grad():
            weighted = objective(pair.clean, None, Chosen(place, pair.noise), step)
        return _unweighted(weighted.detach(), level, step)

    def sizes(step: float) -> Tensor:
        """Return the gap and the distance, with the right teacher and with a wrong one: (2, 2)."""
        trained = loss(lagging, None, Prediction(clean, noise), step).view_as(weights)
        expected = (weights * trained).sum(1)
        rows = []
        for of_mixture, of_gaussian in (mixture(), gaussian()), (mixture(1), mixture()):
            gap = expected - loss(lagging, of_mixture, mean_pair, step)
            distance = loss(exact_map, of_gaussian, mean_pair, step).sqrt()
            rows.append(torch.stack([gap.abs().mean(), distance.mean()]))
        return torch.stack(rows)

    right, wrong = (sizes(1e-3) / sizes(5e-4)).log2() - double([2, 3])
    return right, wrong.abs().min()


@check(15, 1e-3)
def continuous_limit() -> Errors:
    """As its step vanishes, the consistency gradient tends to that of 2 Phi . d Phi- / dt.

    For each item, the gradient of `Continuous` is held against that of the discrete loss, with a
    step of 1e-7 and the weight (pi / 2) alpha / sigma. That is done with a teacher and without,
    fully warmed up and halfway, where the other half is denoising. Control: a step in time alone,
    with x held still.
    """
    count, step = 40, 1e-7
    network = _Bend([[0.7]] * count)
    student = FlowMap(Preconditioned(network), span=_SPAN)
    place = torch.linspace(0.01, 0.99, count).double()
    t = SCHEDULE.time(ladder(place, _SPAN).ratio)
    level, nearer = SCHEDULE.level(t), SCHEDULE.level(t - step)
    item = Prediction(mixture().sample(count), torch.randn(count, 2).double())
    x, speed = level.mix(*item), math.pi / 2

    @torch.enable_grad()
    def errors(teacher: Denoiser | None, progress: float, warmth: float) -> Tensor:
        objective = Continuous(student, teacher)
        loss = objective(item.clean, None, Chosen(place, item.noise), progress)
        pair, phi = teacher(x, level) if teacher else item, student(x, level).clean
        denoising = (speed / level.sigma) ** 2 * (phi - pair.clean).square().mean(1)

        def error(stepped: Tensor) -> Tensor:
            goal = student(stepped, nearer).clean.detach()
            discrete = speed / level.ratio * (phi - goal).square().mean(1) / step
            expected = denoising.lerp(discrete, warmth * (place > ANCHORED).double())
            gap = (loss - expected).sum()
            return torch.autograd.grad(gap, network.weight, retain_graph=True)[0]

        return torch.stack([error(nearer.mix(*pair)), error(x)])

    cases = (mixture(), 1.0, 1.0), (mixture(), 0.05, 0.38125), (None, 1.0, 1.0), (None, 0.425, 0.5)
    right, wrong = torch.cat([errors(*case) for case in cases], 1)
    return right, wrong
