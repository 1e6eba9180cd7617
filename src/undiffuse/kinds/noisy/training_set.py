"""The training set of noisy arrays, with any clean ones that come with them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Spectrum
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.files.geometry import ChannelAxis, channels_first
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.sources import read_to_learn
from undiffuse.heads import Wiener
from undiffuse.kinds.grids.noise import (
    Noise,
    NoiseCheck,
    background,
    describe,
    discover,
    is_stated,
)
from undiffuse.kinds.grids.training_set import GridSet
from undiffuse.kinds.noisy.codec import NoisyCodec, fingerprints
from undiffuse.kinds.noisy.recipe import RecorruptionRecipe, clean_count
from undiffuse.objectives.recorruption import Photons
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.augmentation import Augmentation, Symmetries
from undiffuse.parts.batches.cropper import Crop, Cropper, channels_and_size
from undiffuse.parts.batches.rows import batch_rows, split
from undiffuse.recipes import Profile, Recipe
from undiffuse.runtime.devices import send
from undiffuse.settings import Training

# All are hand-set. Grids of more than LARGE places get crops. From MANY items on, the limit is
# eight times LARGE.
LARGE, MANY, CROPS = 2**13, 1000, {1: 256, 2: 32, 3: 16}
SURVEYED = {1: 4096, 2: 128, 3: 32}  # The side of the windows in which the noise is estimated.
SURVEYED_VALUES = 2**22
# Noise is far from Gaussian if the mean value has under FEW photons, or the darkest tenth under
# DARK. Thinning adds independent noise, which would drown what a STRONG correlation leaves.
FEW, DARK, STRONG = 8.0, 0.5, 0.3
PEDESTAL = 16.0  # Photons, as in `NoisyCodec`.


def _few_photons(noise: Noise, grids: np.ndarray) -> bool:
    """Return whether the noise is so far from Gaussian that `Thinning` suits it."""
    firsts = [lags[0] for lags in noise.correlation or () if lags]
    if not noise.gain or max(firsts, default=0) > STRONG:
        return False
    photons = noise.stabilise(grids, noisy=True)[~background(grids)] ** 2 / 4 - 3 / 8
    return not photons.size or bool(photons.mean() < FEW or np.quantile(photons, 0.1) < DARK)


def _noiseless(items: Tensor) -> Tensor:
    """Mark the constant background of a batch of encoded items."""
    return send(torch.from_numpy(background(items.cpu().numpy())), items.device)


class AllSymmetries(Symmetries):
    """This augmentation draws all flips and turns equally, as denoising averages them."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2, size=(count, self.size))


class CleanItems:
    """This class reads and batches the few clean items that come with noisy ones."""

    def __init__(self, codec: NoisyCodec, settings: Training, noisy: Cropper) -> None:
        self._codec, crop = codec, noisy.crop
        keyed = str(settings.clean).endswith((".npz", ".h5", ".hdf5", ".hdf"))
        key, missing, alpha = settings.key if keyed else None, settings.missing, settings.alpha
        how: dict[str, Any] = {"key": key, "missing": missing, "alpha": alpha}
        if learned := noisy.items.metadata:
            how |= {"learned": learned, "rank": len(codec.layout.spatial)}
        items = read_to_learn(settings.clean, "none", name="`clean`", **how)
        self.items = items
        holdout = 0 if settings.holdout == 0 else None
        self._trained, self._held_out = split(len(items), holdout, settings.seed)
        fits = len(items.shape_of(0)) == len(codec.shape)
        if fits:
            self._cropper = Cropper(items, codec.channel_axis, crop)
            self._examples = self._cropper(self._trained[:8], np.random.default_rng(0))
        if not fits or self._examples.shape[1:] != codec.shape:
            raise InputError(
                f"`clean` holds items of shape {items.shape_of(0)}, but training takes "
                f"{codec.shape}."
            )
        items.refuse_gaps()

    def notices(self) -> Iterator[str]:
        """Warn if the clean items' scale is far from the noisy ones', which is about 1."""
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
        return self._codec.encode(self._cropper(batch_rows(rows, size, seed, number), rng))


