"""All that the mathematics knows about the user's data."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """The shape of an encoded item: `(channels, *spatial)`.

    Attributes:
        channels: The number of channels. For a vector or a table's row, its length.
        spatial: The size of each axis of a grid. A vector has none.
    """

    channels: int
    spatial: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an item."""
        return (self.channels, *self.spatial)

    @property
    def size(self) -> int:
        """How many values an item holds."""
        return math.prod(self.shape)
