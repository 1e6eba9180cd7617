"""Adding to the samples in a gap the spread that the network lacks.

A network that was trained on few fields has memorised them. Its samples then have the right fine
detail, but they agree on the broad shape, which is where most of the error lies. Inflating them
would make them rough, so the missing variance is added scale by scale:

    draw = mean + kept (sample - mean) + amplitude sum over s of added_s (n_s - spread(n_s))

Here n_s is Gaussian noise that is smooth over 2^s cells, and `spread` interpolates it from the
known cells. Their difference is 0 at a known cell, and grows into a gap as an interpolation's error
does. This is conditional simulation (Journel 1974, doi:10.2113/gsecongeo.69.5.673).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.core.level import per_item
from undiffuse.parts.batches.spreading import doubled, spread

FirstGuess = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # A `LowRankGuess`.
AMPLITUDES = 0.7, 2.0  # The limits of an item's factor on the noise. Hand-set.


def gap_noise(known: Tensor, weights: list[float], shared: float, draws: Draws) -> Tensor:
    """Return the sum of weights_s (n_s - spread(n_s)), in the shape of `known`: (B, C, ...).

    `shared` is the correlation between the channels.
    """
    field = None
    for scale, weight in reversed(list(enumerate(weights))):
        size = tuple(math.ceil(side / 2**scale) for side in known.shape[2:])
        noise = draws.normal(
            torch.empty(len(known), 1 + known.shape[1], *size, device=known.device)
        )
        noise = weight * (shared**0.5 * noise[:, :1] + (1 - shared) ** 0.5 * noise[:, 1:])
        field = noise if field is None else doubled(field, size) + noise
    assert field is not None
    return field - spread(field, known)


def misfit(first_guess: FirstGuess, y: Tensor, known: Tensor) -> Tensor:
    """Return the RMS distance of each item's known values from the low-rank fit to them: (B,)."""
    squares = (y - first_guess(y, known)[0]).where(known, 0).square().flatten(1).sum(1)
    return (squares / known.flatten(1).sum(1).clamp(min=1)).sqrt()


@dataclass(frozen=True)
class Dispersion:
    """The correction that calibration found for a model's samples in gaps.

    Attributes:
        kept: The factor on a sample's own distance from the mean.
        added: The weight of the added noise at each scale, from the finest.
        channels: Each channel's factor on the added noise.
        shared: The correlation of the added noise between channels.
        usual_misfit: The `misfit` at which the amplitude is 1, or 0 if it is always 1.
    """

    kept: float
    added: list[float]
    channels: list[float]
    shared: float
    usual_misfit: float = 0.0

    def scaled(self, factor: float) -> "Dispersion":
        """Return a copy that adds `factor` times as much noise."""
        return replace(self, added=[factor * weight for weight in self.added])

    def amplitude(self, first_guess: FirstGuess, y: Tensor, known: Tensor) -> Tensor:
        """Return each item's factor on the noise, (B, 1, ...): sqrt(misfit / usual misfit).

        The first guess fits an unusual or a new field worse, and its gaps are filled worse too. Its
        misfit on training fields is optimistic, so the error grows only as about the square root.
        """
        if not self.usual_misfit:
            return per_item(y.new_ones(len(y)), y)
        ratio = misfit(first_guess, y, known) / self.usual_misfit
        return per_item(ratio.sqrt().clamp(*AMPLITUDES), y)

    def noise(self, known: Tensor, draws: Draws) -> Tensor:
        """Draw the noise at an amplitude of 1, in the shape of `known`: (B, C, ...)."""
        noise = gap_noise(known, self.added, self.shared, draws)
        return (noise.movedim(1, -1) * noise.new_tensor(self.channels)).movedim(-1, 1)
