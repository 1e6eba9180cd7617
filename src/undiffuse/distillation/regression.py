"""Regression on where a teacher goes: all the way, or two steps."""

import copy

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Draws, FlowMap, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.flowmap import ladder
from undiffuse.distillation.base import FlowRegression, advance
from undiffuse.errors import InputError

# Set by hand. More start from a finer solve of the teacher, and leave each stage less of the run.
HALVINGS = 3


class Knowledge(FlowRegression):
    """Regress the teacher's full solve, from the top of the span to clean data.

        loss = d(Phi(start, top) - end)

    Luhman and Luhman 2021, arXiv:2101.02388. The pairs are solved once, and used often.

    Args:
        student: The flow map to train, with `steps=1`. It starts at the top of its span.
        teacher: Not called, since the pairs hold its answers.
        knee: The norm at which the distance d turns linear, or None for the mean square.
    """

    def __init__(
        self, student: FlowMap, teacher: Denoiser | None = None, knee: float | None = None
    ) -> None:
        super().__init__(student, teacher, knee)
        if student.steps != 1:
            raise InputError("Knowledge trains a single jump: give its FlowMap steps=1.")

    def loss(self, pairs: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Give the loss (B,) of each of `pairs` (B, 2, ...), which holds a start and its end."""
        start, end = pairs.unbind(1)
        return self.distance(self.student(start, ladder(1.0, self.span), condition).clean - end)


class Progressive(FlowRegression):
    """Progressive distillation: one step of the student learns two of the stage before.

        loss = d((Phi(x_t, t, s) - Psi(Psi(x_t, t, u), u, s)) / sin(the angle from s to t)),

    where u is halfway from t to s on the ladder, and Psi is the student of the stage before.
    Salimans and Ho 2022, arXiv:2202.00512, algorithm 2. In the first stage, Psi is a Heun step of
    the teacher and then a DDIM step. The count of steps halves `HALVINGS` times.

    Args:
        student: The flow map to train. Its `steps` are how many it takes in the end.
        teacher: The denoiser to distil.
        knee: The norm at which the distance d turns linear, or None for the mean square.
    """

    needs_teacher = True

    def __init__(self, student: FlowMap, teacher: Denoiser, knee: float | None = None) -> None:
        super().__init__(student, teacher, knee)
        if not student.steps:
            raise InputError("Progressive needs the final count: give its FlowMap, say, steps=4.")
        self.earlier = copy.deepcopy(student).requires_grad_(False)
        self.steps, self.stage = student.steps, 0

    @property
    def needs_progress(self) -> bool:
        """Whether calls must give `progress`. They must, as it decides the stage."""
        return True

    def get_extra_state(self) -> Tensor:
        """Give the stage, for a checkpoint."""
        return torch.tensor(self.stage)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the stage from a checkpoint."""
        self.stage = int(state)

    def reach(self, progress: float) -> None:
        """Start the next stage if it is due at `progress`, and freeze the student as Psi.

        Later stages are harder. The hand-set power of 0.6 gives the four stages 10%, 22%, 30% and
        38% of the run.
        """
        if (stage := min(HALVINGS, int((HALVINGS + 1) * progress**0.6))) > self.stage:
            self.stage = stage
            self.earlier.load_state_dict(self.student.state_dict())

    def _rung(self, rung: Tensor, count: int) -> Level:
        """Return the level of each `rung` on a ladder of `count` steps. Rung 0 is clean data."""
        level = ladder(rung / count, self.span)
        return Level(level.alpha.where(rung > 0, 1), level.sigma * (rung > 0))

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Give the loss (B,) of each item of `clean` (B, ...), at the present stage."""
        assert self.teacher is not None
        if torch.is_grad_enabled():  # A validation loss must not end a stage.
            self.reach(progress)
        count = self.steps * 2 ** (HALVINGS - self.stage)
        rung = (draws.stratified().to(clean) * count).floor().clamp(max=count - 1) + 1
        level, middle, target = (self._rung(rung - down, count) for down in (0, 0.5, 1))
        x = level.mix(clean, draws.normal(clean))
        with torch.no_grad():
            if self.stage:
                halfway = self.earlier.jump(x, level, middle, condition)
            else:
                halfway = advance(self.teacher, x, level, middle, condition)[0]
            previous = self.earlier if self.stage else self.teacher
            goal = target.mix(*previous(halfway, middle, condition))
        return self.distance(self.miss(self.student(x, level, condition), goal, level, target))
