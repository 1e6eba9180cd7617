"""The base class of all objectives."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from torch import Tensor, nn

from undiffuse.core import Draws
from undiffuse.core.condition import Conditioning
from undiffuse.core.draws import Randomness, as_draws
from undiffuse.core.precision import at_least_float32
from undiffuse.errors import InputError


class Objective(nn.Module, ABC):
    """A module that maps a batch to a loss for each item. A subclass implements `loss`."""

    @property
    def needs_progress(self) -> bool:
        """Whether the loss changes over a run, so that every call must give `progress`."""
        return False

    def forward(
        self,
        clean: Tensor,
        condition: Conditioning = None,
        generator: Randomness = None,
        progress: float | None = None,
    ) -> Tensor:
        """Return the loss of each item. Minimise their mean.

        Args:
            clean: The clean items: (B, ...). The loss is computed in float32 or wider.
            condition: What the network is given besides: a dict of keywords, or its third argument.
            generator: A `torch.Generator` or `Draws`. By default, PyTorch's global generator.
            progress: The share of the run that is over, from 0 to 1. Objectives with a curriculum
                need it, and the others ignore it.

        Returns:
            The losses: (B,).
        """
        if clean.ndim < 2 or not clean.is_floating_point():
            raise InputError(
                "An objective takes a batch of real numbers of shape (B, ...), and got "
                f"{clean.dtype} of shape {tuple(clean.shape)}."
            )
        if progress is None or not self.needs_progress:
            if self.needs_progress:
                raise InputError(
                    f"{type(self).__name__} changes its loss over the run: call it with "
                    "progress=step / steps."
                )
            progress = 1.0
        elif not 0 <= progress <= 1:
            raise InputError(f"progress is a share of the run, from 0 to 1, and not {progress}.")
        return self.loss(at_least_float32(clean), condition, as_draws(generator, clean), progress)

    if TYPE_CHECKING:
        __call__ = forward

    @abstractmethod
    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Return the loss, (B,), of each item of `clean`, (B, ...), with noise from `draws`."""
