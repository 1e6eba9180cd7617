"""The codec of clean arrays. Each value has its own map, so a density carries over to its units."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from undiffuse.files.geometry import channels_first
from undiffuse.kinds.array.dispersion import Dispersion
from undiffuse.kinds.array.permanent_gaps import PermanentGaps
from undiffuse.kinds.array.transform import Transform
from undiffuse.likelihood import Bins
from undiffuse.parts import ChannelCodec
from undiffuse.parts.batches.spreading import completed

WIDEST_ATOM = 0.02  # In encoded units. Hand-set.


@dataclass(frozen=True)
class ArrayCodec(ChannelCodec):
    """encoded = (transform(item) - offset) / scale.

    Attributes:
        transforms: One for each channel, or none.
        missing: The share of the training values that were gaps.
        void: The places that were missing in every item, and are in every sample.
        dispersion: What draws in gaps need to be as wide as their errors.
    """

    transforms: list[Transform] = field(default_factory=list, kw_only=True)
    missing: float = field(default=0.0, kw_only=True)
    void: PermanentGaps | None = field(default=None, kw_only=True)
    dispersion: Dispersion | None = field(default=None, kw_only=True)

    @property
    def incomplete(self) -> bool:
        return self.missing > 0

    def void_in(self, shape: tuple[int, ...]) -> np.ndarray | None:
        return self.void.mask if self.void and self.void.shape == tuple(shape) else None

    @property
    def is_nonlinear(self) -> bool:
        """Whether it is not linear."""
        return any(transform.curve != "none" for transform in self.transforms)

    def map_channels(self, method: Callable[[Transform, Tensor], Tensor], grids: Tensor) -> Tensor:
        """`method` of each channel's transform, on that channel of `grids`: (B, C, ...)."""
        if not self.transforms:
            return grids
        return torch.stack([*map(method, self.transforms, grids.unbind(1))], 1)

    def column(self, values: list[float], like: Tensor) -> Tensor:
        """As `per_channel`, in the type and on the device of `like`."""
        return like.new_tensor(self.per_channel(values))

    def encode_tensor(self, y: Tensor) -> Tensor:
        """From the user's units to encoded ones, with channels first."""
        t = self.map_channels(Transform.forward, y)
        return (t - self.column(self.offset, y)) / self.column(self.scale, y)

    def decode_tensor(self, x: Tensor) -> Tensor:
        """The inverse of `encode_tensor`."""
        t = x * self.column(self.scale, x) + self.column(self.offset, x)
        return self.map_channels(Transform.inverse, t)

    def slope(self, y: Tensor) -> Tensor:
        """The derivative of `encode_tensor`."""
        slopes = self.map_channels(Transform.slope, y) if self.transforms else torch.ones_like(y)
        return slopes / self.column(self.scale, y)

    def encode_measured(self, batch: np.ndarray) -> Tensor:
        """Gaps stay NaN."""
        grids = channels_first(batch, self.channel_axis)
        if not self.transforms:
            return self.standardise(grids)
        return self.encode_tensor(torch.from_numpy(grids.astype(np.float64, order="C"))).float()

    def encode(self, batch: np.ndarray) -> Tensor:
        """Gaps are interpolated."""
        x = self.encode_measured(batch)
        return completed(x) if self.incomplete else x

    def apply_limits(self, y: Tensor) -> Tensor:
        """Values in the user's units, with channels first, brought within their limits."""
        return self.map_channels(Transform.apply_limits, y)

    def move_within_limits(self, x: Tensor, target: Tensor) -> Tensor:
        """Return `target`, but x wherever either lies at a limit: what is dry stays dry."""
        before, after = self.decode_tensor(x), self.decode_tensor(target)
        return target.where(
            (self.apply_limits(before) == before) & (self.apply_limits(after) == after), x
        )

    def values(self, x: Tensor) -> np.ndarray:
        return self.apply_limits(self.decode_tensor(x.cpu().double())).numpy()

    def decode(self, x: Tensor) -> np.ndarray:
        items, void = super().decode(x), self.void_in(x.shape[1:])
        if void is not None and items.dtype.kind == "f":
            channels_first(items, self.channel_axis)[:, void] = np.nan
        return items

    def point_masses(self) -> Iterator[tuple[int, float, float]]:
        """Each point mass: its channel, its encoded value, and the deviation that it is given.

        It is learned as a narrow Gaussian, which lies well within its reach.
        """
        for channel, transform in enumerate(self.transforms):
            for atom in transform.point_masses:
                t = transform.forward(torch.tensor([atom.value, atom.reach], dtype=torch.float64))
                value, reach = ((t - self.offset[channel]) / self.scale[channel]).tolist()
                yield channel, value, min(WIDEST_ATOM, max(abs(reach - value) / 4, 1e-3))

    def point_mass_widths(self, x: Tensor) -> Tensor:
        """That deviation at each encoded value that lies at a point mass, and 0 at the others."""
        widths = torch.zeros_like(x)
        for channel, value, width in self.point_masses():
            widths[:, channel].masked_fill_(x[:, channel] == value, width)
        return widths

    def with_moments(self, examples: np.ndarray) -> Self:
        """With the offsets and scales that suit its transforms."""
        plain = replace(self, offset=[0.0] * len(self.low), scale=[1.0] * len(self.low))
        grids = channels_first(examples, self.channel_axis)
        ends = np.stack([self.per_channel(self.low), self.per_channel(self.high)])
        t, (low, high) = (
            plain.encode_tensor(torch.from_numpy(y.astype(np.float64))).numpy()
            for y in (grids, ends)
        )
        return replace(self, **self.moments(t, low.ravel(), high.ravel()))

    @property
    def bins(self) -> Bins | None:
        """For integers, encoded: a bin's width, and the least and greatest value of their type."""
        if np.dtype(self.dtype).kind == "f":
            return None
        least, most = self.integer_range
        offset, scale = self.per_channel(self.offset), self.per_channel(self.scale)
        first, last = (torch.from_numpy((float(end) - offset) / scale) for end in (least, most))
        return Bins(torch.from_numpy(1 / scale), first, last)

    @property
    def integer_range(self) -> tuple[int, int]:
        return (
            (0, 1) if self.dtype == "bool" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )

    def remarks(self) -> list[str]:
        """What it does beyond standardising, in words."""
        several = len(self.transforms) > 1
        said = [
            f"{t}{f' in channel {c}' * several}" for c, t in enumerate(self.transforms) if str(t)
        ]
        said[3:] = [f"more in {len(said) - 3} other channel(s)"] if said[3:] else []
        if self.incomplete:
            fixed = f", {self.void.mask.mean():.0%} in every item" if self.void else ""
            said.insert(0, f"{100 * self.missing:.2g}% of the values missing{fixed}")
        return said

    def describe(self) -> dict[str, Any]:
        transforms = {f"channel {c}": str(t) for c, t in enumerate(self.transforms) if str(t)}
        extras = {"transforms": transforms, "missing": self.missing}
        return super().describe() | {name: value for name, value in extras.items() if value}

    def to_json(self) -> dict[str, Any]:
        optional = "transforms", "missing", "void", "dispersion"
        return {k: value for k, value in asdict(self).items() if value or k not in optional}
