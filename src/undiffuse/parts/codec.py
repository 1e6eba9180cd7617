"""What a codec is."""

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
        """Of an encoded item."""

    @abstractmethod
    def encode(self, batch: np.ndarray) -> Tensor:
        """Items in the user's units, to float32 of shape (B, C, *spatial)."""

    @abstractmethod
    def decode(self, x: Tensor) -> np.ndarray:
        """The inverse of `encode`."""

    def encode_for_comparison(self, batch: np.ndarray) -> Tensor:
        """As `encode`, but such that equal items have equal codes."""
        return self.encode(batch)

    def settled(self, x: Tensor) -> Condition:
        """The part of clean encoded items that is drawn before the diffusion, and given to it."""
        return Condition()

    def bounds(self) -> tuple[Tensor, Tensor]:
        """The least and greatest encoded values, to broadcast against a batch."""
        raise InputError("This kind of data has no range to keep samples in.")

    def describe(self) -> dict[str, Any]:
        """The first entries of `Model.info`."""
        return {}

    def __str__(self) -> str:
        """What the items are, for a model card. It holds none of the user's text."""
        return f"items of {self.layout.size} values"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Each field is checked against its type."""
        return msgspec.convert(fields, cls)
