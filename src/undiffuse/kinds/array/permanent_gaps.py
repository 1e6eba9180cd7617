"""The mask of the values that are missing in every item, as a model's folder stores it."""

import base64
import math
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class PermanentGaps:
    """The places at which no item has a value, such as land in a field of the sea.

    Attributes:
        shape: The shape of a whole item, with its channels first.
        bits: The mask with one bit for each value, compressed by zlib and written in base 64.
    """

    shape: tuple[int, ...]
    bits: str

    @staticmethod
    def of(mask: np.ndarray) -> "PermanentGaps":
        """Compress a boolean mask, (C, *spatial), that is true at the gaps."""
        return PermanentGaps(
            mask.shape, base64.b64encode(zlib.compress(np.packbits(mask).data)).decode()
        )

    @cached_property
    def mask(self) -> np.ndarray:
        """The boolean mask, (C, *spatial), which is true at the gaps."""
        size = math.prod(self.shape)
        packed = zlib.decompressobj().decompress(base64.b64decode(self.bits), size // 8 + 1)
        return np.unpackbits(np.frombuffer(packed, np.uint8))[:size].reshape(self.shape) > 0
