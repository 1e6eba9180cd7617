"""The objectives that teach a flow map long jumps: each sees the student's true error.

The student is a Gaussian's exact flow map, whose velocity is off by a known vector for each item.
The gradient of the loss in that vector shows which error the objective saw, and the closed-form
flow says which it should have seen. So the exact map is a fixed point, and training moves towards
it.
"""

import torch
from torch import Tensor, nn

from undiffuse.core import CLEAN, Denoiser, FlowMap, Level, Linear, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.flowmap import KNEE, angle, ladder
from undiffuse.distillation import Knowledge, MeanFlow, Progressive, Trajectory
from undiffuse.distillation.consistency import TAUGHT_STEP
from undiffuse.identities.bench import double, mixture
from undiffuse.identities.checks import Errors, check
from undiffuse.identities.exact import Chosen, ExactHead, gaussian, gaussian_flow

_SPAN, _COUNT = (0.0, 3.0), 48


def _normal() -> Tensor:
    return torch.randn(_COUNT, 2).double()


def _places() -> Tensor:
    return torch.linspace(0.05, 0.99, _COUNT).double()


class _Erring(ExactHead):
    """A head with `error` in its velocity: -(sigma_t alpha_s - alpha_t sigma_s) of it a jump."""

    def __init__(self, error: Tensor) -> None:
        super().__init__()
        self.error = nn.Parameter(error.clone())

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, gap: Tensor | float = 0.0
    ) -> Prediction:
        (clean, noise), (alpha, sigma) = super().forward(x, level, condition, gap), level.like(x)
        return Prediction(clean - sigma * self.error, noise + alpha * self.error)

    @torch.enable_grad()
    def seen(
        self, objective: nn.Module, items: Tensor, draws: Chosen, progress: float = 1.0
    ) -> Tensor:
        """Return each loss's gradient in its error. In the plane, that of d(e) in e is e."""
        return torch.autograd.grad(objective(items, None, draws, progress).sum(), self.error)[0]


@check(17, 0.02)
def trajectory_target() -> Errors:
    """A trajectory model's jump is held against the teacher's step and its own jump from there.

    A velocity error e then counts as e (1 - sin(u to s) / sin(t to s)), and in full where the goal
    is the teacher's alone. The targets are clean data, halfway down, and the item's own level.
    Heun's error sets the tolerance. Control: a wrong teacher.
    """
    place, head = _places(), _Erring(_normal())
    place[0] = 0.002  # The last step's goal is the teacher's estimate, exact only for a short one.
    pick, share = double([[0.0, 0.595, 1.0], [0.0, 0.5, 1.0]]).repeat(1, _COUNT // 3)
    lower = share * place
    t, u, s = (
        angle(ladder(each, _SPAN)) for each in (place, (place - TAUGHT_STEP).maximum(lower), lower)
    )
    inherited = ((u - s).sin() / (t - s).sin()).nan_to_num(0.0)
    expected = (1 - inherited[:, None]) * head.error
    clean, draws = gaussian().sample(_COUNT), Chosen(place, _normal(), pick)

    def error(teacher: Denoiser) -> Tensor:
        objective = Trajectory(FlowMap(head, aimed=True, span=_SPAN), teacher)
        return (3 * TAUGHT_STEP) ** 2 * head.seen(objective, clean, draws) - expected

    return error(gaussian()), error(mixture())


@check(18, 1e-9)
def mean_flow_identity() -> Errors:
    """The mean velocity from t to s is v - (t - s) du / dt.

    With a teacher, `MeanFlow` sees exactly the error of u, and half warmed up also half of u - v.
    Without one, the exact map's gradient is the true velocity less the item's, whose mean is 0.
    Control: a student that takes v for u.
    """
    place, item, line = _places(), Prediction(gaussian().sample(_COUNT), _normal()), Linear()
    anywhere = Chosen(place, item.noise, torch.rand(_COUNT).double())
    halfway = Chosen(place, item.noise, 0.525)
    level, target = (line.at(ladder(each, _SPAN).ratio) for each in (place, place / 2))
    x = level.mix(*item)
    clean, noise = gaussian()(x, level)
    v, u = (
        noise - clean,
        (x - gaussian_flow(x, level, target)) / (level.sigma - target.sigma)[:, None],
    )

    def errors(aimed: bool) -> Tensor:
        erring, exact = _Erring(_normal()), _Erring(0 * _normal())
        taught = MeanFlow(FlowMap(erring, True, _SPAN), gaussian())
        alone = MeanFlow(FlowMap(exact, True, _SPAN))
        taught.student.aimed = alone.student.aimed = aimed
        return torch.stack(
            [
                erring.seen(taught, item.clean, anywhere) - erring.error,
                erring.seen(taught, item.clean, halfway, 0.05) - erring.error - (u - v) / 2,
                exact.seen(alone, item.clean, anywhere) - (v - (item.noise - item.clean)),
            ]
        )

    return errors(aimed=True), errors(aimed=False).abs().amax((1, 2)).min()


class _Stepping(_Erring):
    """A head that is not aimed, and jumps one of `count` even steps down the ladder."""

    def __init__(self) -> None:
        super().__init__(0 * _normal())
        self.count = nn.Parameter(double(1.0), requires_grad=False)

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, gap: Tensor | float = 0.0
    ) -> Prediction:
        place = (level.ratio / KNEE).log1p() / double(_SPAN[1] / KNEE).log1p()
        gap = angle(level) - angle(ladder(place - 1 / self.count, _SPAN))
        return super().forward(x, level, condition, gap)


@check(19, 2e-3)
def progressive_halving() -> Errors:
    """Two exact steps of one stage are one exact step of the next.

    So at every stage `Progressive` sees exactly the student's error. The first stage follows the
    teacher's solver, and is checked on steps so short that it is nearly exact. Control: a wrong
    teacher, and then stages that were each trained for steps of the wrong length.
    """
    clean, draws = gaussian().sample(_COUNT), Chosen(_places(), _normal())

    def errors(teacher: Denoiser, finer: int) -> Tensor:
        head, rows = _Stepping(), []
        first = Progressive(FlowMap(head, span=_SPAN, steps=512), teacher)
        later = Progressive(FlowMap(head, span=_SPAN, steps=1), teacher)
        for objective, progress, count in (
            (first, 0.05, 4096),
            *((later, *stage) for stage in ((0.2, 4), (0.5, 2), (1.0, 1))),
        ):
            head.error.zero_()
            head.count.fill_(finer * count)  # As the stage before left it.
            objective.reach(progress)
            head.error.copy_(_normal())
            head.count.fill_(count)
            rows.append(head.seen(objective, clean, draws, progress) - head.error)
        return torch.stack(rows)

    return errors(gaussian(), 2), errors(mixture(), 4).abs().amax((1, 2)).min()


@check(20, 1e-9)
def knowledge_regression() -> Errors:
    """Regression on the ends of the ODE's paths has the flow as its minimiser.

    `Knowledge` sees exactly the error of the student's one jump, which is sigma times that of its
    velocity. Control: ends that are paired with the wrong starts.
    """
    head, top = _Erring(_normal()), Level.unit(_SPAN[1])
    start = top.mix(gaussian().sample(_COUNT), _normal())
    end, objective = (
        gaussian_flow(start, top, CLEAN),
        Knowledge(FlowMap(head, True, _SPAN, steps=1)),
    )

    def error(ends: Tensor) -> Tensor:
        seen = head.seen(objective, torch.stack([start, ends], 1), Chosen(1.0, start))
        return seen - top.sigma**2 * head.error

    return error(end), error(end.roll(1, 0))
