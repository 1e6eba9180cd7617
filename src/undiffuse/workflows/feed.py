"""The user's data as numbered batches of encoded items."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws, Spectrum
from undiffuse.core.denoiser import absent
from undiffuse.core.devices import send
from undiffuse.data.batches import Cutter, batch_rows, split
from undiffuse.data.codec import Codec
from undiffuse.data.geometry import channel_axis, channels_first
from undiffuse.data.limits import MOST_VALUES
from undiffuse.data.noise import describe, examine
from undiffuse.data.sources import classes, read
from undiffuse.errors import InputError
from undiffuse.settings import Training
from undiffuse.storage.config import Config
from undiffuse.training.loop import Batch
from undiffuse.workflows.conditioning import Conditions

MOST_CLASSES = 10_000
UNLABELLED = 0.1  # The share of labels hidden, so that the model also works without one.


class _Clean:
    """The few clean items that go with noisy ones."""

    def __init__(self, data: Any, codec: Codec, settings: Training) -> None:
        keyed = str(data).endswith((".npz", ".h5", ".hdf5", ".hdf"))
        items = read(data, "none", settings.key if keyed else None)
        self.rows, self.held_out = split(
            len(items), None if settings.holdout != 0 else 0, settings.seed
        )
        self.digest = items.digest()["the data"]
        alike = items.arrays[0].ndim == len(codec.shape)
        if alike:
            self.cut = Cutter(items, codec.channel_axis, settings.crop)
        if not alike or self.cut(self.rows[:1], np.random.default_rng(0)).shape[1:] != codec.shape:
            raise InputError(
                f"--clean holds items of shape {items.arrays[0].shape}, "
                f"but training takes {codec.shape}."
            )
        for start, chunk in items.chunks():
            items.refuse_gaps(start, chunk)

    def notices(self, codec: Codec) -> Iterator[str]:
        """Encoded, the noisy items have a deviation of about 1."""
        examples = codec.encode(self.cut(self.rows[:8], np.random.default_rng(0)))
        if not 0.02 < (spread := float(examples.std())) < 10:
            yield (
                f"The --clean items vary {spread:.2g} times as much as the noisy ones: "
                "are they in the same units?"
            )


class Feed:
    """Reads and splits the data, and fits the codec and the spectrum to the training part.

    With `known`, the config of a model to go on from, its units and its noise are kept.
    """

    conditions: Conditions | None = None

    def __init__(
        self,
        data: Any,
        labels: Any,
        settings: Training,
        device: torch.device,
        clean: Any = None,
        known: Config | None = None,
    ) -> None:
        if clean is not None and not settings.noisy:
            raise InputError("--clean adds to noisy data: give --noise-std too.")
        self.items = read(data, labels, settings.key, settings.size, settings.channel_axis)
        axis = channel_axis(self.items.arrays[0].shape, settings.channel_axis)
        if known and len(known.codec.shape) == self.items.arrays[0].ndim:
            axis = known.codec.channel_axis
        self._cut, self._device = Cutter(self.items, axis, settings.crop), device
        if self._cut.size > MOST_VALUES:
            raise InputError(
                f"An item of {self.items.origin} has {self._cut.size:,} values, and the limit is "
                f"{MOST_VALUES:,}: use a smaller --size or --crop."
            )
        self._split(settings, known)
        count = max(8, min(2**14, MOST_VALUES // self._cut.size))
        rows = np.resize(self.rows, count) if settings.crop else np.sort(self.rows[:count])
        examples = self._cut(rows, np.random.default_rng(settings.seed))
        if known and not known.codec.takes(examples):
            raise InputError(
                f"--init is a model of {known.codec.dtype} items of shape {known.codec.shape}, but "
                f"these are {examples.dtype}, of shape {examples.shape[1:]}: --size or --crop may "
                "fit them."
            )
        self.codec = (
            known.codec.widened(self.items)
            if known
            else Codec.fit(self.items, examples, axis, settings.clip)
        )
        self.notices: list[str] = []
        if (
            known
            and not 0.05
            < (spread := float(self.codec.encode(examples).square().mean()) ** 0.5)
            < 10
        ):
            self.notices.append(
                f"The data's scale is {spread:.2g} times --init's: are the units the same?"
            )
        if settings.noisy and not known:
            grids = channels_first(examples, axis)
            noise = describe(grids, settings.noise_std, settings.noise_gain, settings.noise_offset)
            self.notices, self.codec = [*examine(grids, noise)], self.codec.with_noise(noise, grids)
        self.spectrum = Spectrum.fit(self.codec.encode(examples, noisy=True))
        if own := self.codec.noise_level:
            self.spectrum.variance.sub_(own**2).clamp_(min=(own / 10) ** 2)
        self._clean = None if clean is None else _Clean(clean, self.codec, settings)
        if self._clean:
            self.notices += self._clean.notices(self.codec)
        if settings.condition is not None:
            self.conditions = Conditions(
                self.items, self.codec, settings, known.condition if known else None
            )
        if known and bool(known.condition) != bool(self.conditions):
            raise InputError("Give a --condition if --init was trained with one, and only then.")
        self.classes: dict[str, int] = {}
        if self.items.labels is not None:
            self.classes, self._labels = classes(self.items.labels)
        if len(self.classes) > MOST_CLASSES:
            raise InputError(
                f"--labels has {len(self.classes):,} classes, and the limit is {MOST_CLASSES:,}."
            )

    def _split(self, settings: Training, known: Config | None) -> None:
        """A model that goes on with its own data keeps its held-out items unseen."""
        names = "holdout", "seed", "size", "crop", "channel_axis"
        self.origin = {name: getattr(settings, name) for name in names}
        self.origin["digest"] = self.items.digest()["the data"]
        if (
            known
            and known.origin.get("digest") == self.origin["digest"]
            and settings.holdout is None
        ):
            self.origin |= {name: known.origin[name] for name in names[:2]}
        self.rows, self.held_out = split(
            len(self.items), self.origin["holdout"], self.origin["seed"]
        )

    def digest(self) -> dict[str, str]:
        clean = {"the clean data": self._clean.digest if self._clean else ""}
        own = self.conditions.items.digest()["the data"] if self.conditions else ""
        return self.items.digest() | clean | {"the condition": own}

    def fits_on_device(self) -> bool:
        """Whole items, in a quarter of what a GPU has free."""
        fits = (
            self._device.type == "cuda"
            and 16 * self._cut.size * len(self.items) < torch.cuda.mem_get_info(self._device)[0]
        )
        return fits and not self._cut.crop

    @cached_property
    def _resident(self) -> Tensor | None:
        if not self.fits_on_device():
            return None
        parts = (self.codec.encode(chunk, noisy=True) for _, chunk in self.items.chunks())
        return torch.cat([part.to(self._device) for part in parts])

    def _gather(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        if self._resident is not None:
            return self._resident[send(torch.from_numpy(rows), self._device)]
        return send(self.codec.encode(self._cut(rows, rng), noisy=True), self._device)

    @property
    def values(self) -> int:
        """About how many numbers there are to learn from."""
        return len(self.rows) * math.prod(self.items.arrays[0].shape)

    def clean_count(self, size: int) -> int:
        """How many items at the end of a batch of `size` come from the clean ones."""
        return max(1, size // 4) if self._clean else 0

    def batches(self, rows: np.ndarray, size: int, seed: int) -> Callable[[int], Batch]:
        """A function from a batch's number to its items, their labels and its random draws."""
        spare, few = self.clean_count(size), self._clean
        unseen = few and rows is self.held_out and len(few.held_out)

        def batch(number: int) -> Batch:
            chosen, rng = (
                batch_rows(rows, size - spare, seed, number),
                np.random.default_rng([seed, number]),
            )
            items, labels = self._gather(chosen, rng), None
            if few:
                others = batch_rows(few.held_out if unseen else few.rows, spare, seed, number)
                items = torch.cat(
                    [items, send(self.codec.encode(few.cut(others, rng)), self._device)]
                )
            if self.conditions:
                labels = self.conditions(chosen, np.random.default_rng([seed, number]))
                labels[torch.from_numpy(rng.random(len(chosen)) < UNLABELLED)] = torch.nan
                labels = send(torch.cat([labels, absent(labels[:spare])]), self._device)
            if self.classes:
                shown = np.where(rng.random(len(chosen)) < UNLABELLED, -1, self._labels[chosen])
                # Clean items take any label: at their levels, the item says more than its class.
                shown = np.append(shown, rng.integers(-1, len(self.classes), spare))
                labels = send(torch.from_numpy(shown), self._device)
            return (
                items,
                labels,
                Draws([seed, number, 2], range(size), size, self._device),
            )

        return batch
