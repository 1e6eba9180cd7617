"""Random numbers that depend on a key and on the item, and never on how items are batched."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import counters
from undiffuse.errors import InputError
from undiffuse.runtime.devices import send

HASHING = ("cuda",)  # The types of device that make a solver's noise themselves. It takes float64.


class Draws:
    """Successive random draws for a range of numbered items.

    Items fall into fixed blocks, each with a generator of its own. A draw is made for whole blocks
    and then cut down, so an item gets the same numbers in any batch.

    Args:
        key: Integers that seed the draws, such as a run's seed and a batch's number.
        items: The numbers of the items, consecutive.
        block: How many items share a generator.
        device: Where the numbers are drawn. Each type of device gives different ones.

    Attributes:
        places: The positions in `items` that this object draws for. Slicing narrows them.
    """

    def __init__(
        self, key: Sequence[int], items: range, block: int, device: torch.device | str = "cpu"
    ) -> None:
        self.key, self.items, self._block, self._device = key, items, block, device
        self.places, self._used = range(len(items)), 0
        self._placed_streams: Tensor | None = None

    def __getitem__(self, part: slice) -> Draws:
        """Return the draws of some of the items, from their start."""
        draws = Draws(self.key, self.items, self._block, self._device)
        draws.places = self.places[part]
        return draws

    @cached_property
    def _generators(self) -> list[torch.Generator]:
        base = int(np.random.SeedSequence(self.key).generate_state(1)[0])
        blocks = range(self.items.start // self._block, math.ceil(self.items.stop / self._block))
        return [torch.Generator(self._device).manual_seed(base + i) for i in blocks]

    @cached_property
    def _streams(self) -> np.ndarray:
        return counters.streams_of(self.key, self.items.start + np.array(self.places))

    @property
    def _rows(self) -> slice:
        skipped = self.items.start % self._block
        return slice(skipped + self.places.start, skipped + self.places.stop, self.places.step)

    def _draw(self, source: Callable[..., Tensor], *shape: int) -> Tensor:
        size = (self._block, *shape)
        return torch.cat([source(size, generator=g, device=self._device) for g in self._generators])

    def require_batch(self, batch: Tensor) -> None:
        """Raise an InputError unless these draws are for as many items as `batch` has."""
        if len(batch) != len(self.places):
            raise InputError(
                f"These Draws are for {len(self.places)} item(s), and the batch has {len(batch)}: "
                f"give them a range of {len(batch)} items, or leave them out."
            )

    def normal(self, like: Tensor) -> Tensor:
        """Draw standard normal noise with the shape, type and device of `like`: (B, ...)."""
        self.require_batch(like)
        return self._draw(torch.randn, *like.shape[1:])[self._rows].to(like)

    def step_noise(self, like: Tensor) -> Tensor:
        """Draw the standard normal noise that a solver adds at one step, like `like`: (B, ...).

        On a CUDA device it is made there, from a hash of the key, the item and a counter. That
        takes no copy from the CPU, and the same few kernels for any batch. On other devices it is
        the next draw of `normal`.
        """
        if like.device.type not in HASHING:
            return self.normal(like)
        self.require_batch(like)
        if self._placed_streams is None:
            self._placed_streams = send(torch.from_numpy(self._streams), like.device)
        noise = counters.normals(self._placed_streams, self._used, like)
        self._used += math.prod(like.shape[1:])
        return noise

    def uniform(self) -> Tensor:
        """Draw a number in `[0, 1)` for each item: (B,)."""
        return self._draw(torch.rand)[self._rows]

    def stratified(self) -> Tensor:
        """Draw a number in `[0, 1)` for each item, spread evenly over each block: (B,).

            u_i = (i mod block + uniform_i) / block

        This lowers the variance of a batch's loss, as does the low-discrepancy sampler of Kingma,
        Salimans, Poole and Ho 2021, arXiv:2107.00630.
        """
        jitter = self._draw(torch.rand)
        place = torch.arange(len(jitter), device=self._device) % self._block
        return ((place + jitter) / self._block)[self._rows]


class GeneratorDraws(Draws):
    """Draws for one batch from a `torch.Generator`, or for None from PyTorch's global one."""

    def __init__(self, generator: torch.Generator | None, batch: Tensor) -> None:
        device = batch.device if generator is None else generator.device
        super().__init__((), range(len(batch)), len(batch), device)
        self._generator = generator

    def __getitem__(self, part: slice) -> Draws:
        """Return the draws of some of the items, which go on from the generator's present state."""
        draws = copy.copy(self)
        draws.places = self.places[part]
        return draws

    def _draw(self, source: Callable[..., Tensor], *shape: int) -> Tensor:
        chosen = {} if self._generator is None else {"generator": self._generator}
        return source((self._block, *shape), device=self._device, **chosen)

    def step_noise(self, like: Tensor) -> Tensor:
        """Draw a solver's noise from the generator, on the generator's device."""
        return self.normal(like)

    def stratified(self) -> Tensor:
        """Draw evenly spread numbers, (B,), rotated at random.

        So an item's number does not depend on its place, which in a loader need not be random.
        """
        return (super().stratified() + self.uniform()[:1]) % 1


Randomness: TypeAlias = Draws | torch.Generator | None
"""A source of random numbers. None is PyTorch's global generator."""


def as_draws(generator: Randomness, batch: Tensor) -> Draws:
    """Return the `Draws` for the items of `batch` from any source of random numbers."""
    if isinstance(generator, Draws):
        generator.require_batch(batch)
        return generator
    if generator is not None and not isinstance(generator, torch.Generator):
        raise InputError(
            f"A generator is a torch.Generator or Draws, and not {type(generator).__name__}."
        )
    return GeneratorDraws(generator, batch)
