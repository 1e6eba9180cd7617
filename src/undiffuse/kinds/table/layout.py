"""The layout of an encoded row."""

from dataclasses import dataclass
from itertools import accumulate

from undiffuse.parts.layout import Layout


@dataclass(frozen=True)
class RowLayout(Layout):
    """The channels of an encoded row: its numbers first, and then its discrete variables.

    Attributes:
        slices: The size of each one-hot slice, if the row is encoded by `OneHotCodec`.
        states: The number of states of each variable, if the row is encoded by `CascadeCodec`.
            Each variable takes one channel, which holds the index of its state.
    """

    slices: tuple[int, ...] = ()
    states: tuple[int, ...] = ()

    @property
    def numbers(self) -> int:
        """The number of channels that come before the one-hot slices or the states."""
        return self.channels - sum(self.slices) - len(self.states)

    @property
    def starts(self) -> list[int]:
        """The first channel of each one-hot slice."""
        return list(accumulate(self.slices, initial=self.numbers))[:-1]
