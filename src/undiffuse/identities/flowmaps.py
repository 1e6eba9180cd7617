"""Flow maps, and the gradients that distil them."""

import torch
from torch import Tensor, nn

from undiffuse.core import CLEAN, Cosine, Denoiser, FlowMap, Level, Preconditioned
from undiffuse.distillation import Variational
from undiffuse.distillation.continuous import drift
from undiffuse.identities.bench import double, draws, mixture, plane
from undiffuse.identities.checks import Errors, check
from undiffuse.oracles import Gaussian
from undiffuse.sampling import Heun, solve

SCHEDULE = Cosine()


def _flow(data: Denoiser, x: Tensor, start: float, stop: float) -> Tensor:
    times = torch.linspace(start, stop, 150, dtype=torch.float64)
    return solve(data, x, [*map(SCHEDULE.level, times)], Heun())


class _Bend(nn.Module):
    """A small smooth network, with one weight."""

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(double(weight))

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return torch.sin(self.weight * x + x.flip(1) / 2 + time[:, None])


def _student(weight: float) -> FlowMap:
    return FlowMap(Preconditioned(_Bend(weight)))


def _noised(t: float, points: Tensor) -> Tensor:
    """The weights that make a sum over `points` a mean over the mixture at time t."""
    return mixture().log_density(points, SCHEDULE.level(t)).softmax(0)


@check(12, 1e-3)
def semigroup() -> Errors:
    """The flow from t to u and on to s is the flow from t to s.

    Control: a DDIM step in place of the second part.
    """
    data, x = mixture(), torch.randn(50, 2).double()
    halfway, whole = _flow(data, x, 0.9, 0.5), _flow(data, x, 0.9, 0.1)
    step = FlowMap(data).jump(halfway, SCHEDULE.level(0.5), SCHEDULE.level(0.1))
    return _flow(data, halfway, 0.5, 0.1) - whole, step - whole


@check(12, 2e-3)
def pulled_back_loss() -> Errors:
    """The flow-map loss over x_t is the same loss over the noise that flows to x_t.

    Control: over noise that is only rescaled.
    """
    data, z, level = mixture(), plane(7.0, 57), SCHEDULE.level(0.6)

    def loss(x: Tensor, end: Tensor, weights: Tensor) -> Tensor:
        return weights @ (_student(0.7)(x, level).clean - end).square().sum(1)

    direct, ends = loss(z, _flow(data, z, 0.6, 0.3), _noised(0.6, z)), _flow(data, z, 1.0, 0.3)
    pulled, wrong = (loss(x, ends, _noised(1.0, z)) for x in (_flow(data, z, 1.0, 0.6), z))
    return pulled / direct - 1, wrong / direct - 1


class _Affine(nn.Module):
    """Makes a preconditioned head the generator G(z) = scale z + shift, at pure noise."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(double([1.5, 0.4]))

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.weights[0] * x + self.weights[1]


@check(13, 0.01)
def vsd_gradient() -> Errors:
    """The difference of two scores, through the generator, is the gradient of their KL.

    Control: a fake score that has not kept up with the generator.
    """
    network, level, count = _Affine(), Level.unit(0.8), 400_000

    def normal(mean: Tensor | float, std: Tensor | float) -> Gaussian:
        return Gaussian(double([float(mean)]), double([[float(std) ** 2]]))

    def error(fake: Gaussian) -> Tensor:
        student, teacher = FlowMap(Preconditioned(network)), normal(-0.5, 0.7)
        objective = Variational(
            student, teacher, [fake], [1e9], lambda u: 0.8 + 0 * u, normalised=False
        )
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


def _given(x: Tensor, level: Level) -> tuple[Tensor, Tensor, Tensor]:
    """Clean items on a grid, their noises for each x, and their posterior weights: (B, N, ...)."""
    clean = plane(5.0, 61)
    noise = (x[:, None] - level.alpha * clean) / level.sigma
    weights = (mixture().log_density(clean) - noise.square().sum(2) / 2).softmax(1)
    return clean.expand_as(noise), noise, weights


@check(14, 1e-3)
def shared_noise_step() -> Errors:
    """Given x_t, the mean of x_s with the same clean item and noise is DDIM's step.

    Control: with fresh noise.
    """
    x, level, nearer = torch.randn(8, 2).double(), SCHEDULE.level(0.6), SCHEDULE.level(0.4)
    (clean, noise, weights), ddim = _given(x, level), nearer.mix(*mixture()(x, level))
    shared, fresh = ((weights[..., None] * nearer.mix(clean, z)).sum(1) for z in (noise, 0 * noise))
    return shared - ddim, fresh - ddim


@check(14, 0.1)
def training_is_distillation() -> Errors:
    """The losses of consistency training and distillation differ as the step squared.

    The error is the slope's distance from 2. Control: a wrong teacher, which gives 1.
    """
    x, level = mixture().sample(40), SCHEDULE.level(0.5)
    (clean, noise, weights), online = _given(x, level), _student(1.2)(x, level).clean

    def gap(teacher: Denoiser, step: float) -> Tensor:
        nearer = SCHEDULE.level(0.5 - step)

        def loss(y: Tensor) -> Tensor:
            goal = _student(0.4)(y.flatten(0, 1), nearer).clean.reshape(y.shape)
            return (online[:, None] - goal).square().sum(2)

        trained = (weights * loss(nearer.mix(clean, noise))).sum(1)
        return (trained - loss(nearer.mix(*teacher(x, level))[:, None])[:, 0]).abs().mean()

    right, wrong = ((gap(each, 2e-3) / gap(each, 1e-3)).log2() for each in (mixture(), mixture(1)))
    return right - 2, wrong - 2


@check(15, 1e-3)
def continuous_limit() -> Errors:
    """As its step vanishes, the consistency gradient tends to that of 2 Phi . d Phi- / dt.

    Control: the partial derivative in time, with x held still.
    """
    student, x, t, step = _student(0.7), mixture().sample(40), double([0.5] * 40), 1e-5
    level, nearer = SCHEDULE.level(t), SCHEDULE.level(t - step)
    pair = mixture()(x, level)
    goal, velocity = student(nearer.mix(*pair), nearer).clean, pair.velocity(SCHEDULE.rate(t))

    def error(velocity: Tensor) -> Tensor:
        change = drift(student, x, t, velocity, CLEAN, SCHEDULE)
        with torch.enable_grad():
            phi = student(x, level).clean
            gap = (phi - goal).square() / step - 2 * phi * change
            return torch.autograd.grad(gap.mean(), [*student.parameters()])[0]

    return error(velocity), error(0 * velocity)
