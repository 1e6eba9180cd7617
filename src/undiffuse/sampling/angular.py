"""A solver for data that is nearly standard normal, as a table's numbers are within their bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level
from undiffuse.sampling.correcting import PredictorCorrector
from undiffuse.sampling.loop import Visit, Walk
from undiffuse.sampling.multistep import polynomial_mean


def _angle(level: Level) -> float:
    return math.atan2(level.sigma, level.alpha)


@dataclass(frozen=True)
class Angular(PredictorCorrector):
    """Predictor and corrector on a polynomial, in the level's angle, through the velocity. Order 3.

        z = x / sqrt(alpha^2 + sigma^2),    angle = atan(sigma / alpha)
        dz / d angle = v = cos(angle) noise - sin(angle) clean

    Salimans and Ho 2022, arXiv:2202.00512, appendix D. For standard normal data v is 0, so only
    the data's difference from that has to be integrated, and a few long steps are enough.

    The last step extends the clean estimate along a line in cos(angle), to cos(angle) = 1. That is
    exact for standard normal data, and for a value that is known. It is this library's own.
    """

    spacing: ClassVar[str] = "angle"
    long_steps: ClassVar[bool] = True

    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        angles, first, last = [_angle(v.level) for v in visits], _angle(start.level), _angle(target)
        velocities = [
            math.cos(angle) * visit.prediction.noise - math.sin(angle) * visit.prediction.clean
            for angle, visit in zip(angles, visits, strict=True)
        ]
        velocity = polynomial_mean(angles, velocities, first, last)
        scales = Level(target.norm / start.level.norm, target.norm * (last - first))
        return scales.mix(start.x, velocity)

    def land(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Make one call, and extend the line through its clean estimate and the one before."""
        clean, noise = walk.predict(x, level)
        if len(walk.past) > 1:
            earlier = walk.past[-2]
            near, far = (math.sin(_angle(each) / 2) ** 2 for each in (level, earlier.level))
            clean = clean + (clean - earlier.prediction.clean) * (near / (far - near))
        return target.mix(clean, noise)
