"""All that the mathematics knows about the user's data."""

import math
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Layout:
    """The shape of an encoded item: `(channels, *spatial)`.

    Attributes:
        channels: The number of channels. For a vector or a table's row, its length.
        spatial: The size of each axis of a grid. A vector has none.
        slices: The sizes of the one-hot slices that a table's row ends in.
        states: The counts of states of the variables whose indices it ends in instead.
    """

    channels: int
    spatial: tuple[int, ...] = ()
    slices: tuple[int, ...] = ()
    states: tuple[int, ...] = ()

    @property
    def numbers(self) -> int:
        """How many channels come before the slices or the states."""
        return self.channels - sum(self.slices) - len(self.states)

    @property
    def starts(self) -> list[int]:
        """The first channel of each slice."""
        return list(accumulate(self.slices, initial=self.numbers))[:-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an item."""
        return (self.channels, *self.spatial)

    @property
    def size(self) -> int:
        """How many values an item holds."""
        return math.prod(self.shape)
