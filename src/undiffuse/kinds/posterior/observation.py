"""The codec of a simulator's observations, whose values may span many orders of magnitude."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from undiffuse.kinds.posterior.form import ObservationForm
from undiffuse.parts import ChannelCodec
from undiffuse.parts.layout import Layout

MOST_USED = 2**13  # The most values of a channel that a curve is fitted to.
GAIN = 0.15  # The log-likelihood, in nats a value, that a curve must gain over a straight line.
STRAIGHT = 30  # A width of this many standard deviations bends only outliers.


def _fit_asinh(values: np.ndarray) -> tuple[float, float]:
    """Return the asinh centre and width that make the values most Gaussian (Box and Cox 1964).

    No width is below the common distance between distinct values, or ties would ask for none.
    """
    distinct, middle = np.unique(values), float(np.median(values))
    straight = middle, STRAIGHT * (float(values.std()) or abs(middle) or 1.0)
    if len(distinct) < 6:
        return straight

    def likelihood(curve: tuple[float, float]) -> float:
        u = (values - curve[0]) / curve[1]
        return -np.log(curve[1] * np.hypot(1, u)).mean() - np.log(np.arcsinh(u).std())

    curves = []
    for centre in middle, float(distinct[0]):
        apart = abs(values - centre)
        narrowest = np.quantile(apart[apart > 0], 0.02 if centre < middle else 0.1)
        curves += [(centre, width) for width in np.geomspace(narrowest, straight[1], 12).tolist()]
    best = max(curves, key=likelihood)
    return best if likelihood(best) > likelihood(straight) + GAIN else straight


@dataclass(frozen=True)
class ObservationCodec(ChannelCodec):
    """A codec that compresses and standardises each channel, and flattens the observation.

        encoded = (asinh((value - centre) / width) - offset) / scale

    Attributes:
        form: How an observation is arranged, and so which encoder it gets.
        centre: The centre of each channel's asinh curve.
        width: The width of each channel's asinh curve.
    """

    form: ObservationForm
    centre: list[float]
    width: list[float]

    @classmethod
    def of(cls, examples: np.ndarray, form: ObservationForm) -> Self:
        """Fit a codec to finite observations, (N, ...)."""
        grids = form.arranged(torch.from_numpy(examples.astype(np.float64))).numpy()
        channels = grids.swapaxes(0, 1).reshape(grids.shape[1], -1)
        used = np.random.default_rng(0).permutation(channels.shape[1])[:MOST_USED]
        centre, width = np.array([_fit_asinh(values[used]) for values in channels]).T
        compressed = np.arcsinh((channels - centre[:, None]) / width[:, None])
        return cls(
            shape=examples.shape[1:],
            dtype=examples.dtype.name,
            channel_axis=1 if examples.ndim > 1 else None,
            offset=compressed.mean(1).tolist(),
            scale=np.where(np.ptp(compressed, 1) > 0, compressed.std(1), 1).tolist(),
            low=channels.min(1).tolist(),
            high=channels.max(1).tolist(),
            clip=False,
            form=form,
            centre=centre.tolist(),
            width=width.tolist(),
        )

    @property
    def layout(self) -> Layout:
        return Layout(math.prod(self.shape))

    def encode_traced(self, batch: Tensor) -> Tensor:
        x = self.form.arranged(batch)
        centre, width, offset, scale = (
            x.new_tensor(each).reshape(-1, *[1] * (x.ndim - 2))
            for each in (self.centre, self.width, self.offset, self.scale)
        )
        return ((torch.asinh((x - centre) / width) - offset) / scale).flatten(1)

    def encode(self, batch: np.ndarray) -> Tensor:
        return self.encode_traced(torch.from_numpy(batch.astype(np.float64))).float()

    def strangeness(self, batch: np.ndarray) -> float:
        """Return how far any value lies outside the training range, in encoded units."""
        encoded = self.encode(batch).reshape(len(batch), len(self.low), -1).numpy()
        ends = np.arcsinh((np.array([self.low, self.high]) - self.centre) / self.width)
        low, high = ((ends - self.offset) / self.scale)[..., None]
        return float(np.maximum(low - encoded, encoded - high).max())
