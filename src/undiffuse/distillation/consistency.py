"""Discrete-time consistency: the student, one step nearer the data, is its own target.

By the semigroup law, the exact flow map is a fixed point.
"""

import torch
from torch import Tensor

from undiffuse.core import Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.flowmap import ladder
from undiffuse.core.level import per_item
from undiffuse.distillation.base import FlowRegression, advance

# The teacher's step, as a share of the ladder. A hand-set default: a shorter step has less Heun
# error, but what the student learns at the bottom climbs one step at a time, so it needs a longer
# run.
TAUGHT_STEP = 1 / 12


class Consistency(FlowRegression):
    """Consistency distillation, or without a teacher consistency training, towards clean data.

        loss = d((Phi(x_t, t) - Phi-(x_u, u)) / (sigma_t min(1, 3 h))),

    where u lies a step h below t on the ladder. x_u is the teacher's Heun step from x_t, or else
    alpha_u clean + sigma_u noise with the item and noise of x_t. Song et al. 2023,
    arXiv:2303.01469, algorithms 2 and 3, with no moving average in the target (Song and Dhariwal
    2023, arXiv:2310.14189).

    On the last step, the target is the teacher's clean estimate, or the item. Without that anchor,
    a constant would be consistent too. The divisor keeps errors of one size across levels and
    steps, and its 3 is set by hand.

    Args:
        student: The flow map to train.
        teacher: The denoiser to distil, or None to learn from the data alone.
        knee: The norm at which the distance d turns linear, or None for the mean square.
    """

    @property
    def needs_progress(self) -> bool:
        """Whether calls must give `progress`: without a teacher, the step shrinks over the run."""
        return self.teacher is None

    def step(self, progress: float) -> float:
        """Give the step h, as a share of the ladder, at `progress` from 0 to 1.

        With a teacher it is `TAUGHT_STEP`. Without one, x_u is right only to first order, so the
        step starts as the whole ladder, which is denoising, and shrinks (Geng et al. 2024,
        arXiv:2406.14548). Here it holds for a fifth of the run and then halves seven times. Those
        numbers are set by hand: a short step has less bias, and a noisier gradient.
        """
        return (
            TAUGHT_STEP
            if self.teacher is not None
            else 2.0 ** (-7 * max(0.0, progress - 0.2) / 0.8)
        )

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        place, noise, step = draws.stratified().to(clean), draws.normal(clean), self.step(progress)
        level, nearer = ladder(place, self.span), ladder((place - step).clamp(min=0), self.span)
        x, stepped, anchor = level.mix(clean, noise), nearer.mix(clean, noise), clean
        with torch.no_grad():
            if self.teacher is not None:
                stepped, anchor = advance(self.teacher, x, level, nearer, condition)
            goal = self.student(stepped, nearer, condition).clean
            goal = goal.where(per_item(place > step, x) > 0, anchor)
        error = self.student(x, level, condition).clean - goal
        return self.distance(error / per_item(level.sigma * min(1, 3 * step), x))


class Trajectory(FlowRegression):
    """A consistency trajectory model: a jump from any level t to any target s below it.

        loss = d((Phi(x_t, t, s) - Phi-(x_u, u, s)) / (3 h sin(the angle from s to t))),

    where x_u is the teacher's Heun step of h = `TAUGHT_STEP`, or to s if that is nearer. Kim et al.
    2024, arXiv:2310.02279. Unlike theirs, this loss is taken at s, and has no adversarial term.

    Where s = t, the student learns the teacher's clean estimate. That is so for 15% of the items, a
    hand-set share that trades the anchor against the jumps. The 3 is that of `Consistency`.

    Args:
        student: An aimed flow map to train.
        teacher: The denoiser to distil. It is required.
        knee: The norm at which the distance d turns linear, or None for the mean square.
    """

    needs_teacher = needs_aim = True

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        assert self.teacher is not None
        place, noise = draws.stratified().to(clean), draws.normal(clean)
        level, (lower, target) = ladder(place, self.span), self.targets(place, draws, 0.15)
        nearer, x = ladder((place - TAUGHT_STEP).maximum(lower), self.span), level.mix(clean, noise)
        with torch.no_grad():
            stepped, anchor = advance(self.teacher, x, level, nearer, condition)
            goal = self.student.jump(stepped, nearer, target, condition)
            goal = goal.where(per_item((place > TAUGHT_STEP) | (lower > 0), x) > 0, anchor)
        predicted = self.student(x, level, condition, target)
        still = place - lower < 1e-3  # A jump too short to divide by counts as s = t.
        aim = Level(target.alpha.where(~still, 1), target.sigma * ~still)
        goal = goal.where(per_item(still, x) == 0, anchor)
        return self.distance(self.miss(predicted, goal, level, aim) / (3 * TAUGHT_STEP))
