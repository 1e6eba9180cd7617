"""All that the mathematics knows about the user's data."""

import math
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Layout:
    """An encoded item has shape (channels, *spatial). A vector has no spatial axes.

    A row of a table ends in one-hot `slices` of these sizes.
    """

    channels: int
    spatial: tuple[int, ...] = ()
    slices: tuple[int, ...] = ()

    @property
    def numbers(self) -> int:
        """The channels before the slices."""
        return self.channels - sum(self.slices)

    @property
    def starts(self) -> list[int]:
        return list(accumulate(self.slices, initial=self.numbers))[:-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.spatial)

    @property
    def size(self) -> int:
        return math.prod(self.shape)