class NoisySet(GridSet[NoisyCodec]):
    """A training set of noisy items. Any clean ones stand at the end of each batch."""

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        super().__init__(data, settings, device, init)
        seen = tuple(fingerprints(self.items, np.sort(self.split.trained)))
        self.codec = replace(self.codec, seen=seen, values_seen=self.values)
        unasked = self.cropper.crop and not settings.crop and self.items.alike
        if (
            unasked
            and (not init or "whole" in init.origin)
            and math.prod(self.items.shape_of(0)) <= MOST_VALUES
        ):
            self.split.origin["whole"] = list(self.cropper.spatial(0))
        self._clean = None
        if settings.clean is not None:
            self._clean = CleanItems(self.codec, settings, self.cropper)
            self.notices += self._clean.notices()

    def default_crop(self, items: Items, axis: ChannelAxis, init: Config | None) -> Crop:
        """Crop large grids unless there are many, as a few whole ones teach little."""
        if init:
            crop = init.origin.get("crop")
            return tuple(crop) if isinstance(crop, list) else crop
        grids = [channels_and_size(shape, axis)[1] for _, shape in items.shapes()]
        axes = len(grids[0])
        if axes not in CROPS or any(len(grid) != axes for grid in grids):
            return None
        shortest = np.min(grids, 0)
        if math.prod(shortest) <= LARGE * (1 if len(items) < MANY else 8):
            return None
        return tuple(np.minimum(shortest, CROPS[axes]).tolist())

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        """Augment crops by default, which keeps a network from memorising the noise."""
        if self.cropper.crop and wanted is not False:
            return AllSymmetries(self.codec.layout.spatial)
        return super().choose_augmentation(wanted)

    def _surveyed(self, cropper: Cropper) -> tuple[np.ndarray, int]:
        """Return grids to estimate the noise in, and the count of values behind them.

        Crops may be too small to show a spectrum, so they give way to larger windows.
        """
        if not cropper.crop:
            return channels_first(self._examples, cropper.axis), self._examples.size
        items, rng = cropper.items, np.random.default_rng(0)
        shortest = np.min([cropper.spatial(row) for row, _ in items.shapes()], 0)
        rows = rng.permutation(np.setdiff1d(np.arange(len(items)), self._held_out))
        places = len(rows) * math.prod(cropper.spatial(0))
        if items.alike and len(rows) * math.prod(items.shape_of(0)) <= SURVEYED_VALUES:
            return channels_first(Cropper(items, cropper.axis)(rows, rng), cropper.axis), places
        sides = tuple(shortest.clip(1, SURVEYED[len(shortest)]).tolist())
        windows = Cropper(items, cropper.axis, sides)
        count = max(1, min(SURVEYED_VALUES // windows.size, 4 * places // math.prod(sides)))
        return channels_first(windows(windows.up_to(rows, count), rng), cropper.axis), places

    def fit(self, cropper: Cropper, settings: Training) -> tuple[NoisyCodec, list[str]]:
        plain = ChannelCodec.fit(
            cropper.items, self._examples, cropper.axis, settings.clip, self._held_out
        )
        grids, distinct = self._surveyed(cropper)
        given = [name for name in ("noise_std", "noise_gain") if is_stated(getattr(settings, name))]
        if given or settings.noise_gain is not None:
            noise = describe(grids, settings.noise_std, settings.noise_gain, settings.noise_offset)
        else:
            noise = discover(grids, distinct)
        examples = channels_first(self._examples, cropper.axis)
        codec = NoisyCodec.fitted(plain, noise, examples, PEDESTAL * _few_photons(noise, grids))
        return codec, list(NoiseCheck(grids, noise, distinct).notices(given))

    def adapt(self, recipe: Recipe) -> Recipe:
        """Switch from SURE to recorruption, except for whole items with white Gaussian noise."""
        codec, cropped = self.codec, bool(self.cropper.crop)
        lags = codec.noise.correlation or ()
        photons = Photons(codec.offset, codec.scale[0], codec.pedestal) if codec.pedestal else None
        examples = channels_first(self._examples, self.cropper.axis)
        noiseless = _noiseless if background(examples).any() else None
        if not (lags or photons or cropped or noiseless):
            return recipe
        return RecorruptionRecipe(
            **vars(recipe), lags=lags, photons=photons, cropped=cropped, noiseless=noiseless
        )

    def _subtract_noise(self, spectrum: Spectrum) -> None:
        """Turn the spectrum of the noisy items into that of the clean ones, in place."""
        level = self.codec.noise_level
        spectrum.variance.sub_(level**2).clamp_(min=(level / 10) ** 2)

    @cached_property
    def profile(self) -> Profile:
        profile, level = super().profile, self.codec.noise_level
        self._subtract_noise(profile.spectrum)
        return replace(profile, noise_level=level, some_clean=self._clean is not None)

    def initialise(self, head: Head) -> None:
        super().initialise(head)
        if isinstance(head, Wiener):
            self._subtract_noise(head.gaussian)

    def digests(self) -> dict[str, str]:
        clean = self._clean.items.digest()["the data"] if self._clean else ""
        return super().digests() | {"the clean data": clean}

    def summary(self) -> str:
        noise, traits = self.codec.noise, []
        traits += ["grows with brightness"] * bool(noise.gain)
        traits += ["is correlated between neighbours"] * bool(noise.correlation)
        told = f"that {' and '.join(traits)}, " if traits else ""
        cropped = ", cropped from larger ones" * bool(self.cropper.crop)
        return f"{super().summary()}{cropped}, with noise {told}of {noise}"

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
            of_clean |= Condition.of_labels(
                torch.from_numpy(rng.integers(-1, len(self.classes), spare))
            )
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
