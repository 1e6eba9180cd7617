"""A solver whose levels and coefficients were fitted to one model.

Every standard solver makes each state a linear combination of the starting noise and the clean
estimates so far. So does this one, with the data's mean as one more term, and with coefficients of
their own for each band of the data's spectrum:

    x_next / norm = sum over j of weight[j, band] * term_j.

Its first step makes no call: it jumps from the top of the span to the first level worth a call.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from undiffuse.core import CLEAN, Level, Spectrum
from undiffuse.sampling.loop import Solver, Walk

MOST_CALLS = 32


@dataclass(frozen=True)
class Bands:
    """The spectrum's basis, and the band of each of its coefficients."""

    spectrum: Spectrum
    index: Tensor

    def terms(self, items: Sequence[Tensor]) -> Tensor:
        """The mean and then `items`, in the basis: (J, B, ...)."""
        stack = torch.stack([self.spectrum.mean.to(items[0]).expand_as(items[0]), *items])
        return self.spectrum.rotate(stack.flatten(0, 1)).reshape(stack.shape)

    def combine(self, terms: Tensor, weights: Tensor) -> Tensor:
        """Weights are (J, bands). The result is back out of the basis: (B, ...)."""
        return self.spectrum.unrotate((weights.to(terms)[:, None, self.index] * terms).sum(0))


@dataclass(frozen=True)
class Jump(Solver):
    bands: Bands
    weights: Tensor

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        return self.bands.combine(self.bands.terms([x / level.norm]), self.weights)


@dataclass(frozen=True)
class Fitted(Solver):
    bands: Bands
    weights: Tensor
    memory: ClassVar[int] = MOST_CALLS

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        walk.predict(x, level)
        items = [walk.past[0].x, *(visit.prediction.clean for visit in walk.past)]
        return self.bands.combine(self.bands.terms(items), self.weights)

    land = step


@dataclass(frozen=True)
class Calibration:
    """K values of sigma / alpha to call at, and weights for the jump and for the K steps."""

    bands: Bands
    ratios: Tensor
    weights: Sequence[Tensor]

    def levels(self, top: Level) -> list[Level]:
        return [top, *map(Level.unit, self.ratios), CLEAN]

    def solvers(self) -> list[Solver]:
        jump, *steps = self.weights
        return [Jump(self.bands, jump), *(Fitted(self.bands, weights) for weights in steps)]

    def tensors(self) -> dict[str, Tensor]:
        own = {
            "index": self.bands.index,
            "ratios": self.ratios,
            "weights": torch.cat([*self.weights]),
        }
        return self.bands.spectrum.state_dict() | own

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor], device: torch.device) -> Calibration:
        rest = dict(tensors)
        index, ratios, weights = (rest.pop(name) for name in ("index", "ratios", "weights"))
        spectrum = Spectrum(tuple(index.shape))
        spectrum.load_state_dict(rest)
        steps = weights.to(device).split(list(range(2, len(ratios) + 3)))
        return Calibration(Bands(spectrum.to(device), index.to(device)), ratios, steps)
