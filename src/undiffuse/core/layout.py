"""All that the mathematics knows about the user's data."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """An encoded item has shape (channels, *spatial). A vector has no spatial axes."""

    channels: int
    spatial: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.spatial)

    @property
    def size(self) -> int:
        return math.prod(self.shape)
