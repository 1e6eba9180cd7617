"""`Layout`: the shape of encoded items, which is all that the mathematics knows of the data."""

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
        """The number of values in an item."""
        return math.prod(self.shape)
