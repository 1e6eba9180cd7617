"""The linear Gaussian model of a series, whose errors the diffusion model learns.

On many series a linear map from the scaled context is hard to beat (Zeng et al. 2023,
arXiv:2205.13504), and it needs little data. An untrained network leaves just this model.
"""

import torch
from torch import Tensor

from undiffuse.core import Spectrum
from undiffuse.kinds.series.codec import SeriesCodec

FORWARD, BETWEEN, ALONE = range(3)  # A block has values before it, after it too, or on no side.
MOST_CROSSED, MOST_WEIGHTS = 384, 2**22  # Inputs and weights of the map between columns.


class Linear(Spectrum):
    """The linear forecaster, whose `Spectrum` is the Gaussian of its errors.

    Attributes:
        driving: The drivers' effects, in a window's units and in the user's: (2, C, F).
        onward: From a column's context, and a 1, to its block. All columns share it.
        across: From the last steps of all columns to what that leaves of each.
        inward: From a column's context, what follows the block, and a 1, to the block.
        spread: The RMS error in each mode: (3, C, horizon).
        bridge: The Gaussian of the errors between two sides.
    """

    driving: Tensor
    onward: Tensor
    across: Tensor
    inward: Tensor
    spread: Tensor

    def __init__(self, codec: SeriesCodec) -> None:
        super().__init__(codec.layout.shape)
        columns, horizon = codec.layout.shape
        inputs = min(MOST_CROSSED, MOST_WEIGHTS // codec.layout.size)
        self.crossed = min(codec.context, 2 * max(horizon, codec.season), inputs // columns)
        self.register_buffer("driving", torch.zeros(2, columns, codec.drivers))
        self.register_buffer("onward", torch.zeros(codec.context + 1, horizon))
        self.register_buffer("across", torch.zeros(columns, columns * self.crossed, horizon))
        self.register_buffer("inward", torch.zeros(codec.context + codec.after + 1, horizon))
        self.register_buffer("spread", torch.ones(3, columns, horizon))
        self.bridge = Spectrum(codec.layout.shape)

    def effects(self, drivers: Tensor, ratio: Tensor) -> Tensor:
        """Give the effects of drivers, (B, F, T), on each column: (B, C, T). See `Scaled.ratio`."""
        relative, absolute = (self.driving.flatten(0, 1) @ drivers).chunk(2, 1)
        return relative + ratio * absolute

    def recent(self, before: Tensor) -> Tensor:
        """The inputs of `across`, in which no column's outlier may upset the others."""
        return 10 * torch.asinh(before[..., before.shape[2] - self.crossed :].flatten(1) / 10)

    def guess(self, before: Tensor, after: Tensor, mode: Tensor) -> Tensor:
        """The block, (B, C, horizon), from the steps on each side."""
        onward = before @ self.onward[:-1] + self.onward[-1]
        onward = onward + torch.einsum("bd,cdh->bch", self.recent(before), self.across)
        inward = torch.cat([before, after], 2) @ self.inward[:-1] + self.inward[-1]
        mode = mode[..., None]
        return torch.where(mode == FORWARD, onward, inward.where(mode == BETWEEN, 0))
