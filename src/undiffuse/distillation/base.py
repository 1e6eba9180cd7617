"""What the objectives of flow maps share."""

from typing import ClassVar, Self

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Draws, FlowMap, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import Span, require_denoiser, uncompiled
from undiffuse.core.flowmap import ladder
from undiffuse.core.level import per_item
from undiffuse.errors import InputError
from undiffuse.objectives import Objective


class StudentObjective(Objective):
    """An objective that trains a `FlowMap`. The teacher gets no gradient.

    Its networks stay in evaluation mode, also after `train()`. Dropout would blur the teacher, and
    make the student and its own target two functions.

    Args:
        student: The flow map to train.
        teacher: The denoiser to distil, or None to learn from the data alone.
    """

    needs_teacher: ClassVar[bool] = False
    needs_aim: ClassVar[bool] = False  # Whether the student must be told its target level.

    def __init__(self, student: FlowMap, teacher: Denoiser | None) -> None:
        super().__init__()
        name = type(self).__name__
        if not isinstance(uncompiled(student), FlowMap):
            raise InputError(f"{name} trains a FlowMap, such as FlowMap.from_teacher(denoiser).")
        if self.needs_aim and not student.aimed:
            raise InputError(
                f"{name} needs a FlowMap with aimed=True, whose network takes the keyword gap."
            )
        if teacher is None and self.needs_teacher:
            raise InputError(f"{name} needs a teacher.")
        trained = {weight for weight in student.parameters() if weight.requires_grad}
        if teacher is not None and trained & set(require_denoiser(teacher).parameters()):
            raise InputError(
                "The student shares its weights with the teacher, which would change with it: use "
                "FlowMap.from_teacher(teacher), which copies them."
            )
        self.student, self.teacher = student, teacher
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Set this objective's own mode, and keep its networks in evaluation mode."""
        super().train(False)
        self.training = mode
        return self


class FlowRegression(StudentObjective):
    """The base of the objectives in which a student learns the probability-flow ODE's flow.

    Args:
        student: The flow map to train, over its own span.
        teacher: The denoiser whose flow is learned, or None to learn from the data alone.
        knee: The norm at which `distance` turns from quadratic to linear. That tames the spikes
            where the flow parts between modes. The theorems are for None, the plain square.
    """

    def __init__(
        self, student: FlowMap, teacher: Denoiser | None = None, knee: float | None = None
    ) -> None:
        super().__init__(student, teacher)
        self.knee = knee

    @property
    def span(self) -> Span:
        """The lowest and highest sigma / alpha to train on, which are the student's."""
        return self.student.span

    def distance(self, error: Tensor) -> Tensor:
        """Measure each item's error by its mean square, or with a knee c by the pseudo-Huber loss.

            d(error) = 2 c (sqrt(|error|^2 + c^2) - c) / D,    for items of D values.

        Song and Dhariwal 2023, arXiv:2310.14189, scaled to be the mean square for a small error.

        Args:
            error: The errors, (B, ...).

        Returns:
            The distances, (B,).
        """
        squares = error.square().flatten(1).mean(1)
        if self.knee is None:
            return squares
        return 2 * squares / (1 + torch.sqrt(1 + squares * error[0].numel() / self.knee**2))

    def miss(self, predicted: Prediction, goal: Tensor, level: Level, target: Level) -> Tensor:
        """Turn a jump's error into the velocity's, so that short jumps count like long ones.

            (alpha_s clean + sigma_s noise - goal) / (sigma_t alpha_s - alpha_t sigma_s)

        On levels of unit norm, the divisor is the sine of the angle between them.

        Args:
            predicted: The student's pair, each (B, ...).
            goal: Where the jump should end, (B, ...).
            level: The level t that it starts from.
            target: The level s that it ends at.

        Returns:
            The error, (B, ...).
        """
        sine = level.sigma * target.alpha - level.alpha * target.sigma
        return (target.mix(*predicted) - goal) / per_item(sine, goal)

    def targets(self, place: Tensor, draws: Draws, level_share: float) -> tuple[Tensor, Level]:
        """Draw a target at or below each item's place.

        Of the targets that are not the item's own level, two fifths are clean data, and the rest
        are uniform in between. That hand-set share trades one-step samples against shorter jumps.

        Args:
            place: Each item's place on the ladder, (B,).
            draws: The source of randomness.
            level_share: The share of items whose target is their own level.

        Returns:
            The targets' places, (B,).
            Their levels.
        """
        share = ((draws.uniform().to(place) / (1 - level_share) - 0.4) / 0.6).clamp(0, 1)
        target = ladder(share * place, self.span)
        return share * place, Level(target.alpha.where(share > 0, 1), target.sigma * (share > 0))


def advance(
    teacher: Denoiser, x: Tensor, level: Level, target: Level, condition: Conditioning
) -> tuple[Tensor, Tensor]:
    """Take one Heun step of the teacher, with separate levels for each item.

    The formula is that of `sampling.Heun`. Karras et al. 2022, arXiv:2206.00364, algorithm 1.

    Args:
        teacher: The denoiser whose ODE is followed.
        x: The batch, (B, ...).
        level: The level of each item, of unit norm.
        target: The level that each is to reach, of unit norm.
        condition: What the teacher is told about each item.

    Returns:
        The batch at `target`, (B, ...).
        The teacher's clean estimate at the end of the step, (B, ...).
    """
    start = teacher(x, level, condition)
    end = teacher(target.mix(*start), target, condition)
    change = Level(target.alpha - level.alpha, target.sigma - level.sigma)
    return x + change.mix(start.clean + end.clean, start.noise + end.noise) / 2, end.clean
