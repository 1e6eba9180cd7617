"""The codec of arrays without noise.

Each value has its own invertible map, so a density carries over to the data's units.
"""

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

WIDEST_POINT_MASS = 0.02  # A point mass's greatest encoded standard deviation. Hand-set.


@dataclass(frozen=True)
class ArrayCodec(ChannelCodec):
    """A codec that transforms and standardises each channel.

        encoded = (transform(item) - offset) / scale

    Attributes:
        transforms: A transform for each channel, or an empty list if no channel needs one.
        missing: The fraction of the training values that were missing.
        void: The places that were missing in every training item, and stay so in samples.
        dispersion: The correction that makes samples in gaps as wide as their errors.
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
        """Whether any channel's transform is a curve, such as a logarithm."""
        return any(transform.curve != "none" for transform in self.transforms)

    def map_channels(self, method: Callable[[Transform, Tensor], Tensor], grids: Tensor) -> Tensor:
        """Apply a `method` of each channel's transform to that channel of `grids`, (B, C, ...)."""
        if not self.transforms:
            return grids
        return torch.stack([*map(method, self.transforms, grids.unbind(1))], 1)

    def encode_tensor(self, y: Tensor) -> Tensor:
        """Map a tensor, (B, C, ...), from the data's units to encoded ones, differentiably."""
        t = self.map_channels(Transform.forward, y)
        return (t - self.column(self.offset, y)) / self.column(self.scale, y)

    def decode_tensor(self, x: Tensor) -> Tensor:
        return self.map_channels(Transform.inverse, super().decode_tensor(x))

    def slope(self, y: Tensor) -> Tensor:
        """Return the derivative of `encode_tensor` at each value of y."""
        slopes = self.map_channels(Transform.slope, y) if self.transforms else torch.ones_like(y)
        return slopes / self.column(self.scale, y)

    def encode_measured(self, batch: np.ndarray) -> Tensor:
        """Encode a batch, and keep its missing values as NaN."""
        grids = channels_first(batch, self.channel_axis)
        if not self.transforms:
            return self.standardise(grids)
        return self.encode_tensor(torch.from_numpy(grids.astype(np.float64, order="C"))).float()

    def encode(self, batch: np.ndarray) -> Tensor:
        """Encode a batch. A model that was trained on gaps interpolates missing values."""
        x = self.encode_measured(batch)
        return completed(x) if self.incomplete else x

    def apply_limits(self, y: Tensor) -> Tensor:
        return self.map_channels(Transform.apply_limits, y)

    def move_within_limits(self, x: Tensor, target: Tensor) -> Tensor:
        """Return `target`, except that x is kept wherever either of them lies at a limit.

        Both are encoded. So a correction to a sample of rain keeps dry cells dry and wet ones wet.
        """
        before, after = self.decode_tensor(x), self.decode_tensor(target)
        return target.where(
            (self.apply_limits(before) == before) & (self.apply_limits(after) == after), x
        )

    def decode(self, x: Tensor) -> np.ndarray:
        items, void = super().decode(x), self.void_in(x.shape[1:])
        if void is not None and items.dtype.kind == "f":
            channels_first(items, self.channel_axis)[:, void] = np.nan
        return items

    def point_masses(self) -> Iterator[tuple[int, float, float]]:
        """Yield the channel, encoded value and standard deviation of each point mass.

        A point mass is a floor or a ceiling at which many values lie. It is learned as a narrow
        Gaussian that lies well within the limit's `reach`.
        """
        for channel, transform in enumerate(self.transforms):
            for limit in transform.point_masses:
                t = transform.forward(torch.tensor([limit.value, limit.reach], dtype=torch.float64))
                value, reach = ((t - self.offset[channel]) / self.scale[channel]).tolist()
                yield channel, value, min(WIDEST_POINT_MASS, max(abs(reach - value) / 4, 1e-3))

    def point_mass_widths(self, x: Tensor) -> Tensor:
        """Return the point mass's standard deviation where encoded x lies at one, else 0."""
        widths = torch.zeros_like(x)
        for channel, value, width in self.point_masses():
            widths[:, channel].masked_fill_(x[:, channel] == value, width)
        return widths

    def with_moments(self, examples: np.ndarray) -> Self:
        """Return a copy whose offsets and scales standardise the transformed `examples`."""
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
        """The encoded bin width and range of an integer type, or None for floats."""
        if np.dtype(self.dtype).kind == "f":
            return None
        least, most = self.integer_range
        offset, scale = self.per_channel(self.offset), self.per_channel(self.scale)
        first, last = (torch.from_numpy((float(end) - offset) / scale) for end in (least, most))
        return Bins(torch.from_numpy(1 / scale), first, last)

    @property
    def integer_range(self) -> tuple[int, int]:
        """The least and the greatest value of the data's integer or boolean type."""
        return (
            (0, 1) if self.dtype == "bool" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )

    def remarks(self) -> list[str]:
        """Describe the missing values and the transforms, in phrases for the user."""
        several = len(self.transforms) > 1
        phrases = [
            f"{t}{f' in channel {c}' * several}" for c, t in enumerate(self.transforms) if str(t)
        ]
        phrases[3:] = [f"more in {len(phrases) - 3} other channel(s)"] if phrases[3:] else []
        if self.missing:
            fixed = f", {self.void.mask.mean():.0%} in every item" if self.void else ""
            phrases.insert(0, f"{100 * self.missing:.2g}% of the values missing{fixed}")
        return phrases

    def describe(self) -> dict[str, Any]:
        transforms = {f"channel {c}": str(t) for c, t in enumerate(self.transforms) if str(t)}
        extras = {"transforms": transforms, "missing": self.missing}
        return super().describe() | {name: value for name, value in extras.items() if value}

    def to_json(self) -> dict[str, Any]:
        optional = "transforms", "missing", "void", "dispersion"
        return {k: value for k, value in asdict(self).items() if value or k not in optional}
