"""Few-step generators: denoisers that also see the level that they are to reach."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import Denoiser, Span, require_denoiser
from undiffuse.core.level import CLEAN, Level, Prediction, exact
from undiffuse.errors import InputError

# Levels are spaced linearly below this sigma / alpha, where the flow is nearly straight, and
# geometrically above. It is hand-set: a lower knee spends more levels on fine detail.
KNEE = 0.1


def ladder(place: Tensor | float, span: Span) -> Level:
    """Return levels across a span, evenly spaced in log(r + KNEE), where r = sigma / alpha.

        r + KNEE = (low + KNEE) ((high + KNEE) / (low + KNEE))^place

    The spacing is this library's own. It has the role of the grid of Karras, Aittala, Aila and
    Laine 2022, arXiv:2206.00364, eq. 5.

    Args:
        place: From 0 at the bottom of the span to 1 at its top: a number, or (B,).
        span: The ratios low and high.

    Returns:
        The level of norm 1 at each place.
    """
    low, high = span
    growth = ((high + KNEE) / (low + KNEE)) ** exact(place)
    return Level.unit(low + (low + KNEE) * (growth - 1))


def angle(level: Level) -> Tensor:
    """Return the angle atan2(sigma, alpha) of a level: 0 for data, and pi / 2 for noise."""
    return torch.atan2(level.sigma, level.alpha)


class FlowMap(Denoiser):
    """A generator that jumps from one level to another in one call.

        (clean, noise)        = head(x, level, gap),    gap = angle(level) - angle(target)
        Phi(x, level, target) = alpha_target clean + sigma_target noise

    The pair mixes to x at `level`, so Phi(x, level, level) = x by construction. With a clean target
    this is a consistency model (Song, Dhariwal, Chen and Sutskever 2023, arXiv:2303.01469,
    section 3). On the VE schedule it has the form of CTM (Kim et al. 2023, arXiv:2310.02279), and
    on the linear one that of MeanFlow (Geng et al. 2025, arXiv:2505.13447).

    The objectives of `distillation` and `sample` both read the arguments below, so a student is
    sampled as it was trained. They are not in its state dict: give them again when you load one.

    Args:
        head: The denoiser that gives the pair.
        aimed: Whether the network gets the keyword `gap`, as `Trajectory` and `MeanFlow` need. If
            not, each level has the one target that it was trained for.
        span: The range of sigma / alpha that it is trained on. Sampling starts at its top. By
            default, the head's.
        ratios: The falling values of sigma / alpha at which it is called, if only at some, as
            `Variational` needs. Sampling may stop after any of them.
        steps: The one number of even steps that it takes, as `Progressive` and `Knowledge` need.
    """

    def __init__(
        self,
        head: Denoiser,
        aimed: bool = False,
        span: Span | None = None,
        ratios: Sequence[float] | None = None,
        steps: int | None = None,
    ) -> None:
        super().__init__(span or require_denoiser(head).finite_span, head.prior)
        if ratios and not (ratios[-1] > 0 and all(a >= b for a, b in pairwise(ratios))):
            raise InputError(f"A student's ratios must be above 0 and falling, not {ratios}.")
        self.head, self.aimed, self.ratios, self.steps = head, aimed, ratios, steps

    @classmethod
    def from_teacher(cls, teacher: Denoiser, **options: Any) -> Self:
        """Make a student whose head is a trainable copy of `teacher`. `options` are as above."""
        head = copy.deepcopy(teacher)
        frozen = not any(weight.requires_grad for weight in head.parameters())
        return cls(head.requires_grad_() if frozen else head, **options)

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, target: Level = CLEAN
    ) -> Prediction:
        """Predict the pair, each (B, ...), that mixes to x at `level` and to Phi at `target`."""
        aim = {"gap": angle(level) - angle(target)} if self.aimed else {}
        return self.head(x, level, condition, **aim)

    if TYPE_CHECKING:
        __call__ = forward

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        return self.head.start(noise, level, condition)

    def levels(self, steps: int | None = None) -> list[Level]:
        """Return the levels of `steps` calls, by default as trained, and then the clean level."""
        trained = len(self.ratios) if self.ratios else self.steps
        steps = steps or trained or 1
        if trained and (steps > trained if self.ratios else steps != trained):
            count = f"at most {trained}" if self.ratios else trained
            raise InputError(f"This student is trained for {count} step(s), and not for {steps}.")
        if self.ratios:
            return [*map(Level.unit, self.ratios[:steps]), CLEAN]
        return [*(ladder(1 - step / steps, self.span) for step in range(steps)), CLEAN]

    def jump(
        self, x: Tensor, level: Level, target: Level, condition: Conditioning = None
    ) -> Tensor:
        """Carry x to another level: Phi(x, level, target).

        Args:
            x: The noisy batch: (B, ...).
            level: Its level.
            target: The level to reach.
            condition: What is given.

        Returns:
            The batch at `target`: (B, ...).
        """
        return target.mix(*self(x, level, condition, target))


def require_score(denoiser: Denoiser) -> Denoiser:
    """Return a denoiser, or raise an InputError if it is a `FlowMap` or holds one."""
    if any(isinstance(part, FlowMap) for part in require_denoiser(denoiser).modules()):
        raise InputError(
            "A FlowMap jumps between levels and gives no score, so it has no likelihood: use its "
            "teacher."
        )
    return denoiser
