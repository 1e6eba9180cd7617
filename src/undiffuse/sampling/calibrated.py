"""A solver whose levels and coefficients were fitted to one model by `sampling.calibration`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from undiffuse.core import CLEAN, Level, Schedule, Spectrum
from undiffuse.sampling.loop import Solver, Walk

# A hand-set limit. K calls have about K^2 / 2 weights a band, and many calls gain little from them.
MOST_CALLS = 32


@dataclass(frozen=True)
class Bands:
    """A basis for the items, and a grouping of its coefficients into bands.

    Attributes:
        spectrum: The Gaussian that holds the basis and the data's mean.
        index: The band of each coefficient: integers in the shape of one item.
    """

    spectrum: Spectrum
    index: Tensor

    def terms(self, items: Sequence[Tensor]) -> Tensor:
        """Rotate the data's mean, and then each of `items`, into the basis.

        Args:
            items: J - 1 batches, each (B, ...).

        Returns:
            The coefficients, (J, B, ...).
        """
        stack = torch.stack([self.spectrum.mean.to(items[0]).expand_as(items[0]), *items])
        return self.spectrum.rotate(stack.flatten(0, 1)).reshape(stack.shape)

    def combine(self, terms: Tensor, weights: Tensor) -> Tensor:
        """Sum the terms with each band's weights, and rotate the sum out of the basis.

        Args:
            terms: Coefficients in the basis, (J, B, ...).
            weights: The weight of each term in each band, (J, bands).

        Returns:
            A batch, (B, ...).
        """
        return self.spectrum.unrotate((weights.to(terms)[:, None, self.index] * terms).sum(0))


@dataclass(frozen=True)
class Jump(Solver):
    """The first step of a `Calibration`, which reaches its first level without a call.

        x_s = w_0 mean + w_1 x_t / norm_t,    in each band.

    Attributes:
        bands: The basis and its bands.
        weights: The w, (2, bands).
    """

    bands: Bands
    weights: Tensor

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Combine the mean and x. The weights were fitted for `target`."""
        return self.bands.combine(self.bands.terms([x / level.norm]), self.weights)


@dataclass(frozen=True)
class Fitted(Solver):
    """Step k of a `Calibration`, which makes its call number k.

        x_s = w_0 mean + w_1 x_1 + w_2 clean_1 + ... + w_(k+1) clean_k,    in each band,

    where x_1 is the input of the first call.

    Attributes:
        bands: The basis and its bands.
        weights: The w, (k + 2, bands).
    """

    bands: Bands
    weights: Tensor
    memory: ClassVar[int] = MOST_CALLS

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Call the denoiser, and combine all estimates so far."""
        walk.predict(x, level)
        items = [walk.past[0].x, *(visit.prediction.clean for visit in walk.past)]
        return self.bands.combine(self.bands.terms(items), self.weights)

    land = step


@dataclass(frozen=True)
class Calibration:
    """The levels and weights of a solver of K calls, fitted to one model.

    A standard ODE solver makes each state a linear combination of the starting noise and the clean
    estimates so far. Here the coefficients are free:

        x_s / norm_s = sum over j of weight[j, band] term_j.

    Fitting them is the idea of Shaul et al. 2024, arXiv:2403.01329. This library adds the data's
    mean as a term, separate weights for each band of the spectrum, and the opening `Jump`.

    Each state is itself such a sum, so these weights cover any solver that also weighs its past
    states. They also decide how much noise a state holds, apart from the level that is told.

    Attributes:
        bands: The basis and its bands.
        ratios: The falling values of sigma / alpha that the denoiser is told, (K,).
        weights: The weights of the jump and each step, from (2, bands) to (K + 2, bands).
    """

    bands: Bands
    ratios: Tensor
    weights: Sequence[Tensor]

    def starts_from_plain_noise(self, schedule: Schedule) -> bool:
        """Tell whether the state of the first call, on `schedule`, is the unchanged noise."""
        mean, noise = self.weights[0]
        scaled = noise * float(schedule.at(self.ratios[0]).norm)
        return not mean.any() and bool((scaled - 1).abs().max() < 1e-6)

    def levels(self, top: Level) -> list[Level]:
        """Return the grid: `top`, the K fitted levels, and clean data."""
        return [top, *map(Level.unit, self.ratios), CLEAN]

    def solvers(self) -> list[Solver]:
        """Return one solver for each step of the grid that `levels` gives."""
        jump, *steps = self.weights
        return [Jump(self.bands, jump), *(Fitted(self.bands, weights) for weights in steps)]

    def tensors(self) -> dict[str, Tensor]:
        """Return the named tensors that a model folder stores."""
        fitted = {
            "index": self.bands.index,
            "ratios": self.ratios,
            "weights": torch.cat([*self.weights]),
        }
        return self.bands.spectrum.state_dict() | fitted

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor], device: torch.device) -> Calibration:
        """Rebuild a calibration from the result of `tensors`. All but the levels go to `device`."""
        rest = dict(tensors)
        index, ratios, weights = (rest.pop(name) for name in ("index", "ratios", "weights"))
        spectrum = Spectrum(tuple(index.shape))
        spectrum.load_state_dict(rest)
        steps = weights.to(device).split(list(range(2, len(ratios) + 3)))
        return Calibration(Bands(spectrum.to(device), index.to(device)), ratios, steps)
