"""Augmenting observations with noise, so that the network does not memorise them.

A network soon recognises each simulation by the noise in its many values. Further noise prevents
that (Rothfuss et al. 2019, arXiv:1907.08982). Here the network is told the strength of that noise,
which is 0 in sampling, so posteriors do not come out wider for it.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from undiffuse.core import Condition, Part
from undiffuse.parts.batches.augmentation import Augmentation

FEWEST_VALUES = 8  # An observation with fewer values cannot identify its simulation.
STRONGEST = 0.8  # The greatest standard deviation, for 1,000 simulations or fewer. Hand-set.


@dataclass(frozen=True)
class Jitter(Augmentation):
    """An augmentation that adds Gaussian noise of a random strength to each observation.

    A drawn transform holds that strength, from 0 to 1, and then standard noise for each value.

    Attributes:
        values: The number of values in an observation.
        simulations: The number of training simulations. More of them get weaker noise.
    """

    values: int
    simulations: int

    @property
    def size(self) -> int:
        return 1

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shares = rng.random((count, 1), np.float32)
        return np.hstack([shares, rng.standard_normal((count, self.values), np.float32)])

    def apply(self, x: Tensor, transforms: Tensor) -> Tensor:
        greatest = STRONGEST * min(1, 1000 / self.simulations) ** 0.5
        return x + greatest * transforms[:, :1] * transforms[:, 1:]

    def __call__(
        self, clean: Tensor, condition: Condition, transforms: Tensor
    ) -> tuple[Tensor, Condition]:
        observed = condition.parts["vector"]
        noisy = replace(observed, values=self.apply(observed.values, transforms))
        return clean, condition | Condition(vector=noisy, transform=Part.whole(transforms[:, :1]))
