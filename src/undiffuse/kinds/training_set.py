"""The user's data as numbered batches of encoded items."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.backbones import Inputs
from undiffuse.core import Condition, Draws, Spectrum
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.tables.endings import is_table
from undiffuse.parts import ChannelCodec, Codec, Config, ModelParts
from undiffuse.parts.batches.augmentation import Augmentation
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import Divide, batch_rows, split
from undiffuse.parts.config import KindsCodec
from undiffuse.parts.layout import Layout
from undiffuse.parts.model import Attachments
from undiffuse.recipes import Profile, Recipe
from undiffuse.runtime.devices import send
from undiffuse.settings import Training
from undiffuse.training.loop import Batch
from undiffuse.training.validation import Caution

Judge = Callable[[Tensor], float]  # From encoded samples to their distance from real items.
FEWEST_JUDGED = 100


@dataclass(frozen=True)
class Split:
    """The numbers of the items to train on and of those held out. `origin` finds them again."""

    trained: np.ndarray
    held_out: np.ndarray
    origin: dict[str, Any]

    @staticmethod
    def of(
        items: Items, settings: Training, init: Config | None, divide: Divide | None = None
    ) -> "Split":
        """Split the items at random, or by `divide` if some of them belong together.

        A model that goes on with its own data keeps its held-out items unseen.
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
    """Enough of the training items to fit a codec and a prior to."""
    count = max(8, min(2**14, MOST_VALUES // cropper.size))
    rows = cropper.up_to(split.trained, count)
    return cropper(rows if cropper.crop else np.sort(rows), np.random.default_rng(seed))


class TrainingSet(Generic[KindsCodec]):
    """Items that are given nothing, batched as they are. A kind with more to say subclasses it.

    Attributes:
        classes: Each class's count of items.
        condition: The codec of the items' vectors or grids.
        known_cells: Whether batches tell the network some of an item's values.
        augmentation: What training does to the items, if anything.
        selects: Whether the run ends by choosing its average and, by `judge`, its guidance.
        outdated: The endings of the names of an earlier model's weights that mean nothing now.
        notices: What the user should hear before training starts.
    """

    known_cells = selects = False
    outdated: tuple[str, ...] = ()

    def __init__(
        self, cropper: Cropper, split: Split, codec: KindsCodec, seed: int, device: torch.device
    ) -> None:
        self.cropper, self.items, self.split, self.codec = cropper, cropper.items, split, codec
        self.seed, self.device = seed, device
        self.classes: dict[str, int] = {}
        self.condition: ChannelCodec | None = None
        self.augmentation: Augmentation | None = None
        self.notices = list(self.items.notices)

    def encoded_examples(self) -> Tensor:
        """Those that the prior is fitted to."""
        return self.codec.encode(examples(self.cropper, self.split, self.seed))

    def gaussian(self, cross: bool = False) -> Spectrum:
        """A fit to the clean items, as by `Spectrum.fit`."""
        return Spectrum.fit(self.encoded_examples(), cross)

    def for_head(self) -> nn.Module:
        """The `gaussian` of a head that has one."""
        return self.gaussian(cross=True)

    @cached_property
    def profile(self) -> Profile:
        """What a recipe needs to know. A vector gets more steps: its detail is plain to see."""
        steps = 18 if self.codec.layout.spatial else 50
        return Profile(self.gaussian(), "dpm++2m-sde", steps)

    @property
    def values(self) -> int:
        """About how many numbers there are to learn from."""
        return len(self.split.trained) * math.prod(self.items.shape_of(0))

    @property
    def condition_layout(self) -> Layout | None:
        """Of the vector or the grid that the network is given."""
        return self.condition.layout if self.condition else None

    @property
    def inputs(self) -> Inputs:
        """All that the network is given besides x and the time."""
        return Inputs(len(self.classes), self.condition_layout)

    @property
    def plain(self) -> bool:
        """Whether the items are clean and whole, and are given nothing but a label."""
        codec = self.codec
        return not (
            self.condition_layout or self.known_cells or codec.noise_level or codec.incomplete
        )

    def adapted(self, recipe: Recipe) -> Recipe:
        """The recipe, with any change that these items need."""
        return recipe

    def helped(self, objective: nn.Module, network: nn.Module) -> nn.Module:
        """The objective that trains `network`, with any term that only hastens that."""
        return objective

    def caution(self, batch_size: int) -> Caution | None:
        """The guard of a model that does well without training, if this is one."""
        return None

    def final_codec(self, model: ModelParts) -> Codec:
        """The codec, with anything that only the trained model can tell."""
        return model.codec

    def attachments(self) -> Attachments:
        """What the model needs besides its weights, in order to sample."""
        return {}

    def judged_rows(self) -> np.ndarray:
        """The held-out items; or if they are too few to tell sets apart, any."""
        held_out = self.split.held_out
        rows = held_out if len(held_out) >= FEWEST_JUDGED else np.arange(len(self.items))
        return np.sort(rows[: max(FEWEST_JUDGED, min(1000, 4 * MOST_VALUES // self.cropper.size))])

    def judge(self) -> Judge | None:
        """A distance from `judged_rows`."""
        return None

    def digests(self) -> dict[str, str]:
        """Checksums of all inputs, by what a message calls them."""
        return self.items.digest()

    def summary(self) -> str:
        """What was read, for the start of a run."""
        return f"{len(self.items):,} {self.codec}"

    def remarks(self) -> list[str]:
        """Further lines for the start of a run, which warn of nothing."""
        return []

    def rows(self, held_out: bool) -> np.ndarray:
        return self.split.held_out if held_out else self.split.trained

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        """The encoded items of batch `number`, and what they are given, on the device."""
        chosen = batch_rows(self.rows(held_out), size, seed, number)
        items = self.cropper(chosen, np.random.default_rng([seed, number]))
        return send(self.codec.encode(items), self.device), Condition()

    def batches(self, size: int, seed: int, held_out: bool = False) -> Callable[[int], Batch]:
        """A function from a batch's number to the arguments of an objective."""

        def numbered(number: int) -> Batch:
            draws = Draws([seed, number, 2], range(size), size, self.device)
            return Batch(*self.batch(size, seed, number, held_out), draws)

        return numbered

    def stream(self, size: int, seed: int) -> Callable[[int], Batch]:
        """The batches that are trained on. Those of `batches` are for measuring."""
        return self.batches(size, seed)
