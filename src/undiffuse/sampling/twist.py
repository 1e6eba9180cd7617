"""What `Steered` asks of a reward or a likelihood."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.core.condition import Conditioning


class Outlook(NamedTuple):
    """What is expected of the clean items behind a noisy batch x, under a reward r.

    Attributes:
        clean: The denoiser's own estimate of E[clean | x]: (N, ...).
        guided: An estimate of that mean when clean items are weighted by exp(r): (N, ...).
        log_value: An estimate of log E[exp r(clean) | x], (N,), which is exact as sigma nears 0.
    """

    clean: Tensor
    guided: Tensor
    log_value: Tensor


class Twist(ABC):
    """A reward r, with a way to foresee it from noisy items. A subclass implements `look_ahead`."""

    @property
    def caution(self) -> float:
        """How strongly early values are tempered, as a multiple of the usual amount."""
        return 1.0

    @abstractmethod
    def look_ahead(
        self, denoiser: Denoiser, x: Tensor, level: Level, condition: Conditioning, weigh: bool
    ) -> Outlook:
        """Call the denoiser, and estimate what the reward will be.

        Args:
            denoiser: The model.
            x: One or more whole batches of B items, one after another: (N, ...).
            level: The level of x.
            condition: What the denoiser is told about each of the N items.
            weigh: Whether `log_value` will be used. If not, it may be 0.
        """
