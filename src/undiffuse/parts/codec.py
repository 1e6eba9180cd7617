"""The interface between a kind's items and the tensors that are diffused."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, Self

import msgspec
import numpy as np
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.errors import InputError
from undiffuse.parts.layout import Layout


@dataclass(frozen=True)
class Codec(ABC):
    """Maps a kind's items to tensors of about zero mean and unit variance, and back.

    A subclass is a frozen dataclass of plain values, which the model's folder keeps.
    """

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """The shape of an encoded item."""

    @abstractmethod
    def encode(self, batch: np.ndarray) -> Tensor:
        """Encode items in the user's units as a float32 tensor of shape (B, C, *spatial)."""

    @abstractmethod
    def decode(self, x: Tensor) -> np.ndarray:
        """Return the items, in the user's units, that the tensor x encodes."""

    def decode_differentiably(self, x: Tensor) -> Tensor:
        """Return the items that `decode` gives, as a float tensor that has a gradient."""
        raise InputError("This kind of data cannot be given to a `reward`.")

    def encode_for_comparison(self, batch: np.ndarray) -> Tensor:
        """Encode items for a report, without randomness, so that equal items have equal codes."""
        return self.encode(batch)

    def settled(self, x: Tensor) -> Condition:
        """Return what is drawn before the diffusion and given to it, for clean encoded items x."""
        return Condition()

    def bounds(self) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest encoded values, which broadcast against a batch."""
        raise InputError("This kind of data has no range to keep samples in.")

    def describe(self) -> dict[str, Any]:
        """Return the entries of `Model.info` that describe the items."""
        return {}

    def __str__(self) -> str:
        """Describe the items for a model card, without any of the user's own text."""
        return f"items of {self.layout.size} values"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a codec from the output of `to_json`, and check each field against its type."""
        return msgspec.convert(fields, cls)
