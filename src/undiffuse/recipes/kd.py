"""Regression on the teacher's full solve (Luhman and Luhman 2021, arXiv:2101.02388)."""

from collections.abc import Callable

import numpy as np
import torch

from undiffuse.core import CLEAN, FlowMap
from undiffuse.core.flowmap import ladder
from undiffuse.distillation import Knowledge
from undiffuse.parts.samplers import Student
from undiffuse.recipes.distilling import Method
from undiffuse.recipes.teacher import ROUGH_CALLS, Examples, Teacher
from undiffuse.sampling import DEIS, solve
from undiffuse.training.update import Batch

SOLVED_SHARE = 0.3  # The share of the budget that is spent on solving the teacher's ODE.


class KnowledgeDistillation(Method):
    """This method regresses the student on the two ends of the teacher's ODE paths."""

    @torch.no_grad()
    def batches(self, teacher: Teacher, flow: FlowMap, student: Student) -> Callable[[int], Batch]:
        """Pair draws from the student's prior with where the teacher's ODE takes them."""
        places = torch.linspace(1, 0.1, ROUGH_CALLS, dtype=torch.float64)
        levels = [*(ladder(place, student.span) for place in places), CLEAN]
        parts = []
        for number, rows in enumerate(teacher.affordable_batches(SOLVED_SHARE, ROUGH_CALLS)):
            noise, condition, draws, _ = teacher.generation.start(rows)
            examples = teacher.reference[(np.asarray(rows) % len(teacher.reference)).tolist()]
            condition = teacher.training_condition(Examples(examples, condition), number, draws)
            start = flow.start(noise, levels[0], condition)
            end = solve(teacher.generation.guided, start, levels, DEIS(), condition)
            parts.append(Examples(torch.stack([start, end], 1), condition))
        return teacher.batches(teacher.minibatches(Examples.join(parts)), as_given=True)


METHOD = KnowledgeDistillation("kd", Knowledge, steps=1, momentum=0.95)
