"""Variational score distillation."""

import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from undiffuse.core import Denoiser, Draws, FlowMap, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.distillation.base import StudentObjective
from undiffuse.distillation.moments import Matching
from undiffuse.errors import InputError
from undiffuse.objectives.levels import Levels, LogNormal

# All are hand-set.
LOWEST = 0.02  # The lowest sigma / alpha at which the scores are compared.
FAKE_RATE = 2  # The fake scores' learning rate, over the student's.
MOST_LONE_UPDATES = 10  # The student's updates before untrained fake scores are an error.


def _checksum(module: nn.Module) -> float:
    """Return a number that each step of an optimiser changes, even at a gradient of zero."""
    trained = (weight.detach() for weight in module.parameters() if weight.requires_grad)
    return sum(float(weight.float().norm()) + weight._version for weight in trained)


class Variational(StudentObjective):
    """Variational score distillation (VSD, DMD), which matches the teacher's distribution.

    With x = alpha G(z) + sigma noise, the gradient of KL(the student's x || the teacher's x) is

        E[(fake score(x) - teacher's score(x)) . dx / d weights]
            = E[(alpha / sigma)^2 (fake clean - teacher's clean) . dG / d weights].

    The fake score is that of the student's own samples. A second denoiser learns it, from the same
    call that gives the student its gradient, and keeps up by a higher learning rate. Wang et al.
    2023, arXiv:2305.16213, and Yin et al. 2024, arXiv:2311.18828, eq. 7.

    The student G is called at each of its `ratios`, with fresh noise between, and may stop at any
    (after Yin et al. 2024, arXiv:2405.14867). This library gives each stop a fake score of its own:
    under a shared one, the stops' faults cancel and stay.

    One backward pass trains both, so one optimiser will do: give it `parameter_groups`. The batch
    that a call gets gives only the shape, type and device, as no data is needed.

    Args:
        student: The generator to train. Its `ratios` say where it is called: 2.5 suits one step on
            standardised data, and 2.5 and 0.5 two.
        teacher: The denoiser to distil.
        fakes: A denoiser to train for each of those ratios, or an empty list to learn by
            `matchings` alone. By default, copies of the student's head.
        levels: Maps quantiles (B,) to the sigma / alpha at which the scores are compared. By
            default a `LogNormal`.
        normalised: Whether to replace (alpha / sigma)^2 by one over the teacher's mean absolute
            residual, which evens out the levels (arXiv:2311.18828, eq. 8). If not, the gradient is
            the KL's.
        matchings: A loss in features for each ratio, or none. It holds the student to real items,
            where the scores would hand it the teacher's faults.
    """

    needs_teacher = True
    teacher: Denoiser

    def __init__(
        self,
        student: FlowMap,
        teacher: Denoiser,
        fakes: Sequence[Denoiser] | None = None,
        levels: Levels | None = None,
        normalised: bool = True,
        matchings: Sequence[Matching] = (),
    ) -> None:
        super().__init__(student, teacher)
        if not student.ratios:
            raise InputError(
                "Variational trains a student at fixed levels: name them, as in "
                "FlowMap.from_teacher(teacher, ratios=[2.5])."
            )
        if fakes is None:
            fakes = [copy.deepcopy(student.head) for _ in student.ratios]
        low, high = teacher.finite_span
        self.fakes, self.matchings = nn.ModuleList(fakes).eval(), nn.ModuleList(matchings)
        self.levels, self.normalised = levels or LogNormal((max(low, LOWEST), high)), normalised
        self.stops, self.stop = [*map(Level.unit, student.ratios)], 0
        self._turn: int | None = 0  # It counts the calls, unless a loop calls `begin`.
        self._student_sums: set[float] = set()
        self._fake_sums: set[float] = set()

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Return an optimiser's groups: the student at the rate `lr`, and the fakes at twice it."""
        rates = (self.student, lr), (self.fakes, FAKE_RATE * lr)
        return [{"params": list(module.parameters()), "lr": rate} for module, rate in rates]

    def begin(self, iteration: int, progress: float) -> None:
        """Choose the stop for all passes of one iteration. `training.fit` calls this.

        In a loop that never does, each call of the objective is an iteration.
        """
        self._turn = None
        self._choose_stop(iteration)

    def _choose_stop(self, iteration: int) -> None:
        """Take each stop in turn, and the first twice as often."""
        self.stop = iteration % (len(self.stops) + 1) % len(self.stops)
        if self.matchings:
            cast(Matching, self.matchings[self.stop]).advance()

    def _require_learning_fakes(self) -> None:
        """Raise an InputError if the student keeps being updated and the fake scores never are."""
        if len(self._fake_sums) > 1 or not self.fakes:
            return
        self._fake_sums.add(_checksum(self.fakes))
        self._student_sums.add(_checksum(self.student))
        if len(self._student_sums) > MOST_LONE_UPDATES:
            raise InputError(
                "The student is being trained and its fake score is not: give the optimiser "
                "objective.parameter_groups(lr)."
            )

    def _generate(self, like: Tensor, condition: Conditioning, draws: Draws) -> Tensor:
        last = self.stop
        x = self.student.start(draws.normal(like), self.stops[0], condition)
        with torch.no_grad():
            for level, following in zip(self.stops[:last], self.stops[1:], strict=False):
                x = following.mix(self.student(x, level, condition).clean, draws.normal(like))
        return self.student(x, self.stops[last], condition).clean

    def loss(self, like: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Return the fake score's loss, plus a term of value 0 with the student's gradient."""
        if self._turn is not None and torch.is_grad_enabled():
            self._require_learning_fakes()
            self._choose_stop(self._turn)
            self._turn = (self._turn + 1) % (len(self.stops) + 1)
        sample = self._generate(like, condition, draws)
        terms = [self._scores(sample, condition, draws)] if self.fakes else []
        terms += [self.matchings[self.stop](sample, condition)] if self.matchings else []
        return torch.stack(terms).sum(0)

    def _scores(self, sample: Tensor, condition: Conditioning, draws: Draws) -> Tensor:
        clean, level = sample.detach(), Level.unit(self.levels(draws.stratified().to(sample)))
        x = level.mix(clean, draws.normal(clean))
        fake = self.fakes[self.stop](x, level, condition).clean
        loss = ((fake - clean) / per_item(level.sigma, x)).square().flatten(1).mean(1)
        with torch.no_grad():
            real, weight = self.teacher(x, level, condition).clean, level.ratio**-2
            if self.normalised:
                floor = level.sigma / x[0].numel() ** 0.5  # Set by hand, to bound the weight.
                weight = 1 / ((clean - real).abs().flatten(1).mean(1) + floor)
            gradient = per_item(weight, x) * (fake - real)
        return loss + ((sample - clean) * gradient).flatten(1).mean(1)
