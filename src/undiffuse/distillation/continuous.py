"""Continuous-time consistency: Phi must not change as x moves along the flow."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from undiffuse.core import CLEAN, Cosine, Draws, FlowMap, Level, Linear, Prediction, Schedule
from undiffuse.core.condition import Conditioning
from undiffuse.core.flowmap import ladder
from undiffuse.core.heads import full_precision
from undiffuse.core.level import per_item
from undiffuse.core.precision import without_autocast
from undiffuse.distillation.base import FlowRegression

# The lowest share of the ladder, on which the student only denoises, so that a constant is no
# solution. A hand-set default: more anchors it better, but a denoiser is the flow only for short
# jumps.
ANCHORED = 0.04


@torch.no_grad()
def drift(
    student: FlowMap,
    x: Tensor,
    t: Tensor,
    velocity: Tensor,
    target: Level,
    schedule: Schedule,
    condition: Conditioning = None,
) -> Tensor:
    """Differentiate the student's jump along a path, by one Jacobian-vector product.

        d Phi / dt = (partial Phi / partial x) velocity + partial Phi / partial t

    Lu and Song 2025, arXiv:2410.11081, call it the tangent. It is taken in full precision and with
    plain attention, since neither autocast nor the fused kernels have a forward mode to rely on.

    Args:
        student: The flow map Phi.
        x: The batch, (B, ...).
        t: Each item's time on `schedule`, (B,).
        velocity: dx / dt, (B, ...).
        target: The level that Phi jumps to, which is held fixed.
        schedule: Maps t to a level.
        condition: What the student is told about each item.

    Returns:
        The derivative, with no gradient, (B, ...).
    """

    def phi(x: Tensor, t: Tensor) -> Tensor:
        return student.jump(x, schedule.level(t), target, condition)

    with full_precision(student), without_autocast(x), sdpa_kernel(SDPBackend.MATH):
        return torch.func.jvp(phi, (x, t), (velocity, torch.ones_like(t)))[1]


class Continuous(FlowRegression):
    """Continuous-time consistency, on the cosine schedule. The target is clean data.

    As the step of `Consistency` vanishes, its gradient tends to that of Phi . d Phi- / dt. So the
    velocity u of the student's pair is pulled along that tangent:

        loss = d(u - u- - error),    error = (1 - w) (v - u-) + w alpha d Phi- / dt.

    The tangent is taken along v: the teacher's velocity, or else that of the item and its noise,
    which is right on average. The warmth w rises from 0, which is denoising, to 1. It stays 0 on
    the lowest `ANCHORED` of the ladder. After Lu and Song 2025, arXiv:2410.11081, with the knee in
    place of their normalised tangent, and without their learned weights.

    The knee must not lie far below the tangent's usual norm, which grows as the root of an item's
    size. If it does, a level at which the tangent grows loses weight, and the growth runs away.

    Args:
        student: The flow map to train.
        teacher: The denoiser to distil, or None to learn from the data alone.
        knee: The norm at which the distance d turns linear, or None for the mean square.
    """

    schedule: ClassVar[Schedule] = Cosine()
    damping: ClassVar[float] = 0.25

    @property
    def needs_progress(self) -> bool:
        """Whether calls must give `progress`. They must, as the tangent is warmed up."""
        return True

    def warmth(self, progress: float) -> float:
        """Give the tangent's share w at `progress` from 0 to 1.

        It rises over the first tenth of the run with a teacher, and from 30% to 55% without one.
        Those times are set by hand: the tangent means little until the student can denoise.

        Following the tangent only carries errors up the ladder, so each update's overshoot adds up.
        A share `damping` of denoising wears them down, and fades as the learning rate does.
        Without a teacher there is none, as it would drop small modes.
        """
        if self.teacher is None:
            return min(1.0, max(0.0, 4 * (progress - 0.3)))
        return min(1.0, 10 * progress) * (1 - self.damping * (1 - progress))

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        place, pair = draws.stratified().to(clean), Prediction(clean, draws.normal(clean))
        t = self.schedule.time(ladder(place, self.span).ratio)
        level, rate = self.schedule.level(t), self.schedule.rate(t)
        x, target = level.mix(*pair), self.target(place, draws)
        with torch.no_grad():
            velocity = (
                self.teacher(x, level, condition) if self.teacher is not None else pair
            ).velocity(rate)
        u = self.student(x, level, condition, target).velocity(rate)
        error = velocity - u.detach()
        if warmth := self.warmth(progress):
            change = self.change(x, t, velocity, target, condition)
            error = error.lerp(change, per_item(warmth * (place > ANCHORED), x))
        return self.distance(u - u.detach() - error)

    def target(self, place: Tensor, draws: Draws) -> Level:
        """Give the level that the student jumps to, which here is always clean data."""
        return CLEAN

    def change(
        self, x: Tensor, t: Tensor, velocity: Tensor, target: Level, condition: Conditioning
    ) -> Tensor:
        """Give alpha d Phi- / dt, (B, ...), for the arguments of `drift`.

        The factor alpha fades it out at high levels, where it is mostly the network's own error.
        """
        tangent = drift(self.student, x, t, velocity, target, self.schedule, condition)
        return per_item(self.schedule.level(t).alpha, x) * tangent


class MeanFlow(Continuous):
    """Learn the mean velocity u from any time t to any target s, on the linear schedule.

    There Phi = x - (t - s) u, so pulling u towards u + d Phi / dt gives it the target

        v - (t - s) du / dt.

    Geng et al. 2025, arXiv:2505.13447, eq. 6, whose r is our s. Where s = t, that is flow matching.
    Without a teacher, du / dt is taken along the student's own velocity, which varies far less than
    the item's. The warm-up is that of `Continuous`.

    Args:
        student: An aimed flow map to train.
        teacher: The denoiser to distil, or None to learn from the data alone.
        knee: The norm at which the distance turns linear, or None for the mean square.
    """

    needs_aim = True
    schedule: ClassVar[Schedule] = Linear()
    damping: ClassVar[float] = 0.0  # Its items with s = t are enough.

    def target(self, place: Tensor, draws: Draws) -> Level:
        """Draw a target for each of the places (B,).

        It is the item's own level for a quarter of them, or for half without a teacher. Those
        hand-set shares trade learning the velocity against learning the jumps.
        """
        _, level = self.targets(place, draws, 0.25 if self.teacher is not None else 0.5)
        return self.schedule.at(level.ratio)

    @torch.no_grad()
    def change(
        self, x: Tensor, t: Tensor, velocity: Tensor, target: Level, condition: Conditioning
    ) -> Tensor:
        """Give v - u - (t - s) du / dt, (B, ...), for the arguments of `drift`."""
        level, along = self.schedule.level(t), velocity
        if self.teacher is None:
            along = self.student(x, level, condition, level).velocity(self.schedule.rate(t))
        return velocity - along + drift(self.student, x, t, along, target, self.schedule, condition)
