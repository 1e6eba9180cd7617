"""The base of the training sets of arrays, with their labels and conditions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.errors import InputError
from undiffuse.files.datasets import READ_ONCE
from undiffuse.files.geometry import ChannelAxis, channel_axis
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.sources import read, read_to_learn
from undiffuse.kinds.grids.reading import reading_keywords, require_own_variable, with_channel
from undiffuse.kinds.grids.training_conditions import TrainingConditions
from undiffuse.kinds.training_set import Split, TrainingSet, examples
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.ahead import ReadAhead
from undiffuse.parts.batches.augmentation import Augmentation, Symmetries
from undiffuse.parts.batches.cropper import Corners, Crop, Cropper
from undiffuse.parts.batches.dropout import drop_out
from undiffuse.parts.batches.labels import trained_classes
from undiffuse.parts.batches.redrawing import Redrawing
from undiffuse.parts.batches.rows import batch_rows
from undiffuse.recipes import Profile
from undiffuse.runtime.devices import send
from undiffuse.runtime.processes import team
from undiffuse.settings import Training
from undiffuse.training.update import Batch, Share

GridCodec = TypeVar("GridCodec", bound=ChannelCodec)
ALL = slice(None)


class Picked(NamedTuple):
    """A pick says which rows and crops make up `part` of a batch of `size` items."""

    rows: np.ndarray
    corners: Corners
    rng: np.random.Generator
    size: int
    part: slice

    def uniform(self) -> Tensor:
        """Draw a uniform number for each row, the same however the batch is divided."""
        return torch.from_numpy(self.rng.random(self.size)[self.part])

    def normal(self, like: Tensor) -> Tensor:
        """Draw standard normal noise for each row, the same however the batch is divided."""
        noise = self.rng.standard_normal((self.size, *like.shape[1:]), np.float32)
        return send(torch.from_numpy(noise[self.part]), like.device)


def channels_of(items: Items, settings: Training) -> ChannelAxis:
    """Find the channel axis: from the settings, the file, or the length of `crop`."""
    shape, crop = items.shape_of(0), settings.cropping
    wanted = items.channel_axis if settings.channel_axis == "auto" else settings.channel_axis
    if wanted == "auto" and isinstance(crop, tuple) and len(crop) == len(shape):
        wanted = "none"
    return channel_axis(shape, wanted)


class GridSet(TrainingSet[GridCodec], ABC):
    """A training set of arrays, which are read, split, cropped and encoded.

    With `init`, the config of a model to fine-tune, that model's codec is kept.

    Attributes:
        takes_gaps: Whether items may have missing values, which are then NaN.
    """

    takes_gaps = False

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config[GridCodec] | None
    ) -> None:
        cropper = self._read(data, settings, init)
        settings = replace(settings, crop=cropper.crop)
        split = self.choose_split(cropper.items, settings, init)
        self._examples, self._held_out = examples(cropper, split, settings.seed), split.held_out
        codec, notices = self.kept(init.codec, cropper) if init else self.fit(cropper, settings)
        super().__init__(cropper, split, codec, settings.seed, device)
        self.notices += notices
        self.augmentation = self.choose_augmentation(settings.augment)
        self._conditions: TrainingConditions | None = None
        self.read_conditions(cropper, settings, init)
        self._redrawing = self._choose_redrawing(data, settings, init)
        if self.items.labels is not None:
            found = trained_classes(self.items.labels, split.trained, init.classes if init else ())
            self.classes, self._labels, unseen = found
            if unseen:
                self.notices.append(
                    f"{len(unseen)} class(es), such as {unseen[0]!r}, occur only among the "
                    "held-out items, and are not learned. With `holdout=0` they would be."
                )

    def _read(self, data: Any, settings: Training, init: Config | None) -> Cropper:
        known = init.codec if init else None
        names = "labels", "key", "axes", "size", "missing", "alpha"
        how = {name: getattr(settings, name) for name in names}
        how |= reading_keywords(init) if init else {"crop": settings.cropping}
        items = read_to_learn(
            data, axis=settings.channel_axis, gaps=self.takes_gaps, **how
        ).blanked()
        if init:
            require_own_variable(init, data, items, settings.key)
            items = with_channel(items, init.codec)
        if known and len(known.shape) == len(items.shape_of(0)):
            axis = known.channel_axis
        else:
            axis = channels_of(items, settings)
        cropper = Cropper(items, axis, settings.cropping or self.default_crop(items, axis, init))
        if cropper.size > MOST_VALUES:
            raise InputError(
                f"An item of {items.origin} has {cropper.size:,} values, and the limit is "
                f"{MOST_VALUES:,}: use a smaller `size` or `crop`."
            )
        return cropper

    def _choose_redrawing(
        self, data: Any, settings: Training, init: Config | None
    ) -> Redrawing | None:
        """Read a random Dataset anew for each batch, unless something is paired with its values.

        A grid, a simulation's output, a condition that is random too, or features that a kind has
        computed from `Items` suit only the first pass. The reader's notice then stays.
        """
        dataset, given = self.items.random_dataset, self._conditions
        attributes = given and not (given.codec.layout.spatial or READ_ONCE in given.items.notices)
        paired = settings.clean is not None or (settings.condition is not None and not attributes)
        if dataset is None or paired or isinstance(data, Items):
            return None
        self.notices.remove(READ_ONCE)
        how = {name: getattr(settings, name) for name in ("size", "missing", "alpha")}

        def prepare(arrays: list[np.ndarray]) -> Items:
            items = read(arrays, axis=settings.channel_axis, **how).blanked()
            return with_channel(items, init.codec) if init else items

        return Redrawing(dataset, self.cropper, prepare, self.codec.incomplete)

    def choose_split(self, items: Items, settings: Training, init: Config | None) -> Split:
        """Divide the items into those to train on and those to validate on."""
        return Split.of(items, settings, init)

    def default_crop(self, items: Items, axis: ChannelAxis, init: Config | None) -> Crop:
        """Return the crop to use if the settings give none."""
        return None

    @abstractmethod
    def fit(self, cropper: Cropper, settings: Training) -> tuple[GridCodec, list[str]]:
        """Fit a new codec, and return it with any notices."""

    def read_conditions(self, cropper: Cropper, settings: Training, init: Config | None) -> None:
        """Read the vector or the grid that comes with each item, if there is one."""
        if init and bool(init.condition) != (settings.condition is not None):
            raise InputError(
                "Give a `condition` if the earlier model was trained with one, and only then."
            )
        if settings.condition is not None:
            spatial = self.codec.layout.spatial
            self._conditions = TrainingConditions(
                cropper, self.split, spatial, settings, init, self.codec.incomplete
            )
            self.condition = self._conditions.codec
            self.notices += self._conditions.items.notices

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        """Choose the augmentation: by default none, and on request flips and turns."""
        if wanted and not self.codec.layout.spatial:
            raise InputError("`augment` is for images and grids, and these are vectors.")
        return Symmetries(self.codec.layout.spatial) if wanted else None

    def kept(self, codec: GridCodec, cropper: Cropper) -> tuple[GridCodec, list[str]]:
        """Check that an earlier model's codec suits the items, and return it with notices."""
        batch = self._examples
        if not codec.takes(batch):
            raise InputError(
                f"The earlier model is of {codec}, but these are {batch.dtype}, of shape "
                f"{batch.shape[1:]}: `size` or `crop` may fit them."
            )
        codec = self.widened(codec, cropper)
        scale = float(codec.encode(batch).square().mean()) ** 0.5
        doubt = (
            f"The data's scale is {scale:.2g} times the earlier model's: are the units the same?"
        )
        return codec, [] if 0.05 < scale < 10 else [doubt]

    def widened(self, codec: GridCodec, cropper: Cropper) -> GridCodec:
        """Extend an earlier model's codec to the range of these items."""
        return codec.widened(cropper.items, self._held_out)

    def encoded_examples(self) -> Tensor:
        return self.codec.encode_measured(self._examples)

    @cached_property
    def profile(self) -> Profile:
        return replace(super().profile, clipped=self.codec.clip)

    def digests(self) -> dict[str, str]:
        condition = self._conditions.items.digest()["the data"] if self._conditions else ""
        return super().digests() | {"the condition": condition}

    def summary(self) -> str:
        return f"{super().summary()}, {len(self.classes) or 'no'} classes"

    def fits_on_device(self) -> bool:
        """Return whether all items fit in a quarter of the GPU's free memory."""
        if self.device.type != "cuda" or self.cropper.crop:
            return False
        return 16 * self.cropper.size * len(self.items) < torch.cuda.mem_get_info(self.device)[0]

    @cached_property
    def _resident(self) -> Tensor | None:
        if not self.fits_on_device():
            return None
        parts = (self.codec.encode_measured(chunk) for _, chunk in self.items.chunks())
        return torch.cat([part.to(self.device) for part in parts])

    def load(self, rows: np.ndarray, corners: Corners) -> Tensor:
        """Read and encode the items `rows`. This may run in another thread."""
        if self._resident is not None:
            return self._resident[send(torch.from_numpy(rows), self.device)]
        return self.codec.encode_measured(self.cropper.at(rows, corners))

    def stated(self, picked: Picked) -> Condition:
        """Return the labels and conditions of the picked items, on the CPU."""
        rows, corners = picked.rows, picked.corners
        condition = self._conditions(rows, corners) if self._conditions else Condition()
        if self.classes:
            condition |= Condition.of(label=torch.from_numpy(self._labels[rows]))
        return condition

    def given(self, picked: Picked) -> Condition:
        """Return the items' labels and conditions after the dropout that guidance needs."""
        return drop_out(self.stated(picked), picked.uniform)

    def pick(self, size: int, seed: int, number: int, held_out: bool, part: slice = ALL) -> Picked:
        """Choose the rows and crops for `part` of batch `number`, without reading them."""
        rows = batch_rows(self.rows(held_out), size, seed, number)
        rng = np.random.default_rng([seed, number])
        corners = self.cropper.corners(rows, rng)
        return Picked(rows[part], corners and corners[part], rng, size, part)

    def assemble(self, items: Tensor, picked: Picked) -> tuple[Tensor, Condition]:
        """Move the loaded items and their condition to the device."""
        return send(items, self.device), self.given(picked).to(self.device)

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        picked = self.pick(size, seed, number, held_out)
        return self.assemble(self.load(picked.rows, picked.corners), picked)

    def shares(
        self, size: int, seed: int, part: slice
    ) -> Callable[[int], tuple[Tensor, Condition]]:
        """Return a function that loads only `part` of each batch, one batch ahead."""

        def load(number: int) -> tuple[Tensor, Picked]:
            picked = self.pick(size, seed, number, False, part)
            return self.load(picked.rows, picked.corners), picked

        if self._redrawing:  # Not in a thread, as transforms and dropout share global generators.
            pick = partial(self.pick, size, seed, held_out=False, part=part)
            fresh = self._redrawing.batches(lambda number: pick(number).rows, size, seed, part)

            def redrawn(number: int) -> tuple[Tensor, Condition]:
                picked = pick(number)
                items = self.codec.encode_measured(fresh(number, picked.corners))
                return self.assemble(items, picked)

            return redrawn
        loaded = load if self.fits_on_device() else ReadAhead(load)
        return lambda number: self.assemble(*loaded(number))

    def stream(
        self, size: int, seed: int, augmentation: Augmentation | None
    ) -> Callable[[int], Batch]:
        part = slice(team.rank, None, team.size)
        shares = self.shares(size, seed, part)

        def numbered(number: int) -> Share:
            clean, condition = shares(number)
            if augmentation:
                drawn = augmentation.draw(size, np.random.default_rng([seed, number, 5]))
                transforms = send(torch.from_numpy(drawn[part].astype(np.float32)), self.device)
                clean, condition = augmentation(clean, condition, transforms)
            draws = Draws([seed, number, 2], range(size), size, self.device)
            return Share(clean, condition, draws[part])

        return numbered
