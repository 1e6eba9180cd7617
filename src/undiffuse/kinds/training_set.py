"""The user's data as numbered batches of encoded items."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, final

import numpy as np
import torch
from torch import Tensor

from undiffuse.backbones import Inputs
from undiffuse.core import Condition, Draws, Spectrum
from undiffuse.core.heads import Head
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.tables.endings import is_table
from undiffuse.heads import Wiener
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.augmentation import Augmentation
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import Divide, batch_rows, split
from undiffuse.parts.config import KindsCodec
from undiffuse.recipes import Profile
from undiffuse.runtime.devices import send
from undiffuse.settings import Training
from undiffuse.training.update import Batch


@dataclass(frozen=True)
class Split:
    """A split divides the items into a training set and a validation set.

    Attributes:
        trained: The indices of the items to train on.
        held_out: The indices of the items for validation.
        origin: The digest of the data and the settings that reproduce the split, for the folder.
    """

    trained: np.ndarray
    held_out: np.ndarray
    origin: dict[str, Any]

    @staticmethod
    def of(
        items: Items, settings: Training, init: Config | None, divide: Divide | None = None
    ) -> "Split":
        """Split the items at random, or by `divide` if some of them belong together.

        A model that is fine-tuned on its own data keeps its split, so that its validation items
        stay unseen.
        """
        names = "holdout", "seed", "size", "crop", "channel_axis", "alpha"
        origin = {name: getattr(settings, name) for name in names}
        origin["digest"] = items.digest()["the data"]
        if items.metadata:
            origin["metadata"] = items.metadata.stored()
        origin |= {
            name: getattr(settings, name) for name in settings.stated("key", "condition_key")
        }
        if is_table(settings.condition):
            from undiffuse.files.tables.numeric import column_names  # It waits for pandas.

            origin["condition_columns"] = column_names(settings.condition)
        if init and init.origin.get("condition_columns"):
            origin["condition_columns"] = init.origin["condition_columns"]
        if items.ordered:
            origin["ordered"] = True
        if init and init.origin.get("digest") == origin["digest"] and settings.holdout is None:
            origin |= {"holdout": init.origin["holdout"], "seed": init.origin["seed"]}
        divide = divide or partial(split, len(items), ordered=items.ordered)
        return Split(*divide(origin["holdout"], origin["seed"]), origin)


def examples(cropper: Cropper, split: Split, seed: int) -> np.ndarray:
    """Return enough of the training items to fit a codec and a prior to."""
    count = max(8, min(2**14, MOST_VALUES // cropper.size))
    rows = cropper.up_to(split.trained, count)
    return cropper(rows if cropper.crop else np.sort(rows), np.random.default_rng(seed))


class TrainingSet(Generic[KindsCodec]):
    """A training set turns the user's items into numbered batches of encoded tensors.

    This class serves unconditional items as they are. A kind with labels, conditions or batches of
    its own subclasses it.

    Attributes:
        classes: The number of items in each class.
        condition: The codec of the vector or the grid that comes with each item.
        known_cells: Whether batches tell the network some of an item's values.
        augmentation: The random transforms that training applies, if any.
        values: About how many numbers there are to learn from, which limits the network's size.
        notices: Warnings for the start of the run.
        remarks: Further lines for the start of the run, which warn of nothing.
    """

    def __init__(
        self, cropper: Cropper, split: Split, codec: KindsCodec, seed: int, device: torch.device
    ) -> None:
        self.cropper, self.items, self.split, self.codec = cropper, cropper.items, split, codec
        self.seed, self.device = seed, device
        self.classes: dict[str, int] = {}
        self.condition: ChannelCodec | None = None
        self.known_cells = False
        self.augmentation: Augmentation | None = None
        self.values = len(split.trained) * math.prod(self.items.shape_of(0))
        self.notices = list(self.items.notices)
        self.remarks: list[str] = []

    def encoded_examples(self) -> Tensor:
        """Return the encoded items that the prior is fitted to: (N, C, *spatial)."""
        return self.codec.encode(examples(self.cropper, self.split, self.seed))

    @cached_property
    def profile(self) -> Profile:
        """The facts about the data that a recipe needs.

        Vectors get more sampling steps than grids, as a solver's error is plain to see in them.
        """
        steps = 18 if self.codec.layout.spatial else 50
        return Profile(Spectrum.fit(self.encoded_examples()), "dpm++2m-sde", steps)

    @property
    def inputs(self) -> Inputs:
        """The inputs that the network takes besides x and the time."""
        return Inputs(len(self.classes), self.condition.layout if self.condition else None)

    def initialise(self, head: Head) -> None:
        """Set the parts of `head` that are fitted to the data before any training.

        This is also called when fine-tuning, as the earlier Wiener filter would take new data for
        noise.
        """
        if isinstance(head, Wiener):
            fit = Spectrum.fit(self.encoded_examples(), cross=True)
            head.gaussian.load_state_dict(fit.state_dict())

    def digests(self) -> dict[str, str]:
        """Return a checksum of each input, by its name in messages. Resuming compares them."""
        return self.items.digest()

    def summary(self) -> str:
        """Describe what was read, for the first line of a run."""
        return f"{len(self.items):,} {self.codec}"

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        """Return the encoded items of batch `number` and their condition, on the device."""
        chosen = batch_rows(self.rows(held_out), size, seed, number)
        items = self.cropper(chosen, np.random.default_rng([seed, number]))
        return send(self.codec.encode(items), self.device), Condition()

    def stream(
        self, size: int, seed: int, augmentation: Augmentation | None
    ) -> Callable[[int], Batch]:
        """Return the function that gives each training batch by its number.

        A subclass that has an `augmentation` applies it here. It is None if the network cannot be
        told of the transforms, as they would then show in its samples.
        """
        return self.batches(size, seed)

    @final
    def rows(self, held_out: bool) -> np.ndarray:
        """Return the indices of the validation items, or of the training items."""
        return self.split.held_out if held_out else self.split.trained

    @final
    def batches(self, size: int, seed: int, held_out: bool = False) -> Callable[[int], Batch]:
        """Return a function from a batch's number to its items, condition and random draws."""

        def numbered(number: int) -> Batch:
            draws = Draws([seed, number, 2], range(size), size, self.device)
            return Batch(*self.batch(size, seed, number, held_out), draws)

        return numbered
