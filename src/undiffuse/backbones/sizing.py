"""The work that a run can afford, from which networks and batches are sized.

Sizes follow from a nominal speed for each sort of device, never from a clock, so that the same
command always builds the same network. The speeds are round figures, set so that a default run on
two CPU cores makes about `UPDATES` updates. A CUDA card's follows from its properties.

Of each eightfold gain in the speed of GPUs, a factor of 2 goes to the batch and 4 to the network.
Their speed is rounded to a power of two, as otherwise a slightly faster card could double the
batch, and so get a smaller network.
"""

import math
from dataclasses import dataclass

import torch

from undiffuse.parts.layout import Layout
from undiffuse.runtime.cards import card_memory, card_speed
from undiffuse.runtime.processes import team
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import Running

WIDTHS = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
UPDATES = 2500  # What a run of two minutes should afford; longer runs grow as the root of time.
CORE_SPEED, ACCELERATOR_SPEED, BFLOAT16_GAIN = 3.6e10, 2e12, 1.45  # Operations a second.
FROZEN_GAIN = 3  # Over those, of a wide pretrained network that is only run forward.
# Hand-set: the bytes of a card's memory for each multiplication of an item's forward pass. It
# leaves room for the weights and a small batch, and the batch is later halved until it fits.
BYTES_EACH = 4


def widths_from(least: int) -> list[int]:
    """List the usual widths of at least `least`, or else the next multiple of 64."""
    return [width for width in WIDTHS if width >= least] or [64 * math.ceil(least / 64)]


@dataclass(frozen=True)
class Demand:
    """A demand describes the data and the budget for which a backbone sizes its network.

    Attributes:
        layout: The shape of an encoded item.
        items: The number of training items.
        values: The approximate count of numbers in the training data.
        multiplications: The multiplications that the budget allows in one item's forward pass.
        width: The width that the user chose, if any.
        cropped: Whether items are crops, which lie in no particular place.
        filtered: Whether the head takes the noise away, so that the network need not pass it.
    """

    layout: Layout
    items: int
    values: int
    multiplications: float
    width: int | None = None
    cropped: bool = False
    filtered: bool = False


@dataclass(frozen=True)
class Allowance:
    """An allowance says how much work the settings of a run buy on a device.

    Attributes:
        track: The function through which slow preparation reports its progress.
        given_network: Whether the network's size is settled without regard to this allowance.
        resuming: Whether the run goes on from its own checkpoint. It must then keep what it chose
            by an earlier allowance, which may have been that of another machine.
    """

    settings: Running
    device: torch.device
    precision: torch.dtype
    track: Track = untracked
    given_network: bool = False
    resuming: bool = False

    @property
    def seconds(self) -> float:
        """The length of the run in seconds, which is estimated if it is given in iterations."""
        return self.settings.seconds or 120 * (self.settings.iterations or 0) / UPDATES

    @property
    def _doublings(self) -> int:
        """How often the run's GPUs double `ACCELERATOR_SPEED`, which is the least that one has."""
        card = card_speed(self.device, self.precision) if self.device.type == "cuda" else 0
        cards = team.size if self.settings.seconds else 1
        return round(math.log2(cards * max(1, card / ACCELERATOR_SPEED)))

    @property
    def speed(self) -> float:
        """The nominal operations a second. Further cores or cards count only in a timed run."""
        if self.device.type == "cuda":
            return ACCELERATOR_SPEED * 2**self._doublings
        threads = min(8, torch.get_num_threads()) * team.size if self.settings.seconds else 2
        speed = CORE_SPEED * threads if self.device.type == "cpu" else ACCELERATOR_SPEED
        return speed * (BFLOAT16_GAIN if self.precision == torch.bfloat16 else 1)

    def passes(self, share: float, operations: float) -> int:
        """Count the calls of a frozen network, of so many `operations`, that fit in a `share`."""
        return int(share * self.seconds * self.speed * FROZEN_GAIN / operations)

    def multiplications(self, batch_size: int) -> float:
        """Return the multiplications allowed in one item's forward pass.

        Each is two operations, and an update costs three passes. A card's memory limits them too.
        """
        most = card_memory(self.device) / BYTES_EACH if self.device.type == "cuda" else math.inf
        return min(most, self.speed * math.sqrt(120 * self.seconds) / UPDATES / (6 * batch_size))

    def batch_size(self, layout: Layout) -> int:
        """Return the default batch size, which is 512 vectors or 32 small images.

        Large items get fewer, and long runs and GPUs more. A given network may be far larger than
        the budget would choose, so a faster card gives it more updates, and not larger batches.
        """
        most, each = (32, 2**15) if layout.spatial else (512, 2**18)
        size = max(8, min(most, each // math.prod(layout.spatial or layout.shape)))
        if self.device.type != "cpu":
            return 4 * size * (team.size if self.given_network else 2 ** (self._doublings // 3))
        return 2 * size if self.seconds > 900 else size
