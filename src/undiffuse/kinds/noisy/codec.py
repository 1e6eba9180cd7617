"""The codec of noisy arrays, which equalises their noise across channels and brightness.

One noise level then describes the data. The denoiser's span starts at that level, so that no solver
asks for a lower one, which training never taught.
"""

import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from undiffuse.files.geometry import channels_first
from undiffuse.files.items import Items
from undiffuse.kinds.grids.noise import Noise
from undiffuse.parts import ChannelCodec

FAINTEST = 0.25  # The signal's standard deviation is taken to be at least this times the noise's.
MOST_FINGERPRINTS = 256  # The most training items of which a model keeps a fingerprint.


def fingerprints(items: Items, rows: Iterable[int]) -> list[int]:
    """Return checksums of the centres of the first items of `rows`, whatever their dtype."""
    sums = []
    for row in islice(rows, MOST_FINGERPRINTS):
        centre = tuple(slice(max(0, n // 2 - 8), n // 2 + 8) for n in items.shape_of(row))
        sums.append(zlib.crc32(items.window(row, centre).astype("<f4").tobytes()))
    return sums


@dataclass(frozen=True)
class NoisyCodec(ChannelCodec):
    """A codec that applies `noise.stabilise`, and then one scale to all channels.

    `encode` takes clean items and `decode` returns them. `encode_measured` takes noisy ones.

    Attributes:
        noise: The noise of the training data.
        pedestal: Photons that are added before the transform, so that it is nearly linear where
            there are few. A mean of their roots would depend on how noisy they are.
        deviation: The noise's RMS after the transform, which a pedestal takes below 1.
        seen: The `fingerprints` of the training items.
        values_seen: The number of values in the training items.
    """

    noise: Noise
    pedestal: float = 0.0
    deviation: float = 1.0
    seen: tuple[int, ...] = ()
    values_seen: int = 0

    @staticmethod
    def fitted(
        plain: ChannelCodec, noise: Noise, grids: np.ndarray, pedestal: float = 0.0
    ) -> "NoisyCodec":
        """Refit `plain` to noisy examples, (N, C, ...), so that clean items have variance 1."""
        shifted = noise.with_pedestal(pedestal)
        share = float(np.mean(noise.variance(grids) / shifted.std(grids) ** 2)) if pedestal else 1.0
        values = shifted.stabilise(grids, noisy=True).swapaxes(0, 1).reshape(len(plain.low), -1)
        scale = max(float(values.var(1).mean()) - share, FAINTEST**2 * share) ** 0.5
        moments = {"offset": values.mean(1).tolist(), "scale": [scale] * len(values)}
        fields = asdict(plain) | moments
        return NoisyCodec(**fields, noise=noise, pedestal=pedestal, deviation=share**0.5)

    @property
    def noise_level(self) -> float:
        return self.deviation / self.scale[0]

    def _encode(self, batch: np.ndarray, noisy: bool) -> Tensor:
        grids = channels_first(batch, self.channel_axis)
        return self.standardise(self.noise.with_pedestal(self.pedestal).stabilise(grids, noisy))

    def encode(self, batch: np.ndarray) -> Tensor:
        return self._encode(batch, noisy=False)

    def encode_measured(self, batch: np.ndarray) -> Tensor:
        return self._encode(batch, noisy=True)

    def decode_tensor(self, x: Tensor) -> Tensor:
        return self.noise.with_pedestal(self.pedestal).unstabilise(super().decode_tensor(x))

    def describe(self) -> dict[str, Any]:
        noise = asdict(self.noise)
        if not self.noise.correlation:
            del noise["correlation"]
        if self.noise.removed == 1:
            del noise["removed"]
        return super().describe() | {"noise": noise}
