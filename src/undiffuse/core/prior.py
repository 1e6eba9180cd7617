"""What sampling asks of the distribution that it starts from."""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import Tensor

from undiffuse.core.condition import Conditioning
from undiffuse.core.level import Level


class Prior(Protocol):
    """A stand-in for the noised data at the first level of sampling.

    Any `torch.nn.Module` with the method `start` is one. `Spectrum` is a Gaussian, as likelihoods
    need. `distillation.Clusters` and `distillation.Components` are mixtures, for students.
    """

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Turn standard normal `noise`, (B, ...), into draws of the noised data at `level`."""

    def state_dict(self) -> dict[str, Any]:
        """Return the tensors to store with the denoiser."""

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> Any:
        """Restore the tensors of `state_dict`."""
