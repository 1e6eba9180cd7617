"""Noisy arrays to train on, with any clean ones that come with them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.batches.cutter import Cutter
from undiffuse.batches.rows import batch_rows, split
from undiffuse.core import Condition, Spectrum
from undiffuse.core.devices import send
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.files.sources import read_to_learn
from undiffuse.kinds.grids.noise import describe, examine, is_stated
from undiffuse.kinds.grids.training_set import GridSet
from undiffuse.kinds.noisy.codec import NoisyCodec
from undiffuse.parts import ChannelCodec, Config
from undiffuse.recipes import Profile
from undiffuse.recipes.sure import clean_count
from undiffuse.settings import Training


class CleanItems:
    """The few clean items that go with noisy ones."""

    def __init__(self, codec: NoisyCodec, settings: Training) -> None:
        self._codec = codec
        keyed = str(settings.clean).endswith((".npz", ".h5", ".hdf5", ".hdf"))
        key, missing, alpha = settings.key if keyed else None, settings.missing, settings.alpha
        items = read_to_learn(
            settings.clean, "none", key=key, missing=missing, alpha=alpha, name="`clean`"
        )
        self.items = items
        holdout = 0 if settings.holdout == 0 else None
        self._trained, self._held_out = split(len(items), holdout, settings.seed)
        fits = items.arrays[0].ndim == len(codec.shape)
        if fits:
            self._cutter = Cutter(items, codec.channel_axis, settings.crop)
            self._examples = self._cutter(self._trained[:8], np.random.default_rng(0))
        if not fits or self._examples.shape[1:] != codec.shape:
            raise InputError(
                f"`clean` holds items of shape {items.arrays[0].shape}, but training takes "
                f"{codec.shape}."
            )
        items.refuse_gaps()

    def notices(self) -> Iterator[str]:
        """Encoded, the noisy items have a deviation of about 1."""
        yield from self.items.notices
        spread = float(self._codec.encode(self._examples).std())
        if not 0.02 < spread < 10:
            yield (
                f"The `clean` items vary {spread:.2g} times as much as the noisy ones: are they in "
                "the same units?"
            )

    def batch(
        self, size: int, seed: int, number: int, held_out: bool, rng: np.random.Generator
    ) -> Tensor:
        rows = self._held_out if held_out and len(self._held_out) else self._trained
        return self._codec.encode(self._cutter(batch_rows(rows, size, seed, number), rng))


class NoisySet(GridSet[NoisyCodec]):
    """Clean items, if there are any, stand at the end of each batch."""

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        super().__init__(data, settings, device, init)
        self._clean = None if settings.clean is None else CleanItems(self.codec, settings)
        if self._clean:
            self.notices += self._clean.notices()

    def fit(self, cutter: Cutter, settings: Training) -> tuple[NoisyCodec, list[str]]:
        plain = ChannelCodec.fit(
            cutter.items, self._examples, cutter.axis, settings.clip, self._held_out
        )
        grids = channels_first(self._examples, cutter.axis)
        noise = describe(grids, settings.noise_std, settings.noise_gain, settings.noise_offset)
        given = [name for name in ("noise_std", "noise_gain") if is_stated(getattr(settings, name))]
        return NoisyCodec.around(plain, noise, grids), list(examine(grids, noise, given))

    def gaussian(self, cross: bool = False) -> Spectrum:
        """The clean items' spectrum is the noisy ones', less the noise."""
        spectrum, level = super().gaussian(cross), self.codec.noise_level
        spectrum.variance.sub_(level**2).clamp_(min=(level / 10) ** 2)
        return spectrum

    @cached_property
    def profile(self) -> Profile:
        level = self.codec.noise_level
        return replace(super().profile, noise_level=level, some_clean=self._clean is not None)

    def digests(self) -> dict[str, str]:
        clean = self._clean.items.digest()["the data"] if self._clean else ""
        return super().digests() | {"the clean data": clean}

    def summary(self) -> str:
        return f"{super().summary()}, with noise of {self.codec.noise}"

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        if not self._clean:
            return super().batch(size, seed, number, held_out)
        spare = clean_count(size)
        picked = self.pick(size - spare, seed, number, held_out)
        rng = picked.rng
        clean = send(self._clean.batch(spare, seed, number, held_out, rng), self.device)
        given = self.given(picked)
        of_clean = given[:spare].absent()
        if self.classes:  # Any label will do: at their levels, the item says more than its class.
            of_clean |= Condition.read(torch.from_numpy(rng.integers(-1, len(self.classes), spare)))
        items = torch.cat([send(self.load(picked.rows, picked.corners), self.device), clean])
        return items, Condition.join([given, of_clean]).to(self.device)

    def shares(
        self, size: int, seed: int, part: slice
    ) -> Callable[[int], tuple[Tensor, Condition]]:
        if not self._clean:
            return super().shares(size, seed, part)

        def share(number: int) -> tuple[Tensor, Condition]:
            items, condition = self.batch(size, seed, number, False)
            return items[part], condition[part]

        return share
