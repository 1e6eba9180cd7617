"""A figure that tracks sample quality, for runs whose loss does not."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.evaluation.distances import discrepancy
from undiffuse.evaluation.features import features
from undiffuse.model import Model

FEWEST = 8


class Gauge:
    """The distance from `reference`, encoded items, to as many of a model's samples."""

    def __init__(self, reference: Tensor, seed: int, condition: Any = None) -> None:
        self._reference, self._seed = features(reference), seed
        self._condition = condition

    def at(self, model: Model, steps: int, **guidance: Any) -> float:
        try:
            batches = model.arrays(
                len(self._reference),
                steps=steps,
                seed=self._seed,
                condition=self._condition,
                **guidance,
            )
            samples = np.concatenate(list(batches))
        except InputError:  # They are not finite.
            return math.inf
        return discrepancy(self._reference, features(model.codec.encode(samples)))

    def __call__(self, student: Model) -> float:
        """The mean over the counts of steps that matter most."""
        counts = headline(student)
        return sum(self.at(student, steps) for steps in counts) / len(counts)


def headline(student: Model) -> list[int]:
    """The fewest steps that a student takes, and the most that it was trained for."""
    counts = (student.config.student and student.config.student.steps) or [1, 2]
    return sorted({counts[0], counts[-1]})
